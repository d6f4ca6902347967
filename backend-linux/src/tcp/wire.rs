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

#[cfg(test)]
mod tests {
    use super::*;

    const HEADER: Header = Header([0x0102_0304_0506_0708, u64::MAX, 1 << 63]);

    /// Parses the first `len` bytes of a head that starts with `word`.
    fn parse(word: u32, len: usize) -> Result<Option<Head>, usize> {
        let mut bytes = [0; HEAD_BYTES];
        bytes[..4].copy_from_slice(&word.to_le_bytes());
        bytes[4..].copy_from_slice(HEADER.0.map(u64::to_le_bytes).as_flattened());
        // SAFETY: `bytes` outlives the call.
        Head::parse(unsafe { Span::new(bytes.as_mut_ptr(), HEAD_BYTES) }.take(len))
    }

    #[test]
    fn only_a_length_that_a_frame_can_have_is_taken() {
        let longer = (SEGMENT_LIMIT + 1..1 << 31).step_by(4099).chain([(1 << 31) - 1]);
        for len in (0..=SEGMENT_LIMIT).chain(longer) {
            let head = |is_segment| Some(Head { header: HEADER, len, is_segment });
            let whole = if len <= FRAME_LIMIT { Ok(head(false)) } else { Err(len) };
            let segment = if len > 0 && len <= SEGMENT_LIMIT { Ok(head(true)) } else { Err(len) };
            assert_eq!(parse(len as u32, HEAD_BYTES), whole);
            assert_eq!(parse(len as u32 | SEGMENT, HEAD_BYTES), segment);
        }
    }

    #[test]
    fn a_cut_head_waits_for_the_rest() {
        for len in 0..HEAD_BYTES {
            assert_eq!([parse(8, len), parse(u32::MAX, len)], [Ok(None); 2]);
        }
    }
}
