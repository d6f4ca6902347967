//! Lists of buffers, read as one run of bytes.
//!
//! The first buffer lives with its operation or region. Only the rest take a slot here.

use crate::error::{Error, Limit};
use crate::limits::MAX_BUFFERS;
use crate::memory::Span;
use crate::region::Range;
use crate::storage::{Freestack, NONE};

/// An atomic has three lists in one, and an inject puts its copy before them.
pub(crate) type Spans = heapless::Vec<Span, { 3 * MAX_BUFFERS + 1 }>;

#[derive(Default)]
pub(crate) struct Extra {
    spans: heapless::Vec<Span, MAX_BUFFERS>,
    /// All of the operation's ranges, if it does not have exactly one.
    pub(crate) ranges: heapless::Vec<Range, MAX_BUFFERS>,
    more: u32,
}

pub(crate) struct Lists<'s>(pub(crate) Freestack<'s, Extra>);

/// The length of `spans` laid end to end.
pub(crate) fn total_len(spans: &[Span]) -> Result<usize, Error> {
    let total = spans.iter().try_fold(0usize, |total, span| total.checked_add(span.len()));
    total.ok_or(Error::Exceeds(Limit::TotalBytes))
}

impl Lists<'_> {
    /// Stores the buffers after the first, and at most [`MAX_BUFFERS`] ranges.
    pub(crate) fn store(&mut self, rest: &[Span], ranges: &[Range]) -> Result<u32, Error> {
        let mut more = NONE;
        for part in (0..rest.len().div_ceil(MAX_BUFFERS).max(1)).rev() {
            let spans = rest.iter().skip(part * MAX_BUFFERS).take(MAX_BUFFERS).copied().collect();
            let ranges = ranges.iter().take(MAX_BUFFERS).copied().collect();
            let Some(list) = self.0.insert(Extra { spans, ranges, more }) else {
                self.release(more);
                return Err(Error::TryAgain(Limit::Lists));
            };
            more = list;
        }
        Ok(more)
    }

    pub(crate) fn release(&mut self, mut list: u32) {
        while list != NONE {
            let more = self.0[list].more;
            self.0.release(list);
            list = more;
        }
    }

    fn rest(&self, list: u32) -> impl Iterator<Item = Span> {
        let first = self.0.live(list);
        core::iter::successors(first, |extra| self.0.live(extra.more))
            .flat_map(|extra| extra.spans.iter().copied())
    }

    #[inline]
    pub(crate) fn len(&self, first: Span, list: u32) -> u64 {
        match list {
            NONE => first.len() as u64,
            _ => self.rest(list).fold(first.len(), |len, span| len + span.len()) as u64,
        }
    }

    /// The bytes from `offset` to the end of the buffer that holds it; none past the end.
    #[inline]
    pub(crate) fn piece(&self, first: Span, list: u32, offset: u64) -> Span {
        match offset.checked_sub(first.len() as u64) {
            None => first.skip(offset as usize),
            Some(offset) => self.later_piece(list, offset),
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
    pub(crate) fn gather(&self, first: Span, list: u32, len: u64, spans: &mut Spans) {
        let mut at = 0;
        while at < len {
            let piece = self.piece(first, list, at).take(clamp(len - at));
            if piece.is_empty() || spans.push(piece).is_err() {
                return;
            }
            at += piece.len() as u64;
        }
    }

    /// Stores `bytes` at `offset`, as far as there is room.
    pub(crate) fn write(&self, first: Span, list: u32, mut offset: u64, mut bytes: &[u8]) {
        while let written @ 1.. = self.piece(first, list, offset).write(bytes) {
            offset += written as u64;
            bytes = &bytes[written..];
        }
    }
}

/// A 64-bit length as a bound on a span, also on a 32-bit machine.
#[inline(always)]
pub(crate) fn clamp(len: u64) -> usize {
    usize::try_from(len).unwrap_or(usize::MAX)
}
