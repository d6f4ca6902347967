//! Futures. An operation's buffer belongs to the domain and not to its future, so a future can be
//! dropped or forgotten at any moment.
//!
//! `endpoint` and `operation` are what programs hold. `state` is what they share behind one lock,
//! `ledger` pairs completions with futures, and `driver` makes progress while no task does.
//! `service` builds questions and replies on `endpoint`. `blocking` and `collective` serve bindings.

mod blocking;
mod collective;
mod driver;
mod endpoint;
mod ledger;
mod operation;
mod service;
mod state;

pub use endpoint::AsyncEndpoint;
pub use operation::Operation;
pub use service::{Client, MAX_CALL_BYTES, Question, Server};
