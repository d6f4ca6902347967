//! Believing that a peer is gone, on evidence that anybody could forge.
//!
//! A peer that has died or restarted has no keys, so its reset is not sealed, and nor is an ICMP
//! error. Such a hint only has the peer asked. The link ends when there are hints in three
//! separate periods with nothing authentic between them.

use super::connection::Timer;

/// The least period, in nanoseconds.
const PERIOD: u64 = 100_000_000;
const STRIKES: u8 = 3;

pub struct Doubt {
    /// Runs from a hint until the peer is asked again.
    pub timer: Timer,
    strikes: u8,
}

impl Doubt {
    pub const NONE: Self = Self { timer: Timer::Off, strikes: 0 };

    /// Takes a hint, and returns whether it is now to be believed. A live peer answers within
    /// `round_trip`.
    pub fn hint(&mut self, round_trip: u64) -> bool {
        if self.timer == Timer::Off {
            (self.timer, self.strikes) = (Timer::After(PERIOD.max(round_trip)), self.strikes + 1);
        }
        self.strikes == STRIKES
    }
}
