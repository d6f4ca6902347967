//! How a ring reaches the memory that it lives in.

use core::sync::atomic::{AtomicU32, Ordering, fence};

use crate::memory::Span;

/// Shared bytes, with the hooks that memory without cache coherence needs.
pub trait Window {
    /// The ordering that the ring needs of a load.
    const LOAD: Ordering = Ordering::Acquire;
    /// The ordering that it needs of a store.
    const STORE: Ordering = Ordering::Release;
    /// The ordering that it needs of a fence.
    const FENCE: Ordering = Ordering::SeqCst;

    /// Its length in bytes.
    fn size(&self) -> usize;

    /// Loads the word at a multiple of four, with acquire ordering.
    fn load(&self, at: usize) -> u32;

    /// Stores a word, with release ordering.
    fn store(&self, at: usize, word: u32);

    /// Its `len` bytes at `at`.
    fn span(&self, at: usize, len: usize) -> Span;

    /// Orders earlier stores before later loads.
    #[inline(always)]
    fn fence(&self) {
        fence(Self::FENCE);
    }

    /// A hint that the free line at `at` will be written soon. It may change any byte of the line
    /// but the first four.
    #[inline(always)]
    fn claim(&self, at: usize) {
        let _ = at;
    }

    /// Makes bytes that were just written through a span visible to the other side.
    #[inline(always)]
    fn clean(&self, at: usize, len: usize) {
        let _ = (at, len);
    }

    /// Drops stale copies of bytes that are about to be read through a span.
    #[inline(always)]
    fn invalidate(&self, at: usize, len: usize) {
        let _ = (at, len);
    }
}

/// A window in coherent memory.
#[derive(Clone, Copy, Debug)]
pub struct RawWindow(Span);

impl RawWindow {
    /// The window over `bytes`, which must be writable. Panics unless they start on a word.
    pub fn new(bytes: Span) -> Self {
        assert!(bytes.as_ptr().addr().is_multiple_of(4), "a window must start on a word");
        Self(bytes.take(bytes.len() & !3))
    }

    /// The word that holds the byte at `at`.
    #[inline(always)]
    pub fn word(&self, at: usize) -> &AtomicU32 {
        assert!(at < self.0.len());
        // SAFETY: the span is valid, whole words long and aligned, and the word is inside it.
        unsafe { AtomicU32::from_ptr(self.0.as_ptr().add(at & !3).cast()) }
    }
}

impl Window for RawWindow {
    #[inline(always)]
    fn size(&self) -> usize {
        self.0.len()
    }

    #[inline(always)]
    fn load(&self, at: usize) -> u32 {
        u32::from_le(self.word(at).load(Self::LOAD))
    }

    #[inline(always)]
    fn store(&self, at: usize, word: u32) {
        self.word(at).store(word.to_le(), Self::STORE);
    }

    #[inline(always)]
    fn span(&self, at: usize, len: usize) -> Span {
        assert!(at <= self.0.len() && len <= self.0.len() - at);
        self.0.skip(at).take(len)
    }
}
