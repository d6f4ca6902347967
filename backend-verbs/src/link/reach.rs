//! A connection's queue pairs for leased accesses, and the accesses that are under way.
//!
//! A refused key stops the queue pairs at both ends. So accesses have a pair of their own each way,
//! which is made on first use and again after a failure, and the link goes on meanwhile.

use std::collections::VecDeque;
use std::sync::Arc;

use selvedge_core::Span;

use crate::ibv::{Buffer, QueuePair, Registration};

/// The accesses that a connection has under way at most.
pub(super) const REACH_DEPTH: u32 = 64;
/// An access of up to this length is copied through a buffer, which is quicker than registering it.
pub(super) const BOUNCE_BYTES: usize = 4096;
pub(super) const BOUNCE_BUFFERS: usize = 16;

/// What the adapter may touch for one access.
pub(super) enum Local {
    /// A buffer of the transport's, and where a read's bytes go from there.
    Bounced(Buffer, Span),
    Registered(#[expect(dead_code, reason = "it is held until the access ends")] Arc<Registration>),
}

/// The queue pair that makes this side's accesses.
pub(super) struct Outward {
    // First, so that it stops before the memory that it uses is let go.
    pub pair: QueuePair,
    /// The peer has made the other end.
    pub is_connected: bool,
    /// Each with whether it is a read.
    pub under_way: VecDeque<(Local, bool)>,
    pub buffers: Vec<Buffer>,
    /// How many of the oldest accesses must have ended, and by when.
    pub stopping: Option<(usize, u64)>,
}

#[derive(Default)]
pub(super) struct Reach {
    pub outward: Option<Outward>,
    /// The queue pair that serves the peer's accesses.
    pub inward: Option<QueuePair>,
    /// One side could not make its queue pair, so accesses go in frames.
    pub is_refused: bool,
    /// What has come on the socket of a message about those queue pairs.
    pub message: Vec<u8>,
}
