//! QEMU's RISC-V `virt` board, with `virtio-net`, `virtio-rng` and `ivshmem-plain` as the window.
//!
//! Interrupts are never taken. They only end a `wfi`.

mod pci;

use riscv::register::{mie, time};
pub use riscv_rt;
use selvedge_core::link::ring::RawWindow;
use virtio_drivers::transport::DeviceType;

use super::register::Register;
use super::virtio::{self, Net};
use super::{Board, Devices, Hart};

/// The address of the first virtio device, and the distance to the next. Its interrupt line is 1.
pub(super) const VIRTIO: (usize, usize) = (0x1000_1000, 0x1000);
const UART: usize = 0x1000_0000;
const LINE_STATUS: usize = 5;
const CAN_SEND: u8 = 1 << 5;
const NANOS_PER_TICK: u64 = 100;
const SOFTWARE_INTERRUPTS: usize = 0x0200_0000;
const TIME_COMPARES: usize = 0x0200_4000;
const PLIC_PRIORITIES: usize = 0x0c00_0000;
// These are of the first hart in machine mode.
const PLIC_ENABLES: usize = 0x0c00_2000;
const PLIC_CLAIM: usize = 0x0c20_0004;
const SETTINGS: usize = 0x8100_0000;

// The first hart clears memory. The second waits for a software interrupt.
core::arch::global_asm!(
    ".section .init.mp_hook, \"ax\"",
    ".global _mp_hook",
    "_mp_hook:",
    "    beqz a0, 2f",
    "    csrsi mie, 8",
    "1:  wfi",
    "    csrr t0, mip",
    "    andi t0, t0, 8",
    "    beqz t0, 1b",
    "    fence",
    "2:  seqz a0, a0",
    "    ret",
);

pub struct Virt;

/// Makes the image's entry point, which is given the calling hart.
#[macro_export]
macro_rules! entry {
    ($main:expr) => {
        #[$crate::board::riscv_rt::entry]
        fn main(hart: usize) -> ! {
            use $crate::board::Hart;
            let run: fn(Hart) -> ! = $main;
            run(if hart == 0 { Hart::Links } else { Hart::Application })
        }
    };
}

pub(super) fn emit(byte: u8) {
    while Register::<u8>::at(UART, LINE_STATUS).read() & CAN_SEND == 0 {}
    Register::at(UART, 0).write(byte);
}

impl Board for Virt {
    type Ethernet = Net;
    type Window = RawWindow;
    const HARTS: usize = 2;

    fn start() -> Devices<Self> {
        if let Some(place) = virtio::place_of(DeviceType::Network) {
            Register::at(PLIC_PRIORITIES, place + 1).write(1u32);
            Register::at(PLIC_ENABLES, 0).write(2u32 << place);
        }
        // SAFETY: the sector is outside the image, and nothing writes to it.
        unsafe { virtio::devices(RawWindow::new(pci::window()), SETTINGS) }
    }

    fn now() -> u64 {
        time::read64() * NANOS_PER_TICK
    }

    fn sleep(hart: Hart, until: u64) {
        if until <= Self::now() {
            return;
        }
        Register::at(TIME_COMPARES, hart as usize).write(until.div_ceil(NANOS_PER_TICK));
        // SAFETY: `mstatus` keeps interrupts off, so these only end the wait.
        unsafe {
            mie::set_msoft();
            mie::set_mtimer();
            mie::set_mext();
        }
        riscv::asm::wfi();
        Register::at(SOFTWARE_INTERRUPTS, hart as usize).write(0u32);
        if hart == Hart::Links {
            let claim = Register::<u32>::at(PLIC_CLAIM, 0);
            let line = claim.read();
            if line != 0 {
                virtio::acknowledge(line as usize - 1);
                claim.write(line);
            }
        }
        riscv::asm::fence();
    }

    fn wake(hart: Hart) {
        riscv::asm::fence();
        Register::at(SOFTWARE_INTERRUPTS, hart as usize).write(1u32);
    }
}
