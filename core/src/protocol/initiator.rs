//! Sends and accesses that this side posted: their first frames, their payloads, and their answers.

use super::channel::{BURST, Channel};
use super::leased::{self, Outcome};
use super::list::{self, Turn};
use super::{eager, lent, remnant};
use crate::buffers::{MOST_GATHERED, Spans, clamp};
use crate::connection::{Connection, Connections, Phase};
use crate::credit::{Asking, Credit, STASH_BYTES, chunks_for};
use crate::error::Error;
use crate::hint::{BULK, TAKES_BACK};
use crate::limits::MAX_BUFFERS;
use crate::memory::with_span;
use crate::operation::Operations;
use crate::request::{Detail, Request, Stage, Task, Transfer};
use crate::selection::{Memory, Protocol};
use crate::statistics::Class;
use crate::storage::NONE;
use crate::transport::{Body, Direction, Invitation, Loan, Outgoing};
use crate::wire::{Access, Envelope, Packet, Payload, Prefix, ProtocolError, Verb};
use crate::work::{Effect, Flags, Kind};

/// After a step that has copied this much, other connections have their turn.
const LONG_STEP: u64 = 256 << 10;

/// Why the next request cannot leave yet. Each is ended by a frame or an event.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Obstacle {
    Credit,
    EarlierWork,
    Room,
}

#[inline(always)]
fn is_fenced(Connection { order, .. }: &Connection, flags: Flags) -> bool {
    flags.contains(Flags::FENCE)
        && (order.has_outstanding() || (TAKES_BACK && order.remnants.is_some()))
}

/// What keeps a request whose turn it is from leaving, apart from room on the link.
#[inline]
pub(crate) fn obstacle(
    connection: &Connection,
    request: &Request,
    detail: &Detail,
) -> Option<Obstacle> {
    let (Connection { wallet, order, table, .. }, len) = (connection, detail.transfer.total);
    let Request { flags, kind, .. } = *request;
    let is_fenced = is_fenced(connection, flags) || order.is_reaching();
    if kind == Kind::Send {
        let is_eager = table.pick(kind, Memory::Other, len, true) != Protocol::Segments;
        let lacks_chunks = is_eager
            && wallet.asking != Asking::Dry
            && !wallet.has(Credit::Chunks, chunks_for(len));
        // A group's signal may be for a member that is leaving, which must not look like lost mail.
        let is_early = BULK
            && flags.contains(Flags::GROUP)
            && len == 0
            && matches!(connection.phase(), Phase::Early);
        let lacks_credit = lacks_chunks || is_early || !wallet.has(Credit::Envelopes, 1);
        let waits = is_fenced || order.long > 0;
        return waits.then_some(Obstacle::EarlierWork).or(lacks_credit.then_some(Obstacle::Credit));
    }
    let envelopes = flags.contains(Flags::DATA).into();
    let lacks_credit = !wallet.has(Credit::Replies, 1) || !wallet.has(Credit::Envelopes, envelopes);
    // The target queues only reads and writes of one range behind a long access.
    let can_queue = matches!(detail.task, Task::Access { has_one: true, atomic: None, .. });
    let waits = is_fenced || (order.long > 0 && !can_queue);
    lacks_credit.then_some(Obstacle::Credit).or(waits.then_some(Obstacle::EarlierWork))
}

/// Sends a request now if nothing is in its way, and otherwise queues it.
#[cfg_attr(not(target_os = "none"), inline(always))]
pub(crate) fn submit(channel: &mut Channel<'_, '_>, index: u32) {
    let (request, detail) = channel.ops.requests.open(index);
    detail.transfer.link = channel.link.id;
    let connection = &*channel.link.connection;
    let may_be_bulk = BULK
        && request.kind != Kind::Send
        && (matches!(detail.task, Task::List) || !connection.leases.is_empty());
    let is_clear =
        connection.limit > 0 && !may_be_bulk && obstacle(connection, request, detail).is_none();
    let may_go_on = match is_clear && send_first(channel, index).is_ok() {
        true => channel.first(Stage::Sending).is_some(),
        false => channel.link.connection.order.enqueue(&mut channel.ops.requests, index),
    };
    if may_go_on && channel.link.connection.can_send() {
        send_queued(channel);
    }
    channel.link.connection.review();
}

/// Sends queued requests, in their order, as far as they can go.
pub(crate) fn send_queued(channel: &mut Channel<'_, '_>) {
    for _ in 0..BURST {
        let sent = if let Some(index) = channel.first(Stage::Sending) {
            send_part(channel, index)
        } else if let Some((next, passer)) =
            channel.link.connection.order.next(&channel.ops.requests)
        {
            match (try_send(channel, next), passer) {
                (Err(Obstacle::Credit), Some(access)) => try_send(channel, access),
                (sent, _) => sent,
            }
        } else {
            return channel.link.connection.wallet.end_drought();
        };
        if sent.is_err() {
            return;
        }
    }
    channel.link.schedule();
}

/// Has the request whose turn it is leave, or take its next step.
#[inline]
fn try_send(channel: &mut Channel<'_, '_>, index: u32) -> Result<(), Obstacle> {
    match channel.ops.requests[index].kind {
        Kind::Send => try_frames(channel, index),
        _ if BULK => try_access(channel, index),
        _ => try_frames(channel, index),
    }
}

fn try_access(channel: &mut Channel<'_, '_>, index: u32) -> Result<(), Obstacle> {
    let (connection, flags) = (&*channel.link.connection, channel.ops.requests[index].flags);
    if !connection.order.is_list(index) && is_fenced(connection, flags) {
        return Err(Obstacle::EarlierWork);
    }
    list::split_if_leased(channel, index);
    if !matches!(channel.ops.requests.open(index).1.task, Task::List) {
        return try_short(channel, index).map(drop);
    }
    let step = match list::next(channel, index) {
        Turn::Step(step) => step,
        Turn::Wait => return Err(Obstacle::EarlierWork),
        Turn::Over(status) => {
            end(channel, index, status);
            return Ok(());
        }
    };
    let len = channel.transfer(step).total;
    let is_done = try_short(channel, step).inspect_err(|_| list::withhold(channel, step))?;
    list::left(channel, index, len);
    if is_done && len >= LONG_STEP {
        channel.link.schedule();
        return Err(Obstacle::EarlierWork);
    }
    Ok(())
}

/// Makes an access under its lease, or else sends it. Says whether it is done already.
fn try_short(channel: &mut Channel<'_, '_>, index: u32) -> Result<bool, Obstacle> {
    match leased::reach(channel, index) {
        Outcome::Done => {
            end(channel, index, Ok(()));
            Ok(true)
        }
        Outcome::Started => Ok(false),
        Outcome::NoRoom => Err(Obstacle::Room),
        Outcome::AfterEarlierWork => Err(Obstacle::EarlierWork),
        Outcome::NeedsFrames => try_frames(channel, index).map(|()| false),
    }
}

/// The adapter has made its `count` oldest accesses.
pub(crate) fn on_reached(channel: &mut Channel<'_, '_>, count: u32) {
    for _ in 0..count {
        let Some(index) = channel.first(Stage::Reaching) else { break };
        leased::note_reached(channel, index);
        end(channel, index, Ok(()));
    }
    resume_after_adapter(channel);
}

/// It makes none of the others. Those that were stopped end, and the rest go again in frames.
pub(crate) fn on_unreached(channel: &mut Channel<'_, '_>) {
    channel.leases.forget(&mut channel.link.connection.leases);
    let mut next = channel.first(Stage::Reaching).filter(|_| channel.link.connection.is_live());
    while let Some(index) = next {
        next = channel.ops.requests.after(index);
        let (request, detail) = channel.ops.requests.open(index);
        let is_write = request.kind == Kind::Write;
        (detail.bulk.has_begun, detail.effect) = (detail.transfer.total > 0, Effect::MayHave);
        if let status @ Err(_) = detail.status {
            // Its packets may be on their way.
            if is_write {
                detail.effect = Effect::StillMay;
            }
            end(channel, index, status);
        }
    }
    if channel.link.connection.is_live() {
        channel.link.connection.order.queue_again(&mut channel.ops.requests);
    }
    resume_after_adapter(channel);
}

fn resume_after_adapter(channel: &mut Channel<'_, '_>) {
    channel.link.connection.review();
    if channel.link.connection.order.has_queued() {
        channel.link.schedule();
    }
}

#[inline(never)]
fn try_frames(channel: &mut Channel<'_, '_>, index: u32) -> Result<(), Obstacle> {
    let (link, (request, detail)) = (&mut channel.link, channel.ops.requests.open(index));
    let Some(obstacle) = obstacle(link.connection, request, detail) else {
        return send_first(channel, index);
    };
    if obstacle == Obstacle::Credit {
        let (is_message, wallet) = (request.kind == Kind::Send, &link.connection.wallet);
        link.connection.meter.stalled(is_message, detail.transfer.turn);
        link.report_stall(match is_message {
            true if wallet.has(Credit::Envelopes, 1) => Credit::Chunks,
            false if !wallet.has(Credit::Replies, 1) => Credit::Replies,
            _ => Credit::Envelopes,
        });
        // Usually chunks are only late. Ask, so that the message stays eager if it can.
        let wallet = &link.connection.wallet;
        if is_message
            && wallet.asking == Asking::No
            && wallet.has(Credit::Envelopes, 1)
            && link
                .send_control(Packet::Want { chunks: chunks_for(detail.transfer.total) }.header())
        {
            link.connection.wallet.asking = Asking::Asked;
        }
    }
    Err(obstacle)
}

/// Asks the table for a request's protocol, and borrows its buffer if that is the way.
#[inline(always)]
fn select(channel: &mut Channel<'_, '_>, index: u32) -> (Protocol, Option<Loan>) {
    let (link, (&mut Request { kind, flags, .. }, detail)) =
        (&mut channel.link, channel.ops.requests.open(index));
    let (Connection { table, wallet, .. }, len) = (&*link.connection, detail.transfer.total);
    let has_room = kind != Kind::Send || wallet.has(Credit::Chunks, chunks_for(len));
    // A step has that flag if its list has a deadline.
    let has_deadline = detail.holds.timer != NONE || (BULK && flags.contains(Flags::ABORTABLE));
    let must_come_back = TAKES_BACK && kind != Kind::Send && has_deadline;
    let is_lendable = detail.buffers.first.len() as u64 == len
        && detail.holds.bounce == NONE
        && (table.revokes || !must_come_back);
    let pick = |memory| table.pick(kind, memory, len, has_room);
    let peer_will = if kind == Kind::Read { Direction::Push } else { Direction::Pull };
    match pick(if is_lendable { Memory::Lendable } else { Memory::Other }) {
        Protocol::Direct => match link.transport.lend(link.id(), detail.buffers.first, peer_will) {
            None => (pick(Memory::Other), None),
            loan => (Protocol::Direct, loan),
        },
        // One frame gathers only so many buffers.
        Protocol::Whole if detail.buffers.is_long() && len > MOST_GATHERED as u64 => {
            (Protocol::Parts, None)
        }
        protocol => (protocol, None),
    }
}

/// Sends the first frame of a request that has no [`obstacle`].
#[cfg_attr(not(target_os = "none"), inline(always))]
fn send_first(channel: &mut Channel<'_, '_>, id: u32) -> Result<(), Obstacle> {
    let (protocol, loan) = select(channel, id);
    let (link, Operations { requests, lists, .. }) = (&mut channel.link, &mut *channel.ops);
    let (&mut Request { kind, mut flags, tag, data, .. }, detail) = requests.open(id);
    let (len, inputs) = (detail.transfer.total, detail.inputs(kind));
    let is_held = matches!(protocol, Protocol::Direct | Protocol::Segments) && kind != Kind::Read;
    let (mut prefix, is_behind) = (Prefix::new(), link.connection.order.long > 0);
    let (header, class) = match &detail.task {
        Task::Access { .. } if is_behind && kind == Kind::Write && loan.is_none() => {
            return Err(Obstacle::EarlierWork);
        }
        &Task::Access { ref range, has_one, atomic, role } => {
            let verb = Verb::of(kind, atomic);
            let ranges =
                if has_one { core::slice::from_ref(range) } else { lists.ranges(&detail.buffers) };
            let data = flags.contains(Flags::DATA).then_some(data);
            (Access { verb, role, id, data, loan }.emit(ranges, &mut prefix), verb.into())
        }
        _ => {
            if flags.contains(Flags::ARRIVED) && !link.connection.table.arrives_on_send {
                flags |= Flags::DELIVERED;
            }
            let payload = match protocol {
                Protocol::Whole => Payload::Whole,
                Protocol::Parts => Payload::Parts(len),
                Protocol::Segments | Protocol::Direct => Payload::Held(len, loan),
            };
            let packet = Packet::Message(Envelope { flags, id, tag, data }, payload);
            (packet.emit(&mut prefix), Class::of_message(is_held))
        }
    };
    let mut spans = Spans::new();
    lists.gather(&detail.buffers, if protocol == Protocol::Whole { inputs } else { 0 }, &mut spans);
    let frame = Outgoing { header, prefix: prefix.bytes(), spans: &spans, may_hold: true };
    if !link.transport.send(link.id(), &frame) {
        loan.inspect(|&loan| link.transport.reclaim(link.id(), loan));
        return Err(Obstacle::Room);
    }
    detail.effect = Effect::StillMay;
    let (connection, transfer) = (&mut *link.connection, &mut detail.transfer);
    transfer.set_loan(loan);
    transfer.is_held = is_held;
    transfer.is_answered =
        is_held || kind != Kind::Send || flags.intersects(Flags::DELIVERED | Flags::MATCHED);
    if kind == Kind::Send {
        eager::pay(connection, class, len);
    } else {
        connection.wallet.pay(Credit::Replies, 1);
        connection.wallet.pay(Credit::Envelopes, flags.contains(Flags::DATA).into());
        connection.order.count_unanswered(1);
        if !flags.contains(Flags::STEP) {
            connection.meter.outgoing(class, len);
        }
        let has_long_reply = matches!(kind, Kind::Read | Kind::Fetch) && len > STASH_BYTES as u64;
        transfer.is_long = is_behind || has_long_reply || loan.is_some();
        connection.order.long += u32::from(transfer.is_long);
    }
    if protocol == Protocol::Whole && detail.holds.bounce != NONE {
        channel.ops.release_bounce(id);
    }
    match protocol {
        Protocol::Parts => channel.enter(id, Stage::Sending),
        _ => sent(channel, id),
    }
    Ok(())
}

fn send_part(channel: &mut Channel<'_, '_>, index: u32) -> Result<(), Obstacle> {
    channel.send_segment(index, Packet::Part).then_some(()).ok_or(Obstacle::Room)?;
    let Transfer { done, total, .. } = *channel.transfer(index);
    if done == total {
        sent(channel, index);
    }
    Ok(())
}

/// A request has sent all that it can unasked.
#[cfg_attr(not(target_os = "none"), inline(always))]
fn sent(channel: &mut Channel<'_, '_>, index: u32) {
    let detail = channel.ops.requests.open(index).1;
    if !detail.transfer.is_answered {
        end(channel, index, Ok(()));
    } else if detail.status.is_ok() {
        channel.enter(index, Stage::Waiting);
    } else {
        channel.enter(index, Stage::Withdrawing);
        channel.link.schedule();
    }
}

#[inline]
pub(crate) fn end(channel: &mut Channel<'_, '_>, index: u32, status: Result<(), Error>) {
    let transfer = channel.transfer(index);
    transfer.done = if status.is_ok() { transfer.total } else { 0 };
    channel.link.connection.order.leave(&mut channel.ops.requests, index);
    channel.ops.finish(index, status);
}

/// Stops a request that is on a connection. If it is a send that has left, its receiver decides.
pub(crate) fn stop(
    connections: &mut Connections<'_>,
    ops: &mut Operations<'_>,
    index: u32,
    why: Error,
) {
    let link = ops.requests.transfer(index).link;
    connections.schedule(link);
    if !connections[link].order.is_list(index) {
        return stop_one(connections, ops, index, why);
    }
    ops.requests.open(index).1.status = Err(why);
    for stage in [Stage::Access, Stage::Reaching, Stage::Sending, Stage::Streaming, Stage::Waiting]
    {
        let mut next = connections[link].order.first(stage);
        while let Some(step) = next {
            next = ops.requests.after(step);
            if ops.requests[step].flags.contains(Flags::STEP) {
                stop_one(connections, ops, step, why);
            }
        }
    }
}

/// Ends a list that was stopped, once its steps have; and has the adapter end those that it has.
pub(crate) fn end_stopped(channel: &mut Channel<'_, '_>) {
    if core::mem::take(&mut channel.link.connection.order.bulk.must_stop) {
        channel.link.transport.stop_reaching(channel.link.id());
    }
    if let Some(list) = list::idle(channel)
        && let status @ Err(_) = channel.ops.requests.open(list).1.status
    {
        end(channel, list, status);
    }
}

#[inline(always)]
fn stop_one(connections: &mut Connections<'_>, ops: &mut Operations<'_>, index: u32, why: Error) {
    let (&mut Request { stage, kind, .. }, detail) = ops.requests.open(index);
    let link = detail.transfer.link;
    detail.status = Err(why);
    if BULK && stage == Stage::Reaching {
        return connections[link].order.bulk.must_stop = true;
    }
    if TAKES_BACK && kind != Kind::Send && stage != Stage::Access {
        return remnant::stop(&mut connections[link], ops, index);
    }
    let order = &mut connections[link].order;
    match stage {
        // It asks to be withdrawn after its last part.
        Stage::Sending => {}
        Stage::Waiting => order.enter(&mut ops.requests, index, Stage::Withdrawing),
        _ => {
            order.leave(&mut ops.requests, index);
            ops.finish(index, Err(why));
        }
    }
}

/// Asks the peer to give up the sends that have been stopped, as far as the link has room.
pub(crate) fn send_withdrawals(channel: &mut Channel<'_, '_>) {
    while let Some(id) = channel.first(Stage::Withdrawing) {
        if !channel.link.send_control(Packet::Withdraw { id }.header()) {
            return;
        }
        channel.enter(id, Stage::Waiting);
    }
}

/// Sends the segments that the peer has asked for.
pub(crate) fn stream(channel: &mut Channel<'_, '_>) {
    for _ in 0..BURST {
        let Some(index) = channel.first(Stage::Streaming) else { return };
        match BULK.then(|| lent::lend_next(channel, index)).flatten() {
            Some(true) => continue,
            Some(false) => return,
            None => {}
        }
        let id = channel.transfer(index).remote;
        if !channel.send_segment(index, Packet::Segment { id }) {
            return;
        }
        let Transfer { done, wanted, .. } = *channel.transfer(index);
        if done == wanted {
            channel.enter(index, Stage::Waiting);
        }
    }
    channel.link.schedule();
}

const UNANSWERED: [Stage; 2] = [Stage::Waiting, Stage::Withdrawing];

pub(crate) fn on_clear_to_send(
    channel: &mut Channel<'_, '_>,
    id: u32,
    receiver: u32,
    len: u64,
) -> Result<(), ProtocolError> {
    let (.., transfer) = match channel.named(id, &UNANSWERED) {
        Err(_) if TAKES_BACK => return remnant::on_clear_to_send(channel, id),
        named => named?,
    };
    if !transfer.is_held || len > transfer.total {
        return Err(ProtocolError::WrongLength);
    }
    let (request, detail) = channel.ops.requests.open(id);
    if BULK && request.kind == Kind::Send && detail.holds.bounce == NONE {
        detail.bulk.may_lend = (detail.buffers.first.len() as u64) < detail.transfer.total;
    }
    let transfer = &mut detail.transfer;
    (transfer.remote, transfer.wanted, transfer.done, transfer.is_held) = (receiver, len, 0, false);
    channel.enter(id, Stage::Streaming);
    channel.link.schedule();
    Ok(())
}

/// Writes some of a lent send's bytes into its receiver's buffer.
pub(crate) fn on_help(
    channel: &mut Channel<'_, '_>,
    id: u32,
    offset: u64,
    len: u64,
    invitation: Invitation,
) -> Result<(), ProtocolError> {
    let (kind, _, &Transfer { is_lent, .. }) = channel.named(id, &UNANSWERED)?;
    let buffers = channel.ops.requests.open(id).1.buffers;
    let from = channel.ops.lists.piece(&buffers, offset).take(clamp(len));
    if kind != Kind::Send || !is_lent || from.len() as u64 != len {
        return Err(ProtocolError::WrongLength);
    }
    channel.link.transport.help(channel.link.id(), invitation, from);
    Ok(())
}

#[inline(always)]
pub(crate) fn on_done(
    channel: &mut Channel<'_, '_>,
    id: u32,
    mut outcome: Result<(), Error>,
    value: u128,
) -> Result<(), ProtocolError> {
    let stages = [Stage::Waiting, Stage::Withdrawing, Stage::Streaming, Stage::Revoking];
    let kind = match channel.named(id, &stages) {
        Err(_) if TAKES_BACK => return remnant::on_done(channel, id),
        Ok((Kind::Receive, ..)) if TAKES_BACK => return Err(ProtocolError::OutOfTurn),
        named => named?.0,
    };
    let (link, (request, detail)) = (&mut channel.link, channel.ops.requests.open(id));
    let Transfer { total, done, loan, is_lent, is_long, .. } = detail.transfer;
    if outcome.is_ok() && matches!(kind, Kind::Read | Kind::Fetch) {
        if total <= STASH_BYTES as u64 {
            request.data = value as u64;
            with_span(&value.to_le_bytes()[..total as usize], |bytes| {
                channel.ops.lists.scatter(&detail.buffers, detail.inputs(kind), Body::plain(bytes));
            });
        } else if done != total && !is_lent {
            return Err(ProtocolError::WrongLength);
        }
    }
    // An access in several pieces can lose its region, or be stopped, between two of them.
    let is_cut = matches!(outcome, Err(Error::UnknownKey | Error::Cancelled))
        && kind != Kind::Send
        && (is_long || done > 0);
    let is_cut = is_cut || outcome == Err(Error::Abandoned) || (BULK && detail.bulk.has_begun);
    if BULK
        && let (Err(_), Task::Access { has_one: false, .. }) = (outcome, detail.task)
        && (1..=MAX_BUFFERS as u128).contains(&value)
    {
        detail.bulk.bad_piece = value as u32 - 1;
    }
    detail.effect = if is_cut { Effect::MayHave } else { Effect::None };
    // A deadline withdraws a send as a cancellation does. A stopped access no longer knows its
    // ranges, so it could not name the one that was refused.
    let is_stopped = TAKES_BACK && kind != Kind::Send && matches!(detail.task, Task::Withdrawn);
    if outcome == Err(Error::Cancelled) || (is_stopped && outcome.is_err()) {
        outcome = detail.status.and(outcome);
    }
    if is_lent {
        link.transport.reclaim(link.id(), loan);
    }
    link.connection.order.long -= u32::from(is_long);
    link.connection.order.count_unanswered(-i32::from(kind != Kind::Send));
    end(channel, id, outcome);
    channel.link.connection.review();
    if channel.link.connection.order.has_queued() {
        channel.link.schedule();
    }
    Ok(())
}
