//! Lists of buffers, read as one run of bytes.
//!
//! The first buffer lives with its operation or region. Only the rest take a slot here. A list
//! that does not fit a few slots is *long*, and is kept whole in `long`.

mod chain;
mod long;
mod plan;

pub(crate) use long::Pieces;
use long::{LongLists, merged};
pub(crate) use plan::{Next, Plan, Step};

use crate::error::{Error, Limit};
use crate::hint::{BULK, Bulk};
use crate::key::Range;
use crate::limits::{Limits, MAX_BUFFERS};
use crate::memory::Span;
use crate::storage::{Arena, Freestack, NONE};
use crate::transport::Body;
use crate::work::Stride;

/// Set in the number of a long list.
const LONG: u32 = 1 << 31;

/// An atomic has three lists in one, and an inject puts its copy before them.
pub(crate) const MOST_GATHERED: usize = 3 * MAX_BUFFERS + 1;
pub(crate) type Spans = heapless::Vec<Span, MOST_GATHERED>;

/// Buffers laid end to end.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Buffers {
    pub(crate) first: Span,
    rest: u32,
}

impl Buffers {
    #[inline(always)]
    pub(crate) const fn one(first: Span) -> Self {
        Self { first, rest: NONE }
    }

    #[inline(always)]
    pub(crate) fn is_long(&self) -> bool {
        BULK && (LONG..NONE).contains(&self.rest)
    }
}

struct Rest {
    spans: heapless::Vec<Span, MAX_BUFFERS>,
    ranges: heapless::Vec<Range, MAX_BUFFERS>,
    more: u32,
}

pub(crate) struct Lists<'s> {
    short: Freestack<'s, Rest>,
    long: Bulk<LongLists<'s>>,
}

/// The length of `spans` laid end to end.
#[inline]
pub(crate) fn total_len(spans: &[Span]) -> Result<usize, Error> {
    let total = spans.iter().try_fold(0usize, |total, span| total.checked_add(span.len()));
    total.ok_or(Error::Exceeds(Limit::TotalBytes))
}

impl<'s> Lists<'s> {
    pub(crate) const fn room(&Limits { lists, pieces, .. }: &Limits) -> u64 {
        let long = if BULK { LongLists::room(Self::long_lists(lists, pieces), pieces) } else { 0 };
        Freestack::<Rest>::room(lists) + long
    }

    const fn long_lists(lists: u32, pieces: u32) -> u32 {
        if lists < pieces { lists } else { pieces }
    }

    pub(crate) fn new(arena: &mut Arena<'s>, &Limits { lists, pieces, .. }: &Limits) -> Self {
        let short = Freestack::new(arena, lists);
        let long = || LongLists::new(arena, Self::long_lists(lists, pieces), pieces);
        Self { short, long: Bulk::new(long) }
    }

    pub(crate) fn used(&self) -> u32 {
        self.short.count() + if BULK { self.long.used() } else { 0 }
    }

    /// Keeps a list of any length. It is long unless merging its neighbours makes it short.
    #[cold]
    pub(crate) fn store_any(&mut self, pieces: &Pieces<'_>) -> Result<Buffers, Error> {
        let few: Spans = merged(pieces.spans).take(MAX_BUFFERS + 1).collect();
        if few.len().max(pieces.ranges.len()) > MAX_BUFFERS || pieces.strides != [Stride::NONE; 2] {
            return Ok(Buffers { first: Span::EMPTY, rest: LONG | self.long.store(pieces)? });
        }
        self.store(&few, if pieces.ranges.len() == 1 { &[] } else { pieces.ranges })
    }

    /// Makes a short list long. Its ranges are those that were stored with it, or else `range`.
    pub(crate) fn lengthen(
        &mut self,
        buffers: &mut Buffers,
        range: Option<Range>,
        writes: bool,
    ) -> Result<(), Error> {
        let spans: Spans = [buffers.first].into_iter().chain(self.rest(buffers.rest)).collect();
        let stored = self.short.live(buffers.rest).map_or(&[][..], |rest| &rest.ranges);
        let ranges = if range.is_some() { range.as_slice() } else { stored };
        let pieces = Pieces { spans: &spans, ranges, strides: [Stride::NONE; 2], writes };
        let long = Buffers { first: Span::EMPTY, rest: LONG | self.long.store(&pieces)? };
        self.release(&mut core::mem::replace(buffers, long));
        Ok(())
    }

    /// How far the access whose long list this is has come.
    pub(crate) fn plan(&mut self, buffers: &Buffers) -> &mut Plan {
        self.long.plan(buffers.rest - LONG).0
    }

    pub(crate) fn next_step(&mut self, buffers: &Buffers, total: u64) -> Next {
        let (plan, ranges) = self.long.plan(buffers.rest - LONG);
        plan.next(ranges, total)
    }

    /// Keeps `spans`, and with them at most [`MAX_BUFFERS`] ranges.
    #[inline]
    pub(crate) fn store(&mut self, spans: &[Span], ranges: &[Range]) -> Result<Buffers, Error> {
        let (&first, rest) = spans.split_first().unwrap_or((&Span::EMPTY, &[]));
        let is_short = rest.is_empty() && ranges.is_empty();
        Ok(Buffers { first, rest: if is_short { NONE } else { self.store_rest(rest, ranges)? } })
    }

    fn store_rest(&mut self, rest: &[Span], ranges: &[Range]) -> Result<u32, Error> {
        let mut more = NONE;
        for part in (0..rest.len().div_ceil(MAX_BUFFERS).max(1)).rev() {
            let spans = rest.chunks(MAX_BUFFERS).nth(part).unwrap_or_default();
            let spans = heapless::Vec::from_slice(spans).unwrap_or_default();
            let ranges = heapless::Vec::from_slice(ranges).unwrap_or_default();
            let Some(list) = self.short.insert(Rest { spans, ranges, more }) else {
                self.release(&mut Buffers { first: Span::EMPTY, rest: more });
                return Err(Error::TryAgain(Limit::Lists));
            };
            more = list;
        }
        Ok(more)
    }

    #[inline]
    pub(crate) fn release(&mut self, buffers: &mut Buffers) {
        while buffers.rest != NONE {
            if buffers.is_long() {
                return self.long.release(core::mem::replace(&mut buffers.rest, NONE) - LONG);
            }
            let more = self.short[buffers.rest].more;
            self.short.release(core::mem::replace(&mut buffers.rest, more));
        }
    }

    /// Leaves of `buffers` only their first `len` bytes.
    pub(crate) fn truncate(&mut self, buffers: &mut Buffers, mut len: usize) {
        let mut shorten = |span: &mut Span| {
            *span = span.take(len);
            len -= span.len();
        };
        shorten(&mut buffers.first);
        let mut list = buffers.rest;
        while let Some(rest) = self.short.get_mut(list) {
            rest.spans.iter_mut().for_each(&mut shorten);
            list = rest.more;
        }
    }

    /// The ranges that were stored with `buffers`.
    pub(crate) fn ranges(&self, buffers: &Buffers) -> &[Range] {
        self.short.live(buffers.rest).map_or(&[], |rest| &rest.ranges)
    }

    fn rest(&self, list: u32) -> impl Iterator<Item = Span> {
        core::iter::successors(self.short.live(list), |rest| self.short.live(rest.more))
            .flat_map(|rest| rest.spans.iter().copied())
    }

    #[inline]
    pub(crate) fn len(&self, buffers: &Buffers) -> u64 {
        match buffers.rest {
            NONE => buffers.first.len() as u64,
            list if buffers.is_long() => self.long.len(list - LONG),
            list => self.rest(list).fold(buffers.first.len(), |len, span| len + span.len()) as u64,
        }
    }

    /// The bytes from `offset` to the end of the buffer that holds it; none past the end.
    #[inline]
    pub(crate) fn piece(&self, buffers: &Buffers, offset: u64) -> Span {
        match offset.checked_sub(buffers.first.len() as u64) {
            None => buffers.first.skip(offset as usize),
            Some(_) if buffers.rest == NONE => Span::EMPTY,
            Some(offset) => self.later_piece(buffers.rest, offset),
        }
    }

    fn later_piece(&self, list: u32, mut offset: u64) -> Span {
        if BULK && list >= LONG {
            return self.long.piece(list - LONG, offset);
        }
        for span in self.rest(list) {
            match offset.checked_sub(span.len() as u64) {
                None => return span.skip(offset as usize),
                Some(rest) => offset = rest,
            }
        }
        Span::EMPTY
    }

    /// Appends the buffers that hold the first `len` bytes to `spans`.
    #[inline]
    pub(crate) fn gather(&self, buffers: &Buffers, len: u64, spans: &mut Spans) {
        let mut at = 0;
        while at < len {
            let piece = self.piece(buffers, at).take(clamp(len - at));
            if piece.is_empty() || spans.push(piece).is_err() {
                return;
            }
            at += piece.len() as u64;
        }
    }

    /// Stores `bytes` at `offset`, as far as there is room.
    pub(crate) fn scatter(&self, buffers: &Buffers, mut offset: u64, mut bytes: Body) {
        while !bytes.span.is_empty()
            && let copied @ 1.. = bytes.copy_to(self.piece(buffers, offset))
        {
            (offset, bytes) = (offset + copied as u64, bytes.skip(copied));
        }
    }
}

/// A 64-bit length as a bound on a span, also on a 32-bit machine.
#[inline(always)]
pub(crate) fn clamp(len: u64) -> usize {
    usize::try_from(len).unwrap_or(usize::MAX)
}
