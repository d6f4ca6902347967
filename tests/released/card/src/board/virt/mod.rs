//! QEMU's RISC-V `virt` board, with `virtio-net`, `virtio-rng` and `ivshmem-plain` as the window.
//!
//! Interrupts are never taken. They only end a `wfi`.

mod log;
mod net;
mod pci;
mod virtio;

use core::sync::atomic::{AtomicBool, Ordering};

use riscv::register::{mie, time};
use selvedge_core::link::ring::RawWindow;
use virtio_drivers::device::rng::VirtIORng;
use virtio_drivers::transport::DeviceType;

use super::{Board, Devices, Hart};

const NANOS_PER_TICK: u64 = 100;
const SOFTWARE_INTERRUPTS: usize = 0x0200_0000;
const TIME_COMPARES: usize = 0x0200_4000;
const PLIC_PRIORITIES: usize = 0x0c00_0000;
// These are of the first hart in machine mode.
const PLIC_ENABLES: usize = 0x0c00_2000;
const PLIC_CLAIM: usize = 0x0c20_0004;
const SETTINGS: usize = 0x8100_0000;
const SETTINGS_BYTES: usize = 512;

/// A device's register.
#[derive(Clone, Copy)]
struct Register<T>(*mut T);

impl<T> Register<T> {
    /// The `nth` register from `base`, which must be one of this board's device addresses.
    fn at(base: usize, nth: usize) -> Self {
        Self((base as *mut T).wrapping_add(nth))
    }

    fn read(self) -> T {
        // SAFETY: the address is a device's, and no Rust object is there.
        unsafe { self.0.read_volatile() }
    }

    fn write(self, value: T) {
        // SAFETY: as above.
        unsafe { self.0.write_volatile(value) }
    }
}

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

impl Virt {
    /// The hart that the start-up code knows by this number.
    pub fn hart(id: usize) -> Hart {
        if id == 0 { Hart::Links } else { Hart::Application }
    }
}

impl Board for Virt {
    type Ethernet = net::Net;
    type Window = RawWindow;

    fn start() -> Devices<Self> {
        static STARTED: AtomicBool = AtomicBool::new(false);
        assert!(!STARTED.swap(true, Ordering::Relaxed), "each device can have only one driver");
        let (transport, _) = virtio::find(DeviceType::EntropySource).expect("no virtio-rng");
        let mut source = VirtIORng::<virtio::Memory, _>::new(transport).expect("virtio-rng failed");
        let (mut random, mut filled) = ([0; 16], 0);
        while filled < random.len() {
            filled += source.request_entropy(&mut random[filled..]).expect("virtio-rng failed");
        }

        let (transport, line) = virtio::find(DeviceType::Network).expect("no virtio-net");
        let ethernet = net::Net::new(transport);
        Register::at(PLIC_PRIORITIES, line).write(1u32);
        Register::at(PLIC_ENABLES, 0).write(1u32 << line);

        // SAFETY: the sector is outside the image, and nothing writes to it.
        let settings = unsafe { core::slice::from_raw_parts(SETTINGS as _, SETTINGS_BYTES) };
        let window = RawWindow::new(pci::window());
        Devices { mac: ethernet.mac(), ethernet, window, random, settings }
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
                virtio::acknowledge(line as usize);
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
