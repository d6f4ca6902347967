//! The receiving half of a link. A datagram that is next in order is read where it lies; only one
//! that comes after a gap is copied, and once acknowledged it is never dropped.

use super::NONE;
use super::pool::{Chain, Pool};
use super::wire::{MAX_WINDOW, Preamble, Receipt, precedes};

/// The longest selective acknowledgement.
pub type Bits = [u8; MAX_WINDOW as usize / 8];

pub struct Receiver {
    expected: u32,
    echo: u32,
    held: Chain,
    /// How many datagrams have arrived again, and whether the sender has yet to hear of one.
    pub copies: u32,
    pub has_news: bool,
}

impl Receiver {
    /// A receiver for a sender made with the same `start`.
    pub fn new(start: u32) -> Self {
        Self { expected: start, echo: start, held: Chain::EMPTY, copies: 0, has_news: false }
    }

    pub fn has_gap(&self) -> bool {
        self.held.len > 0
    }

    pub fn receipt(&self) -> Receipt {
        Receipt { ack: self.expected, echo: self.echo, whole: !self.has_gap() }
    }

    /// Sets a bit for each datagram held, and returns the bytes that have any.
    pub fn select<'b>(&self, pool: &Pool<'_>, bits: &'b mut Bits) -> &'b [u8] {
        let (mut index, mut len) = (self.held.head, 0);
        while let Some(buffer) = pool.buffers.get(index) {
            let offset = buffer.sequence.wrapping_sub(self.expected) as usize;
            bits[offset / 8] |= 1 << (offset % 8);
            (index, len) = (buffer.next, offset / 8 + 1);
        }
        &bits[..len]
    }

    /// Notes a datagram of frames, and returns whether it is the one to read now. No datagram
    /// may be [`ready`](Self::ready).
    #[inline]
    pub fn take(&mut self, pool: &mut Pool<'_>, preamble: &Preamble, payload: &[u8]) -> bool {
        if precedes(self.echo, preamble.serial) {
            self.echo = preamble.serial;
        }
        let ahead = preamble.sequence.wrapping_sub(self.expected);
        if ahead == 0 {
            self.expected = self.expected.wrapping_add(1);
        } else if (ahead as i32) < 0 {
            self.note_copy();
        } else if ahead < MAX_WINDOW.into() && self.held.len < pool.reorder_quota {
            self.hold(pool, preamble.sequence, payload);
        }
        ahead == 0
    }

    fn note_copy(&mut self) {
        (self.copies, self.has_news) = (self.copies.wrapping_add(1), true);
    }

    fn hold(&mut self, pool: &mut Pool<'_>, sequence: u32, payload: &[u8]) {
        let earlier = |index| pool.buffers.get(index).filter(|b| precedes(b.sequence, sequence));
        let mut before = NONE;
        let mut after =
            if earlier(self.held.tail).is_some() { self.held.tail } else { self.held.head };
        while let Some(buffer) = earlier(after) {
            (before, after) = (after, buffer.next);
        }
        if pool.buffers.get(after).is_some_and(|buffer| buffer.sequence == sequence) {
            return self.note_copy();
        }
        let Some(index) = pool.take(sequence, payload.len()) else { return };
        pool.reorder_quota -= 1;
        pool.buffers[index].bytes[..payload.len()].copy_from_slice(payload);
        self.held.insert_after(pool, before, index);
    }

    /// The held datagram that is next in order, to be read and then [released](release).
    #[inline]
    pub fn ready(&mut self, pool: &mut Pool<'_>) -> Option<u32> {
        pool.buffers.get(self.held.head).filter(|buffer| buffer.sequence == self.expected)?;
        self.expected = self.expected.wrapping_add(1);
        Some(self.held.remove_after(pool, NONE))
    }

    pub fn clear(&mut self, pool: &mut Pool<'_>) {
        while self.has_gap() {
            let index = self.held.remove_after(pool, NONE);
            release(pool, index);
        }
    }
}

/// Frees a buffer that held a datagram.
pub fn release(pool: &mut Pool<'_>, index: u32) {
    pool.reorder_quota += 1;
    pool.give(index);
}
