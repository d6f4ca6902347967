//! The registrations that last for one transfer, and how loans are taken back.

use std::sync::Arc;
use std::time::Duration;

use selvedge_core::transport::Loan;

use crate::ibv::Registration;

/// A link's sends may wait for their receives for ever, and must not pin all of memory meanwhile.
pub(super) const LOANS_PER_LINK: usize = 64;

/// An adapter that uses a revoked key loses its link, so a peer first has this long to let go.
pub(super) const GRACE: Duration = Duration::from_millis(60);

/// What a connection has registered for its transfers.
pub(super) struct Copies {
    pub loans: Vec<Registration>,
    /// The loans that are wanted back, and since when.
    revoked: Vec<(Loan, u64)>,
    /// The copy under way: its count in the send queue, and what was registered for it.
    pub current: Option<(u32, Arc<Registration>)>,
}

impl Copies {
    pub fn new() -> Self {
        let loans = Vec::with_capacity(LOANS_PER_LINK);
        Self { loans, revoked: Vec::new(), current: None }
    }

    pub fn end_loan(&mut self, loan: Loan) {
        self.revoked.retain(|&(other, _)| other != loan);
        self.loans.retain(|registration| registration.remote_key != loan.key as u32);
    }

    /// How much longer the peer has to let go of a loan that the engine wants back.
    pub fn grace_left(&mut self, loan: Loan, now: u64) -> Duration {
        let known = self.revoked.iter().find(|&&(other, _)| other == loan).copied();
        self.revoked.extend(known.is_none().then_some((loan, now)));
        GRACE.saturating_sub(Duration::from_nanos(known.map_or(0, |it| now - it.1)))
    }

    /// How long closing may wait for frames to leave. The program's buffers wait with it.
    pub fn linger(&self, usual: Duration, holds_others: bool) -> Duration {
        let holds_buffers = holds_others || !self.loans.is_empty() || self.current.is_some();
        if holds_buffers { usual.min(GRACE) } else { usual }
    }

    #[cfg(feature = "rig")]
    pub fn transient(&self) -> usize {
        let is_alone = |(_, it): &(u32, Arc<_>)| Arc::strong_count(it) == 1;
        self.loans.len() + usize::from(self.current.as_ref().is_some_and(is_alone))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NANOS: u64 = GRACE.as_nanos() as u64;

    #[test]
    fn a_peer_has_the_grace_once_for_each_time_that_a_buffer_is_lent() {
        let (mut copies, loan) = (Copies::new(), Loan { address: 1, key: 7 });
        let left = [5, 4 + NANOS, 5 + NANOS].map(|now| copies.grace_left(loan, now));
        assert_eq!(left, [GRACE, Duration::from_nanos(1), Duration::ZERO]);
        copies.end_loan(loan);
        assert_eq!(copies.grace_left(loan, 6 + NANOS), GRACE);
    }

    #[test]
    fn closing_is_brief_only_while_it_keeps_a_buffer() {
        let (copies, usual) = (Copies::new(), Duration::from_secs(5));
        assert_eq!(copies.linger(usual, false), usual);
        assert_eq!(
            [usual, Duration::ZERO].map(|it| copies.linger(it, true)),
            [GRACE, Duration::ZERO]
        );
    }
}
