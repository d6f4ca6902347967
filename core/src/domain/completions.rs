//! Reading completions, which frees their slots.

use super::Domain;
use crate::completion::{Caller, Completion, Sink};
use crate::credit::Credit;
use crate::error::{Error, Object};
use crate::handle::{CompletionQueueId, OpId};
use crate::hint::{FIRST_STEPS, cold};
use crate::request::Stage;
use crate::work::{Flags, Kind};

impl Domain<'_> {
    /// Takes the oldest completion of a queue. A stale queue has none.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn next_completion(&mut self, queue: CompletionQueueId) -> Option<Completion> {
        let queue = self.ops.queues.check(queue).ok()?;
        if FIRST_STEPS && let Some((op, request)) = self.ops.pop_plain(queue) {
            return Some(Completion::of(request, op));
        }
        Some(self.read(self.ops.queues.unread(queue).first()?))
    }

    /// Takes every completion of a queue, oldest first, and returns how many. For each that is
    /// there, this costs less than [`next_completion`](Self::next_completion).
    #[inline(always)]
    pub fn drain_completions(
        &mut self,
        queue: CompletionQueueId,
        mut take: impl FnMut(&Completion),
    ) -> usize {
        let (Ok(queue), mut count) = (self.ops.queues.check(queue), 0) else { return 0 };
        self.drain_queue(
            queue,
            &mut Caller(
                #[inline(always)]
                |completion: &Completion| {
                    count += 1;
                    take(completion);
                },
            ),
        );
        count
    }

    #[inline(always)]
    pub(super) fn drain_queue(&mut self, queue: u16, sink: &mut impl Sink) {
        while let Some(index) = self.ops.queues.unread(queue).first() {
            if FIRST_STEPS && let Some((op, request)) = self.ops.pop_plain(queue) {
                sink.take(&Completion::of(request, op));
            } else {
                cold();
                sink.take(&self.read(index));
            }
        }
    }

    /// Takes up to `most` completions from the head of a queue, and returns how many. `take` sees
    /// each with its number. It may stop before any that is not a plain success, such as a failure
    /// or one message of a multi-receive: [`next_completion`](Self::next_completion) takes those.
    #[inline(always)]
    #[doc(hidden)]
    pub fn take_successes(
        &mut self,
        queue: CompletionQueueId,
        most: usize,
        mut take: impl FnMut(usize, &Completion),
    ) -> usize {
        let (Ok(queue), mut count) = (self.ops.queues.check(queue), 0) else { return 0 };
        while count < most
            && let Some((op, request)) = self.ops.pop_plain(queue)
        {
            take(count, &Completion::of(request, op));
            count += 1;
        }
        count
    }

    /// The oldest completion of a queue, left where it is.
    #[inline]
    pub fn peek_completion(&self, queue: CompletionQueueId) -> Option<Completion> {
        let index = self.ops.queues.unread(self.ops.queues.check(queue).ok()?).first()?;
        Some(self.ops.completion(index))
    }

    /// Takes the oldest completion of a queue whose kind and flags `is_wanted`.
    pub(crate) fn next_completion_if(
        &mut self,
        queue: CompletionQueueId,
        is_wanted: impl Fn(Kind, Flags) -> bool,
    ) -> Option<Completion> {
        let (queue, requests) = (self.ops.queues.check(queue).ok()?, &self.ops.requests);
        let mut unread = self.ops.queues.unread(queue).iter(requests);
        let index = unread.find(|&it| is_wanted(requests[it].kind, requests[it].flags))?;
        drop(unread);
        Some(self.read(index))
    }

    /// Whether a queue has a completion.
    #[inline(always)]
    pub fn has_completions(&self, queue: CompletionQueueId) -> bool {
        self.ops.queues.has_unread(queue)
    }

    /// Takes one operation's completion out of its queue, if it has finished.
    #[inline]
    pub fn take_completion(&mut self, op: OpId) -> Result<Option<Completion>, Error> {
        match self.ops.requests.get(op.0).map(|request| request.stage) {
            None | Some(Stage::Retired) => Err(Error::StaleHandle(Object::Operation)),
            Some(stage) => Ok((stage == Stage::Finished).then(|| self.read(op.index()))),
        }
    }

    /// The next [`Flags::TRACKED`](crate::Flags::TRACKED) operation that has ended with no
    /// completion to tell of it.
    #[inline(always)]
    pub fn next_retired(&mut self) -> Option<OpId> {
        self.ops.next_retired()
    }

    #[inline(never)]
    pub(super) fn read(&mut self, index: u32) -> Completion {
        let completion = self.ops.read(index);
        self.settle();
        completion
    }

    /// Gives peers back the envelopes that paid for completions which have gone.
    pub(super) fn settle(&mut self) {
        while let Some(link) = self.ops.next_spent() {
            self.connections.release(link, Credit::Envelopes, 1);
        }
    }
}
