//! Buffers that a link holds only while it has bytes in them.
//!
//! Opening a link reserves address space for its buffers, so taking one neither fails nor
//! allocates. The last one returned is taken first, so only as many are resident as were ever in
//! use together.

use std::io;

use selvedge_core::Span;

use crate::os::Mapping;

/// A queue of bytes in one piece of a [`Pool`], or in none.
#[derive(Debug, Default)]
pub(super) struct Buffer {
    memory: Span,
    start: usize,
    end: usize,
}

impl Buffer {
    #[inline]
    pub(super) fn capacity(&self) -> usize {
        self.memory.len()
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.start == self.end
    }

    #[inline]
    pub(super) fn bytes(&self) -> Span {
        self.memory.take(self.end).skip(self.start)
    }

    #[inline]
    pub(super) fn room(&self) -> Span {
        self.memory.skip(self.end)
    }

    /// Counts `len` bytes that were written to [`room`](Self::room).
    #[inline]
    pub(super) fn grow(&mut self, len: usize) {
        self.end += len;
    }

    /// Drops up to `len` bytes from the front, and returns how many more were asked for.
    #[inline]
    pub(super) fn consume(&mut self, len: usize) -> usize {
        let taken = len.min(self.end - self.start);
        self.start += taken;
        len - taken
    }

    #[inline]
    pub(super) fn append(&mut self, bytes: Span) {
        self.end += self.room().copy_from(bytes);
    }

    /// Moves the bytes to the front, to make all the room there is.
    #[inline]
    pub(super) fn compact(&mut self) {
        (self.start, self.end) = (0, self.memory.copy_from(self.bytes()));
    }
}

/// Pieces of anonymous memory, all of one size.
pub(super) struct Pool {
    size: usize,
    all: Vec<Mapping>,
    free: Vec<Span>,
    /// No piece of `free` below this index has resident pages.
    clean: usize,
}

impl Pool {
    /// How many free pieces stay resident.
    const KEPT: usize = 4;

    pub(super) fn new(size: usize) -> Self {
        Self { size, all: Vec::new(), free: Vec::new(), clean: 0 }
    }

    /// Makes sure that the pool has `count` pieces in all.
    pub(super) fn reserve(&mut self, count: usize) -> io::Result<()> {
        while self.all.len() < count {
            let mapping = Mapping::private(self.size)?;
            mapping.avoid_huge_pages();
            // SAFETY: it stays mapped until the pool is dropped, and links do not outlive that.
            let piece = unsafe { mapping.span() };
            self.all.push(mapping);
            self.free.reserve(self.all.len() - self.free.len());
            self.free.insert(self.clean, piece);
            self.clean += 1;
        }
        Ok(())
    }

    /// An empty buffer, which has no capacity if every piece is in use.
    #[inline]
    pub(super) fn take(&mut self) -> Buffer {
        let memory = self.free.pop().unwrap_or_default();
        self.clean = self.clean.min(self.free.len());
        Buffer { memory, start: 0, end: 0 }
    }

    /// Takes `buffer`'s memory back, if it is this pool's.
    #[inline]
    pub(super) fn put(&mut self, buffer: &mut Buffer) {
        if buffer.capacity() == self.size {
            self.free.push(std::mem::take(buffer).memory);
        }
    }

    /// Whether [`trim`](Self::trim) would free anything.
    pub(super) fn has_surplus(&self) -> bool {
        self.free.len() > self.clean + Self::KEPT
    }

    /// Gives the system back the pages that a burst has touched.
    pub(super) fn trim(&mut self) {
        while self.has_surplus() {
            let piece = self.free[self.clean];
            // SAFETY: the piece is a whole mapping whose contents nobody needs.
            unsafe { libc::madvise(piece.as_ptr().cast(), piece.len(), libc::MADV_DONTNEED) };
            self.clean += 1;
        }
    }
}

/// The pools of one transport.
pub(super) struct Pools {
    /// Two pieces for each link: one to read into and one to write from.
    pub(super) small: Pool,
    /// A few pieces that insure long segments against a short write.
    pub(super) large: Pool,
}

impl Pools {
    pub(super) const SMALL: usize = 64 << 10;
    pub(super) const LARGE: usize = 1 << 20;

    pub(super) fn new() -> Self {
        Self { small: Pool::new(Self::SMALL), large: Pool::new(Self::LARGE) }
    }

    pub(super) fn reserve_for(&mut self, links: usize) -> io::Result<()> {
        self.small.reserve(2 * links)?;
        self.large.reserve(links.min(Pool::KEPT))
    }

    #[inline]
    pub(super) fn put(&mut self, buffer: &mut Buffer) {
        self.small.put(buffer);
        self.large.put(buffer);
    }
}
