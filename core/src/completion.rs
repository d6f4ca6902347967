//! Completions. A queue is a list of finished requests' own slots, so it cannot overflow.

use crate::error::{Error, Limit, Object};
use crate::handle::{CompletionQueueId, OpId, PeerId};
use crate::hint::{BULK, Bulk};
use crate::memory::ShortSpan;
use crate::request::{Detail, Request};
use crate::storage::{Arena, Freestack, List, NONE};
use crate::work::{Effect, Flags, Kind, Work};

/// How an operation ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Completion {
    /// The context that it was posted with.
    pub context: u64,
    /// What it was.
    pub kind: Kind,
    /// The flags that it was posted with, and [`Flags::DATA`] if data came with a message.
    pub flags: Flags,
    /// Whether it succeeded.
    pub status: Result<(), Error>,
    /// What a failure may have done all the same.
    pub effect: Effect,
    /// The bytes moved.
    pub len: usize,
    /// The bytes of a message that did not fit.
    pub cut_off: u64,
    /// Where in a multi-receive's buffer the message starts.
    pub offset: usize,
    /// The address of that start, for callers that keep no record of the buffer.
    pub address: usize,
    /// The message's tag.
    pub tag: u64,
    /// The remote data, or a small fetched value.
    pub data: u64,
    /// The destination, or the message's source.
    pub peer: PeerId,
    /// The handle that posting returned, now stale; [`OpId::NONE`] if it returned none.
    pub op: OpId,
    pub(crate) piece: Bulk<u32>,
}

/// What became of an operation that was [started](crate::Domain::start).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Started {
    /// It has ended, and its completion has been handed over.
    Done,
    /// It ends as if it had been posted.
    Pending(OpId),
}

impl Completion {
    /// If the target has refused one of several ranges, the place of the first such in the list.
    pub fn bad_piece(&self) -> Option<usize> {
        let is_refused = matches!(self.status, Err(Error::UnknownKey | Error::AccessDenied));
        (BULK && is_refused && *self.piece != NONE).then(|| *self.piece as usize)
    }

    /// How `work` would end if it failed before it began.
    #[doc(hidden)]
    pub fn failed(work: &Work<'_>, error: Error) -> Self {
        let Work { context, flags, tag, data, peer, .. } = *work;
        let blank = Self::of(&Request::new(work.kind(), ShortSpan::EMPTY), OpId::NONE);
        Self { context, flags, tag, data, peer, status: Err(error), effect: Effect::None, ..blank }
    }

    /// The success of a request, as far as its line tells.
    #[inline(always)]
    pub(crate) fn of(request: &Request, op: OpId) -> Self {
        let &Request { context, kind, flags, tag, data, peer, .. } = request;
        let (status, len) = (Ok(()), request.plain().map_or(0, |moved| moved.len()));
        Self {
            context,
            kind,
            flags,
            status,
            effect: Effect::Taken,
            len,
            cut_off: 0,
            offset: 0,
            address: 0,
            tag,
            data,
            peer,
            op,
            piece: Bulk::of(NONE),
        }
    }

    pub(crate) fn add(&mut self, detail: &Detail) {
        let Detail { status, transfer, buffers, task, .. } = detail;
        (self.status, self.len) = (*status, transfer.done as usize);
        if *status == Err(Error::Truncated) {
            self.cut_off = transfer.total - transfer.done;
        } else if status.is_err() {
            self.effect = detail.effect;
            self.piece = Bulk::new(|| detail.bulk.bad_piece);
        }
        if let Some((_, offset)) = task.piece() {
            self.offset = offset;
        }
        if self.flags.contains(Flags::MULTI) {
            self.address = buffers.first.as_ptr().addr();
        }
    }
}

/// Whoever takes completions in person, past their queue. Its type says whether anybody does.
pub(crate) trait Sink {
    fn is_there(&self) -> bool;
    fn take(&mut self, completion: &Completion);
}

pub(crate) struct NoSink;
pub(crate) struct Caller<F>(pub(crate) F);

impl Sink for NoSink {
    #[inline(always)]
    fn is_there(&self) -> bool {
        false
    }

    #[inline(always)]
    fn take(&mut self, _: &Completion) {}
}

impl<F: FnMut(&Completion)> Sink for Caller<F> {
    #[inline(always)]
    fn is_there(&self) -> bool {
        true
    }

    #[inline(always)]
    fn take(&mut self, completion: &Completion) {
        (self.0)(completion);
    }
}

struct Queue {
    finished: List,
    /// Endpoints bound to it, and unfinished requests that name it.
    users: u32,
}

pub(crate) struct Queues<'s>(Freestack<'s, Queue>);

impl<'s> Queues<'s> {
    pub(crate) const fn room(queues: u32) -> u64 {
        Freestack::<Queue>::room(queues)
    }

    pub(crate) fn new(arena: &mut Arena<'s>, queues: u32) -> Self {
        Self(Freestack::new(arena, queues))
    }

    pub(crate) fn open(&mut self) -> Result<CompletionQueueId, Error> {
        let queue = self.0.insert(Queue { finished: List::EMPTY, users: 0 });
        Ok(CompletionQueueId(self.0.handle(queue.ok_or(Error::Exceeds(Limit::Objects))?)))
    }

    /// The index of a queue that nothing reports to.
    pub(crate) fn check_unused(&self, queue: CompletionQueueId) -> Result<u16, Error> {
        let index = self.check(queue)?;
        (self.0[index.into()].users == 0)
            .then_some(index)
            .ok_or(Error::Busy(Object::CompletionQueue))
    }

    pub(crate) fn close(&mut self, queue: u16) {
        self.0.release(queue.into());
    }

    #[inline(always)]
    pub(crate) fn check(&self, queue: CompletionQueueId) -> Result<u16, Error> {
        self.0.check(queue.0, Object::CompletionQueue).map(|index| index as u16)
    }

    pub(crate) fn hold(&mut self, queue: u16) {
        self.0[queue.into()].users += 1;
    }

    /// `NO_OBJECT` is no queue.
    pub(crate) fn release(&mut self, queue: u16) {
        self.0.get_mut(queue.into()).into_iter().for_each(|queue| queue.users -= 1);
    }

    #[inline(always)]
    pub(crate) fn finished(&mut self, queue: u16) -> &mut List {
        &mut self.0[queue.into()].finished
    }

    #[inline(always)]
    pub(crate) fn has_unread(&self, queue: CompletionQueueId) -> bool {
        self.0.get(queue.0).is_some_and(|queue| !queue.finished.is_empty())
    }

    #[inline(always)]
    pub(crate) fn unread(&self, queue: u16) -> List {
        self.0[queue.into()].finished
    }
}
