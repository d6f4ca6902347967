//! What is set aside so that a process that runs out of descriptors or address space loses
//! nothing that its peers have been told was sent.

use std::io;

use super::half::{FILE_BYTES, Inbound, Outbound};
use crate::os::{Bell, Descriptor, Mapping, Reserve};

pub(super) struct Room {
    /// Enough to hear one caller: its socket, and one file at a time.
    pub(super) descriptors: Reserve<Bell>,
    /// Enough to read one lane, which all peers then take in turn.
    lane: Reserve<Mapping>,
    /// Enough for the rings of some twenty more links.
    rings: Reserve<Mapping>,
}

impl Room {
    pub(super) fn new() -> Self {
        Self {
            descriptors: Reserve::descriptors(2),
            lane: Reserve::address_space(1, FILE_BYTES),
            rings: Reserve::address_space(4, 128 << 10),
        }
    }

    /// Takes back the address space that was spent, if it is free again.
    pub(super) fn fill_address_space(&mut self) -> io::Result<()> {
        self.lane.fill().and_then(|()| self.rings.fill())
    }

    pub(super) fn create(&mut self) -> io::Result<(Outbound, Descriptor)> {
        self.rings.spend(Outbound::create)
    }

    /// The same for a caller. The file is soon closed, so it may use the last descriptor.
    pub(super) fn create_for_caller(&mut self) -> io::Result<(Outbound, Descriptor)> {
        self.descriptors.spend(|| self.rings.spend(Outbound::create))
    }

    pub(super) fn map(&mut self, file: &Descriptor) -> io::Result<Inbound> {
        self.rings.spend(|| Inbound::map(file))
    }

    pub(super) fn map_lane(&mut self, inbound: &mut Inbound) -> bool {
        let full = || io::Error::from_raw_os_error(libc::ENOMEM);
        self.lane.spend(|| inbound.map_lane(true).then_some(()).ok_or_else(full)).is_ok()
    }
}
