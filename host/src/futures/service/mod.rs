//! Questions and replies, over an [`AsyncEndpoint`](crate::AsyncEndpoint) that carries no other
//! messages.
//!
//! Neither side posts a receive before it has seen the message. It claims what has arrived, and
//! then receives that one message into a buffer of its length. So a peer that stops in
//! mid-transfer holds nothing that another peer needs.
//!
//! `client` and `server` are what programs hold. `calls` and `questions` are their state machines,
//! which never wait. `driven` shares a machine with the `task` that advances it, and `wire` is the
//! format.

mod calls;
mod client;
mod driven;
mod questions;
mod server;
mod task;
mod wire;

pub use client::Client;
pub use server::{Question, Server};
pub use wire::MAX_CALL_BYTES;
