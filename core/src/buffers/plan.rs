//! The order in which a long access is carried out, as *steps* of one range each.
//!
//! ```text
//! Checking -> Moving -> Marking -> Ending -> Over
//!    `-> Blaming -^
//! ```
//!
//! A phase starts when every step of the one before has succeeded. So no byte moves before the
//! target has allowed all of them, and nothing is counted or reported before all have landed.

use super::chain::{Chains, Cursor};
use crate::error::Error;
use crate::key::Range;
use crate::storage::NONE;
use crate::wire::Role;
use crate::work::Stride;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// One step for each run of ranges with one key, from its lowest byte to its highest.
    Checking,
    /// Such a run was refused, so the ranges are checked one by one, to name the first bad one.
    Blaming,
    Moving,
    /// One step for each region but the first, for its counter.
    Marking,
    Ending,
    Over,
}

#[derive(Clone, Copy)]
pub(crate) struct Step {
    pub(crate) role: Role,
    pub(crate) range: Range,
    /// The place in the list of the range that it starts in.
    pub(crate) piece: u32,
}

pub(crate) enum Next {
    Step(Step),
    /// The steps that are under way must end first.
    Wait,
    /// With the piece that has failed, if one has.
    Over(Result<(), (Error, u32)>),
}

pub(crate) struct Plan {
    ranges: Cursor,
    /// One range of each region but the first, if it is a write.
    marks: Cursor,
    stride: Stride,
    phase: Phase,
    /// The first range that this phase has not come to, and its place.
    cursor: Cursor,
    piece: u32,
    /// What is left of the step in hand.
    step: Option<Step>,
    /// The bytes that steps have been made for.
    pub(crate) offset: u64,
    pub(crate) under_way: u32,
    /// It holds a place under the limit `sends`, so that it can always have one step under way.
    pub(crate) has_spare: bool,
    failure: Option<(Error, u32)>,
}

impl Plan {
    pub(super) fn new(ranges: Cursor, marks: Cursor, stride: Stride) -> Self {
        Self {
            ranges,
            marks,
            stride,
            phase: Phase::Checking,
            cursor: ranges,
            piece: 0,
            step: None,
            offset: 0,
            under_way: 0,
            has_spare: false,
            failure: None,
        }
    }

    pub(super) fn chains(&self) -> [Cursor; 2] {
        [self.ranges, self.marks]
    }

    /// What to do next for an access of `total` bytes. A step stays next until it has [`left`](Self::left).
    pub(super) fn next(&mut self, chains: &Chains<'_, Range>, total: u64) -> Next {
        loop {
            if self.failure.is_none() {
                self.step = self.step.or_else(|| self.take_step(chains, total));
                if let Some(step) = self.step {
                    return Next::Step(step);
                }
            }
            if self.under_way > 0 {
                return Next::Wait;
            }
            let (phase, mut first) = match (self.phase, self.failure) {
                (Phase::Checking, Some((Error::AccessDenied, piece))) => (Phase::Blaming, piece),
                (_, Some(failure)) => return Next::Over(Err(failure)),
                (Phase::Checking | Phase::Blaming, _) => (Phase::Moving, 0),
                (Phase::Moving, _) => (Phase::Marking, 0),
                (Phase::Marking, _) => (Phase::Ending, 0),
                (Phase::Ending | Phase::Over, _) => return Next::Over(Ok(())),
            };
            (self.phase, self.step, self.failure) = (phase, None, None);
            self.cursor = if phase == Phase::Marking { self.marks } else { self.ranges };
            self.piece = 0;
            while first > 0 && self.take_range(chains, |_| true).is_some() {
                first -= 1;
            }
        }
    }

    /// The step has left, with `len` of its bytes if it moves any.
    pub(crate) fn left(&mut self, len: u64) {
        self.offset += len;
        self.step = self.step.filter(|it| it.role == Role::Piece && len < it.range.len);
        if let Some(Step { range, .. }) = &mut self.step {
            (range.address, range.len) = (range.address.wrapping_add(len), range.len - len);
        }
    }

    /// Steps end in any order, and the one that is first in the list is blamed.
    pub(crate) fn fail(&mut self, error: Error, piece: u32) {
        self.failure = self.failure.filter(|&(_, first)| first <= piece).or(Some((error, piece)));
    }

    fn take_range(
        &mut self,
        chains: &Chains<'_, Range>,
        is_wanted: impl FnOnce(&Range) -> bool,
    ) -> Option<Range> {
        let (range, after) = chains.get(self.cursor).filter(|(range, _)| is_wanted(range))?;
        (self.cursor, self.piece) = (after, self.piece + 1);
        Some(range)
    }

    fn take_step(&mut self, chains: &Chains<'_, Range>, total: u64) -> Option<Step> {
        if self.phase == Phase::Moving && !self.stride.is_none() {
            let (whole, _) = chains.get(self.ranges).filter(|_| self.offset < total)?;
            let (start, len) = self.stride.run_at(self.offset, total);
            let range = Range { address: whole.address.wrapping_add(start), len, ..whole };
            return Some(Step { role: Role::Piece, range, piece: 0 });
        }
        while self.phase == Phase::Moving && self.take_range(chains, |it| it.len == 0).is_some() {}
        let mut piece = self.piece;
        let mut range = self.take_range(chains, |_| true)?;
        let role = match self.phase {
            Phase::Checking => {
                let is_alike = |run: Range| {
                    move |it: &Range| it.key == run.key && run.end().and(it.end()).is_some()
                };
                while let Some(next) = self.take_range(chains, is_alike(range)) {
                    let end = (range.address + range.len).max(next.address + next.len);
                    range.address = range.address.min(next.address);
                    range.len = end - range.address;
                }
                Role::Check
            }
            Phase::Blaming => Role::Check,
            Phase::Moving => {
                let follows = |run: Range| {
                    move |it: &Range| it.key == run.key && run.end() == Some(it.address)
                };
                while let Some(next) = self.take_range(chains, follows(range)) {
                    range.len += next.len;
                }
                Role::Piece
            }
            Phase::Marking => {
                // The marks are not the list, so none of them has a place in it.
                (range.len, piece) = (0, NONE);
                Role::Mark
            }
            Phase::Ending | Phase::Over => {
                (self.phase, self.cursor, range.len) = (Phase::Over, Cursor::END, total);
                Role::End
            }
        };
        Some(Step { role, range, piece })
    }
}
