//! Combining arrays of numbers, element by element.

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use crate::memory::Span;

/// How two elements combine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ReduceOp {
    /// The lesser, or NaN if either is.
    Min,
    /// The greater, or NaN if either is.
    Max,
    /// The sum. Integers wrap.
    Sum,
    /// The product. Integers wrap.
    Product,
    /// One if either integer is not zero, else zero.
    LogicalOr,
    /// One if neither integer is zero, else zero.
    LogicalAnd,
    /// `a | b`, of integers.
    BitOr,
    /// `a & b`, of integers.
    BitAnd,
    /// One if exactly one integer is zero, else zero.
    LogicalXor,
    /// `a ^ b`, of integers.
    BitXor,
}

impl ReduceOp {
    /// Every operation, in the order that [`AtomicOp`](crate::AtomicOp) has them.
    pub const ALL: [Self; 10] = {
        use ReduceOp::*;
        [Min, Max, Sum, Product, LogicalOr, LogicalAnd, BitOr, BitAnd, LogicalXor, BitXor]
    };
}

/// The type of a collective's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each is the Rust type of that name")]
#[non_exhaustive]
pub enum Element {
    I8,
    U8,
    I16,
    U16,
    I32,
    U32,
    I64,
    U64,
    F32,
    F64,
    F16,
    Bf16,
}

impl Element {
    /// Every type.
    pub const ALL: [Self; 12] = {
        use Element::*;
        [I8, U8, I16, U16, I32, U32, I64, U64, F32, F64, F16, Bf16]
    };

    /// The bytes in one element.
    #[inline]
    pub const fn size(self) -> usize {
        [1, 1, 2, 2, 4, 4, 8, 8, 4, 8, 2, 2][self as usize]
    }
}

/// An operation on elements of one type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reduction {
    /// The operation.
    pub op: ReduceOp,
    /// The type.
    pub element: Element,
}

/// [`Reduction::apply`], compiled for some processor.
pub type Combine = fn(Reduction, &[Span; 3]);

/// Each arm is a loop of its own, so that it is made of vector instructions.
macro_rules! integers {
    ($op:expr, $spans:expr, $signed:ty, $unsigned:ty, $is_signed:expr) => {{
        const N: usize = BLOCK / size_of::<$signed>();
        let truth = <$unsigned>::from;
        match $op {
            ReduceOp::Min if $is_signed => $spans.zip::<$signed, N>(Ord::min),
            ReduceOp::Max if $is_signed => $spans.zip::<$signed, N>(Ord::max),
            ReduceOp::Min => $spans.zip::<$unsigned, N>(Ord::min),
            ReduceOp::Max => $spans.zip::<$unsigned, N>(Ord::max),
            ReduceOp::Sum => $spans.zip::<$unsigned, N>(<$unsigned>::wrapping_add),
            ReduceOp::Product => $spans.zip::<$unsigned, N>(<$unsigned>::wrapping_mul),
            ReduceOp::LogicalOr => $spans.zip::<$unsigned, N>(|a, b| truth(a | b != 0)),
            ReduceOp::LogicalAnd => $spans.zip::<$unsigned, N>(|a, b| truth((a != 0) & (b != 0))),
            ReduceOp::LogicalXor => $spans.zip::<$unsigned, N>(|a, b| truth((a != 0) ^ (b != 0))),
            ReduceOp::BitOr => $spans.zip::<$unsigned, N>(|a, b| a | b),
            ReduceOp::BitAnd => $spans.zip::<$unsigned, N>(|a, b| a & b),
            ReduceOp::BitXor => $spans.zip::<$unsigned, N>(|a, b| a ^ b),
        }
    }};
}

macro_rules! floats {
    ($op:expr, $spans:ident.$zip:ident::<$float:ty, $n:tt>) => {
        match $op {
            ReduceOp::Min => $spans.$zip::<$float, $n>(|a, b| pick(a, b, (b < a) | b.is_nan())),
            ReduceOp::Max => $spans.$zip::<$float, $n>(|a, b| pick(a, b, (b > a) | b.is_nan())),
            ReduceOp::Sum => $spans.$zip::<$float, $n>(|a, b| a + b),
            _ => $spans.$zip::<$float, $n>(|a, b| a * b),
        }
    };
}

/// The bytes that are loaded before any is stored, which lets the result replace an operand.
const BLOCK: usize = 64;

#[inline(always)]
fn pick<T>(first: T, second: T, takes_second: bool) -> T {
    if takes_second { second } else { first }
}

impl Reduction {
    /// Whether the operation is defined for the type.
    #[inline]
    pub const fn is_supported(self) -> bool {
        self.element as u8 <= Element::U64 as u8 || self.op as u8 <= ReduceOp::Product as u8
    }

    /// Fills the first span with the combination of the other two, as far as the shortest reaches.
    /// It may be either of them. Every processor gives the same numbers.
    // A host compiles it once for each kind of vector unit. In firmware each copy is 15 KiB.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    #[cfg_attr(target_os = "none", inline(never))]
    pub fn apply(self, spans: &[Span; 3]) {
        let (Self { op, element }, spans) = (self, Operands(*spans));
        match element {
            Element::I8 | Element::U8 => integers!(op, spans, i8, u8, element == Element::I8),
            Element::I16 | Element::U16 => integers!(op, spans, i16, u16, element == Element::I16),
            Element::I32 | Element::U32 => integers!(op, spans, i32, u32, element == Element::I32),
            Element::I64 | Element::U64 => integers!(op, spans, i64, u64, element == Element::I64),
            Element::F32 => floats!(op, spans.zip::<f32, 16>),
            Element::F64 => floats!(op, spans.zip::<f64, 8>),
            Element::F16 => floats!(op, spans.zip_widened::<f16, 64>),
            Element::Bf16 => floats!(op, spans.zip_widened::<bf16, 64>),
        }
    }
}

/// A type of which every pattern of bits is a value.
trait Number: Copy + Default {}

macro_rules! numbers {
    ($($type:ty)*) => {$(impl Number for $type {})*};
}

numbers!(i8 u8 i16 u16 i32 u32 i64 u64 f32 f64 f16 bf16);

#[derive(Clone, Copy)]
struct Operands([Span; 3]);

impl Operands {
    /// Takes `N` elements at a time while that many are left, and returns the rest.
    #[inline(always)]
    fn blocks<T: Number, const N: usize>(self, step: impl Fn([T; N], [T; N]) -> [T; N]) -> Self {
        let [to, left, right] = self.0;
        let count = to.len().min(left.len()).min(right.len()) / size_of::<[T; N]>();
        let [to, left, right] = self.0.map(|span| span.as_ptr().cast::<[T; N]>());
        for nth in 0..count {
            // SAFETY: each span is valid for `count` blocks, and any bits are numbers.
            unsafe {
                let block = step(left.add(nth).read_unaligned(), right.add(nth).read_unaligned());
                to.add(nth).write_unaligned(block);
            }
        }
        Self(self.0.map(|span| span.skip(count * size_of::<[T; N]>())))
    }

    #[inline(always)]
    fn zip<T: Number, const N: usize>(self, op: impl Fn(T, T) -> T) {
        let rest = self.blocks(
            #[inline(always)]
            |left: [T; N], right| each(left, right, &op),
        );
        rest.blocks(|left: [T; 1], right| each(left, right, &op));
    }

    /// A narrow float is combined as an `f32`, and rounded once.
    #[inline(always)]
    fn zip_widened<T: Number, const N: usize>(self, op: impl Fn(f32, f32) -> f32)
    where
        [T]: HalfFloatSliceExt,
    {
        let rest = self.blocks(
            #[inline(always)]
            |left: [T; N], right| widened(left, right, &op),
        );
        rest.blocks(|left: [T; 1], right| widened(left, right, &op));
    }
}

#[inline(always)]
fn each<T: Copy, const N: usize>(
    mut left: [T; N],
    right: [T; N],
    op: impl Fn(T, T) -> T,
) -> [T; N] {
    for nth in 0..N {
        left[nth] = op(left[nth], right[nth]);
    }
    left
}

#[inline(always)]
fn widened<T, const N: usize>(
    mut left: [T; N],
    right: [T; N],
    op: impl Fn(f32, f32) -> f32,
) -> [T; N]
where
    [T]: HalfFloatSliceExt,
{
    let [mut first, mut second] = [[0.0; N]; 2];
    left.convert_to_f32_slice(&mut first);
    right.convert_to_f32_slice(&mut second);
    left.convert_from_f32_slice(&each(first, second, op));
    left
}
