//! The window: BAR 2 of the `ivshmem-plain` device.

use selvedge_core::Span;
use virtio_drivers::transport::pci::bus::{Cam, Command, MmioCam, PciRoot};

const CONFIGURATION: usize = 0x3000_0000;
/// The start of the addresses that the host bridge passes on.
const WINDOW: usize = 0x4000_0000;
/// RAM follows them.
const MAX_WINDOW_BYTES: u64 = 1 << 30;
const IVSHMEM: (u16, u16) = (0x1af4, 0x1110);
const BAR: u8 = 2;

/// Maps the window. It is empty if there is no such device.
pub fn window() -> Span {
    // SAFETY: this is the board's configuration space, and nothing else uses it.
    let mut root = PciRoot::new(unsafe { MmioCam::new(CONFIGURATION as _, Cam::Ecam) });
    let found = root.enumerate_bus(0).find(|(_, it)| (it.vendor_id, it.device_id) == IVSHMEM);
    let size = found.and_then(|(device, _)| {
        let (_, size) = root.bar_info(device, BAR).ok()??.memory_address_size()?;
        assert!(size <= MAX_WINDOW_BYTES, "the window is over 1 GiB, and would cover RAM");
        root.set_bar_64(device, BAR, WINDOW as u64);
        root.set_command(device, Command::MEMORY_SPACE);
        Some(size as usize)
    });
    // SAFETY: the BAR is mapped there for good, and holds no Rust object.
    unsafe { Span::new(WINDOW as _, size.unwrap_or(0)) }
}
