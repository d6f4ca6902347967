//! What a record's body holds: frames, each a 32-bit little-endian length, the header and the
//! body; or IP addresses, 16 bytes each.

use std::net::{IpAddr, Ipv6Addr};

use selvedge_core::Span;
use selvedge_core::transport::{HEADER_BYTES, Header};

use super::pool::PIECE;
use crate::net::MOST_PATHS;

pub(super) const HEAD_BYTES: usize = 4 + HEADER_BYTES;
/// The longest body of a frame that is no segment. Half a piece, so that one always fits behind a
/// good run of others.
pub(super) const FRAME_LIMIT: usize = PIECE / 2;

/// Writes what precedes a body of `len` bytes at the start of `room`, and returns the body's place.
/// It goes word by word: a copy of the whole would straddle the words and stall their loads.
#[inline(always)]
pub(super) fn emit_frame(room: &mut [u8], header: Header, len: usize) -> Span {
    let (head, body) = room[..HEAD_BYTES + len].split_at_mut(HEAD_BYTES);
    head[..4].copy_from_slice(&(len as u32).to_le_bytes());
    for (index, word) in header.0.into_iter().enumerate() {
        head[4 + 8 * index..][..8].copy_from_slice(&word.to_le_bytes());
    }
    // SAFETY: the caller fills it before it uses `room` again.
    unsafe { Span::new(body.as_mut_ptr(), len) }
}

/// Takes a frame from the front of `frames`, unless it would pass the end.
#[inline(always)]
pub(super) fn parse_frame(frames: &mut Span) -> Option<(Header, Span)> {
    let (len, rest) = (u32::from_le_bytes(field(*frames, 0)) as usize, frames.skip(HEAD_BYTES));
    if frames.len() < HEAD_BYTES || rest.len() < len {
        return None;
    }
    let header = Header([4, 12, 20].map(|at| u64::from_le_bytes(field(*frames, at))));
    *frames = rest.skip(len);
    Some((header, rest.take(len)))
}

#[inline(always)]
fn field<const N: usize>(from: Span, at: usize) -> [u8; N] {
    let mut bytes = [0; N];
    from.skip(at).read(&mut bytes);
    bytes
}

pub(super) fn emit_paths(ips: &[IpAddr]) -> Vec<u8> {
    let mapped = |ip: &IpAddr| match ip {
        IpAddr::V4(ip) => ip.to_ipv6_mapped().octets(),
        IpAddr::V6(ip) => ip.octets(),
    };
    ips.iter().flat_map(mapped).collect()
}

pub(super) fn parse_paths(body: &[u8]) -> Vec<IpAddr> {
    let ips = body.as_chunks().0.iter().take(MOST_PATHS);
    ips.map(|&octets| Ipv6Addr::from(octets).to_canonical()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frame_is_taken_only_if_all_of_it_is_there() {
        let (header, mut room) = (Header([0x0102_0304_0506_0708, u64::MAX, 1 << 63]), [0; 40]);
        emit_frame(&mut room, header, 5).write(b"whole");
        // SAFETY: `room` outlives the span.
        let all = unsafe { Span::new(room.as_mut_ptr(), room.len()) };
        for len in 0..=all.len() {
            let mut frames = all.take(len);
            let parsed = parse_frame(&mut frames).map(|(header, body)| (header, body.len()));
            assert_eq!(parsed, (len >= HEAD_BYTES + 5).then_some((header, 5)));
            assert_eq!(frames.len(), len.checked_sub(HEAD_BYTES + 5).unwrap_or(len));
        }
    }
}
