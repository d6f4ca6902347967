//! Direct copy by RDMA, and the registrations that it needs.
//!
//! Nothing is cached by address alone, so no registration can go stale: memory is registered for
//! one transfer, and the peer's key dies with it.

use selvedge_core::Span;
use selvedge_core::transport::{CopyJob, CopyStart, Direction, Event, LinkId, Loan};

use super::Verbs;
use crate::ibv::abi::{IBV_WR_RDMA_READ, IBV_WR_RDMA_WRITE};
use crate::ibv::{Access, Device, Registration};
use crate::srq::Piece;

/// Anything shorter is copied in segments sooner than it is pinned and unpinned.
const WORTH_REGISTERING: usize = 256 << 10;
/// Set in a loan's key, above the remote key, if the whole loan is worth registering for.
const LONG_LOAN: u64 = 1 << 32;
/// A link's sends may wait for their receives for ever, and must not pin all of memory meanwhile.
const LOANS_PER_LINK: usize = 64;

/// What a connection has registered for its transfers.
#[derive(Default)]
pub(super) struct Copies {
    loans: Vec<Registration>,
    /// The copy under way: its count in the send queue, and its local side.
    current: Option<(u32, Registration)>,
}

impl Copies {
    pub fn transient(&self) -> usize {
        self.loans.len() + usize::from(self.current.is_some())
    }
}

/// Registers the program's memory.
pub(super) struct Registrar {
    device: Device,
    warned: bool,
}

impl Registrar {
    pub fn new(device: &Device) -> Self {
        Self { device: device.clone(), warned: false }
    }

    fn register(&mut self, span: Span, access: Access) -> Option<Registration> {
        let warn = |error: &_| {
            if !std::mem::replace(&mut self.warned, true) {
                log::warn!("large transfers go as segments: {error}");
            }
        };
        Registration::new(&self.device, span, access).inspect_err(warn).ok()
    }
}

impl Verbs {
    pub(super) fn make_loan(
        &mut self,
        link: LinkId,
        span: Span,
        peer_will: Direction,
    ) -> Option<Loan> {
        let number = self.connections.open(link)?;
        let loans = &mut self.connections[number].copies.loans;
        if span.len() < WORTH_REGISTERING || loans.len() == LOANS_PER_LINK {
            return None;
        }
        let access = match peer_will {
            Direction::Pull => Access::RemoteRead,
            Direction::Push => Access::RemoteWrite,
        };
        let registration = self.registrar.register(span, access)?;
        let key = LONG_LOAN | u64::from(registration.remote_key);
        loans.push(registration);
        Some(Loan { address: span.as_ptr() as u64, key })
    }

    pub(super) fn end_loan(&mut self, link: LinkId, loan: Loan) {
        if let Some(number) = self.connections.of_link(link) {
            let loans = &mut self.connections[number].copies.loans;
            loans.retain(|registration| registration.remote_key != loan.key as u32);
        }
    }

    pub(super) fn post_copy(&mut self, link: LinkId, job: &CopyJob) -> CopyStart {
        let Some(number) = self.connections.open(link) else { return CopyStart::Refused };
        let (opcode, access) = match job.direction {
            Direction::Pull => (IBV_WR_RDMA_READ, Access::LocalWrite),
            Direction::Push => (IBV_WR_RDMA_WRITE, Access::LocalRead),
        };
        let local = job.local;
        if local.len() > self.traits().copy_limit || job.remote.key & LONG_LOAN == 0 {
            return CopyStart::Refused;
        }
        let Some(registration) = self.registrar.register(local, access) else {
            return CopyStart::Refused;
        };
        let lkey = registration.local_key;
        let piece = Piece { addr: local.as_ptr() as u64, length: local.len() as u32, lkey };
        let count =
            self.post_access(number, opcode, piece, (job.remote.address, job.remote.key as u32));
        self.connections[number].copies.current = Some((count, registration));
        CopyStart::Started(None)
    }

    /// Reports the open connection's copy if it is done. One that fails takes its link with it.
    pub(super) fn check_copy(&mut self, number: u32) {
        let connection = &mut self.connections[number];
        if connection
            .copies
            .current
            .take_if(|(count, _)| connection.sends.has_passed(*count))
            .is_some()
        {
            self.report(number, |link| Event::Copied { link, ok: true });
        }
    }
}
