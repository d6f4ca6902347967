//! Regions in shareable memory, which a peer of the same user reaches through its own mapping.
//!
//! A lease is a loan that stands until it is revoked, so `loans` guards each use of it. The lender
//! pays for the ordering, with a barrier when it revokes, and a word costs the borrower no fence.

use std::sync::atomic::{Ordering, fence};

use selvedge_core::transport::{CopyJob, Direction, Leased, Loan, Reached, Touch};
use selvedge_core::{Rights, Span};

use super::half::{CANNOT, Word};
use super::link::{Link, State};
use super::loans::Terms;
use super::{Shm, at, restart};
use crate::Allocation;

impl Link {
    #[inline(always)]
    fn touch(&self, place: Loan, len: usize, touch: Touch) -> Option<u64> {
        let borrower = self.borrower(place).filter(|_| self.state == State::Live)?;
        let word = self.sharing.span(borrower.terms.allocation?, place.address, len)?;
        if touch == Touch::Load {
            let value = restart::load(word)?;
            fence(Ordering::Acquire);
            return borrower.stands().then_some(value);
        }
        (borrower.terms.is_watched && self.sees_peer).then_some(())?;
        borrower.touch(word, touch, self.barriers)
    }
}

impl Shm {
    pub(super) fn lease_span(&mut self, id: u32, span: Span, asked: Rights) -> Leased {
        if !Allocation::containing(span).is_some_and(|(it, _)| it.is_shareable()) {
            return Leased::Never;
        }
        let link = at(&mut self.links, id);
        if !link.is_same_user || link.peer_word(Word::Maps) == CANNOT {
            return Leased::Made(Loan::default(), Rights::empty());
        }
        let can_stop_writes = link.is_watched() && link.peer_word(Word::Restarts) != CANNOT;
        let granted = if can_stop_writes { asked } else { asked - Rights::WRITE };
        let Some(loan) = link.share(span).filter(|_| link.state == State::Live) else {
            return Leased::NotNow;
        };
        link.lender.note_lease(link.barriers);
        self.mapped.insert(id);
        Leased::Made(loan, granted)
    }

    pub(super) fn end_leases_of(&mut self, span: Span) -> bool {
        let Some((allocation, _)) = Allocation::containing(span) else { return true };
        let mut are_ended = true;
        for nth in 0..self.mapped.len() {
            let id = self.mapped[nth];
            let link = at(&mut self.links, id);
            if link.sharing.has_shared(&allocation) {
                if link.lender.has_leases() {
                    link.lender.revoke_all(&link.out);
                }
                are_ended &= self.is_revoked(id);
            }
        }
        are_ended
    }

    /// As [`Reach::touch`](selvedge_core::transport::Reach::touch).
    #[inline(always)]
    pub(super) fn touch_word(
        &mut self,
        id: u32,
        place: Loan,
        len: usize,
        touch: Touch,
    ) -> Option<u64> {
        let link = self.links.get(id as usize)?.as_deref()?;
        link.touch(place, len, touch).or_else(|| self.touch_once_mapped(id, place, len, touch))
    }

    #[cold]
    #[inline(never)]
    fn touch_once_mapped(&mut self, id: u32, place: Loan, len: usize, touch: Touch) -> Option<u64> {
        self.reaches_loan(id, place).then(|| at(&mut self.links, id).touch(place, len, touch))?
    }

    pub(super) fn reach_mapping(&mut self, id: u32, job: &CopyJob) -> Reached {
        if !(self.reaches_loan(id, job.remote) && Terms::of(job.remote).allocation.is_some()) {
            return Reached::Void { has_begun: false };
        }
        let link = at(&mut self.links, id);
        if job.direction == Direction::Push
            && !link.borrower(job.remote).is_some_and(|it| link.restarts(&it))
        {
            return Reached::NotNow;
        }
        match job.local.is_empty()
            || link.transfer(
                self.copier.for_piece(job.local.len(), job.part_of),
                job,
                0,
                usize::MAX,
            ) {
            true => Reached::Done,
            false => Reached::Void { has_begun: true },
        }
    }
}
