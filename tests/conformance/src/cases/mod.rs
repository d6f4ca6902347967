//! The cases, by topic. Each names a behaviour, and sizes itself from its agents' limits.

mod accesses;
mod atomics;
mod bad_input;
mod cancelling;
mod connecting;
mod counters;
mod departing;
mod flow;
mod leases;
mod levels;
mod lists;
mod matching;
mod messages;
mod multi_receive;
mod owning;
mod regions;
mod resources;
mod shared_memory;
mod triggers;
mod waiting;

use std::time::Duration;

use selvedge_agent::{Awaited, Command, Done, Verb};
use selvedge_core::{
    Atomic, AtomicOp, Binding, Change, Datatype, Error, Events, Flags, Key, Kind, Limit, Limits,
    Loss, Misuse, Object, PeerId, Range, Registration, Rights, Trigger,
};

use crate::process::{Request, Setup};
use crate::runner::Case;
use crate::scene::Scene;
use crate::side::{Buffer, Side};

pub(crate) const ALL: &[&[Case]] = &[
    messages::CASES,
    matching::CASES,
    multi_receive::CASES,
    levels::CASES,
    cancelling::CASES,
    flow::CASES,
    connecting::CASES,
    departing::CASES,
    counters::CASES,
    triggers::CASES,
    regions::CASES,
    accesses::CASES,
    atomics::CASES,
    lists::CASES,
    leases::CASES,
    bad_input::CASES,
    owning::CASES,
    waiting::CASES,
    resources::CASES,
    shared_memory::CASES,
];

const ADD: Atomic = Atomic { op: AtomicOp::Sum, datatype: Datatype::U64, fetch: false };
const FETCH_ADD: Atomic = Atomic { fetch: true, ..ADD };
const COMPARE_AND_SWAP: Atomic = Atomic { op: AtomicOp::SwapIfEqual, ..FETCH_ADD };

/// A process whose domain has other limits than the default.
fn limited(change: impl FnOnce(&mut Limits)) -> Setup {
    let mut limits = Limits::HOST;
    change(&mut limits);
    Setup { limits: Some(limits), ..Setup::default() }
}

/// Waits until `side` holds a message with this tag as unexpected.
#[track_caller]
fn await_unexpected(scene: &Scene, side: &Side, tag: u64) {
    scene.eventually("the message arrives", || side.peek(tag, false).is_some());
}

/// Polls two paused sides in turn until the first bytes of `source` are in `room`, and not its last.
#[track_caller]
fn run_until_begun(scene: &Scene, sides: [&Side; 2], source: Buffer<'_>, room: Buffer<'_>) {
    let last = room.len() - 16;
    scene.eventually("the transfer begins", || {
        sides.into_iter().for_each(Side::poll);
        room.take(16).difference(source.pattern).is_none()
    });
    let end = room.skip(last).difference(source.pattern.skip(last));
    assert!(end.is_some(), "the transfer is too short to be caught under way");
}

/// A long buffer that is cheap to make: only its ends hold its pattern.
fn long_buffer<'a>(scene: &Scene, side: &'a Side) -> Buffer<'a> {
    let buffer = side.unfilled(scene.long());
    buffer.take(16).fill();
    buffer.skip(buffer.len() - 16).fill();
    buffer
}
