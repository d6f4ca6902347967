//! The entry points, whose signatures are libfabric's.

use std::ffi::c_int;

use super::kinds::valid;
use super::{Extra, List, runs};
use crate::abi::*;
use crate::errno::Required;
use crate::objects::endpoint::Endpoint;
use crate::transfer::{Call, posted};

pub static OPS: fi_ops_atomic = table!(fi_ops_atomic {
    write,
    writev,
    writemsg,
    inject,
    readwrite,
    readwritev,
    readwritemsg,
    compwrite,
    compwritev,
    compwritemsg,
    writevalid: valid::<0>,
    readwritevalid: valid::<FI_FETCH_ATOMIC>,
    compwritevalid: valid::<FI_COMPARE_ATOMIC>,
});

/// The remote address and key, then the type and the operation.
type Target = (u64, u64, c_int, c_int);

impl Endpoint {
    /// An atomic on one range, as long as the operands; a read has only its results to go by.
    fn apply_at(
        &self,
        operands: List,
        extra: Extra,
        (addr, key, datatype, op): Target,
        call: Call,
    ) -> isize {
        posted(|| {
            let measure = match extra {
                Extra::Fetch { results } if op == FI_ATOMIC_READ => results,
                _ => operands,
            };
            let count =
                runs(measure)?.iter().fold(0usize, |sum, run| sum.saturating_add(run.count));
            let range = fi_rma_ioc { addr, count, key };
            let ((msg_iov, iov_count), rma_iov) = (operands, Ptr::to(&range));
            let message = fi_msg_atomic {
                msg_iov,
                iov_count,
                rma_iov,
                rma_iov_count: 1,
                datatype,
                op,
                ..Default::default()
            };
            self.apply(&message, extra, &call)
        })
    }

    fn apply_message(&self, message: Option<&fi_msg_atomic>, extra: Extra, flags: u64) -> isize {
        posted(|| message.required().and_then(|it| self.apply(it, extra, &it.call(flags))))
    }
}

fn single(run: &fi_ioc) -> List {
    (Ptr::to(run), 1)
}

extern "C" fn write(
    endpoint: &Endpoint,
    addr: Buffer,
    count: usize,
    _desc: usize,
    peer: u64,
    address: u64,
    key: u64,
    datatype: c_int,
    op: c_int,
    context: usize,
) -> isize {
    let (operands, call) = (fi_ioc { addr, count }, endpoint.call(peer, context));
    endpoint.apply_at(single(&operands), Extra::None, (address, key, datatype, op), call)
}

extern "C" fn writev(
    endpoint: &Endpoint,
    operands: Ptr<fi_ioc>,
    _desc: usize,
    count: usize,
    peer: u64,
    address: u64,
    key: u64,
    datatype: c_int,
    op: c_int,
    context: usize,
) -> isize {
    let call = endpoint.call(peer, context);
    endpoint.apply_at((operands, count), Extra::None, (address, key, datatype, op), call)
}

extern "C" fn writemsg(endpoint: &Endpoint, message: Option<&fi_msg_atomic>, flags: u64) -> isize {
    endpoint.apply_message(message, Extra::None, flags)
}

extern "C" fn inject(
    endpoint: &Endpoint,
    addr: Buffer,
    count: usize,
    peer: u64,
    address: u64,
    key: u64,
    datatype: c_int,
    op: c_int,
) -> isize {
    let (operands, call) =
        (fi_ioc { addr, count }, endpoint.call(peer, 0).injected(&endpoint.transmit));
    endpoint.apply_at(single(&operands), Extra::None, (address, key, datatype, op), call)
}

extern "C" fn readwrite(
    endpoint: &Endpoint,
    operands: Buffer,
    count: usize,
    _desc: usize,
    results: Buffer,
    _results_desc: usize,
    peer: u64,
    address: u64,
    key: u64,
    datatype: c_int,
    op: c_int,
    context: usize,
) -> isize {
    let [operands, results] = [operands, results].map(|addr| fi_ioc { addr, count });
    let (extra, call) = (Extra::Fetch { results: single(&results) }, endpoint.call(peer, context));
    endpoint.apply_at(single(&operands), extra, (address, key, datatype, op), call)
}

extern "C" fn readwritev(
    endpoint: &Endpoint,
    operands: Ptr<fi_ioc>,
    _desc: usize,
    count: usize,
    results: Ptr<fi_ioc>,
    _results_desc: usize,
    results_count: usize,
    peer: u64,
    address: u64,
    key: u64,
    datatype: c_int,
    op: c_int,
    context: usize,
) -> isize {
    let (extra, call) =
        (Extra::Fetch { results: (results, results_count) }, endpoint.call(peer, context));
    endpoint.apply_at((operands, count), extra, (address, key, datatype, op), call)
}

extern "C" fn readwritemsg(
    endpoint: &Endpoint,
    message: Option<&fi_msg_atomic>,
    results: Ptr<fi_ioc>,
    _results_desc: usize,
    results_count: usize,
    flags: u64,
) -> isize {
    endpoint.apply_message(message, Extra::Fetch { results: (results, results_count) }, flags)
}

extern "C" fn compwrite(
    endpoint: &Endpoint,
    operands: Buffer,
    count: usize,
    _desc: usize,
    values: Buffer,
    _values_desc: usize,
    results: Buffer,
    _results_desc: usize,
    peer: u64,
    address: u64,
    key: u64,
    datatype: c_int,
    op: c_int,
    context: usize,
) -> isize {
    let [operands, values, results] =
        [operands, values, results].map(|addr| fi_ioc { addr, count });
    let extra = Extra::Compare { values: single(&values), results: single(&results) };
    let call = endpoint.call(peer, context);
    endpoint.apply_at(single(&operands), extra, (address, key, datatype, op), call)
}

extern "C" fn compwritev(
    endpoint: &Endpoint,
    operands: Ptr<fi_ioc>,
    _desc: usize,
    count: usize,
    values: Ptr<fi_ioc>,
    _values_desc: usize,
    values_count: usize,
    results: Ptr<fi_ioc>,
    _results_desc: usize,
    results_count: usize,
    peer: u64,
    address: u64,
    key: u64,
    datatype: c_int,
    op: c_int,
    context: usize,
) -> isize {
    let extra =
        Extra::Compare { values: (values, values_count), results: (results, results_count) };
    let call = endpoint.call(peer, context);
    endpoint.apply_at((operands, count), extra, (address, key, datatype, op), call)
}

extern "C" fn compwritemsg(
    endpoint: &Endpoint,
    message: Option<&fi_msg_atomic>,
    values: Ptr<fi_ioc>,
    _values_desc: usize,
    values_count: usize,
    results: Ptr<fi_ioc>,
    _results_desc: usize,
    results_count: usize,
    flags: u64,
) -> isize {
    let extra =
        Extra::Compare { values: (values, values_count), results: (results, results_count) };
    endpoint.apply_message(message, extra, flags)
}
