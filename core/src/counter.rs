//! Counters, each with the heaps of the triggers that wait for it.

use crate::storage::{Freestack, Heap, Node};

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

pub(crate) struct Counter {
    pub(crate) counts: Counts,
    /// Of the errors, work that was cancelled or closed. It starts no trigger.
    withdrawn: u64,
    /// Triggers on successes, and triggers on successes plus errors.
    pub(crate) heaps: [Heap; 2],
    /// Bindings, and unfinished work that refers to it.
    pub(crate) users: u32,
}

impl Counter {
    pub(crate) const NEW: Self = Self {
        counts: Counts { successes: 0, errors: 0 },
        withdrawn: 0,
        heaps: [Heap::EMPTY; 2],
        users: 0,
    };

    #[inline]
    pub(crate) fn apply(&mut self, change: Change) {
        let Counts { successes, errors } = &mut self.counts;
        match change {
            Change::Add(count) => *successes = successes.wrapping_add(count),
            Change::Set(count) => *successes = count,
            Change::AddErrors(count) => *errors = errors.wrapping_add(count),
            Change::SetErrors(count) => (*errors, self.withdrawn) = (count, 0),
        }
    }

    pub(crate) fn count_withdrawn(&mut self) {
        self.apply(Change::AddErrors(1));
        self.withdrawn = self.withdrawn.wrapping_add(1);
    }

    /// The count that a trigger's threshold is compared with.
    pub(crate) fn level(&self, counts_errors: bool) -> u64 {
        let failures = self.counts.errors.wrapping_sub(self.withdrawn);
        self.counts.successes.saturating_add(if counts_errors { failures } else { 0 })
    }

    /// The first operation whose threshold is reached. It looks only at the top of each heap.
    #[inline]
    pub(crate) fn due(&self, nodes: &Freestack<'_, Node>) -> Option<u32> {
        let reached = |heap: usize, count: u64| {
            self.heaps[heap].first(nodes).filter(|node| node.rank.0 <= count)
        };
        match (reached(0, self.level(false)), reached(1, self.level(true))) {
            (Some(a), Some(b)) => Some(if a.rank < b.rank { a.op } else { b.op }),
            (a, b) => a.or(b).map(|node| node.op),
        }
    }
}
