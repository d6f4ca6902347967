//! File descriptors that a forked child does not keep.
//!
//! A child that held a copy of a socket would hide its parent's death from peers, and one that
//! shared an `epoll` set could change the parent's. So every descriptor is recorded, and a fork
//! handler closes them all in the child.

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};

use selvedge_core::Span;

use super::record::{self, Entry, Origin};
use super::{Resource, check, fork};

/// `select` takes no number from here on.
const BEYOND_SELECT: RawFd = libc::FD_SETSIZE as RawFd;
/// The numbers from here to there are left to the program, if the hard limit allows.
const CROWDED: RawFd = BEYOND_SELECT - 256;

/// An owned descriptor. In a forked child it is closed already, and calls on it fail.
#[derive(Debug)]
pub struct Descriptor {
    fd: RawFd,
    origin: Origin,
}

impl Descriptor {
    /// Owns the result of `create`, a system call that must not block. It is called again for as
    /// long as it meets a limit of descriptors that can be raised.
    ///
    /// # Safety
    /// `create` must return a descriptor that nothing else owns, or -1 with `errno` set.
    pub(crate) unsafe fn open(mut create: impl FnMut() -> RawFd) -> io::Result<Self> {
        let is_full = |error: &io::Error| error.raw_os_error() == Some(libc::EMFILE);
        loop {
            // SAFETY: the caller's promise.
            match unsafe { Self::adopt(&mut create) } {
                Err(error) if is_full(&error) && Resource::Descriptors.raise() => {}
                opened => return opened,
            }
        }
    }

    /// Calls `create` once. No fork can come between the call and the record of it.
    ///
    /// # Safety
    /// As for [`open`](Self::open).
    pub(super) unsafe fn adopt(create: impl FnOnce() -> RawFd) -> io::Result<Self> {
        fork::install_handlers();
        record::with(|entries| {
            let fd = check(create())?;
            if entries.len() <= fd as usize {
                entries.resize(fd as usize + 1, Entry::Foreign);
            }
            entries[fd as usize] = Entry::Ours;
            Ok(Self { fd, origin: Origin::here() })
        })
    }

    /// Opens a file for reading and writing.
    pub(crate) fn open_file(path: &CStr) -> io::Result<Self> {
        let flags = libc::O_RDWR | libc::O_CLOEXEC | libc::O_NONBLOCK | libc::O_NOCTTY;
        // SAFETY: the path is a C string, and the call returns a new descriptor.
        unsafe { Self::open(|| libc::open(path.as_ptr(), flags)) }
    }

    /// Locks one byte of a file until it is closed or unlocked. False if somebody else has it.
    pub(crate) fn lock_byte(&self, at: usize) -> io::Result<bool> {
        match self.set_lock(at, libc::F_WRLCK) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(false),
            locked => locked.map(|()| true),
        }
    }

    pub(crate) fn unlock_byte(&self, at: usize) {
        let _ = self.set_lock(at, libc::F_UNLCK);
    }

    fn set_lock(&self, at: usize, kind: i32) -> io::Result<()> {
        // SAFETY: all zeroes is a valid `flock`.
        let mut lock: libc::flock = unsafe { std::mem::zeroed() };
        (lock.l_type, lock.l_start, lock.l_len) = (kind as _, at as _, 1);
        // SAFETY: `lock` is valid for the call.
        check(unsafe { libc::fcntl(self.as_raw_fd(), libc::F_OFD_SETLK, &lock) }).map(drop)
    }

    /// What `fstat` says of it.
    pub(crate) fn status(&self) -> io::Result<libc::stat> {
        // SAFETY: all zeroes is a valid `stat`, and the call only fills it.
        unsafe {
            let mut status = std::mem::zeroed();
            check(libc::fstat(self.as_raw_fd(), &mut status)).map(|_| status)
        }
    }

    /// Itself, under a number that `select` cannot take once those that it can are scarce. So many
    /// peers neither use up the program's numbers nor push its own past `FD_SETSIZE`.
    pub(crate) fn out_of_the_way(self) -> Self {
        let limit = Resource::Descriptors;
        let has_room = || limit.limit().is_none_or(|it| it > BEYOND_SELECT as u64) || limit.raise();
        if !(CROWDED..BEYOND_SELECT).contains(&self.fd) || !has_room() {
            return self;
        }
        // SAFETY: the call returns a new descriptor.
        unsafe { Self::open(|| libc::fcntl(self.fd, libc::F_DUPFD_CLOEXEC, BEYOND_SELECT)) }
            .unwrap_or(self)
    }

    /// Has forked children map this file at `span`, copy-on-write.
    ///
    /// # Safety
    /// `span` must be a mapping of the file that children lack, and must outlive this descriptor.
    pub(crate) unsafe fn map_in_children(&self, span: Span) {
        let entry = Entry::Mapped(span.as_ptr().expose_provenance(), span.len().max(1));
        record::with(|entries| entries[self.fd as usize] = entry);
    }

    /// Whether it is readable now.
    pub fn is_readable(&self) -> bool {
        let mut watch = libc::pollfd { fd: self.as_raw_fd(), events: libc::POLLIN, revents: 0 };
        // SAFETY: the entry outlives the call.
        unsafe { libc::poll(&mut watch, 1, 0) != 0 }
    }

    /// Whether this process is a fork of the one that opened it.
    pub(crate) fn is_inherited(&self) -> bool {
        self.origin.is_inherited()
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
            record::with(|entries| {
                entries[self.fd as usize] = Entry::Foreign;
                // SAFETY: the descriptor is ours and is not used again.
                unsafe { libc::close(self.fd) };
            });
        }
    }
}
