//! A board's cache maintenance, and a window that uses it.

use core::ffi::c_void;

use selvedge_core::Span;
use selvedge_core::hosted::Cache;
use selvedge_core::link::ring::{RawWindow, Window};

/// Acts on every cache line that the bytes touch, and returns once that is done.
pub type SelvedgeLines =
    Option<unsafe extern "C" fn(context: *mut c_void, bytes: *mut c_void, len: usize)>;

/// Maintenance of a cache whose lines have at most 64 bytes. A coherent board leaves it zero.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct SelvedgeCache {
    /// Passed to the callbacks.
    pub context: *mut c_void,
    /// Writes changed lines back to memory.
    pub clean: SelvedgeLines,
    /// Drops lines, so that the next read goes to memory.
    pub invalidate: SelvedgeLines,
}

impl SelvedgeCache {
    fn call(&self, hook: SelvedgeLines, bytes: Span) {
        if let Some(hook) = hook {
            // SAFETY: a span is valid, and the card's maker vouched for the callback.
            unsafe { hook(self.context, bytes.as_ptr().cast(), bytes.len()) };
        }
    }
}

impl Cache for SelvedgeCache {
    fn clean(&mut self, bytes: Span) {
        self.call(self.clean, bytes);
    }

    fn invalidate(&mut self, bytes: Span) {
        self.call(self.invalidate, bytes);
    }
}

/// Each lane keeps several copies of this, so the hooks stay behind a pointer.
#[derive(Clone, Copy)]
pub(crate) struct CachedWindow(pub(crate) RawWindow, pub(crate) &'static SelvedgeCache);

impl Window for CachedWindow {
    fn size(&self) -> usize {
        self.0.size()
    }

    fn load(&self, at: usize) -> u32 {
        self.invalidate(at, 4);
        self.0.load(at)
    }

    fn store(&self, at: usize, word: u32) {
        self.0.store(at, word);
        self.clean(at, 4);
    }

    fn span(&self, at: usize, len: usize) -> Span {
        self.0.span(at, len)
    }

    fn clean(&self, at: usize, len: usize) {
        self.1.call(self.1.clean, self.span(at, len));
    }

    fn invalidate(&self, at: usize, len: usize) {
        self.1.call(self.1.invalidate, self.span(at, len));
    }
}
