//! Records from when they are filled until they are acknowledged, just as they go on the wire.
//!
//! They lie end to end in a queue of pieces. A cursor divides those that have been written to a
//! rail from those that have not, and goes back to the start when a rail breaks.

use core::ops::DerefMut;

use heapless::Deque;

use crate::link::precedes;

/// The most pieces that a link holds, and so the bound on what it keeps for replay.
pub const MOST_PIECES: usize = 256;
/// The most pieces in one write.
pub const RUN: usize = 4;

/// Where a log gets its memory.
pub trait Store {
    /// A buffer. All have one length, which both sides agree on, and no record is longer.
    type Piece: DerefMut<Target = [u8]>;

    /// A piece for a log that holds `held` already. The first is never refused.
    fn take(&mut self, held: usize) -> Option<Self::Piece>;

    /// Takes a piece back from a log that still holds `held`.
    fn put(&mut self, piece: Self::Piece, held: usize);
}

struct Entry<P> {
    bytes: P,
    /// How much of it is whole records.
    len: u32,
    /// The sequence number after its last record's.
    end: u32,
}

pub(super) struct Log<P> {
    /// The piece that the cursor is in, counted from the oldest, and the place there.
    cursor: (usize, u32),
    /// Bytes of whole records after the cursor.
    unwritten: usize,
    /// The cursor may be inside a record.
    is_torn: bool,
    entries: Deque<Entry<P>, MOST_PIECES>,
}

impl<P: DerefMut<Target = [u8]>> Log<P> {
    pub(super) const fn new() -> Self {
        Self { cursor: (0, 0), unwritten: 0, is_torn: false, entries: Deque::new() }
    }

    pub(super) fn pieces(&self) -> usize {
        self.entries.len()
    }

    pub(super) fn unwritten(&self) -> usize {
        self.unwritten
    }

    pub(super) fn is_torn(&self) -> bool {
        self.is_torn
    }

    /// What follows the last whole record, in the newest piece.
    #[inline(always)]
    pub(super) fn tail(&mut self) -> &mut [u8] {
        self.entries.back_mut().map_or(&mut [], |entry| &mut entry.bytes[entry.len as usize..])
    }

    /// Starts a piece, whose first record will be number `next`.
    pub(super) fn grow(&mut self, store: &mut impl Store<Piece = P>, next: u32) -> Option<()> {
        let bytes = (!self.entries.is_full()).then(|| store.take(self.pieces()))??;
        self.entries.push_back(Entry { bytes, len: 0, end: next }).ok()
    }

    /// The first `len` bytes of the [tail](Self::tail) have become a record.
    #[inline]
    pub(super) fn append(&mut self, len: usize) {
        let entry = self.entries.back_mut().expect("the record is in it");
        (entry.len, entry.end) = (entry.len + len as u32, entry.end.wrapping_add(1));
        self.unwritten += len;
    }

    /// The next bytes to write.
    #[inline]
    pub(super) fn run(&self) -> [&[u8]; RUN] {
        core::array::from_fn(|nth| {
            let start = if nth == 0 { self.cursor.1 as usize } else { 0 };
            let entry = self.entries.get(self.cursor.0 + nth);
            entry.map_or(&[][..], |entry| &entry.bytes[start..entry.len as usize])
        })
    }

    #[inline]
    pub(super) fn advance(&mut self, mut len: usize) {
        self.unwritten -= len;
        while len > 0 {
            let whole = self.entries.get(self.cursor.0).expect("it was offered").len;
            let step = len.min((whole - self.cursor.1) as usize);
            (self.cursor.1, len) = (self.cursor.1 + step as u32, len - step);
            self.is_torn = self.cursor.1 < whole;
            if len > 0 {
                self.cursor = (self.cursor.0 + 1, 0);
            }
        }
    }

    /// Has everything written again.
    pub(super) fn rewind(&mut self) {
        (self.cursor, self.is_torn) = ((0, 0), false);
        self.unwritten = self.entries.iter().map(|entry| entry.len as usize).sum();
    }

    /// Frees the pieces whose records all precede `ack`, apart from the newest if it `is_filling`.
    #[inline]
    pub(super) fn trim(&mut self, ack: u32, is_filling: bool, store: &mut impl Store<Piece = P>) {
        let is_needed = |this: &Self| this.cursor.0 == 0 && this.is_torn;
        while self.pieces() > usize::from(is_filling)
            && !is_needed(self)
            && self.entries.front().is_some_and(|oldest| !precedes(ack, oldest.end))
        {
            self.free_oldest(store);
        }
    }

    pub(super) fn clear(&mut self, store: &mut impl Store<Piece = P>) {
        self.is_torn = false;
        (0..self.pieces()).for_each(|_| self.free_oldest(store));
    }

    fn free_oldest(&mut self, store: &mut impl Store<Piece = P>) {
        let Some(oldest) = self.entries.pop_front() else { return };
        match self.cursor.0.checked_sub(1) {
            Some(index) => self.cursor.0 = index,
            None => self.unwritten -= (oldest.len - core::mem::take(&mut self.cursor.1)) as usize,
        }
        store.put(oldest.bytes, self.pieces());
    }
}
