//! Locks in a forked child, which lacks the threads that might hold them.
//!
//! A fork waits for the lock of every shared endpoint, so the child finds it free. Only a thread of
//! the program that keeps it for over a second, as by blocking under a guard, defeats that.

use std::sync::{Arc, PoisonError, TryLockError};
use std::time::{Duration, Instant};

use selvedge_linux::os::Origin;

use crate::system::{self, Mutex, MutexGuard};
use crate::{ErrorKind, Misuse};

/// What a child gets from every call that can fail.
pub(crate) const ERROR: ErrorKind = ErrorKind::Invalid(Misuse::Inherited);

/// A lock that forks wait for. Clones share it.
pub(crate) struct Lock<T> {
    mutex: Arc<Mutex<T>>,
    pub(crate) origin: Origin,
}

impl<T: Send + 'static> Lock<T> {
    pub(crate) fn new(value: T) -> Self {
        let mutex = Arc::new(Mutex::new(value));
        system::delay_forks_for(&mutex);
        Self { mutex, origin: Origin::here() }
    }
}

impl<T> Lock<T> {
    #[inline(always)]
    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        match self.origin.is_inherited() {
            true => self.lock_inherited(),
            false => self.mutex.lock().unwrap_or_else(PoisonError::into_inner),
        }
    }

    pub(crate) fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        match self.mutex.try_lock() {
            Ok(guard) => Some(guard),
            Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => None,
        }
    }

    /// Panics where waiting would never end.
    #[cold]
    fn lock_inherited(&self) -> MutexGuard<'_, T> {
        let began = Instant::now();
        loop {
            if let Some(guard) = self.try_lock() {
                return guard;
            }
            assert!(began.elapsed() < Duration::from_secs(2), "{ERROR}");
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

impl<T> Clone for Lock<T> {
    fn clone(&self) -> Self {
        Self { mutex: self.mutex.clone(), origin: self.origin }
    }
}

impl<T> Drop for Lock<T> {
    fn drop(&mut self) {
        // A thread that this process lacks may have been changing the value at the fork.
        if self.origin.is_inherited() && self.mutex.try_lock().is_err() {
            std::mem::forget(self.mutex.clone());
        }
    }
}
