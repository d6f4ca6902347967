//! What a forked child finds: none of the parent's descriptors, and no lock held for ever by a
//! thread that the child lacks.
//!
//! A fork takes every [`Delay`]'s lock, then the one behind [`prevent`], and then the record of
//! descriptors. Other code takes them in that order too.

use std::any::Any;
use std::cell::RefCell;
use std::sync::{
    Arc, Mutex, MutexGuard, Once, PoisonError, RwLock, RwLockWriteGuard, TryLockError, Weak,
};
use std::time::Duration;

use super::{now, record};

/// How long a fork waits for locks, in nanoseconds. The forking thread may hold one itself.
const PATIENCE: u64 = 1_000_000_000;

/// A lock that a fork waits for, so that the child finds it free and its contents whole.
trait Delay: Send + Sync {
    /// Takes it if it is free, until the result is dropped.
    fn try_hold(self: Arc<Self>) -> Option<Box<dyn Any>>;
}

impl<T: Send + 'static> Delay for Mutex<T> {
    fn try_hold(self: Arc<Self>) -> Option<Box<dyn Any>> {
        // SAFETY: the tuple drops the guard before the `Arc` that keeps its mutex alive.
        let guard = match unsafe { &*Arc::as_ptr(&self) }.try_lock() {
            Ok(guard) => guard,
            Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
            Err(TryLockError::WouldBlock) => return None,
        };
        Some(Box::new((guard, self)))
    }
}

type Delays = Vec<Weak<dyn Delay>>;
type Held = (Vec<Box<dyn Any>>, RwLockWriteGuard<'static, ()>, MutexGuard<'static, Delays>);

static DELAYS: Mutex<Delays> = Mutex::new(Vec::new());
static GATE: RwLock<()> = RwLock::new(());

thread_local! {
    /// The locks that this thread holds while it forks.
    static HELD: RefCell<Option<Held>> = const { RefCell::new(None) };
}

/// Has every later fork wait until `lock` is free.
pub fn delay_forks_for<T: Send + 'static>(lock: &Arc<Mutex<T>>) {
    install_handlers();
    let mut delays = DELAYS.lock().unwrap_or_else(PoisonError::into_inner);
    delays.retain(|delay| delay.strong_count() > 0);
    delays.push(Arc::<Mutex<T>>::downgrade(lock));
}

/// Keeps forks out of a short stretch of code that does not block, until the result is dropped.
pub(crate) fn prevent() -> impl Sized {
    install_handlers();
    GATE.read().unwrap_or_else(PoisonError::into_inner)
}

/// A value for the whole process, behind a lock that no forked child finds held.
pub struct Global<T>(Mutex<T>);

impl<T> Global<T> {
    /// For a static.
    pub const fn new(value: T) -> Self {
        Self(Mutex::new(value))
    }

    /// Lends the value out. `action` must not block, log or use another `Global`.
    pub fn with<R>(&self, action: impl FnOnce(&mut T) -> R) -> R {
        let _no_fork = prevent();
        action(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

pub(super) fn install_handlers() {
    static HANDLERS: Once = Once::new();
    HANDLERS.call_once(|| {
        // SAFETY: the child's handler makes system calls, releases locks and frees memory, which
        // the C library has made safe by then.
        unsafe { libc::pthread_atfork(Some(prepare), Some(in_parent), Some(in_child)) };
    });
}

extern "C" fn prepare() {
    // A thread that is exiting has nowhere to keep them.
    let _ = HELD.try_with(|place| {
        let (delays, mut held) = (DELAYS.lock().unwrap_or_else(PoisonError::into_inner), vec![]);
        let deadline = now() + PATIENCE;
        let mut waiting: Vec<_> = delays.iter().filter_map(Weak::upgrade).collect();
        loop {
            waiting.retain(|lock| lock.clone().try_hold().map(|it| held.push(it)).is_none());
            if waiting.is_empty() || now() >= deadline {
                break;
            }
            std::thread::sleep(Duration::from_micros(20));
        }
        drop(waiting);
        place.replace(Some((held, GATE.write().unwrap_or_else(PoisonError::into_inner), delays)));
    });
    record::lock();
}

extern "C" fn in_parent() {
    record::unlock();
    if let Ok(Some((held, gate, delays))) = HELD.try_with(RefCell::take) {
        // The last owner of a domain may be among them, and closing one takes these locks.
        drop((gate, delays));
        drop(held);
    }
}

extern "C" fn in_child() {
    // SAFETY: a child starts with one thread.
    unsafe { selvedge_core::unlock_after_fork() };
    record::close_all();
    in_parent();
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_child_finds_a_global_free_and_whole_though_a_thread_had_it_at_the_fork() {
        static VALUE: Global<u32> = Global::new(0);
        let (taken, is_taken) = std::sync::mpsc::channel();
        let holder = std::thread::spawn(move || {
            VALUE.with(|value| {
                taken.send(()).unwrap();
                std::thread::sleep(Duration::from_millis(50));
                *value = 7;
            })
        });
        is_taken.recv().unwrap();
        // SAFETY: the child ends with `_exit`, and `status` is a valid place.
        unsafe {
            let (child, mut status) = (libc::fork(), 0);
            if child == 0 {
                libc::alarm(10);
                libc::_exit((VALUE.with(|value| *value) != 7).into());
            }
            assert_eq!((libc::waitpid(child, &mut status, 0), status), (child, 0));
        }
        holder.join().unwrap();
    }
}
