//! A schedule, and the check that the card makes before it runs one.

use core::fmt;

use heapless::Vec;

use crate::address::Address;
use crate::atomic::{ATOMIC_BYTES, Atomic, AtomicOp, Datatype};
use crate::key::Key;

/// The most peers that a schedule names.
pub const MAX_MEMBERS: usize = 16;
/// The most regions in a schedule.
pub const MAX_REGIONS: usize = 8;
/// The most counters in a schedule.
pub const MAX_COUNTERS: usize = 16;
/// The most steps in a schedule.
pub const MAX_STEPS: usize = 64;
/// The tag of requests to a card's [`Service`](super::Service).
pub const REQUEST_TAG: u64 = u64::from_le_bytes(*b"offload!");

/// A peer that a schedule's steps deal with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Member(pub(super) u8);

/// A counter on the card. It starts at zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Counter(pub(super) u8);

/// A region on the card. Peers that know its key may read and write it, by offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Region(pub(super) u8);

impl Region {
    /// Its `len` bytes at `offset`.
    pub const fn slice(self, offset: u32, len: u32) -> Slice {
        Slice { region: self, offset, len }
    }
}

/// Bytes of a region on the card.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slice {
    pub(super) region: Region,
    pub(super) offset: u32,
    pub(super) len: u32,
}

/// What a step does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Task {
    /// Sends the slice to the member, with this tag.
    Send(Slice, Member, u64),
    /// Receives the member's message with this tag into the slice.
    Receive(Slice, Member, u64),
    /// Writes the slice into the member's region, at this address.
    Write(Slice, Member, Key, u64),
    /// Reads the member's region, from this address, into the slice.
    Read(Slice, Member, Key, u64),
    /// Applies an atomic to the member's region at this address, with the slice as operands.
    Atomic(Slice, Member, Key, u64, AtomicOp, Datatype),
    /// Copies the first slice to the second, which is as long.
    Copy(Slice, Slice),
    /// Fills the slice with this word, over and over.
    Fill(Slice, u64),
    /// Adds to a counter.
    Add(Counter, u64),
}

/// A task, and when to do it. Make it with [`Step::new`] and set the fields that apply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Step {
    /// What to do.
    pub task: Task,
    /// The counter to wait for.
    pub after: Counter,
    /// The count at which it starts. Zero starts it as soon as it is loaded.
    pub threshold: u64,
    /// If not zero, it runs again at each further so many, one run after another.
    pub every: u64,
    /// A counter to raise each time that it has succeeded.
    pub then: Option<Counter>,
}

impl Step {
    /// A step that runs once, when `after` reaches `threshold`.
    pub const fn new(task: Task, after: Counter, threshold: u64) -> Self {
        Self { task, after, threshold, every: 0, then: None }
    }

    /// A step that runs whenever `after` reaches a multiple of `count`.
    pub const fn every(task: Task, after: Counter, count: u64) -> Self {
        Self { task, after, threshold: count, every: count, then: None }
    }

    /// The same step, raising `counter` when it has succeeded.
    pub const fn then(self, counter: Counter) -> Self {
        Self { then: Some(counter), ..self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Layout {
    pub(super) len: u32,
    pub(super) fill: u64,
    pub(super) counter: Option<Counter>,
}

/// Work for a card to do alone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Schedule {
    pub(super) notice: u64,
    pub(super) counters: u8,
    pub(super) members: Vec<Address, MAX_MEMBERS>,
    pub(super) regions: Vec<Layout, MAX_REGIONS>,
    pub(super) steps: Vec<Step, MAX_STEPS>,
}

fn append<T, const N: usize>(list: &mut Vec<T, N>, item: T) -> Result<u8, Refusal> {
    list.push(item).map(|()| list.len() as u8 - 1).map_err(|_| Refusal::TooLong)
}

impl Schedule {
    /// An empty schedule. When it stops, each member that is connected to the card gets an empty
    /// message with the tag `notice`, whose remote data is a [`Stop`](super::Stop).
    pub const fn new(notice: u64) -> Self {
        Self { notice, counters: 0, members: Vec::new(), regions: Vec::new(), steps: Vec::new() }
    }

    /// Adds a peer. The card dials it only if a step needs it and it has not called first.
    pub fn member(&mut self, address: &Address) -> Result<Member, Refusal> {
        append(&mut self.members, *address).map(Member)
    }

    /// Adds a counter.
    pub fn counter(&mut self) -> Result<Counter, Refusal> {
        if usize::from(self.counters) == MAX_COUNTERS {
            return Err(Refusal::TooLong);
        }
        self.counters += 1;
        Ok(Counter(self.counters - 1))
    }

    /// Adds a region of `len` bytes, filled with the word `fill`. Each of peers' writes and
    /// atomics into it raises `counter`.
    pub fn region(
        &mut self,
        len: u32,
        fill: u64,
        counter: Option<Counter>,
    ) -> Result<Region, Refusal> {
        append(&mut self.regions, Layout { len, fill, counter }).map(Region)
    }

    /// Adds a step. To order two steps, have the first raise a counter that the second waits for.
    pub fn step(&mut self, step: Step) -> Result<(), Refusal> {
        append(&mut self.steps, step).map(drop)
    }

    pub(super) fn check(&self) -> Result<(), Refusal> {
        let known = |counter: Counter| counter.0 < self.counters;
        if !self.regions.iter().all(|region| region.counter.is_none_or(known)) {
            return Err(Refusal::Malformed);
        }
        for (nth, step) in (0..).zip(&self.steps) {
            let (slices, member) = step.task.operands();
            let added = if let Task::Add(counter, _) = step.task { Some(counter) } else { None };
            if ![Some(step.after), step.then, added].into_iter().flatten().all(known)
                || member.is_some_and(|member| usize::from(member.0) >= self.members.len())
            {
                return Err(Refusal::Unknown(nth));
            }
            for slice in slices.into_iter().flatten() {
                let region = self.regions.get(usize::from(slice.region.0));
                let len = region.ok_or(Refusal::Unknown(nth))?.len;
                if slice.offset.checked_add(slice.len).is_none_or(|end| end > len) {
                    return Err(Refusal::OutOfBounds(nth));
                }
            }
            if !step.task.is_possible() {
                return Err(Refusal::Impossible(nth));
            }
        }
        Ok(())
    }
}

impl Task {
    pub(super) fn operands(&self) -> ([Option<Slice>; 2], Option<Member>) {
        match *self {
            Self::Send(slice, member, ..)
            | Self::Receive(slice, member, ..)
            | Self::Write(slice, member, ..)
            | Self::Read(slice, member, ..)
            | Self::Atomic(slice, member, ..) => ([Some(slice), None], Some(member)),
            Self::Copy(from, to) => ([Some(from), Some(to)], None),
            Self::Fill(slice, _) => ([Some(slice), None], None),
            Self::Add(..) => ([None; 2], None),
        }
    }

    fn is_possible(&self) -> bool {
        match *self {
            Self::Receive(.., tag) => tag != REQUEST_TAG,
            Self::Copy(from, to) => from.len == to.len,
            Self::Atomic(Slice { len, .. }, .., op, datatype) => {
                Atomic { op, datatype, fetch: false }.is_supported()
                    && len as usize <= ATOMIC_BYTES
                    && (len as usize).is_multiple_of(datatype.size())
            }
            _ => true,
        }
    }
}

/// Why a schedule was refused. Steps are numbered from zero, in the order that they were added.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Refusal {
    /// The bytes are not a request of this version.
    Malformed,
    /// It has too many members, regions, counters or steps.
    TooLong,
    /// Its regions need more memory than the card gives to one schedule.
    TooLarge,
    /// The card is at one of its limits for now.
    NoRoom,
    /// The schedule to unload is not loaded, or is another host's.
    NotLoaded,
    /// This step names a member, region or counter that the schedule lacks.
    Unknown(u8),
    /// This step's slice is not inside its region.
    OutOfBounds(u8),
    /// This step's task cannot be done as it stands.
    Impossible(u8),
    /// A group has too many cards or members.
    TooMany,
    /// A group has no elements, a card with no members, a repeat, or an undefined reduction.
    BadGroup,
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Malformed => f.write_str("it is not an offload request of this version"),
            Self::TooLong => write!(
                f,
                "a schedule holds at most {MAX_MEMBERS} members, {MAX_REGIONS} regions, \
                 {MAX_COUNTERS} counters and {MAX_STEPS} steps"
            ),
            Self::TooMany => {
                f.write_str("a group has at most 32 cards, 32 members on each, and 256 in all")
            }
            Self::BadGroup => f.write_str(
                "a group needs an element, a member on each card, no card or member twice, and a \
                 reduction that its type has",
            ),
            Self::TooLarge => f.write_str("its regions need more memory than the card has"),
            Self::NoRoom => f.write_str("the card is full: unload a schedule and try again"),
            Self::NotLoaded => f.write_str("it has stopped already, or another host loaded it"),
            Self::Unknown(step) => {
                write!(f, "step {step} names a member, region or counter of another schedule")
            }
            Self::OutOfBounds(step) => write!(f, "step {step} reaches outside its region"),
            Self::Impossible(step) => write!(
                f,
                "step {step} copies between unequal slices, receives on the reserved tag, or is \
                 an atomic that fetches, is undefined or does not fit"
            ),
        }
    }
}

impl core::error::Error for Refusal {}
