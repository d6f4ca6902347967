//! Anonymous memory that becomes resident one small page at a time.

use std::io;
use std::mem::MaybeUninit;
use std::slice::from_raw_parts_mut;

use selvedge_core::Span;

pub(super) struct Memory(Span);

impl Memory {
    pub(super) fn new(len: usize) -> io::Result<Self> {
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let kind = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: a new mapping, which the span covers until `drop`.
        unsafe {
            let start = libc::mmap(std::ptr::null_mut(), len, access, kind, -1, 0);
            if start == libc::MAP_FAILED {
                return Err(io::Error::last_os_error());
            }
            libc::madvise(start, len, libc::MADV_NOHUGEPAGE);
            Ok(Self(Span::new(start.cast(), len)))
        }
    }

    /// The first `len` bytes, and the rest.
    ///
    /// # Safety
    /// It may be called once, and neither part may be used after `self` is dropped.
    pub(super) unsafe fn split<'a>(
        &mut self,
        len: usize,
    ) -> (&'a mut [u8], &'a mut [MaybeUninit<u8>]) {
        let (front, back) = (self.0.take(len), self.0.skip(len));
        // SAFETY: the parts are mapped, zeroed and apart.
        unsafe {
            let back = from_raw_parts_mut(back.as_ptr().cast(), back.len());
            (from_raw_parts_mut(front.as_ptr(), front.len()), back)
        }
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours and is not used again.
        unsafe { libc::munmap(self.0.as_ptr().cast(), self.0.len()) };
    }
}
