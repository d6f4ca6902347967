//! A link's outgoing bytes: small frames gathered into one write, long segments written from
//! where they lie, and whatever the socket did not take.
//!
//! Bytes that are taken count as sent, and must not wait for this process. So it takes only what
//! the socket has room for. The socket leaves some only if the kernel is short of memory.

use std::io;

use selvedge_core::Span;
use selvedge_core::transport::{Header, Outgoing};

use super::buffer::{Buffer, Pools};
use super::wire::{FRAME_LIMIT, HEAD_BYTES, Head, SEGMENT_LIMIT};
use crate::net::Socket;

/// A shorter segment costs less to copy than to write by itself.
const LONG_SEGMENT: usize = 16 << 10;
/// After a batch of this many frames, the next frame is taken for the start of another.
const BURST: u32 = 4;

#[derive(Debug, Default)]
pub(super) struct Writer {
    buffer: Buffer,
    /// The socket was full at the last write.
    is_blocked: bool,
    /// Bytes that may be taken before the socket is asked for its room again.
    allowance: usize,
    /// Frames that the program has posted since the last flush, and in the batch before it.
    batch: u32,
    last_batch: u32,
}

impl Writer {
    pub(super) fn is_blocked(&self) -> bool {
        self.is_blocked
    }

    pub(super) fn is_empty(&self) -> bool {
        self.buffer.is_empty()
    }

    /// Adds a frame to those that are held already, if that is all there is to do.
    #[inline(always)]
    pub(super) fn gather(&mut self, frame: &Outgoing<'_>, is_polling: bool) -> bool {
        let (room, &[body]) = (self.buffer.room(), frame.spans) else { return false };
        let len = HEAD_BYTES + body.len();
        let most = room.len().min(FRAME_LIMIT).min(self.allowance);
        if !frame.may_hold || !frame.prefix.is_empty() || len > most {
            return false;
        }
        self.allowance -= len;
        Head { header: frame.header, len: body.len(), is_segment: false }.emit(room);
        self.buffer.grow(len);
        self.batch = self.batch.saturating_add((!is_polling).into());
        room.skip(HEAD_BYTES).copy_from(body);
        true
    }

    /// Takes a whole frame, or is blocked. `is_polling` says that a flush is about to follow.
    #[inline]
    pub(super) fn send(
        &mut self,
        socket: &Socket,
        pools: &mut Pools,
        frame: &Outgoing<'_>,
        is_polling: bool,
    ) -> io::Result<bool> {
        let head = Head { header: frame.header, len: frame.body_len(), is_segment: false };
        assert!(head.len <= FRAME_LIMIT, "the frame is longer than the link's limit");
        let Some(body) = self.begin(socket, pools, head)? else { return Ok(false) };
        frame.write_body(body, Span::copy_from);
        // A frame by itself is most likely awaited. One that starts a burst would only cost the
        // burst a second write.
        self.batch = self.batch.saturating_add((!is_polling).into());
        let is_alone = !is_polling && self.batch == 1 && self.last_batch < BURST;
        if (is_alone || !frame.may_hold) && !self.is_blocked {
            self.write_out(socket, pools)?;
        }
        Ok(true)
    }

    /// Takes some of `body`, or is blocked.
    pub(super) fn send_segment(
        &mut self,
        socket: &Socket,
        pools: &mut Pools,
        header: Header,
        body: Span,
    ) -> io::Result<usize> {
        let head = |len| Head { header, len, is_segment: true };
        if body.len() < LONG_SEGMENT {
            let room = self.begin(socket, pools, head(body.len()))?;
            return Ok(room.map_or(0, |room| room.copy_from(body)));
        }
        if self.buffer.bytes().len() > FRAME_LIMIT && !self.is_blocked {
            self.write_out(socket, pools)?;
        }
        let least =
            body.len().min((Pools::SMALL - HEAD_BYTES).saturating_sub(self.buffer.bytes().len()));
        if self.is_blocked || !self.afford(socket, pools, HEAD_BYTES + least)? {
            return Ok(0);
        }
        // The head promises a length, so what the socket leaves of it must be copied. Promise
        // no more than it will take, or than there is a buffer for.
        let held = self.buffer.bytes();
        let mut spare = Buffer::default();
        let mut len = least;
        if len < body.len() {
            spare = pools.large.take();
            let insured =
                spare.capacity().min(SEGMENT_LIMIT).saturating_sub(HEAD_BYTES + held.len());
            let room = (socket.room() / 8 * 7).saturating_sub(held.len());
            (len, self.allowance) = (body.len().min(insured).min(room).max(len), 0);
        }
        let mut bytes = [0; HEAD_BYTES];
        // SAFETY: `bytes` outlives the span, and is reached only through it.
        let start = unsafe { Span::new(bytes.as_mut_ptr(), HEAD_BYTES) };
        head(len).emit(start);
        let body = body.take(len);
        let sent =
            self.count(socket.send_parts([held, start, body]), held.len() + HEAD_BYTES + len);
        let taken = sent.map(|sent| self.buffer.consume(sent));
        if let Ok(taken @ 1..) = taken
            && self.is_blocked
        {
            pools.put(&mut self.buffer);
            let fits_small = HEAD_BYTES + len - taken <= Pools::SMALL;
            self.buffer = if fits_small { pools.small.take() } else { std::mem::take(&mut spare) };
            self.buffer.append(start.skip(taken));
            self.buffer.append(body.skip(taken.saturating_sub(HEAD_BYTES)));
        }
        pools.put(&mut spare);
        self.rest_buffer(pools);
        taken.map(|taken| if taken == 0 { 0 } else { len })
    }

    /// Ends a batch.
    #[inline]
    pub(super) fn flush(&mut self, socket: &Socket, pools: &mut Pools) -> io::Result<()> {
        if self.batch > 0 {
            self.last_batch = std::mem::take(&mut self.batch);
        }
        if self.is_blocked || self.is_empty() { Ok(()) } else { self.write_out(socket, pools) }
    }

    /// Writes what waits, whether or not the socket was full before.
    #[inline]
    pub(super) fn write_out(&mut self, socket: &Socket, pools: &mut Pools) -> io::Result<()> {
        let bytes = self.buffer.bytes();
        let sent = if bytes.is_empty() { Ok(0) } else { socket.send_span(bytes) };
        let sent = self.count(sent, bytes.len())?;
        self.buffer.consume(sent);
        self.rest_buffer(pools);
        Ok(())
    }

    /// Drops whatever waits.
    pub(super) fn discard(&mut self, pools: &mut Pools) {
        pools.put(&mut self.buffer);
        *self = Self::default();
    }

    /// Sets `len` bytes of the socket's room aside, or is blocked.
    #[inline]
    fn afford(&mut self, socket: &Socket, pools: &mut Pools, len: usize) -> io::Result<bool> {
        if self.allowance < len && !self.is_blocked {
            self.write_out(socket, pools)?;
            // The kernel counts its own records too. A socket that is writable takes one packet.
            self.allowance = socket.room() / 2;
            if self.allowance < len && socket.is_writable() {
                self.allowance = len;
            }
            self.is_blocked |= self.allowance < len;
        }
        Ok(self.allowance.checked_sub(len).map(|left| self.allowance = left).is_some())
    }

    /// Queues `head` and returns the place for its body, unless there is no room.
    #[inline]
    fn begin(
        &mut self,
        socket: &Socket,
        pools: &mut Pools,
        head: Head,
    ) -> io::Result<Option<Span>> {
        let len = HEAD_BYTES + head.len;
        if !self.afford(socket, pools, len)? {
            return Ok(None);
        }
        if self.buffer.room().len() < len {
            if !self.is_blocked {
                self.write_out(socket, pools)?;
            }
            if !self.is_empty() {
                return Ok(None);
            }
            self.buffer = pools.small.take();
        }
        let room = self.buffer.room().take(len);
        head.emit(room);
        self.buffer.grow(len);
        Ok(Some(room.skip(HEAD_BYTES)))
    }

    /// How much of `wanted` a write took.
    #[inline]
    fn count(&mut self, written: io::Result<usize>, wanted: usize) -> io::Result<usize> {
        let sent = match written {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => 0,
            written => written?,
        };
        self.is_blocked = sent < wanted;
        Ok(sent)
    }

    #[inline]
    fn rest_buffer(&mut self, pools: &mut Pools) {
        if self.buffer.is_empty() {
            pools.put(&mut self.buffer);
        }
    }
}
