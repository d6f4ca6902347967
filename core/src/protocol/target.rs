//! Serving peers' reads, writes and atomics.
//!
//! Every range of an access is checked before any byte moves. A short access is served on the
//! spot. A long one takes a request, and finds its region again for every piece, so that removal
//! stops it at once.

use super::channel::{BURST, Channel};
use super::leased;
use crate::atomic::{ATOMIC_BYTES, Atomic};
use crate::counter::Change;
use crate::credit::{Credit, STASH_BYTES};
use crate::error::Error;
use crate::hint::BULK;
use crate::key::{Range, Rights};
use crate::limits::MAX_BUFFERS;
use crate::memory::Span;
use crate::region::Slice;
use crate::request::{Payer, Request, Stage, Task, Transfer};
use crate::storage::NONE;
use crate::transport::Body;
use crate::wire::{Access, Packet, ProtocolError, Role, Verb};
use crate::work::{Flags, Kind};

type Slices = heapless::Vec<Slice, MAX_BUFFERS>;

/// How an access ended.
pub(super) struct Ending {
    pub(super) id: u32,
    pub(super) kind: Kind,
    /// Whether it changed the regions.
    pub(super) wrote: bool,
    pub(super) is_atomic: bool,
    pub(super) data: Option<u64>,
    pub(super) outcome: Result<(), Error>,
    /// What it has fetched; or, if a range was refused, one more than that range's place.
    pub(super) value: u128,
    pub(super) role: Role,
    pub(super) len: u64,
}

impl Ending {
    /// How an access ends if all goes well, and the rights that it needs.
    #[inline(always)]
    pub(super) fn of(id: u32, verb: Verb, atomic: Option<Atomic>) -> (Self, Rights) {
        let (kind, needs) = match (verb, atomic) {
            (Verb::Read, _) => (Kind::RemoteRead, Rights::READ),
            (_, Some(atomic)) if atomic.fetch => (Kind::RemoteRead, atomic.rights()),
            _ => (Kind::RemoteWrite, Rights::WRITE),
        };
        let (wrote, is_atomic) = (needs.contains(Rights::WRITE), atomic.is_some());
        let (outcome, role) = (Ok(()), Role::Whole);
        (Self { id, kind, wrote, is_atomic, data: None, outcome, value: 0, role, len: 0 }, needs)
    }
}

#[cfg_attr(not(target_os = "none"), inline(always))]
pub(crate) fn on_access(
    channel: &mut Channel<'_, '_>,
    access: &Access,
    ranges: &[Range],
    body: Body,
) -> Result<(), ProtocolError> {
    channel.link.spend(Credit::Replies, 1)?;
    if access.data.is_some() {
        channel.link.spend(Credit::Envelopes, 1)?;
    }
    let total = ranges.iter().try_fold(0u64, |total, range| total.checked_add(range.len));
    let total = total.ok_or(ProtocolError::WrongLength)?;
    let role = access.role;
    if role.counts_at_endpoint() {
        channel.link.connection.meter.incoming(access.verb.into(), total);
    }
    let atomic = access.verb.atomic().filter(|atomic| atomic.is_supported());
    let ((ending, needs), mut checked) =
        (Ending::of(access.id, access.verb, atomic), Slices::new());
    let outcome = match channel.endpoint.rights[usize::from(ending.is_atomic)].contains(needs) {
        true => ranges.iter().try_for_each(|range| {
            let range = Range { len: if role == Role::End { 0 } else { range.len }, ..*range };
            _ = checked.push(channel.regions.check(&range, needs)?);
            Ok(())
        }),
        false => Err(Error::AccessDenied),
    };
    let (slices, mut ending) =
        (&checked[..], Ending { data: access.data, outcome, role, len: total, ..ending });
    if BULK && outcome.is_err() {
        ending.value = slices.len() as u128 + 1;
    }
    let is_short = total <= STASH_BYTES as u64;
    match (access.verb, atomic) {
        _ if !role.moves() => {}
        (Verb::Write, _) if body.span.len() as u64 == total => {
            ending.outcome = outcome.and_then(|()| write(channel, slices, total, body));
        }
        // Parts are on their way whatever the outcome, so they need somewhere to go.
        (Verb::Write, _) if access.loan.is_none() => {
            if channel.link.connection.is_landing() || total == 0 {
                return Err(ProtocolError::OutOfTurn);
            }
            return keep(channel, &ending, slices, total, Stage::Landing).map(drop);
        }
        _ if outcome.is_err() => {}
        (Verb::Write, _) if is_short => return Err(ProtocolError::WrongLength),
        (Verb::Read, _) if is_short && channel.first(Stage::Serving).is_none() => {
            ending.outcome = read(channel, slices, total, &mut ending.value);
        }
        (Verb::Write | Verb::Read, _) => {
            let index = keep(channel, &ending, slices, total, Stage::Serving)?;
            channel.transfer(index).set_loan(access.loan.filter(|_| !is_short));
            channel.link.schedule();
            return Ok(());
        }
        (_, None) => ending.outcome = Err(Error::Unsupported),
        (_, Some(atomic)) => {
            if total > ATOMIC_BYTES as u64 || body.span.len() != atomic.inputs() * total as usize {
                return Err(ProtocolError::WrongLength);
            }
            if atomic.fetch && !is_short {
                return fetch_many(channel, ending, atomic, slices, total, body.span);
            }
            ending.outcome = apply(channel, atomic, slices, total, body.span, &mut |at, old| {
                ending.value |= if atomic.fetch { old << (8 * at) } else { 0 };
            });
        }
    }
    end(channel, &ending, slices);
    Ok(())
}

/// Visits the first `total` bytes of `slices`, a run at a time, each with its offset.
#[inline(always)]
fn each_piece(
    channel: &Channel<'_, '_>,
    slices: &[Slice],
    total: u64,
    mut action: impl FnMut(Span, usize) -> Result<(), Error>,
) -> Result<(), Error> {
    let mut at = 0;
    while at < total {
        let piece = channel.regions.piece(&channel.ops.lists, slices, at)?.0;
        action(piece, at as usize)?;
        at += piece.len() as u64;
    }
    Ok(())
}

#[inline(always)]
fn write(channel: &Channel<'_, '_>, slices: &[Slice], total: u64, body: Body) -> Result<(), Error> {
    each_piece(channel, slices, total, |to, at| {
        match to.len() {
            ..=8 => to.store(body.span.skip(at)),
            _ => _ = body.skip(at).copy_to(to),
        }
        Ok(())
    })
}

#[cfg_attr(not(target_os = "none"), inline(always))]
fn read(
    channel: &Channel<'_, '_>,
    slices: &[Slice],
    total: u64,
    value: &mut u128,
) -> Result<(), Error> {
    each_piece(channel, slices, total, |from, at| {
        *value |= from.load() << (8 * at);
        Ok(())
    })
}

/// Applies an atomic to every element, once all of them are known to be aligned.
#[cfg_attr(not(target_os = "none"), inline(always))]
fn apply(
    channel: &Channel<'_, '_>,
    atomic: Atomic,
    slices: &[Slice],
    total: u64,
    inputs: Span,
    fetched: &mut dyn FnMut(usize, u128),
) -> Result<(), Error> {
    let (size, align) = (atomic.datatype.size(), atomic.datatype.align());
    each_piece(channel, slices, total, |piece, _| {
        let is_aligned = piece.as_ptr().addr() & (align - 1) == 0 && piece.len() & (size - 1) == 0;
        if is_aligned { Ok(()) } else { Err(Error::Misaligned) }
    })?;
    each_piece(channel, slices, total, |mut piece, mut at| {
        while !piece.is_empty() {
            let [operand, compare] = [at, total as usize + at].map(|at| inputs.skip(at).take(size));
            fetched(at, update(atomic, piece.take(size), operand, compare));
            (piece, at) = (piece.skip(size), at + size);
        }
        Ok(())
    })
}

/// Applies an atomic to one element, and returns its old value.
#[inline(always)]
pub(super) fn update(atomic: Atomic, element: Span, operand: Span, compare: Span) -> u128 {
    let (operand, compare) = (operand.bits(), compare.bits());
    element.update(|old| atomic.apply(old, operand, compare))
}

/// A fetch whose old values do not fit an answer keeps them in the connection's one block.
#[inline(never)]
fn fetch_many(
    channel: &mut Channel<'_, '_>,
    mut ending: Ending,
    atomic: Atomic,
    slices: &[Slice],
    total: u64,
    inputs: Span,
) -> Result<(), ProtocolError> {
    if channel.first(Stage::Serving).is_some() {
        return Err(ProtocolError::OutOfTurn);
    }
    let block = channel.link.fetch_block().take(total as usize);
    ending.outcome = apply(channel, atomic, slices, total, inputs, &mut |at, old| {
        block.skip(at).write(&old.to_le_bytes()[..atomic.datatype.size()]);
    });
    let index = keep(channel, &ending, slices, total, Stage::Serving)?;
    channel.ops.requests.open(index).1.buffers.first = block;
    serve(channel);
    Ok(())
}

/// Makes the request of a long access.
#[inline(never)]
fn keep(
    channel: &mut Channel<'_, '_>,
    ending: &Ending,
    slices: &[Slice],
    total: u64,
    stage: Stage,
) -> Result<u32, ProtocolError> {
    let link = &mut channel.link;
    let (slice, has_one) = (slices.first().copied().unwrap_or(Slice::NONE), slices.len() == 1);
    if !has_one {
        if link.connection.order.first(Stage::Serving).is_some() || link.connection.is_landing() {
            return Err(ProtocolError::OutOfTurn);
        }
        link.connection.slices =
            heapless::Vec::from_slice(slices).or(Err(ProtocolError::Malformed))?;
    }
    let index =
        channel.ops.requests.insert(ending.kind, Payer::Reply).or(Err(ProtocolError::Overspent))?;
    let (request, detail) = channel.ops.requests.open(index);
    (request.peer, request.data) = (link.connection.source, ending.data.unwrap_or(0));
    request.flags = ending.data.map_or(Flags::empty(), |_| Flags::DATA);
    let Ending { wrote, is_atomic: is_fetch, role, .. } = *ending;
    detail.task = Task::Serve { slice, has_one, wrote, is_fetch, role };
    if BULK && ending.outcome.is_err() {
        detail.bulk.bad_piece = slices.len() as u32;
    }
    detail.status = ending.outcome;
    let transfer = &mut detail.transfer;
    (transfer.link, transfer.remote, transfer.total, transfer.wanted) =
        (link.id, ending.id, total, total);
    link.hold(Credit::Replies, 1);
    link.hold(Credit::Envelopes, ending.data.is_some().into());
    channel.enter(index, stage);
    Ok(index)
}

/// Sends the bytes of the oldest served reads.
pub(crate) fn serve(channel: &mut Channel<'_, '_>) {
    for _ in 0..BURST {
        let Some(index) = channel.first(Stage::Serving) else { return };
        let (request, detail) = channel.ops.requests.open(index);
        let Transfer { total, done, is_lent, remote: id, .. } = detail.transfer;
        // A withdrawn write waits until its request for segments has left: credit pays for one
        // queued answer.
        let is_over =
            detail.status == Err(Error::Cancelled) && !channel.link.connection.has_answers();
        if is_lent || !(request.kind == Kind::RemoteRead || is_over) {
            return;
        }
        if total <= STASH_BYTES as u64 || done == total || detail.status.is_err() {
            served(channel, index);
        } else if !channel.send_segment(index, Packet::Segment { id }) {
            return;
        }
    }
    channel.link.schedule();
}

/// Stops the peer's access `id`, if that is still being served.
pub(crate) fn on_withdraw(channel: &mut Channel<'_, '_>, id: u32) {
    let mut next = channel.first(Stage::Landing).or(channel.first(Stage::Serving));
    while let Some(index) = next {
        let (&mut Request { stage, .. }, detail) = channel.ops.requests.open(index);
        // An atomic has happened already.
        if matches!(detail.task, Task::Serve { is_fetch: false, .. })
            && detail.transfer.remote == id
        {
            detail.status = Err(Error::Cancelled);
            return if stage == Stage::Landing {
                served(channel, index)
            } else {
                channel.link.schedule()
            };
        }
        next = match stage {
            Stage::Landing => channel.first(Stage::Serving),
            _ => channel.ops.requests.after(index),
        };
    }
}

/// A long access has moved its last byte, or has failed.
pub(crate) fn served(channel: &mut Channel<'_, '_>, index: u32) {
    let (&mut Request { kind, flags, data, .. }, detail) = channel.ops.requests.open(index);
    let Task::Serve { slice, has_one, wrote, is_fetch: is_atomic, role } = detail.task else {
        return;
    };
    let (Transfer { remote: id, total, .. }, outcome) = (detail.transfer, detail.status);
    let data = flags.contains(Flags::DATA).then_some(data);
    let value = if BULK { detail.bulk.bad_piece.wrapping_add(1).into() } else { 0 };
    let mut ending = Ending { id, kind, wrote, is_atomic, data, outcome, value, role, len: total };
    let several = channel.link.connection.slices.clone();
    let slices = if has_one { core::slice::from_ref(&slice) } else { &several };
    if kind == Kind::RemoteRead && total <= STASH_BYTES as u64 {
        ending.outcome = read(channel, slices, total, &mut ending.value);
    }
    abandon(channel, index);
    end(channel, &ending, slices);
    channel.link.schedule();
}

/// Frees the request of a served access.
pub(crate) fn abandon(channel: &mut Channel<'_, '_>, index: u32) {
    let Request { flags, .. } = channel.ops.requests[index];
    channel.link.connection.order.leave(&mut channel.ops.requests, index);
    channel.ops.requests.remove(index);
    channel.link.release(Credit::Envelopes, flags.contains(Flags::DATA).into());
    channel.link.release(Credit::Replies, 1);
}

/// Answers an access and, if it succeeded, counts and reports it.
#[cfg_attr(not(target_os = "none"), inline(always))]
pub(super) fn end(channel: &mut Channel<'_, '_>, ending: &Ending, slices: &[Slice]) {
    let Ending { id, kind, outcome, value, role, .. } = *ending;
    // Before the answer, so that the next access finds it.
    if BULK && outcome.is_ok() && ending.data.is_none() {
        let mut needs = if ending.wrote { Rights::WRITE } else { Rights::empty() };
        needs.set(Rights::READ, kind == Kind::RemoteRead);
        for slice in slices {
            leased::offer(channel, slice, ending.is_atomic, needs);
        }
    }
    channel.link.answer(Packet::Done { id, outcome, value }.header(), Credit::Replies);
    if outcome.is_err() {
        return;
    }
    let mut count = |counter| (counter != NONE).then(|| channel.ops.count(counter, Change::Add(1)));
    if role.counts_at_endpoint() {
        count(channel.endpoint.counter_for(kind, Flags::empty()));
    }
    for (nth, slice) in
        slices.iter().enumerate().filter(|_| ending.wrote && role.counts_at_region())
    {
        if !slices[..nth].iter().any(|earlier| earlier.shares_region(slice)) {
            count(channel.regions.counter_and_context(slice).0);
        }
    }
    if let Some(data) = ending.data {
        report(channel, data, ending, slices);
    }
}

/// Makes the completion of a write with remote data, which its envelope pays for.
#[inline(never)]
fn report(channel: &mut Channel<'_, '_>, data: u64, ending: &Ending, slices: &[Slice]) {
    let Ok(index) = channel.ops.requests.insert(Kind::RemoteWrite, Payer::Envelope) else {
        return channel.link.condemn();
    };
    let (request, detail) = channel.ops.requests.open(index);
    request.flags = Flags::DATA
        | Flags::UNCOUNTED
        | if ending.is_atomic { Flags::ATOMIC } else { Flags::empty() };
    request.context =
        slices.first().map_or(0, |slice| channel.regions.counter_and_context(slice).1);
    (request.data, request.peer) = (data, channel.link.connection.source);
    request.queue = channel.endpoint.receive_queue;
    (detail.transfer.link, detail.transfer.done) = (channel.link.id, ending.len);
    channel.link.hold(Credit::Envelopes, 1);
    channel.ops.finish(index, Ok(()));
}
