//! Registering and removing memory regions.

use super::Domain;
use super::objects::check;
use crate::buffers::total_len;
use crate::error::{Error, Limit, Misuse, Object};
use crate::handle::{CounterId, RegionId};
use crate::limits::MAX_BUFFERS;
use crate::memory::Span;
use crate::region::{Key, Registration};
use crate::storage::NONE;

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
        let first = buffers.first().copied().unwrap_or_default();
        let list = if buffers.len() > 1 { self.lists.store(&buffers[1..], &[])? } else { NONE };
        let region =
            self.regions.insert(how, first, list, len).inspect_err(|_| self.lists.release(list))?;
        Ok((RegionId(self.regions.slots.handle(region)), self.regions.slots[region].key))
    }

    /// The region that has `key`, and its context.
    pub fn find_region(&self, key: Key) -> Option<(RegionId, u64)> {
        let region = self.regions.find(key)?;
        Some((RegionId(self.regions.slots.handle(region)), self.regions.slots[region].context))
    }

    /// Has a counter count the writes and atomics that change a region.
    pub fn count_region(&mut self, region: RegionId, counter: CounterId) -> Result<(), Error> {
        let region = check(&self.regions.slots, region.0, Object::Region)?;
        let counter = check(&self.counters, counter.0, Object::Counter)?;
        if self.regions.slots[region].counter != NONE {
            return Err(Error::AlreadyBound(Object::Counter));
        }
        self.regions.slots[region].counter = counter;
        self.counters[counter].users += 1;
        Ok(())
    }

    /// Removes a region. Once this succeeds, no peer touches its memory again.
    ///
    /// While a direct copy that has started still runs, this returns [`Error::Busy`]. The key is
    /// dead even so, and no further copy starts: make progress and call again.
    pub fn remove_region(&mut self, region: RegionId) -> Result<(), Error> {
        let index = check(&self.regions.slots, region.0, Object::Region)?;
        self.regions.revoke(index);
        let region = &self.regions.slots[index];
        if region.copies > 0 {
            return Err(Error::Busy(Object::Region));
        }
        if region.counter != NONE {
            self.counters[region.counter].users -= 1;
        }
        self.lists.release(region.list);
        self.regions.slots.release(index);
        Ok(())
    }
}
