//! An operation, described before it is posted.

use std::time::Duration;

use selvedge_core::{Action, Work};

use super::{Buffer, Rejected};
use crate::wait::nanoseconds;
use crate::{
    Atomic, Claim, CompletionQueueId, CounterId, EndpointId, ErrorKind, Flags, Misuse, PeerId,
    Range, ReceiveQueueId, Stride, Trigger,
};

/// When a send completes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Level {
    /// The buffer is free, and the transport has the whole payload.
    #[default]
    Reusable,
    /// The message would survive this process's exit.
    Arrived,
    /// The peer's engine has matched it, or buffered it as unexpected.
    Delivered,
    /// A receive has taken it.
    Matched,
}

/// Borrowed bytes that are copied before posting returns: at most the limit `inject_bytes`.
#[derive(Clone, Copy, Debug)]
pub struct Inject<'a>(pub &'a [u8]);

/// What a send, a write or an atomic carries: anything that makes a [`Buffer`], or an [`Inject`].
#[derive(Debug)]
pub struct Payload<'a>(pub(super) Bytes<'a>);

#[derive(Debug)]
pub(crate) enum Bytes<'a> {
    Owned(Buffer),
    Borrowed(&'a [u8]),
}

impl Payload<'_> {
    pub(crate) fn len(&self) -> usize {
        match &self.0 {
            Bytes::Owned(buffer) => buffer.len(),
            Bytes::Borrowed(bytes) => bytes.len(),
        }
    }
}

impl<B: Into<Buffer>> From<B> for Payload<'_> {
    #[inline(always)]
    fn from(buffer: B) -> Self {
        Self(Bytes::Owned(buffer.into()))
    }
}

impl<'a> From<Inject<'a>> for Payload<'a> {
    #[inline(always)]
    fn from(Inject(bytes): Inject<'a>) -> Self {
        Self(Bytes::Borrowed(bytes))
    }
}

/// An operation to post. Start with a constructor, and chain the options that apply.
///
/// A message is untagged unless it is given a [`tag`](Self::tag).
#[derive(Debug)]
#[must_use = "a request does nothing until it is posted"]
pub struct Request<'a> {
    pub(crate) work: Work<'a>,
    pub(crate) bytes: Bytes<'a>,
}

impl<'a> Request<'a> {
    #[inline(always)]
    fn new(action: Action<'a>, peer: PeerId, payload: impl Into<Payload<'a>>) -> Self {
        Self { work: Work::new(action, EndpointId::NONE, peer, &[]), bytes: payload.into().0 }
    }

    /// Sends a message.
    #[inline(always)]
    pub fn send(to: PeerId, payload: impl Into<Payload<'a>>) -> Self {
        Self::new(Action::Send, to, payload)
    }

    /// Receives a message from one peer, or from [`PeerId::ANY`].
    #[inline(always)]
    pub fn receive(from: PeerId, buffer: impl Into<Buffer>) -> Self {
        Self::new(Action::Receive, from, buffer)
    }

    /// Receives on a queue that endpoints share. The completion goes to the endpoint that the
    /// message came by.
    pub fn receive_on(queue: ReceiveQueueId, from: PeerId, buffer: impl Into<Buffer>) -> Self {
        Self::new(Action::ReceiveOn(queue), from, buffer)
    }

    /// Receives the message that a peek claimed.
    pub fn receive_claimed(claim: Claim, buffer: impl Into<Buffer>) -> Self {
        Self::new(Action::ReceiveClaimed(claim), PeerId::ANY, buffer)
    }

    /// Writes into a peer's regions. It completes when the bytes are there.
    #[inline(always)]
    pub fn write(to: PeerId, ranges: &'a [Range], payload: impl Into<Payload<'a>>) -> Self {
        Self::new(Action::Write(ranges), to, payload)
    }

    /// Reads from a peer's regions.
    #[inline(always)]
    pub fn read(from: PeerId, ranges: &'a [Range], buffer: impl Into<Buffer>) -> Self {
        Self::new(Action::Read(ranges), from, buffer)
    }

    /// Applies an atomic to each element of a peer's ranges. The payload holds the operands, then
    /// the values to compare, then room for the fetched values: each where the atomic has them.
    /// Without that room, up to 8 fetched bytes come back as the completion's `data`.
    #[inline(always)]
    pub fn atomic(
        on: PeerId,
        atomic: Atomic,
        ranges: &'a [Range],
        payload: impl Into<Payload<'a>>,
    ) -> Self {
        Self::new(Action::Atomic(atomic, ranges), on, payload)
    }

    /// Sets a local counter; useful [`after`](Self::after) another.
    pub fn counter_set(counter: CounterId, value: u64) -> Self {
        Self::on_counter(Action::CounterSet(counter), value)
    }

    /// Adds to a local counter.
    pub fn counter_add(counter: CounterId, value: u64) -> Self {
        Self::on_counter(Action::CounterAdd(counter), value)
    }

    fn on_counter(action: Action<'a>, value: u64) -> Self {
        let mut this = Self::new(action, PeerId::ANY, Inject(&[]));
        this.work.data = value;
        this
    }

    #[inline(always)]
    fn flag(mut self, flags: Flags) -> Self {
        self.work.flags |= flags;
        self
    }

    /// Makes the send or receive tagged.
    #[inline(always)]
    pub fn tag(mut self, tag: u64) -> Self {
        self.work.tag = tag;
        self.flag(Flags::TAGGED)
    }

    /// Makes the receive tagged, and not compare these bits of the tag.
    #[inline(always)]
    pub fn ignore(mut self, bits: u64) -> Self {
        self.work.ignore = bits;
        self.flag(Flags::TAGGED)
    }

    /// Sends 64 bits of remote data, which the peer's completion reports.
    #[inline(always)]
    pub fn data(mut self, data: u64) -> Self {
        self.work.data = data;
        self.flag(Flags::DATA)
    }

    /// Any value, for the completion to carry back.
    #[inline(always)]
    pub fn context(mut self, context: u64) -> Self {
        self.work.context = context;
        self
    }

    /// When the send completes.
    #[inline(always)]
    pub fn level(self, level: Level) -> Self {
        self.flag(match level {
            Level::Reusable => Flags::empty(),
            Level::Arrived => Flags::ARRIVED,
            Level::Delivered => Flags::DELIVERED,
            Level::Matched => Flags::MATCHED,
        })
    }

    /// Reports no completion on success, and then drops the buffer. Errors are always reported.
    #[inline(always)]
    pub fn silent(self) -> Self {
        self.flag(Flags::SILENT)
    }

    /// Waits until earlier work to the same peer has completed.
    pub fn fence(self) -> Self {
        self.flag(Flags::FENCE)
    }

    /// Lets the receive take messages, one after another in its buffer, until less than `minimum`
    /// bytes are left. The buffer comes back with a last completion, of [`Kind::Release`](crate::Kind).
    pub fn multi(mut self, minimum: usize) -> Self {
        self.work.minimum = minimum;
        self.flag(Flags::MULTI)
    }

    /// Lets the receive's [`timeout`](Self::timeout), and cancelling it, also act while its message
    /// is arriving, so that a sender that stops cannot keep it waiting. That message is then lost:
    /// the completion names it, and a send that still waits fails with
    /// [`Abandoned`](ErrorKind::Abandoned). A [`multi`](Self::multi) receive is refused.
    pub fn abortable(self) -> Self {
        self.flag(Flags::ABORTABLE)
    }

    /// Gives up this long from now. An access then ends whatever its peer does, and its
    /// [`effect`](crate::Report::effect) says what it may have done. A message gives up only if it
    /// has not matched, unless its receive is [`abortable`](Self::abortable).
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.work.deadline = Some(crate::raw::now().saturating_add(nanoseconds(timeout)));
        self
    }

    /// Moves only some blocks of the one buffer, such as a column of a matrix.
    pub fn local_stride(mut self, stride: Stride) -> Self {
        self.work.set_local_stride(stride);
        self
    }

    /// Reads or writes only some blocks of the one range.
    pub fn remote_stride(mut self, stride: Stride) -> Self {
        self.work.set_remote_stride(stride);
        self
    }

    /// Reports to this queue rather than the endpoint's.
    pub fn report_to(mut self, queue: CompletionQueueId) -> Self {
        self.work.completions = Some(queue);
        self
    }

    /// Raises this counter when it ends, beside any that the endpoint has.
    pub fn raise(mut self, counter: CounterId) -> Self {
        self.work.counter = Some(counter);
        self
    }

    /// Leaves the endpoint's counters alone.
    pub fn uncounted(self) -> Self {
        self.flag(Flags::UNCOUNTED)
    }

    /// Starts only when a counter reaches a threshold. An owned buffer is read then, not now.
    #[inline(always)]
    pub fn after(mut self, trigger: Trigger) -> Self {
        self.work.trigger = Some(trigger);
        self
    }
}

/// For code that may keep a request from the engine, or post it twice.
impl<'a> Request<'a> {
    pub(crate) fn reject(self, error: ErrorKind) -> Rejected {
        let buffer = if let Bytes::Owned(buffer) = self.bytes { Some(buffer) } else { None };
        Rejected { error, buffer }
    }

    /// Whether it is a read or an atomic whose buffer may be a piece of `Memory`.
    pub(crate) fn may_fetch_into_memory(&self) -> bool {
        matches!(self.work.action, Action::Read(_) | Action::Atomic(..))
            && matches!(&self.bytes, Bytes::Owned(buffer) if buffer.as_slice().is_none())
    }

    /// The buffer of a receive, checked as posting would check it.
    pub(crate) fn into_destination(self) -> Result<Buffer, Rejected> {
        match self.bytes {
            Bytes::Owned(buffer) if buffer.is_writable() => Ok(buffer),
            _ => Err(self.reject(ErrorKind::Invalid(Misuse::ReadOnly))),
        }
    }

    /// Whether posting it walks a list that may be of any length.
    pub(crate) fn is_long_list(&self) -> bool {
        let ranges = match self.work.action {
            Action::Read(ranges) | Action::Write(ranges) => ranges.len(),
            _ => 0,
        };
        let parts = if let Bytes::Owned(buffer) = &self.bytes { buffer.parts() } else { None };
        ranges.max(parts.map_or(0, <[Buffer]>::len)) > crate::MAX_BUFFERS
    }

    /// What makes this request again, from its refusal.
    pub(crate) fn retrier(&self) -> impl FnOnce(Rejected) -> Self + use<'a> {
        let work = self.work;
        let borrowed = if let Bytes::Borrowed(bytes) = self.bytes { bytes } else { &[] };
        move |rejected| Self {
            work,
            bytes: rejected.buffer.map_or(Bytes::Borrowed(borrowed), Bytes::Owned),
        }
    }
}
