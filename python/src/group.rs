//! A group's calls. `selvedge.Group` documents them.

use std::sync::Arc;

use pyo3::prelude::*;
use selvedge::{
    AsyncEndpoint, Awaited, Buffer, Collective, Element, ErrorKind, GroupId, Object, PeerId,
};

use crate::detached::{Detached, detach};
use crate::element::{reduction, type_name};
use crate::error::Fault;
use crate::handle::{Handle, parse_address};
use crate::loan::{Loan, Use};
use crate::operation::Operation;
use crate::task::{Job, Task, Value};

/// This member's side of a group. The group closes with the last collective that is waited for.
pub struct Membership {
    handle: Arc<Handle>,
    group: GroupId,
    id: u32,
    peers: Vec<PeerId>,
}

/// Each of these fails only if the group is closed, which leaves nothing to do.
impl Membership {
    pub fn cancel(&self, endpoint: &AsyncEndpoint) {
        let _ = endpoint.with(|it| it.cancel_group(self.group));
    }

    fn close(&self) {
        let _ = self.handle.get().map(|it| it.with(|it| it.close_group(self.group)));
    }

    fn failed_member(&self) -> Option<u32> {
        Some(self.handle.get().ok()?.with(|it| it.group_failure(self.group))?.member)
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        self.close();
    }
}

#[pyclass(frozen, module = "selvedge._native")]
pub struct Group {
    membership: Detached<Arc<Membership>>,
    #[pyo3(get)]
    rank: usize,
}

impl Group {
    pub fn open(
        py: Python<'_>,
        handle: &Arc<Handle>,
        id: u32,
        members: &[String],
    ) -> PyResult<Self> {
        let (membership, rank) = handle.with(py, |endpoint| {
            let members: Vec<_> =
                members.iter().map(|it| parse_address(it)).collect::<Result<_, _>>()?;
            endpoint.with(|it| {
                let group = it.open_group(id, &members)?;
                let own = [Some(it.address()), it.name(it.id())?];
                let rank = members.iter().position(|&member| own.contains(&Some(member)));
                let peers = members.iter().map(|member| it.add_peer(member));
                let peers = peers.collect::<Result<_, _>>()?;
                Ok((Membership { handle: handle.clone(), group, id, peers }, rank))
            })
        })?;
        Ok(Self { membership: Arc::new(membership).into(), rank: rank.expect("it is a member") })
    }

    fn start(
        &self,
        py: Python<'_>,
        what: (Collective, Element),
        input: Option<Buffer>,
        output: Buffer,
    ) -> PyResult<Operation> {
        let membership = &*self.membership;
        let task = membership.handle.with(py, |endpoint| {
            let posted = endpoint.post_collective(membership.group, what, input, output);
            let end = posted.map_err(|error| match error.kind() {
                ErrorKind::StaleHandle(Object::Group) => Fault::usage("the group is closed"),
                _ => error.into(),
            })?;
            let own = membership.clone();
            let end = Box::pin(async move {
                let mut outcome = end.await.map(|()| Value::Nothing).map_err(Fault::from);
                if let Err(fault) = &mut outcome {
                    fault.member = own.failed_member();
                }
                outcome
            });
            Ok(Task::new(&membership.handle, endpoint, Job::Collective(end, membership.clone())))
        });
        task.map(Operation::from)
    }

    fn borrow(&self, object: &Bound<'_, PyAny>, purpose: Use) -> PyResult<Arc<Loan>> {
        Loan::new(object, purpose, self.membership.handle.tensors())
    }

    /// A collective that moves bytes, whatever they stand for.
    fn carry(
        &self,
        what: Collective,
        input: Option<&Bound<'_, PyAny>>,
        output: &Bound<'_, PyAny>,
    ) -> PyResult<Operation> {
        let given = input.map(|input| self.borrow(input, Use::Read)).transpose()?;
        let taken = self.borrow(output, Use::Write)?;
        self.start(output.py(), (what, Element::U8), given.map(Loan::whole), taken.whole())
    }

    fn combine(
        &self,
        what: impl FnOnce(selvedge::ReduceOp) -> Collective,
        op: &str,
        input: Option<&Bound<'_, PyAny>>,
        output: &Bound<'_, PyAny>,
    ) -> PyResult<Operation> {
        let taken = self.borrow(output, Use::Write)?;
        let name = type_name(output, &taken)?;
        let given = input.map(|input| {
            let given = self.borrow(input, Use::Read)?;
            let other = type_name(input, &given)?;
            let why = || Fault::usage(format_args!("the input has {other}, and the output {name}"));
            PyResult::Ok((other == name).then(|| given.whole()).ok_or_else(why)?)
        });
        let (op, element) = reduction(op, &name)?;
        self.start(output.py(), (what(op), element), given.transpose()?, taken.whole())
    }
}

type Input<'a, 'py> = Option<&'a Bound<'py, PyAny>>;

/// With no input, a collective works in place on its output.
#[pymethods]
impl Group {
    fn barrier(&self, py: Python<'_>) -> PyResult<Operation> {
        self.start(py, (Collective::Barrier, Element::U8), None, Vec::<u8>::new().into())
    }

    fn broadcast(&self, array: &Bound<'_, PyAny>, root: u32) -> PyResult<Operation> {
        self.carry(Collective::Broadcast(root), None, array)
    }

    fn allgather(&self, input: Input<'_, '_>, output: &Bound<'_, PyAny>) -> PyResult<Operation> {
        self.carry(Collective::Allgather, input, output)
    }

    fn all_to_all(&self, input: Input<'_, '_>, output: &Bound<'_, PyAny>) -> PyResult<Operation> {
        self.carry(Collective::AllToAll, input, output)
    }

    fn reduce(
        &self,
        input: Input<'_, '_>,
        output: &Bound<'_, PyAny>,
        op: &str,
        root: u32,
    ) -> PyResult<Operation> {
        self.combine(|op| Collective::Reduce(op, root), op, input, output)
    }

    fn allreduce(
        &self,
        input: Input<'_, '_>,
        output: &Bound<'_, PyAny>,
        op: &str,
    ) -> PyResult<Operation> {
        self.combine(Collective::Allreduce, op, input, output)
    }

    fn reduce_scatter(
        &self,
        input: Input<'_, '_>,
        output: &Bound<'_, PyAny>,
        op: &str,
    ) -> PyResult<Operation> {
        self.combine(Collective::ReduceScatter, op, input, output)
    }

    /// The ranks that this member's present collective has had to wait for.
    fn awaited(&self, py: Python<'_>) -> PyResult<Vec<usize>> {
        let Membership { handle, id, peers, .. } = &**self.membership;
        let pending = handle.with(py, |it| Ok(it.with(|it| Vec::from_iter(it.pending()))))?;
        let ours = pending.into_iter().filter(|it| it.waits_for == Awaited::Member(*id));
        Ok(ours.filter_map(|it| peers.iter().position(|&peer| peer == it.peer)).collect())
    }

    fn close(&self, py: Python<'_>) {
        detach(py, || self.membership.close());
    }
}
