//! An access of a word or two in one range: the first step of posting, serving and completing it.
//!
//! As in `eager`, each returns `None`, having changed nothing, for an access that needs the steps
//! of `initiator` or `target`. Those can take over a request that was made here.

use super::channel::Channel;
use super::target::{self, Ending};
use crate::buffers::Buffers;
use crate::connection::Connection;
use crate::credit::{Credit, STASH_BYTES};
use crate::handle::OpId;
use crate::key::Range;
use crate::memory::{ShortSpan, Span};
use crate::operation::{Operations, Placement, Shape, line_of};
use crate::request::{Detail, Payer, Stage, Task};
use crate::transport::{Carry, Header, LinkId, Outgoing};
use crate::wire::{Access, Packet, Verb};
use crate::work::{Action, Effect, Flags, Kind, Work};

/// Sends an access with one buffer and no options, if nothing must go before it.
#[inline(always)]
pub(crate) fn send(
    (link, connection): (u32, &mut Connection),
    transport: &mut impl Carry,
    ops: &mut Operations<'_>,
    work: &Work<'_>,
    placement: &Placement,
) -> Option<OpId> {
    let (&[buffer], &[range]) = (work.buffers, work.action.ranges()) else { return None };
    let Shape { kind, total, inputs } = Shape::of(work).ok()?;
    let is_plain = total <= STASH_BYTES
        && !work.flags.intersects(Flags::FENCE | Flags::DATA)
        && (!work.flags.contains(Flags::INJECT) || inputs <= ops.inject_bytes())
        && connection.limit > 0
        && connection.wallet.has(Credit::Replies, 1);
    let id = ops.requests.next_send().filter(|_| is_plain)?;
    let verb =
        Verb::of(kind, if let Action::Atomic(it, _) = work.action { Some(it) } else { None });
    let (header, prefix) = Access::emit_plain(verb, id, &range);
    let (spans, may_hold) = (&[buffer.take(inputs)], !work.flags.contains(Flags::SILENT));
    transport
        .send(LinkId(link), &Outgoing { header, prefix: &prefix, spans, may_hold })
        .then_some(())?;
    connection.wallet.pay(Credit::Replies, 1);
    connection.order.count_unanswered(1);
    connection.meter.outgoing(verb.into(), range.len);

    let (mut line, mut detail) =
        (line_of(work, kind, ShortSpan::EMPTY), Detail::new(Payer::Program));
    (line.endpoint, line.queue, line.stage) = (placement.endpoint, placement.queue, Stage::Waiting);
    (detail.task, detail.buffers) = (Task::Word, Buffers::one(buffer.skip(inputs)));
    detail.holds.counters[0] = ops.counters.hold(placement.counter);
    (detail.transfer.link, detail.transfer.total) = (link, range.len);
    detail.effect = Effect::StillMay;
    let op = ops.requests.push_detailed(connection.order.waiting(), line, detail);
    ops.catalog.offer(&mut ops.requests, id);
    Some(op)
}

/// Takes such an access, or the answer that it has succeeded.
#[inline(always)]
pub(crate) fn on_frame(
    channel: &mut Channel<'_, '_>,
    header: &Header,
    mut body: Span,
) -> Option<()> {
    channel.link.connection.is_open().then_some(())?;
    if let Some((id, value)) = Packet::parse_success(header) {
        return complete(channel, id, value);
    }
    // The same call twice: most of its tests fold away for the commonest length.
    match Access::parse_plain(header, &mut body)? {
        (verb, id, range @ Range { len: 8, .. }) => serve(channel, verb, id, &range, body),
        (verb, id, range) => serve(channel, verb, id, &range, body),
    }
}

#[inline(always)]
fn complete(channel: &mut Channel<'_, '_>, id: u32, value: u128) -> Option<()> {
    let (link, ops) = (&mut channel.link, &mut *channel.ops);
    ops.requests.live(id).filter(|it| it.stage == Stage::Waiting)?;
    let (request, detail) = ops.requests.open(id);
    let is_plain = matches!(detail.task, Task::Word) && detail.holds.closed.is_none();
    (is_plain && detail.transfer.link == link.id).then_some(())?;
    let (len, counter) = (detail.transfer.total as u32, detail.holds.counters[0]);
    if matches!(request.kind, Kind::Read | Kind::Fetch) {
        request.data = value as u64;
        detail.buffers.first.write(&value.to_le_bytes());
    }
    ops.catalog.remove(request, id);
    link.connection.order.waiting().remove(&mut ops.requests, id);
    link.connection.order.count_unanswered(-1);
    ops.succeed(id, len, counter);
    if link.connection.order.has_queued() {
        link.schedule();
    }
    Some(())
}

/// Serves a permitted access that lies in one buffer of its region, and is one element if atomic.
#[inline(always)]
fn serve(
    channel: &mut Channel<'_, '_>,
    verb: Verb,
    id: u32,
    range: &Range,
    body: Span,
) -> Option<()> {
    let len = (range.len <= STASH_BYTES as u64).then_some(range.len as usize)?;
    let atomic = verb.atomic();
    let inputs = match (verb, atomic) {
        (Verb::Write, _) => len,
        (Verb::Read, _) => 0,
        (_, atomic) => (atomic?.is_supported() && atomic?.datatype.size() == len)
            .then_some(atomic?.inputs() * len)?,
    };
    let (ending, needs) = Ending::of(id, verb, atomic);
    let slice = channel.regions.check(range, needs).ok()?;
    let bytes = channel.regions.piece(&channel.ops.lists, &[slice], 0).ok()?.0;
    let is_plain = channel.endpoint.rights[usize::from(atomic.is_some())].contains(needs)
        && (body.len(), bytes.len()) == (inputs, len)
        && atomic.is_none_or(|it| bytes.as_ptr().addr() & (it.datatype.align() - 1) == 0)
        && channel.first(Stage::Serving).is_none();
    (is_plain && channel.link.spend(Credit::Replies, 1).is_ok()).then_some(())?;
    channel.link.connection.meter.incoming(verb.into(), range.len);
    let value = match (verb, atomic) {
        (_, Some(atomic)) => {
            let old = target::update(atomic, bytes, body.take(len), body.skip(len));
            if atomic.fetch { old } else { 0 }
        }
        (Verb::Read, _) => bytes.load(),
        _ => {
            bytes.store(body);
            0
        }
    };
    target::end(channel, &Ending { value, ..ending }, &[slice]);
    Some(())
}
