//! Atomics. Every call is brought to the form of `fi_atomicmsg`, and posted from here.

mod calls;
mod kinds;

use selvedge::raw::Action;
use selvedge::{ATOMIC_BYTES, Key, MAX_BUFFERS, OpId, Range};

pub use self::calls::OPS;
pub use self::kinds::query;
use self::kinds::translate;
use super::{Call, Spans};
use crate::abi::*;
use crate::errno::{Required, Result, ensure};
use crate::objects::endpoint::Endpoint;

/// A caller's array of runs of elements, and its length.
type List = (Ptr<fi_ioc>, usize);

/// The buffers beside the operands, which tell the three kinds of call apart.
#[derive(Clone, Copy)]
pub(super) enum Extra {
    None,
    Fetch { results: List },
    Compare { values: List, results: List },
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
}
