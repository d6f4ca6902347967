//! Completions. A queue is a list of finished operations' own slots, so it cannot overflow.

use crate::error::Error;
use crate::handle::{OpId, PeerId};
use crate::op::Op;
use crate::storage::List;
use crate::work::Flags;

/// What has completed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Kind {
    /// A send.
    Send,
    /// A receive, or one message of a multi-receive.
    Receive,
    /// A multi-receive's buffer is free. This comes once, after its last message.
    Release,
    /// A write.
    Write,
    /// A read.
    Read,
    /// An atomic that fetches nothing.
    Atomic,
    /// A fetching or comparing atomic.
    Fetch,
    /// A counter was set.
    CounterSet,
    /// A counter was added to.
    CounterAdd,
    /// A peer wrote into a region here, with remote data. The context is the region's.
    RemoteWrite,
    /// A peer read a region here. This is counted, and never queued.
    RemoteRead,
}

/// How an operation ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Completion {
    /// The context that it was posted with.
    pub context: u64,
    /// What it was.
    pub kind: Kind,
    /// The flags that it was posted with, and [`Flags::DATA`] if data came with a message.
    pub flags: Flags,
    /// Whether it succeeded.
    pub status: Result<(), Error>,
    /// The bytes moved.
    pub len: usize,
    /// The bytes of a message that did not fit.
    pub cut_off: u64,
    /// Where in a multi-receive's buffer the message starts.
    pub offset: usize,
    /// The address of that start, for callers that keep no record of the buffer.
    pub address: usize,
    /// The message's tag.
    pub tag: u64,
    /// The remote data, or a small fetched value.
    pub data: u64,
    /// The destination, or the message's source.
    pub peer: PeerId,
    /// The handle that posting returned, now stale.
    pub op: OpId,
}

impl Completion {
    /// How `work` would end if it failed before it began.
    #[doc(hidden)]
    pub fn failed(work: &crate::Work<'_>, error: Error) -> Self {
        let (kind, _) = work.action.kind_and_flags(work.flags);
        let crate::Work { context, flags, tag, data, peer, .. } = *work;
        let (status, op) = (Err(error), OpId::NONE);
        Self {
            context,
            kind,
            flags,
            status,
            len: 0,
            cut_off: 0,
            offset: 0,
            address: 0,
            tag,
            data,
            peer,
            op,
        }
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(crate) fn of(op: &Op, id: OpId) -> Self {
        Self {
            context: op.context,
            kind: op.kind,
            flags: op.flags,
            status: op.status,
            len: op.done as usize,
            cut_off: if op.status == Err(Error::Truncated) { op.total - op.done } else { 0 },
            offset: if op.flags.contains(Flags::MULTI) { op.address as usize } else { 0 },
            address: if op.flags.contains(Flags::MULTI) { op.span.as_ptr().addr() } else { 0 },
            tag: op.tag,
            data: op.data,
            peer: op.peer,
            op: id,
        }
    }
}

#[derive(Default)]
pub(crate) struct CompletionQueue {
    pub(crate) finished: List,
    /// Endpoints bound to it, and unfinished operations that name it.
    pub(crate) users: u32,
}
