//! Ending an access that has left, or a receive that has matched, without waiting for the peer.
//!
//! Once the transport has let go of its buffer, the request completes. Its slot stays behind as a
//! remnant, which has no buffer, and swallows what the peer still sends under that id. An access's
//! remnant lasts until its answer, and a receive's until the last byte of its message.

use super::channel::Channel;
use super::landing;
use crate::connection::Connection;
use crate::credit::Credit;
use crate::error::Error;
use crate::operation::Operations;
use crate::request::{Payer, Remnant, Stage, Task, Transfer};
use crate::storage::NONE;
use crate::transport::Header;
use crate::wire::{Packet, ProtocolError};
use crate::work::Kind;

/// Ends a request that was stopped while its bytes may be moving. Its connection needs a turn afterwards.
pub(crate) fn stop(connection: &mut Connection, ops: &mut Operations<'_>, index: u32) {
    match ops.requests.transfer(index).is_lent {
        true => connection.order.enter(&mut ops.requests, index, Stage::Revoking),
        false => leave_remnant(connection, ops, index),
    }
}

fn leave_remnant(connection: &mut Connection, ops: &mut Operations<'_>, index: u32) {
    let (request, detail) = ops.requests.open(index);
    let (stage, order, transfer) = (request.stage, &mut connection.order, &mut detail.transfer);
    let len = if stage == Stage::Filling { transfer.wanted } else { transfer.total };
    let (left, next) = (len - core::mem::take(&mut transfer.done), order.remnants.replace(index));
    // The target takes no other parts until it has heard that these have ended.
    if stage == Stage::Sending && !core::mem::replace(&mut transfer.is_long, true) {
        order.long += 1;
    }
    // The envelope that pays for a piece's slot goes back with its completion.
    connection.hold(Credit::Envelopes, (detail.payer == Payer::Envelope).into());
    let (whole, offset) = detail.task.piece().unwrap_or((NONE, 0));
    let (next, is_withdrawn) = (next.unwrap_or(NONE), matches!(detail.task, Task::Withdrawn));
    detail.task = Task::Remnant(Remnant { next, stage, is_withdrawn, left, whole, offset });
    let status = detail.status;
    connection.order.leave(&mut ops.requests, index);
    ops.finish(index, status);
}

/// Asks the transport for the buffers of stopped requests, and tells the peer of stopped accesses.
pub(crate) fn take_turn(channel: &mut Channel<'_, '_>) {
    let mut next = channel.first(Stage::Revoking);
    while let Some(index) = next {
        next = channel.ops.requests.after(index);
        withdraw(channel, index);
        let (link, (request, detail)) = (&mut channel.link, channel.ops.requests.open(index));
        if request.kind != Kind::Receive {
            if link.transport.revoke(link.id(), detail.transfer.loan) {
                leave_remnant(link.connection, channel.ops, index);
            }
        } else if link.connection.copying.is_some_and(|it| it.request == index) {
            link.transport.stop_copy(link.id());
        } else {
            link.answer(abandoned(&detail.transfer), Credit::Envelopes);
            let status = detail.status;
            detail.transfer.done = 0;
            landing::end(link, channel.ops, index, status);
        }
    }
    let mut next = channel.link.connection.order.remnants;
    while let Some(index) = next {
        withdraw(channel, index);
        next = after(channel, index);
    }
}

fn withdraw(channel: &mut Channel<'_, '_>, id: u32) {
    let (request, detail) = channel.ops.requests.open(id);
    let mut tell = || channel.link.send_control(Packet::Withdraw { id }.header());
    match &mut detail.task {
        _ if request.kind == Kind::Receive => {}
        Task::Remnant(remnant) => remnant.is_withdrawn = remnant.is_withdrawn || tell(),
        Task::Withdrawn => {}
        task => *task = if tell() { Task::Withdrawn } else { *task },
    }
}

fn abandoned(transfer: &Transfer) -> Header {
    Packet::done(transfer.remote, Err(Error::Abandoned))
}

fn remnant<'a>(channel: &'a mut Channel<'_, '_>, index: u32) -> &'a mut Remnant {
    match &mut channel.ops.requests.open(index).1.task {
        Task::Remnant(remnant) => remnant,
        _ => unreachable!("it is on the list"),
    }
}

/// The connection's next older remnant.
fn after(channel: &mut Channel<'_, '_>, index: u32) -> Option<u32> {
    Some(remnant(channel, index).next).filter(|&next| next != NONE)
}

/// The kind and the remnant of the request that the peer named, if it has one on this link.
fn named(channel: &Channel<'_, '_>, id: u32) -> Result<(Kind, Remnant), ProtocolError> {
    let requests = &channel.ops.requests;
    let found = requests.live(id).and_then(|request| {
        let detail = requests.detail(id).filter(|it| it.transfer.link == channel.link.id)?;
        if let Task::Remnant(remnant) = detail.task { Some((request.kind, remnant)) } else { None }
    });
    found.ok_or(ProtocolError::OutOfTurn)
}

/// Drops `len` bytes of a segment for `id`; or, with none, of a part.
pub(crate) fn on_segment(
    channel: &mut Channel<'_, '_>,
    id: Option<u32>,
    len: usize,
) -> Result<(), ProtocolError> {
    let mut next = id.or(channel.link.connection.order.remnants);
    while let (None, Some(index)) = (id, next)
        && remnant(channel, index).stage != Stage::Landing
    {
        next = after(channel, index);
    }
    let index = next.ok_or(ProtocolError::OutOfTurn)?;
    let left = match named(channel, index)? {
        (Kind::Read | Kind::Fetch, _) => return Ok(()),
        (Kind::Receive, it) if (it.stage == Stage::Filling) == id.is_some() => it.left,
        _ => return Err(ProtocolError::OutOfTurn),
    };
    let left = left.checked_sub(len as u64).ok_or(ProtocolError::WrongLength)?;
    remnant(channel, index).left = left;
    if left == 0 {
        let transfer = *channel.transfer(index);
        if transfer.is_answered {
            channel.link.answer(abandoned(&transfer), Credit::Envelopes);
        }
        free(channel, index);
    }
    Ok(())
}

/// A stopped receive copies no more of its message.
pub(super) fn on_lend(channel: &mut Channel<'_, '_>, id: u32) -> Result<(), ProtocolError> {
    let (Kind::Receive, Remnant { stage: Stage::Filling, .. }) = named(channel, id)? else {
        return Err(ProtocolError::OutOfTurn);
    };
    let transfer = *channel.transfer(id);
    channel.link.answer(abandoned(&transfer), Credit::Envelopes);
    free(channel, id);
    Ok(())
}

/// A stopped write has no bytes to give. Its withdrawal tells the target so.
pub(crate) fn on_clear_to_send(channel: &Channel<'_, '_>, id: u32) -> Result<(), ProtocolError> {
    let kind = match channel.named(id, &[Stage::Revoking]) {
        Ok((kind, ..)) => kind,
        Err(_) => named(channel, id)?.0,
    };
    (kind == Kind::Write).then_some(()).ok_or(ProtocolError::OutOfTurn)
}

pub(crate) fn on_done(channel: &mut Channel<'_, '_>, id: u32) -> Result<(), ProtocolError> {
    if named(channel, id)?.0 == Kind::Receive {
        return Err(ProtocolError::OutOfTurn);
    }
    free(channel, id);
    Ok(())
}

/// The connection has ended, so its peer names nothing any more.
pub(crate) fn free_remnants(channel: &mut Channel<'_, '_>) {
    while let Some(index) = channel.link.connection.order.remnants {
        free(channel, index);
    }
}

fn free(channel: &mut Channel<'_, '_>, index: u32) {
    let older = after(channel, index);
    let (mut before, mut at) = (None, channel.link.connection.order.remnants);
    while let Some(other) = at.filter(|&other| other != index) {
        (before, at) = (at, after(channel, other));
    }
    match before {
        Some(before) => remnant(channel, before).next = older.unwrap_or(NONE),
        None => channel.link.connection.order.remnants = older,
    }
    let (link, (request, detail)) = (&mut channel.link, channel.ops.requests.open(index));
    // Its completion may be unread.
    detail.task =
        detail.task.piece().map_or(Task::Move, |(whole, offset)| Task::Piece { whole, offset });
    link.connection.order.long -= u32::from(detail.transfer.is_long);
    if request.kind == Kind::Receive {
        let for_slot = u32::from(detail.payer == Payer::Envelope);
        link.release(Credit::Envelopes, u32::from(detail.transfer.is_answered) + for_slot);
    } else {
        link.connection.order.count_unanswered(-1);
    }
    if request.stage == Stage::Lingering {
        channel.ops.requests.remove(index);
    }
    link.schedule();
}
