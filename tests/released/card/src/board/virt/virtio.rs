//! Finding virtio devices, and the memory for their queues.

use core::ptr::NonNull;
use core::sync::atomic::{AtomicUsize, Ordering};

use virtio_drivers::transport::DeviceType;
use virtio_drivers::transport::mmio::MmioTransport;
use virtio_drivers::{BufferDirection, Hal, PAGE_SIZE, PhysAddr};

use super::Register;

/// The device with interrupt line `n` is `n` pages above this.
const BASE: usize = 0x1000_0000;
const DEVICE_ID: usize = 2;
const INTERRUPT_STATUS: usize = 0x18;
const INTERRUPT_ACK: usize = 0x19;
const PAGES: usize = 8;

/// The first device of a kind, and its interrupt line. Ask for each kind once.
pub fn find(kind: DeviceType) -> Option<(MmioTransport<'static>, usize)> {
    let address = |line| BASE + line * PAGE_SIZE;
    let line = (1..=8)
        .find(|&line| Register::<u32>::at(address(line), DEVICE_ID).read() == kind as u32)?;
    // SAFETY: this page holds one device's registers, and no other driver is given them.
    let transport = unsafe { MmioTransport::new(NonNull::new(address(line) as _)?, PAGE_SIZE) };
    Some((transport.ok()?, line))
}

/// Lowers a device's interrupt line.
pub fn acknowledge(line: usize) {
    let register = |nth| Register::<u32>::at(BASE + line * PAGE_SIZE, nth);
    register(INTERRUPT_ACK).write(register(INTERRUPT_STATUS).read());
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
