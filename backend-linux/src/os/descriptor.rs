//! File descriptors that a forked child does not keep.
//!
//! A child that held a copy of a socket would hide its parent's death from peers, and one that
//! shared an `epoll` set could change the parent's. So every descriptor is recorded, and a fork
//! handler closes them all in the child.

use std::cell::UnsafeCell;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::Once;
use std::sync::atomic::{AtomicU32, Ordering};

use super::check;

/// Which descriptor numbers are ours. A pthread mutex, because fork handlers lock it in one
/// function and unlock it in another.
struct Registry {
    lock: UnsafeCell<libc::pthread_mutex_t>,
    ours: UnsafeCell<Vec<bool>>,
}

// SAFETY: `ours` is only touched while `lock` is held.
unsafe impl Sync for Registry {}

static REGISTRY: Registry = Registry {
    lock: UnsafeCell::new(libc::PTHREAD_MUTEX_INITIALIZER),
    ours: UnsafeCell::new(Vec::new()),
};
static FORKS: AtomicU32 = AtomicU32::new(0);

extern "C" fn lock() {
    // SAFETY: the mutex is initialised and static.
    unsafe { libc::pthread_mutex_lock(REGISTRY.lock.get()) };
}

extern "C" fn unlock() {
    // SAFETY: every caller holds the mutex.
    unsafe { libc::pthread_mutex_unlock(REGISTRY.lock.get()) };
}

extern "C" fn in_child() {
    FORKS.fetch_add(1, Ordering::Relaxed);
    // SAFETY: a child starts with one thread.
    unsafe { selvedge_core::unlock_after_fork() };
    // SAFETY: the mutex was locked before the fork.
    for (fd, ours) in unsafe { &mut *REGISTRY.ours.get() }.iter_mut().enumerate() {
        if std::mem::take(ours) {
            // SAFETY: its owner sees the changed fork count and leaves the number alone.
            unsafe { libc::close(fd as RawFd) };
        }
    }
    unlock();
}

fn with_registry<T>(action: impl FnOnce(&mut Vec<bool>) -> T) -> T {
    static HANDLERS: Once = Once::new();
    HANDLERS.call_once(|| {
        // SAFETY: the child's handler calls only async-signal-safe functions.
        unsafe { libc::pthread_atfork(Some(lock), Some(unlock), Some(in_child)) };
    });
    lock();
    // SAFETY: the mutex is held.
    let result = action(unsafe { &mut *REGISTRY.ours.get() });
    unlock();
    result
}

/// A number that changes in a forked child, once any descriptor has been opened.
#[inline]
pub fn forks() -> u32 {
    FORKS.load(Ordering::Relaxed)
}

/// An owned descriptor. In a forked child it is closed already, and calls on it fail.
#[derive(Debug)]
pub struct Descriptor {
    fd: RawFd,
    forks: u32,
}

impl Descriptor {
    /// Owns the result of `create`, a system call that must not block. No fork can come between
    /// the call and the record of it.
    ///
    /// # Safety
    /// `create` must return a descriptor that nothing else owns, or -1 with `errno` set.
    pub(crate) unsafe fn open(create: impl FnOnce() -> RawFd) -> io::Result<Self> {
        with_registry(|ours| {
            let fd = check(create())?;
            if ours.len() <= fd as usize {
                ours.resize(fd as usize + 1, false);
            }
            ours[fd as usize] = true;
            Ok(Self { fd, forks: forks() })
        })
    }

    /// Another descriptor for the file that `fd` names.
    pub fn duplicate(fd: BorrowedFd<'_>) -> io::Result<Self> {
        // SAFETY: the call returns a new descriptor.
        unsafe { Self::open(|| libc::fcntl(fd.as_raw_fd(), libc::F_DUPFD_CLOEXEC, 0)) }
    }

    /// Whether it is readable now.
    pub fn is_readable(&self) -> bool {
        let mut watch = libc::pollfd { fd: self.as_raw_fd(), events: libc::POLLIN, revents: 0 };
        // SAFETY: the entry outlives the call.
        unsafe { libc::poll(&mut watch, 1, 0) != 0 }
    }

    /// Whether this process is a fork of the one that opened it.
    fn is_inherited(&self) -> bool {
        self.forks != forks()
    }
}

impl AsRawFd for Descriptor {
    #[inline]
    fn as_raw_fd(&self) -> RawFd {
        // A number that is never open, since the child may have reused the real one.
        if self.is_inherited() { RawFd::MAX } else { self.fd }
    }
}

impl AsFd for Descriptor {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the number is open for as long as `self` lives, or can name no file at all.
        unsafe { BorrowedFd::borrow_raw(self.as_raw_fd()) }
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        if !self.is_inherited() {
            with_registry(|ours| {
                ours[self.fd as usize] = false;
                // SAFETY: the descriptor is ours and is not used again.
                unsafe { libc::close(self.fd) };
            });
        }
    }
}
