//! The memory that links read into and keep their records in, held only while it has bytes.
//!
//! Opening a link reserves address space for one piece of log, and each rail one to read into, so
//! taking those neither fails nor allocates. Further pieces of log are shared. The last piece
//! returned is taken first, so only as many are resident as were ever in use together.

use std::io;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

use selvedge_core::link::session::Store;

use crate::os::Mapping;

/// The length of every piece, and so of the longest record. It is part of the wire format.
pub(super) const PIECE: usize = 64 << 10;
/// The most pieces that logs share, beyond the first of each.
const SHARED: usize = 4096;
/// How many free pieces stay resident.
const KEPT: usize = 8;

/// A piece of a [`Pool`], which outlives it.
pub(super) struct Piece(NonNull<[u8; PIECE]>);

// SAFETY: it is the only way to its bytes.
unsafe impl Send for Piece {}

impl Deref for Piece {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        // SAFETY: it is the only way to its bytes, which were mapped as zeroes.
        unsafe { self.0.as_ref() }
    }
}

impl DerefMut for Piece {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as above.
        unsafe { self.0.as_mut() }
    }
}

#[derive(Default)]
pub(super) struct Pool {
    all: Vec<Mapping>,
    free: Vec<Piece>,
    /// No piece of `free` below this index has resident pages.
    clean: usize,
    /// How many pieces are set aside, and how many shared ones are in use.
    promised: usize,
    shared: usize,
}

impl Pool {
    /// Sets a piece aside, for [`take_promised`](Self::take_promised).
    pub(super) fn promise(&mut self) -> io::Result<()> {
        let most = self.promised + 1 + SHARED;
        self.all.reserve(most.saturating_sub(self.all.len()));
        self.free.reserve(most.saturating_sub(self.free.len()));
        self.cover_one_more().map(|()| self.promised += 1)
    }

    pub(super) fn end_promise(&mut self) {
        self.promised -= 1;
    }

    fn cover_one_more(&mut self) -> io::Result<()> {
        if self.all.len() == self.promised + self.shared {
            let mapping = Mapping::private(PIECE)?;
            mapping.avoid_huge_pages();
            // SAFETY: it stays mapped until the pool is dropped, and links do not outlive that.
            let start = NonNull::new(unsafe { mapping.span() }.as_ptr().cast());
            self.free.insert(self.clean, Piece(start.expect("a mapping is not at zero")));
            self.all.push(mapping);
            self.clean += 1;
        }
        Ok(())
    }

    #[inline]
    pub(super) fn take_promised(&mut self) -> Piece {
        let piece = self.free.pop().expect("it was set aside");
        self.clean = self.clean.min(self.free.len());
        piece
    }

    #[inline]
    pub(super) fn put_promised(&mut self, piece: Piece) {
        self.free.push(piece);
    }

    /// Whether [`trim`](Self::trim) would free anything.
    pub(super) fn has_surplus(&self) -> bool {
        self.free.len() > self.clean + KEPT
    }

    /// Gives the system back the pages that a burst has touched.
    pub(super) fn trim(&mut self) {
        while self.has_surplus() {
            let start = self.free[self.clean].as_mut_ptr().cast();
            // SAFETY: the piece is a whole mapping whose contents nobody needs.
            unsafe { libc::madvise(start, PIECE, libc::MADV_DONTNEED) };
            self.clean += 1;
        }
    }
}

impl Store for Pool {
    type Piece = Piece;

    /// No link takes more of the shared pieces than it leaves, so stalled peers cannot take all.
    #[inline]
    fn take(&mut self, held: usize) -> Option<Piece> {
        if held > 0 {
            (held <= SHARED - self.shared).then(|| self.cover_one_more().ok())??;
            self.shared += 1;
        }
        Some(self.take_promised())
    }

    #[inline]
    fn put(&mut self, piece: Piece, held: usize) {
        self.shared -= usize::from(held > 0);
        self.put_promised(piece);
    }
}
