//! The schedule of a barrier and an allreduce.
//!
//! Each member arrives with an atomic on a counted region. When all have, the card sends each of
//! them the result. No member can arrive again before it has that, so rounds never mix.

use super::schedule::{Refusal, Region, Schedule, Step, Task};
use crate::address::Address;
use crate::atomic::{ATOMIC_BYTES, Atomic, AtomicOp, Datatype};

/// An allreduce: `count` elements from each member, combined one by one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reduction {
    /// How two elements combine: a minimum, maximum, sum, product, or a logical or bitwise one.
    pub op: AtomicOp,
    /// The elements' type, of up to eight bytes.
    pub datatype: Datatype,
    /// The number of elements: at least one.
    pub count: u32,
}

impl Reduction {
    /// The region that a member writes one byte to, to arrive at the barrier.
    pub const BARRIER: Region = Region(0);
    /// The region that a member applies its elements to, [`ATOMIC_BYTES`] at a time.
    pub const TOTAL: Region = Region(1);

    /// The schedule. Results and the notice all have the tag `tag`.
    pub fn schedule(&self, members: &[Address], tag: u64) -> Result<Schedule, Refusal> {
        let neutral = self.neutral().filter(|_| self.count > 0).ok_or(Refusal::Impossible(0))?;
        let len = self.count.checked_mul(self.datatype.size() as u32).ok_or(Refusal::TooLarge)?;
        let everyone = members.len() as u64;
        let pieces = everyone * u64::from(len.div_ceil(ATOMIC_BYTES as u32));

        let mut schedule = Schedule::new(tag);
        let (arrived, added) = (schedule.counter()?, schedule.counter()?);
        let (copied, cleared) = (schedule.counter()?, schedule.counter()?);
        let nothing = schedule.region(1, 0, Some(arrived))?.slice(0, 0);
        let total = schedule.region(len, neutral, Some(added))?.slice(0, len);
        let result = schedule.region(len, 0, None)?.slice(0, len);
        if members.is_empty() {
            return Ok(schedule);
        }
        schedule.step(Step::every(Task::Copy(total, result), added, pieces).then(copied))?;
        schedule.step(Step::every(Task::Fill(total, neutral), copied, 1).then(cleared))?;
        for address in members {
            let member = schedule.member(address)?;
            schedule.step(Step::every(Task::Send(nothing, member, tag), arrived, everyone))?;
            schedule.step(Step::every(Task::Send(result, member, tag), cleared, 1))?;
        }
        Ok(schedule)
    }

    /// A word of elements that the operation leaves no trace of.
    fn neutral(&self) -> Option<u64> {
        use {AtomicOp::*, Datatype::*};
        let Self { op, datatype, .. } = *self;
        if datatype.size() > 8 || !(Atomic { op, datatype, fetch: false }).is_supported() {
            return None;
        }
        let ones = u64::MAX >> (64 - 8 * datatype.size());
        let element = match (op, datatype) {
            (Sum | LogicalOr | LogicalXor | BitOr | BitXor, _) | (Max, U8 | U16 | U32 | U64) => 0,
            (Product | LogicalAnd, _) => datatype.one() as u64,
            (Min, F32) => f32::INFINITY.to_bits().into(),
            (Min, F64) => f64::INFINITY.to_bits(),
            (Max, F32) => f32::NEG_INFINITY.to_bits().into(),
            (Max, F64) => f64::NEG_INFINITY.to_bits(),
            (Min, I8 | I16 | I32 | I64) => ones >> 1,
            (Max, _) => ones ^ (ones >> 1),
            (Min | BitAnd, _) => ones,
            _ => return None,
        };
        Some(element * (u64::MAX / ones))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_starting_value_leaves_every_element_as_it_is() {
        for op in [AtomicOp::Min, AtomicOp::Max, AtomicOp::Sum, AtomicOp::Product] {
            for &datatype in &Datatype::ALL[..10] {
                let ones = u128::MAX >> (128 - 8 * datatype.size());
                let word = Reduction { op, datatype, count: 1 }.neutral().unwrap();
                let start = u128::from(word >> (64 - 8 * datatype.size()));
                assert_eq!(start, u128::from(word) & ones);
                // One, and values with and without the sign bit.
                for value in [1, ones / 3, ones / 3 * 2] {
                    let result = Atomic { op, datatype, fetch: false }.apply(start, value, 0);
                    assert_eq!(result.unwrap_or(start) & ones, value, "{op:?} {datatype:?}");
                }
            }
        }
    }
}
