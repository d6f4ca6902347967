//! Direct copy by RDMA reads and writes, between a peer's loan and local memory.

use selvedge_core::Span;
use selvedge_core::transport::{CopyJob, CopyStart, Direction, Event, LinkId, Loan};
use selvedge_linux::os;

use super::connection::Stage;
use super::copies::LOANS_PER_LINK;
use super::verbs::Verbs;
use crate::ibv::Access;
use crate::ibv::abi::{IBV_WR_RDMA_READ, IBV_WR_RDMA_WRITE};
use crate::srq::Piece;

/// Anything shorter is copied in segments sooner than it is pinned and unpinned.
pub(super) const WORTH_REGISTERING: usize = 256 << 10;

impl Verbs {
    pub(super) fn make_loan(
        &mut self,
        link: LinkId,
        span: Span,
        peer_will: Direction,
    ) -> Option<Loan> {
        let number = self.connections.open_in_clear(link)?;
        let access = match peer_will {
            Direction::Pull => Access::RemoteRead,
            Direction::Push => Access::RemoteWrite,
        };
        let loans = &mut self.connections[number].copies.loans;
        (span.len() >= WORTH_REGISTERING && loans.len() < LOANS_PER_LINK).then_some(())?;
        loans.push(self.registrar.transient(span, access)?);
        Some(Loan { address: span.as_ptr() as u64, key: loans.last()?.remote_key.into() })
    }

    pub(super) fn end_loan(&mut self, link: LinkId, loan: Loan) {
        if let Some(number) = self.connections.of_link(link) {
            self.connections[number].copies.end_loan(loan);
        }
    }

    pub(super) fn revoke_loan(&mut self, link: LinkId, loan: Loan) -> bool {
        let Some(number) = self.connections.open(link) else { return false };
        let connection = &mut self.connections[number];
        let left = connection.copies.grace_left(loan, os::now());
        if left.is_zero() {
            connection.copies.end_loan(loan);
        // The engine asks in the order of its revocations, so the first to wait is due first.
        } else if connection.deadline.is_none() {
            self.enter(number, Stage::Open, Some(left));
        }
        left.is_zero()
    }

    pub(super) fn post_copy(&mut self, link: LinkId, job: &CopyJob) -> CopyStart {
        let Some(number) = self.connections.open_in_clear(link) else { return CopyStart::Refused };
        let (opcode, access) = match job.direction {
            Direction::Pull => (IBV_WR_RDMA_READ, Access::LocalWrite),
            Direction::Push => (IBV_WR_RDMA_WRITE, Access::LocalRead),
        };
        let local = job.local;
        if local.len() > self.copy_limit {
            return CopyStart::Refused;
        }
        let Some(registration) = self.registrar.local(local, access) else {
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
