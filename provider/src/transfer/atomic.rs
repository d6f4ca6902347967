//! Atomics. libfabric numbers its operations and types in the engine's order.

use std::ffi::c_int;

use selvedge::raw::Action;
use selvedge::{ATOMIC_BYTES, Atomic, AtomicOp, Datatype, Key, MAX_BUFFERS, OpId, Range};

use super::{Call, Spans, posted};
use crate::abi::*;
use crate::errno::{Errno, Required, Result, ensure, only, status};
use crate::objects::domain::Domain;
use crate::objects::endpoint::Endpoint;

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

/// A caller's array of runs of elements, and its length.
type List = (Ptr<fi_ioc>, usize);

/// The buffers beside the operands, which tell the three kinds of call apart.
#[derive(Clone, Copy)]
pub(super) enum Extra {
    None,
    Fetch { results: List },
    Compare { values: List, results: List },
}

/// `kind` is zero, `FI_FETCH_ATOMIC` or `FI_COMPARE_ATOMIC`.
fn translate(datatype: c_int, op: c_int, kind: u64) -> Result<Atomic> {
    let find = || {
        let op = *AtomicOp::ALL.get(usize::try_from(op).ok().filter(|_| op <= FI_MSWAP)?)?;
        let index = usize::try_from(datatype).ok().filter(|_| datatype <= FI_DOUBLE_COMPLEX)?;
        let atomic = Atomic { op, datatype: *Datatype::ALL.get(index)?, fetch: kind != 0 };
        (atomic.is_supported() && op.compares() == (kind == FI_COMPARE_ATOMIC)).then_some(atomic)
    };
    find().ok_or(Errno(FI_EOPNOTSUPP))
}

fn runs<'a, T>((list, count): (Ptr<T>, usize)) -> Result<&'a [T]> {
    list.slice(count).filter(|_| count <= MAX_BUFFERS).required()
}

impl fi_msg_atomic {
    pub(super) fn call(&self, flags: u64) -> Call {
        Call { data: self.data, ..Call::new(self.addr, self.context, flags) }
    }
}

impl Endpoint {
    pub(super) fn apply(&self, message: &fi_msg_atomic, extra: Extra, call: &Call) -> Result<OpId> {
        ensure(call.flags & FI_TAGGED == 0, FI_EBADFLAGS)?;
        let (kind, values, results) = match extra {
            Extra::None => (0, None, None),
            Extra::Fetch { results } => (FI_FETCH_ATOMIC, None, Some(results)),
            Extra::Compare { values, results } => (FI_COMPARE_ATOMIC, Some(values), Some(results)),
        };
        let atomic = translate(message.datatype, message.op, kind)?;
        let bytes = |count: usize| count.saturating_mul(atomic.datatype.size());
        let ranges = runs((message.rma_iov, message.rma_iov_count))?.iter();
        let ranges: heapless::Vec<_, MAX_BUFFERS> = ranges
            .map(|it| Range { key: Key(it.key), address: it.addr, len: bytes(it.count) as u64 })
            .collect();
        let len = ranges.iter().fold(0u64, |len, range| len.saturating_add(range.len));
        ensure(len <= ATOMIC_BYTES as u64, FI_EMSGSIZE)?;

        let operands = (atomic.inputs() > 0).then_some((message.msg_iov, message.iov_count));
        let mut buffers = Spans::<{ 3 * MAX_BUFFERS }>::new();
        for list in [operands, values, results].into_iter().flatten() {
            let mut left = len as usize;
            for run in runs(list)? {
                let span = run.addr.span(bytes(run.count).min(left)).required()?;
                left -= span.len();
                buffers.extend([span]);
            }
            ensure(left == 0, FI_EINVAL)?;
        }
        self.initiate(Action::Atomic(atomic, &ranges), &buffers, call)
    }

    /// An atomic on one range, as long as the operands; a read has only its results to go by.
    fn apply_at(
        &self,
        operands: List,
        extra: Extra,
        [addr, key]: [u64; 2],
        [datatype, op]: [c_int; 2],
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
    desc: usize,
    peer: u64,
    address: u64,
    key: u64,
    datatype: c_int,
    op: c_int,
    context: usize,
) -> isize {
    writev(
        endpoint,
        Ptr::to(&fi_ioc { addr, count }),
        desc,
        1,
        peer,
        address,
        key,
        datatype,
        op,
        context,
    )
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
    endpoint.apply_at((operands, count), Extra::None, [address, key], [datatype, op], call)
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
        (fi_ioc { addr, count }, endpoint.call(peer, 0).injected(endpoint.transmit.get()));
    endpoint.apply_at(single(&operands), Extra::None, [address, key], [datatype, op], call)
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
    endpoint.apply_at(single(&operands), extra, [address, key], [datatype, op], call)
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
    endpoint.apply_at((operands, count), extra, [address, key], [datatype, op], call)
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
    endpoint.apply_at(
        single(&operands),
        extra,
        [address, key],
        [datatype, op],
        endpoint.call(peer, context),
    )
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
    endpoint.apply_at(
        (operands, count),
        extra,
        [address, key],
        [datatype, op],
        endpoint.call(peer, context),
    )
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

extern "C" fn valid<const KIND: u64>(
    endpoint: &Endpoint,
    datatype: c_int,
    op: c_int,
    count: Ptr<usize>,
) -> c_int {
    let mut attr = fi_atomic_attr::default();
    let status = query(&endpoint.domain, datatype, op, Some(&mut attr), KIND);
    count.set(attr.count);
    status
}

pub extern "C" fn query(
    _domain: &Domain,
    datatype: c_int,
    op: c_int,
    attr: Option<&mut fi_atomic_attr>,
    flags: u64,
) -> c_int {
    status(|| {
        ensure(flags & FI_TAGGED == 0, FI_EOPNOTSUPP)?;
        only(flags, FI_FETCH_ATOMIC).or(only(flags, FI_COMPARE_ATOMIC))?;
        let size = translate(datatype, op, flags)?.datatype.size();
        attr.into_iter()
            .for_each(|attr| *attr = fi_atomic_attr { count: ATOMIC_BYTES / size, size });
        Ok(())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_number_names_the_same_operation_and_type_as_in_libfabric() {
        use {AtomicOp::*, Datatype::*};
        let ops = [
            (FI_MIN, Min),
            (FI_MAX, Max),
            (FI_SUM, Sum),
            (FI_PROD, Product),
            (FI_LOR, LogicalOr),
            (FI_LAND, LogicalAnd),
            (FI_BOR, BitOr),
            (FI_BAND, BitAnd),
            (FI_LXOR, LogicalXor),
            (FI_BXOR, BitXor),
            (FI_ATOMIC_READ, Read),
            (FI_ATOMIC_WRITE, Write),
            (FI_CSWAP, SwapIfEqual),
            (FI_CSWAP_NE, SwapIfNotEqual),
            (FI_CSWAP_LE, SwapIfAtMost),
            (FI_CSWAP_LT, SwapIfLess),
            (FI_CSWAP_GE, SwapIfAtLeast),
            (FI_CSWAP_GT, SwapIfGreater),
            (FI_MSWAP, MaskedSwap),
        ];
        for (number, op) in ops {
            let kind = if op.compares() { FI_COMPARE_ATOMIC } else { FI_FETCH_ATOMIC };
            assert_eq!(translate(FI_INT8, number, kind).unwrap().op, op);
        }
        let types = [
            (FI_INT8, I8),
            (FI_UINT8, U8),
            (FI_INT16, I16),
            (FI_UINT16, U16),
            (FI_INT32, I32),
            (FI_UINT32, U32),
            (FI_INT64, I64),
            (FI_UINT64, U64),
            (FI_FLOAT, F32),
            (FI_DOUBLE, F64),
            (FI_FLOAT_COMPLEX, ComplexF32),
            (FI_DOUBLE_COMPLEX, ComplexF64),
        ];
        for (number, datatype) in types {
            assert_eq!(translate(number, FI_SUM, 0).unwrap().datatype, datatype);
        }
    }
}
