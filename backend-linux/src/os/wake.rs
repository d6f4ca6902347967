//! Sleeping on descriptors, and those that exist only to end a sleep.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::ptr;
use std::sync::Arc;
use std::task::Wake;

use super::{Descriptor, interruption};

fn timespec(nanoseconds: u64) -> libc::timespec {
    libc::timespec {
        tv_sec: (nanoseconds / 1_000_000_000) as _,
        tv_nsec: (nanoseconds % 1_000_000_000) as _,
    }
}

/// Sleeps until one of at most two `fds` is readable, a signal is handled, or `nanoseconds` have
/// passed.
pub fn sleep<'a>(fds: impl IntoIterator<Item = BorrowedFd<'a>>, nanoseconds: Option<u64>) {
    let (mut watches, mut count) =
        ([libc::pollfd { fd: 0, events: libc::POLLIN, revents: 0 }; 2], 0);
    for fd in fds {
        watches[count].fd = fd.as_raw_fd();
        count += 1;
    }
    let timeout = nanoseconds.map(timespec);
    let timeout = timeout.as_ref().map_or(ptr::null(), ptr::from_ref);
    interruption::admit_signals(|mask| {
        // SAFETY: the entries, the timeout and the mask outlive the call.
        unsafe { libc::ppoll(watches.as_mut_ptr(), count as _, timeout, mask) }
    });
}

/// A descriptor that is readable from [`ring`](Self::ring) until [`clear`](Self::clear).
#[derive(Debug)]
pub struct Bell(Descriptor);

impl Bell {
    /// A bell that has not been rung.
    pub fn new() -> io::Result<Self> {
        // SAFETY: the call returns a new descriptor.
        unsafe { Descriptor::open(|| libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK)) }
            .map(Self)
    }

    /// Makes it readable.
    pub fn ring(&self) {
        // SAFETY: a plain call on an open descriptor.
        unsafe { libc::eventfd_write(self.0.as_raw_fd(), 1) };
    }

    /// Makes it unreadable.
    pub fn clear(&self) {
        // SAFETY: the result has a place to go.
        unsafe { libc::eventfd_read(self.0.as_raw_fd(), &mut 0) };
    }
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.ring();
    }
}

impl AsFd for Bell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// A descriptor that is readable from a set time on. Any thread may set it.
#[derive(Debug)]
pub struct Timer(Descriptor);

impl Timer {
    /// A timer that is not set.
    pub fn new() -> io::Result<Self> {
        let flags = libc::TFD_CLOEXEC | libc::TFD_NONBLOCK;
        // SAFETY: the call returns a new descriptor.
        unsafe { Descriptor::open(|| libc::timerfd_create(libc::CLOCK_MONOTONIC, flags)) }.map(Self)
    }

    /// Sets it to a time of [`now`](super::now), or to never.
    pub fn set(&self, time: Option<u64>) {
        let value = libc::itimerspec {
            it_interval: timespec(0),
            it_value: timespec(time.map_or(0, |time| time.max(1))),
        };
        let (fd, flags) = (self.0.as_raw_fd(), libc::TFD_TIMER_ABSTIME);
        // SAFETY: `value` outlives the call.
        unsafe { libc::timerfd_settime(fd, flags, &value, ptr::null_mut()) };
    }
}

impl AsFd for Timer {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// A [`Timer`] that knows its time, and so makes no system call that would change nothing.
#[derive(Debug)]
pub struct Alarm {
    timer: Timer,
    time: Option<u64>,
}

impl Alarm {
    /// An alarm that is not set.
    pub fn new() -> io::Result<Self> {
        Ok(Self { timer: Timer::new()?, time: None })
    }

    /// When it goes off.
    pub fn time(&self) -> Option<u64> {
        self.time
    }

    /// As [`Timer::set`].
    pub fn set(&mut self, time: Option<u64>) {
        if std::mem::replace(&mut self.time, time) != time {
            self.timer.set(time);
        }
    }
}

impl AsFd for Alarm {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.timer.as_fd()
    }
}
