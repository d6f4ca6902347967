//! One connection of a link, and the bytes that have come by it.

use std::io;
use std::net::SocketAddr;

use selvedge_core::Loss;
use selvedge_core::link::session::{HEAD_BYTES, Record};

use super::pool::{PIECE, Piece, Pool};
use crate::net::Socket;
use crate::os::{self, Interest};

/// From this length a record is read by itself, so that the next need not be moved.
const LONG_RECORD: usize = PIECE / 4;

/// How a rail stopped bringing bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Break {
    /// The peer's kernel closed it in order, as it does when a process dies.
    Closed,
    /// It was reset, or what came by it was not the peer's.
    Reset,
    /// The peer's host has not answered for this many milliseconds.
    Silent(u32),
}

impl Break {
    #[cold]
    pub(super) fn of(error: &io::Error, keep_alive: u32) -> Self {
        match os::loss_of(error) {
            // A timeout is reported as the last routing error, if there was one.
            Loss::Silent | Loss::NoRoute | Loss::Refused => Self::Silent(keep_alive),
            _ => Self::Reset,
        }
    }
}

/// What has been read and not yet used.
#[derive(Default)]
pub(super) struct Input {
    piece: Option<Piece>,
    start: usize,
    end: usize,
    /// The least length of the record at the start.
    pub(super) needed: usize,
    /// That record, if it has been opened and waits for another rail's.
    pub(super) early: Option<Record>,
}

impl Input {
    #[inline]
    pub(super) fn bytes(&mut self) -> &mut [u8] {
        self.piece.as_mut().map_or(&mut [], |piece| &mut piece[self.start..self.end])
    }

    pub(super) fn is_empty(&self) -> bool {
        self.start == self.end
    }

    #[inline]
    pub(super) fn consume(&mut self, len: usize) {
        self.start += len;
    }

    /// Reads once. Returns how much, and whether the socket may hold more.
    #[inline]
    pub(super) fn fill(&mut self, socket: &Socket, pool: &mut Pool) -> io::Result<(usize, bool)> {
        let piece = self.piece.get_or_insert_with(|| pool.take_promised());
        if self.start > 0 {
            piece.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
        let limit = if self.needed >= LONG_RECORD { self.needed + HEAD_BYTES } else { PIECE };
        let room = &mut piece[self.end..limit.min(PIECE)];
        let len = socket.receive(room)?;
        self.end += len;
        Ok((len, len == room.len()))
    }

    /// Gives the piece back, unless it holds the start of a record.
    #[inline]
    pub(super) fn rest(&mut self, pool: &mut Pool) {
        if self.is_empty() {
            self.discard(pool);
        }
    }

    #[inline]
    pub(super) fn discard(&mut self, pool: &mut Pool) {
        if let Some(piece) = std::mem::take(self).piece {
            pool.put_promised(piece);
        }
    }
}

pub(super) struct Rail {
    pub(super) socket: Socket,
    pub(super) own: SocketAddr,
    pub(super) peer: SocketAddr,
    pub(super) input: Input,
    /// What the poller watches it for.
    pub(super) watched: Option<Interest>,
    /// It has been read to its end.
    pub(super) has_ended: bool,
}

impl Rail {
    pub(super) fn new(socket: Socket) -> io::Result<Self> {
        let (own, peer) = (socket.local_address()?, socket.peer_address()?);
        Ok(Self { socket, own, peer, input: Input::default(), watched: None, has_ended: false })
    }

    /// Whether reading it could bring the link any further.
    #[inline]
    pub(super) fn is_readable(&self) -> bool {
        !self.has_ended && self.input.early.is_none()
    }
}
