//! QEMU's `xlnx-versal-virt` board: one Cortex-A72, DMA channels, and virtio devices.
//!
//! Its DDR is a file that hosts map. It is the window, or else the hosts' queues and their memory.

mod start;
mod zdma;

use core::arch::asm;

use selvedge_core::Span;
use selvedge_core::hosted::{Place, QUEUE_BYTES};
use selvedge_core::link::ring::RawWindow;
pub use zdma::{Channel, Hooks};

use super::register::Register;
use super::virtio::{self, Net, Serial};
use super::{Board, Devices, HOSTS, Hart};

/// The address of the first virtio device, and the distance to the next.
pub(super) const VIRTIO: (usize, usize) = (0xa000_0000, 0x200);
const UART: usize = 0xff00_0000;
const UART_FLAGS: usize = 6;
const UART_IS_FULL: u32 = 1 << 5;
const SETTINGS: usize = 0xfebf_f000;
const NANOS_PER_TICK: u64 = 16;
const WINDOW_BYTES: usize = 4 << 20;
/// Each host's share of DDR.
const SHARE_BYTES: usize = 16 << 20;
/// Where the page tables put DDR, whose own address is one that no pointer may have.
const DDR: usize = 1 << 30;

pub struct Versal;

/// Makes the image's entry point, which is given the calling hart.
#[macro_export]
macro_rules! entry {
    ($main:expr) => {
        #[unsafe(no_mangle)]
        extern "C" fn main() -> ! {
            let run: fn($crate::board::Hart) -> ! = $main;
            run($crate::board::Hart::Links)
        }
    };
}

pub(super) fn emit(byte: u8) {
    while Register::<u32>::at(UART, UART_FLAGS).read() & UART_IS_FULL != 0 {}
    Register::at(UART, 0).write(u32::from(byte));
}

fn ddr(at: usize, len: usize) -> Span {
    // SAFETY: the rig gives the board this much DDR, which holds no Rust object.
    unsafe { Span::new(core::ptr::with_exposed_provenance_mut(DDR + at), len) }
}

/// The address by which a DMA engine knows the bytes.
fn bus_address(bytes: Span) -> u64 {
    let address = bytes.as_ptr().addr();
    (if (DDR..2 * DDR).contains(&address) { address - DDR } else { address }) as u64
}

impl Versal {
    /// Each host's place, the hooks, and a DMA channel for the network. The window is then not one.
    pub fn start_hosting() -> ([Place; HOSTS], Hooks, Channel) {
        let place = |host| {
            let share = ddr(host * SHARE_BYTES, SHARE_BYTES);
            Place { queue: share.take(QUEUE_BYTES), memory: share.skip(QUEUE_BYTES) }
        };
        let [to_host, from_host, network] = Channel::all();
        let hooks = Hooks { channels: [to_host, from_host], serial: Serial::new() };
        (core::array::from_fn(place), hooks, network)
    }
}

impl Board for Versal {
    type Ethernet = Net;
    type Window = RawWindow;
    const HARTS: usize = 1;

    fn start() -> Devices<Self> {
        // SAFETY: the sector is outside the image, and nothing writes to it.
        unsafe { virtio::devices(RawWindow::new(ddr(0, WINDOW_BYTES)), SETTINGS) }
    }

    fn now() -> u64 {
        let ticks: u64;
        // SAFETY: it only reads the counter.
        unsafe { asm!("mrs {}, cntpct_el0", out(reg) ticks) };
        ticks * NANOS_PER_TICK
    }

    fn sleep(_: Hart, until: u64) {
        if until <= Self::now() {
            return;
        }
        let (ticks, is_timed) = (until.div_ceil(NANOS_PER_TICK), u64::from(until < u64::MAX));
        // SAFETY: interrupts are masked, so the timer only ends the wait.
        unsafe {
            asm!("msr cntps_cval_el1, {}", "msr cntps_ctl_el1, {}", "dsb sy", "wfi", in(reg) ticks, in(reg) is_timed)
        };
        (0..virtio::DEVICES).for_each(virtio::acknowledge);
    }

    fn wake(_: Hart) {}
}
