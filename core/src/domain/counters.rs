//! Opening, reading and changing counters.

use super::Domain;
use crate::counter::{Change, Counts};
use crate::error::Error;
use crate::handle::CounterId;
use crate::transport::Transport;

impl Domain<'_> {
    /// Opens a counter at zero.
    pub fn open_counter(&mut self) -> Result<CounterId, Error> {
        self.ops.counters.open()
    }

    /// Closes a counter that is not bound, and that no queued work refers to.
    pub fn close_counter(&mut self, counter: CounterId) -> Result<(), Error> {
        self.ops.counters.close(counter)
    }

    /// A counter's values.
    #[inline]
    pub fn counts(&self, counter: CounterId) -> Result<Counts, Error> {
        self.ops.counters.counts(counter)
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
        // An error that came between the posting and this wait must end it too.
        let seen =
            |counts: Counts| counts.errors.wrapping_sub(self.ops.counters.take_unseen(counter));
        match self.counts(counter) {
            Ok(counts) if counts.successes >= threshold => Some(Ok(counts)),
            Ok(counts) if counts.errors == *errors.get_or_insert_with(|| seen(counts)) => None,
            counts => Some(counts.and(Err(Error::CounterErrors))),
        }
    }

    /// Says whether progress is being made behind the program's back.
    #[cfg(not(target_os = "none"))]
    #[doc(hidden)]
    pub fn set_in_background(&mut self, is_working: bool) {
        self.ops.counters.background.is_working = is_working;
    }

    /// The program polls, and so learns of what was done there.
    #[cfg(not(target_os = "none"))]
    #[doc(hidden)]
    pub fn note_seen(&mut self) {
        self.ops.counters.background.era += 1;
    }

    /// Changes a counter, and starts the operations whose threshold that reaches.
    #[inline]
    pub fn change_counter(
        &mut self,
        transport: &mut impl Transport,
        counter: CounterId,
        change: Change,
    ) -> Result<(), Error> {
        self.ops.count(self.ops.counters.check(counter)?, change);
        if self.ops.first_due().is_some() {
            self.launch_due(transport);
        }
        Ok(())
    }

    /// Cancels the operations that wait for `counter`, or for any counter.
    pub fn cancel_triggers(&mut self, counter: Option<CounterId>) -> Result<(), Error> {
        let only = counter.map(|counter| self.ops.counters.check(counter)).transpose()?;
        for counter in only.map_or(self.ops.counters.indexes(), |only| only..only + 1) {
            while let Some(index) = self.ops.counters.first_due(counter, true) {
                self.stop(index, Error::Cancelled);
            }
        }
        Ok(())
    }
}
