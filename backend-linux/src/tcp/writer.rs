//! When a link's records are sealed and written, and by which rail.
//!
//! Bytes that are taken count as sent, and must not wait for this process. So a link takes only what
//! its socket has room for. The socket leaves some only if the kernel is short of memory.

use std::io;

use selvedge_core::Span;
use selvedge_core::link::session::RUN;
use selvedge_core::transport::{Header, Outgoing};

use super::link::Link;
use super::pool::{PIECE, Pool};
use super::wire::{FRAME_LIMIT, HEAD_BYTES, emit_frame};
use crate::net::liveness::Vitals;

/// How much is gathered for one write, and so goes by one rail.
const BATCH: usize = RUN * PIECE;
/// A segment is not cut shorter than this, to fill a piece.
const SLIVER: usize = 4 << 10;
/// After a batch of this many frames, the next frame is taken for the start of another.
const BURST: u32 = 4;

#[derive(Debug, Default)]
pub(super) struct Writer {
    /// Bytes that may be taken before the socket is asked for its room again.
    allowance: usize,
    /// Frames that the program has posted since the last flush, and in the batch before it.
    batch: u32,
    last_batch: u32,
    /// The rail that is written to.
    rail: usize,
    /// Its socket was full at the last write.
    is_blocked: bool,
}

impl Writer {
    pub(super) fn blocked_rail(&self) -> Option<usize> {
        self.is_blocked.then_some(self.rail)
    }

    /// Takes nothing more without asking again.
    pub(super) fn halt(&mut self) {
        self.allowance = 0;
    }
}

impl Link {
    /// Adds a frame to those that are held already, if that is all there is to do.
    #[inline(always)]
    pub(super) fn gather(&mut self, frame: &Outgoing<'_>, is_polling: bool) -> bool {
        let (room, &[body]) = (self.session.room(), frame.spans) else { return false };
        let (len, writer) = (HEAD_BYTES + body.len(), &mut self.writer);
        if !frame.may_hold || !frame.prefix.is_empty() || len > room.len().min(writer.allowance) {
            return false;
        }
        writer.allowance -= len;
        writer.batch = writer.batch.saturating_add((!is_polling).into());
        emit_frame(room, frame.header, body.len()).copy_from(body);
        self.session.fill(len);
        true
    }

    /// Takes a whole frame, or refuses. `is_polling` says that a flush is about to follow.
    #[inline]
    pub(super) fn send(
        &mut self,
        pool: &mut Pool,
        frame: &Outgoing<'_>,
        is_polling: bool,
    ) -> io::Result<bool> {
        let len = frame.body_len();
        assert!(len <= FRAME_LIMIT, "the frame is longer than the link's limit");
        if !self.make_room(pool, HEAD_BYTES + len)? {
            return Ok(false);
        }
        frame.write_body(self.place(frame.header, len), Span::copy_from);
        // A frame by itself is most likely awaited. One that starts a burst would only cost the
        // burst a second write.
        let writer = &mut self.writer;
        writer.batch = writer.batch.saturating_add((!is_polling).into());
        let is_alone = !is_polling && writer.batch == 1 && writer.last_batch < BURST;
        if (is_alone || !frame.may_hold) && self.write_out(pool).is_err() {
            // The frame is in the log, so it is taken. The flush that follows meets the error too.
            self.writer.halt();
        }
        Ok(true)
    }

    /// Takes some of `body`, or refuses.
    pub(super) fn send_segment(
        &mut self,
        pool: &mut Pool,
        header: Header,
        body: Span,
    ) -> io::Result<usize> {
        if !self.make_room(pool, HEAD_BYTES + body.len().min(SLIVER))? {
            return Ok(0);
        }
        let len = body.len().min(self.session.room().len().min(self.writer.allowance) - HEAD_BYTES);
        self.health.bulk += len;
        Ok(self.place(header, len).copy_from(body))
    }

    #[inline]
    fn place(&mut self, header: Header, len: usize) -> Span {
        let body = emit_frame(self.session.room(), header, len);
        self.session.fill(HEAD_BYTES + len);
        self.writer.allowance -= HEAD_BYTES + len;
        body
    }

    /// Finds `len` bytes in the socket and in the log.
    #[inline]
    fn make_room(&mut self, pool: &mut Pool, len: usize) -> io::Result<bool> {
        let is_full = self.session.backlog() > BATCH - PIECE / 2;
        if is_full || self.writer.allowance < len {
            self.write_out(pool)?;
        }
        if self.writer.allowance < len && !self.writer.is_blocked {
            self.ask_socket(len);
        }
        Ok(self.writer.allowance >= len && self.session.reserve(len, pool))
    }

    /// Picks the rail that would deliver a batch soonest, and learns how much it takes.
    #[cold]
    fn ask_socket(&mut self, len: usize) {
        let (writer, mut most) = (&mut self.writer, usize::MAX);
        if self.rails.len() > 1 {
            let times = self.rails.iter().map(|rail| {
                (rail.socket.unacknowledged() + BATCH) as f64 / Vitals::of(&rail.socket).speed()
            });
            let soonest = times.enumerate().min_by(|(_, a), (_, b)| a.total_cmp(b));
            (writer.rail, most) = (soonest.map_or(0, |(nth, _)| nth), BATCH);
        }
        // The kernel counts its own records too. A socket that is writable takes one packet.
        let socket = &self.rails[writer.rail].socket;
        writer.allowance = most.min(socket.room() / 2);
        if writer.allowance < PIECE / 2 + len {
            writer.is_blocked = !socket.is_writable();
            writer.allowance = if writer.is_blocked { 0 } else { PIECE / 2 + len };
        }
    }

    /// Ends a batch.
    #[inline]
    pub(super) fn flush(&mut self, pool: &mut Pool) -> io::Result<()> {
        if self.writer.batch > 0 {
            self.writer.last_batch = std::mem::take(&mut self.writer.batch);
        }
        self.write_out(pool)
    }

    /// Tries the socket again, though it was full.
    pub(super) fn unblock(&mut self, pool: &mut Pool) -> io::Result<()> {
        self.writer.is_blocked = false;
        self.write_out(pool)
    }

    /// Writes what waits, until the socket is full.
    #[inline]
    pub(super) fn write_out(&mut self, pool: &mut Pool) -> io::Result<()> {
        self.session.seal();
        while self.session.has_output() && !self.writer.is_blocked && self.can_write() {
            let parts = self.session.output();
            let wanted: usize = parts.iter().map(|part| part.len()).sum();
            let sent = match self.rails[self.writer.rail].socket.send_parts(parts) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => 0,
                sent => sent?,
            };
            self.session.wrote(sent, pool);
            if sent < wanted {
                (self.writer.is_blocked, self.writer.allowance) = (true, 0);
            }
        }
        Ok(())
    }
}
