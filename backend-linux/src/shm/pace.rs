//! When not to look at a ring.
//!
//! Looking at a line that the writer is about to fill takes it away from the writer, and each
//! side then waits for a transfer between cores. Two habits avoid that. A reader that was waiting
//! for a frame hands it over before it looks for another. A reader that has caught up with a
//! stream lets the writer get ahead, so that both sides fetch several lines at once.

use crate::os;

/// Empty looks in a row that show that the program is spinning.
const SPINNING: u32 = 2;
/// The head start that a stream's writer gets, in nanoseconds.
const HEAD_START: u64 = 400;

#[derive(Default)]
pub(super) struct Pace {
    empty_looks: u32,
    /// End this round of progress without another look.
    hand_over: bool,
    /// Do not look before this time, unless it is zero.
    not_before: u64,
}

impl Pace {
    /// Whether to look now. It may first wait out a head start.
    #[inline(always)]
    pub(super) fn may_look(&mut self) -> bool {
        self.not_before == 0 || self.hold_back()
    }

    #[cold]
    fn hold_back(&mut self) -> bool {
        if std::mem::take(&mut self.hand_over) {
            return false;
        }
        let time = std::mem::take(&mut self.not_before);
        while os::now() < time {
            std::hint::spin_loop();
        }
        true
    }

    #[inline(always)]
    pub(super) fn has_caught_up(&self) -> bool {
        self.not_before != 0
    }

    /// True for the first empty look after a frame.
    #[inline(always)]
    pub(super) fn found_nothing(&mut self) -> bool {
        let first = self.empty_looks == 0;
        self.empty_looks = SPINNING.min(self.empty_looks + 1);
        first
    }

    #[inline(always)]
    pub(super) fn is_spinning(&self) -> bool {
        self.empty_looks >= SPINNING
    }

    /// Whether the frame had been waited for.
    #[inline(always)]
    pub(super) fn found_frame(&mut self) -> bool {
        std::mem::take(&mut self.empty_looks) >= SPINNING
    }

    pub(super) fn caught_up(&mut self) {
        (self.hand_over, self.not_before) = (true, os::now() + HEAD_START);
    }
}
