//! The way that a long payload goes: by this side's copy, by a shared one, or through the lane.

use selvedge_core::transport::{CopyJob, Direction};

use super::loans::Terms;

/// A shared copy of more than this is faster than the lane, and always worth an invitation.
const SHORT: usize = 128 << 10;
/// For how long after its help a sender counts as polling, in nanoseconds.
const POLLING: u64 = 200_000;
/// After this many short copies with no help, one in every so many is offered.
const MISSED_TURNS: u32 = 3;
const INVITE_EVERY: u32 = 16;

/// What a link knows of its peer's part in shared copies.
#[derive(Default)]
pub(super) struct Helper {
    polls_until: u64,
    /// Short copies since it last took a part.
    missed: u32,
}

impl Helper {
    pub(super) fn helped(&mut self, now: u64) {
        *self = Self { polls_until: now + POLLING, missed: 0 };
    }

    /// In a stream, the lane keeps both cores copying with no system call. That beats a copy by
    /// one side, and a short or `crawling` one by both, but a sender must be there to fill it.
    pub(super) fn prefers_lane(
        &self,
        copy: &CopyJob,
        crawling: bool,
        now: impl FnOnce() -> u64,
    ) -> bool {
        let is_slow = crawling || copy.local.len() <= SHORT;
        let is_stream = copy.among_many && copy.direction == Direction::Pull;
        is_stream
            && Terms::of(copy.remote).allocation.is_none()
            && (!copy.may_share || (is_slow && now() < self.polls_until))
    }

    /// A peer that keeps missing its turn is asleep or busy. Asking it costs a wake-up and a
    /// second system call, so it is then asked only now and then.
    pub(super) fn is_worth_inviting(&mut self, len: usize) -> bool {
        self.missed = self.missed.wrapping_add(1);
        len > SHORT || self.missed <= MISSED_TURNS || self.missed.is_multiple_of(INVITE_EVERY)
    }
}

#[cfg(test)]
mod tests {
    use selvedge_core::Span;
    use selvedge_core::transport::Loan;

    use super::*;

    #[test]
    fn messages_take_the_lane_only_while_their_sender_is_known_to_poll() {
        let mut copy = CopyJob::new(Direction::Pull, Span::EMPTY, Loan { address: 1, key: 0 });
        (copy.may_share, copy.among_many) = (true, true);
        let mut helper = Helper::default();
        assert!(!helper.prefers_lane(&copy, false, || 5));
        helper.helped(5);
        assert!(helper.prefers_lane(&copy, false, || 4 + POLLING));
        assert!(!helper.prefers_lane(&copy, false, || 5 + POLLING));
        let (mut long, mut bytes) = (copy, vec![0; SHORT + 1]);
        // SAFETY: nothing is copied.
        long.local = unsafe { Span::new(bytes.as_mut_ptr(), bytes.len()) };
        assert!(!helper.prefers_lane(&long, false, || 5) && helper.prefers_lane(&long, true, || 5));
        copy.among_many = false;
        assert!(!helper.prefers_lane(&copy, false, || 5));
    }

    #[test]
    fn absent_sender_is_seldom_asked_until_it_helps() {
        let mut helper = Helper::default();
        assert_eq!((0..64).filter(|_| helper.is_worth_inviting(SHORT)).count(), 3 + 4);
        assert!(helper.is_worth_inviting(SHORT + 1));
        helper.helped(0);
        assert!(helper.is_worth_inviting(SHORT));
    }
}
