//! Deferred work: the domain's three commands. A request's handle waits in its own context.

use std::ffi::c_int;

use selvedge::raw::{Action, Work};
use selvedge::{EndpointId, Flags, OpId, PeerId, Trigger};

use super::atomic::Extra;
use super::message::Message;
use super::{Call, Deferral, refused};
use crate::abi::*;
use crate::errno::{Errno, Required, Result, ensure, status};
use crate::objects::Object;
use crate::objects::counter::Counter;
use crate::objects::domain::Domain;
use crate::objects::endpoint::Endpoint;

pub extern "C" fn control(
    domain: &Domain,
    command: c_int,
    request: Ptr<fi_deferred_work>,
) -> c_int {
    let handle = request.cast::<u64>();
    status(|| match command {
        FI_QUEUE_WORK => queue(domain, &{ *request.get().required()? }, handle).map(drop),
        FI_CANCEL_WORK => {
            let op = OpId::from_bits(*handle.get().required()?);
            ensure(domain.engine.control()?.cancel(op) == Ok(true), FI_ENOENT)
        }
        FI_FLUSH_WORK => {
            let counter = request.get().map(|work| work.triggering_cntr).filter(|it| !it.is_null());
            let counter = counter.map(|counter| Counter::id_in(domain, counter)).transpose()?;
            Ok(domain.engine.control()?.cancel_triggers(counter)?)
        }
        _ => Err(Errno(FI_ENOSYS)),
    })
}

fn queue(domain: &Domain, work: &fi_deferred_work, handle: Ptr<u64>) -> Result<OpId> {
    fn details<T>(work: &fi_deferred_work) -> Result<&T> {
        work.op.cast().get().required()
    }
    let trigger = Trigger::deferred(Counter::id_in(domain, work.triggering_cntr)?, work.threshold);
    let raised = Some(work.completion_cntr).filter(|counter| !counter.is_null());
    let raised = raised.map(|counter| Counter::id_in(domain, counter)).transpose()?;
    let on = |endpoint, call: Call| {
        let endpoint = Endpoint::of(endpoint).required()?;
        domain.same(&endpoint.domain)?;
        Ok::<_, Errno>((
            endpoint,
            Call { deferred: Some(Deferral { trigger, counter: raised, handle }), ..call },
        ))
    };
    let message = |(endpoint, call): (&Endpoint, Call), buffers| match work.op_type {
        FI_OP_SEND | FI_OP_TSEND => endpoint.send_list(buffers, &call),
        _ => endpoint.receive_list(buffers, &call),
    };
    let atomic = |endpoint, message: &fi_msg_atomic, flags, extra| {
        let (endpoint, call) = on(endpoint, message.call(flags))?;
        endpoint.apply(message, extra, &call)
    };
    match work.op_type {
        FI_OP_SEND | FI_OP_RECV => {
            let fi_op_msg { ep, msg, flags } = *details(work)?;
            message(on(ep, msg.call(flags))?, msg.buffers())
        }
        FI_OP_TSEND | FI_OP_TRECV => {
            let fi_op_tagged { ep, msg, flags } = *details(work)?;
            message(on(ep, msg.call(flags))?, msg.buffers())
        }
        FI_OP_READ | FI_OP_WRITE => {
            let fi_op_rma { ep, msg, flags } = *details(work)?;
            let (endpoint, call) = on(ep, msg.call(flags))?;
            endpoint.access_lists(work.op_type == FI_OP_WRITE, &msg, &call)
        }
        FI_OP_ATOMIC => {
            let fi_op_atomic { ep, msg, flags } = *details(work)?;
            atomic(ep, &msg, flags, Extra::None)
        }
        FI_OP_FETCH_ATOMIC => {
            let fi_op_fetch_atomic { ep, msg, fetch, flags } = *details(work)?;
            atomic(ep, &msg, flags, Extra::Fetch { results: (fetch.msg_iov, fetch.iov_count) })
        }
        FI_OP_COMPARE_ATOMIC => {
            let fi_op_compare_atomic { ep, msg, fetch, compare, flags } = *details(work)?;
            let (values, results) =
                ((compare.msg_iov, compare.iov_count), (fetch.msg_iov, fetch.iov_count));
            atomic(ep, &msg, flags, Extra::Compare { values, results })
        }
        FI_OP_CNTR_SET | FI_OP_CNTR_ADD => {
            let fi_op_cntr { cntr, value } = *details(work)?;
            ensure(raised.is_none(), FI_EINVAL)?;
            let action = if work.op_type == FI_OP_CNTR_SET {
                Action::CounterSet
            } else {
                Action::CounterAdd
            };
            let action = action(Counter::id_in(domain, cntr)?);
            let mut work = Work::new(action, EndpointId::NONE, PeerId::ANY, &[]);
            (work.flags, work.data, work.trigger) = (Flags::SILENT, value, Some(trigger));
            let mut engine = domain.engine.control()?;
            let op = engine.post(work).map_err(|error| refused(&mut engine, error))?;
            handle.set(op.to_bits());
            Ok(op)
        }
        _ => Err(Errno(FI_ENOSYS)),
    }
}
