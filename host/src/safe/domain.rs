//! The safe domain: it keeps each buffer for as long as the engine can touch it.

use std::fmt;
use std::mem::ManuallyDrop;
use std::sync::Arc;

use selvedge_core::{Action, Span, Started, Work};
use selvedge_linux::os::Poller;

use super::completion::explain;
use super::groups::Collectives;
use super::request::Bytes;
use super::{Buffer, Completion, Rejected, Request};
use crate::{
    Address, CompletionQueueId, Config, EndpointId, ErrorKind, Flags, Key, Limits, MAX_BUFFERS,
    Misuse, OpId, PeerId, Progress, RegionId, Registration, Report, Result, Rights, inherited, raw,
};

/// Endpoints, address tables, queues, counters and regions, for one thread at a time, at no cost
/// in locks. Most programs need only an [`Endpoint`](super::Endpoint), which has one inside.
///
/// Dropping it closes its endpoints, which waits a bounded time for accepted sends to leave.
#[repr(C)]
pub struct Domain {
    /// By operation index. It has room for all of them, so it never moves.
    lent: Vec<Option<Buffer>>,
    pub(crate) raw: raw::Home,
    /// By region index.
    registered: Vec<Option<Buffer>>,
    pub(super) collectives: Collectives,
    /// It has counters and no progress thread. [`counts`](Self::counts) cannot flush, and must not
    /// show a send that still waits for a flush.
    pub(super) flushes_sends: bool,
    /// These two never change, so they are lent out without entering.
    pub(super) limits: Limits,
    pub(super) poller: Arc<Poller>,
}

/// Lends `action` the spans of a list of buffers. Only a long one allocates.
pub(crate) fn with_list<T>(parts: &[Buffer], action: impl FnOnce(&[Span]) -> T) -> T {
    let mut room = [Span::EMPTY; 3 * MAX_BUFFERS];
    let Some(spans) = room.get_mut(..parts.len()) else {
        return action(&Vec::from_iter(parts.iter().map(Buffer::span)));
    };
    spans.iter_mut().zip(parts).for_each(|(span, part)| *span = part.span());
    action(spans)
}

#[inline(always)]
pub(crate) fn with_spans<'a>(mut work: Work<'a>, spans: &'a [Span]) -> Work<'a> {
    work.buffers = spans;
    work
}

/// Whether the engine would write into `len` bytes of buffers for this action.
#[inline(always)]
pub(crate) fn fills(action: &Action<'_>, len: impl FnOnce() -> usize) -> bool {
    match action {
        Action::Send | Action::Write(_) | Action::CounterSet(_) | Action::CounterAdd(_) => false,
        Action::Atomic(atomic, ranges) => {
            let bytes = ranges.iter().fold(0u64, |bytes, range| bytes.saturating_add(range.len));
            atomic.fetch && len() as u64 > bytes.saturating_mul(atomic.inputs() as u64)
        }
        _ => true,
    }
}

#[inline(always)]
fn give_back(lent: &mut [Option<Buffer>], report: &Report) -> Option<Buffer> {
    // The place of an operation that owns no buffer is empty.
    lent.get_mut(report.op.index() as usize)?.take()
}

#[inline(always)]
fn keep(table: &mut Vec<Option<Buffer>>, index: u32, buffer: ManuallyDrop<Option<Buffer>>) {
    #[cold]
    fn grow(table: &mut Vec<Option<Buffer>>, index: u32) -> &mut Option<Buffer> {
        table.resize_with(index as usize + 1, || None);
        &mut table[index as usize]
    }
    let place = if (index as usize) < table.len() {
        &mut table[index as usize]
    } else {
        grow(table, index)
    };
    // The place is empty, and not looking is faster.
    std::mem::forget(std::mem::replace(place, ManuallyDrop::into_inner(buffer)));
}

/// Drops the buffers of silent operations that have ended.
#[inline(always)]
fn drop_retired(raw: &mut raw::Domain, lent: &mut [Option<Buffer>]) {
    while let Some(op) = raw.next_retired() {
        lent[op.index() as usize] = None;
    }
}

#[inline(never)]
fn make_progress(mut inside: raw::Inside<'_>, lent: &mut [Option<Buffer>]) -> Progress {
    let progress = inside.progress();
    drop_retired(&mut inside, lent);
    progress
}

impl Domain {
    /// Opens a domain.
    pub fn new(config: &Config) -> Result<Self> {
        // SAFETY: the raw domain is private, and nothing here moves its engine.
        let raw = unsafe { raw::Domain::new(config) }?;
        let mut lent = Vec::new();
        // Untouched capacity costs only address space. Without it, the table grows on demand.
        let _ = lent.try_reserve_exact(raw.limits().ops() as usize);
        let (limits, poller) = (*raw.limits(), raw.poller().clone());
        let (raw, registered) = (raw::Home::new(raw), Vec::new());
        let collectives = Collectives::default();
        Ok(Self { lent, raw, registered, collectives, flushes_sends: false, limits, poller })
    }

    /// Posts an operation on an endpoint. If it is accepted, it ends exactly once.
    #[inline(always)]
    pub fn post(&mut self, endpoint: EndpointId, request: Request<'_>) -> Result<OpId, Rejected> {
        let started = self.submit(
            endpoint,
            request,
            #[inline(always)]
            |raw, work, _| raw.post(work).map(Started::Pending),
        )?;
        Ok(if let Started::Pending(op) = started { op } else { OpId::NONE })
    }

    /// As [`post`](Self::post), but if the operation ends at once, `done` gets its report and its
    /// buffer before this returns, and its queue gets nothing. Short sends over shared memory end
    /// so, and receives whose short message has come. This is the fastest way to post.
    #[inline(always)]
    pub fn start(
        &mut self,
        endpoint: EndpointId,
        request: Request<'_>,
        mut done: impl FnMut(&Report, Option<Buffer>),
    ) -> Result<Started, Rejected> {
        self.submit(
            endpoint,
            request,
            #[inline(always)]
            |raw, work, buffer| {
                raw.start(
                    work,
                    #[inline(always)]
                    |report| done(report, buffer.take()),
                )
            },
        )
    }

    /// Gives a request to the engine by `call`, which may take its buffer back at once.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn submit(
        &mut self,
        endpoint: EndpointId,
        Request { mut work, bytes }: Request<'_>,
        call: impl FnOnce(
            &mut raw::Inside<'_>,
            Work<'_>,
            &mut Option<Buffer>,
        ) -> Result<Started, ErrorKind>,
    ) -> Result<Started, Rejected> {
        // First, while few values would have to outlast the call that a shut gate takes.
        let mut raw = self.raw.enter();
        let Ok(mut raw) = raw.inside() else {
            let buffer = if let Bytes::Owned(buffer) = bytes { Some(buffer) } else { None };
            return Err(Rejected { error: inherited::ERROR, buffer });
        };
        work.endpoint = endpoint;
        let buffer = match bytes {
            Bytes::Owned(buffer) => buffer,
            Bytes::Borrowed(bytes) => {
                if !matches!(work.action, Action::CounterSet(_) | Action::CounterAdd(_)) {
                    work.flags |= Flags::INJECT;
                }
                // SAFETY: an inject only reads its bytes, and only during the call.
                let spans = [unsafe { Span::new(bytes.as_ptr().cast_mut(), bytes.len()) }];
                let accepted = match fills(&work.action, || bytes.len()) {
                    true => Err(ErrorKind::Invalid(Misuse::ReadOnly)),
                    false => call(&mut raw, with_spans(work, &spans), &mut None),
                };
                return accepted.map_err(|error| Rejected { error, buffer: None });
            }
        };
        work.flags |= Flags::TRACKED;
        let is_send = matches!(work.action, Action::Send);
        let is_refused = fills(&work.action, || buffer.len()) && !buffer.is_writable();
        let span = buffer.lone_span();
        // If posting panics, the engine may have the buffer: leak it rather than free it.
        let mut held = ManuallyDrop::new(Some(buffer));
        let accepted = match span {
            _ if is_refused => Err(ErrorKind::Invalid(Misuse::ReadOnly)),
            Some(span) => call(&mut raw, with_spans(work, &[span]), &mut held),
            None => {
                let parts = held.as_ref().and_then(Buffer::parts).unwrap_or_default();
                let mut op = OpId::NONE;
                Self::post_list(&mut raw, &{ work }, parts, &mut op).map(|()| Started::Pending(op))
            }
        };
        match accepted {
            Ok(Started::Pending(op)) => {
                keep(&mut self.lent, op.index(), held);
                if is_send && self.flushes_sends {
                    raw.flush();
                }
                Ok(Started::Pending(op))
            }
            Ok(Started::Done) => Ok(Started::Done),
            Err(error) => Err(Rejected { error, buffer: ManuallyDrop::into_inner(held) }),
        }
    }

    #[cold]
    fn post_list(
        raw: &mut raw::Domain,
        work: &Work<'_>,
        parts: &[Buffer],
        op: &mut OpId,
    ) -> Result<(), ErrorKind> {
        *op = with_list(parts, |spans| raw.post(with_spans(*work, spans)))?;
        Ok(())
    }

    /// Moves everything that can move without waiting.
    #[inline]
    pub fn progress(&mut self) -> Progress {
        let (mut raw, lent) = (self.raw.enter(), &mut self.lent);
        raw.inside().map_or(Progress::NONE, |inside| make_progress(inside, lent))
    }

    /// The oldest completion of a queue, after making progress if it has none.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn poll(&mut self, queue: CompletionQueueId) -> Option<Completion> {
        let mut raw = self.raw.enter();
        if !raw.has_completions(queue)
            && let Ok(inside) = raw.inside()
        {
            make_progress(inside, &mut self.lent);
        }
        let report = raw.next_completion(queue)?;
        raw.leave_flushed();
        Some(self.complete(report))
    }

    /// Hands every completion of a queue to `take` with its buffer, after making progress if
    /// there is none, and returns how many. This is the fastest way to read them.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn drain(
        &mut self,
        queue: CompletionQueueId,
        mut take: impl FnMut(&Report, Option<Buffer>),
    ) -> usize {
        let (mut raw, lent, mut count) = (self.raw.enter(), &mut self.lent[..], 0);
        let Ok(mut inside) = raw.inside() else { return 0 };
        inside.drain(
            queue,
            #[inline(always)]
            |report| {
                count += 1;
                take(report, give_back(lent, report));
            },
        );
        drop_retired(&mut inside, lent);
        count
    }

    /// A report's status, as an error that names the peer where that helps.
    #[inline(always)]
    pub fn explain(&self, report: &Report) -> Result<()> {
        report.status.map_err(|kind| {
            explain(kind, report, self.address_behind(kind, report.peer).as_deref())
        })
    }

    /// The oldest completion of a queue, without making progress.
    #[inline(always)]
    pub fn next_completion(&mut self, queue: CompletionQueueId) -> Option<Completion> {
        let mut raw = self.raw.enter();
        let report = raw.next_completion(queue)?;
        raw.leave_flushed();
        Some(self.complete(report))
    }

    /// Whether a queue has a completion, without making progress.
    #[inline(always)]
    pub fn has_completions(&self, queue: CompletionQueueId) -> bool {
        self.raw.look().has_completions(queue)
    }

    /// One operation's completion, out of turn, if it has ended.
    #[inline]
    pub fn take_completion(&mut self, op: OpId) -> Result<Option<Completion>> {
        let mut raw = self.raw.enter();
        let Some(report) = raw.take_completion(op)? else { return Ok(None) };
        raw.leave_flushed();
        Ok(Some(self.complete(report)))
    }

    #[inline(always)]
    fn complete(&mut self, report: Report) -> Completion {
        let buffer = give_back(&mut self.lent, &report);
        self.completion(report, buffer)
    }

    #[inline(always)]
    pub(super) fn completion(&self, report: Report, buffer: Option<Buffer>) -> Completion {
        let address = report.status.err().and_then(|error| self.address_behind(error, report.peer));
        Completion { buffer, report, address }
    }

    #[cold]
    fn address_behind(&self, error: ErrorKind, peer: PeerId) -> Option<Box<Address>> {
        let named = matches!(
            error,
            ErrorKind::PeerLost(_) | ErrorKind::Unreachable(_) | ErrorKind::TimedOut
        );
        self.raw.look().peer_address(peer).ok().filter(|_| named).map(Box::new)
    }

    /// Opens a buffer to peers, who name it by the key. Writing needs a writable buffer; use
    /// [`Memory`](super::Memory) to see what they write while it is registered.
    pub fn register(
        &mut self,
        buffer: impl Into<Buffer>,
        how: Registration,
    ) -> Result<(RegionId, Key), Rejected> {
        let buffer = buffer.into();
        let parts = buffer.parts().unwrap_or(std::slice::from_ref(&buffer));
        let registered = match how.rights.contains(Rights::WRITE) && !buffer.is_writable() {
            true => Err(ErrorKind::Invalid(Misuse::ReadOnly)),
            false => with_list(parts, |spans| self.raw.enter().register(spans, &how)),
        };
        match registered {
            Ok((region, key)) => {
                keep(&mut self.registered, region.index(), ManuallyDrop::new(Some(buffer)));
                Ok((region, key))
            }
            Err(error) => Err(Rejected { error, buffer: Some(buffer) }),
        }
    }

    /// Removes a region and gives its buffer back. No peer touches it again, even in a transfer
    /// that was under way.
    pub fn remove_region(&mut self, region: RegionId) -> Result<Buffer> {
        self.raw.enter().remove_region(region)?;
        Ok(self.registered[region.index() as usize].take().expect("a region has its buffer"))
    }
}

impl Drop for Domain {
    fn drop(&mut self) {
        // If a transport or a logger panics in here, the engine still runs as the fields are dropped.
        let buffers = ManuallyDrop::new([&mut self.lent, &mut self.registered].map(std::mem::take));
        if self.raw.enter().close_all() {
            drop(ManuallyDrop::into_inner(buffers));
        } else {
            log::warn!("a faulty peer or transport has kept a buffer, so none is freed");
        }
    }
}

impl fmt::Debug for Domain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.raw.look().fmt(f)
    }
}
