//! Groups and their collectives.

use core::any::Any;
use core::ffi::c_void;
use core::mem::MaybeUninit;

use selvedge_core::collective::{Call, Collective, Failure, Runner};
use selvedge_core::{Domain, Error, Limit, Object, PeerId};

use crate::card::{Part, SelvedgeCard};
use crate::codes::{Fault, status};
use crate::completion::{SELVEDGE_EFFECT_MAY_HAVE, SELVEDGE_KIND_COLLECTIVE, SelvedgeCompletion};
use crate::limits::SelvedgeLimits;
use crate::links::Links;
use crate::numbers::{SELVEDGE_U8, element, reduction};
use crate::storage::{SelvedgeBuffer, array, room_for, total};

/// The place of one group after another.
struct Seat {
    runner: Runner<'static>,
    /// The handle of its open group, or zero.
    handle: u64,
    /// The context of its last collective, and that one's outcome until it is read.
    context: u64,
    outcome: Option<Result<(), Failure>>,
}

struct Groups {
    seats: &'static mut [Seat],
    /// The last handle. None is used twice.
    opened: u64,
}

pub(crate) fn storage_bytes(limits: &SelvedgeLimits) -> usize {
    let (groups, each) = (limits.groups.into(), Runner::storage_bytes(limits.members.into()));
    total(&[room_for::<Groups>(1), room_for::<Seat>(groups), each.saturating_mul(groups)])
}

impl Part for Groups {
    fn poll(&mut self, domain: &mut Domain<'_>, links: &mut Links, now: u64) -> u64 {
        let mut until = u64::MAX;
        for seat in &mut *self.seats {
            let (has_worked, outcome) = seat.runner.poll(domain, links);
            (seat.outcome, until) =
                (outcome.or(seat.outcome), if has_worked { now } else { until });
        }
        until
    }

    fn next_completion(&mut self) -> Option<SelvedgeCompletion> {
        let (outcome, context) =
            self.seats.iter_mut().find_map(|seat| Some((seat.outcome.take()?, seat.context)))?;
        let mut done =
            SelvedgeCompletion { context, kind: SELVEDGE_KIND_COLLECTIVE, ..Default::default() };
        if let Err(Failure { member, cause, .. }) = outcome {
            (done.status, done.data) = (Fault::from(cause).report(), member.into());
            done.effect = SELVEDGE_EFFECT_MAY_HAVE;
        }
        Some(done)
    }
}

fn groups_in<'a>(part: &'a mut Option<&'static mut dyn Part>) -> Option<&'a mut Groups> {
    (part.as_deref_mut()? as &mut dyn Any).downcast_mut()
}

fn seat_of(card: &mut SelvedgeCard, group: u64) -> Result<&mut Seat, Error> {
    let groups = groups_in(&mut card.groups).filter(|_| group != 0);
    let seat = groups.and_then(|it| it.seats.iter_mut().find(|seat| seat.handle == group));
    seat.ok_or(Error::StaleHandle(Object::Group))
}

/// Opens a group in which this card is member `rank`, without waiting for the others. They are
/// firmware or hosted endpoints too. They give the same `id`, which no open or failed group of
/// theirs has, and list the `size` members in the same order. The entry at `rank` is not used.
///
/// Members call the same collectives in the same order, one at a time. Each ends in a completion
/// that has its `context`. `count` is in elements: those of one block in an allgather, a
/// reduce-scatter or an all-to-all, and otherwise of the whole array. With a null `input`, a
/// collective works in place: `output` is the whole array, in which a member's own block is its
/// input to an allgather, or its result of a reduce-scatter.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_open_group(
    card: &mut SelvedgeCard,
    id: u32,
    rank: u32,
    members: *const u64,
    size: u32,
    group: &mut MaybeUninit<u64>,
) -> i32 {
    if card.groups.is_none() {
        let each = Runner::storage_bytes(card.limits.members.into());
        let seats = card.storage.fill(card.limits.groups.into(), |storage| Seat {
            runner: Runner::new(storage.take(each)),
            handle: 0,
            context: 0,
            outcome: None,
        });
        card.groups = Some(card.storage.place(Groups { seats, opened: 0 }));
    }
    status(|| {
        let Some(Groups { seats, opened }) = groups_in(&mut card.groups) else { unreachable!() };
        let may_pass = seats.iter().any(|seat| seat.handle == 0);
        let seat = seats.iter_mut().find(|it| it.runner.is_vacant() && it.outcome.is_none());
        let seat =
            seat.ok_or(if may_pass { Error::TryAgain } else { Error::Exceeds }(Limit::Groups))?;
        if size > card.limits.members.into() {
            return Err(Error::Exceeds(Limit::Members).into());
        }
        // SAFETY: the caller has that many.
        let peers =
            unsafe { array(members, size as usize) }.iter().map(|&it| PeerId::from_bits(it));
        seat.runner.open(&mut card.domain, (card.endpoint, id), rank, peers)?;
        *opened += 1;
        seat.handle = *group.write(*opened);
        Ok(())
    })
}

/// Fails a group on every member, in its collective under way or else in the next.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_cancel_group(card: &mut SelvedgeCard, group: u64) -> i32 {
    status(|| Ok(seat_of(card, group).map(|seat| seat.runner.cancel())?))
}

/// Frees a group, and cancels it if it has a collective under way.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_close_group(card: &mut SelvedgeCard, group: u64) -> i32 {
    status(|| {
        let seat = seat_of(card, group)?;
        seat.runner.close();
        seat.handle = 0;
        Ok(())
    })
}

/// A collective's input, output, count and type.
type Arrays = (*const c_void, *mut c_void, usize, u8);

/// # Safety
/// The arrays must be as long as the header says, and stay valid until the completion.
unsafe fn start(
    card: &mut SelvedgeCard,
    group: u64,
    what: Result<Collective, Fault>,
    (input, output, count, number): Arrays,
    context: u64,
) -> i32 {
    status(|| {
        let (seat, what, element) = (seat_of(card, group)?, what?, element(number)?);
        if seat.outcome.is_some() {
            return Err(Error::Busy(Object::Group).into());
        }
        seat.runner.start(|place @ [_, size]| {
            let too_long = Error::Exceeds(Limit::TotalBytes);
            let block = count.checked_mul(element.size()).ok_or(too_long)?;
            let whole = || block.checked_mul(size as usize).ok_or(too_long);
            let (given, taken) = match what {
                Collective::Allgather => (block, whole()?),
                Collective::ReduceScatter(_) if !input.is_null() => (whole()?, block),
                Collective::ReduceScatter(_) | Collective::AllToAll => (whole()?, whole()?),
                _ => (block, block),
            };
            // SAFETY: the caller's promise.
            let span = |bytes, len| unsafe { SelvedgeBuffer { bytes, len }.span() };
            let input = (!input.is_null()).then(|| span(input.cast_mut(), given));
            if output.is_null() && input.is_none() && taken > 0 {
                return Err(Error::Invalid(selvedge_core::Misuse::Arrays));
            }
            let output = span(output, if output.is_null() { 0 } else { taken });
            Call::new(what, element, input, output, place)
        })?;
        seat.context = context;
        Ok(())
    })
}

/// Ends once every member has called it.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_barrier(card: &mut SelvedgeCard, group: u64, context: u64) -> i32 {
    let none = (core::ptr::null(), core::ptr::null_mut(), 0, SELVEDGE_U8);
    // SAFETY: there are no arrays.
    unsafe { start(card, group, Ok(Collective::Barrier), none, context) }
}

/// Gives everybody the array of member `root`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_broadcast(
    card: &mut SelvedgeCard,
    group: u64,
    array: *mut c_void,
    count: usize,
    r#type: u8,
    root: u32,
    context: u64,
) -> i32 {
    let arrays = (core::ptr::null(), array, count, r#type);
    // SAFETY: the caller vouches for the array.
    unsafe { start(card, group, Ok(Collective::Broadcast(root)), arrays, context) }
}

/// Gives member `root` the combination of everybody's arrays. The others' `output` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_reduce(
    card: &mut SelvedgeCard,
    group: u64,
    input: *const c_void,
    output: *mut c_void,
    count: usize,
    r#type: u8,
    op: u8,
    root: u32,
    context: u64,
) -> i32 {
    let what = reduction(op).map(|op| Collective::Reduce(op, root));
    // SAFETY: the caller vouches for the arrays.
    unsafe { start(card, group, what, (input, output, count, r#type), context) }
}

/// Gives everybody the combination of everybody's arrays.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_allreduce(
    card: &mut SelvedgeCard,
    group: u64,
    input: *const c_void,
    output: *mut c_void,
    count: usize,
    r#type: u8,
    op: u8,
    context: u64,
) -> i32 {
    let what = reduction(op).map(Collective::Allreduce);
    // SAFETY: the caller vouches for the arrays.
    unsafe { start(card, group, what, (input, output, count, r#type), context) }
}

/// Gives everybody each member's block, in order of rank.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_allgather(
    card: &mut SelvedgeCard,
    group: u64,
    input: *const c_void,
    output: *mut c_void,
    count: usize,
    r#type: u8,
    context: u64,
) -> i32 {
    let what = Ok(Collective::Allgather);
    // SAFETY: the caller vouches for the arrays.
    unsafe { start(card, group, what, (input, output, count, r#type), context) }
}

/// Gives each member its own block of the combination of everybody's arrays.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_reduce_scatter(
    card: &mut SelvedgeCard,
    group: u64,
    input: *const c_void,
    output: *mut c_void,
    count: usize,
    r#type: u8,
    op: u8,
    context: u64,
) -> i32 {
    let what = reduction(op).map(Collective::ReduceScatter);
    // SAFETY: the caller vouches for the arrays.
    unsafe { start(card, group, what, (input, output, count, r#type), context) }
}

/// Makes member i's block j member j's block i.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_all_to_all(
    card: &mut SelvedgeCard,
    group: u64,
    input: *const c_void,
    output: *mut c_void,
    count: usize,
    r#type: u8,
    context: u64,
) -> i32 {
    let what = Ok(Collective::AllToAll);
    // SAFETY: the caller vouches for the arrays.
    unsafe { start(card, group, what, (input, output, count, r#type), context) }
}
