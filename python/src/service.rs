//! Questions and replies. `selvedge.Server` and `selvedge.Client` document them.

use std::sync::{Arc, Mutex, Weak};
use std::task::Waker;

use pyo3::prelude::*;
use pyo3::types::PyBytes;
use selvedge::{AsyncEndpoint, ErrorKind, PeerId};

use crate::detached::{Detached, detach, lock};
use crate::endpoint::Endpoint;
use crate::error::Fault;
use crate::handle::{self, Handle, Settings, parse_address};
use crate::loan::Loan;
use crate::message::Peer;
use crate::operation::{Operation, duration};
use crate::task::{Boxed, Job, Task, Value};

/// A server or a client, with the tasks that closing must end.
struct Side<T> {
    /// Empty once it is closed.
    open: Mutex<Option<Open<T>>>,
    handle: Arc<Handle>,
}

struct Open<T> {
    side: Arc<T>,
    tasks: Vec<Weak<Task>>,
}

impl<T> Side<T> {
    fn new(side: T, endpoint: fn(&T) -> &AsyncEndpoint) -> Self {
        let handle = Handle::new(endpoint(&side).clone(), true);
        Self { open: Some(Open { side: side.into(), tasks: Vec::new() }).into(), handle }
    }

    fn start(&self, future: impl FnOnce(Arc<T>) -> Boxed) -> Result<Arc<Task>, Fault> {
        let endpoint = self.handle.get()?;
        let mut open = lock(&self.open);
        let Open { side, tasks } = open.as_mut().ok_or(ErrorKind::Closed)?;
        let task = Task::new(&self.handle, &endpoint, Job::Service(future(side.clone())));
        if tasks.len() == tasks.capacity() {
            tasks.retain(|task| task.strong_count() > 0);
            tasks.reserve(tasks.len());
        }
        tasks.push(Arc::downgrade(&task));
        Ok(task)
    }

    fn close(&self) {
        if let Some(open) = self.handle.owned().ok().and_then(|()| lock(&self.open).take()) {
            open.tasks
                .iter()
                .filter_map(Weak::upgrade)
                .for_each(|it| _ = it.stop(ErrorKind::Closed));
            drop(open);
            self.handle.close();
        }
    }
}

#[pyclass(frozen, weakref, module = "selvedge._native")]
pub struct Server(Detached<Side<selvedge::Server>>);

#[pymethods]
impl Server {
    #[new]
    fn new(py: Python<'_>, settings: Settings, name: Option<&str>) -> Result<Self, Fault> {
        let open = || Ok::<_, Fault>(selvedge::Server::on_thread(handle::open(&settings, name)?)?);
        Ok(Self(Side::new(detach(py, open)?, selvedge::Server::endpoint).into()))
    }

    fn endpoint(&self) -> Endpoint {
        self.0.handle.clone().into()
    }

    fn next(&self, py: Python<'_>) -> Result<Operation, Fault> {
        let handle = self.0.handle.clone();
        let next = |server: Arc<selvedge::Server>| -> Boxed {
            Box::pin(async move { Ok(Value::Question(Asked::new(handle, server.next().await?))) })
        };
        detach(py, || self.0.start(next)).map(Operation::from)
    }

    fn close(&self, py: Python<'_>) {
        detach(py, || self.0.close());
    }
}

#[pyclass(frozen, weakref, module = "selvedge._native")]
pub struct Client(Detached<Side<selvedge::Client>>);

#[pymethods]
impl Client {
    #[new]
    fn new(py: Python<'_>, settings: Settings, server: &str) -> Result<Self, Fault> {
        let server = parse_address(server)?;
        let open = || {
            Ok::<_, Fault>(selvedge::Client::on_thread(handle::open(&settings, None)?, &server)?)
        };
        Ok(Self(Side::new(detach(py, open)?, selvedge::Client::endpoint).into()))
    }

    fn endpoint(&self) -> Endpoint {
        self.0.handle.clone().into()
    }

    fn call(&self, question: &Bound<'_, PyAny>, timeout: Option<f64>) -> PyResult<Operation> {
        let (timeout, bytes) = (duration(timeout)?, Loan::brief(question)?.to_vec());
        let call = |client: Arc<selvedge::Client>| -> Boxed {
            Box::pin(async move { Ok(Value::Bytes(client.call(bytes, timeout).await?)) })
        };
        // The question leaves when its future is first polled.
        let ask = || self.0.start(call).inspect(|task| _ = task.poll(Waker::noop()));
        Ok(detach(question.py(), ask)?.into())
    }

    fn close(&self, py: Python<'_>) {
        detach(py, || self.0.close());
    }
}

/// A question, until it is answered.
pub struct Asked {
    question: Mutex<Option<selvedge::Question>>,
    bytes: Vec<u8>,
    peer: PeerId,
    handle: Arc<Handle>,
}

impl Asked {
    fn new(handle: Arc<Handle>, question: selvedge::Question) -> Arc<Self> {
        let (bytes, peer) = (question.bytes().to_vec(), question.peer());
        Arc::new(Self { question: Some(question).into(), bytes, peer, handle })
    }

    fn take(&self) -> Result<selvedge::Question, Fault> {
        self.handle.owned()?;
        lock(&self.question).take().ok_or_else(|| Fault::usage("the question has had its answer"))
    }
}

/// One client's question. Dropping it without a reply fails the call with `UnansweredError`.
#[pyclass(frozen, module = "selvedge")]
pub struct Question(Detached<Arc<Asked>>);

impl From<Arc<Asked>> for Question {
    fn from(asked: Arc<Asked>) -> Self {
        Self(asked.into())
    }
}

#[pymethods]
impl Question {
    /// What the client asked.
    #[getter]
    fn data<'py>(&self, py: Python<'py>) -> Bound<'py, PyBytes> {
        PyBytes::new(py, &self.0.bytes)
    }

    /// The client, as a peer of the server's endpoint.
    #[getter]
    fn peer(&self) -> Peer {
        Peer(self.0.peer)
    }

    /// The seconds for which a reply is still of use. A call with no timeout has infinity.
    #[getter]
    fn time_left(&self) -> Result<f64, Fault> {
        self.0.handle.owned()?;
        let left = lock(&self.0.question).as_ref().map_or(0.0, |it| it.time_left().as_secs_f64());
        Ok(if left > f64::from(u32::MAX) { f64::INFINITY } else { left })
    }

    /// Answers with a copy of `data`. It never waits for the client.
    fn reply(&self, data: &Bound<'_, PyAny>) -> PyResult<()> {
        let bytes = Loan::brief(data)?.to_vec();
        Ok(detach(data.py(), || self.0.take().map(|question| question.reply(bytes)))?)
    }

    /// Fails the call now, with `UnansweredError`.
    fn refuse(&self, py: Python<'_>) -> Result<(), Fault> {
        detach(py, || self.0.take().map(drop))
    }
}
