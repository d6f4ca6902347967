//! The Selvedge protocol engine. It has no heap, no clock and no I/O: the caller hands in
//! storage, the time and a [`Transport`](transport::Transport).
#![cfg_attr(not(test), no_std)]

pub mod address;
mod error;
pub mod link;
mod memory;
pub mod transport;

pub use address::Address;
pub use error::{Error, Limit, Loss, Misuse, Object};
pub use memory::Span;
