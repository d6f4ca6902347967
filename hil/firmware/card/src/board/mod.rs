//! What the firmware needs of a board. A board's module also supplies the start-up code, the macro
//! `entry!` and the byte stream of the log.

mod log;
mod register;
#[cfg(target_arch = "aarch64")]
mod versal;
#[cfg(target_arch = "riscv64")]
mod virt;
mod virtio;

use selvedge_core::link::ring::Window;
#[cfg(target_arch = "aarch64")]
pub use versal::{Channel, Hooks, Versal, Versal as Chosen};
#[cfg(target_arch = "aarch64")]
use versal::{VIRTIO, emit};
#[cfg(target_arch = "riscv64")]
use virt::{VIRTIO, emit};
#[cfg(target_arch = "riscv64")]
pub use virt::{Virt as Chosen, riscv_rt};
pub use virtio::Net;

/// How many hosts a card that hosts endpoints has places for.
pub const HOSTS: usize = 4;

/// One of the two harts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Hart {
    /// Starts the board, and is woken by its devices.
    Links,
    Application,
}

impl Hart {
    pub fn other(self) -> Self {
        if self == Self::Links { Self::Application } else { Self::Links }
    }
}

pub struct Devices<B: Board> {
    pub ethernet: B::Ethernet,
    pub mac: [u8; 6],
    /// Empty if the board has none.
    pub window: B::Window,
    /// From a hardware source.
    pub random: [u8; 16],
    /// The settings sector.
    pub settings: &'static [u8],
}

pub trait Board: Sized {
    type Ethernet: smoltcp::phy::Device;
    type Window: Window + Copy;
    /// With one, it plays both parts in turn.
    const HARTS: usize;

    /// Brings the devices up. Panics if it is called again.
    fn start() -> Devices<Self>;

    /// Nanoseconds since the reset.
    fn now() -> u64;

    /// Returns at `until`, or as soon as the calling `hart` has been woken since it last slept.
    fn sleep(hart: Hart, until: u64);

    fn wake(hart: Hart);
}
