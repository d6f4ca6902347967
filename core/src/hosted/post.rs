//! A [`Work`] as a host posts it: with offsets in place of addresses, and no pointer at all.

use crate::operation::Shape;
use crate::{
    Action, Atomic, Claim, CompletionQueueId, CounterId, EndpointId, Error, Flags, Kind, Limit,
    MAX_BUFFERS, Misuse, PeerId, Range, ReceiveQueueId, Span, Trigger, Work,
};

enums! {
    /// What a posted operation does. The variants are those of `Action`.
    Verb {
        /// A send.
        Send,
        /// A receive.
        Receive,
        /// A receive on a shared queue.
        ReceiveOn(queue: ReceiveQueueId),
        /// A receive of a claimed message.
        ReceiveClaimed(claim: Claim),
        /// A write.
        Write,
        /// A read.
        Read,
        /// An atomic.
        Atomic(atomic: Atomic),
        /// Setting a counter.
        CounterSet(counter: CounterId),
        /// Adding to a counter.
        CounterAdd(counter: CounterId),
    }
}

structs! {
    /// Bytes of a window of memory. Only [`within`](Self::within) gives the bytes themselves.
    Area {
        /// The first byte's offset.
        at: u64,
        /// The number of bytes.
        len: u64,
    }

    /// An operation. The fields are those of `Work`.
    Post {
        /// What to do.
        verb: Verb,
        /// The endpoint.
        endpoint: EndpointId,
        /// The destination or source.
        peer: PeerId,
        /// The last buffer, after any that were listed.
        buffer: Option<Area>,
        /// The last range, after any that were listed.
        range: Option<Range>,
        /// Options.
        flags: Flags,
        /// The context.
        context: u64,
        /// The tag.
        tag: u64,
        /// The tag bits to ignore.
        ignore: u64,
        /// Remote data, or a counter operation's value.
        data: u64,
        /// A multi-receive's minimum.
        minimum: u64,
        /// The deadline, in nanoseconds from now.
        patience: Option<u64>,
        /// Where to report.
        completions: Option<CompletionQueueId>,
        /// A counter to raise.
        counter: Option<CounterId>,
        /// When to start.
        trigger: Option<Trigger>,
    }
}

impl Area {
    /// Its bytes, if all are inside `window`.
    pub fn within(self, window: Span) -> Option<Span> {
        (self.at.checked_add(self.len)? <= window.len() as u64)
            .then(|| window.skip(self.at as usize).take(self.len as usize))
    }

    /// Where `bytes` lie in `window`, if all do. No bytes lie at its start.
    pub fn of(bytes: Span, window: Span) -> Option<Self> {
        let at = bytes.as_ptr().addr().wrapping_sub(window.as_ptr().addr());
        let area =
            Self { at: if bytes.is_empty() { 0 } else { at as u64 }, len: bytes.len() as u64 };
        area.within(window).map(|_| area)
    }
}

/// What a host can tell of a work without asking its card.
#[derive(Clone, Copy, Debug)]
pub struct Needs {
    /// What it is.
    pub kind: Kind,
    /// How many bytes at the start of its buffers are read. The rest may be written.
    pub inputs: usize,
}

impl Needs {
    /// Checks a work as a card's engine would, as far as no object is involved.
    pub fn of(work: &Work<'_>) -> Result<Self, Error> {
        let most = if let Action::Atomic(..) = work.action { usize::MAX } else { MAX_BUFFERS };
        if work.buffers.len().max(work.action.ranges().len()) > most {
            return Err(Error::Exceeds(Limit::Buffers));
        } else if work.is_strided() {
            return Err(Error::Invalid(Misuse::Stride));
        }
        Shape::of(work).map(|Shape { kind, inputs, .. }| Self { kind, inputs })
    }
}

impl Post {
    /// An operation with no buffer and no options.
    pub const fn new(verb: Verb, endpoint: EndpointId, peer: PeerId) -> Self {
        Self {
            verb,
            endpoint,
            peer,
            buffer: None,
            range: None,
            flags: Flags::empty(),
            context: 0,
            tag: 0,
            ignore: 0,
            data: 0,
            minimum: 0,
            patience: None,
            completions: None,
            counter: None,
            trigger: None,
        }
    }

    /// All of `work` but its buffers, and its ranges. `now` is called only if it has a deadline.
    pub fn of<'a>(work: &Work<'a>, now: impl FnOnce() -> u64) -> (Self, &'a [Range]) {
        let (verb, ranges) = match work.action {
            Action::Send => (Verb::Send, &[][..]),
            Action::Receive => (Verb::Receive, &[][..]),
            Action::ReceiveOn(queue) => (Verb::ReceiveOn(queue), &[][..]),
            Action::ReceiveClaimed(claim) => (Verb::ReceiveClaimed(claim), &[][..]),
            Action::Write(ranges) => (Verb::Write, ranges),
            Action::Read(ranges) => (Verb::Read, ranges),
            Action::Atomic(atomic, ranges) => (Verb::Atomic(atomic), ranges),
            Action::CounterSet(counter) => (Verb::CounterSet(counter), &[][..]),
            Action::CounterAdd(counter) => (Verb::CounterAdd(counter), &[][..]),
        };
        let Work { flags, context, tag, ignore, data, completions, counter, trigger, .. } = *work;
        let post = Self {
            minimum: work.minimum as u64,
            patience: work.deadline.map(|deadline| deadline.saturating_sub(now())),
            flags,
            context,
            tag,
            ignore,
            data,
            completions,
            counter,
            trigger,
            ..Self::new(verb, work.endpoint, work.peer)
        };
        (post, ranges)
    }

    /// Its work, given all its buffers and ranges.
    pub fn work<'a>(&self, buffers: &'a [Span], ranges: &'a [Range], now: u64) -> Work<'a> {
        let action = match self.verb {
            Verb::Send => Action::Send,
            Verb::Receive => Action::Receive,
            Verb::ReceiveOn(queue) => Action::ReceiveOn(queue),
            Verb::ReceiveClaimed(claim) => Action::ReceiveClaimed(claim),
            Verb::Write => Action::Write(ranges),
            Verb::Read => Action::Read(ranges),
            Verb::Atomic(atomic) => Action::Atomic(atomic, ranges),
            Verb::CounterSet(counter) => Action::CounterSet(counter),
            Verb::CounterAdd(counter) => Action::CounterAdd(counter),
        };
        let mut work = Work::new(action, self.endpoint, self.peer, buffers);
        (work.flags, work.context, work.data) = (self.flags, self.context, self.data);
        (work.tag, work.ignore) = (self.tag, self.ignore);
        work.minimum = crate::buffers::clamp(self.minimum);
        (work.completions, work.counter) = (self.completions, self.counter);
        (work.trigger, work.deadline) =
            (self.trigger, self.patience.map(|it| it.saturating_add(now)));
        work
    }
}
