//! Storage for a domain with the host's limits, which costs memory only where it is touched.

use std::mem::MaybeUninit;

use libc::{MAP_ANONYMOUS, MAP_FAILED, MAP_NORESERVE, MAP_PRIVATE, PROT_READ, PROT_WRITE};
use selvedge_core::Limits;

pub struct Mapping(*mut libc::c_void);

const LEN: usize = Limits::HOST.storage_bytes();

impl Mapping {
    pub fn new() -> Self {
        let flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
        // SAFETY: the kernel picks a place that nothing uses.
        let start =
            unsafe { libc::mmap(std::ptr::null_mut(), LEN, PROT_READ | PROT_WRITE, flags, -1, 0) };
        assert_ne!(start, MAP_FAILED);
        // SAFETY: the advice changes no byte.
        unsafe { libc::madvise(start, LEN, libc::MADV_NOHUGEPAGE) };
        Self(start)
    }

    pub fn bytes(&mut self) -> &mut [MaybeUninit<u8>] {
        // SAFETY: the mapping is this long, and is borrowed exclusively.
        unsafe { std::slice::from_raw_parts_mut(self.0.cast(), LEN) }
    }

    /// The bytes of the pages that have been touched.
    pub fn resident(&self) -> usize {
        // SAFETY: no memory is passed.
        let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        let mut pages = vec![0u8; LEN.div_ceil(page)];
        // SAFETY: there is a byte for each page of the mapping.
        assert_eq!(unsafe { libc::mincore(self.0, LEN, pages.as_mut_ptr()) }, 0);
        page * pages.iter().filter(|&&state| state & 1 == 1).count()
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: nothing borrows the mapping any more.
        unsafe { libc::munmap(self.0, LEN) };
    }
}
