//! Frames and accesses on their way out, through the outbox to a connection's queue pair.

use selvedge_core::link::seal::TAG_BYTES;
use selvedge_core::transport::{Event, HEADER_BYTES, Header, LinkId};
use selvedge_core::{Loss, Span};

use super::connection::{Connection, Stage};
use super::verbs::Verbs;
use crate::ibv::Error;
use crate::ibv::abi::*;
use crate::srq::Piece;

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
        let tag_bytes = if connection.keys.is_some() { TAG_BYTES } else { 0 };
        let (sends, len) = (&mut connection.sends, HEADER_BYTES + len + tag_bytes);
        let has_room = !connection.window.is_shut() && sends.has_room();
        let place = has_room.then(|| outbox.place(sends, len, connection.pair.inline_limit()));
        let Some((span, lkey, flags)) = place.flatten() else {
            sends.refused = true;
            return false;
        };
        let (frame, immediate) = (span.take(len - tag_bytes), connection.window.emit());
        write(frame.skip(frame.write(&header.to_bytes())));
        if let Some(keys) = &mut connection.keys {
            // SAFETY: the outbox has just given this place out, and the device has yet to hear of it.
            let bytes = unsafe { std::slice::from_raw_parts_mut(frame.as_ptr(), frame.len()) };
            span.skip(frame.len()).write(&keys.seal(&immediate.to_le_bytes(), bytes));
        }
        let piece = Piece { addr: span.as_ptr() as u64, length: span.len() as u32, lkey };
        let request = outbox.append(sends, IBV_WR_SEND_WITH_IMM, piece);
        (request.send_flags, request.imm_data) = (flags, immediate.to_be());
        connection.window.sent_frame();
        true
    }

    /// Returns room to the peer by a send with no frame, if that is due.
    #[inline]
    pub(super) fn return_room(&mut self, number: u32) {
        let Connection { window, sends, stage, .. } = &self.connections[number];
        if window.is_overdue() && *stage == Stage::Open && sends.has_room() {
            self.start_chain(number);
            let Connection { window, sends, keys, pair, .. } = &mut self.connections[number];
            let len = if keys.is_some() { TAG_BYTES } else { 0 };
            let Some((span, lkey, flags)) = self.outbox.place(sends, len, pair.inline_limit())
            else {
                return;
            };
            let (immediate, mut piece) = (window.emit(), Piece::default());
            if let Some(keys) = keys {
                span.write(&keys.seal(&immediate.to_le_bytes(), &mut []));
                piece = Piece { addr: span.as_ptr() as u64, length: len as u32, lkey };
            }
            let request = self.outbox.append(sends, IBV_WR_SEND_WITH_IMM, piece);
            (request.send_flags, request.imm_data) = (flags, immediate.to_be());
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
        let count = self.outbox.await_last(sends);
        self.post_chain();
        count
    }

    /// Posts an empty write. It needs no key, and no buffer or attention at the peer.
    pub(super) fn post_marker(&mut self, number: u32) {
        self.post_access(number, IBV_WR_RDMA_WRITE, Piece::default(), (0, 0));
    }

    #[inline]
    fn start_chain(&mut self, number: u32) {
        if !self.outbox.can_add(number) {
            self.post_chain();
            self.outbox.begin(number);
        }
    }

    #[inline]
    pub(super) fn post_chain(&mut self) {
        let Some(number) = self.outbox.holder() else { return };
        let connection = &mut self.connections[number];
        let first = self.outbox.take_chain(&mut connection.sends);
        self.asleep = false;
        // SAFETY: the connection keeps buffers and copies until they complete or its queue pair
        // is gone, and connection numbers leave an id's top bit clear.
        if let Err(error) = unsafe { connection.pair.post(first) } {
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
