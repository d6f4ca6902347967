//! A request to the engine, as one plain value.

use crate::atomic::Atomic;
use crate::handle::{Claim, CompletionQueueId, CounterId, EndpointId, PeerId, ReceiveQueueId};
use crate::hint::{BULK, Bulk};
use crate::key::Range;
use crate::memory::Span;

bitflags::bitflags! {
    /// Options of an operation. Its completion carries them back.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Flags: u16 {
        /// The message is tagged. Tagged and untagged messages never match each other.
        const TAGGED = 1;
        /// The send or write carries [`Work::data`]; in a completion, the data is valid.
        const DATA = 1 << 1;
        /// Complete once the peer's engine has matched or buffered the whole message.
        const DELIVERED = 1 << 2;
        /// Complete once a receive has taken the message.
        const MATCHED = 1 << 3;
        /// Complete once the message would survive this process's exit.
        const ARRIVED = 1 << 4;
        /// Let go of the bytes to be sent before returning.
        const INJECT = 1 << 5;
        /// Report no completion on success. Errors are always reported.
        const SILENT = 1 << 6;
        /// Wait until earlier work to this peer has completed; later work waits behind this.
        const FENCE = 1 << 7;
        /// Take messages until less than [`Work::minimum`] is left.
        const MULTI = 1 << 8;
        /// Leave the endpoint's counters alone.
        const UNCOUNTED = 1 << 9;
        /// The caller keeps something under this operation's index. If the operation succeeds
        /// silently, [`Domain::next_retired`](crate::Domain::next_retired) reports it.
        const TRACKED = 1 << 10;
        /// Only in the completion of a peer's write: the write was an atomic.
        const ATOMIC = 1 << 11;
        /// The receive's deadline, and cancelling it, also act while its message is arriving. That
        /// message is then lost. Not for a multi-receive.
        const ABORTABLE = 1 << 12;
        /// Only in a completion: the bytes lie in its buffer as a [`Stride`] picked them.
        const STRIDED = 1 << 13;
    }
}

impl Flags {
    /// Among a request's flags: it is a step of a long access, and no program knows of it.
    pub(crate) const STEP: Self = Self::from_bits_retain(1 << 14);
    /// The message is a group's. It meets the untagged ones, whose tag is zero, and has another.
    /// No bit is left for this, so it is a pair that no other operation has.
    pub(crate) const GROUP: Self = Self::ATOMIC.union(Self::STRIDED);
}

/// Picks blocks out of a buffer or a range: one at its start, and one more after every `step`
/// bytes, for as long as a whole block fits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stride {
    /// The bytes in a block.
    pub block: usize,
    /// The bytes from the start of one block to that of the next.
    pub step: usize,
}

impl Stride {
    /// All the bytes.
    pub(crate) const NONE: Self = Self { block: usize::MAX, step: usize::MAX };

    #[inline(always)]
    pub(crate) fn is_none(self) -> bool {
        self == Self::NONE
    }

    pub(crate) fn fits(self, len: u64) -> bool {
        (1..=self.step).contains(&self.block) && self.block as u64 <= len
    }

    /// How many of `len` bytes it picks. It must fit them.
    pub(crate) fn bytes_in(self, len: u64) -> u64 {
        ((len - self.block as u64) / self.step as u64 + 1) * self.block as u64
    }

    /// Where the byte at `offset` among the `total` that it picks lies, and how many follow it there.
    pub(crate) fn run_at(self, offset: u64, total: u64) -> (u64, u64) {
        let (block, step) = (self.block as u64, self.step as u64);
        match block == step {
            true => (offset, total - offset),
            false => (offset / block * step + offset % block, block - offset % block),
        }
    }
}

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

/// Whether an operation has taken effect. Its buffer is the program's again in every case.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Effect {
    /// It has: it succeeded, or it took a message that was too long.
    Taken,
    /// It has not, and never will.
    None,
    /// Any part of it may have, and no more will. A receive has used its message up.
    MayHave,
    /// Any part of it may have, or still may, since the peer has not answered. Later accesses on
    /// the same connection take effect after it.
    StillMay,
}

/// What an operation does.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Action<'a> {
    /// Sends the buffers as one message.
    Send,
    /// Receives a message into the buffers.
    Receive,
    /// Receives on a shared queue, with no endpoint. The endpoint that the message came by
    /// reports and counts the completion.
    ReceiveOn(ReceiveQueueId),
    /// Receives the message that a peek claimed.
    ReceiveClaimed(Claim),
    /// Writes the buffers into the peer's ranges.
    Write(&'a [Range]),
    /// Reads the peer's ranges into the buffers.
    Read(&'a [Range]),
    /// Applies an atomic to each element of the peer's ranges. Laid end to end, the buffers hold
    /// the operands, then the values to compare, then room for the fetched values: each where
    /// the atomic has them, in up to 24 buffers. Without that room, up to 8 fetched bytes come
    /// back as the completion's data.
    Atomic(Atomic, &'a [Range]),
    /// Sets a counter to [`Work::data`].
    CounterSet(CounterId),
    /// Adds [`Work::data`] to a counter.
    CounterAdd(CounterId),
}

impl Action<'_> {
    /// The peer's ranges, if it is an access.
    #[inline(always)]
    pub(crate) fn ranges(&self) -> &[Range] {
        match self {
            Self::Write(ranges) | Self::Read(ranges) | Self::Atomic(_, ranges) => ranges,
            _ => &[],
        }
    }
}

/// Holds an operation back until a counter reaches a threshold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Trigger {
    /// The counter.
    pub counter: CounterId,
    /// The count at which the operation starts.
    pub threshold: u64,
    /// Whether errors count toward the threshold too.
    pub counts_errors: bool,
}

impl Trigger {
    /// When the counter's successes reach `threshold`.
    pub const fn at(counter: CounterId, threshold: u64) -> Self {
        Self { counter, threshold, counts_errors: false }
    }

    /// When its successes plus its errors do: libfabric's deferred work. Work that was cancelled,
    /// or closed with its endpoint, does not count toward the threshold.
    pub const fn deferred(counter: CounterId, threshold: u64) -> Self {
        Self { counter, threshold, counts_errors: true }
    }
}

/// One operation to post. Make it with [`Work::new`] and set the fields that apply.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Work<'a> {
    /// What to do.
    pub action: Action<'a>,
    /// The endpoint to do it on.
    pub endpoint: EndpointId,
    /// The destination, or a receive's source.
    pub peer: PeerId,
    /// The local memory.
    pub buffers: &'a [Span],
    /// Options.
    pub flags: Flags,
    /// Any value; the completion carries it back.
    pub context: u64,
    /// The tag of a tagged message.
    pub tag: u64,
    /// The tag bits that a tagged receive does not compare.
    pub ignore: u64,
    /// Remote data, or a counter operation's value.
    pub data: u64,
    /// A multi-receive is released when less than this is left.
    pub minimum: usize,
    /// When to [cancel](crate::Domain::cancel) it, on the clock of [`tick`](crate::Domain::tick).
    pub deadline: Option<u64>,
    /// Where to report, in place of the endpoint's queue.
    pub completions: Option<CompletionQueueId>,
    /// A counter to raise when it ends, beside the endpoint's.
    pub counter: Option<CounterId>,
    /// When to start.
    pub trigger: Option<Trigger>,
    strides: Bulk<[Stride; 2]>,
}

impl<'a> Work<'a> {
    /// An operation with no options.
    #[inline(always)]
    pub const fn new(
        action: Action<'a>,
        endpoint: EndpointId,
        peer: PeerId,
        buffers: &'a [Span],
    ) -> Self {
        Self {
            action,
            endpoint,
            peer,
            buffers,
            flags: Flags::empty(),
            context: 0,
            tag: 0,
            ignore: 0,
            data: 0,
            minimum: 0,
            deadline: None,
            completions: None,
            counter: None,
            trigger: None,
            strides: Bulk::of([Stride::NONE; 2]),
        }
    }

    /// Moves only some blocks of its one buffer.
    #[cfg(not(target_os = "none"))]
    pub fn set_local_stride(&mut self, stride: Stride) {
        self.strides[0] = stride;
    }

    /// Moves only some blocks of its one range.
    #[cfg(not(target_os = "none"))]
    pub fn set_remote_stride(&mut self, stride: Stride) {
        self.strides[1] = stride;
    }

    /// Whether it has either stride.
    #[inline(always)]
    pub fn is_strided(&self) -> bool {
        BULK && self.strides() != [Stride::NONE; 2]
    }

    #[inline(always)]
    pub(crate) fn strides(&self) -> [Stride; 2] {
        if BULK { *self.strides } else { [Stride::NONE; 2] }
    }

    /// The same work on other memory.
    #[inline(always)]
    pub(crate) fn with_buffers<'b>(self, buffers: &'b [Span]) -> Work<'b>
    where
        'a: 'b,
    {
        Work { buffers, ..self }
    }

    #[inline(always)]
    pub(crate) fn kind(&self) -> Kind {
        match self.action {
            Action::Send => Kind::Send,
            Action::Receive | Action::ReceiveOn(_) if self.flags.contains(Flags::MULTI) => {
                Kind::Release
            }
            Action::Receive | Action::ReceiveOn(_) | Action::ReceiveClaimed(_) => Kind::Receive,
            Action::Write(_) => Kind::Write,
            Action::Read(_) => Kind::Read,
            Action::Atomic(atomic, _) if atomic.fetch => Kind::Fetch,
            Action::Atomic(..) => Kind::Atomic,
            Action::CounterSet(_) => Kind::CounterSet,
            Action::CounterAdd(_) => Kind::CounterAdd,
        }
    }
}
