//! The shared memory on which the members of one host meet.
//!
//! They go through *rounds* together. In each, a member writes its bytes, stamps them with the
//! round's number, and waits for everybody else's stamp. Rounds take turns with two sets of room. A
//! member that has stamped a round has finished reading the one before, so the room is free again
//! with no further word. Nothing here is trusted for a length or an address.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicU32, fence};

use crate::memory::Span;

/// Processors fetch lines in pairs, so words with different writers are two lines apart.
const APART: usize = 128;
/// The payload that shares a line with its stamp.
const INLINE: usize = 56;

#[repr(C)]
struct Stamp {
    round: AtomicU32,
    signature: AtomicU32,
}

#[repr(C)]
struct Status {
    /// Somebody may be asleep until this member's next stamp.
    is_awaited: AtomicU32,
    /// One more than the place whose stamp this member sleeps for, or zero.
    sleeps_for: AtomicU32,
    /// Why this member has failed, once the first word is not zero.
    failure: [AtomicU32; 3],
    /// In the first member's alone: some member has failed.
    any_failure: AtomicU32,
}

/// Two stamps and a status.
const HEAD: usize = 3 * APART;

/// Zeroed memory that the members of one host share.
#[derive(Clone, Copy)]
pub struct Board {
    memory: Span,
    members: usize,
    slot: usize,
}

impl Board {
    /// No board, for a member that is alone on its host.
    pub const NONE: Self = Self { memory: Span::EMPTY, members: 0, slot: 0 };

    /// The bytes that `members` need in order to show `slot` bytes each in a round.
    pub const fn bytes(members: usize, slot: usize) -> usize {
        Self::heads(members) + 2 * members * slot
    }

    const fn heads(members: usize) -> usize {
        (members * HEAD).next_multiple_of(4096)
    }

    /// A board in `memory`. Panics unless that starts on 128 bytes and has [`bytes`](Self::bytes),
    /// and `slot` is a multiple of 8 with at least 8 bytes for each member.
    pub fn new(memory: Span, members: usize, slot: usize) -> Self {
        assert!(memory.as_ptr().addr().is_multiple_of(APART), "a board starts on 128 bytes");
        assert!(slot.is_multiple_of(8) && slot >= 8 * members, "a slot holds whole words");
        assert!(memory.len() >= Self::bytes(members, slot), "the board is too small");
        Self { memory, members, slot }
    }

    #[inline(always)]
    pub(super) fn members(&self) -> usize {
        self.members
    }

    /// The most bytes that a member shows in one round.
    #[inline(always)]
    pub(super) fn slot(&self) -> usize {
        self.slot
    }

    #[inline(always)]
    fn head(&self, place: usize, nth: u32) -> *mut u8 {
        assert!(place < self.members);
        self.memory.as_ptr().wrapping_add(place * HEAD + nth as usize * APART)
    }

    #[inline(always)]
    fn stamp(&self, place: usize, round: u32) -> &Stamp {
        // SAFETY: `new` has checked the room and its alignment, and these words are only used so.
        unsafe { &*self.head(place, round & 1).cast::<Stamp>() }
    }

    #[inline(always)]
    fn status(&self, place: usize) -> &Status {
        // SAFETY: as above.
        unsafe { &*self.head(place, 2).cast::<Status>() }
    }

    /// Where a member's `len` bytes of a round are.
    #[inline(always)]
    pub(super) fn bytes_of(&self, place: usize, round: u32, len: usize) -> Span {
        let turn = round as usize & 1;
        let start = match len {
            ..=INLINE => place * HEAD + turn * APART + 8,
            _ => Self::heads(self.members) + (2 * place + turn) * self.slot,
        };
        self.memory.skip(start).take(len)
    }

    #[inline(always)]
    pub(super) fn publish(&self, place: usize, round: u32, signature: u32) {
        let stamp = self.stamp(place, round);
        stamp.signature.store(signature, Relaxed);
        stamp.round.store(round, Release);
    }

    /// The signature of a member's call, once it has stamped the round.
    #[inline(always)]
    pub(super) fn signature(&self, place: usize, round: u32) -> Option<u32> {
        let stamp = self.stamp(place, round);
        (stamp.round.load(Acquire) == round).then(|| stamp.signature.load(Relaxed))
    }

    /// Asks to be woken by `other`. Look at its stamp, and for a failure, once more afterwards.
    pub(super) fn sleep_for(&self, place: usize, other: usize) {
        self.status(place).sleeps_for.store(other as u32 + 1, SeqCst);
        self.status(other).is_awaited.store(1, SeqCst);
        fence(SeqCst);
    }

    pub(super) fn stop_sleeping(&self, place: usize) {
        self.status(place).sleeps_for.store(0, Relaxed);
    }

    /// After a stamp: whether anybody may sleep for it.
    #[inline(always)]
    pub(super) fn take_awaited(&self, place: usize) -> bool {
        let word = &self.status(place).is_awaited;
        fence(SeqCst);
        let is_awaited = word.load(SeqCst) != 0;
        if is_awaited {
            word.store(0, SeqCst);
        }
        is_awaited
    }

    /// Whom a member sleeps for.
    pub(super) fn sleeps_for(&self, place: usize) -> Option<usize> {
        (self.status(place).sleeps_for.load(SeqCst) as usize).checked_sub(1)
    }

    /// Tells the others of a failure. Wake every sleeper afterwards.
    pub(super) fn post_failure(&self, place: usize, words: [u32; 3]) {
        let record = self.status(place).failure.iter().zip(words);
        record.rev().for_each(|(cell, word)| cell.store(word, Release));
        self.status(0).any_failure.store(1, SeqCst);
    }

    pub(super) fn failures(&self) -> impl Iterator<Item = [u32; 3]> {
        let has_any = self.status(0).any_failure.load(SeqCst) != 0;
        let records = (0..if has_any { self.members } else { 0 })
            .map(|place| self.status(place).failure.each_ref().map(|word| word.load(Acquire)));
        records.filter(|words| words[0] != 0)
    }
}
