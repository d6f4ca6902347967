//! Which transport is asked for frames, and when.
//!
//! Asking a network costs a system call, as much as ten messages over shared memory. So while
//! shared memory is busy, the others are asked once in a period and not at every poll.

use super::{Number, SHM};

/// Shared memory is busy until it has been quiet for this long, in nanoseconds.
const QUIET: u64 = 3_000;
/// How often the others are asked meanwhile.
const PERIOD: u64 = 8_000;
/// How many frames a transport that has some is asked for before the rest are asked again.
const STREAK: u8 = 64;

#[repr(C)]
pub(super) struct Turns {
    /// All ones while the others are asked, and otherwise zero.
    polled: u32,
    /// Counts frames, so that the others get the first turn now and then.
    frames: u8,
    /// The one of the others that gave the last frame, and how many more it may give in a row.
    talker: Number,
    streak: u8,
    /// The others have been asked since the clock was read, and had nothing left.
    were_silent: bool,
    is_busy: bool,
    activity: u32,
    busy_until: u64,
    due_at: u64,
}

impl Turns {
    pub(super) const NEW: Self = Self {
        polled: u32::MAX,
        frames: 0,
        talker: SHM,
        streak: 0,
        were_silent: false,
        is_busy: false,
        activity: 0,
        busy_until: 0,
        due_at: 0,
    };

    #[inline(always)]
    pub(super) fn polled(&self) -> u32 {
        self.polled
    }

    /// `activity` moves whenever shared memory brings a frame.
    pub(super) fn tick(&mut self, now: u64, activity: u32) {
        if std::mem::replace(&mut self.activity, activity) != activity {
            self.busy_until = now + QUIET;
        }
        self.is_busy = now < self.busy_until;
        if !self.is_busy || now >= self.due_at {
            (self.polled, self.were_silent, self.due_at) = (u32::MAX, false, now + PERIOD);
        }
    }

    /// Has every transport asked, from the start, until the next tick.
    pub(super) fn open(&mut self) {
        (self.polled, self.is_busy, self.streak) = (u32::MAX, false, 0);
    }

    /// The transport that is in the middle of a streak.
    #[inline]
    pub(super) fn talker(&mut self) -> Option<Number> {
        self.streak = self.streak.checked_sub(1)?;
        Some(self.talker)
    }

    pub(super) fn start_streak(&mut self, talker: Number) {
        (self.talker, self.streak) = (talker, STREAK);
    }

    pub(super) fn end_streak<T>(&mut self) -> Option<T> {
        self.streak = 0;
        None
    }

    /// While it is busy, shared memory has had its turns since the others had theirs.
    #[inline]
    pub(super) fn is_local_first(&mut self) -> bool {
        self.frames = self.frames.wrapping_add(1);
        (!self.is_busy || self.were_silent) && !self.frames.is_multiple_of(16)
    }

    /// The bits of the transports whose numbers follow the last talker's.
    pub(super) fn after_talker(&self) -> u32 {
        u32::MAX << self.talker << 1
    }

    pub(super) fn note_silence(&mut self) {
        self.were_silent = true;
    }

    /// No transport has an event left.
    pub(super) fn end_round(&mut self) {
        if self.is_busy && self.were_silent && self.streak == 0 {
            self.polled = 0;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Polls every 100 ns for 1 ms, and returns how often a silent network was asked.
    fn asked(activity: impl Fn(u32) -> u32) -> usize {
        let mut turns = Turns::NEW;
        let poll = |&nth: &u32| {
            turns.tick(u64::from(nth) * 100, activity(nth));
            let is_asked = turns.polled() != 0;
            turns.note_silence();
            turns.end_round();
            is_asked
        };
        (1..=10_000).filter(poll).count()
    }

    #[test]
    fn a_network_is_asked_at_every_poll_unless_shared_memory_is_busy_and_then_once_in_a_period() {
        assert_eq!(asked(|_| 0), 10_000);
        assert_eq!(asked(|nth| nth), 125);
        assert_eq!(asked(|_| 1), 1 + 10_000 - 30);
    }
}
