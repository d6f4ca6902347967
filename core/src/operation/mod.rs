//! Operations, as far as they are this side's own affair: what they reserve, when they start, and
//! how they end. Nothing here knows of peers, links or matching.
//!
//! Ending a request gives back what it held, raises its counters, and turns it into its completion.
//! Whatever that sets off goes on a list for progress, so nothing recurses.

mod catalog;
mod reserve;

pub(crate) use catalog::CATALOGED;
use catalog::Catalog;
pub(crate) use reserve::{Placement, Shape, line_of};

use crate::buffers::Lists;
use crate::completion::{Completion, Queues};
use crate::counter::{Change, Counters};
use crate::endpoint::Endpoint;
use crate::error::Error;
use crate::handle::{OpId, PeerId};
use crate::hint::BULK;
use crate::limits::Limits;
use crate::memory::ShortSpan;
use crate::notice::Notice;
use crate::request::{Detail, NO_OBJECT, Payer, Request, Requests, Stage, Task};
use crate::storage::{Arena, Blocks, Heap, List, NONE, Nodes};
use crate::work::{Effect, Flags, Kind};

// In this order, what is used most is within reach of short instructions.
#[repr(C)]
pub(crate) struct Operations<'s> {
    pub(crate) requests: Requests<'s>,
    pub(crate) queues: Queues<'s>,
    /// `due`, `spent` or `has_closed_ending` may hold something.
    has_work: bool,
    has_closed_ending: bool,
    /// Triggered requests that are about to start.
    due: List,
    /// Tracked requests that ended with no completion.
    retired: List,
    /// Ended requests whose envelope credit is yet to go back.
    spent: List,
    pub(crate) lists: Lists<'s>,
    pub(crate) counters: Counters<'s>,
    /// Injects that wait.
    bounce: Blocks<'s>,
    timers: Nodes<'s>,
    deadlines: Heap,
    pub(crate) catalog: Catalog<'s>,
    /// The last failure that a person should hear of.
    failure: Option<(PeerId, Notice)>,
}

impl<'s> Operations<'s> {
    pub(crate) const fn room(limits: &Limits) -> u64 {
        Requests::room(limits.ops())
            + Queues::room(2 * limits.objects())
            + Lists::room(limits)
            + Counters::room(limits.counters, limits.triggers)
            + Blocks::room(limits.injects, limits.inject_bytes as usize)
            + Nodes::room(limits.deadlines)
            + Catalog::room(limits.ops())
    }

    pub(crate) fn new(arena: &mut Arena<'s>, limits: &Limits) -> Self {
        Self {
            requests: Requests::new(arena, limits.ops(), [limits.sends, limits.receives]),
            queues: Queues::new(arena, 2 * limits.objects()),
            has_work: false,
            has_closed_ending: false,
            due: List::EMPTY,
            retired: List::EMPTY,
            spent: List::EMPTY,
            lists: Lists::new(arena, limits),
            counters: Counters::new(arena, limits.counters, limits.triggers),
            bounce: Blocks::new(arena, limits.injects, limits.inject_bytes as usize),
            timers: Nodes::new(arena, limits.deadlines),
            deadlines: Heap::EMPTY,
            catalog: Catalog::new(arena, limits.ops()),
            failure: None,
        }
    }

    /// Has a request complete to an endpoint's queue, unless it has its own, and to its counter.
    pub(crate) fn report_through(&mut self, index: u32, number: u16, endpoint: &Endpoint) {
        let (request, detail) = self.requests.open(index);
        request.endpoint = number;
        if !detail.holds.own_queue {
            request.queue = endpoint.queue_for(request.kind);
        }
        detail.holds.counters[0] =
            self.counters.hold(endpoint.counter_for(request.kind, request.flags));
    }

    /// Ends a request that is on no list.
    pub(crate) fn finish(&mut self, index: u32, status: Result<(), Error>) {
        if BULK && self.requests[index].flags.contains(Flags::STEP) {
            return self.end_step(index, status);
        }
        let piece = self.requests.open(index).1.task.piece();
        self.end(index, status);
        if let Some((whole, _)) = piece
            && let (request, Detail { task: Task::Expect(expected), status, .. }) =
                self.requests.open(whole)
        {
            expected.landing -= 1;
            if expected.landing == 0 && request.stage == Stage::Draining {
                let status = *status;
                self.end(whole, status);
            }
        }
    }

    /// Tells a long access that one of its steps has ended.
    fn end_step(&mut self, index: u32, status: Result<(), Error>) {
        let step = self.requests.open(index).1;
        let ((list, piece), effect) = (step.bulk.step_of, step.effect);
        self.requests.remove(index);
        let list = self.requests.open(list).1;
        let plan = self.lists.plan(&list.buffers);
        if let Err(error) = status {
            plan.fail(error, piece);
            if effect == Effect::StillMay && list.effect != Effect::None {
                list.effect = effect;
            }
        }
        plan.under_way -= 1;
        // Only a remnant keeps its room, and then the list makes no more steps.
        plan.has_spare = plan.under_way == 0 && self.requests.take_room().is_ok();
    }

    /// Has an access whose list is long go by steps. There must be room for a send.
    pub(crate) fn make_list(&mut self, index: u32) {
        let has_spare = self.requests.take_room().is_ok();
        let detail = self.requests.open(index).1;
        (detail.task, self.lists.plan(&detail.buffers).has_spare) = (Task::List, has_spare);
    }

    #[inline]
    fn end(&mut self, index: u32, status: Result<(), Error>) {
        let (&mut request, detail) = self.requests.open(index);
        // A send that was being withdrawn when its peer was lost starts nothing either.
        let counted = status.map_err(|error| match detail.status {
            Err(Error::Cancelled) => Error::Cancelled,
            _ => error,
        });
        detail.status = status;
        let Detail { holds, payer, .. } = *detail;
        let moved = u32::try_from(detail.transfer.done).ok().map(ShortSpan::of_len);
        for counter in holds.counters.into_iter().filter(|&counter| counter != NONE) {
            self.counters.count(counter, counted);
            self.collect_due(counter);
        }
        self.let_go(index);
        if holds.closed.is_some() {
            (self.has_closed_ending, self.has_work) = (true, true);
        }
        let is_heard = match status {
            Ok(()) => !request.flags.contains(Flags::SILENT) || request.kind == Kind::Release,
            Err(error) => {
                self.note_failure(request.peer, request.flags, error);
                holds.closed != Some(false)
            }
        };
        if !is_heard || request.queue == NO_OBJECT {
            return self.retire(index);
        }
        if let (Some(moved), Ok(()), Payer::Program) = (moved, status, payer)
            && !request.flags.contains(Flags::MULTI)
        {
            self.requests.make_plain(index, moved);
        }
        self.requests[index].stage = Stage::Finished;
        self.queues.finished(request.queue).push(&mut self.requests, index);
    }

    /// As [`finish`](Self::finish), for a request of the program's that has moved `len` bytes and
    /// holds nothing but `counter`.
    #[inline(always)]
    pub(crate) fn succeed(&mut self, index: u32, len: u32, counter: u32) {
        if counter != NONE {
            self.count(counter, Change::Add(1));
            self.counters.release(counter);
        }
        self.requests.make_plain(index, ShortSpan::of_len(len));
        let request = &mut self.requests[index];
        if request.flags.contains(Flags::SILENT) {
            return self.retire(index);
        }
        request.stage = Stage::Finished;
        self.queues.finished(request.queue).push(&mut self.requests, index);
    }

    /// Gives back everything but the slot.
    #[inline]
    fn let_go(&mut self, index: u32) {
        let (request, Detail { holds, buffers, task, .. }) = self.requests.open(index);
        self.catalog.remove(request, index);
        let has_spare = BULK && matches!(task, Task::List) && self.lists.plan(buffers).has_spare;
        self.lists.release(buffers);
        holds.counters.into_iter().for_each(|counter| self.counters.release(counter));
        if let Task::Count(counter) = *task {
            self.counters.release(counter);
        }
        if holds.bounce != NONE {
            self.bounce.release(holds.bounce);
        }
        if holds.timer != NONE {
            self.timers.remove(&mut self.deadlines, holds.timer);
        }
        if holds.own_queue {
            self.queues.release(request.queue);
        }
        if has_spare {
            self.requests.give_room();
        }
    }

    #[inline(always)]
    pub(crate) fn inject_bytes(&self) -> usize {
        self.bounce.size()
    }

    /// An inject's copy has served, and waiting for the answer should not use a bounce buffer up.
    pub(crate) fn release_bounce(&mut self, index: u32) {
        let block = core::mem::replace(&mut self.requests.open(index).1.holds.bounce, NONE);
        if block != NONE {
            self.bounce.release(block);
        }
    }

    /// Drops an ended request that nobody will read.
    fn retire(&mut self, index: u32) {
        let request = &mut self.requests[index];
        request.stage = Stage::Retired;
        match request.flags.contains(Flags::TRACKED) {
            true => self.retired.push(&mut self.requests, index),
            false => self.free(index),
        }
    }

    fn free(&mut self, index: u32) {
        if self.requests.payer(index) == Payer::Program {
            return self.requests.remove(index);
        }
        self.requests[index].stage = Stage::Retired;
        self.spent.push(&mut self.requests, index);
        self.has_work = true;
    }

    /// Keeps the completion of a plain request that has succeeded without ever needing a slot.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(crate) fn record(&mut self, mut request: Request) -> OpId {
        request.stage = Stage::Finished;
        let Some(op) = self.requests.push(self.queues.finished(request.queue), request) else {
            unreachable!("there was room")
        };
        op
    }

    /// Takes the oldest completion of a queue, if it is a plain success.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(crate) fn pop_plain(&mut self, queue: u16) -> Option<(OpId, &Request)> {
        self.requests.pop_plain(self.queues.finished(queue), false, |_| true)
    }

    /// The completion of a finished request.
    pub(crate) fn completion(&self, index: u32) -> Completion {
        let (request, id) = (&self.requests[index], self.requests.id(index));
        let mut completion = Completion::of(request, id);
        self.requests.detail(index).inspect(|detail| completion.add(detail));
        completion
    }

    /// Takes a finished request off its queue.
    pub(crate) fn read(&mut self, index: u32) -> Completion {
        let completion = self.completion(index);
        let queue = self.requests[index].queue;
        self.queues.finished(queue).remove(&mut self.requests, index);
        self.free(index);
        completion
    }

    /// Drops the completions of a queue that is closing.
    pub(crate) fn drop_completions(&mut self, queue: u16) {
        while let Some(index) = self.queues.finished(queue).pop(&self.requests) {
            self.retire(index);
        }
    }

    #[inline(always)]
    pub(crate) fn next_retired(&mut self) -> Option<OpId> {
        let index = self.retired.first()?;
        self.retired.pop(&self.requests);
        let id = self.requests.id(index);
        self.requests.remove(index);
        Some(id)
    }

    /// Frees a request that a peer's envelope paid for, and returns that peer's link.
    pub(crate) fn next_spent(&mut self) -> Option<u32> {
        let index = self.spent.pop(&self.requests)?;
        let link = self.requests.transfer(index).link;
        self.requests.remove(index);
        Some(link)
    }

    /// Changes a counter, and queues the requests whose threshold that reaches.
    #[inline]
    pub(crate) fn count(&mut self, counter: u32, change: Change) {
        self.counters.change(counter, change);
        self.collect_due(counter);
    }

    #[inline]
    pub(crate) fn collect_due(&mut self, counter: u32) {
        while let Some(index) = self.counters.first_due(counter, false) {
            self.untrigger(index);
            self.requests[index].stage = Stage::Due;
            self.due.push(&mut self.requests, index);
            self.has_work = true;
        }
    }

    /// Takes a request that has not started out of its counter's heap, or out of the due ones.
    pub(crate) fn untrigger(&mut self, index: u32) {
        let (request, detail) = self.requests.open(index);
        match core::mem::replace(&mut request.stage, Stage::Loose) {
            Stage::Deferred => self.counters.undefer(detail.holds.trigger),
            _ => self.due.remove(&mut self.requests, index),
        }
    }

    #[inline]
    pub(crate) fn first_due(&self) -> Option<u32> {
        self.due.first()
    }

    /// The earliest deadline, and its request.
    #[inline]
    pub(crate) fn first_deadline(&self) -> Option<(u64, u32)> {
        self.timers.first(&self.deadlines).map(|node| (node.rank.0, node.request))
    }

    pub(crate) fn clear_deadline(&mut self, index: u32) {
        let timer = core::mem::replace(&mut self.requests.open(index).1.holds.timer, NONE);
        self.timers.remove(&mut self.deadlines, timer);
    }

    #[inline(always)]
    pub(crate) fn has_work(&self) -> bool {
        self.has_work
    }

    /// Has progress look at the domain's other parts too.
    pub(crate) fn ask_for_work(&mut self) {
        self.has_work = true;
    }

    /// Whether a request of a closed endpoint has ended since this was last asked.
    pub(crate) fn take_closed_ending(&mut self) -> bool {
        self.has_work = !self.due.is_empty() || !self.spent.is_empty();
        core::mem::take(&mut self.has_closed_ending)
    }

    pub(crate) fn note_failure(&mut self, peer: PeerId, flags: Flags, error: Error) {
        // A member may leave once it has done its part. Any other loss fails a collective.
        if BULK && flags.contains(Flags::GROUP) {
            return;
        }
        let is_inject = flags.contains(Flags::INJECT | Flags::SILENT);
        self.failure = Notice::of_failure(error, is_inject).map(|it| (peer, it)).or(self.failure);
    }

    #[inline]
    pub(crate) fn take_failure(&mut self) -> Option<(PeerId, Notice)> {
        self.failure.take()
    }

    /// The lists and bounce buffers in use, and the triggers and deadlines.
    pub(crate) fn usage(&self) -> (u32, u32) {
        (self.lists.used() + self.bounce.used(), self.counters.waiting() + self.timers.count())
    }
}
