//! How the library's threads wake an `asyncio` loop without entering the interpreter.

use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::sync::{Arc, Mutex};
use std::task::{Wake, Waker};

use pyo3::prelude::*;
use selvedge_linux::os::Bell;

use crate::detached::lock;

/// A descriptor that is readable while there are tokens to take.
#[pyclass(frozen, module = "selvedge._native")]
pub struct Doorbell(Arc<Door>);

struct Door {
    bell: Bell,
    tokens: Mutex<Vec<u64>>,
}

struct Caller(Arc<Door>, u64);

impl Wake for Caller {
    fn wake(self: Arc<Self>) {
        let mut tokens = lock(&self.0.tokens);
        tokens.push(self.1);
        if tokens.len() == 1 {
            self.0.bell.ring();
        }
    }
}

impl Doorbell {
    pub fn waker(&self, token: u64) -> Waker {
        Arc::new(Caller(self.0.clone(), token)).into()
    }
}

#[pymethods]
impl Doorbell {
    #[new]
    fn new() -> PyResult<Self> {
        Ok(Self(Arc::new(Door { bell: Bell::new()?, tokens: Mutex::default() })))
    }

    fn fileno(&self) -> RawFd {
        self.0.bell.as_fd().as_raw_fd()
    }

    fn take(&self) -> Vec<u64> {
        self.0.bell.clear();
        std::mem::take(&mut lock(&self.0.tokens))
    }
}
