//! Frames on a stream: a 32-bit little-endian length, the header, and the body. The length's top
//! bit marks a segment, which the reader may hand on in pieces.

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

impl Head {
    #[inline]
    pub(super) fn emit(self) -> [u8; HEAD_BYTES] {
        let word = self.len as u32 | if self.is_segment { SEGMENT } else { 0 };
        let mut bytes = [0; HEAD_BYTES];
        bytes[..4].copy_from_slice(&word.to_le_bytes());
        bytes[4..].copy_from_slice(&self.header.to_bytes());
        bytes
    }

    /// Fails with the length, if no frame can have it.
    #[inline]
    pub(super) fn parse(bytes: &[u8; HEAD_BYTES]) -> Result<Self, usize> {
        let [a, b, c, d, header @ ..] = bytes;
        let word = u32::from_le_bytes([*a, *b, *c, *d]);
        let (len, is_segment) = ((word & !SEGMENT) as usize, word & SEGMENT != 0);
        let allowed = if is_segment { 1..=SEGMENT_LIMIT } else { 0..=FRAME_LIMIT };
        let head = Self { header: Header::from_bytes(header), len, is_segment };
        if allowed.contains(&len) { Ok(head) } else { Err(len) }
    }
}
