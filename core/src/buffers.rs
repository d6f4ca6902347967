//! Lists of buffers, read as one run of bytes.
//!
//! The first buffer lives with its operation or region. Only the rest take a slot here.

use crate::error::{Error, Limit};
use crate::key::Range;
use crate::limits::MAX_BUFFERS;
use crate::memory::Span;
use crate::storage::{Arena, Freestack, NONE};
use crate::transport::Body;

/// An atomic has three lists in one, and an inject puts its copy before them.
pub(crate) type Spans = heapless::Vec<Span, { 3 * MAX_BUFFERS + 1 }>;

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
}

struct Rest {
    spans: heapless::Vec<Span, MAX_BUFFERS>,
    ranges: heapless::Vec<Range, MAX_BUFFERS>,
    more: u32,
}

pub(crate) struct Lists<'s>(Freestack<'s, Rest>);

/// The length of `spans` laid end to end.
#[inline]
pub(crate) fn total_len(spans: &[Span]) -> Result<usize, Error> {
    let total = spans.iter().try_fold(0usize, |total, span| total.checked_add(span.len()));
    total.ok_or(Error::Exceeds(Limit::TotalBytes))
}

impl<'s> Lists<'s> {
    pub(crate) const fn room(lists: u32) -> u64 {
        Freestack::<Rest>::room(lists)
    }

    pub(crate) fn new(arena: &mut Arena<'s>, lists: u32) -> Self {
        Self(Freestack::new(arena, lists))
    }

    pub(crate) fn used(&self) -> u32 {
        self.0.count()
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
            let Some(list) = self.0.insert(Rest { spans, ranges, more }) else {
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
            let more = self.0[buffers.rest].more;
            self.0.release(core::mem::replace(&mut buffers.rest, more));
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
        while let Some(rest) = self.0.get_mut(list) {
            rest.spans.iter_mut().for_each(&mut shorten);
            list = rest.more;
        }
    }

    /// The ranges that were stored with `buffers`.
    pub(crate) fn ranges(&self, buffers: &Buffers) -> &[Range] {
        self.0.live(buffers.rest).map_or(&[], |rest| &rest.ranges)
    }

    fn rest(&self, list: u32) -> impl Iterator<Item = Span> {
        core::iter::successors(self.0.live(list), |rest| self.0.live(rest.more))
            .flat_map(|rest| rest.spans.iter().copied())
    }

    #[inline]
    pub(crate) fn len(&self, buffers: &Buffers) -> u64 {
        match buffers.rest {
            NONE => buffers.first.len() as u64,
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
