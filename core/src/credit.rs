//! Flow control, from the receiver's side.
//!
//! A peer may send only what it has credit for, so the receiver can always drain its links.
//! Every connection owns a small share, and borrows the rest from a common pool. What it has
//! been granted and not spent, plus what its messages hold here, never passes its share plus
//! its borrowing when credit is granted; so one peer's flood cannot stall another.

/// Unexpected bytes are stored, and paid for, in chunks of this size.
pub(crate) const CHUNK_BYTES: usize = 256;
/// A payload this short is stored in its slot, and costs no chunk.
pub(crate) const STASH_BYTES: usize = 16;
/// What each side of an early link starts with, by [`Credit`].
pub(crate) const FIRST_CREDIT: [u32; 3] = [16, 16, 4];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Credit {
    /// One for each message, or write with remote data.
    Envelopes,
    /// One for each chunk of eager payload.
    Chunks,
    /// One for each access.
    Replies,
}

impl Credit {
    pub(crate) const ALL: [Self; 3] = [Self::Envelopes, Self::Chunks, Self::Replies];
}

/// The chunks that an eager payload costs.
#[cfg_attr(not(target_os = "none"), inline(always))]
pub(crate) fn chunks_for(len: u64) -> u32 {
    if len <= STASH_BYTES as u64 {
        return 0;
    }
    u32::try_from(len.div_ceil(CHUNK_BYTES as u64)).unwrap_or(u32::MAX)
}

/// One kind of credit, for the whole domain.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pool {
    share: u32,
    common: u32,
    widest: u32,
    /// Below zero only while messages hold both a slot and an answer.
    free: i64,
}

impl Pool {
    pub(crate) const fn new(share: u32, common: u32, widest: u32) -> Self {
        let room = share.saturating_add(common / 4);
        let widest = if room < widest { room } else { widest };
        Self { share, common, widest, free: common as i64 }
    }

    pub(crate) const fn total(&self, connections: u32) -> u32 {
        self.common.saturating_add(self.share.saturating_mul(connections))
    }

    pub(crate) fn share(&self) -> u32 {
        self.share
    }

    pub(crate) fn has_spare(&self) -> bool {
        self.free > 0
    }

    pub(crate) fn lent(&self) -> i64 {
        i64::from(self.common) - self.free
    }
}

/// One kind of credit, for one connection.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Account {
    /// Granted, and not yet seen spent.
    unspent: u32,
    /// More is granted when no more than this is unspent.
    low: u32,
    window: u32,
    /// Spent on things that are still here.
    held: u32,
    borrowed: u32,
}

impl Account {
    pub(crate) fn open(pool: &mut Pool, first: u32) -> Self {
        let mut account = Self { unspent: first, ..Self::default() };
        account.set_window(pool.share.max(first));
        account.settle(pool);
        account
    }

    /// How much can be spent before a new grant is called for.
    #[inline(always)]
    pub(crate) fn plenty(&self) -> u32 {
        self.unspent.saturating_sub(self.low + 1)
    }

    #[inline(always)]
    pub(crate) fn spend_from_plenty(&mut self, cost: u32) {
        self.unspent -= cost;
    }

    /// False if the peer did not have it.
    pub(crate) fn spend(&mut self, cost: u32) -> bool {
        self.unspent.checked_sub(cost).map(|left| self.unspent = left).is_some()
    }

    pub(crate) fn hold(&mut self, count: u32) {
        self.held += count;
    }

    pub(crate) fn release(&mut self, pool: &mut Pool, count: u32) {
        self.held -= count;
        self.settle(pool);
    }

    pub(crate) fn held(&self) -> u32 {
        self.held
    }

    pub(crate) fn unspent(&self) -> u32 {
        self.unspent
    }

    pub(crate) fn is_low(&self) -> bool {
        self.unspent <= self.low && self.unspent < self.window
    }

    /// Widens the window for a peer that has a message costing `cost`.
    pub(crate) fn want(&mut self, pool: &Pool, cost: u32) {
        self.set_window(self.window.max(cost.saturating_mul(2).min(pool.widest)));
    }

    /// Grants what can be spared toward a full window, and returns how much.
    pub(crate) fn top_up(&mut self, pool: &mut Pool) -> u32 {
        self.settle(pool);
        // Unspent windows cannot be called back, so they widen only while the pool is mostly free.
        if pool.free >= i64::from(pool.common - pool.common / 4) {
            self.set_window(self.window.max(self.window.saturating_mul(2).min(pool.widest)));
        }
        let own = pool.share.saturating_sub(self.unspent + self.held);
        let spare = u32::try_from(pool.free).unwrap_or(0);
        let grant = self.window.saturating_sub(self.unspent).min(own + spare.div_ceil(2));
        self.unspent += grant;
        self.settle(pool);
        grant
    }

    /// The link is gone, and its unspent credit with it.
    pub(crate) fn close(&mut self, pool: &mut Pool) {
        self.unspent = 0;
        self.set_window(0);
        self.settle(pool);
    }

    fn set_window(&mut self, window: u32) {
        (self.window, self.low) = (window, window / 2);
    }

    fn settle(&mut self, pool: &mut Pool) {
        let borrowed = (self.unspent + self.held).saturating_sub(pool.share);
        pool.free += i64::from(self.borrowed) - i64::from(borrowed);
        self.borrowed = borrowed;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn flood(account: &mut Account, pool: &mut Pool) {
        while account.unspent() + account.top_up(pool) > 0 {
            assert!(account.spend(1));
            account.hold(1);
        }
    }

    #[test]
    fn a_flood_takes_the_pool_and_leaves_every_other_share() {
        let mut pool = Pool::new(4, 1000, 64);
        let (mut loud, mut quiet) = (Account::open(&mut pool, 0), Account::open(&mut pool, 0));
        flood(&mut loud, &mut pool);
        flood(&mut quiet, &mut pool);
        assert_eq!((loud.held(), quiet.held()), (1004, 4));
        assert!(!loud.spend(1));
        loud.release(&mut pool, 1004);
        assert_eq!(pool.lent(), 0);
    }

    #[test]
    fn a_quiet_peer_strands_no_more_than_the_widest_window() {
        let mut pool = Pool::new(4, 1000, 64);
        let mut account = Account::open(&mut pool, 4);
        for _ in 0..10_000 {
            assert!(account.spend(1));
            if account.is_low() {
                account.top_up(&mut pool);
            }
            assert!(pool.lent() <= 60);
        }
        account.close(&mut pool);
        assert_eq!(pool.lent(), 0);
    }
}
