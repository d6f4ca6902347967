//! Ending an operation: what it held goes back, its counters rise, and its slot becomes its
//! completion. Reading the completion frees the slot.

use super::Domain;
use crate::completion::{Completion, Kind};
use crate::counter::Change;
use crate::credit::Credit;
use crate::endpoint::EndpointState;
use crate::error::{Error, Loss, Object};
use crate::handle::{CompletionQueueId, OpId, PeerId};
use crate::notice::Notice;
use crate::op::{Marks, NO_OBJECT, Op, Payer, Stage};
use crate::storage::NONE;
use crate::work::Flags;

impl Domain<'_> {
    /// Takes the oldest completion of a queue. A stale queue has none.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn next_completion(&mut self, queue: CompletionQueueId) -> Option<Completion> {
        self.queues.get(queue.0)?;
        let op = self.queues[queue.index()].finished.pop(&self.ops)?;
        Some(self.read(op))
    }

    /// The oldest completion of a queue, left where it is.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn peek_completion(&self, queue: CompletionQueueId) -> Option<Completion> {
        let op = self.queues.get(queue.0)?.finished.first()?;
        Some(Completion::of(&self.ops[op], OpId(self.ops.handle(op))))
    }

    /// Whether a queue has a completion.
    #[inline(always)]
    pub fn has_completions(&self, queue: CompletionQueueId) -> bool {
        self.queues.get(queue.0).is_some_and(|queue| !queue.finished.is_empty())
    }

    /// Takes one operation's completion out of its queue, if it has finished.
    #[inline]
    pub fn take_completion(&mut self, op: OpId) -> Result<Option<Completion>, Error> {
        let found = self.ops.get(op.0).filter(|op| op.stage != Stage::Retired);
        let &Op { stage, queue, .. } = found.ok_or(Error::StaleHandle(Object::Operation))?;
        Ok((stage == Stage::Finished).then(|| {
            self.queues[queue.into()].finished.remove(&mut self.ops, op.index());
            self.read(op.index())
        }))
    }

    /// The next [`Flags::TRACKED`] operation that has ended with no completion to tell of it.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn next_retired(&mut self) -> Option<OpId> {
        let op = self.retired.pop(&self.ops)?;
        let id = OpId(self.ops.handle(op));
        self.free(op);
        Some(id)
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn read(&mut self, op: u32) -> Completion {
        let completion = Completion::of(&self.ops[op], OpId(self.ops.handle(op)));
        self.free(op);
        completion
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(super) fn free(&mut self, op: u32) {
        let payer = self.ops[op].payer;
        self.ops.release(op);
        match payer {
            Payer::Sends | Payer::Receives => self.room[payer as usize] += 1,
            Payer::Envelope => self.release(self.ops[op].link, Credit::Envelopes, 1),
            Payer::Reply => self.release(self.ops[op].link, Credit::Replies, 1),
        }
    }

    /// Ends an operation that is on no list.
    pub(super) fn finish(&mut self, index: u32, status: Result<(), Error>) {
        let op = &self.ops[index];
        let parent = op.has(Marks::CHILD).then_some(op.block);
        self.end(index, status);
        if let Some(parent) = parent {
            let whole = &mut self.ops[parent];
            whole.block = whole.block.wrapping_sub(1);
            if whole.stage == Stage::Loose {
                self.release_if_landed(parent);
            }
        }
    }

    /// Ends a multi-receive that is no longer posted, unless a message is still landing in it.
    pub(super) fn release_if_landed(&mut self, index: u32) {
        let op = &mut self.ops[index];
        if op.block == NONE {
            op.address = 0;
            let status = op.status;
            self.end(index, status);
        }
    }

    #[inline]
    fn end(&mut self, index: u32, status: Result<(), Error>) {
        if self.ops[index].has(Marks::SHARED) {
            self.adopt(index);
        }
        let op = &mut self.ops[index];
        op.status = status;
        let Op { marks, flags, kind, queue, endpoint, peer, .. } = *op;
        if let Err(error) = status {
            self.notice_failure(peer, flags, error);
        }
        if marks.contains(Marks::COUNTED)
            && let Some(counter) = self.endpoints[endpoint.into()].counter_for(kind)
        {
            self.count_end(counter, status);
        }
        if marks.contains(Marks::COUNTER) {
            self.count_end(self.ops[index].counter, status);
        }
        self.let_go(index);
        let silent = match status {
            Ok(()) => flags.contains(Flags::SILENT) && kind != Kind::Release,
            Err(_) => self
                .endpoints
                .live(endpoint.into())
                .is_some_and(|endpoint| endpoint.state == EndpointState::Closing(false)),
        };
        if silent || queue == NO_OBJECT {
            self.retire(index);
        } else {
            self.ops[index].stage = Stage::Finished;
            self.queues[queue.into()].finished.push(&mut self.ops, index);
        }
        if marks.contains(Marks::PINS) {
            self.endpoints[endpoint.into()].links -= 1;
            self.reap_endpoint(endpoint.into());
        }
    }

    #[cold]
    pub(super) fn notice_failure(&mut self, peer: PeerId, flags: Flags, error: Error) {
        let notice = match error {
            Error::Closed if flags.contains(Flags::INJECT | Flags::SILENT) => Notice::Unsent,
            // The program asked for these, or its own arguments explain them.
            Error::Closed
            | Error::Cancelled
            | Error::TimedOut
            | Error::Truncated
            | Error::NoMessage
            | Error::PeerLost(Loss::Removed) => return,
            _ => Notice::Failed(error),
        };
        if let (Some(report), Ok(_)) = (self.reporter, self.peer(peer)) {
            let peer = &mut self.peers.slots[peer.index()];
            if !core::mem::replace(&mut peer.noticed, true) {
                report(&peer.address, notice);
            }
        }
    }

    fn count_end(&mut self, counter: u32, status: Result<(), Error>) {
        match status {
            Ok(()) => self.count(counter, Change::Add(1)),
            Err(Error::Cancelled | Error::Closed) => self.counters[counter].count_withdrawn(),
            Err(_) => self.count(counter, Change::AddErrors(1)),
        }
    }

    /// A shared receive that ends unmatched is reported by any endpoint that uses its queue.
    fn adopt(&mut self, index: u32) {
        let inbox = self.ops[index].inbox & !1;
        let mut users = self.endpoints.iter().filter(|(_, endpoint)| endpoint.inbox == inbox);
        let found = users.find(|(_, endpoint)| endpoint.state == EndpointState::Enabled);
        drop(users);
        if let Some((endpoint, _)) = found {
            self.report_through(index, endpoint);
        }
    }

    /// Drops an ended operation that nobody will read.
    pub(super) fn retire(&mut self, op: u32) {
        if self.ops[op].flags.contains(Flags::TRACKED) {
            self.ops[op].stage = Stage::Retired;
            self.retired.push(&mut self.ops, op);
        } else {
            self.free(op);
        }
    }

    /// Gives back everything but the slot.
    #[inline]
    pub(super) fn let_go(&mut self, index: u32) {
        let op = &mut self.ops[index];
        let marks = core::mem::replace(&mut op.marks, Marks::empty());
        if matches!(op.kind, Kind::CounterSet | Kind::CounterAdd) && op.block != NONE {
            self.counters[op.block].users -= 1;
        }
        if marks.contains(Marks::EXTRA) {
            self.lists.release(op.extra);
        }
        if marks.contains(Marks::BLOCK) {
            let blocks =
                if op.payer == Payer::Reply { &mut self.fetched } else { &mut self.asides };
            blocks.release(op.block);
        }
        if marks.contains(Marks::TIMER) {
            self.deadlines.remove(&mut self.timers, op.timer);
        }
        if marks.contains(Marks::COUNTER) {
            self.counters[op.counter].users -= 1;
        }
        if marks.contains(Marks::OWN_QUEUE) {
            self.queues[op.queue.into()].users -= 1;
        }
        if marks.contains(Marks::OWES) && op.kind == Kind::Receive {
            let link = op.link;
            self.release(link, Credit::Envelopes, 1);
        }
    }
}
