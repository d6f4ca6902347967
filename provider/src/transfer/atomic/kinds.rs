//! Which operations and types there are. libfabric numbers them in the engine's order.

use std::ffi::c_int;

use selvedge::{ATOMIC_BYTES, Atomic, AtomicOp, Datatype};

use crate::abi::*;
use crate::errno::{Errno, Result, ensure, only, status};
use crate::objects::domain::Domain;
use crate::objects::endpoint::Endpoint;

/// `kind` is zero, `FI_FETCH_ATOMIC` or `FI_COMPARE_ATOMIC`.
pub fn translate(datatype: c_int, op: c_int, kind: u64) -> Result<Atomic> {
    let find = || {
        let op = *AtomicOp::ALL.get(usize::try_from(op).ok().filter(|_| op <= FI_MSWAP)?)?;
        let index = usize::try_from(datatype).ok().filter(|_| datatype <= FI_DOUBLE_COMPLEX)?;
        let atomic = Atomic { op, datatype: *Datatype::ALL.get(index)?, fetch: kind != 0 };
        (atomic.is_supported() && op.compares() == (kind == FI_COMPARE_ATOMIC)).then_some(atomic)
    };
    find().ok_or(Errno(FI_EOPNOTSUPP))
}

pub extern "C" fn valid<const KIND: u64>(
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
