//! Frames on a stream: a 32-bit little-endian length, the header, and the body. The length's top
//! bit marks a segment, which the reader may hand on in pieces.

use selvedge_core::Span;
use selvedge_core::transport::{HEADER_BYTES, Header};

use super::buffer::Pools;

pub(super) const HEAD_BYTES: usize = 4 + HEADER_BYTES;
/// The longest body of a frame that must be read whole. Half a buffer, so that one always fits
/// behind a good run of others.
pub(super) const FRAME_LIMIT: usize = Pools::SMALL / 2;
pub(super) const SEGMENT_LIMIT: usize = Pools::LARGE;

const SEGMENT: u32 = 1 << 31;

/// What precedes a body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Head {
    pub(super) header: Header,
    pub(super) len: usize,
    pub(super) is_segment: bool,
}

// Both go word by word: a copy of the whole would straddle the words and stall their loads.
impl Head {
    /// Writes the head at the start of `to`.
    #[inline(always)]
    pub(super) fn emit(self, to: Span) {
        assert!(to.len() >= HEAD_BYTES);
        to.write(&(self.len as u32 | if self.is_segment { SEGMENT } else { 0 }).to_le_bytes());
        for (index, word) in self.header.0.into_iter().enumerate() {
            to.skip(4 + 8 * index).write(&word.to_le_bytes());
        }
    }

    /// Reads the head at the start of `from`. Fails with the length, if no frame can have it.
    #[inline(always)]
    pub(super) fn parse(from: Span) -> Result<Option<Self>, usize> {
        if from.len() < HEAD_BYTES {
            return Ok(None);
        }
        let word = u32::from_le_bytes(field(from, 0));
        let (len, is_segment) = ((word & !SEGMENT) as usize, word & SEGMENT != 0);
        let allowed = if is_segment { 1..=SEGMENT_LIMIT } else { 0..=FRAME_LIMIT };
        let word = |at| u64::from_le_bytes(field(from, at));
        let head = Self { header: Header([word(4), word(12), word(20)]), len, is_segment };
        if allowed.contains(&len) { Ok(Some(head)) } else { Err(len) }
    }
}

#[inline(always)]
fn field<const N: usize>(from: Span, at: usize) -> [u8; N] {
    let mut bytes = [0; N];
    from.skip(at).read(&mut bytes);
    bytes
}
