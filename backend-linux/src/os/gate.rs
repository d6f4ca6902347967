//! Keeps visitors apart from a value's owner, at the price of two plain stores to the owner.
//!
//! The owner makes one call at a time, and marks where it enters and leaves. A visitor is any other
//! thread. It takes the gate's lock, shuts the gate, and waits for the mark to go. It pays for the
//! ordering of both sides with `membarrier`. While the gate is shut, the owner sets its mark under
//! that lock. A fork shuts every gate in the child for good, so one test finds both cases.

#[cfg(all(test, loom))]
mod model;

use std::cell::UnsafeCell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, PoisonError};
use std::task::Waker;

use system::{AtomicBool, AtomicU8, AtomicU32, Mutex, MutexGuard};

#[cfg(all(test, loom))]
use self::model::system;
use super::Origin;

#[cfg(not(all(test, loom)))]
mod system {
    pub use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32};
    use std::sync::atomic::{Ordering, compiler_fence};
    pub use std::sync::{Mutex, MutexGuard};
    pub use std::thread::yield_now;

    use crate::os::process::membarrier;
    pub(super) use crate::os::record::{clear_in_children, leave_in_children};

    pub fn has_barriers() -> bool {
        membarrier(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED)
    }

    #[inline(always)]
    pub fn light_barrier() {
        compiler_fence(Ordering::SeqCst);
    }

    /// Turns every thread's light barriers into full ones.
    pub fn heavy_barrier() -> bool {
        membarrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED)
    }
}

/// How many of the owner's calls take the lock after a visit. Frequent visits thus cost a lock
/// each, which is much less than a barrier.
const PAUSE: u32 = if cfg!(loom) { 1 } else { 32 };

/// The marks: no call since a visitor last asked, a call under way, and one that has ended.
const AWAY: u8 = 0;
const INSIDE: u8 = 1;
const LEFT: u8 = 2;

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
    mark: AtomicU8,
    origin: Origin,
    /// Reasons to turn the owner away.
    holds: AtomicU32,
    /// A visitor keeps this lock.
    latch: Mutex<Latch>,
    value: UnsafeCell<T>,
}

struct Latch {
    /// The owner's calls until the gate opens again. None if the kernel cannot force a barrier on it.
    pause: Option<u32>,
    /// For the owner's next call to wake.
    note: Option<Waker>,
}

// SAFETY: the value is reached only through a raw pointer.
unsafe impl<T: Send> Sync for Gate<T> {}

/// The owner's mark, until this is dropped.
pub struct Pass<'a>(&'a AtomicU8);

/// Keeps the owner and other visitors out, until this is dropped.
pub struct Visit<'a> {
    holds: &'a AtomicU32,
    latch: MutexGuard<'a, Latch>,
}

impl<T> Gate<T> {
    /// Moves `value` to where it stays.
    pub fn new(value: T, users: Users) -> Arc<Self> {
        let reopens = users == Users::OwnerAndVisitors && system::has_barriers();
        let gate = Arc::new(Self {
            is_open: AtomicBool::new(reopens || users == Users::Owner),
            mark: AtomicU8::new(LEFT),
            origin: Origin::here(),
            holds: AtomicU32::new((users == Users::Many).into()),
            latch: Mutex::new(Latch { pause: reopens.then_some(0), note: None }),
            value: value.into(),
        });
        super::fork::install_handlers();
        // SAFETY: the `Arc` is shared from now on, and `drop` withdraws the flag.
        unsafe { system::clear_in_children(&gate.is_open) };
        gate
    }

    /// The value, for the owner once it has entered, or for a visitor.
    #[inline(always)]
    pub fn get(&self) -> *mut T {
        self.value.get()
    }

    #[inline(always)]
    fn mark(&self) -> Pass<'_> {
        let is_nested = || self.is_open.load(Relaxed) && self.mark.load(Relaxed) == INSIDE;
        debug_assert!(cfg!(loom) || !is_nested(), "the owner is inside already");
        self.mark.store(INSIDE, Relaxed);
        system::light_barrier();
        Pass(&self.mark)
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
        self.mark.store(LEFT, Release);
        let mut latch = self.lock();
        if self.holds.load(Acquire) > 0 {
            return false;
        }
        self.mark.store(INSIDE, Relaxed);
        latch.note.take().inspect(|note| note.wake_by_ref());
        latch.pause = latch.pause.map(|calls| calls.saturating_sub(1));
        self.is_open.store(latch.pause == Some(0), Relaxed);
        true
    }

    fn lock(&self) -> MutexGuard<'_, Latch> {
        self.latch.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn shut(&self) -> Visit<'_> {
        let mut latch = self.lock();
        latch.pause = latch.pause.map(|_| PAUSE);
        if self.is_open.swap(false, Relaxed) && !system::heavy_barrier() {
            // A seccomp filter has come since. A store that was under way lands long before this ends.
            latch.pause = None;
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
        Visit { holds: &self.holds, latch }
    }

    /// While the gate is held, a mark is that of a caller who is being turned away.
    fn is_occupied(&self) -> bool {
        self.holds.load(Acquire) == 0 && self.mark.load(Acquire) == INSIDE
    }

    /// Shuts the gate, and returns when the owner is outside. A forked child must not call it.
    pub fn visit(&self) -> Visit<'_> {
        let visit = self.shut();
        while self.is_occupied() {
            system::yield_now();
        }
        visit
    }

    /// As [`visit`](Self::visit), unless the owner is inside. Its next call wakes `note`.
    pub fn try_visit(&self, note: &Waker) -> Option<Visit<'_>> {
        let mut visit = Some(self.shut()).filter(|_| !self.is_occupied())?;
        visit.latch.note = Some(note.clone());
        Some(visit)
    }

    /// Whether the owner has stayed out since this was last asked.
    pub fn is_left_alone(&self) -> bool {
        self.mark.compare_exchange(LEFT, AWAY, Relaxed, Relaxed) == Err(AWAY)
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
        self.0.store(LEFT, Release);
    }
}

impl<T> Drop for Gate<T> {
    fn drop(&mut self) {
        system::leave_in_children(&self.is_open);
    }
}

#[cfg(all(test, not(loom)))]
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
        assert_eq!(gate.pass().is_some(), system::has_barriers());
    }
}
