//! Pieces that several transports share. They stand beside the engine and know nothing of it.

pub mod connector;
pub mod datagram;
pub mod handshake;
mod pair;
pub mod ring;
pub mod window;

pub use pair::Pair;
