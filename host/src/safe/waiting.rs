//! The domain's calls that wait, and what an event loop needs in order to wait in their place.

use std::ops::Deref;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use super::{Completion, Domain};
use crate::raw::sealed;
use crate::{CompletionQueueId, CounterId, Counts, Drive, ErrorKind, OpId, Progress, Result, raw};

impl Domain {
    /// Makes progress until `condition` gives a value, or `timeout` has passed. It polls for the
    /// time of the setting `spin`, and then sleeps. A timeout of zero polls once.
    #[inline]
    pub fn wait_until<T>(
        &mut self,
        timeout: Option<Duration>,
        condition: impl FnMut(&mut Self) -> Option<T>,
    ) -> Option<T> {
        raw::until(self, timeout, condition)
    }

    /// Waits for a queue's next completion.
    #[inline]
    pub fn wait(
        &mut self,
        queue: CompletionQueueId,
        timeout: Option<Duration>,
    ) -> Option<Completion> {
        self.wait_until(timeout, |this| this.has_completions(queue).then_some(()))?;
        self.next_completion(queue)
    }

    /// Waits for one operation that is not silent. Other completions stay in their queues.
    pub fn wait_for(&mut self, op: OpId) -> Result<Completion> {
        self.wait_until(None, |this| this.take_completion(op).transpose())
            .unwrap_or_else(|| Err(self.why_given_up().into()))
    }

    /// Waits until a counter's successes reach `threshold`. It fails with
    /// [`ErrorKind::CounterErrors`] if the error count changes first.
    pub fn wait_counter(
        &mut self,
        counter: CounterId,
        threshold: u64,
        timeout: Option<Duration>,
    ) -> Result<Counts> {
        let mut errors = None;
        let ended = self.wait_until(timeout, |this| {
            this.raw.look().counter_outcome(counter, threshold, &mut errors)
        });
        self.raw.enter().leave_flushed();
        Ok(ended.unwrap_or_else(|| Err(self.why_given_up()))?)
    }

    pub(super) fn why_given_up(&self) -> ErrorKind {
        self.raw.look().owned().err().unwrap_or(ErrorKind::TimedOut)
    }

    /// A counter's values, after making progress.
    pub fn read_counter(&mut self, counter: CounterId) -> Result<Counts> {
        self.raw.enter().mind_clock();
        self.progress();
        self.counts(counter)
    }

    /// Prepares to sleep on the domain's descriptor, having found no completion. If this is true,
    /// the descriptor becomes readable when progress is next needed. If not, poll again.
    pub fn try_wait(&mut self) -> bool {
        self.raw.enter().try_wait()
    }
}

/// The descriptor to sleep on after [`Domain::try_wait`].
impl AsFd for Domain {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.poller.as_fd()
    }
}

impl Drive for Domain {}

impl sealed::Engine for Domain {
    #[inline(always)]
    fn raw(&self, _: sealed::Key) -> impl Deref<Target = raw::Domain> {
        self.raw.look()
    }

    #[inline(always)]
    fn step(&mut self, _: sealed::Key) -> Progress {
        self.progress()
    }

    fn arm(&mut self, _: sealed::Key) -> bool {
        self.try_wait()
    }
}
