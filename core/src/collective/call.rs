//! One member's call of a collective: which one, and on what memory.

use super::reduction::{Element, ReduceOp, Reduction};
use crate::error::{Error, Misuse};
use crate::memory::Span;

/// A collective. A *block* is one of as many equal parts of an array as the group has members.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Collective {
    /// Moves nothing.
    Barrier,
    /// Everybody gets the array of the member with this rank.
    Broadcast(u32),
    /// The member with this rank gets the combination of everybody's arrays.
    Reduce(ReduceOp, u32),
    /// Everybody gets the combination of everybody's arrays.
    Allreduce(ReduceOp),
    /// Each member gives one block, and everybody gets them all, in order of rank.
    Allgather,
    /// Each member gets its own block of the combination of everybody's arrays.
    ReduceScatter(ReduceOp),
    /// Member `i`'s block `j` becomes member `j`'s block `i`.
    AllToAll,
}

/// A call that has been checked.
#[derive(Clone, Copy, Debug)]
pub struct Call {
    pub(super) what: Collective,
    pub(super) element: Element,
    pub(super) input: Span,
    /// Empty on a member that gets nothing.
    pub(super) output: Span,
    /// Equal on members whose calls belong together.
    pub(super) signature: u32,
}

impl Call {
    /// A call by member `rank` of `size`. With no `input` it works in place: `output` is then the
    /// whole array, in which a member's own block is its input to an allgather, or its result of a
    /// reduce-scatter.
    #[inline]
    pub fn new(
        what: Collective,
        element: Element,
        input: Option<Span>,
        output: Span,
        [rank, size]: [u32; 2],
    ) -> Result<Self, Error> {
        use Collective::*;
        let start = |span: Span| span.as_ptr().addr();
        let is_apart = input.is_none_or(|input| {
            start(input).wrapping_sub(start(output)) >= output.len()
                && start(output).wrapping_sub(start(input)) >= input.len()
                || input.is_empty()
                || output.is_empty()
        });
        let own_block = || {
            let block = output.len() / size as usize;
            output.skip(rank as usize * block).take(block)
        };
        let (input, output) = match (what, input) {
            (Barrier, _) => (Span::EMPTY, Span::EMPTY),
            (Broadcast(root), _) if root != rank => (output, output),
            (Reduce(_, root), _) if root != rank => (input.unwrap_or(output), Span::EMPTY),
            (_, Some(input)) => (input, output),
            (Allgather, None) => (own_block(), output),
            (ReduceScatter(_), None) => (output, own_block()),
            (_, None) => (output, output),
        };
        let (given, taken) = (input.len(), output.len());
        let times_size = |block: usize| block.checked_mul(size as usize);
        let (kind, op, root, fits) = match what {
            Barrier => (0, None, 0, true),
            Broadcast(root) => (1, None, root, given == taken),
            Reduce(op, root) => (2, Some(op), root, root != rank || given == taken),
            Allreduce(op) => (3, Some(op), 0, given == taken),
            Allgather => (4, None, 0, times_size(given) == Some(taken)),
            ReduceScatter(op) => (5, Some(op), 0, times_size(taken) == Some(given)),
            AllToAll => {
                (6, None, 0, given == taken && given % (size as usize * element.size()) == 0)
            }
        };
        if root >= size {
            return Err(Error::Invalid(Misuse::Rank));
        } else if !fits || !is_apart || (given | taken) & (element.size() - 1) != 0 {
            return Err(Error::Invalid(Misuse::Arrays));
        } else if op.is_some_and(|op| !Reduction { op, element }.is_supported()) {
            return Err(Error::Unsupported);
        }
        // Types matter only to a reduction.
        let kind = kind | op.map_or(0, |op| (op as u64) << 3 | (element as u64) << 7);
        let mix = |hash: u64, word: u64| (hash ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let hash = mix(mix(kind << 32, root.into()).rotate_left(32), given as u64);
        let signature = (mix(hash.rotate_left(32), size.into()) >> 32) as u32;
        Ok(Self { what, element, input, output, signature })
    }
}
