//! Registering and removing memory regions.

use super::Domain;
use crate::buffers::total_len;
use crate::error::{Error, Limit, Misuse};
use crate::handle::{CounterId, RegionId};
use crate::key::Key;
use crate::limits::MAX_BUFFERS;
use crate::memory::Span;
use crate::region::Registration;

impl Domain<'_> {
    /// Opens `buffers`, laid end to end, to the peers of every endpoint of the domain.
    pub fn register(
        &mut self,
        buffers: &[Span],
        how: &Registration,
    ) -> Result<(RegionId, Key), Error> {
        if buffers.len() > MAX_BUFFERS {
            return Err(Error::Exceeds(Limit::Buffers));
        }
        if how.rights.is_empty() {
            return Err(Error::Invalid(Misuse::NoRights));
        }
        let len = total_len(buffers)? as u64;
        let mut buffers = self.ops.lists.store(buffers, &[])?;
        self.regions.insert(how, buffers, len).inspect_err(|_| self.ops.lists.release(&mut buffers))
    }

    /// As [`register`](Self::register), for memory whose owner knows it by the address `base`.
    pub(crate) fn register_at(
        &mut self,
        buffers: &[Span],
        how: &Registration,
        base: u64,
    ) -> Result<(RegionId, Key), Error> {
        let base = if how.virtual_addresses { base } else { 0 };
        self.register(buffers, how).inspect(|&(region, _)| self.regions.rebase(region, base))
    }

    /// The region that has `key`, and its context.
    pub fn find_region(&self, key: Key) -> Option<(RegionId, u64)> {
        self.regions.find(key)
    }

    /// Has a counter count the writes and atomics that change a region. It counts all of them once
    /// [`is_ending_leases`](Self::is_ending_leases) is false.
    pub fn count_region(&mut self, region: RegionId, counter: CounterId) -> Result<(), Error> {
        let counter = self.ops.counters.check(counter)?;
        self.regions.bind_counter(region, counter)?;
        self.ops.counters.hold(counter);
        self.mind_leases();
        Ok(())
    }

    /// Whether peers may still reach a region by themselves that has been removed, or whose accesses
    /// are now counted. Progress ends that, even for a peer that is stopped.
    pub fn is_ending_leases(&self) -> bool {
        self.regions.is_recalling()
    }

    pub(super) fn mind_leases(&mut self) {
        if self.regions.is_recalling() {
            self.ops.ask_for_work();
        }
    }

    /// Removes a region. Once this succeeds, no peer touches its memory again.
    ///
    /// While a direct copy that has started still runs, or a lease has yet to end, this returns
    /// [`Error::Busy`]. No further copy starts and no further lease is made: make progress and call again.
    pub fn remove_region(&mut self, region: RegionId) -> Result<(), Error> {
        let removed = self.regions.remove(region);
        self.mind_leases();
        let (mut buffers, counter) = removed?;
        self.ops.counters.release(counter);
        self.ops.lists.release(&mut buffers);
        Ok(())
    }
}
