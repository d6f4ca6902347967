//! A level-triggered `epoll` set.
//!
//! Linux nests at most five sets, and the program may want three. So the set that a program sleeps
//! on holds no other: a transport's set repeats each of its descriptors there.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::Arc;

use super::{Descriptor, check};

/// What to watch a descriptor for. Errors and hang-ups are always reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interest {
    /// Bytes to read.
    Read,
    /// Bytes to read, or room to write.
    ReadWrite,
    /// Room to write.
    Write,
    /// Bytes to read, reported once for each [`modify`](Poller::modify).
    ReadOnce,
    /// Bytes to read, reported each time that more come.
    Edges,
    /// Nothing for now.
    Nothing,
}

/// A descriptor that is ready.
#[derive(Clone, Copy, Debug)]
pub struct Ready {
    /// The token that it was added with.
    pub token: u64,
    /// A read would not block: it gives bytes, the end or an error.
    pub readable: bool,
    /// A write would not block.
    pub writable: bool,
}

/// A set of descriptors, itself readable while any of them is ready.
#[derive(Debug)]
pub struct Poller {
    set: Descriptor,
    /// Another set that has each descriptor too, all under this token.
    mirror: Option<(Arc<Poller>, u64)>,
}

impl Poller {
    /// The most descriptors that one call of [`ready`](Self::ready) gives.
    pub const BATCH: usize = 64;

    /// An empty set.
    pub fn new() -> io::Result<Self> {
        // SAFETY: the call returns a new descriptor.
        let set = unsafe { Descriptor::open(|| libc::epoll_create1(libc::EPOLL_CLOEXEC)) }?;
        Ok(Self { set, mirror: None })
    }

    /// Has `outer` watch, under `token`, every descriptor that is added from now on.
    pub fn mirror_in(&mut self, outer: &Arc<Poller>, token: u64) {
        self.mirror = Some((outer.clone(), token));
    }

    /// Starts watching `fd`.
    pub fn add(&self, fd: impl AsFd, token: u64, interest: Interest) -> io::Result<()> {
        self.control(libc::EPOLL_CTL_ADD, fd.as_fd(), token, interest)
    }

    /// Changes the token or the interest of a watched descriptor.
    pub fn modify(&self, fd: impl AsFd, token: u64, interest: Interest) -> io::Result<()> {
        self.control(libc::EPOLL_CTL_MOD, fd.as_fd(), token, interest)
    }

    /// Stops watching `fd`, if it is watched.
    pub fn remove(&self, fd: impl AsFd) {
        let _ = self.control(libc::EPOLL_CTL_DEL, fd.as_fd(), 0, Interest::Read);
    }

    /// Descriptors that are ready now.
    pub fn ready(&self) -> impl Iterator<Item = Ready> + use<> {
        self.wait(false)
    }

    /// As [`ready`](Self::ready), after sleeping until there is one if it `may_sleep`.
    pub fn wait(&self, may_sleep: bool) -> impl Iterator<Item = Ready> + use<> {
        let (fd, timeout) = (self.as_raw_fd(), -i32::from(may_sleep));
        let mut events = [libc::epoll_event { events: 0, u64: 0 }; Self::BATCH];
        // SAFETY: `events` has room for the count given.
        let count = unsafe { libc::epoll_wait(fd, events.as_mut_ptr(), Self::BATCH as _, timeout) };
        events.into_iter().take(count.max(0) as usize).map(|event| Ready {
            token: event.u64,
            readable: event.events & !(libc::EPOLLOUT as u32) != 0,
            writable: event.events & libc::EPOLLOUT as u32 != 0,
        })
    }

    fn control(&self, op: i32, fd: BorrowedFd<'_>, token: u64, want: Interest) -> io::Result<()> {
        let events = match want {
            Interest::Read => libc::EPOLLIN,
            Interest::ReadWrite => libc::EPOLLIN | libc::EPOLLOUT,
            Interest::Write => libc::EPOLLOUT,
            Interest::ReadOnce => libc::EPOLLIN | libc::EPOLLONESHOT,
            Interest::Edges => libc::EPOLLIN | libc::EPOLLET,
            Interest::Nothing => 0,
        };
        let mut event = libc::epoll_event { events: events as u32, u64: token };
        // SAFETY: `event` is valid for the call.
        check(unsafe { libc::epoll_ctl(self.as_raw_fd(), op, fd.as_raw_fd(), &mut event) })?;
        let Some((outer, token)) = &self.mirror else { return Ok(()) };
        outer.control(op, fd, *token, want).inspect_err(|_| {
            if op == libc::EPOLL_CTL_ADD {
                self.remove(fd);
            }
        })
    }

    /// Whether any descriptor is ready now.
    pub fn is_readable(&self) -> bool {
        self.set.is_readable()
    }
}

impl AsRawFd for Poller {
    fn as_raw_fd(&self) -> RawFd {
        self.set.as_raw_fd()
    }
}

impl AsFd for Poller {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.set.as_fd()
    }
}
