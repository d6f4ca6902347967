//! Locks in a forked child, which lacks the threads that might hold them.
//!
//! A fork waits for the lock of every shared endpoint, so the child finds it free. Only a thread of
//! the program that keeps it for over a second, as by blocking under a guard, defeats that.

use std::sync::{TryLockError, TryLockResult};
use std::time::{Duration, Instant};

use selvedge_linux::os;

use crate::{ErrorKind, Misuse};

/// What a child gets from every call that can fail.
pub(crate) const ERROR: ErrorKind = ErrorKind::Invalid(Misuse::Inherited);

/// The process that an object was made in.
#[derive(Clone, Copy)]
pub(crate) struct Origin(u32);

impl Origin {
    pub(crate) fn here() -> Self {
        Self(os::forks())
    }

    #[inline(always)]
    pub(crate) fn is_parent(self) -> bool {
        self.0 != os::forks()
    }
}

/// Takes an inherited lock, and panics where waiting for it would never end.
#[cold]
pub(crate) fn lock<G>(mut try_lock: impl FnMut() -> TryLockResult<G>) -> G {
    let began = Instant::now();
    loop {
        match try_lock() {
            Ok(guard) => return guard,
            Err(TryLockError::Poisoned(poisoned)) => return poisoned.into_inner(),
            Err(TryLockError::WouldBlock) => {
                assert!(began.elapsed() < Duration::from_secs(2), "{ERROR}");
                std::thread::sleep(Duration::from_millis(1));
            }
        }
    }
}
