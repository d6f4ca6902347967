//! Keeps control calls and data calls apart, at the price of two plain stores to a data call.
//!
//! Under `FI_THREAD_DOMAIN` the program makes one data call at a time, but any thread may make a
//! control call. While the gate is open, a data call goes in without the domain's lock. A control
//! call takes the lock, shuts the gate, and waits for the data call inside to leave. It pays for
//! the ordering of both sides with `membarrier`. While the gate is shut, every call takes the lock.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, compiler_fence};

use selvedge_linux::os;

const SHUT: u32 = u32::MAX;
/// How many data calls take the lock after a control call. A program that registers memory for each
/// transfer thus pays for a lock each time, which costs much less than a barrier.
const PAUSE: u32 = 32;

pub struct Gate {
    /// The fork count of the process that may pass, or `SHUT`.
    open_to: AtomicU32,
    is_occupied: AtomicBool,
    /// Data calls until it opens again. It changes only under the lock.
    pause: AtomicU32,
    /// Reasons to stay shut after that.
    holds: AtomicU32,
}

/// A data call that is inside without the lock.
pub struct Pass<'a>(&'a Gate);

fn membarrier(command: libc::c_int) -> bool {
    // SAFETY: the call touches no memory.
    unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) == 0 }
}

impl Gate {
    /// It never opens unless data calls are `serial` and the kernel can force a barrier.
    pub fn new(serial: bool) -> Self {
        let opens = serial && membarrier(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED);
        let holds = u32::from(!opens).into();
        Self { open_to: SHUT.into(), is_occupied: false.into(), pause: PAUSE.into(), holds }
    }

    #[inline(always)]
    pub fn pass(&self) -> Option<Pass<'_>> {
        self.is_occupied.store(true, Relaxed);
        let pass = Pass(self);
        compiler_fence(SeqCst);
        (self.open_to.load(Acquire) == os::forks()).then_some(pass)
    }

    /// Call it with the lock. When it returns, no data call is inside.
    pub fn shut(&self) {
        self.pause.store(PAUSE, Relaxed);
        if self.open_to.swap(SHUT, SeqCst) != SHUT {
            let fenced = membarrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED);
            assert!(fenced, "membarrier was allowed when the domain was opened, and now is not");
            while self.is_occupied.load(Acquire) {
                std::thread::yield_now();
            }
        }
    }

    /// Keeps it shut until [`release`](Self::release). Call it with the lock, after `shut`.
    pub fn hold(&self) {
        self.holds.fetch_add(1, Relaxed);
    }

    pub fn release(&self) {
        self.holds.fetch_sub(1, Release);
    }

    /// Counts a data call that has taken the lock. No other can pass before this one has ended.
    #[inline]
    pub fn count_locked_call(&self) {
        match self.pause.load(Relaxed) {
            _ if self.holds.load(Acquire) > 0 => {}
            0 => self.open_to.store(os::forks(), Release),
            left => self.pause.store(left - 1, Relaxed),
        }
    }
}

impl Drop for Pass<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.is_occupied.store(false, Release);
    }
}
