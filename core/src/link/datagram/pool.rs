//! The buffers that all links share, and chains of them in order of sequence number.

use super::NONE;
use super::table::Table;
use super::wire::{DATAGRAM_BYTES, FILLED_BYTES};
use crate::error::Error;
use crate::storage::Arena;

/// A datagram that awaits its acknowledgement, or the payload of one that came after a gap.
#[repr(C, align(8))]
pub struct Buffer {
    pub next: u32,
    pub sequence: u32,
    /// The serial number of its latest transmission.
    pub serial: u32,
    /// When a later transmission was first seen to have arrived, in wrapping nanoseconds.
    pub overtaken_at: Option<u32>,
    pub len: u16,
    /// It is due to be transmitted.
    pub due: bool,
    /// It has been given up for lost at least once.
    pub repeated: bool,
    pub bytes: [u8; FILLED_BYTES],
}

impl Buffer {
    pub fn filled(&self) -> &[u8] {
        &self.bytes[..self.len.into()]
    }
}

/// Has a buffer for every link and for all of both quotas, so only the quotas can run out.
pub struct Pool<'a> {
    pub buffers: Table<'a, Buffer>,
    /// Where datagrams are sealed, since a repeat needs the plain bytes again.
    pub outbox: Table<'a, [u8; DATAGRAM_BYTES]>,
    free: u32,
    /// What is left for sending, beyond each link's first buffer.
    pub send_quota: u32,
    /// What is left for datagrams that come after a gap.
    pub reorder_quota: u32,
}

impl<'a> Pool<'a> {
    pub fn new(
        arena: &mut Arena<'a>,
        buffers: u32,
        batch: u32,
        send_quota: u32,
        reorder_quota: u32,
    ) -> Result<Self, Error> {
        let (buffers, outbox) = (Table::carve(arena, buffers)?, Table::carve(arena, batch)?);
        Ok(Self { buffers, outbox, free: NONE, send_quota, reorder_quota })
    }

    /// The buffer freed last, which is the likeliest to be in the cache, or else a new one.
    pub fn take(&mut self, sequence: u32, len: usize) -> Option<u32> {
        let index = match self.buffers.get(self.free) {
            Some(buffer) => core::mem::replace(&mut self.free, buffer.next),
            None => self.grow()?,
        };
        let buffer = &mut self.buffers[index];
        (buffer.sequence, buffer.len) = (sequence, len as u16);
        (buffer.due, buffer.repeated) = (true, false);
        Some(index)
    }

    #[cold]
    fn grow(&mut self) -> Option<u32> {
        self.buffers.push(Buffer {
            next: 0,
            sequence: 0,
            serial: 0,
            overtaken_at: None,
            len: 0,
            due: false,
            repeated: false,
            bytes: [0; FILLED_BYTES],
        })
    }

    pub fn give(&mut self, index: u32) {
        self.buffers[index].next = self.free;
        self.free = index;
    }
}

/// A list of buffers. The place before the first is called [`NONE`].
pub struct Chain {
    pub head: u32,
    pub tail: u32,
    pub len: u32,
}

impl Chain {
    pub const EMPTY: Self = Self { head: NONE, tail: NONE, len: 0 };

    pub fn insert_after(&mut self, pool: &mut Pool<'_>, before: u32, index: u32) {
        let next = core::mem::replace(self.link(pool, before), index);
        pool.buffers[index].next = next;
        if before == self.tail {
            self.tail = index;
        }
        self.len += 1;
    }

    /// Unlinks the buffer after `before`, which must exist, and returns it.
    pub fn remove_after(&mut self, pool: &mut Pool<'_>, before: u32) -> u32 {
        let index = *self.link(pool, before);
        *self.link(pool, before) = pool.buffers[index].next;
        if index == self.tail {
            self.tail = before;
        }
        self.len -= 1;
        index
    }

    fn link<'p>(&'p mut self, pool: &'p mut Pool<'_>, before: u32) -> &'p mut u32 {
        pool.buffers.get_mut(before).map_or(&mut self.head, |buffer| &mut buffer.next)
    }
}
