//! Finding virtio devices, and the memory for their queues.

mod net;
#[cfg(target_arch = "aarch64")]
mod serial;

use core::ptr::NonNull;
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

pub use net::Net;
#[cfg(target_arch = "aarch64")]
pub use serial::Serial;
use virtio_drivers::device::rng::VirtIORng;
use virtio_drivers::transport::DeviceType;
use virtio_drivers::transport::mmio::MmioTransport;
use virtio_drivers::{BufferDirection, Hal, PAGE_SIZE, PhysAddr};

use super::register::Register;
use super::{Board, Devices, VIRTIO};

pub const DEVICES: usize = 8;
const DEVICE_ID: usize = 2;
const INTERRUPT_STATUS: usize = 0x18;
const INTERRUPT_ACK: usize = 0x19;
const PAGES: usize = 28;
const SETTINGS_BYTES: usize = 512;

fn register(place: usize, nth: usize) -> Register<u32> {
    Register::at(VIRTIO.0 + place * VIRTIO.1, nth)
}

/// The place of the first device of a kind.
pub fn place_of(kind: DeviceType) -> Option<usize> {
    (0..DEVICES).find(|&place| register(place, DEVICE_ID).read() == kind as u32)
}

/// That device. Ask for each kind once.
fn find(kind: DeviceType) -> Option<MmioTransport<'static>> {
    let address = NonNull::new((VIRTIO.0 + place_of(kind)? * VIRTIO.1) as _)?;
    // SAFETY: these are one device's registers, and no other driver is given them.
    unsafe { MmioTransport::new(address, VIRTIO.1) }.ok()
}

/// Lowers a device's interrupt line.
pub fn acknowledge(place: usize) {
    if register(place, DEVICE_ID).read() != 0 {
        register(place, INTERRUPT_ACK).write(register(place, INTERRUPT_STATUS).read());
    }
}

/// Brings up the network, if there is one, and draws a seed. Panics if it is called again.
///
/// # Safety
/// `settings` must be the address of a sector that nothing writes to.
pub unsafe fn devices<B: Board<Ethernet = Net>>(window: B::Window, settings: usize) -> Devices<B> {
    static STARTED: AtomicBool = AtomicBool::new(false);
    assert!(!STARTED.swap(true, Ordering::Relaxed), "each device can have only one driver");
    let transport = find(DeviceType::EntropySource).expect("no virtio-rng");
    let mut source = VirtIORng::<Memory, _>::new(transport).expect("virtio-rng failed");
    let (mut random, mut filled) = ([0; 16], 0);
    while filled < random.len() {
        filled += source.request_entropy(&mut random[filled..]).expect("virtio-rng failed");
    }
    let ethernet = Net::new(find(DeviceType::Network));
    // SAFETY: the caller's promise.
    let settings = unsafe { core::slice::from_raw_parts(settings as _, SETTINGS_BYTES) };
    Devices { mac: ethernet.mac(), ethernet, window, random, settings }
}

/// Static pages that are handed out once. Devices see memory coherently, at the same addresses.
pub struct Memory;

// SAFETY: pages are aligned, zeroed and never handed out twice.
unsafe impl Hal for Memory {
    fn dma_alloc(pages: usize, _: BufferDirection) -> (PhysAddr, NonNull<u8>) {
        #[repr(C, align(4096))]
        struct Pages([u8; PAGES * PAGE_SIZE]);
        static mut POOL: Pages = Pages([0; PAGES * PAGE_SIZE]);
        static TAKEN: AtomicUsize = AtomicUsize::new(0);

        let first = TAKEN.fetch_add(pages, Ordering::Relaxed);
        assert!(first + pages <= PAGES, "out of pages for virtio queues");
        let start = (&raw mut POOL).cast::<u8>().wrapping_add(first * PAGE_SIZE);
        (start as PhysAddr, NonNull::new(start).expect("a static has an address"))
    }

    unsafe fn dma_dealloc(_: PhysAddr, _: NonNull<u8>, _: usize) -> i32 {
        0
    }

    unsafe fn mmio_phys_to_virt(address: PhysAddr, _: usize) -> NonNull<u8> {
        NonNull::new(address as _).expect("no device is at address zero")
    }

    unsafe fn share(buffer: NonNull<[u8]>, _: BufferDirection) -> PhysAddr {
        buffer.as_ptr().cast::<u8>() as PhysAddr
    }

    unsafe fn unshare(_: PhysAddr, _: NonNull<[u8]>, _: BufferDirection) {}
}
