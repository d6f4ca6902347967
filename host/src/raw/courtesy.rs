//! Giving the core away from a polling loop.
//!
//! MPI libraries spin on a queue in places where they never yield. With more ranks than cores, the
//! rank that is waited for then runs only when the spinner's time slice ends.

use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use selvedge_linux::os;

/// Bounds of the number of empty polls in a row before a yield. The lower one outlasts a round trip
/// on shared memory. At the upper one, yielding takes a few thousandths of the time spent idle.
const LEAST: u32 = 32;
const MOST: u32 = 4096;
/// A yield that lasts this many nanoseconds ran others that wait too. A shorter one found nobody,
/// and a longer one lost a whole time slice to something that computes.
const TURN: Range<u64> = 1_500..1_000_000;

/// Threads that race on it only change when the next yield comes.
pub struct Courtesy {
    empty_polls: AtomicU32,
    patience: AtomicU32,
}

impl Default for Courtesy {
    fn default() -> Self {
        Self { empty_polls: 0.into(), patience: MOST.into() }
    }
}

impl Courtesy {
    /// Call it outside the engine.
    #[inline(always)]
    pub fn after_poll(&self, found: bool) {
        let polls = if found { 0 } else { self.empty_polls.load(Relaxed) + 1 };
        self.empty_polls.store(polls, Relaxed);
        if !found && polls >= self.patience.load(Relaxed) {
            self.give_way();
        }
    }

    #[cold]
    #[inline(never)]
    fn give_way(&self) {
        let start = os::now();
        std::thread::yield_now();
        self.adapt(os::now() - start);
    }

    fn adapt(&self, yielded_for: u64) {
        let patience = self.patience.load(Relaxed);
        let patience = if TURN.contains(&yielded_for) { patience / 8 } else { patience * 2 };
        self.patience.store(patience.clamp(LEAST, MOST), Relaxed);
        self.empty_polls.store(0, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn yields_are_frequent_only_while_others_take_short_turns() {
        let courtesy = Courtesy::default();
        for (nanoseconds, patience) in
            [(20_000, LEAST), (300, MOST), (20_000, LEAST), (3_000_000, MOST)]
        {
            (0..8).for_each(|_| courtesy.adapt(nanoseconds));
            assert_eq!(courtesy.patience.load(Relaxed), patience, "{nanoseconds}");
        }
    }
}
