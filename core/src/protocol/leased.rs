//! Accesses that the initiator makes by itself, under a lease; and the offer of leases.
//!
//! The owner offers a lease whenever it serves an access that needed nothing of it: no counter, and
//! no completion. A leased access must not pass one that went in frames, nor be passed by any frame.

use super::channel::Channel;
use crate::atomic::{Atomic, AtomicOp, Datatype};
use crate::buffers::Lists;
use crate::key::{Range, Rights};
use crate::lease::Lease;
use crate::memory::{Span, with_span};
use crate::region::Slice;
use crate::request::{Detail, Request, Stage, Task};
use crate::storage::NONE;
use crate::transport::{
    Body, CopyJob, Direction, Leased, Leasing, LinkId, Loan, Reach, Reached, Touch,
};
use crate::wire::{Direct, Role, Verb};
use crate::work::{Effect, Flags, Kind};

/// Leased accesses that go in frames behind others, before one waits for those to end. Without
/// that wait, a stream that began in frames would stay there.
const MOST_FOLLOWERS: u32 = 32;

/// What has become of an access.
pub(super) enum Outcome {
    Done,
    /// The adapter has it.
    Started,
    NoRoom,
    AfterEarlierWork,
    NeedsFrames,
}

/// Offers a lease of the region of `slice`, if it would have covered an access that `needs` these rights.
#[inline(always)]
pub(super) fn offer(channel: &mut Channel<'_, '_>, slice: &Slice, is_atomic: bool, needs: Rights) {
    let table = &channel.link.connection.table;
    if table.lease_rights.contains(needs) && channel.regions.may_lease(slice, table.leasing) {
        make_offer(channel, &{ *slice }, is_atomic, needs);
    }
}

#[cold]
#[inline(never)]
fn make_offer(channel: &mut Channel<'_, '_>, slice: &Slice, is_atomic: bool, needs: Rights) {
    let (link, endpoint) = (&mut channel.link, channel.endpoint);
    let (leasing, region) = (link.connection.table.leasing, channel.regions.leasable(slice));
    let mut uncounted = region.rights;
    for (kind, right) in [(Kind::RemoteRead, Rights::READ), (Kind::RemoteWrite, Rights::WRITE)] {
        if endpoint.counter_for(kind, Flags::empty()) != NONE {
            uncounted -= right;
        }
    }
    let [plain, mut atomic] = endpoint.rights.map(|rights| rights & uncounted);
    // Only a mapping's atomics are atomic with the owner's own, and only on one element.
    if leasing != Leasing::Mapped || (is_atomic && slice.len() > 8) {
        atomic = Rights::empty();
    }
    if ![plain, atomic][usize::from(is_atomic)].contains(needs) {
        return;
    }
    let asked = plain | atomic;
    match link.transport.lease(link.id(), region.number, region.span, asked) {
        Leased::Made(loan, granted) => {
            link.connection.table.lease_rights -= asked - granted;
            let rights = [plain & granted, atomic & granted];
            if !granted.is_empty() {
                channel.regions.note_leased(slice);
                // It is optional, so a full link only means another offer later.
                link.send_direct(&Direct::Lease(Lease { range: region.range, rights, loan }));
            }
        }
        Leased::NotNow => {}
        Leased::Never => channel.regions.never_lease(slice, leasing),
    }
}

/// The rights that an access needs.
#[inline(always)]
pub(crate) fn needs(kind: Kind, atomic: Option<Atomic>) -> Rights {
    match atomic {
        Some(atomic) => atomic.rights(),
        None if kind == Kind::Read => Rights::READ,
        None => Rights::WRITE,
    }
}

/// Whether one instruction covers `len` bytes at `place`.
#[inline(always)]
pub(crate) fn is_word(place: Loan, len: u64, atomic: Option<Atomic>) -> bool {
    matches!(len, 1 | 2 | 4 | 8)
        && place.address & (len - 1) == 0
        && atomic.is_none_or(|it| it.datatype.size() as u64 == len)
}

/// Reads, writes or updates a mapped word, and returns what that fetches. `None` if the lease is void.
#[cfg_attr(not(debug_assertions), inline(always))]
pub(crate) fn touch(
    transport: &mut (impl Reach + ?Sized),
    (link, place, len): (LinkId, Loan, usize),
    kind: Kind,
    atomic: Option<Atomic>,
    inputs: Span,
) -> Option<u64> {
    let operand = inputs.take(len).bits();
    let Some(atomic) = atomic else {
        let touch = if kind == Kind::Read { Touch::Load } else { Touch::Store(operand as u64) };
        return transport.touch(link, place, len, touch);
    };
    let old = if atomic.op == AtomicOp::Sum && atomic.datatype as u8 <= Datatype::U64 as u8 {
        transport.touch(link, place, len, Touch::Add(operand as u64))?
    } else {
        let compare = inputs.skip(len).take(len).bits();
        let mut old = transport.touch(link, place, len, Touch::Load)?;
        while let Some(new) = atomic.apply(old.into(), operand, compare) {
            match transport.touch(link, place, len, Touch::Swap { old, new: new as u64 })? {
                found if found == old => break,
                found => old = found,
            }
        }
        old
    };
    Some(if atomic.fetch { old } else { 0 })
}

/// Makes an access of one range under its lease, if it has one.
pub(super) fn reach(channel: &mut Channel<'_, '_>, index: u32) -> Outcome {
    let whole = match channel.ops.requests.open(index) {
        (request, detail) if request.flags.contains(Flags::STEP) => detail.bulk.step_of.0,
        _ => index,
    };
    let part_of = channel.transfer(whole).total;
    let (link, (request, detail)) = (&mut channel.link, channel.ops.requests.open(index));
    let (&mut Request { kind, flags, .. }, Detail { buffers, transfer, .. }) = (request, &*detail);
    let Task::Access { range, has_one: true, atomic, role } = detail.task else {
        return Outcome::NeedsFrames;
    };
    let Some(lease) = channel.leases.find(link.id, &mut link.connection.leases, range.key) else {
        return Outcome::NeedsFrames;
    };
    let checked = Range { len: if role == Role::End { 0 } else { range.len }, ..range };
    let place = lease.place(&checked, atomic.is_some(), needs(kind, atomic));
    let Some(mut place) = place.filter(|_| !flags.contains(Flags::DATA)) else {
        return Outcome::NeedsFrames;
    };
    let (local, is_mapped) = (buffers.first, link.connection.table.leasing == Leasing::Mapped);
    let is_word = is_mapped && is_word(place, transfer.total, atomic);
    let is_possible = if atomic.is_some() {
        is_word
    } else if transfer.total == 0 {
        // It asks only whether the lease stands, and so that nothing counts. An adapter tells by a read.
        place = lease.loan;
        is_mapped || lease.rights[0].contains(Rights::READ)
    } else {
        local.len() as u64 == transfer.total && local.len() <= link.connection.table.copy_limit
    };
    let order = &mut link.connection.order.bulk;
    if !is_possible {
        return Outcome::NeedsFrames;
    } else if order.unanswered > 0 {
        order.followers += u32::from(order.followers < MOST_FOLLOWERS);
        let waits = order.followers == MOST_FOLLOWERS;
        return if waits { Outcome::AfterEarlierWork } else { Outcome::NeedsFrames };
    }
    order.followers = 0;
    let (len, mut fetched) = (transfer.total, None);
    let reached = if is_word {
        let lists = &channel.ops.lists;
        fetched = with_inputs(lists, detail, kind, |inputs| {
            touch(link.transport, (link.id(), place, len as usize), kind, atomic, inputs)
        });
        fetched.map_or(Reached::Void { has_begun: false }, |_| Reached::Done)
    } else {
        let direction =
            if kind == Kind::Read || len == 0 { Direction::Pull } else { Direction::Push };
        let job = CopyJob { part_of, ..CopyJob::new(direction, local.take(len as usize), place) };
        link.transport.reach(link.id(), &job)
    };
    match reached {
        Reached::Done | Reached::Started => {}
        Reached::NoRoom => return Outcome::NoRoom,
        Reached::NotNow => return Outcome::NeedsFrames,
        Reached::Void { has_begun } => {
            if has_begun {
                (detail.bulk.has_begun, detail.effect) = (true, Effect::MayHave);
            }
            channel.leases.forget(&mut link.connection.leases);
            return Outcome::NeedsFrames;
        }
    }
    if !flags.contains(Flags::STEP) {
        link.connection.meter.outgoing(Verb::of(kind, atomic).into(), len);
    }
    if let (Some(value), Kind::Read | Kind::Fetch) = (fetched, kind) {
        with_span(&value.to_le_bytes()[..len as usize], |bytes| {
            channel.ops.lists.scatter(&detail.buffers, detail.inputs(kind), Body::plain(bytes));
        });
        channel.ops.requests[index].data = value;
    } else if reached == Reached::Started {
        detail.effect = Effect::StillMay;
        channel.enter(index, Stage::Reaching);
        return Outcome::Started;
    }
    note_reached(channel, index);
    Outcome::Done
}

/// Lends `action` the operand and the value to compare, which may lie in several buffers.
fn with_inputs<T>(
    lists: &Lists<'_>,
    detail: &Detail,
    kind: Kind,
    action: impl FnOnce(Span) -> T,
) -> T {
    let (mut bytes, mut at, len) = ([0; 16], 0, detail.inputs(kind) as usize);
    while let count @ 1.. = lists.piece(&detail.buffers, at as u64).read(&mut bytes[at..len]) {
        at += count;
    }
    with_span(&bytes[..len], action)
}

/// A leased access has moved its bytes.
pub(super) fn note_reached(channel: &mut Channel<'_, '_>, index: u32) {
    let (request, detail) = channel.ops.requests.open(index);
    let len = detail.transfer.total as usize;
    if request.kind == Kind::Read && len <= 16 {
        request.data = detail.buffers.first.take(len).bits() as u64;
    }
    channel.link.connection.meter.copied(len);
}
