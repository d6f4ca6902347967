//! The registrations that last for one transfer, and how loans are taken back.

use std::time::Duration;

use selvedge_core::transport::Loan;

use crate::ibv::Registration;

/// A link's sends may wait for their receives for ever, and must not pin all of memory meanwhile.
pub(super) const LOANS_PER_LINK: usize = 64;

/// An adapter that uses a revoked key loses its link, so a peer first has this long to let go.
const GRACE: Duration = Duration::from_millis(60);

/// Set in a loan's key, above the remote key, if the whole loan is worth registering for.
pub(super) const LONG_LOAN: u64 = 1 << 32;
/// Set there if the remote key is an allocation's, which other loans and links use too.
pub(super) const LASTING_LOAN: u64 = 1 << 33;

/// What to do about a loan that the engine wants back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Revocation {
    Wait(Duration),
    Deregister,
    /// Only the end of the queue pair keeps the peer from using its key.
    EndLink,
}

/// What a connection has registered for its transfers.
pub(super) struct Copies {
    pub loans: Vec<Registration>,
    /// How many loans under lasting keys are out.
    pub lasting: usize,
    /// The loans that are wanted back, and since when.
    revoked: Vec<(Loan, u64)>,
    /// The copy under way: its count in the send queue, and what was registered for it.
    pub current: Option<(u32, Option<Registration>)>,
}

impl Copies {
    pub fn new() -> Self {
        let loans = Vec::with_capacity(LOANS_PER_LINK);
        Self { loans, lasting: 0, revoked: Vec::new(), current: None }
    }

    pub fn end_loan(&mut self, loan: Loan) {
        self.revoked.retain(|&(other, _)| other != loan);
        match loan.key & LASTING_LOAN {
            0 => self.loans.retain(|registration| registration.remote_key != loan.key as u32),
            _ => self.lasting -= 1,
        }
    }

    pub fn revoke(&mut self, loan: Loan, now: u64) -> Revocation {
        let known = self.revoked.iter().find(|&&(other, _)| other == loan).copied();
        self.revoked.extend(known.is_none().then_some((loan, now)));
        match GRACE.saturating_sub(Duration::from_nanos(known.map_or(0, |it| now - it.1))) {
            Duration::ZERO if loan.key & LASTING_LOAN == 0 => Revocation::Deregister,
            Duration::ZERO => Revocation::EndLink,
            left => Revocation::Wait(left),
        }
    }

    /// How long closing may wait for frames to leave. The program's buffers wait with it.
    pub fn linger(&self, usual: Duration) -> Duration {
        let holds_buffers = self.lasting > 0 || !self.loans.is_empty() || self.current.is_some();
        if holds_buffers { usual.min(GRACE) } else { usual }
    }

    #[cfg(feature = "rig")]
    pub fn transient(&self) -> usize {
        self.loans.len() + usize::from(matches!(self.current, Some((_, Some(_)))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NANOS: u64 = GRACE.as_nanos() as u64;

    #[test]
    fn a_silent_peer_loses_a_transfers_key_or_else_its_link() {
        for (key, verdict) in [(7, Revocation::Deregister), (7 | LASTING_LOAN, Revocation::EndLink)]
        {
            let (mut copies, loan) = (Copies::new(), Loan { address: 1, key });
            assert_eq!(copies.revoke(loan, 5), Revocation::Wait(GRACE));
            assert_eq!(copies.revoke(loan, 4 + NANOS), Revocation::Wait(Duration::from_nanos(1)));
            assert_eq!(copies.revoke(loan, 5 + NANOS), verdict);
        }
    }

    #[test]
    fn a_buffer_that_is_lent_again_has_the_whole_grace_again() {
        let (mut copies, loan) = (Copies::new(), Loan { address: 1, key: LASTING_LOAN });
        copies.lasting = 1;
        copies.revoke(loan, 0);
        copies.end_loan(loan);
        assert_eq!(copies.revoke(loan, NANOS), Revocation::Wait(GRACE));
    }

    #[test]
    fn closing_is_brief_only_while_it_keeps_a_buffer() {
        let (mut copies, usual) = (Copies::new(), Duration::from_secs(5));
        assert_eq!(copies.linger(usual), usual);
        copies.lasting = 1;
        assert_eq!([usual, Duration::ZERO].map(|it| copies.linger(it)), [GRACE, Duration::ZERO]);
        (copies.lasting, copies.current) = (0, Some((1, None)));
        assert_eq!(copies.linger(usual), GRACE);
    }
}
