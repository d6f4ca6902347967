//! The hand-over between an owner and the progress thread, on loom. `cargo xtask test faults` runs it.

use std::sync::Arc;
use std::task::{Wake, Waker};

use loom::cell::UnsafeCell;
use loom::sync::atomic::{AtomicBool, Ordering};
use loom::thread;

use super::{Gate, Users};

/// `membarrier` has the effect of a full fence on both sides.
pub(super) mod system {
    pub use loom::sync::atomic::{AtomicBool, AtomicU32};
    use loom::sync::atomic::{Ordering, fence};
    pub use loom::sync::{Mutex, MutexGuard};
    pub use loom::thread::yield_now;

    /// Loom gives a plain store no order against another thread's compare-and-swap, though every
    /// atomic has one order of changes. A swap has that order, and no stronger ordering.
    pub struct AtomicU8(loom::sync::atomic::AtomicU8);

    impl AtomicU8 {
        pub fn new(value: u8) -> Self {
            Self(loom::sync::atomic::AtomicU8::new(value))
        }

        pub fn store(&self, value: u8, ordering: Ordering) {
            self.0.swap(value, ordering);
        }
    }

    impl std::ops::Deref for AtomicU8 {
        type Target = loom::sync::atomic::AtomicU8;

        fn deref(&self) -> &Self::Target {
            &self.0
        }
    }

    pub fn has_barriers() -> bool {
        true
    }

    pub fn light_barrier() {
        fence(Ordering::SeqCst);
    }

    pub fn heavy_barrier() -> bool {
        light_barrier();
        true
    }

    pub unsafe fn clear_in_children(_: &AtomicBool) {}

    pub fn leave_in_children(_: &AtomicBool) {}
}

/// Loom fails the model if two threads' uses of this are not ordered.
type Work = Gate<UnsafeCell<u32>>;

fn with<T>(gate: &Work, action: impl FnOnce(&mut u32) -> T) -> T {
    // SAFETY: that the caller is alone here is what the model checks.
    unsafe { (*gate.get()).with_mut(|work| action(&mut *work)) }
}

struct Timer(AtomicBool);

impl Wake for Timer {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::SeqCst);
    }
}

#[test]
fn owner_and_thread_are_never_inside_together_and_no_call_is_left_unattended() {
    loom::model(|| {
        let gate = Gate::new(UnsafeCell::new(0), Users::OwnerAndVisitors);
        let timer = Arc::new(Timer(AtomicBool::new(true)));
        let (theirs, note) = (gate.clone(), Waker::from(timer.clone()));
        assert!(!gate.is_left_alone());
        let their_timer = timer.clone();
        let attendant = thread::spawn(move || {
            for _ in 0..2 {
                if theirs.is_left_alone()
                    && let Some(_visit) = theirs.try_visit(&note)
                {
                    with(&theirs, |work| *work = 0);
                    their_timer.0.store(false, Ordering::SeqCst);
                }
            }
        });
        for _ in 0..2 {
            let (_pass, is_inside) = gate.enter();
            assert!(is_inside);
            with(&gate, |work| *work += 1);
        }
        attendant.join().unwrap();
        assert!(with(&gate, |work| *work == 0) || timer.0.load(Ordering::SeqCst));
    });
}

#[test]
fn a_visitor_that_waits_finds_the_owner_outside() {
    loom::model(|| {
        let gate = Gate::new(UnsafeCell::new(0), Users::OwnerAndVisitors);
        let theirs = gate.clone();
        let visitor = thread::spawn(move || {
            let _visit = theirs.visit();
            with(&theirs, |work| *work += 1);
        });
        for _ in 0..2 {
            let _pass = gate.pass().unwrap_or_else(|| gate.enter().0);
            with(&gate, |work| *work += 1);
        }
        visitor.join().unwrap();
        assert_eq!(with(&gate, |work| *work), 3);
    });
}
