//! A task, as Python waits for it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyTuple};
use selvedge::ErrorKind;

use crate::detached::{Detached, detach};
use crate::doorbell::Doorbell;
use crate::error::Fault;
use crate::message::{Message, Peer};
use crate::service::Question;
use crate::task::{Task, Value};

/// How long a wait stays away from the interpreter, which alone can run a signal's handler.
const SLICE: Duration = Duration::from_millis(100);

/// A time in seconds. None and infinity are no limit.
pub fn duration(seconds: Option<f64>) -> Result<Duration, Fault> {
    match seconds {
        None => Ok(Duration::MAX),
        Some(time) if time >= 0.0 => Ok(Duration::try_from_secs_f64(time).unwrap_or(Duration::MAX)),
        Some(time) => Err(Fault::usage(format_args!("a timeout is 0 s or more, not {time}"))),
    }
}

/// Work that has started. Wait for it, or await it.
#[pyclass(frozen, generic, module = "selvedge")]
pub struct Operation(Detached<Arc<Task>>);

impl From<Arc<Task>> for Operation {
    fn from(task: Arc<Task>) -> Self {
        Self(task.into())
    }
}

impl Operation {
    /// Whether it has ended within the time.
    fn ends_within(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<bool> {
        let (task, limit, began) = (&**self.0, duration(timeout)?, Instant::now());
        let mut left = limit;
        while task.outcome().is_none() {
            task.handle.owned()?;
            if !detach(py, || task.wait(left.min(SLICE))) {
                py.check_signals()?;
                left = limit.saturating_sub(began.elapsed());
                if left.is_zero() {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }
}

#[pymethods]
impl Operation {
    /// Returns its result, or raises its error. After `timeout` seconds it raises `TimedOutError`,
    /// and the operation goes on.
    #[pyo3(signature = (timeout=None))]
    fn wait(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<Py<PyAny>> {
        let outcome = self.ends_within(py, timeout)?.then(|| self.0.outcome()).flatten();
        match outcome.ok_or_else(|| Fault::timed_out(timeout.unwrap_or_default()))? {
            Err(fault) => Err(fault.clone().into()),
            Ok(Value::Nothing) => Ok(py.None()),
            Ok(Value::Word(word)) => word.into_py_any(py),
            Ok(Value::Bytes(bytes)) => PyBytes::new(py, bytes).into_py_any(py),
            Ok(Value::Question(asked)) => Question::from(asked.clone()).into_py_any(py),
            &Ok(Value::Message { peer, tag, size, ref data }) => {
                let data = PyBytes::new(py, data).unbind();
                Message { peer: Peer(peer), tag, size, data }.into_py_any(py)
            }
        }
    }

    /// Whether it has ended, after waiting up to `timeout` seconds. None is no limit.
    #[pyo3(signature = (timeout=Some(0.0)), text_signature = "($self, timeout=0.0)")]
    fn done(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<bool> {
        self.ends_within(py, timeout)
    }

    /// Gives it up, and returns when its buffers are free. False if its end was known already.
    fn cancel(&self, py: Python<'_>) -> bool {
        let task = &**self.0;
        task.handle.owned().is_ok() && detach(py, || task.stop(ErrorKind::Cancelled))
    }

    /// As `wait`, but a timeout or a signal cancels it. This is what a blocking call does.
    fn _finish(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<Py<PyAny>> {
        self.wait(py, timeout).inspect_err(|_| _ = self.cancel(py))
    }

    /// Whether it has ended. If not, `doorbell` gets `token` when it may have.
    fn _watch(&self, py: Python<'_>, doorbell: &Doorbell, token: u64) -> PyResult<bool> {
        let (task, waker) = (&**self.0, doorbell.waker(token));
        Ok(detach(py, || task.handle.drive().map(|()| task.poll(&waker)))?)
    }

    fn __await__(this: Bound<'_, Self>) -> PyResult<Bound<'_, PyAny>> {
        let waiting = this.py().import("selvedge._asyncio")?.call_method1("wait", (this,))?;
        waiting.call_method0("__await__")
    }

    // It is a coroutine too. A task that wrapped it in one would not pass on a cancellation that
    // came before its first step.

    #[pyo3(signature = (_value, /))]
    fn send<'py>(this: Bound<'py, Self>, _value: Py<PyAny>) -> PyResult<Bound<'py, PyAny>> {
        this.py().import("selvedge._asyncio")?.call_method1("step", (this,))
    }

    #[pyo3(signature = (error, /, *_details))]
    fn throw(&self, error: Bound<'_, PyAny>, _details: &Bound<'_, PyTuple>) -> PyResult<()> {
        self.cancel(error.py());
        Err(PyErr::from_value(error))
    }

    /// As `cancel`.
    fn close(&self, py: Python<'_>) {
        self.cancel(py);
    }
}
