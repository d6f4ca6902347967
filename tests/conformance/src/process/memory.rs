//! The memory that a process gives its agent. It is never unmapped.

use std::ptr;

use libc::{MAP_ANONYMOUS, MAP_FIXED, MAP_NORESERVE, MAP_PRIVATE, MAP_SHARED};
use selvedge_core::Span;

use super::checked;

/// In folded memory, the bytes within [`WINDOW_BYTES`] of each multiple of this are their own.
pub(crate) const FOLD_BYTES: u64 = 1 << 30;
/// All other bytes of folded memory repeat with this period.
pub(crate) const WINDOW_BYTES: u64 = 1 << 20;

/// Maps `len` bytes at `at`, or anywhere.
///
/// # Safety
/// Nothing may be using what is mapped at `at`.
unsafe fn map(at: *mut u8, len: u64, flags: i32, file: i32) -> *mut u8 {
    let protection = libc::PROT_READ | libc::PROT_WRITE;
    // SAFETY: the caller vouches for the address.
    let start = unsafe { libc::mmap(at.cast(), len as usize, protection, flags, file, 0) };
    assert_ne!(start, libc::MAP_FAILED, "{}", std::io::Error::last_os_error());
    start.cast()
}

/// Zeros that cost nothing until they are touched.
pub(super) fn private(len: u64) -> Span {
    // SAFETY: the kernel picks the address, and the mapping stays.
    unsafe {
        let start = map(ptr::null_mut(), len, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1);
        Span::new(start, len as usize)
    }
}

/// Gigabytes of address space over a few megabytes of memory.
pub(super) fn folded(len: u64) -> Span {
    let memory = private(len);
    // SAFETY: the name is a C string, and the descriptor is this function's own.
    let file = unsafe {
        let file = checked(libc::memfd_create(c"folded".as_ptr(), libc::MFD_CLOEXEC));
        checked(libc::ftruncate(file, WINDOW_BYTES as libc::off_t));
        file
    };
    let shared = |at: &u64| (WINDOW_BYTES..FOLD_BYTES - WINDOW_BYTES).contains(&(at % FOLD_BYTES));
    for at in (0..len / WINDOW_BYTES).map(|nth| nth * WINDOW_BYTES).filter(shared) {
        let flags = MAP_SHARED | MAP_FIXED | libc::MAP_POPULATE;
        // SAFETY: this replaces a part of `memory`, which nothing uses yet.
        unsafe { map(memory.skip(at as usize).as_ptr(), WINDOW_BYTES, flags, file) };
    }
    memory
}
