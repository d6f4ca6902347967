//! What each atomic does, in the element's own type, after the pseudo-code of `fi_atomic(3)`.
//! The conformance suite includes this file too.

use fastrand::Rng;
use selvedge_core::{Atomic, AtomicOp, Datatype};

/// Every combination, defined or not.
pub fn every_atomic() -> impl Iterator<Item = Atomic> {
    let types = |op| Datatype::ALL.iter().map(move |&datatype| (op, datatype));
    let pairs = AtomicOp::ALL.iter().copied().flat_map(types);
    pairs.flat_map(|(op, datatype)| [false, true].map(|fetch| Atomic { op, datatype, fetch }))
}

trait Element: Copy + PartialEq {
    const TRUTH: [Self; 2];
    fn sample(random: &mut Rng) -> Self;
    fn bytes(self) -> Vec<u8>;
    fn plus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;

    /// `[self < other, self <= other]`, for a type that has an order.
    fn below(self, _other: Self) -> Option<[bool; 2]> {
        None
    }

    /// `(self & mask) | (other & !mask)`, for a type that has bits.
    fn blend(self, _other: Self, _mask: Self) -> Option<Self> {
        None
    }

    /// `[self | other, self & other, self ^ other]`, likewise.
    fn bitwise(self, _other: Self) -> Option<[Self; 3]> {
        None
    }
}

macro_rules! integers {
    ($($type:ident)*) => {$(
        impl Element for $type {
            const TRUTH: [Self; 2] = [0, 1];

            fn sample(random: &mut Rng) -> Self {
                [0, 1, !0, Self::MIN, Self::MAX, random.$type(..), random.$type(..)][random.usize(..7)]
            }

            fn bytes(self) -> Vec<u8> {
                self.to_le_bytes().into()
            }

            fn plus(self, other: Self) -> Self {
                self.wrapping_add(other)
            }

            fn times(self, other: Self) -> Self {
                self.wrapping_mul(other)
            }

            fn below(self, other: Self) -> Option<[bool; 2]> {
                Some([self < other, self <= other])
            }

            fn blend(self, other: Self, mask: Self) -> Option<Self> {
                Some((self & mask) | (other & !mask))
            }

            fn bitwise(self, other: Self) -> Option<[Self; 3]> {
                Some([self | other, self & other, self ^ other])
            }
        }
    )*};
}

macro_rules! floats {
    ($($type:ident)*) => {$(
        impl Element for $type {
            const TRUTH: [Self; 2] = [0.0, 1.0];

            fn sample(random: &mut Rng) -> Self {
                let odd = [0.0, -0.0, 1.0, Self::NAN, Self::INFINITY, Self::MIN, Self::MIN_POSITIVE / 2.0];
                odd.get(random.usize(..12)).copied().unwrap_or((random.$type() - 0.5) * 1000.0)
            }

            fn bytes(self) -> Vec<u8> {
                self.to_le_bytes().into()
            }

            fn plus(self, other: Self) -> Self {
                self + other
            }

            fn times(self, other: Self) -> Self {
                self * other
            }

            fn below(self, other: Self) -> Option<[bool; 2]> {
                Some([self < other, self <= other])
            }
        }

        impl Element for ($type, $type) {
            const TRUTH: [Self; 2] = [(0.0, 0.0), (1.0, 0.0)];

            fn sample(random: &mut Rng) -> Self {
                ($type::sample(random), $type::sample(random))
            }

            fn bytes(self) -> Vec<u8> {
                [self.0.bytes(), self.1.bytes()].concat()
            }

            fn plus(self, other: Self) -> Self {
                (self.0 + other.0, self.1 + other.1)
            }

            fn times(self, other: Self) -> Self {
                (self.0 * other.0 - self.1 * other.1, self.0 * other.1 + self.1 * other.0)
            }
        }
    )*};
}

integers!(i8 u8 i16 u16 i32 u32 i64 u64);
floats!(f32 f64);

/// What is left in the target, or `None` where the operation is not defined for the type.
fn apply<T: Element>(op: AtomicOp, old: T, operand: T, compare: T) -> Option<T> {
    let store_if = |condition: bool| if condition { operand } else { old };
    let (was, is) = (old != T::TRUTH[0], operand != T::TRUTH[0]);
    Some(match op {
        AtomicOp::Min => store_if(operand.below(old)?[0]),
        AtomicOp::Max => store_if(old.below(operand)?[0]),
        AtomicOp::Sum => old.plus(operand),
        AtomicOp::Product => old.times(operand),
        AtomicOp::LogicalOr => T::TRUTH[usize::from(was | is)],
        AtomicOp::LogicalAnd => T::TRUTH[usize::from(was & is)],
        AtomicOp::LogicalXor => T::TRUTH[usize::from(was ^ is)],
        AtomicOp::BitOr => old.bitwise(operand)?[0],
        AtomicOp::BitAnd => old.bitwise(operand)?[1],
        AtomicOp::BitXor => old.bitwise(operand)?[2],
        AtomicOp::Read => old,
        AtomicOp::Write => operand,
        AtomicOp::SwapIfEqual => store_if(compare == old),
        AtomicOp::SwapIfNotEqual => store_if(compare != old),
        AtomicOp::SwapIfLess => store_if(compare.below(old)?[0]),
        AtomicOp::SwapIfAtMost => store_if(compare.below(old)?[1]),
        AtomicOp::SwapIfGreater => store_if(old.below(compare)?[0]),
        AtomicOp::SwapIfAtLeast => store_if(old.below(compare)?[1]),
        AtomicOp::MaskedSwap => operand.blend(old, compare)?,
        _ => panic!("the model lacks {op:?}"),
    })
}

/// An array of elements, an atomic's inputs for it, and the result.
#[derive(Debug)]
pub struct Trial {
    atomic: Atomic,
    pub old: Vec<u8>,
    /// The operands and then the values to compare, where the atomic has them.
    pub inputs: Vec<u8>,
    new: Vec<u8>,
}

impl Trial {
    /// A trial on `len` bytes, or `None` if the atomic is not defined.
    pub fn new(atomic: Atomic, len: usize, random: &mut Rng) -> Option<Self> {
        let of_type = match atomic.datatype {
            Datatype::I8 => Self::of::<i8>,
            Datatype::U8 => Self::of::<u8>,
            Datatype::I16 => Self::of::<i16>,
            Datatype::U16 => Self::of::<u16>,
            Datatype::I32 => Self::of::<i32>,
            Datatype::U32 => Self::of::<u32>,
            Datatype::I64 => Self::of::<i64>,
            Datatype::U64 => Self::of::<u64>,
            Datatype::F32 => Self::of::<f32>,
            Datatype::F64 => Self::of::<f64>,
            Datatype::ComplexF32 => Self::of::<(f32, f32)>,
            Datatype::ComplexF64 => Self::of::<(f64, f64)>,
            other => panic!("the model lacks {other:?}"),
        };
        of_type(atomic, len, random)
    }

    fn of<T: Element>(atomic: Atomic, len: usize, random: &mut Rng) -> Option<Self> {
        let (reads, compares) =
            (atomic.op == AtomicOp::Read, format!("{:?}", atomic.op).contains("Swap"));
        let mut arrays: [Vec<u8>; 4] = Default::default();
        for _ in 0..len / size_of::<T>() {
            let (old, operand) = (T::sample(random), T::sample(random));
            let compare = if random.u8(..3) == 0 { old } else { T::sample(random) };
            let new = apply(atomic.op, old, operand, compare)?;
            for (array, element) in arrays.iter_mut().zip([old, operand, compare, new]) {
                array.extend(element.bytes());
            }
        }
        let [old, operands, compared, new] = arrays;
        let inputs = [operands, compared][..usize::from(!reads) + usize::from(compares)].concat();
        (atomic.fetch || !(reads || compares)).then_some(Self { atomic, old, inputs, new })
    }

    /// The target must hold the model's result. Machines differ in the bits of a computed NaN.
    #[track_caller]
    pub fn assert_left(&self, target: &[u8]) {
        let plain = |bytes: &[u8]| -> Vec<u8> {
            let single = |bytes| Some(f32::from_le_bytes(bytes)).filter(|n| !n.is_nan());
            let double = |bytes| Some(f64::from_le_bytes(bytes)).filter(|n| !n.is_nan());
            match self.atomic.datatype {
                Datatype::F32 | Datatype::ComplexF32 => (bytes.as_chunks().0.iter())
                    .flat_map(|&bytes| single(bytes).unwrap_or(f32::NAN).bytes())
                    .collect(),
                Datatype::F64 | Datatype::ComplexF64 => (bytes.as_chunks().0.iter())
                    .flat_map(|&bytes| double(bytes).unwrap_or(f64::NAN).bytes())
                    .collect(),
                _ => bytes.into(),
            }
        };
        assert_eq!(plain(target), plain(&self.new), "{self:?}");
    }
}
