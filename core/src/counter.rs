//! Counters, each with the heaps of the requests that wait for it.
//!
//! A counter that anything refers to cannot close, so an index that was [held](Counters::hold)
//! stays good until it is released.

use core::cell::Cell;

use crate::error::{Error, Limit, Loss, Object};
use crate::handle::CounterId;
use crate::hint::{BULK, Bulk};
use crate::storage::{Arena, Freestack, Heap, Nodes};
use crate::work::Trigger;

/// A counter's two values.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// Operations that succeeded.
    pub successes: u64,
    /// Operations that failed.
    pub errors: u64,
}

/// A change to a counter. Sums wrap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// Adds to the successes.
    Add(u64),
    /// Sets the successes.
    Set(u64),
    /// Adds to the errors.
    AddErrors(u64),
    /// Sets the errors.
    SetErrors(u64),
}

struct Counter {
    counts: Counts,
    /// Of the errors, work that was cancelled or closed. It starts no trigger.
    withdrawn: u64,
    /// Triggers on successes, and triggers on successes plus errors.
    heaps: [Heap; 2],
    users: u32,
    /// The last era in which errors were counted behind the program's back, and how many.
    unseen: Bulk<Cell<(u64, u64)>>,
}

/// An era lasts from one of the program's polls that found news to the next.
#[derive(Default)]
pub(crate) struct Background {
    pub(crate) era: u64,
    pub(crate) is_working: bool,
}

impl Counter {
    /// The count that the thresholds of a heap are compared with.
    #[inline]
    fn level(&self, heap: usize) -> u64 {
        let failures = self.counts.errors.wrapping_sub(self.withdrawn);
        self.counts.successes.saturating_add(if heap == 1 { failures } else { 0 })
    }
}

pub(crate) struct Counters<'s> {
    slots: Freestack<'s, Counter>,
    /// A trigger's owner is twice its counter, plus its heap.
    triggers: Nodes<'s>,
    pub(crate) background: Bulk<Background>,
}

impl<'s> Counters<'s> {
    pub(crate) const fn room(counters: u32, triggers: u32) -> u64 {
        Freestack::<Counter>::room(counters) + Nodes::room(triggers)
    }

    pub(crate) fn new(arena: &mut Arena<'s>, counters: u32, triggers: u32) -> Self {
        let (slots, triggers) = (Freestack::new(arena, counters), Nodes::new(arena, triggers));
        Self { slots, triggers, background: Bulk::default() }
    }

    pub(crate) fn open(&mut self) -> Result<CounterId, Error> {
        let (counts, unseen) = Default::default();
        let new = Counter { counts, withdrawn: 0, heaps: [Heap::EMPTY; 2], users: 0, unseen };
        let index = self.slots.insert(new).ok_or(Error::Exceeds(Limit::Counters))?;
        Ok(CounterId(self.slots.handle(index)))
    }

    pub(crate) fn close(&mut self, counter: CounterId) -> Result<(), Error> {
        let index = self.check(counter)?;
        if self.slots[index].users > 0 {
            return Err(Error::Busy(Object::Counter));
        }
        self.slots.release(index);
        Ok(())
    }

    #[inline]
    pub(crate) fn check(&self, counter: CounterId) -> Result<u32, Error> {
        self.slots.check(counter.0, Object::Counter)
    }

    #[inline]
    pub(crate) fn counts(&self, counter: CounterId) -> Result<Counts, Error> {
        Ok(self.slots[self.check(counter)?].counts)
    }

    /// Keeps a counter open, and returns it. `NONE` is no counter, here and in `release`.
    #[inline]
    pub(crate) fn hold(&mut self, counter: u32) -> u32 {
        self.slots.get_mut(counter).into_iter().for_each(|counter| counter.users += 1);
        counter
    }

    #[inline]
    pub(crate) fn release(&mut self, counter: u32) {
        self.slots.get_mut(counter).into_iter().for_each(|counter| counter.users -= 1);
    }

    #[inline]
    pub(crate) fn change(&mut self, counter: u32, change: Change) {
        let Counter { counts: Counts { successes, errors }, withdrawn, unseen, .. } =
            &mut self.slots[counter];
        match change {
            Change::Add(count) => *successes = successes.wrapping_add(count),
            Change::Set(count) => *successes = count,
            Change::AddErrors(count) => {
                *errors = errors.wrapping_add(count);
                if BULK && self.background.is_working {
                    let ((era, before), now) = (unseen.get(), self.background.era);
                    unseen.set((now, count.wrapping_add(if era == now { before } else { 0 })));
                }
            }
            Change::SetErrors(count) => {
                (*errors, *withdrawn, *unseen) = (count, 0, Bulk::default())
            }
        }
    }

    /// The errors that were counted in the background since the program last polled or asked this.
    pub(crate) fn take_unseen(&self, counter: CounterId) -> u64 {
        let Some(counter) = self.slots.get(counter.0).filter(|_| BULK) else { return 0 };
        let (era, count) = counter.unseen.take();
        if era == self.background.era { count } else { 0 }
    }

    /// Counts the end of an operation.
    #[inline]
    pub(crate) fn count(&mut self, counter: u32, status: Result<(), Error>) {
        self.change(counter, if status.is_ok() { Change::Add(1) } else { Change::AddErrors(1) });
        if let Err(Error::Cancelled | Error::Closed | Error::PeerLost(Loss::Removed)) = status {
            self.slots[counter].withdrawn += 1;
        }
    }

    /// Has `request` wait for `trigger`, and returns its node.
    pub(crate) fn defer(&mut self, request: u32, trigger: &Trigger) -> Result<u32, Error> {
        let (counter, heap) = (self.check(trigger.counter)?, u32::from(trigger.counts_errors));
        let place = &mut self.slots[counter].heaps[heap as usize];
        let node = self.triggers.insert(place, trigger.threshold, request, 2 * counter + heap);
        node.inspect(|_| _ = self.hold(counter)).ok_or(Error::TryAgain(Limit::Triggers))
    }

    pub(crate) fn undefer(&mut self, node: u32) {
        let owner = self.triggers.at(node).owner;
        self.triggers.remove(&mut self.slots[owner / 2].heaps[owner as usize % 2], node);
        self.release(owner / 2);
    }

    /// The first request whose threshold is reached; or, with `regardless`, the first that waits.
    #[inline]
    pub(crate) fn first_due(&self, counter: u32, regardless: bool) -> Option<u32> {
        let counter = self.slots.live(counter)?;
        let first = |heap: usize| {
            let node = self.triggers.first(&counter.heaps[heap]);
            node.filter(|node| regardless || node.rank.0 <= counter.level(heap))
        };
        match (first(0), first(1)) {
            (Some(a), Some(b)) => Some(if a.rank < b.rank { a.request } else { b.request }),
            (a, b) => a.or(b).map(|node| node.request),
        }
    }

    /// The counter that a node waits for, its threshold, and the count now.
    pub(crate) fn awaited(&self, node: u32) -> (CounterId, u64, u64) {
        let node = self.triggers.at(node);
        let level = self.slots[node.owner / 2].level(node.owner as usize % 2);
        (CounterId(self.slots.handle(node.owner / 2)), node.rank.0, level)
    }

    pub(crate) fn indexes(&self) -> core::ops::Range<u32> {
        0..self.slots.high_water()
    }

    pub(crate) fn waiting(&self) -> u32 {
        self.triggers.count()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_reaches_a_deferred_threshold_and_a_cancellation_does_not() {
        let mut counters = Counters::new(&mut Arena::for_test(), 1, 2);
        let id = counters.open().unwrap();
        let nodes = [(7, Trigger::at(id, 1)), (8, Trigger::deferred(id, 1))]
            .map(|(request, trigger)| counters.defer(request, &trigger).unwrap());
        counters.count(0, Err(Error::Cancelled));
        assert_eq!(counters.first_due(0, false), None);
        counters.count(0, Err(Error::TimedOut));
        assert_eq!(counters.first_due(0, false), Some(8));
        assert_eq!(counters.close(id), Err(Error::Busy(Object::Counter)));
        nodes.into_iter().for_each(|node| counters.undefer(node));
        assert_eq!(counters.close(id), Ok(()));
    }
}
