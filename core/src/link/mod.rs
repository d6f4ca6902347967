//! Pieces that several transports share. They stand beside the engine and know nothing of it.

pub mod datagram;
pub mod handshake;
pub mod ring;
