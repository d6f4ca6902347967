//! Reading a run of completions, with the queue looked up once.

use crate::completion::Completion;
use crate::domain::Domain;
use crate::handle::{CompletionQueueId, OpId};

impl Domain<'_> {
    /// Takes up to `most` completions from the head of a queue, stopping before the first failure,
    /// and returns how many. `take` sees each with its number, and must not panic.
    #[inline(always)]
    pub fn take_successes(
        &mut self,
        queue: CompletionQueueId,
        most: usize,
        mut take: impl FnMut(&Self, usize, &Completion),
    ) -> usize {
        let Some(mut finished) = self.queues.get(queue.0).map(|queue| queue.finished) else {
            return 0;
        };
        let mut count = 0;
        while count < most {
            let mut rest = finished;
            let Some(op) = rest.pop(&self.ops).filter(|&op| self.ops[op].status.is_ok()) else {
                break;
            };
            let completion = Completion::of(&self.ops[op], OpId(self.ops.handle(op)));
            self.free(op);
            take(self, count, &completion);
            (finished, count) = (rest, count + 1);
        }
        self.queues[queue.index()].finished = finished;
        count
    }
}
