//! Keeps visitors apart from a value's owner, at the price of two plain stores to the owner.
//!
//! The owner makes one call at a time, and marks where it enters and leaves. A visitor is any other
//! thread. It takes the gate's lock, shuts the gate, and waits for the mark to go. It pays for the
//! ordering of both sides with `membarrier`. While the gate is shut, the owner sets its mark under
//! that lock. A fork shuts every gate in the child for good, so one test finds both cases.

use std::cell::UnsafeCell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, compiler_fence};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::process::membarrier;
use super::{Origin, fork, record};

/// How many of the owner's calls take the lock after a visit. Frequent visits thus cost a lock
/// each, which is much less than a barrier.
const PAUSE: u32 = 32;

/// Who comes to a gate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Users {
    /// The owner alone.
    Owner,
    /// The owner, and threads that [`visit`](Gate::visit).
    OwnerAndVisitors,
    /// Threads that keep apart by a lock of their own. The gate is [held](Visit::hold) for ever.
    Many,
}

/// A value at a fixed address, behind a gate. It shares no cache line with another.
#[repr(C, align(64))]
pub struct Gate<T> {
    is_open: AtomicBool,
    is_occupied: AtomicBool,
    /// False if the kernel cannot force a barrier on the owner.
    reopens: bool,
    origin: Origin,
    /// Reasons to turn the owner away.
    holds: AtomicU32,
    /// The owner's calls until it opens again. A visitor keeps this lock.
    pause: Mutex<u32>,
    value: UnsafeCell<T>,
}

// SAFETY: the value is reached only through a raw pointer.
unsafe impl<T: Send> Sync for Gate<T> {}

/// The owner's mark, until this is dropped.
pub struct Pass<'a>(&'a AtomicBool);

/// Keeps the owner and other visitors out, until this is dropped.
pub struct Visit<'a> {
    holds: &'a AtomicU32,
    _pause: MutexGuard<'a, u32>,
}

impl<T> Gate<T> {
    /// Moves `value` to where it stays.
    pub fn new(value: T, users: Users) -> Arc<Self> {
        let reopens = users == Users::OwnerAndVisitors
            && membarrier(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED);
        let gate = Arc::new(Self {
            is_open: (users == Users::Owner).into(),
            is_occupied: false.into(),
            reopens,
            origin: Origin::here(),
            holds: u32::from(users == Users::Many).into(),
            pause: PAUSE.into(),
            value: value.into(),
        });
        fork::install_handlers();
        // SAFETY: the `Arc` is shared from now on, and `drop` withdraws the flag.
        unsafe { record::clear_in_children(&gate.is_open) };
        gate
    }

    /// The value, for the owner once it has entered, or for a visitor.
    #[inline(always)]
    pub fn get(&self) -> *mut T {
        self.value.get()
    }

    #[inline(always)]
    fn mark(&self) -> Pass<'_> {
        let is_nested = || self.is_open.load(Relaxed) && self.is_occupied.load(Relaxed);
        debug_assert!(!is_nested(), "the owner is inside already");
        self.is_occupied.store(true, Relaxed);
        compiler_fence(SeqCst);
        Pass(&self.is_occupied)
    }

    /// Lets the owner in, if that takes no lock.
    #[inline(always)]
    pub fn pass(&self) -> Option<Pass<'_>> {
        let pass = self.mark();
        self.is_open.load(Acquire).then_some(pass)
    }

    /// Lets the owner in, once any visitor has left. False in a forked child, and while it is held.
    #[inline(always)]
    pub fn enter(&self) -> (Pass<'_>, bool) {
        let pass = self.mark();
        (pass, self.is_open.load(Acquire) || self.enter_shut())
    }

    #[cold]
    fn enter_shut(&self) -> bool {
        if self.origin.is_inherited() || self.holds.load(Acquire) > 0 {
            return false;
        }
        self.is_occupied.store(false, Release);
        let mut pause = self.lock();
        if self.holds.load(Acquire) > 0 {
            return false;
        }
        self.is_occupied.store(true, Relaxed);
        *pause = pause.saturating_sub(1);
        self.is_open.store(*pause == 0 && self.reopens, Relaxed);
        true
    }

    fn lock(&self) -> MutexGuard<'_, u32> {
        self.pause.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Shuts the gate, and returns when the owner is outside. A forked child must not call it.
    pub fn visit(&self) -> Visit<'_> {
        let mut pause = self.lock();
        *pause = PAUSE;
        if self.is_open.swap(false, SeqCst) {
            let fenced = membarrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED);
            assert!(fenced, "membarrier was allowed when the domain was opened, and now is not");
        }
        // While it is held, a mark is that of a caller who is being turned away.
        while self.holds.load(Acquire) == 0 && self.is_occupied.load(Acquire) {
            std::thread::yield_now();
        }
        Visit { holds: &self.holds, _pause: pause }
    }

    /// Ends one [`hold`](Visit::hold).
    pub fn release(&self) {
        self.holds.fetch_sub(1, Release);
    }
}

impl Visit<'_> {
    /// Turns the owner away after this visit too, until [`release`](Gate::release).
    pub fn hold(&self) {
        self.holds.fetch_add(1, Relaxed);
    }
}

impl Drop for Pass<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.store(false, Release);
    }
}

impl<T> Drop for Gate<T> {
    fn drop(&mut self) {
        record::leave_in_children(&self.is_open);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// An addition that loses counts unless its callers are kept apart.
    fn add_one(gate: &Gate<u64>) {
        // SAFETY: the caller is the owner and inside, or a visitor.
        unsafe {
            let before = gate.get().read_volatile();
            (0..20).for_each(|_| std::hint::spin_loop());
            gate.get().write_volatile(before + 1);
        }
    }

    #[test]
    fn visitors_and_a_busy_owner_are_never_inside_together() {
        const VISITS: u64 = 500;
        let gate = Gate::new(0, Users::OwnerAndVisitors);
        let visit = || {
            for _ in 0..VISITS {
                // Time for the gate to open again.
                std::thread::sleep(std::time::Duration::from_micros(50));
                let _visit = gate.visit();
                add_one(&gate);
            }
        };
        let calls = std::thread::scope(|scope| {
            let (visitors, mut calls) = ([scope.spawn(visit), scope.spawn(visit)], 0);
            while !visitors.iter().all(|visitor| visitor.is_finished()) {
                let (_pass, is_inside) = gate.enter();
                assert!(is_inside);
                add_one(&gate);
                calls += 1;
            }
            calls
        });
        // SAFETY: the other threads have ended.
        assert_eq!(unsafe { *gate.get() }, calls + 2 * VISITS);
    }

    #[test]
    fn a_held_gate_turns_its_owner_away_and_opens_some_calls_after_its_release() {
        let gate = Gate::new((), Users::OwnerAndVisitors);
        gate.visit().hold();
        assert!((0..2 * PAUSE).all(|_| !gate.enter().1));
        gate.release();
        for _ in 0..PAUSE {
            assert!(gate.pass().is_none());
            assert!(gate.enter().1);
        }
        assert_eq!(gate.pass().is_some(), gate.reopens);
    }
}
