//! What a forked child must undo: the library's descriptor numbers, and the flags of open gates.

use std::cell::UnsafeCell;
use std::os::fd::RawFd;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

/// What a descriptor number is used for.
#[derive(Clone, Copy, Default)]
pub(super) enum Entry {
    #[default]
    Foreign,
    Ours,
    /// Ours, and the file of memory that the program can read, at this address and of this length.
    Mapped(usize, usize),
}

/// A pthread mutex, because fork handlers lock it in one function and unlock it in another.
struct Record {
    lock: UnsafeCell<libc::pthread_mutex_t>,
    entries: UnsafeCell<Vec<Entry>>,
    flags: UnsafeCell<Vec<*const AtomicBool>>,
}

// SAFETY: `entries` and `flags` are only touched while `lock` is held.
unsafe impl Sync for Record {}

static RECORD: Record = Record {
    lock: UnsafeCell::new(libc::PTHREAD_MUTEX_INITIALIZER),
    entries: UnsafeCell::new(Vec::new()),
    flags: UnsafeCell::new(Vec::new()),
};
static FORKS: AtomicU32 = AtomicU32::new(0);

/// A number that changes in a forked child, once any descriptor has been opened.
#[inline]
pub fn forks() -> u32 {
    FORKS.load(Ordering::Relaxed)
}

/// The process that something was made in.
#[derive(Clone, Copy, Debug)]
pub struct Origin(u32);

impl Origin {
    /// This process.
    #[inline]
    pub fn here() -> Self {
        Self(forks())
    }

    /// Whether this process is a fork of that one.
    #[inline(always)]
    pub fn is_inherited(self) -> bool {
        self.0 != forks()
    }
}

pub(super) fn lock() {
    // SAFETY: the mutex is initialised and static.
    unsafe { libc::pthread_mutex_lock(RECORD.lock.get()) };
}

pub(super) fn unlock() {
    // SAFETY: every caller holds the mutex.
    unsafe { libc::pthread_mutex_unlock(RECORD.lock.get()) };
}

pub(super) fn with<T>(action: impl FnOnce(&mut Vec<Entry>) -> T) -> T {
    lock();
    // SAFETY: the mutex is held.
    let result = action(unsafe { &mut *RECORD.entries.get() });
    unlock();
    result
}

/// Has forked children find `flag` false.
///
/// # Safety
/// It must stay in place until [`leave_in_children`].
#[cfg_attr(loom, allow(dead_code))]
pub(super) unsafe fn clear_in_children(flag: &AtomicBool) {
    // SAFETY: the mutex is held.
    with(|_| unsafe { &mut *RECORD.flags.get() }.push(flag));
}

#[cfg_attr(loom, allow(dead_code))]
pub(super) fn leave_in_children(flag: &AtomicBool) {
    with(|_| {
        // SAFETY: the mutex is held.
        let flags = unsafe { &mut *RECORD.flags.get() };
        flags.retain(|&other| !std::ptr::eq(other, flag));
        flags.shrink_to_fit();
    });
}

/// For a child, which has the lock from before the fork. Memory that the parent shares with its
/// peers becomes copy-on-write, so that the child can read it and cannot change it for them.
pub(super) fn close_all() {
    FORKS.fetch_add(1, Ordering::Relaxed);
    // SAFETY: the mutex is held, and each flag is in place.
    unsafe { (*RECORD.flags.get()).iter().for_each(|&it| (*it).store(false, Ordering::Relaxed)) };
    // SAFETY: the mutex is held.
    for (fd, entry) in (0 as RawFd..).zip(unsafe { &mut *RECORD.entries.get() }) {
        if let Entry::Mapped(address, len) = *entry {
            let rights = libc::PROT_READ | libc::PROT_WRITE;
            let flags = libc::MAP_PRIVATE | libc::MAP_FIXED | libc::MAP_NORESERVE;
            // SAFETY: the range is the hole that the parent's mapping has left.
            unsafe { libc::mmap(address as *mut _, len, rights, flags, fd, 0) };
        }
        if !matches!(std::mem::take(entry), Entry::Foreign) {
            // SAFETY: its owner sees the changed fork count and leaves the number alone.
            unsafe { libc::close(fd) };
        }
    }
}
