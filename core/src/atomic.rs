//! Atomic operations: which exist, and what each does to one element.

use core::cmp::Ordering;
use core::ops::{Add, Mul, Sub};

use crate::key::Rights;

const _: () = assert!(cfg!(target_endian = "little"), "elements cross the wire little-endian");

/// The most bytes of elements that one atomic operation covers.
pub const ATOMIC_BYTES: usize = 512;

macro_rules! numbered {
    ($(#[$doc:meta])* $name:ident { $($variant:ident: $text:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum $name {
            $(#[doc = $text] $variant,)*
        }

        impl $name {
            /// Every value, in the order of their numbers on the wire.
            pub const ALL: &[Self] = &[$(Self::$variant,)*];
        }
    };
}

numbered! {
    /// What an atomic leaves in the target, given the target's `old` value and the `operand`.
    AtomicOp {
        Min: "The lesser of the two.",
        Max: "The greater of the two.",
        Sum: "Their sum. Integers wrap.",
        Product: "Their product. Integers wrap.",
        LogicalOr: "One if either is not zero, else zero.",
        LogicalAnd: "One if neither is zero, else zero.",
        BitOr: "`old | operand`.",
        BitAnd: "`old & operand`.",
        LogicalXor: "One if exactly one is zero, else zero.",
        BitXor: "`old ^ operand`.",
        Read: "`old`. It takes no operand.",
        Write: "`operand`.",
        SwapIfEqual: "`operand` if `compare == old`.",
        SwapIfNotEqual: "`operand` if `compare != old`.",
        SwapIfAtMost: "`operand` if `compare <= old`.",
        SwapIfLess: "`operand` if `compare < old`.",
        SwapIfAtLeast: "`operand` if `compare >= old`.",
        SwapIfGreater: "`operand` if `compare > old`.",
        MaskedSwap: "`operand` in the bits that `compare` has set, `old` in the rest.",
    }
}

numbered! {
    /// The type of an atomic's elements.
    Datatype {
        I8: "`i8`.",
        U8: "`u8`.",
        I16: "`i16`.",
        U16: "`u16`.",
        I32: "`i32`.",
        U32: "`u32`.",
        I64: "`i64`.",
        U64: "`u64`.",
        F32: "`f32`.",
        F64: "`f64`.",
        ComplexF32: "Two `f32`, the real part first.",
        ComplexF64: "Two `f64`, the real part first.",
    }
}

impl AtomicOp {
    /// Whether it takes values to compare. Such an operation always fetches.
    pub const fn compares(self) -> bool {
        self as u8 >= Self::SwapIfEqual as u8
    }
}

impl Datatype {
    /// The bytes in one element.
    pub const fn size(self) -> usize {
        match self {
            Self::I8 | Self::U8 => 1,
            Self::I16 | Self::U16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 | Self::ComplexF32 => 8,
            Self::ComplexF64 => 16,
        }
    }

    /// The alignment that an element needs at the target: that of C's own type.
    pub const fn align(self) -> usize {
        match self {
            Self::ComplexF32 | Self::ComplexF64 => self.size() / 2,
            _ => self.size(),
        }
    }
}

/// An atomic operation on elements of one type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Atomic {
    /// What it does.
    pub op: AtomicOp,
    /// The elements' type.
    pub datatype: Datatype,
    /// Whether the old values come back. Reads and compares must fetch.
    pub fetch: bool,
}

impl Atomic {
    /// Whether the operation is defined for the type.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub const fn is_supported(self) -> bool {
        use AtomicOp::*;
        let integer = self.datatype as u8 <= Datatype::U64 as u8;
        let ordered = self.datatype as u8 <= Datatype::F64 as u8;
        let defined = match self.op {
            BitOr | BitAnd | BitXor | MaskedSwap => integer,
            Min | Max | SwapIfAtMost | SwapIfLess | SwapIfAtLeast | SwapIfGreater => ordered,
            _ => true,
        };
        defined && (self.fetch || !(self.op.compares() || matches!(self.op, Read)))
    }

    /// How many arrays go to the target: none, the operands, or those and the values to compare.
    pub const fn inputs(self) -> usize {
        match self.op {
            AtomicOp::Read => 0,
            op => 1 + op.compares() as usize,
        }
    }

    pub(crate) fn rights(self) -> Rights {
        match (self.op, self.fetch) {
            (AtomicOp::Read, _) => Rights::READ,
            (_, true) => Rights::READ | Rights::WRITE,
            (_, false) => Rights::WRITE,
        }
    }

    /// Ten bits.
    pub(crate) fn code(self) -> u16 {
        self.op as u16 | (self.datatype as u16) << 5 | u16::from(self.fetch) << 9
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(crate) fn from_code(code: u16) -> Option<Self> {
        let op = *AtomicOp::ALL.get(usize::from(code & 31))?;
        let datatype = *Datatype::ALL.get(usize::from(code >> 5 & 15))?;
        Some(Self { op, datatype, fetch: code >> 9 & 1 == 1 })
    }

    /// The element's new bits, or `None` to leave it untouched. Bits above its size do not count.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(crate) fn apply(self, old: u128, operand: u128, compare: u128) -> Option<u128> {
        use AtomicOp::*;
        use Ordering::*;
        let datatype = self.datatype;
        match self.op {
            Sum | Product => Some(datatype.arithmetic(old, operand, self.op == Product)),
            LogicalOr | LogicalAnd | LogicalXor => {
                let is_true = |value: u128| datatype.order(value, 0) != Some(Equal);
                let truth = match (self.op, is_true(old), is_true(operand)) {
                    (LogicalOr, a, b) => a | b,
                    (LogicalAnd, a, b) => a & b,
                    (_, a, b) => a ^ b,
                };
                Some(if truth { datatype.one() } else { 0 })
            }
            BitOr => Some(old | operand),
            BitAnd => Some(old & operand),
            BitXor => Some(old ^ operand),
            Read => None,
            Write => Some(operand),
            Min | Max | SwapIfEqual | SwapIfNotEqual | SwapIfAtMost | SwapIfLess
            | SwapIfAtLeast | SwapIfGreater => {
                let value = if self.op.compares() { compare } else { operand };
                let swaps = match datatype.order(value, old) {
                    Some(Less) => {
                        matches!(self.op, Min | SwapIfNotEqual | SwapIfAtMost | SwapIfLess)
                    }
                    Some(Equal) => matches!(self.op, SwapIfEqual | SwapIfAtMost | SwapIfAtLeast),
                    Some(Greater) => {
                        matches!(self.op, Max | SwapIfNotEqual | SwapIfAtLeast | SwapIfGreater)
                    }
                    None => self.op == SwapIfNotEqual,
                };
                swaps.then_some(operand)
            }
            MaskedSwap => Some(operand & compare | old & !compare),
        }
    }
}

/// Real numbers are handled as complex ones whose upper half is zero.
fn singles(bits: u128) -> [f32; 2] {
    [bits as u32, (bits >> 32) as u32].map(f32::from_bits)
}

fn doubles(bits: u128) -> [f64; 2] {
    [bits as u64, (bits >> 64) as u64].map(f64::from_bits)
}

fn combine<F>([a, b]: [F; 2], [c, d]: [F; 2], multiply: bool) -> [F; 2]
where
    F: Copy + Add<Output = F> + Sub<Output = F> + Mul<Output = F>,
{
    if multiply { [a * c - b * d, a * d + b * c] } else { [a + c, b + d] }
}

impl Datatype {
    fn order(self, a: u128, b: u128) -> Option<Ordering> {
        let signed = |bits: u128| (bits as i64) << (64 - 8 * self.size());
        match self {
            Self::I8 | Self::I16 | Self::I32 | Self::I64 => Some(signed(a).cmp(&signed(b))),
            Self::U8 | Self::U16 | Self::U32 | Self::U64 => Some(a.cmp(&b)),
            Self::F32 | Self::ComplexF32 => singles(a).partial_cmp(&singles(b)),
            Self::F64 | Self::ComplexF64 => doubles(a).partial_cmp(&doubles(b)),
        }
    }

    pub(crate) fn one(self) -> u128 {
        match self {
            Self::F32 | Self::ComplexF32 => 1f32.to_bits().into(),
            Self::F64 | Self::ComplexF64 => 1f64.to_bits().into(),
            _ => 1,
        }
    }

    #[inline]
    fn arithmetic(self, a: u128, b: u128, multiply: bool) -> u128 {
        match self {
            Self::F32 | Self::ComplexF32 => {
                let [re, im] = combine(singles(a), singles(b), multiply);
                u128::from(re.to_bits()) | u128::from(im.to_bits()) << 32
            }
            Self::F64 | Self::ComplexF64 => {
                let [re, im] = combine(doubles(a), doubles(b), multiply);
                u128::from(re.to_bits()) | u128::from(im.to_bits()) << 64
            }
            _ if multiply => (a as u64).wrapping_mul(b as u64).into(),
            _ => (a as u64).wrapping_add(b as u64).into(),
        }
    }
}
