//! Which links are worth a system call at every poll.
//!
//! Reading a socket directly finds a message one call sooner than asking `epoll` first, so the
//! last few links in use are read directly. They cool when their traffic stops, and then the
//! transport costs the polling loop nothing.

use selvedge_core::transport::LinkId;

/// How many links are read directly.
const SPUN: usize = 2;
/// A link cools after between one and two periods of quiet.
const PERIOD: u64 = 500_000;
/// How many reads without a sleep repay the two calls that leave and rejoin the poller.
const STREAK: u32 = 8;
/// How often the poller is asked while only the links that are read directly have traffic.
const ROUNDS_PER_SURVEY: u32 = 32;

#[derive(Clone, Copy)]
struct Hot {
    link: LinkId,
    reads: u32,
    was_used: bool,
}

#[derive(Default)]
pub(super) struct Heat {
    hot: [Option<Hot>; SPUN],
    /// For how many more periods other links count as busy too.
    crowded: u8,
    rounds: u32,
    period_ends: u64,
}

impl Heat {
    #[inline]
    pub(super) fn is_hot(&self) -> bool {
        self.crowded > 0 || self.hot.iter().any(Option::is_some)
    }

    #[inline]
    pub(super) fn links(&self) -> impl Iterator<Item = LinkId> + use<> {
        self.hot.into_iter().flatten().map(|hot| hot.link)
    }

    /// Notes traffic on `link`. True if it should leave the poller.
    #[inline]
    pub(super) fn touch(&mut self, link: LinkId, was_read: bool) -> bool {
        if let Some(hot) = self.hot.iter_mut().flatten().find(|hot| hot.link == link) {
            hot.was_used = true;
            hot.reads = hot.reads.saturating_add(was_read.into());
            return hot.reads >= STREAK;
        }
        match self.hot.iter_mut().find(|place| place.is_none()) {
            Some(place) => *place = Some(Hot { link, reads: 0, was_used: true }),
            None => self.crowded = 2,
        }
        false
    }

    /// Whether this round of reading should ask the poller too.
    #[inline]
    pub(super) fn wants_survey(&mut self) -> bool {
        self.rounds = self.rounds.wrapping_add(1);
        self.crowded > 0 || self.rounds.is_multiple_of(ROUNDS_PER_SURVEY)
    }

    /// The links that have cooled by `now`.
    pub(super) fn cool(&mut self, now: u64) -> [Option<LinkId>; SPUN] {
        if now < self.period_ends {
            return [None; SPUN];
        }
        self.period_ends = now + PERIOD;
        self.crowded = self.crowded.saturating_sub(1);
        let cool =
            |place: &mut Option<Hot>| place.take_if(|hot| !std::mem::take(&mut hot.was_used));
        self.hot.each_mut().map(|place| cool(place).map(|hot| hot.link))
    }

    pub(super) fn forget(&mut self, link: LinkId) {
        for place in &mut self.hot {
            place.take_if(|hot| hot.link == link);
        }
    }
}
