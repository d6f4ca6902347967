//! The receiver's side of a link: what its peer may spend, and what that peer's work holds here.

use super::pool::{Pool, Pools, Rivals};
use super::recall::{Recall, Recalling};
use super::window::Window;
use super::{ADAPTS, Adaptive, Credit, Grant, STASH_BYTES, chunks_for};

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
    /// What a grant brings `unspent` up to.
    target: u32,
    /// Granted, and not yet told.
    untold: u32,
}

impl Account {
    fn is_low(&self) -> bool {
        self.unspent <= self.low && self.unspent < self.target
    }

    fn aim(&mut self, target: u32, pool: &Pool) {
        (self.target, self.low) = (target, target / 2);
        // What is spent and not granted again carries nothing, so a wide window is refilled sooner.
        if ADAPTS {
            let step = (pool.usual / 2).max(target / 8).max(1);
            self.low = self.low.max(target.saturating_sub(step));
        }
    }

    #[inline]
    fn settle(&mut self, pools: &mut Pools, credit: Credit) {
        let borrowed =
            (self.unspent + self.held).saturating_sub(pools.pools[credit as usize].share);
        let before = core::mem::replace(&mut self.borrowed, borrowed);
        pools.give_back(credit, i64::from(before) - i64::from(borrowed));
    }

    /// Grants what can be spared toward `target`, and returns how much.
    fn fill(&mut self, pools: &mut Pools, credit: Credit, target: u32) -> u32 {
        let pool = &pools.pools[credit as usize];
        let own = pool.share.saturating_sub(self.unspent + self.held);
        let grant = target.saturating_sub(self.unspent).min(own + pool.spare_for(self.borrowed));
        (self.unspent, self.untold) = (self.unspent + grant, self.untold + grant);
        self.settle(pools, credit);
        grant
    }

    /// Tops up where flow control does not adapt. Nothing is recalled there, so windows widen only
    /// while the pool is mostly free.
    fn top_up_plainly(&mut self, pools: &mut Pools, credit: Credit, cost: u32) {
        self.settle(pools, credit);
        let pool = &pools.pools[credit as usize];
        let is_roomy = pool.free >= i64::from(pool.common - pool.common / 4);
        let half = cost.max(if is_roomy { self.target } else { 0 });
        self.aim(half.saturating_mul(2).min(pool.usual).max(self.target), pool);
        self.fill(pools, credit, self.target);
    }

    /// Tops up to a window that suits the path and the pool, or to `cost` if that is more.
    fn top_up(&mut self, record: &mut Record, pools: &mut Pools, credit: Credit, cost: u32) {
        self.settle(pools, credit);
        let pool = &mut pools.pools[credit as usize];
        let (width, cost) = (record.window.width(), cost.min(pool.usual));
        let can_borrow = pool.spare_for(self.borrowed) > 0;
        let Some(sharing) = pool.sharing.get_mut() else { return };
        // Receives take the oldest message, so among peers with backlogs the order of arrival
        // decides who is served. Wide windows would make it lumpy.
        let lead = (self.held > pool.share)
            .then(|| sharing.backlogs.lead(self.held, record.granted_at, sharing.clock))
            .flatten();
        let is_ahead = lead.is_some_and(|lead| lead > (width / 2).max(self.held / 8));
        let wanted = match width.max(cost).saturating_mul(2) {
            _ if is_ahead || !can_borrow => width,
            double if lead.is_some() && self.held > width / 8 => double.min(pool.usual.max(width)),
            double => double,
        };
        if record.window.resize(&mut sharing.budget, self.unspent, wanted) {
            // A peer is quiet beside this one if it has missed two of this one's grants.
            let interval = sharing.clock.wrapping_sub(record.granted_at).saturating_add(1);
            (sharing.quiet_for, pools.can_feed) = (Some(interval.saturating_mul(2)), true);
        }
        sharing.clock = sharing.clock.wrapping_add(1);
        record.granted_at = sharing.clock;
        let width = record.window.width();
        self.aim(if is_ahead { (width / 8).max(pool.share) } else { width }, pool);
        record.note_grant(self.fill(pools, credit, self.target.max(cost)));
    }
}

/// What adapting needs to know of an account.
#[derive(Clone, Copy, Debug, Default)]
struct Record {
    window: Window,
    recalling: Recalling,
    /// The pool's clock at the last grant.
    granted_at: u32,
    /// It was still low after that grant.
    is_short: bool,
}

impl Record {
    fn note_grant(&mut self, amount: u32) {
        self.window.note_grant(amount);
        match &mut self.recalling {
            Recalling::Asked(unspent) => *unspent = unspent.saturating_add(amount),
            Recalling::Refused if amount > 0 => self.recalling = Recalling::No,
            _ => {}
        }
    }
}

#[derive(Clone, Copy, Default)]
struct Records {
    kinds: [Record; 3],
    /// Unexpected messages whose payloads wait at the peer for lack of chunks.
    left_behind: u32,
}

/// What the peer of one connection may spend, and what its work holds here.
#[derive(Default)]
#[repr(C)]
pub(crate) struct Grants {
    accounts: [Account; 3],
    /// The peer is short of credit that cannot be granted yet.
    is_starved: bool,
    /// The peer has asked for this many chunks, and waits to hear.
    wanted: Option<u32>,
    records: Adaptive<Records>,
}

impl Grants {
    /// A link that starts with credit is on this host.
    pub(crate) fn open(&mut self, pools: &mut Pools, first: [u32; 3]) {
        for &credit in &Credit::ALL {
            let account = &mut self.accounts[credit as usize];
            let (at, pool) = (credit as usize, &mut pools.pools[credit as usize]);
            account.unspent = first[at];
            account.aim(pool.share.max(first[at]), pool);
            if let Some((records, sharing)) = self.records.get_mut().zip(pool.sharing.get_mut()) {
                let record = &mut records.kinds[at];
                record.window.open(&mut sharing.budget, account.target, first[at] > 0);
                record.granted_at = sharing.clock;
            }
            account.settle(pools, credit);
        }
    }

    /// The link is gone, and its unspent credit with it.
    pub(crate) fn close(&mut self, pools: &mut Pools) {
        self.is_starved = false;
        for &credit in &Credit::ALL {
            let account = &mut self.accounts[credit as usize];
            (account.unspent, account.target, account.low) = (0, 0, 0);
            account.settle(pools, credit);
            let sharing = pools.pools[credit as usize].sharing.get_mut();
            if let Some((records, sharing)) = self.records.get_mut().zip(sharing) {
                let record = &mut records.kinds[credit as usize];
                record.window.close(&mut sharing.budget);
                (record.is_short, records.left_behind) = (false, 0);
                pools.can_feed |= sharing.level.is_some();
            }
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

    pub(crate) fn want(&mut self, pools: &mut Pools, chunks: u32) {
        self.wanted = Some(chunks);
        // The answer must not go by a level that is out of date.
        pools.can_feed |= pools.is_contended(Credit::Chunks);
    }

    /// Grants what is called for. Returns what the peer has yet to be told.
    pub(crate) fn top_up(&mut self, pools: &mut Pools) -> Option<Grant> {
        let mut watched = 0;
        self.is_starved = false;
        for &credit in &Credit::ALL {
            let account = &mut self.accounts[credit as usize];
            let wanted = self.wanted.filter(|_| credit == Credit::Chunks);
            let (is_due, cost) = (wanted.is_some() || account.is_low(), wanted.unwrap_or(0));
            if let Some(records) = self.records.get_mut() {
                let record = &mut records.kinds[credit as usize];
                if is_due || record.window.has_run_out() {
                    account.top_up(record, pools, credit, cost);
                }
                if core::mem::replace(&mut record.is_short, account.is_low()) != account.is_low() {
                    pools.contend(credit);
                }
                watched |= if record.window.is_watch_due() { credit.bit() } else { 0 };
            } else if is_due {
                account.top_up_plainly(pools, credit, cost);
            }
            let pool = &mut pools.pools[credit as usize];
            self.is_starved |= account.is_low();
            pool.is_wanted |= account.is_low() && (ADAPTS || pool.free <= 0);
        }
        let amounts = self.accounts.map(|account| account.untold);
        let dry = self.wanted.map(|cost| self.unspent(Credit::Chunks) < cost);
        (amounts != [0; 3] || dry.is_some()).then_some(Grant { amounts, dry, watched })
    }

    pub(crate) fn told(&mut self) {
        self.accounts.iter_mut().for_each(|account| account.untold = 0);
        if let Some(records) = self.records.get_mut() {
            records.kinds.iter_mut().for_each(|record| record.window.told());
        }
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

/// Adapting to the peer.
impl Grants {
    fn record(&mut self, credit: Credit) -> Option<&mut Record> {
        Some(&mut self.records.get_mut()?.kinds[credit as usize])
    }

    /// The peer has run out of `credit`. `None` if it was not asked to say so.
    pub(crate) fn hear_stall(&mut self, credit: Credit) -> Option<()> {
        self.record(credit)?.window.hear().then_some(())
    }

    /// Counts a message whose payload waits at the peer for lack of chunks, as it comes or goes.
    pub(crate) fn count_left_behind(&mut self, change: i32) {
        if let Some(records) = self.records.get_mut() {
            records.left_behind = records.left_behind.saturating_add_signed(change);
        }
    }

    fn is_short(&self, credit: Credit) -> bool {
        self.records.get().is_some_and(|records| records.kinds[credit as usize].is_short)
    }

    /// Adds the peer to `rivals` if it waits for `credit`. One whose payloads were left behind sends
    /// no more until those are taken, so its part is kept for it.
    pub(crate) fn compete(&mut self, pools: &mut Pools, credit: Credit, rivals: &mut Rivals) {
        let is_behind = self.records.get().is_some_and(|records| records.left_behind > 0);
        let is_short = self.is_short(credit);
        let account = &mut self.accounts[credit as usize];
        // What this frees is about to be shared out, and calls for no further round.
        pools.pools[credit as usize].is_wanted = false;
        account.settle(pools, credit);
        if is_short || credit == Credit::Chunks && (is_behind || self.wanted.is_some()) {
            rivals.count += 1;
            rivals.borrowed += u64::from(account.borrowed);
            rivals.is_any_short |= is_short;
        }
    }

    /// Whether the peer is short of `credit`, and may borrow some.
    pub(crate) fn can_be_fed(&self, pools: &Pools, credit: Credit) -> bool {
        let borrowed = self.accounts[credit as usize].borrowed;
        self.is_short(credit) && pools.pools[credit as usize].spare_for(borrowed) > 0
    }

    /// Plans a recall, if the peer has more than `shares` shares unspent and has had no grant for
    /// `quiet_for` ticks. Says whether it did.
    pub(crate) fn plan_recall(
        &mut self,
        pools: &Pools,
        credit: Credit,
        shares: u32,
        quiet_for: u32,
    ) -> bool {
        let (pool, unspent) = (&pools.pools[credit as usize], self.unspent(credit));
        let Some((record, sharing)) = self.record(credit).zip(pool.sharing.get()) else {
            return false;
        };
        let is_due = unspent > pool.share.saturating_mul(shares)
            && record.recalling == Recalling::No
            && sharing.clock.wrapping_sub(record.granted_at) >= quiet_for;
        if is_due {
            record.recalling = Recalling::Due;
        }
        is_due
    }

    /// The recall that is to be sent. The peer must have been told of every grant.
    pub(crate) fn due_recall(&self, pools: &Pools, credit: Credit) -> Option<Recall> {
        let is_due = self.records.get()?.kinds[credit as usize].recalling == Recalling::Due;
        let share = pools.pools[credit as usize].share;
        is_due.then_some(Recall { unspent: self.unspent(credit), share })
    }

    pub(crate) fn recalled(&mut self, credit: Credit) {
        let unspent = self.unspent(credit);
        if let Some(record) = self.record(credit) {
            record.recalling = Recalling::Asked(unspent);
        }
    }

    /// Takes the answer to a recall. `None` if there was no recall, or the peer did not have it.
    pub(crate) fn take_back(
        &mut self,
        pools: &mut Pools,
        credit: Credit,
        count: u32,
    ) -> Option<()> {
        let record = &mut self.records.get_mut()?.kinds[credit as usize];
        let (account, pool) =
            (&mut self.accounts[credit as usize], &mut pools.pools[credit as usize]);
        let Recalling::Asked(before) = record.recalling else { return None };
        let used = before.saturating_sub(account.unspent);
        account.unspent = account.unspent.checked_sub(count)?;
        record.recalling = if used == 0 && count == 0 { Recalling::Refused } else { Recalling::No };
        if count > 0 {
            let budget = &mut pool.sharing.get_mut()?.budget;
            record.window.narrow(budget, account.unspent.saturating_add(used), used == 0);
            account.aim(record.window.width(), pool);
        }
        // A peer that was busy is asked again if others still go without.
        pools.can_feed |= pool.is_wanted;
        account.settle(pools, credit);
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use Credit::Envelopes;

    /// Two connections, each with a share of 4.
    fn pools() -> Pools {
        Pools::new([Pool::new(4, 1000, 64, 1, 2); 3])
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
    fn a_quiet_peer_strands_no_more_than_the_usual_window() {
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
