//! Whether a peer's core shares a cache with this one.
//!
//! Between AMD cores that share none, a stream is more than twice as fast through main memory as
//! from cache to cache, and between those that share one it is half as fast. A guest cannot read
//! its cores' places, and they change, so the writer times a load of a word that the reader has
//! just written.

use std::sync::atomic::{AtomicU32, Ordering, fence};

use crate::os;

/// Between the time for a line from a shared cache, about 30 ns, and from another, 100 ns or more.
const FAR_NANOSECONDS: u64 = 75;
/// Lane bytes between samples.
const INTERVAL: u32 = 256 << 10;
const MOST_VOTES: u8 = 7;

#[derive(Default)]
pub(super) struct Distance {
    sampled_at: u32,
    last_beat: u32,
    /// Rises with each slow sample, and falls with each fast one.
    votes: u8,
}

impl Distance {
    #[inline(always)]
    pub(super) fn is_far(&self) -> bool {
        self.votes > MOST_VOTES / 2
    }

    #[inline(always)]
    pub(super) fn is_due(&self, lane_at: u32) -> bool {
        lane_at.wrapping_sub(self.sampled_at) >= INTERVAL
    }

    /// Times a load of `beat`, which nothing else here loads.
    #[inline(never)]
    pub(super) fn sample(&mut self, lane_at: u32, beat: &AtomicU32) {
        self.sampled_at = lane_at;
        // The load must not queue behind this side's own stores.
        fence(Ordering::SeqCst);
        let start = ordered_now();
        let seen = beat.load(Ordering::Relaxed);
        let (loaded, end) = (ordered_now(), ordered_now());
        if std::mem::replace(&mut self.last_beat, seen) != seen {
            self.vote((loaded - start).saturating_sub(end - loaded));
        }
    }

    fn vote(&mut self, nanoseconds: u64) {
        self.votes = match nanoseconds >= FAR_NANOSECONDS {
            true => MOST_VOTES.min(self.votes + 1),
            false => self.votes.saturating_sub(1),
        };
    }
}

/// The clock waits for earlier loads by itself. Later ones must be held back.
#[inline(always)]
fn ordered_now() -> u64 {
    let now = os::now();
    // SAFETY: every x86-64 CPU has SSE2.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_lfence();
    }
    now
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_odd_sample_changes_nothing_and_a_move_is_followed() {
        let mut distance = Distance::default();
        let mut after = |nanoseconds, samples| {
            (0..samples).for_each(|_| distance.vote(nanoseconds));
            distance.is_far()
        };
        assert!(!after(1_000_000, 1));
        assert!(after(150, 300));
        assert!(after(30, 1));
        assert!(!after(30, 3));
    }
}
