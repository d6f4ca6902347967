//! Finding requests by context and receives by source, so that cancelling or failing some of them
//! takes no walk over all.
//!
//! The data path pays nothing for this. Receives enter the catalog only when someone next asks, so
//! on each posted list those that are in it come first. Other requests enter as they are posted,
//! but only once a context has been asked for. A short pool has no catalog, and is walked; so is
//! any pool of firmware, to save flash.

use crate::handle::PeerId;
use crate::request::{Request, Requests};
use crate::storage::{Arena, List, Multimap, worth_indexing};
use crate::work::Flags;

/// Among a request's flags: it is in the catalog.
pub(crate) const CATALOGED: Flags = Flags::from_bits_retain(1 << 15);
const _: () = assert!(!CATALOGED.intersects(Flags::all().union(Flags::STEP).union(Flags::GROUP)));

const IS_KEPT: bool = cfg!(not(target_os = "none"));

const fn cataloged(requests: u32) -> u32 {
    if IS_KEPT { worth_indexing(requests) } else { 0 }
}

fn is_used(map: &Multimap<'_>) -> bool {
    IS_KEPT && map.has_room()
}

pub(crate) struct Catalog<'s> {
    by_context: Multimap<'s>,
    by_source: Multimap<'s>,
    takes_all: bool,
}

impl<'s> Catalog<'s> {
    pub(super) const fn room(requests: u32) -> u64 {
        2 * Multimap::room(cataloged(requests))
    }

    pub(super) fn new(arena: &mut Arena<'s>, requests: u32) -> Self {
        let [by_context, by_source] = [(); 2].map(|()| Multimap::new(arena, cataloged(requests)));
        Self { by_context, by_source, takes_all: false }
    }

    fn add(&mut self, requests: &mut Requests<'_>, index: u32) {
        let request = &mut requests[index];
        request.flags |= CATALOGED;
        self.by_context.insert(index, [request.context, request.endpoint.into()]);
        if request.is_receive() && request.peer != PeerId::ANY {
            self.by_source.insert(index, [request.peer.to_bits(), 0]);
        }
    }

    /// Takes in a request that is about to wait anywhere but on a posted list.
    #[inline]
    pub(crate) fn offer(&mut self, requests: &mut Requests<'_>, index: u32) {
        if IS_KEPT && self.takes_all && !requests[index].flags.contains(CATALOGED) {
            self.add(requests, index);
        }
    }

    #[inline]
    pub(crate) fn remove(&mut self, request: &mut Request, index: u32) {
        if IS_KEPT && request.flags.contains(CATALOGED) {
            request.flags -= CATALOGED;
            self.by_context.remove(index);
            self.by_source.remove(index);
        }
    }

    /// Takes in the receives that have joined a posted list since the last time.
    pub(crate) fn catch_up(&mut self, requests: &mut Requests<'_>, posted: List) {
        if !is_used(&self.by_source) {
            return;
        }
        let is_new = |it: &Request| !it.flags.contains(CATALOGED);
        let mut next = posted.start_of_suffix(requests, is_new);
        while let Some(receive) = next {
            self.add(requests, receive);
            next = requests.after(receive);
        }
    }

    /// A request of `endpoint` that has `context` and can be stopped. A group's contexts are not the
    /// program's. Posted lists must have been caught up with.
    pub(crate) fn with_context(
        &mut self,
        requests: &mut Requests<'_>,
        endpoint: u16,
        context: u64,
    ) -> Option<u32> {
        if is_used(&self.by_context) && !core::mem::replace(&mut self.takes_all, true) {
            for index in 0..requests.high_water() {
                let is_new = requests.live(index).is_some_and(|it| !it.flags.contains(CATALOGED));
                if is_new && requests.can_stop(index) {
                    self.add(requests, index);
                }
            }
        }
        let key = [context, endpoint.into()];
        let mut found = next(&self.by_context, requests, key, None);
        while let Some(index) = found
            && !([requests[index].context, requests[index].endpoint.into()] == key
                && !requests[index].flags.contains(Flags::GROUP)
                && requests.can_stop(index))
        {
            found = next(&self.by_context, requests, key, found);
        }
        found
    }

    /// The next request, after `last`, that may be a receive from `source`.
    pub(crate) fn next_from(
        &self,
        requests: &Requests<'_>,
        source: PeerId,
        last: Option<u32>,
    ) -> Option<u32> {
        next(&self.by_source, requests, [source.to_bits(), 0], last)
    }
}

fn next(
    map: &Multimap<'_>,
    requests: &Requests<'_>,
    key: [u64; 2],
    last: Option<u32>,
) -> Option<u32> {
    if is_used(map) {
        return last.map_or_else(|| map.first(key), |last| map.after(last));
    }
    (last.map_or(0, |last| last + 1)..requests.high_water())
        .find(|&index| requests.live(index).is_some())
}
