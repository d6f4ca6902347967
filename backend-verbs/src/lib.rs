//! Selvedge over InfiniBand and RoCE.
//!
//! - [`srq`] is a safe shared receive queue. It needs neither an operating system nor a heap.
//! - `ibv` wraps libibverbs, which is loaded at run time, and puts that queue on a real device.
//! - `Verbs` is the transport that the host library uses.
//!
//! Only the first is there without the `std` feature.
#![cfg_attr(not(any(test, feature = "std")), no_std)]

#[cfg(feature = "std")]
pub mod ibv;
#[cfg(feature = "std")]
mod link;
pub mod srq;

#[cfg(feature = "std")]
pub use link::{Settings, Verbs};
