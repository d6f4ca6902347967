//! Counters, and the operations that wait for them.
//!
//! Changing a counter moves every operation whose threshold it reaches to one queue, in order.
//! Operations start from that queue, a bounded number at a time. So a chain of any length needs
//! no stack, and a cycle cannot starve other work.

use super::Domain;
use super::objects::check;
use crate::counter::{Change, Counter, Counts};
use crate::error::{Error, Limit, Object};
use crate::handle::CounterId;
use crate::op::{Marks, Stage};
use crate::transport::Transport;
use crate::work::Trigger;

/// Triggered operations that start in one call; the rest wait for progress.
const STARTS_AT_ONCE: u32 = 256;

impl Domain<'_> {
    /// Opens a counter at zero.
    pub fn open_counter(&mut self) -> Result<CounterId, Error> {
        let index = self.counters.insert(Counter::NEW).ok_or(Error::Exceeds(Limit::Counters))?;
        Ok(CounterId(self.counters.handle(index)))
    }

    /// Closes a counter that is not bound, and that no queued work refers to.
    pub fn close_counter(&mut self, counter: CounterId) -> Result<(), Error> {
        let index = check(&self.counters, counter.0, Object::Counter)?;
        if self.counters[index].users > 0 {
            return Err(Error::Busy(Object::Counter));
        }
        self.counters.release(index);
        Ok(())
    }

    /// A counter's values.
    #[inline]
    pub fn counts(&self, counter: CounterId) -> Result<Counts, Error> {
        self.counters
            .get(counter.0)
            .map(|counter| counter.counts)
            .ok_or(Error::StaleHandle(Object::Counter))
    }

    /// How a wait for `threshold` successes ends, once it has. `errors` keeps the error count that
    /// the wait began with, and starts as `None`.
    #[inline]
    #[doc(hidden)]
    pub fn counter_outcome(
        &self,
        counter: CounterId,
        threshold: u64,
        errors: &mut Option<u64>,
    ) -> Option<Result<Counts, Error>> {
        match self.counts(counter) {
            Ok(counts) if counts.successes >= threshold => Some(Ok(counts)),
            Ok(counts) if counts.errors == *errors.get_or_insert(counts.errors) => None,
            counts => Some(counts.and(Err(Error::CounterErrors))),
        }
    }

    /// Changes a counter, and starts the operations whose threshold that reaches.
    #[inline]
    pub fn change_counter(
        &mut self,
        transport: &mut impl Transport,
        counter: CounterId,
        change: Change,
    ) -> Result<(), Error> {
        self.count(check(&self.counters, counter.0, Object::Counter)?, change);
        if !self.due.is_empty() {
            self.start_due(transport);
        }
        Ok(())
    }

    /// Cancels the operations that wait for `counter`, or for any counter.
    pub fn cancel_triggers(&mut self, counter: Option<CounterId>) -> Result<(), Error> {
        let only =
            counter.map(|counter| check(&self.counters, counter.0, Object::Counter)).transpose()?;
        self.stop_where(Error::Cancelled, |op| {
            op.stage == Stage::Deferred && only.is_none_or(|counter| op.link == counter)
        });
        Ok(())
    }

    #[inline]
    pub(super) fn count(&mut self, counter: u32, change: Change) {
        self.counters[counter].apply(change);
        while let Some(op) = self.counters[counter].due(&self.triggers) {
            self.undefer(op);
            self.ops[op].stage = Stage::Due;
            self.due.push(&mut self.ops, op);
        }
    }

    pub(super) fn defer(&mut self, index: u32, trigger: Trigger) -> Result<(), Error> {
        let counter = check(&self.counters, trigger.counter.0, Object::Counter)?;
        self.insertions += 1;
        let heap = &mut self.counters[counter].heaps[usize::from(trigger.counts_errors)];
        let node = heap.insert(&mut self.triggers, (trigger.threshold, self.insertions), index);
        let op = &mut self.ops[index];
        op.remote = node.ok_or(Error::TryAgain(Limit::Triggers))?;
        (op.stage, op.link) = (Stage::Deferred, counter);
        op.marks.set(Marks::ANY_END, trigger.counts_errors);
        self.counters[counter].users += 1;
        Ok(())
    }

    /// Takes an operation out of its counter's heap.
    pub(super) fn undefer(&mut self, index: u32) {
        let op = &mut self.ops[index];
        let counter = &mut self.counters[op.link];
        counter.heaps[usize::from(op.has(Marks::ANY_END))].remove(&mut self.triggers, op.remote);
        counter.users -= 1;
        op.marks -= Marks::ANY_END;
        op.stage = Stage::Loose;
    }

    pub(super) fn trigger_if_due(&mut self, transport: &mut impl Transport, counter: u32) {
        self.count(counter, Change::Add(0));
        self.start_due(transport);
    }

    pub(super) fn start_due(&mut self, transport: &mut impl Transport) {
        for _ in 0..STARTS_AT_ONCE {
            let Some(op) = self.due.pop(&self.ops) else { break };
            self.start(transport, op);
        }
        transport.flush();
    }
}
