//! Flow control: what this side may spend, and what it grants.
//!
//! A peer may send only what it has credit for, so the receiver can always drain its links.
//! Every connection owns a small share, and borrows the rest from a common pool. What it has
//! been granted and not spent, plus what its messages hold here, never passes its share plus
//! its borrowing when credit is granted; so one peer's flood cannot stall another.
//!
//! Messages that outlive their connection are orphans. They use the shares of connections that
//! do not exist, and borrow the rest.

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

/// Where a sender stands when its next message lacks chunks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Asking {
    #[default]
    No,
    Asked,
    /// The receiver has none to give, so envelopes go alone.
    Dry,
}

/// What this side may spend on one link.
#[derive(Default)]
pub(crate) struct Wallet {
    credit: [u32; 3],
    pub(crate) asking: Asking,
}

impl Wallet {
    pub(crate) fn with(credit: [u32; 3]) -> Self {
        Self { credit, asking: Asking::No }
    }

    pub(crate) fn credit(&self) -> [u32; 3] {
        self.credit
    }

    #[inline(always)]
    pub(crate) fn has(&self, credit: Credit, cost: u32) -> bool {
        self.credit[credit as usize] >= cost
    }

    #[inline(always)]
    pub(crate) fn pay(&mut self, credit: Credit, cost: u32) {
        self.credit[credit as usize] -= cost;
    }

    /// Nothing waits any more, so the next message that lacks chunks asks anew.
    pub(crate) fn end_drought(&mut self) {
        if self.asking == Asking::Dry {
            self.asking = Asking::No;
        }
    }

    /// Takes a grant. If it answers this side's asking, `dry` says whether that failed.
    pub(crate) fn receive(&mut self, grant: [u32; 3], dry: Option<bool>, has_queued: bool) {
        for (credit, more) in self.credit.iter_mut().zip(grant) {
            *credit = credit.saturating_add(more);
        }
        self.asking = match (dry, self.asking) {
            (Some(true), _) if has_queued => Asking::Dry,
            (Some(_), _) => Asking::No,
            (None, Asking::Dry) if grant[Credit::Chunks as usize] > 0 => Asking::No,
            (None, asking) => asking,
        };
    }
}

/// One kind of credit, for the whole domain.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pool {
    share: u32,
    common: u32,
    widest: u32,
    /// Below zero only while messages hold both a slot and an answer, or while orphans wait for
    /// their connection's share.
    free: i64,
    /// What orphans hold, less the shares of the connections that do not exist.
    orphaned: i64,
    /// Some peer lacks this credit, and the pool had none to spare.
    is_wanted: bool,
}

impl Pool {
    pub(crate) const fn new(share: u32, common: u32, widest: u32, connections: u32) -> Self {
        let room = share.saturating_add(common / 4);
        let widest = if room < widest { room } else { widest };
        let orphaned = -(share.saturating_mul(connections) as i64);
        Self { share, common, widest, free: common as i64, orphaned, is_wanted: false }
    }

    /// All that a new pool can have out at once.
    pub(crate) const fn total(&self) -> u32 {
        self.common.saturating_add(self.orphaned.unsigned_abs() as u32)
    }
}

/// The three pools.
pub(crate) struct Pools {
    /// A pool that some peer is starved of has credit to spare again.
    can_feed: bool,
    pools: [Pool; 3],
}

impl Pools {
    pub(crate) fn new(pools: [Pool; 3]) -> Self {
        Self { can_feed: false, pools }
    }

    #[inline]
    fn give_back(&mut self, credit: Credit, count: i64) {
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
        for credit in Credit::ALL {
            let share = i64::from(self.pools[credit as usize].share);
            self.add_orphans(credit, if takes { share } else { -share });
        }
    }

    /// The credit of which orphans hold too much to leave another connection its share.
    pub(crate) fn lacking(&self) -> Option<Credit> {
        Credit::ALL.into_iter().find(|&credit| {
            let Pool { share, free, orphaned, .. } = self.pools[credit as usize];
            let borrows = (orphaned + i64::from(share)).max(0) - orphaned.max(0);
            borrows > free.max(0)
        })
    }

    /// Whether each share is at least `first`.
    pub(crate) fn cover(&self, first: [u32; 3]) -> bool {
        self.pools.iter().zip(first).all(|(pool, first)| pool.share >= first)
    }

    pub(crate) fn is_exhausted(&self, credit: Credit) -> bool {
        self.pools[credit as usize].is_wanted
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

/// One kind of credit, for one connection.
#[derive(Clone, Copy, Debug, Default)]
struct Account {
    /// Granted, and not yet seen spent.
    unspent: u32,
    /// More is granted when no more than this is unspent.
    low: u32,

    /// Spent on things that are still here.
    held: u32,
    borrowed: u32,
    window: u32,
    /// Granted, and not yet told.
    untold: u32,
}

impl Account {
    fn is_low(&self) -> bool {
        self.unspent <= self.low && self.unspent < self.window
    }

    fn widen(&mut self, window: u32) {
        self.window = self.window.max(window);
        self.low = self.window / 2;
    }

    #[inline]
    fn settle(&mut self, pools: &mut Pools, credit: Credit) {
        let borrowed =
            (self.unspent + self.held).saturating_sub(pools.pools[credit as usize].share);
        let before = core::mem::replace(&mut self.borrowed, borrowed);
        pools.give_back(credit, i64::from(before) - i64::from(borrowed));
    }

    /// Grants what can be spared toward a full window.
    fn top_up(&mut self, pools: &mut Pools, credit: Credit) {
        self.settle(pools, credit);
        let Pool { share, common, widest, free, .. } = pools.pools[credit as usize];
        // Unspent windows cannot be called back, so they widen only while the pool is mostly free.
        if free >= i64::from(common - common / 4) {
            self.widen(self.window.saturating_mul(2).min(widest));
        }
        let own = share.saturating_sub(self.unspent + self.held);
        let spare = u32::try_from(free).unwrap_or(0);
        let grant = self.window.saturating_sub(self.unspent).min(own + spare.div_ceil(2));
        (self.unspent, self.untold) = (self.unspent + grant, self.untold + grant);
        self.settle(pools, credit);
    }
}

/// What the peer of one connection may spend, and what its work holds here.
#[derive(Default)]
pub(crate) struct Grants {
    accounts: [Account; 3],
    /// The peer has asked for this many chunks, and waits to hear.
    wanted: Option<u32>,
    /// The peer is short of credit that cannot be granted yet.
    is_starved: bool,
}

impl Grants {
    pub(crate) fn open(&mut self, pools: &mut Pools, first: [u32; 3]) {
        for (account, credit) in self.accounts.iter_mut().zip(Credit::ALL) {
            account.unspent = first[credit as usize];
            account.widen(pools.pools[credit as usize].share.max(account.unspent));
            account.settle(pools, credit);
        }
    }

    /// The link is gone, and its unspent credit with it.
    pub(crate) fn close(&mut self, pools: &mut Pools) {
        self.is_starved = false;
        for (account, credit) in self.accounts.iter_mut().zip(Credit::ALL) {
            (account.unspent, account.window, account.low) = (0, 0, 0);
            account.settle(pools, credit);
        }
    }

    /// Spends, unless that would call for a new grant.
    #[inline(always)]
    pub(crate) fn spend_from_plenty(&mut self, credit: Credit, cost: u32) -> bool {
        let account = &mut self.accounts[credit as usize];
        let left = i64::from(account.unspent) - i64::from(cost);
        let is_plenty = left > i64::from(account.low);
        if is_plenty {
            account.unspent = left as u32;
        }
        is_plenty
    }

    /// How many envelopes the peer may spend before it needs a new grant.
    #[inline(always)]
    pub(crate) fn plenty(&self) -> u32 {
        let envelopes = &self.accounts[Credit::Envelopes as usize];
        envelopes.unspent.saturating_sub(envelopes.low + 1)
    }

    /// Whether an eager message of `len` bytes leaves the peer so many chunks that it needs none.
    #[inline(always)]
    pub(crate) fn has_chunks_to_spare(&self, len: u64) -> bool {
        let chunks = &self.accounts[Credit::Chunks as usize];
        len <= STASH_BYTES as u64 || chunks.unspent > chunks.low.saturating_add(chunks_for(len))
    }

    /// Takes the price of a message that the peer [can](Self::can_spend) pay.
    #[inline(always)]
    pub(crate) fn charge(&mut self, eager_len: u64) {
        self.accounts[Credit::Envelopes as usize].unspent -= 1;
        if eager_len > STASH_BYTES as u64 {
            self.accounts[Credit::Chunks as usize].unspent -= chunks_for(eager_len);
        }
    }

    /// Whether the peer has the credit for an eager message of `len` bytes.
    pub(crate) fn can_spend(&self, len: u64) -> bool {
        self.unspent(Credit::Envelopes) > 0
            && (len <= STASH_BYTES as u64 || self.unspent(Credit::Chunks) >= chunks_for(len))
    }

    /// False if the peer did not have it.
    pub(crate) fn spend(&mut self, credit: Credit, cost: u32) -> bool {
        let unspent = &mut self.accounts[credit as usize].unspent;
        unspent.checked_sub(cost).map(|left| *unspent = left).is_some()
    }

    #[inline(always)]
    pub(crate) fn hold(&mut self, credit: Credit, count: u32) {
        self.accounts[credit as usize].held += count;
    }

    #[inline]
    pub(crate) fn release(&mut self, pools: &mut Pools, credit: Credit, count: u32) {
        let account = &mut self.accounts[credit as usize];
        account.held -= count;
        account.settle(pools, credit);
    }

    pub(crate) fn want(&mut self, chunks: u32) {
        self.wanted = Some(chunks);
    }

    /// Grants what is called for. Returns what the peer has yet to be told: the grant, and if it
    /// has asked for chunks, whether it cannot have them.
    pub(crate) fn top_up(&mut self, pools: &mut Pools) -> Option<([u32; 3], Option<bool>)> {
        self.is_starved = false;
        for (account, credit) in self.accounts.iter_mut().zip(Credit::ALL) {
            let wanted = self.wanted.filter(|_| credit == Credit::Chunks);
            if let Some(cost) = wanted {
                account.widen(cost.saturating_mul(2).min(pools.pools[credit as usize].widest));
            }
            if wanted.is_some() || account.is_low() {
                account.top_up(pools, credit);
                let pool = &mut pools.pools[credit as usize];
                self.is_starved |= account.is_low();
                pool.is_wanted |= account.is_low() && pool.free <= 0;
            }
        }
        let grant = self.accounts.map(|account| account.untold);
        let dry = self.wanted.map(|cost| self.unspent(Credit::Chunks) < cost);
        (grant != [0; 3] || dry.is_some()).then_some((grant, dry))
    }

    pub(crate) fn told(&mut self) {
        self.accounts.iter_mut().for_each(|account| account.untold = 0);
        self.wanted = None;
    }

    #[inline(always)]
    pub(crate) fn is_starved(&self) -> bool {
        self.is_starved
    }

    pub(crate) fn unspent(&self, credit: Credit) -> u32 {
        self.accounts[credit as usize].unspent
    }

    pub(crate) fn held(&self, credit: Credit) -> u32 {
        self.accounts[credit as usize].held
    }

    pub(crate) fn held_in_all(&self) -> u64 {
        self.accounts.iter().map(|account| u64::from(account.held)).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::Credit::Envelopes;
    use super::*;

    /// Two connections, each with a share of 4.
    fn pools() -> Pools {
        Pools::new([Pool::new(4, 1000, 64, 2); 3])
    }

    fn connect(pools: &mut Pools, first: u32) -> Grants {
        let mut grants = Grants::default();
        pools.occupy(true);
        grants.open(pools, [first, 0, 0]);
        grants
    }

    fn flood(grants: &mut Grants, pools: &mut Pools) {
        while grants.top_up(pools).is_some() && grants.spend(Envelopes, 1) {
            grants.hold(Envelopes, 1);
        }
    }

    fn lent(pools: &Pools) -> i64 {
        1000 - pools.pools[0].free
    }

    #[test]
    fn a_flood_takes_the_pool_and_leaves_every_other_share() {
        let mut pools = pools();
        let [mut loud, mut quiet] = [(); 2].map(|()| connect(&mut pools, 0));
        flood(&mut loud, &mut pools);
        flood(&mut quiet, &mut pools);
        assert_eq!((loud.held(Envelopes), quiet.held(Envelopes)), (1004, 4));
        loud.release(&mut pools, Envelopes, 1004);
        assert!(lent(&pools) == 0 && pools.take_feed());
    }

    #[test]
    fn a_quiet_peer_strands_no_more_than_the_widest_window() {
        let mut pools = pools();
        let mut grants = connect(&mut pools, 4);
        for _ in 0..10_000 {
            assert!(grants.spend(Envelopes, 1));
            grants.top_up(&mut pools);
            assert!(lent(&pools) <= 60);
        }
        grants.close(&mut pools);
        assert_eq!(pools.lent(), 0);
    }

    #[test]
    fn orphans_stand_in_the_way_only_of_a_connection_whose_share_they_use() {
        let mut pools = pools();
        pools.add_orphans(Envelopes, 1004);
        assert_eq!(pools.lacking(), None);
        connect(&mut pools, 0);
        assert_eq!(pools.lacking(), Some(Envelopes));
        pools.add_orphans(Envelopes, -4);
        assert_eq!(pools.lacking(), None);
    }
}
