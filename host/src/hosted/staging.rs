//! Copies of buffers that the card cannot reach, or that the program wants back at once.

use std::ops::Range;
use std::sync::Arc;

use selvedge_core::Span;
use selvedge_core::hosted::Area;

use super::space::{Piece, Space};
use crate::ErrorKind;

/// A copy lies as its buffer does within so many bytes, since atomics and DMA mind alignment.
const LINE: usize = 64;

/// The copies of one list of buffers: each with its buffer, and that buffer's place in the list's bytes.
#[derive(Default)]
pub(super) struct Staged(Vec<(Span, usize, Span, Piece)>);

impl Staged {
    /// Gives `each` the place where the card finds each buffer. The first `inputs` bytes are there
    /// already, and if they `are_borrowed`, are not needed again.
    pub(super) fn new(
        space: &Arc<Space>,
        buffers: &[Span],
        (inputs, are_borrowed): (usize, bool),
        mut each: impl FnMut(Area),
    ) -> Result<Self, ErrorKind> {
        let (mut this, mut at) = (Self::default(), 0);
        for &buffer in buffers {
            let area = Area::of(buffer, space.window).filter(|_| !are_borrowed || at >= inputs);
            each(area.map_or_else(|| this.copy(space, buffer, at, inputs), Ok)?);
            at += buffer.len();
        }
        Ok(this)
    }

    fn copy(
        &mut self,
        space: &Arc<Space>,
        buffer: Span,
        at: usize,
        inputs: usize,
    ) -> Result<Area, ErrorKind> {
        let skew = buffer.as_ptr().addr() % LINE;
        let piece = space.take(skew + buffer.len(), LINE)?;
        let copy = piece.span.skip(skew);
        copy.copy_from(buffer.take(inputs.saturating_sub(at)));
        self.0.push((buffer, at, copy, piece));
        Ok(Area::of(copy, space.window).expect("a piece is in the window"))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Copies these of the list's bytes back, which the card has written.
    pub(super) fn copy_back(&self, bytes: Range<usize>) {
        for &(buffer, at, copy, _) in &self.0 {
            let [start, end] = [bytes.start, bytes.end].map(|edge| edge.saturating_sub(at));
            buffer.take(end).skip(start).copy_from(copy.skip(start));
        }
    }
}
