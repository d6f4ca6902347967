//! Checking a [`Work`], and reserving all that it will need.
//!
//! Once an operation is accepted nothing can be short for it, so it ends only in a completion.

use super::Operations;
use crate::atomic::ATOMIC_BYTES;
use crate::buffers::{Pieces, Spans, total_len};
use crate::error::{Error, Limit, Misuse};
use crate::hint::{BULK, TAKES_BACK};
use crate::limits::{MAX_BUFFERS, MAX_PIECES};
use crate::memory::{ShortSpan, Span};
use crate::request::{Detail, Expected, NO_OBJECT, Payer, Request, Stage, Task};
use crate::storage::NONE;
use crate::wire::Role;
use crate::work::{Action, Flags, Kind, Stride, Work};

const ANY_WORK: Flags = Flags::SILENT.union(Flags::UNCOUNTED).union(Flags::TRACKED);
const LEVELS: Flags = Flags::ARRIVED.union(Flags::DELIVERED).union(Flags::MATCHED);
const INITIATED: Flags = ANY_WORK.union(LEVELS).union(Flags::FENCE);

/// What is known of a work once it has been checked.
#[derive(Clone, Copy)]
pub(crate) struct Shape {
    pub(crate) kind: Kind,
    /// The length of the message or access.
    pub(crate) total: usize,
    /// How many bytes of the buffers go to the peer.
    pub(crate) inputs: usize,
}

impl Shape {
    #[inline(always)]
    pub(crate) fn of(work: &Work<'_>) -> Result<Self, Error> {
        let kind = work.kind();
        let is_groups = work.flags.contains(Flags::GROUP);
        let matching = if is_groups { Flags::GROUP } else { Flags::TAGGED };
        let allowed = match kind {
            Kind::Send => INITIATED | matching | Flags::DATA | Flags::INJECT,
            Kind::Receive if TAKES_BACK => ANY_WORK | matching | Flags::ABORTABLE,
            Kind::Receive => ANY_WORK | matching,
            Kind::Release => ANY_WORK | Flags::TAGGED | Flags::MULTI,
            Kind::Write | Kind::Atomic => INITIATED | Flags::DATA | Flags::INJECT,
            Kind::Read => INITIATED,
            Kind::Fetch => INITIATED | Flags::INJECT,
            _ => ANY_WORK,
        };
        if !allowed.contains(work.flags) {
            return Err(Error::Invalid(Misuse::Flags));
        }
        let (total, inputs) = measure(work)?;
        Ok(Self { kind, total, inputs })
    }
}

#[inline(always)]
fn measure(work: &Work<'_>) -> Result<(usize, usize), Error> {
    let short = (MAX_BUFFERS, Limit::Buffers);
    let [(most_buffers, limit), (most_ranges, range_limit)] = match work.action {
        Action::Atomic(..) => [(3 * MAX_BUFFERS, Limit::AtomicBuffers), short],
        _ if BULK => [(MAX_PIECES, Limit::ListPieces); 2],
        _ => [short; 2],
    };
    if work.buffers.len() > most_buffers {
        return Err(Error::Exceeds(limit));
    }
    let ranges = work.action.ranges();
    if ranges.len() > most_ranges {
        return Err(Error::Exceeds(range_limit));
    }
    let mut local = total_len(work.buffers)?;
    let mut remote = ranges.iter().fold(0u64, |len, range| len.saturating_add(range.len));
    if work.is_strided() {
        (local, remote) = strided(work, local, remote).ok_or(Error::Invalid(Misuse::Stride))?;
    }
    let (fits, lengths) = match work.action {
        Action::Send => (true, (local, local)),
        Action::Write(_) => (local as u64 == remote, (local, local)),
        Action::Read(_) => (local as u64 == remote, (local, 0)),
        Action::Atomic(atomic, _) => {
            if !atomic.is_supported() {
                return Err(Error::Unsupported);
            }
            if remote > ATOMIC_BYTES as u64 {
                return Err(Error::Exceeds(Limit::AtomicBytes));
            }
            let (len, size) = (remote as usize, atomic.datatype.size() as u64);
            let inputs = atomic.inputs() * len;
            let fits = match atomic.fetch {
                true => local == inputs + len || (local == inputs && len <= 8),
                false => local == inputs,
            };
            (fits && ranges.iter().all(|range| range.len & (size - 1) == 0), (len, inputs))
        }
        _ if work.flags.contains(Flags::MULTI) && work.buffers.len() != 1 => {
            return Err(Error::Invalid(Misuse::MultiList));
        }
        _ => (true, (0, 0)),
    };
    if fits { Ok(lengths) } else { Err(Error::Invalid(Misuse::Lengths)) }
}

/// How many of the `local` and `remote` bytes a work's strides pick, if they fit it.
#[cold]
fn strided(work: &Work<'_>, local: usize, remote: u64) -> Option<(usize, u64)> {
    let ([here, there], kind) = (work.strides(), work.kind());
    let pick = |stride: Stride, count: usize, len: u64| match stride.is_none() {
        true => Some(len),
        false => (count == 1 && stride.fits(len)).then(|| stride.bytes_in(len)),
    };
    let is_allowed = matches!(kind, Kind::Send | Kind::Receive | Kind::Read | Kind::Write)
        && (here.is_none() || !work.flags.contains(Flags::INJECT));
    let local = pick(here, work.buffers.len(), local as u64).filter(|_| is_allowed)?;
    Some((local as usize, pick(there, work.action.ranges().len(), remote)?))
}

/// The line of a work's request. Fields of the work that do not apply are left out.
#[inline(always)]
pub(crate) fn line_of(work: &Work<'_>, kind: Kind, buffer: ShortSpan) -> Request {
    let mut request = Request::new(kind, buffer);
    (request.flags, request.context, request.peer) = (work.flags, work.context, work.peer);
    if work.flags.contains(Flags::TAGGED) || work.flags.contains(Flags::GROUP) {
        (request.tag, request.data) =
            (work.tag, if request.is_receive() { work.ignore } else { 0 });
    }
    if work.flags.contains(Flags::DATA) || matches!(kind, Kind::CounterSet | Kind::CounterAdd) {
        request.data = work.data;
    }
    request
}

/// Where a work stands among the domain's other objects.
#[derive(Clone, Copy)]
pub(crate) struct Placement {
    pub(crate) endpoint: u16,
    pub(crate) queue: u16,
    /// The endpoint's counter for it.
    pub(crate) counter: u32,
    /// The inbox of the shared queue that it is posted on.
    pub(crate) shared: Option<u16>,
    /// Earlier work to its peer has not left.
    pub(crate) has_backlog: bool,
}

impl Placement {
    pub(crate) const NONE: Self = Self {
        endpoint: NO_OBJECT,
        queue: NO_OBJECT,
        counter: NONE,
        shared: None,
        has_backlog: false,
    };
}

impl Operations<'_> {
    /// Makes a work's request, which is `Deferred` if the work has a trigger and `Loose` otherwise.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(crate) fn reserve(
        &mut self,
        work: &Work<'_>,
        shape: &Shape,
        placement: &Placement,
    ) -> Result<u32, Error> {
        let ranges = work.action.ranges();
        let (range, has_one) = (ranges.first().copied().unwrap_or_default(), ranges.len() == 1);
        let role = Role::Whole;
        let task = match work.action {
            Action::Send => Task::Move,
            Action::Receive | Action::ReceiveOn(_) => {
                let (shared, minimum) = (placement.shared, work.minimum);
                Task::Expect(Expected { shared, minimum, ..Expected::PLAIN })
            }
            Action::ReceiveClaimed(claim) => Task::Claim(claim),
            Action::Write(_) | Action::Read(_) => {
                Task::Access { range, has_one, atomic: None, role }
            }
            Action::Atomic(atomic, _) => {
                Task::Access { range, has_one, atomic: Some(atomic), role }
            }
            Action::CounterSet(id) | Action::CounterAdd(id) => {
                Task::Count(self.counters.check(id)?)
            }
        };
        let index = self.requests.insert(shape.kind, Payer::Program)?;
        let (request, detail) = self.requests.open(index);
        request.describe_as(&line_of(work, shape.kind, ShortSpan::EMPTY));
        (request.endpoint, request.queue, detail.task) =
            (placement.endpoint, placement.queue, task);
        let is_receive = request.is_receive();
        match self.equip(index, work, shape, placement) {
            Ok(()) if work.trigger.is_none() && is_receive => {}
            Ok(()) => self.catalog.offer(&mut self.requests, index),
            Err(error) => {
                self.unreserve(index);
                return Err(error);
            }
        }
        Ok(index)
    }

    /// Frees a request that is on no list, and that nobody has heard of.
    #[inline(always)]
    pub(crate) fn unreserve(&mut self, index: u32) {
        self.let_go(index);
        self.requests.remove(index);
    }

    #[inline(always)]
    fn equip(
        &mut self,
        index: u32,
        work: &Work<'_>,
        shape: &Shape,
        placement: &Placement,
    ) -> Result<(), Error> {
        let (mut bounced, mut spans) = (Spans::new(), work.buffers);
        let (_, detail) = self.requests.open(index);
        (detail.transfer.total, detail.transfer.wanted) = (shape.total as u64, shape.total as u64);
        detail.holds.counters[0] = self.counters.hold(placement.counter);
        if let Task::Count(counter) = detail.task {
            self.counters.hold(counter);
        }
        if work.flags.contains(Flags::INJECT) {
            if shape.inputs > self.bounce.size() {
                return Err(Error::Exceeds(Limit::InjectBytes));
            }
            // Half of the bounce buffers are kept for peers that have no backlog.
            let is_refused = placement.has_backlog && self.bounce.is_half_used();
            let block = if is_refused { None } else { self.bounce.take() };
            detail.holds.bounce = block.ok_or(Error::TryAgain(Limit::Injects))?;
            bounce(self.bounce.span(detail.holds.bounce).take(shape.inputs), spans, &mut bounced);
            spans = &bounced;
        }
        let ranges = work.action.ranges();
        let is_long = spans.len().max(ranges.len()) > MAX_BUFFERS || work.is_strided();
        if BULK && is_long && !matches!(work.action, Action::Atomic(..)) {
            let (strides, writes) = (work.strides(), shape.kind == Kind::Write);
            self.equip_list(index, &Pieces { spans, ranges, strides, writes })?;
        } else {
            detail.buffers =
                self.lists.store(spans, if ranges.len() == 1 { &[] } else { ranges })?;
        }
        let has_options = work.completions.is_some()
            || work.counter.is_some()
            || work.deadline.is_some()
            || work.trigger.is_some();
        if has_options { self.equip_options(index, work) } else { Ok(()) }
    }

    #[cold]
    fn equip_list(&mut self, index: u32, pieces: &Pieces<'_>) -> Result<(), Error> {
        let buffers = self.lists.store_any(pieces)?;
        let (request, detail) = self.requests.open(index);
        detail.buffers = buffers;
        if !pieces.strides[0].is_none() {
            request.flags |= Flags::STRIDED;
        }
        if buffers.is_long() && !pieces.ranges.is_empty() {
            self.requests.take_room().map(|()| self.requests.give_room())?;
            self.make_list(index);
        }
        Ok(())
    }

    #[inline(never)]
    fn equip_options(&mut self, index: u32, work: &Work<'_>) -> Result<(), Error> {
        let (request, Detail { holds, .. }) = self.requests.open(index);
        if let Some(queue) = work.completions {
            request.queue = self.queues.check(queue)?;
            self.queues.hold(request.queue);
            holds.own_queue = true;
        }
        if let Some(counter) = work.counter {
            holds.counters[1] = self.counters.hold(self.counters.check(counter)?);
        }
        if let Some(deadline) = work.deadline {
            let timer = self.timers.insert(&mut self.deadlines, deadline, index, NONE);
            holds.timer = timer.ok_or(Error::TryAgain(Limit::Deadlines))?;
        }
        if let Some(trigger) = &work.trigger {
            holds.trigger = self.counters.defer(index, trigger)?;
            request.stage = Stage::Deferred;
        }
        Ok(())
    }
}

/// Fills `room` from the start of `buffers`, and lists it followed by the rest of them.
#[inline]
fn bounce(mut room: Span, buffers: &[Span], spans: &mut Spans) {
    let mut fits = spans.push(room).is_ok();
    for &buffer in buffers {
        let copied = room.copy_from(buffer);
        room = room.skip(copied);
        fits &= copied == buffer.len() || spans.push(buffer.skip(copied)).is_ok();
    }
    debug_assert!(fits, "the list has a place for the copy and for every buffer");
}
