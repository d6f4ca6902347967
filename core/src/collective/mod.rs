//! Collectives: operations that all the members of a group call together.
//!
//! Members on one host meet on a [`Board`] of shared memory. Each host's first member is its
//! *leader*, and leaders exchange messages. The algorithms are futures, so they need no heap and
//! keep their place between polls. They never touch the engine: they leave their orders in a
//! [`Mail`], and whoever polls them has it [`carry`](Mail::carry) those out.
//!
//! No collective ends on one member before all have begun it. The engine is lent only the group's
//! own scratch memory, so a failure gives the caller's buffers back at once.

mod board;
mod call;
mod group;
mod leaders;
mod local;
mod mail;
mod reduction;
mod roster;
mod runner;

pub use board::Board;
pub use call::{Call, Collective};
pub use group::Group;
pub use mail::{Failure, Mail, Patience};
pub use reduction::{Combine, Element, ReduceOp, Reduction};
pub use roster::Roster;
pub use runner::Runner;
