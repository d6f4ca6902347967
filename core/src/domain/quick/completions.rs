//! Reading a run of completions, with the queue looked up once.

use crate::completion::Completion;
use crate::domain::Domain;
use crate::handle::{CompletionQueueId, OpId};
use crate::op::{Op, Payer};

impl Domain<'_> {
    /// Takes every completion of a queue, oldest first, and returns how many. For each that is
    /// there, this costs less than [`next_completion`](Self::next_completion).
    #[inline(always)]
    pub fn drain_completions(
        &mut self,
        queue: CompletionQueueId,
        mut take: impl FnMut(&Completion),
    ) -> usize {
        let mut count = 0;
        while self.has_completions(queue) {
            count += self.take_successes(
                queue,
                usize::MAX,
                #[inline(always)]
                |_, completion| take(completion),
            );
            if self.queues[queue.index()].finished.is_empty() {
                break;
            }
            count += self.read_slowly(queue).map(|completion| take(&completion)).iter().len();
        }
        count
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
        if self.queues.get(queue.0).is_none() {
            return 0;
        }
        let (mut count, room) = (0, &mut self.room);
        self.ops.release_while(
            &mut self.queues[queue.index()].finished,
            &mut count,
            |&count, op: &Op| {
                count < most
                    && op.status.is_ok()
                    && matches!(op.payer, Payer::Sends | Payer::Receives)
            },
            #[inline(always)]
            |count, id, op| {
                room[op.payer as usize] += 1;
                take(
                    *count,
                    &Completion { status: Ok(()), cut_off: 0, ..Completion::of(op, OpId(id)) },
                );
                *count += 1;
            },
        );
        count
    }

    #[cold]
    fn read_slowly(&mut self, queue: CompletionQueueId) -> Option<Completion> {
        self.next_completion(queue)
    }
}
