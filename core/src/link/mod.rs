//! Pieces that several transports share. They stand beside the engine and know nothing of it.

pub mod connector;
pub mod datagram;
pub mod handshake;
mod pair;
pub mod ring;
pub mod seal;
pub mod session;
pub mod window;

pub use pair::Pair;

/// Whether counter `a` is behind counter `b`. Both wrap.
#[inline]
pub(crate) fn precedes(a: u32, b: u32) -> bool {
    (a.wrapping_sub(b) as i32) < 0
}
