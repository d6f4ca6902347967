//! An endpoint's calls. `selvedge.Endpoint` documents them.

use std::sync::Arc;

use pyo3::prelude::*;
use selvedge::{AsyncEndpoint, Atomic, AtomicOp, Datatype, Key, Level, PeerId, Range, Request};

use crate::access::{self, Pages, Region};
use crate::detached::{Detached, detach};
use crate::error::Fault;
use crate::group::Group;
use crate::handle::{self, Handle, Settings, parse_address};
use crate::loan::{Use, borrow};
use crate::message::Peer;
use crate::operation::Operation;
use crate::task::{Job, Task, Transfer};

#[pyclass(frozen, weakref, module = "selvedge._native")]
pub struct Endpoint(Detached<Arc<Handle>>);

impl From<Arc<Handle>> for Endpoint {
    fn from(handle: Arc<Handle>) -> Self {
        Self(handle.into())
    }
}

impl Endpoint {
    fn post(
        &self,
        py: Python<'_>,
        request: Request<'_>,
        transfer: Transfer,
    ) -> PyResult<Operation> {
        let handle = &*self.0;
        let start = |endpoint: &AsyncEndpoint| {
            Ok(Task::new(handle, endpoint, Job::Request(endpoint.post(request)?, transfer)))
        };
        handle.with(py, start).map(Operation::from)
    }

    fn move_ranges(
        &self,
        py: Python<'_>,
        Peer(peer): Peer,
        ranges: &[Range],
        buffer: selvedge::Buffer,
        writes: bool,
    ) -> PyResult<Operation> {
        match writes {
            true => self.post(py, Request::write(peer, ranges, buffer), Transfer::Give),
            false => self.post(py, Request::read(peer, ranges, buffer), Transfer::Read),
        }
    }
}

fn source(peer: Option<Peer>) -> PeerId {
    peer.map_or(PeerId::ANY, |peer| peer.0)
}

/// A write reads the local buffer, and a read writes it.
fn local_use(writes: bool) -> Use {
    if writes { Use::Read } else { Use::Write }
}

#[pymethods]
impl Endpoint {
    #[new]
    fn new(py: Python<'_>, settings: Settings, name: Option<&str>) -> Result<Self, Fault> {
        let open = || Ok::<_, Fault>(AsyncEndpoint::on_callers(handle::open(&settings, name)?)?);
        Ok(Handle::new(detach(py, open)?, false).into())
    }

    fn close(&self, py: Python<'_>) {
        detach(py, || self.0.close());
    }

    fn trust_tensors(&self) {
        self.0.trust_tensors();
    }

    fn address(&self, py: Python<'_>) -> PyResult<String> {
        self.0.with(py, |it| Ok(it.address().to_string()))
    }

    fn add_peer(&self, py: Python<'_>, address: &str) -> PyResult<Peer> {
        self.0.with(py, |it| Ok(Peer(it.add_peer(&parse_address(address)?)?)))
    }

    fn remove_peer(&self, py: Python<'_>, peer: Peer) -> PyResult<()> {
        self.0.with(py, |it| Ok(it.remove_peer(peer.0)?))
    }

    fn route(&self, py: Python<'_>, peer: Peer) -> PyResult<Option<(&'static str, String)>> {
        let route = self.0.with(py, |it| Ok(it.with(|it| it.route(peer.0))))?;
        Ok(route.map(|route| (route.transport, route.protection.to_string())))
    }

    fn dump(&self, py: Python<'_>) -> PyResult<String> {
        self.0.with(py, |it| Ok(it.with(|it| it.dump())))
    }

    fn send(&self, peer: Peer, data: &Bound<'_, PyAny>, tag: u64) -> PyResult<Operation> {
        // The process may exit without closing anything, as by `os._exit`.
        let request =
            Request::send(peer.0, borrow(data, Use::Read, self.0.tensors())?).level(Level::Arrived);
        self.post(data.py(), request.tag(tag), Transfer::Give)
    }

    fn receive(
        &self,
        py: Python<'_>,
        peer: Option<Peer>,
        size: isize,
        tag: u64,
        ignore: u64,
    ) -> PyResult<Operation> {
        // A failed allocation would abort the process, so a size that cannot be had is tried first.
        let can_have = |&len: &usize| len < 1 << 20 || Vec::<u8>::new().try_reserve(len).is_ok();
        let len = usize::try_from(size).ok().filter(can_have);
        let len = len.ok_or_else(|| Fault::usage(format_args!("cannot set {size} bytes aside")))?;
        let request = Request::receive(source(peer), vec![0u8; len]);
        self.post(py, request.tag(tag).ignore(ignore), Transfer::Receive)
    }

    fn receive_into(
        &self,
        peer: Option<Peer>,
        buffer: &Bound<'_, PyAny>,
        tag: u64,
        ignore: u64,
    ) -> PyResult<Operation> {
        let request = Request::receive(source(peer), borrow(buffer, Use::Write, self.0.tensors())?)
            .abortable();
        self.post(buffer.py(), request.tag(tag).ignore(ignore), Transfer::ReceiveInto)
    }

    fn register(&self, buffer: &Bound<'_, PyAny>, writable: bool) -> PyResult<Region> {
        Region::open(&self.0, buffer, writable)
    }

    fn access(
        &self,
        peer: Peer,
        key: u64,
        offset: u64,
        buffer: &Bound<'_, PyAny>,
        writes: bool,
    ) -> PyResult<Operation> {
        let local = borrow(buffer, local_use(writes), self.0.tensors())?;
        let range = Range { key: Key(key), address: offset, len: local.len() as u64 };
        self.move_ranges(buffer.py(), peer, &[range], local, writes)
    }

    fn access_ranges(
        &self,
        peer: Peer,
        ranges: &Bound<'_, PyAny>,
        buffer: &Bound<'_, PyAny>,
        writes: bool,
    ) -> PyResult<Operation> {
        let (ranges, local) =
            (access::ranges(ranges)?, borrow(buffer, local_use(writes), self.0.tensors())?);
        self.move_ranges(buffer.py(), peer, &ranges, local, writes)
    }

    fn access_pages(
        &self,
        peer: Peer,
        pages: Pages<'_>,
        buffer: &Bound<'_, PyAny>,
        writes: bool,
    ) -> PyResult<Operation> {
        let (ranges, local) = pages.lay_out(buffer, local_use(writes), self.0.tensors())?;
        self.move_ranges(buffer.py(), peer, &ranges, local, writes)
    }

    /// Adds `value`, or with `expected` stores it if the word is that.
    fn atomic(
        &self,
        py: Python<'_>,
        peer: Peer,
        key: u64,
        offset: u64,
        value: u64,
        expected: Option<u64>,
    ) -> PyResult<Operation> {
        let op = if expected.is_some() { AtomicOp::SwapIfEqual } else { AtomicOp::Sum };
        let inputs = Vec::from_iter([value].into_iter().chain(expected).flat_map(u64::to_le_bytes));
        let atomic = Atomic { op, datatype: Datatype::U64, fetch: true };
        let word = [Range { key: Key(key), address: offset, len: 8 }];
        self.post(py, Request::atomic(peer.0, atomic, &word, inputs), Transfer::Atomic)
    }

    fn open_group(&self, py: Python<'_>, id: u32, members: Vec<String>) -> PyResult<Group> {
        Group::open(py, &self.0, id, &members)
    }
}
