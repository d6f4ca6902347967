//! Groups and their collectives.

use std::mem::MaybeUninit;

use selvedge::{Collective, Element, ErrorKind, GroupId, Limit, ReduceOp};

use crate::codes::{DONE, Result, invalid, status};
use crate::endpoint::{Endpoint, peer_of};
use crate::request::{Refusal, Request};
use crate::work::{Bytes, named};

#[unsafe(no_mangle)]
unsafe extern "C" fn selvedge_open_group(
    endpoint: &Endpoint,
    id: u32,
    rank: u32,
    members: *const u64,
    size: u32,
    group: &mut MaybeUninit<u64>,
) -> i32 {
    // SAFETY: the caller has that many.
    let listed = |nth: u32| unsafe { members.add(nth as usize).read() };
    let member = |nth: u32| if nth == rank { 0 } else { listed(nth) };
    let members = Vec::from_iter((0..size).map(member).map(peer_of));
    status(|| {
        let opened = endpoint.with(|domain| domain.open_group(endpoint.id, id, rank, &members))?;
        group.write(opened.to_bits());
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn selvedge_close_group(endpoint: &Endpoint, group: u64) -> i32 {
    status(|| Ok(endpoint.with(|domain| domain.close_group(GroupId::from_bits(group)))?))
}

/// The header numbers these types after the complex ones of atomics.
fn element(number: u8) -> Result<Element> {
    match number {
        ..10 => Ok(Element::ALL[usize::from(number)]),
        12 => Ok(Element::F16),
        13 => Ok(Element::Bf16),
        _ => Err(invalid(format_args!("{number} is not a type of collectives"))),
    }
}

fn reduction(op: u8) -> Result<ReduceOp> {
    named(&ReduceOp::ALL, op, "an operation of reductions")
}

#[inline(always)]
fn start(
    (endpoint, group): (&Endpoint, u64),
    what: Result<Collective>,
    (input, output, count, number): (Option<Bytes>, Bytes, usize, u8),
    request: Request,
) -> i32 {
    let input = input.filter(|it| !it.is_null());
    let group = GroupId::from_bits(group);
    endpoint.with(|domain| {
        let started = || -> std::result::Result<bool, Refusal> {
            let (what, element) = (what?, element(number)?);
            let too_long = ErrorKind::Exceeds(Limit::TotalBytes);
            let block = count.checked_mul(element.size()).ok_or(too_long)?;
            let whole = || block.checked_mul(domain.group_size(group)?).ok_or(too_long);
            let (given, taken) = match what {
                Collective::Allgather => (block, whole()?),
                Collective::ReduceScatter(_) if input.is_some() => (whole()?, block),
                Collective::ReduceScatter(_) | Collective::AllToAll => (whole()?, whole()?),
                _ => (block, block),
            };
            let taken = if output.is_null() { 0 } else { taken };
            let spans = (input.map(|it| it.span(given)), output.span(taken));
            Ok(domain.start_collective(group, (what, element), spans, request.context())?)
        };
        match { started }() {
            Ok(true) => request.set_status(DONE),
            Ok(false) => request.set_pending(group.to_bits(), true),
            Err(refusal) => request.refuse(refusal),
        }
    })
}

#[unsafe(no_mangle)]
extern "C" fn selvedge_barrier(endpoint: &Endpoint, group: u64, request: Request) -> i32 {
    start((endpoint, group), Ok(Collective::Barrier), (None, Bytes::NULL, 0, 0), request)
}

#[unsafe(no_mangle)]
extern "C" fn selvedge_broadcast(
    endpoint: &Endpoint,
    group: u64,
    array: Bytes,
    count: usize,
    number: u8,
    root: u32,
    request: Request,
) -> i32 {
    start((endpoint, group), Ok(Collective::Broadcast(root)), (None, array, count, number), request)
}

/// The calls that have an input and an output, with any further arguments.
macro_rules! collectives {
    ($($name:ident($($argument:ident: $type:ty),*) => $what:expr;)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name(
            endpoint: &Endpoint,
            group: u64,
            input: Bytes,
            output: Bytes,
            count: usize,
            number: u8,
            $($argument: $type,)*
            request: Request,
        ) -> i32 {
            start((endpoint, group), $what, (Some(input), output, count, number), request)
        }
    )*};
}

collectives! {
    selvedge_reduce(op: u8, root: u32) => reduction(op).map(|op| Collective::Reduce(op, root));
    selvedge_allreduce(op: u8) => reduction(op).map(Collective::Allreduce);
    selvedge_allgather() => Ok(Collective::Allgather);
    selvedge_reduce_scatter(op: u8) => reduction(op).map(Collective::ReduceScatter);
    selvedge_all_to_all() => Ok(Collective::AllToAll);
}
