//! How much unspent credit a peer may have.
//!
//! A peer that stops keeps its window, so all windows come out of one budget, and each takes only
//! a part of what the others leave. There are three bounds:
//!
//! | A window doubles | Up to |
//! | --- | --- |
//! | With each grant | The usual width |
//! | When the peer reports that it ran out | A 48th of the budget |
//! | Likewise, in a long stream | A quarter of the stream so far, and a third of the budget's rest |
//!
//! The first two shrink once half of the budget is taken, but so slowly that a thousand windows
//! fit. The third keeps a burst from leaving a wide window behind.

/// The part of a pool that windows may take, beyond their shares.
#[derive(Clone, Copy, Debug)]
pub(super) struct Budget {
    share: u32,
    /// The usual width, less the share.
    usual: u32,
    total: u32,
    taken: u32,
}

impl Budget {
    pub(super) const fn new(share: u32, usual: u32, total: u32) -> Self {
        Self { share, usual: usual.saturating_sub(share), total, taken: 0 }
    }

    /// Whether new windows come out narrower for lack of room.
    pub(super) fn is_tight(&self) -> bool {
        self.taken > self.total / 2
    }

    /// What windows other than one of this width leave.
    fn rest(&self, width: u32) -> u32 {
        self.total.saturating_sub(self.taken - width.saturating_sub(self.share))
    }

    /// `most`, less as `rest` falls below half of the budget.
    fn part(&self, most: u32, rest: u32) -> u32 {
        let (half, rest) = (u64::from(self.total.div_ceil(2).max(1)), u64::from(rest));
        let scale = |amount: u64| amount * rest.min(half) / half;
        scale(scale(most.into())).min(rest / 2) as u32
    }

    fn set(&mut self, window: &mut Window, width: u32) {
        self.taken -= window.width.saturating_sub(self.share);
        self.taken += width.saturating_sub(self.share);
        window.width = width;
    }
}

/// Whether the receiver is to hear that its peer has run out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Watch {
    /// The link has no path to fill.
    #[default]
    Never,
    No,
    /// The next grant asks for it.
    Due,
    Asked,
    Heard,
}

/// One kind of credit's window, for one connection.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Window {
    width: u32,
    /// What has been granted since the peer was last found quiet.
    stream: u32,
    watch: Watch,
}

impl Window {
    pub(super) fn open(&mut self, budget: &mut Budget, width: u32, is_local: bool) {
        self.watch = if is_local { Watch::Never } else { Watch::No };
        budget.set(self, width);
    }

    pub(super) fn close(&mut self, budget: &mut Budget) {
        budget.set(self, 0);
    }

    pub(super) fn width(&self) -> u32 {
        self.width
    }

    /// Sets the width before a grant: toward `wanted` if it may, and never below `unspent`. Returns
    /// whether other windows are in its way.
    pub(super) fn resize(&mut self, budget: &mut Budget, unspent: u32, wanted: u32) -> bool {
        let (rest, share) = (budget.rest(self.width), budget.share);
        let usual = share.saturating_add(budget.part(budget.usual, rest));
        let short = budget.part(budget.usual.max(budget.total / 48), rest);
        let (long, earned) = (rest.saturating_sub(budget.total / 8) / 3, self.stream / 4);
        let widest = share.saturating_add(short.max(long.min(earned)));
        let has_run_out = self.watch == Watch::Heard;
        let bound = match self.watch {
            Watch::Never => usual,
            Watch::Heard => widest,
            _ => usual.max(self.width.min(widest)),
        };
        budget.set(self, wanted.min(bound).max(unspent));
        // One report at a time, so that the window doubles at most once in a round trip.
        if has_run_out || self.watch == Watch::No && self.width >= usual {
            self.watch = Watch::Due;
        }
        budget.is_tight() || has_run_out && long < wanted.min(earned)
    }

    /// Narrows it to `width`, or to the share, for a peer that has given credit back.
    pub(super) fn narrow(&mut self, budget: &mut Budget, width: u32, is_quiet: bool) {
        budget.set(self, self.width.min(width.max(budget.share)));
        if is_quiet {
            self.stream = 0;
        }
    }

    pub(super) fn note_grant(&mut self, amount: u32) {
        self.stream = self.stream.saturating_add(amount);
    }

    pub(super) fn has_run_out(&self) -> bool {
        self.watch == Watch::Heard
    }

    /// Whether the next grant asks the peer to report running out.
    pub(super) fn is_watch_due(&self) -> bool {
        self.watch == Watch::Due
    }

    pub(super) fn told(&mut self) {
        if self.watch == Watch::Due {
            self.watch = Watch::Asked;
        }
    }

    /// The peer has run out. False if it was not asked to say so.
    pub(super) fn hear(&mut self) -> bool {
        let is_asked = self.watch == Watch::Asked;
        if is_asked {
            self.watch = Watch::Heard;
        }
        is_asked
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TOTAL: u32 = 48 << 12;

    /// The window that a peer leaves when it stops, having run out again and again in a stream of
    /// this length.
    fn left_by(budget: &mut Budget, stream: u32) -> u32 {
        let mut window = Window::default();
        window.open(budget, 16, false);
        window.note_grant(stream);
        for _ in 0..30 {
            window.resize(budget, 0, 2 * window.width());
            window.told();
            window.hear();
        }
        window.width()
    }

    #[test]
    fn only_a_long_stream_earns_a_wide_window() {
        let widths = [0, 40_000, u32::MAX].map(|it| left_by(&mut Budget::new(16, 512, TOTAL), it));
        assert_eq!(widths, [16 + TOTAL / 48, 16 + 10_000, 16 + TOTAL / 8 * 7 / 3]);
    }

    #[test]
    fn no_number_of_stopped_peers_takes_the_whole_budget() {
        for stream in [0, u32::MAX] {
            let mut budget = Budget::new(16, 4096, TOTAL);
            let widths = Vec::from_iter((0..1000).map(|_| left_by(&mut budget, stream)));
            assert!(widths[24] >= 128 && widths[100] >= 64 && budget.taken < TOTAL, "{widths:?}");
        }
    }
}
