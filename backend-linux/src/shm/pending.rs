//! What is kept for a link that is not open yet: a caller's socket, or this side's attempt.

use std::io;
use std::os::fd::{AsFd, AsRawFd};

use selvedge_core::link::handshake::{Admitted, Handshake};
use selvedge_core::transport::PortId;
use selvedge_core::{Address, Loss};

use super::greeting::TOO_MANY_IN_FLIGHT;
use super::half::{Inbound, Outbound};
use crate::backend::{NOBODY_LISTENS, NOT_ACCEPTED};
use crate::os::{Descriptor, LocalSocket};

pub(super) struct Stranger {
    pub(super) port: PortId,
    pub(super) socket: LocalSocket,
    /// When it was accepted.
    pub(super) since: u64,
    /// Present once it has been challenged.
    pub(super) handshake: Option<Box<Handshake>>,
}

/// A peer that has been admitted and has no link yet.
pub(super) struct Arrival {
    pub(super) port: PortId,
    pub(super) socket: LocalSocket,
    pub(super) pid: Option<i32>,
    pub(super) admitted: Admitted,
    pub(super) handshake: Handshake,
    pub(super) inbound: Inbound,
    /// This side's half, made before the engine is asked, so that accepting cannot fail.
    pub(super) out: Option<(Outbound, Descriptor)>,
    /// Its socket has the place of a descriptor that was set aside, and cannot be kept.
    pub(super) is_extra: bool,
}

impl Arrival {
    pub(super) fn name(&self) -> String {
        let lost = match self.inbound.ring.has_input() && !self.is_extra {
            true => ", with the messages that it had sent already",
            false => "",
        };
        let address = Address::from(self.admitted.life);
        format!("{address:?} of {}{lost}", process_name(&self.socket))
    }
}

pub(super) fn process_name(socket: &LocalSocket) -> String {
    format!("process {}", socket.credentials().map_or(0, |peer| peer.pid))
}

impl Stranger {
    pub(super) fn number(&self) -> u32 {
        self.socket.as_fd().as_raw_fd() as u32
    }
}

#[derive(Default)]
pub(super) struct Attempt {
    /// Present once the greeting has been sent.
    pub(super) handshake: Option<Handshake>,
    /// The incarnation that holds the port that is dialled, or zero.
    pub(super) holder: u64,
    /// Why the last one failed, or why this one's answer cannot be read.
    pub(super) obstacle: Option<io::Error>,
}

impl Attempt {
    pub(super) fn why_waiting(&self) -> String {
        match self.obstacle.as_ref().and_then(io::Error::raw_os_error) {
            Some(libc::ECONNREFUSED | libc::ENOENT) => NOBODY_LISTENS.into(),
            Some(libc::ETOOMANYREFS) => TOO_MANY_IN_FLIGHT.into(),
            Some(libc::EMFILE | libc::ENFILE) => Loss::NoDescriptors.to_string(),
            Some(libc::ENOMEM | libc::ENOBUFS) => Loss::NoMemory.to_string(),
            _ => NOT_ACCEPTED.into(),
        }
    }
}
