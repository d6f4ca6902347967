//! Requests before they complete: gathered into chains, inline where they fit, and rarely signalled.
//!
//! A queue pair completes its requests in order, so one completion settles all before it.

use std::collections::VecDeque;
use std::ptr;

use selvedge_core::Span;

use super::inbox::BUFFER_BYTES;
use crate::ibv::abi::*;
use crate::ibv::{Buffer, Device, Error, MAX_INLINE};
use crate::srq::Piece;

/// The requests that a queue pair holds.
pub(super) const SEND_DEPTH: u32 = 128;
/// Frames leave room for a copy and for the markers that close and drain.
const FRAME_DEPTH: u32 = SEND_DEPTH - 4;
/// A post asks for a completion once this many requests have gone without one.
const SIGNAL_EVERY: u32 = 32;
/// The most requests in one post.
const CHAIN: usize = 16;
/// Beyond these, each link is sure of one buffer, so stalled peers cannot stop the others.
const SHARED_BUFFERS: usize = 112;
const BUFFERS_PER_LINK: usize = 64;
const BUFFER_GROWTH: usize = 16;

/// A queue pair's requests, counted as they are posted.
pub(super) struct SendQueue {
    posted: u32,
    signalled: u32,
    completed: u32,
    /// Each with the count at which it is free.
    buffers: VecDeque<(u32, Buffer)>,
    /// Whether the engine waits to hear that there is room.
    pub refused: bool,
}

impl SendQueue {
    pub fn new() -> Self {
        let buffers = VecDeque::with_capacity(BUFFERS_PER_LINK);
        Self { posted: 0, signalled: 0, completed: 0, buffers, refused: false }
    }

    /// Whether the request that was posted at `count` has completed.
    pub fn has_passed(&self, count: u32) -> bool {
        self.completed.wrapping_sub(count) as i32 >= 0
    }

    /// Whether it takes another frame.
    #[inline]
    pub fn has_room(&self) -> bool {
        self.outstanding() < FRAME_DEPTH
    }

    #[inline]
    pub fn outstanding(&self) -> u32 {
        self.posted.wrapping_sub(self.completed)
    }
}

struct Entry {
    request: ibv_send_wr,
    piece: Piece,
    inline: [u8; MAX_INLINE],
}

/// The send buffers, and one connection's requests that wait to be posted in one call.
pub(super) struct Outbox {
    chain: Box<[Entry; CHAIN]>,
    chained: usize,
    connection: u32,
    /// Whether something waits for the chain's completion.
    awaited: bool,
    free: Vec<Buffer>,
    shared_free: usize,
    buffers: usize,
}

// SAFETY: the chain's pointers lead only to memory that the transport owns or has been lent.
unsafe impl Send for Outbox {}

impl Outbox {
    pub fn new(device: &Device) -> Result<Self, Error> {
        let entry = |_| Entry {
            request: Default::default(),
            piece: Piece::default(),
            inline: [0; MAX_INLINE],
        };
        let buffers = SHARED_BUFFERS + BUFFER_GROWTH;
        Ok(Self {
            chain: Box::new(std::array::from_fn(entry)),
            chained: 0,
            connection: 0,
            awaited: false,
            free: device.buffers(buffers, BUFFER_BYTES)?,
            shared_free: SHARED_BUFFERS,
            buffers,
        })
    }

    /// Makes sure of a buffer for each of `connections`.
    pub fn reserve(&mut self, device: &Device, connections: usize) -> Result<(), Error> {
        if self.buffers < SHARED_BUFFERS + connections {
            let more = device.buffers(BUFFER_GROWTH, BUFFER_BYTES)?;
            self.buffers += more.len();
            self.free.reserve(self.buffers - self.free.len());
            self.free.extend(more);
        }
        Ok(())
    }

    #[cfg(feature = "rig")]
    pub fn buffers_in_use(&self) -> usize {
        self.buffers - self.free.len()
    }

    #[inline]
    pub fn is_holding(&self) -> bool {
        self.chained > 0
    }

    /// The connection whose requests wait in the chain.
    #[inline]
    pub fn holder(&self) -> Option<u32> {
        self.is_holding().then_some(self.connection)
    }

    /// Whether the chain takes another request of this connection's.
    #[inline]
    pub fn can_add(&self, connection: u32) -> bool {
        self.connection == connection && self.chained < CHAIN
    }

    /// Gives the chain, which has been posted, to a connection.
    #[inline]
    pub fn begin(&mut self, connection: u32) {
        self.connection = connection;
    }

    /// Where the next request's `len` bytes go, with their local key and the request's flags.
    #[inline]
    pub fn place(
        &mut self,
        sends: &mut SendQueue,
        len: usize,
        inline_limit: usize,
    ) -> Option<(Span, u32, u32)> {
        if len <= inline_limit.min(MAX_INLINE) {
            // SAFETY: the entry stays in its box, untouched until the chain is posted.
            let span = unsafe { Span::new(self.chain[self.chained].inline.as_mut_ptr(), len) };
            return Some((span, 0, IBV_SEND_INLINE));
        }
        let buffer = self.take_buffer(sends)?;
        let place = (buffer.span().take(len), buffer.local_key(), 0);
        sends.buffers.push_back((sends.posted.wrapping_add(1), buffer));
        self.awaited = true;
        Some(place)
    }

    /// Asks for the completion of the request just appended, and returns its count.
    pub fn await_last(&mut self, sends: &SendQueue) -> u32 {
        self.awaited = true;
        sends.posted
    }

    /// Links the requests and returns the first, to be posted before the next is appended.
    #[inline]
    pub fn take_chain(&mut self, sends: &mut SendQueue) -> *mut ibv_send_wr {
        let chain = &mut self.chain[..std::mem::take(&mut self.chained)];
        let is_due = std::mem::take(&mut self.awaited)
            || sends.posted.wrapping_sub(sends.signalled) >= SIGNAL_EVERY;
        if let Some(last) = chain.last_mut().filter(|_| is_due) {
            last.request.send_flags |= IBV_SEND_SIGNALED;
            sends.signalled = sends.posted;
        }
        let mut next = ptr::null_mut();
        for Entry { request, piece, .. } in chain.iter_mut().rev() {
            (request.next, request.sg_list) = (next, piece);
            next = request;
        }
        next
    }

    /// Takes back what a destroyed queue pair had.
    pub fn forget(&mut self, connection: u32, sends: &mut SendQueue) {
        if self.connection == connection {
            self.chained = 0;
        }
        self.settle(sends, sends.posted);
    }

    fn take_buffer(&mut self, sends: &SendQueue) -> Option<Buffer> {
        match sends.buffers.len() {
            0 => {}
            BUFFERS_PER_LINK.. => return None,
            _ => self.shared_free = self.shared_free.checked_sub(1)?,
        }
        self.free.pop()
    }

    pub fn settle(&mut self, sends: &mut SendQueue, count: u32) {
        sends.completed = count;
        while sends.buffers.front().is_some_and(|&(count, _)| sends.has_passed(count)) {
            self.free.extend(sends.buffers.pop_front().map(|(_, buffer)| buffer));
            self.shared_free += usize::from(!sends.buffers.is_empty());
        }
    }

    /// Ends the chain with a request for `piece`, and returns the request.
    #[inline]
    pub fn append(&mut self, sends: &mut SendQueue, opcode: u32, piece: Piece) -> &mut ibv_send_wr {
        sends.posted = sends.posted.wrapping_add(1);
        let Entry { request, piece: place, .. } = &mut self.chain[self.chained];
        self.chained += 1;
        *place = piece;
        request.wr_id = u64::from(self.connection) << 32 | u64::from(sends.posted);
        (request.opcode, request.send_flags) = (opcode, 0);
        request.num_sge = (piece.length > 0).into();
        request
    }
}
