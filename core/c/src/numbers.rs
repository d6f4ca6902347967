//! The numbers of atomics' and reductions' operations and types, which are those on Linux.
#![allow(dead_code, reason = "they are for the header, and index the core's own lists")]

use selvedge_core::collective::{Element, ReduceOp};
use selvedge_core::{Atomic, AtomicOp, Datatype};

use crate::codes::Fault;

/// Operations of atomics and reductions.
pub const SELVEDGE_OP_MIN: u8 = 0;
pub const SELVEDGE_OP_MAX: u8 = 1;
pub const SELVEDGE_OP_SUM: u8 = 2;
pub const SELVEDGE_OP_PRODUCT: u8 = 3;
pub const SELVEDGE_OP_LOGICAL_OR: u8 = 4;
pub const SELVEDGE_OP_LOGICAL_AND: u8 = 5;
pub const SELVEDGE_OP_BIT_OR: u8 = 6;
pub const SELVEDGE_OP_BIT_AND: u8 = 7;
pub const SELVEDGE_OP_LOGICAL_XOR: u8 = 8;
pub const SELVEDGE_OP_BIT_XOR: u8 = 9;
/// Of atomics alone.
pub const SELVEDGE_OP_READ: u8 = 10;
pub const SELVEDGE_OP_WRITE: u8 = 11;
/// Those that compare. Each stores the operand if the value to compare is so to the old one.
pub const SELVEDGE_OP_SWAP_IF_EQUAL: u8 = 12;
pub const SELVEDGE_OP_SWAP_IF_NOT_EQUAL: u8 = 13;
pub const SELVEDGE_OP_SWAP_IF_AT_MOST: u8 = 14;
pub const SELVEDGE_OP_SWAP_IF_LESS: u8 = 15;
pub const SELVEDGE_OP_SWAP_IF_AT_LEAST: u8 = 16;
pub const SELVEDGE_OP_SWAP_IF_GREATER: u8 = 17;
/// Stores those bits of the operand that the value to compare has set.
pub const SELVEDGE_OP_MASKED_SWAP: u8 = 18;

/// Types of elements.
pub const SELVEDGE_I8: u8 = 0;
pub const SELVEDGE_U8: u8 = 1;
pub const SELVEDGE_I16: u8 = 2;
pub const SELVEDGE_U16: u8 = 3;
pub const SELVEDGE_I32: u8 = 4;
pub const SELVEDGE_U32: u8 = 5;
pub const SELVEDGE_I64: u8 = 6;
pub const SELVEDGE_U64: u8 = 7;
pub const SELVEDGE_F32: u8 = 8;
pub const SELVEDGE_F64: u8 = 9;
/// Of atomics alone.
pub const SELVEDGE_COMPLEX_F32: u8 = 10;
pub const SELVEDGE_COMPLEX_F64: u8 = 11;
/// Of collectives alone.
pub const SELVEDGE_F16: u8 = 12;
pub const SELVEDGE_BF16: u8 = 13;

pub(crate) fn atomic(op: u8, number: u8, fetch: bool) -> Result<Atomic, Fault> {
    let (op, datatype) =
        (AtomicOp::ALL.get(usize::from(op)), Datatype::ALL.get(usize::from(number)));
    let (&op, &datatype) =
        op.zip(datatype).ok_or(Fault::Invalid("no atomic has this `op` or `type`"))?;
    Ok(Atomic { op, datatype, fetch })
}

pub(crate) fn reduction(op: u8) -> Result<ReduceOp, Fault> {
    ReduceOp::ALL.get(usize::from(op)).copied().ok_or(Fault::Invalid("no reduction has this `op`"))
}

pub(crate) fn element(number: u8) -> Result<Element, Fault> {
    match number {
        ..=SELVEDGE_F64 => Ok(Element::ALL[usize::from(number)]),
        SELVEDGE_F16 => Ok(Element::F16),
        SELVEDGE_BF16 => Ok(Element::Bf16),
        _ => Err(Fault::Invalid("no collective takes this `type`")),
    }
}
