//! A link's incoming bytes, cut into frames.

use std::io;

use selvedge_core::Span;
use selvedge_core::transport::{Frame, Header, LinkId};

use super::buffer::{Buffer, Pools};
use super::wire::{HEAD_BYTES, Head};
use crate::net::Socket;

/// How much to read while long segments flow: enough for the next head, and little of the body,
/// which the engine can read into its place without a copy.
const PEEK: usize = 512;
/// From this length a segment is worth a system call of its own.
const LONG_SEGMENT: usize = 16 << 10;

#[derive(Debug, Default)]
pub(super) struct Reader {
    buffer: Buffer,
    /// The header of the segment under way, and how much of it has not been handed on.
    header: Header,
    rest: usize,
    expects_long: bool,
}

/// What a read found.
pub(super) enum Filled {
    Nothing,
    /// Bytes, and whether the socket may hold more.
    Bytes {
        more: bool,
    },
    End,
}

impl Reader {
    /// Reads once. Every whole frame must have been taken.
    #[inline]
    pub(super) fn fill(&mut self, socket: &Socket, pools: &mut Pools) -> io::Result<Filled> {
        if self.buffer.capacity() == 0 {
            self.buffer = pools.small.take();
        } else {
            self.buffer.compact();
        }
        let peek = std::mem::take(&mut self.expects_long);
        let room = self.buffer.room().take(if peek { PEEK } else { usize::MAX });
        match socket.receive_span(room) {
            Ok(0) => Ok(Filled::End),
            Ok(len) => {
                self.buffer.grow(len);
                Ok(Filled::Bytes { more: len == room.len() })
            }
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                self.expects_long = peek;
                self.rest_buffer(pools);
                Ok(Filled::Nothing)
            }
            Err(error) => Err(error),
        }
    }

    /// The next frame, if all of it has been read and it is no segment.
    #[inline(always)]
    pub(super) fn next_whole(&mut self, link: LinkId) -> Option<Frame<'static>> {
        let bytes = self.buffer.bytes();
        let Head { header, len, is_segment } = Head::parse(bytes).ok()??;
        let body = bytes.skip(HEAD_BYTES).take(len);
        if self.rest > 0 || is_segment || body.len() < len {
            return None;
        }
        self.buffer.consume(HEAD_BYTES + len);
        Some(Frame::new(link, header, body, 0))
    }

    /// The next frame or piece that has been read. Fails with a length that no frame can have.
    #[inline]
    pub(super) fn next_frame(&mut self, link: LinkId) -> Result<Option<Frame<'static>>, usize> {
        if self.rest == 0 {
            let Some(Head { header, len, is_segment: true }) = Head::parse(self.buffer.bytes())?
            else {
                return Ok(self.next_whole(link));
            };
            self.buffer.consume(HEAD_BYTES);
            (self.header, self.rest) = (header, len);
        }
        let body = self.buffer.bytes().take(self.rest);
        self.buffer.consume(body.len());
        self.rest -= body.len();
        Ok((!body.is_empty()).then_some(Frame::new(link, self.header, body, self.rest)))
    }

    /// Reads more of the segment under way straight into `to`.
    pub(super) fn read_rest(&mut self, socket: &Socket, to: Span) -> io::Result<usize> {
        let to = to.take(self.rest);
        if to.is_empty() {
            return Ok(0);
        }
        self.expects_long = to.len() >= LONG_SEGMENT;
        match socket.receive_span(to) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(0),
            result => result.inspect(|len| self.rest -= len),
        }
    }

    /// Gives the buffer back, unless it holds the start of a frame.
    #[inline]
    pub(super) fn rest_buffer(&mut self, pools: &mut Pools) {
        if self.buffer.is_empty() {
            pools.small.put(&mut self.buffer);
        }
    }

    /// Drops whatever has been read.
    pub(super) fn discard(&mut self, pools: &mut Pools) {
        pools.small.put(&mut self.buffer);
        *self = Self::default();
    }
}
