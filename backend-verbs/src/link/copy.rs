//! Direct copy by RDMA reads and writes, between a peer's loan and local memory.

use selvedge_core::transport::{CopyJob, CopyStart, Direction, Event, LinkId, Loan};
use selvedge_core::{Loss, Span};
use selvedge_linux::{os, report};

use super::connection::Stage;
use super::copies::{LASTING_LOAN, LOANS_PER_LINK, LONG_LOAN, Revocation};
use super::verbs::Verbs;
use crate::ibv::Access;
use crate::ibv::abi::{IBV_WR_RDMA_READ, IBV_WR_RDMA_WRITE};
use crate::srq::Piece;

/// Anything shorter is copied in segments sooner than it is pinned and unpinned.
const WORTH_REGISTERING: usize = 256 << 10;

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
        let long = span.len() >= WORTH_REGISTERING;
        let copies = &mut self.connections[number].copies;
        let key = match self.registrar.lasting_key(span, access) {
            Some(key) => {
                copies.lasting += 1;
                u64::from(key) | LASTING_LOAN
            }
            None if long && copies.loans.len() < LOANS_PER_LINK => {
                copies.loans.push(self.registrar.transient(span, access)?);
                copies.loans.last()?.remote_key.into()
            }
            None => return None,
        };
        Some(Loan { address: span.as_ptr() as u64, key: key | if long { LONG_LOAN } else { 0 } })
    }

    pub(super) fn end_loan(&mut self, link: LinkId, loan: Loan) {
        if let Some(number) = self.connections.of_link(link) {
            self.connections[number].copies.end_loan(loan);
        }
    }

    pub(super) fn revoke_loan(&mut self, link: LinkId, loan: Loan) -> bool {
        let Some(number) = self.connections.open(link) else { return false };
        let connection = &mut self.connections[number];
        let revocation = connection.copies.revoke(loan, os::now());
        match revocation {
            // The engine asks in the order of its revocations, so the first to wait is due first.
            Revocation::Wait(_) if connection.deadline.is_some() => {}
            Revocation::Wait(left) => self.enter(number, Stage::Open, Some(left)),
            Revocation::Deregister => connection.copies.end_loan(loan),
            Revocation::EndLink => {
                report!(
                    "ending the RDMA link to {:?}, which has not let go of the shareable buffer \
                     of a cancelled access: give such accesses a timeout, and the link is kept",
                    connection.address
                );
                self.stop(number, Loss::Failed);
            }
        }
        revocation == Revocation::Deregister
    }

    pub(super) fn post_copy(&mut self, link: LinkId, job: &CopyJob) -> CopyStart {
        let Some(number) = self.connections.open_in_clear(link) else { return CopyStart::Refused };
        let (opcode, access) = match job.direction {
            Direction::Pull => (IBV_WR_RDMA_READ, Access::LocalWrite),
            Direction::Push => (IBV_WR_RDMA_WRITE, Access::LocalRead),
        };
        let local = job.local;
        if local.len() > self.traits().copy_limit {
            return CopyStart::Refused;
        }
        let lasting = self.registrar.lasting_key(local, access);
        // A refusal starts the transfer again, so the short end of a long loan is not refused.
        let wanted = lasting.is_none() && job.remote.key & LONG_LOAN != 0;
        let registration = wanted.then(|| self.registrar.transient(local, access)).flatten();
        let Some(lkey) = lasting.or(registration.as_ref().map(|made| made.local_key)) else {
            return CopyStart::Refused;
        };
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
