//! Frames on their way out: gathered into chains, inline where they fit, and rarely signalled.
//!
//! A queue pair completes its requests in order, so one completion settles all before it.

use std::collections::VecDeque;
use std::ptr;

use selvedge_core::transport::{Event, HEADER_BYTES, Header, LinkId};
use selvedge_core::{Loss, Span};

use super::connection::{Connection, Stage};
use super::{BUFFER_BYTES, Verbs};
use crate::ibv::abi::*;
use crate::ibv::{Buffer, Device, Error, MAX_INLINE};
use crate::srq::Piece;

/// The requests that a queue pair holds.
pub(super) const SEND_DEPTH: u32 = 128;
/// Frames leave room for a copy and for the markers that close and drain.
const FRAME_DEPTH: u32 = SEND_DEPTH - 4;
const SIGNAL_EVERY: u32 = 32;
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
    refused: bool,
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

    fn outstanding(&self) -> u32 {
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

    fn settle(&mut self, sends: &mut SendQueue, count: u32) {
        sends.completed = count;
        while sends.buffers.front().is_some_and(|&(count, _)| sends.has_passed(count)) {
            self.free.extend(sends.buffers.pop_front().map(|(_, buffer)| buffer));
            self.shared_free += usize::from(!sends.buffers.is_empty());
        }
    }

    /// Ends the chain with a request for `piece`, and returns the request.
    #[inline]
    fn append(&mut self, sends: &mut SendQueue, opcode: u32, piece: Piece) -> &mut ibv_send_wr {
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

impl Verbs {
    /// Adds a frame to the chain, with a body of `len` bytes that `write` puts in place.
    #[inline]
    pub(super) fn chain_frame(
        &mut self,
        link: LinkId,
        header: Header,
        len: usize,
        write: impl FnOnce(Span),
    ) -> bool {
        let Some(number) = self.connections.open(link) else { return false };
        self.start_chain(number);
        let (connection, outbox) = (&mut self.connections[number], &mut self.outbox);
        let (sends, len) = (&mut connection.sends, HEADER_BYTES + len);
        let place = if connection.window.is_shut() || sends.outstanding() >= FRAME_DEPTH {
            None
        } else if len <= connection.pair.inline_limit() {
            // SAFETY: the entry stays in its box, untouched until the chain is posted.
            let span = unsafe { Span::new(outbox.chain[outbox.chained].inline.as_mut_ptr(), len) };
            Some((span, 0, IBV_SEND_INLINE))
        } else {
            outbox.take_buffer(sends).map(|buffer| {
                let place = (buffer.span().take(len), buffer.local_key(), 0);
                sends.buffers.push_back((sends.posted.wrapping_add(1), buffer));
                outbox.awaited = true;
                place
            })
        };
        let Some((span, lkey, flags)) = place else {
            sends.refused = true;
            return false;
        };
        write(span.skip(span.write(&header.to_bytes())));
        let piece = Piece { addr: span.as_ptr() as u64, length: span.len() as u32, lkey };
        let request = outbox.append(sends, IBV_WR_SEND_WITH_IMM, piece);
        (request.send_flags, request.imm_data) = (flags, connection.window.emit().to_be());
        connection.window.sent_frame();
        true
    }

    /// Returns room to the peer by an empty send, if that is due.
    #[inline]
    pub(super) fn return_room(&mut self, number: u32) {
        let Connection { window, sends, stage, .. } = &self.connections[number];
        if window.is_overdue() && *stage == Stage::Open && sends.outstanding() < FRAME_DEPTH {
            self.start_chain(number);
            let Connection { window, sends, .. } = &mut self.connections[number];
            let request = self.outbox.append(sends, IBV_WR_SEND_WITH_IMM, Piece::default());
            request.imm_data = window.emit().to_be();
        }
    }

    /// Tells the engine that there may be room, if it is waiting for some.
    #[inline]
    pub(super) fn unblock(&mut self, number: u32) {
        if std::mem::take(&mut self.connections[number].sends.refused) {
            self.report(number, Event::Writable);
        }
    }

    /// Posts an RDMA read or write behind the connection's frames, and returns its count.
    pub(super) fn post_access(
        &mut self,
        number: u32,
        opcode: u32,
        local: Piece,
        (address, key): (u64, u32),
    ) -> u32 {
        self.start_chain(number);
        let sends = &mut self.connections[number].sends;
        let request = self.outbox.append(sends, opcode, local);
        (request.remote_addr, request.rkey) = (address, key);
        let count = sends.posted;
        self.outbox.awaited = true;
        self.post_chain();
        count
    }

    /// Posts an empty write. It needs no key, and no buffer or attention at the peer.
    pub(super) fn post_marker(&mut self, number: u32) {
        self.post_access(number, IBV_WR_RDMA_WRITE, Piece::default(), (0, 0));
    }

    #[inline]
    fn start_chain(&mut self, number: u32) {
        if self.outbox.connection != number || self.outbox.chained == CHAIN {
            self.post_chain();
            self.outbox.connection = number;
        }
    }

    #[inline]
    pub(super) fn post_chain(&mut self) {
        let (number, chained) = (self.outbox.connection, std::mem::take(&mut self.outbox.chained));
        let [.., last] = &mut self.outbox.chain[..chained] else { return };
        let connection = &mut self.connections[number];
        let sends = &mut connection.sends;
        self.asleep = false;
        let awaited = std::mem::take(&mut self.outbox.awaited);
        if awaited || sends.posted.wrapping_sub(sends.signalled) >= SIGNAL_EVERY {
            last.request.send_flags |= IBV_SEND_SIGNALED;
            sends.signalled = sends.posted;
        }
        let mut next = ptr::null_mut();
        for Entry { request, piece, .. } in self.outbox.chain[..chained].iter_mut().rev() {
            (request.next, request.sg_list) = (next, piece);
            next = request;
        }
        // SAFETY: the connection keeps buffers and copies until they complete or its queue pair
        // is gone, and connection numbers leave an id's top bit clear.
        if let Err(error) = unsafe { connection.pair.post(next) } {
            self.on_post_failed(number, &error);
        }
    }

    #[cold]
    fn on_post_failed(&mut self, number: u32, error: &Error) {
        let connection = &self.connections[number];
        if !matches!(connection.stage, Stage::Stopping(_) | Stage::Draining(_)) {
            self.report_failure(number, error);
            self.stop(number, Loss::Failed);
        }
    }

    /// The connection's requests up to `count` have ended.
    pub(super) fn on_sent(&mut self, number: u32, count: u32) {
        let connection = &mut self.connections[number];
        self.outbox.settle(&mut connection.sends, count);
        let idle = connection.sends.outstanding() == 0;
        if connection.stage == Stage::Open {
            self.unblock(number);
            self.check_copy(number);
            self.return_room(number);
        } else if idle {
            self.on_idle(number);
        }
    }
}
