//! A long access, carried out by a request of one range and one buffer for each step of its plan.
//!
//! Those go by whatever way suits each, as any short access does. The long one stays first in its
//! connection's queue until it ends, so later work keeps its order.

use super::channel::Channel;
use crate::buffers::{Buffers, Next, Step, clamp};
use crate::error::Error;
use crate::request::{Payer, Request, Task};
use crate::storage::NONE;
use crate::wire::{Role, Verb};
use crate::work::{Effect, Flags, Kind};

/// The steps that one list has under way at most.
const MOST_STEPS: u32 = 4096;

pub(super) enum Turn {
    /// Send this request, and then call [`left`] or [`withhold`].
    Step(u32),
    Wait,
    Over(Result<(), Error>),
}

/// Makes the request for a list's next step.
pub(super) fn next(channel: &mut Channel<'_, '_>, list: u32) -> Turn {
    let (connection, ops) = (&mut *channel.link.connection, &mut *channel.ops);
    let (&mut Request { kind, flags, data, peer, .. }, detail) = ops.requests.open(list);
    let (buffers, total) = (detail.buffers, detail.transfer.total);
    if core::mem::replace(&mut connection.order.bulk.list, list) == NONE {
        connection.meter.outgoing(Verb::of(kind, None).into(), total);
    }
    if detail.status.is_err() {
        return Turn::Wait;
    }
    let Step { role, mut range, piece } = match ops.lists.next_step(&buffers, total) {
        Next::Step(step) => step,
        Next::Wait => return Turn::Wait,
        Next::Over(outcome) => {
            return Turn::Over(outcome.map_err(|(error, piece)| {
                detail.bulk.bad_piece = piece;
                error
            }));
        }
    };
    let mut step_flags = Flags::STEP;
    step_flags.set(Flags::ABORTABLE, detail.holds.timer != NONE);
    step_flags.set(Flags::DATA, role == Role::End && flags.contains(Flags::DATA));
    let most = if role == Role::Piece { clamp(range.len) } else { 0 };
    let offset = ops.lists.plan(&buffers).offset;
    let local = ops.lists.piece(&buffers, offset).take(most).take(connection.table.copy_limit);
    if role == Role::Piece {
        range.len = local.len() as u64;
    }
    if role != Role::Check && detail.effect == Effect::None {
        detail.effect = Effect::MayHave;
    }

    let plan = ops.lists.plan(&buffers);
    if core::mem::take(&mut plan.has_spare) {
        ops.requests.give_room();
    } else if plan.under_way == MOST_STEPS || !ops.requests.has_plenty() {
        return Turn::Wait;
    }
    plan.under_way += 1;
    let Ok(index) = ops.requests.insert(kind, Payer::Program) else {
        unreachable!("there was room")
    };
    let (request, detail) = ops.requests.open(index);
    (request.flags, request.peer, request.data) = (step_flags, peer, data);
    detail.task = Task::Access { range, has_one: true, atomic: None, role };
    (detail.buffers, detail.bulk.step_of) = (Buffers::one(local), (list, piece));
    let (transfer, len) = (&mut detail.transfer, local.len() as u64);
    (transfer.link, transfer.total, transfer.wanted) = (channel.link.id, len, len);
    Turn::Step(index)
}

/// A step of `len` bytes has left, or has been done.
pub(super) fn left(channel: &mut Channel<'_, '_>, list: u32, len: u64) {
    let buffers = channel.ops.requests.open(list).1.buffers;
    channel.ops.lists.plan(&buffers).left(len);
}

/// A step could not leave. It will be made again.
pub(super) fn withhold(channel: &mut Channel<'_, '_>, step: u32) {
    channel.ops.finish(step, Ok(()));
}

/// The list that has begun, if it has no step under way.
pub(super) fn idle(channel: &mut Channel<'_, '_>) -> Option<u32> {
    let list = Some(channel.link.connection.order.bulk.list).filter(|&list| list != NONE)?;
    let buffers = channel.ops.requests.open(list).1.buffers;
    (channel.ops.lists.plan(&buffers).under_way == 0).then_some(list)
}

/// Makes a list of a read or a write that a lease could serve only in several steps.
pub(super) fn split_if_leased(channel: &mut Channel<'_, '_>, index: u32) {
    let (connection, ops) = (&mut *channel.link.connection, &mut *channel.ops);
    let (&mut Request { kind, flags, .. }, detail) = ops.requests.open(index);
    let Task::Access { range, has_one, atomic: None, .. } = detail.task else { return };
    let (total, mut buffers) = (detail.transfer.total, detail.buffers);
    let is_one_step = has_one
        && buffers.first.len() as u64 == total
        && total <= connection.table.copy_limit as u64;
    let is_worth_it = !is_one_step
        && !flags.intersects(Flags::STEP | Flags::DATA)
        && total > 0
        && ops.lists.len(&buffers) == total
        && channel.leases.find(channel.link.id, &mut connection.leases, range.key).is_some();
    if is_worth_it
        && ops.requests.has_plenty()
        && ops.lists.lengthen(&mut buffers, has_one.then_some(range), kind == Kind::Write).is_ok()
    {
        ops.requests.open(index).1.buffers = buffers;
        ops.make_list(index);
    }
}
