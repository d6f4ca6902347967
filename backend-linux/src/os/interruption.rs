//! Waits that end when a signal is handled.
//!
//! A wait alternates between polling and sleeping, and only a sleep can tell that a handler has
//! run. So a wait that lasts blocks the thread's signals, and lets them in only where it sleeps.

use std::cell::Cell;
use std::marker::PhantomData;
use std::{io, mem, ptr};

use super::now;

/// How often a wait that is too busy to sleep lets signals in, in nanoseconds.
const INTERVAL: u64 = 1_000_000;
/// It reads the clock once in this many polls.
const POLLS_PER_CLOCK: u32 = 64;
/// Blocking one of these would turn a fault that the program handles into its death.
const FAULTS: [libc::c_int; 6] =
    [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGTRAP, libc::SIGSYS];

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    NotWaiting,
    Waiting,
    Interrupted,
}

thread_local! {
    static STATE: Cell<State> = const { Cell::new(State::NotWaiting) };
    /// The thread's own mask, while a wait has replaced it.
    static MASK: Cell<Option<libc::sigset_t>> = const { Cell::new(None) };
}

/// One thread's wait. It costs no system call unless it sleeps or lasts a millisecond.
#[derive(Debug)]
pub struct Interruptible {
    polls: u32,
    next_look: Option<u64>,
    _thread: PhantomData<*const ()>,
}

impl Interruptible {
    /// Begins a wait, which ends when this is dropped.
    #[inline]
    pub fn begin() -> Self {
        STATE.set(State::Waiting);
        Self { polls: 0, next_look: None, _thread: PhantomData }
    }

    /// Whether a handler has run. Ask after every poll and every [`sleep`](super::sleep).
    #[inline]
    pub fn is_interrupted(&mut self) -> bool {
        self.polls = self.polls.wrapping_add(1);
        if self.polls.is_multiple_of(POLLS_PER_CLOCK) {
            let now = now();
            if *self.next_look.get_or_insert(now + INTERVAL) <= now {
                self.next_look = Some(now + INTERVAL);
                let at_once = libc::timespec { tv_sec: 0, tv_nsec: 0 };
                // SAFETY: the timeout and the mask outlive the call.
                admit_signals(|mask| unsafe { libc::ppoll(ptr::null_mut(), 0, &at_once, mask) });
            }
        }
        STATE.get() == State::Interrupted
    }
}

impl Drop for Interruptible {
    fn drop(&mut self) {
        STATE.set(State::NotWaiting);
        MASK.take().inspect(restore_signals);
    }
}

pub(super) fn restore_signals(mask: &libc::sigset_t) {
    // SAFETY: the mask outlives the call.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, mask, ptr::null_mut()) };
}

/// Blocks every signal but the faults, and returns the mask that the thread had.
pub(super) fn block_signals() -> libc::sigset_t {
    // SAFETY: all zeroes is a valid set, and both outlive the calls.
    unsafe {
        let (mut blocked, mut own) = (mem::zeroed(), mem::zeroed());
        libc::sigfillset(&mut blocked);
        for fault in FAULTS {
            libc::sigdelset(&mut blocked, fault);
        }
        libc::pthread_sigmask(libc::SIG_BLOCK, &blocked, &mut own);
        own
    }
}

/// Makes a system call that sleeps under the mask that it is given, or the thread's if that is null.
pub(super) fn admit_signals(call: impl FnOnce(*const libc::sigset_t) -> libc::c_int) {
    if STATE.get() == State::NotWaiting {
        call(ptr::null());
        return;
    }
    let mask = MASK.get().unwrap_or_else(block_signals);
    MASK.set(Some(mask));
    if call(&mask) < 0 && io::Error::last_os_error().kind() == io::ErrorKind::Interrupted {
        STATE.set(State::Interrupted);
    }
}
