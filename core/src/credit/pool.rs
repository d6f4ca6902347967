//! The credit of the whole domain, which connections borrow.

use super::backlog::Backlogs;
use super::window::Budget;
use super::{Adaptive, Credit};

/// One kind of credit.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(crate) struct Pool {
    /// Below zero only while messages hold both a slot and an answer, or while orphans wait for
    /// their connection's share.
    pub(super) free: i64,
    /// What orphans hold, less the shares of the connections that do not exist.
    orphaned: i64,
    pub(super) share: u32,
    pub(super) common: u32,
    /// The width that windows reach with no word from their peers.
    pub(super) usual: u32,
    /// Some peer lacks this credit, and could be given no more.
    pub(super) is_wanted: bool,
    pub(super) sharing: Adaptive<Sharing>,
}

/// How a pool is divided among its borrowers.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sharing {
    pub(super) budget: Budget,
    /// While peers compete for the pool, the most that any may borrow.
    pub(super) level: Option<u32>,
    /// Counts grants. It wraps, which at worst makes one quiet peer look busy.
    pub(super) clock: u32,
    /// Quiet peers are to be looked for: those with no grant in this many ticks of `clock`.
    pub(super) quiet_for: Option<u32>,
    /// The connection at which that search goes on.
    hand: u32,
    pub(super) backlogs: Backlogs,
}

impl Pool {
    /// Windows may take `quarters` quarters of `common`.
    pub(crate) const fn new(
        share: u32,
        common: u32,
        usual: u32,
        quarters: u32,
        connections: u32,
    ) -> Self {
        let room = share.saturating_add(common / 4);
        let usual = if room < usual { room } else { usual };
        let orphaned = -(share.saturating_mul(connections) as i64);
        let budget = Budget::new(share, usual, common / 4 * quarters);
        let sharing = Adaptive::new(Sharing {
            budget,
            level: None,
            clock: 0,
            quiet_for: None,
            hand: 0,
            backlogs: Backlogs::NONE,
        });
        Self { share, common, usual, free: common as i64, orphaned, is_wanted: false, sharing }
    }

    /// All that a new pool can have out at once.
    pub(crate) const fn total(&self) -> u32 {
        self.common.saturating_add(self.orphaned.unsigned_abs() as u32)
    }

    /// What a peer that has `borrowed` so much may borrow at once.
    pub(super) fn spare_for(&self, borrowed: u32) -> u32 {
        let free = u32::try_from(self.free).unwrap_or(0);
        match self.sharing.get() {
            Some(sharing) => free.min(sharing.level.unwrap_or(u32::MAX).saturating_sub(borrowed)),
            // With no level, this leaves some for the next peer.
            None => free.div_ceil(2),
        }
    }
}

/// The three pools.
pub(crate) struct Pools {
    /// Something has changed for the peers that want credit.
    pub(super) can_feed: bool,
    pub(super) pools: [Pool; 3],
}

impl Pools {
    pub(crate) fn new(pools: [Pool; 3]) -> Self {
        Self { can_feed: false, pools }
    }

    #[inline]
    pub(super) fn give_back(&mut self, credit: Credit, count: i64) {
        let pool = &mut self.pools[credit as usize];
        pool.free += count;
        if pool.is_wanted && pool.free > 0 {
            (pool.is_wanted, self.can_feed) = (false, true);
        }
    }

    pub(crate) fn add_orphans(&mut self, credit: Credit, count: i64) {
        let orphaned = &mut self.pools[credit as usize].orphaned;
        let before = core::mem::replace(orphaned, *orphaned + count);
        self.give_back(credit, before.max(0) - (before + count).max(0));
    }

    /// Takes a connection's shares from the orphans, or leaves them to the orphans again.
    pub(crate) fn occupy(&mut self, takes: bool) {
        for &credit in &Credit::ALL {
            let share = i64::from(self.pools[credit as usize].share);
            self.add_orphans(credit, if takes { share } else { -share });
        }
    }

    /// The credit of which orphans hold too much to leave another connection its share.
    pub(crate) fn lacking(&self) -> Option<Credit> {
        Credit::ALL.iter().copied().find(|&credit| {
            let Pool { share, free, orphaned, .. } = self.pools[credit as usize];
            let borrows = (orphaned + i64::from(share)).max(0) - orphaned.max(0);
            borrows > free.max(0)
        })
    }

    /// Whether each share is at least `first`.
    pub(crate) fn cover(&self, first: [u32; 3]) -> bool {
        self.pools.iter().zip(first).all(|(pool, first)| pool.share >= first)
    }

    /// Whether a peer lacks this credit, and none is left.
    pub(crate) fn is_exhausted(&self, credit: Credit) -> bool {
        let pool = &self.pools[credit as usize];
        pool.is_wanted && pool.free <= 0
    }

    #[inline(always)]
    pub(crate) fn can_feed(&self) -> bool {
        self.can_feed
    }

    pub(crate) fn take_feed(&mut self) -> bool {
        core::mem::take(&mut self.can_feed)
    }

    pub(crate) fn lent(&self) -> i64 {
        self.pools.iter().map(|pool| i64::from(pool.common) - pool.free).sum()
    }
}

/// The peers that compete for one pool.
#[derive(Default)]
pub(crate) struct Rivals {
    pub(super) count: u32,
    pub(super) borrowed: u64,
    /// One of them lacks credit now.
    pub(super) is_any_short: bool,
}

/// Sharing out.
impl Pools {
    pub(crate) fn is_contended(&self, credit: Credit) -> bool {
        self.pools[credit as usize].sharing.get().is_some_and(|it| it.level.is_some())
    }

    /// Has the pool shared out before the next turns.
    pub(super) fn contend(&mut self, credit: Credit) {
        if let Some(sharing) = self.pools[credit as usize].sharing.get_mut() {
            sharing.level.get_or_insert(u32::MAX);
            self.can_feed = true;
        }
    }

    /// Lets each rival borrow up to an equal part of what they have and what is free. Whoever has
    /// more gets nothing until its messages have been taken.
    pub(crate) fn level(&mut self, credit: Credit, rivals: &Rivals) {
        let pool = &mut self.pools[credit as usize];
        let Some(sharing) = pool.sharing.get_mut() else { return };
        let whole = rivals.borrowed + pool.free.max(0) as u64;
        sharing.level = (rivals.count > 0).then(|| whole.div_ceil(rivals.count.into()) as u32);
        pool.is_wanted = rivals.is_any_short;
    }

    /// If quiet peers are wanted: for how long they must have been so, and the connections to look
    /// at, modulo `connections`. A search is short, and the next goes on from its end.
    pub(crate) fn take_search(
        &mut self,
        credit: Credit,
        connections: u32,
    ) -> Option<(u32, core::ops::Range<u32>)> {
        let sharing = self.pools[credit as usize].sharing.get_mut()?;
        let (quiet_for, first) =
            (sharing.quiet_for.take()?, sharing.hand.checked_rem(connections)?);
        sharing.hand = first.saturating_add(connections.min(8));
        Some((quiet_for, first..sharing.hand))
    }
}
