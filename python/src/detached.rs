//! Leaving the interpreter, for whatever may wait.

use std::ops::Deref;
use std::sync::{Mutex, MutexGuard, PoisonError};

use pyo3::marker::Ungil;
use pyo3::prelude::*;

use crate::loan;

/// Runs `action` while other Python threads run, and then gives back the buffers that are free.
pub fn detach<T: Ungil>(py: Python<'_>, action: impl FnOnce() -> T + Ungil) -> T {
    let value = py.detach(action);
    loan::release_returned(py);
    value
}

/// A panic reaches Python as an exception, so it must not spoil later calls.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A Python object's field whose drop may wait, as the last hold on an endpoint does.
pub struct Detached<T: Send>(Option<T>);

impl<T: Send> From<T> for Detached<T> {
    fn from(value: T) -> Self {
        Self(Some(value))
    }
}

impl<T: Send> Deref for Detached<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect("only dropping takes it")
    }
}

impl<T: Send> Drop for Detached<T> {
    fn drop(&mut self) {
        let value = self.0.take();
        Python::try_attach(|py| detach(py, || drop(value)));
    }
}
