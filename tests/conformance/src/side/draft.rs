//! Operations: drafted, posted, and then awaited.

use selvedge_agent::{Area, Awaited, Command, Done, Post, Posted, Repeat, Verb};
use selvedge_core::{Atomic, CounterId, Error, Flags, OpId, PeerId, Range, Trigger};

use super::{Buffer, Side};

/// An operation that has not been posted.
#[must_use]
pub(crate) struct Draft<'a> {
    side: &'a Side,
    pub(crate) post: Post,
    repeat: Repeat,
    buffers: Vec<Area>,
    ranges: Vec<Range>,
}

/// An operation that was accepted.
#[derive(Clone, Copy)]
pub(crate) struct Op<'a> {
    side: &'a Side,
    pub(crate) id: OpId,
    pub(crate) context: u64,
}

impl Side {
    /// Work with the default peer; or, if it is a receive, with any.
    pub(crate) fn draft(&self, verb: Verb, buffers: &[Buffer<'_>], ranges: &[Range]) -> Draft<'_> {
        let receives = matches!(verb, Verb::Receive | Verb::ReceiveOn(_) | Verb::ReceiveClaimed(_));
        let peer = if receives { PeerId::ANY } else { self.peer.get() };
        self.address();
        Draft {
            side: self,
            post: Post { context: fastrand::u64(..) >> 1, ..Post::new(verb, self.endpoint, peer) },
            repeat: Repeat { count: 1, ..Repeat::default() },
            buffers: buffers.iter().map(|buffer| buffer.area).collect(),
            ranges: ranges.to_vec(),
        }
    }

    pub(crate) fn send(&self, buffer: Buffer<'_>) -> Draft<'_> {
        self.draft(Verb::Send, &[buffer], &[])
    }

    pub(crate) fn receive(&self, buffer: Buffer<'_>) -> Draft<'_> {
        self.draft(Verb::Receive, &[buffer], &[])
    }

    pub(crate) fn write(&self, buffer: Buffer<'_>, range: Range) -> Draft<'_> {
        self.draft(Verb::Write, &[buffer], &[range])
    }

    pub(crate) fn read(&self, buffer: Buffer<'_>, range: Range) -> Draft<'_> {
        self.draft(Verb::Read, &[buffer], &[range])
    }

    /// `buffer` holds the operands, the values to compare, and room for what is fetched.
    pub(crate) fn atomic(&self, atomic: Atomic, buffer: Buffer<'_>, range: Range) -> Draft<'_> {
        self.draft(Verb::Atomic(atomic), &[buffer], &[range])
    }

    pub(crate) fn add_to(&self, counter: CounterId, count: u64) -> Draft<'_> {
        self.draft(Verb::CounterAdd(counter), &[], &[]).edit(|post| post.data = count)
    }

    pub(crate) fn set_to(&self, counter: CounterId, count: u64) -> Draft<'_> {
        self.draft(Verb::CounterSet(counter), &[], &[]).edit(|post| post.data = count)
    }
}

impl<'a> Draft<'a> {
    pub(crate) fn edit(mut self, change: impl FnOnce(&mut Post)) -> Self {
        change(&mut self.post);
        self
    }

    pub(crate) fn to(self, peer: PeerId) -> Self {
        self.edit(|post| post.peer = peer)
    }

    pub(crate) fn only_from(self, peer: PeerId) -> Self {
        self.to(peer)
    }

    pub(crate) fn with(self, flags: Flags) -> Self {
        self.edit(|post| post.flags |= flags)
    }

    pub(crate) fn tag(self, tag: u64) -> Self {
        self.with(Flags::TAGGED).edit(|post| post.tag = tag)
    }

    pub(crate) fn ignoring(self, bits: u64) -> Self {
        self.edit(|post| post.ignore = bits)
    }

    pub(crate) fn data(self, data: u64) -> Self {
        self.with(Flags::DATA).edit(|post| post.data = data)
    }

    /// Makes it a multi-receive.
    pub(crate) fn until_less_than(self, minimum: u32) -> Self {
        self.with(Flags::MULTI).edit(|post| post.minimum = minimum.into())
    }

    pub(crate) fn within(self, millis: u32) -> Self {
        self.edit(|post| post.patience = Some(u64::from(millis) * 1_000_000))
    }

    pub(crate) fn when(self, trigger: Trigger) -> Self {
        self.edit(|post| post.trigger = Some(trigger))
    }

    pub(crate) fn raising(self, counter: CounterId) -> Self {
        self.edit(|post| post.counter = Some(counter))
    }

    /// Posts it `count` times, all on the same buffer.
    pub(crate) fn times(mut self, count: u32) -> Self {
        self.repeat.count = count;
        self
    }

    /// Posts it once for each of `count` equal pieces of its buffer.
    pub(crate) fn in_pieces(mut self, count: u32) -> Self {
        self.buffers[0].len /= u64::from(count);
        self.repeat.stride = self.buffers[0].len as u32;
        self.times(count)
    }

    pub(crate) fn stepping_tag(mut self, step: i64) -> Self {
        self.repeat.tag = step;
        self
    }

    pub(crate) fn stepping_threshold(mut self, step: i64) -> Self {
        self.repeat.threshold = step;
        self
    }

    /// Posts until one is refused.
    #[track_caller]
    pub(crate) fn attempt(mut self) -> Posted {
        (self.post.buffer, self.post.range) = (self.buffers.pop(), self.ranges.pop());
        let buffers = self.buffers.into_iter().map(Command::ListBuffer);
        for command in buffers.chain(self.ranges.into_iter().map(Command::ListRange)) {
            self.side.tell(command);
        }
        self.side.get(Command::Post(self.post, self.repeat))
    }

    /// Posts it, and gives the last if it repeats.
    #[track_caller]
    pub(crate) fn post(self) -> Op<'a> {
        let (side, context) = (self.side, self.post.context + u64::from(self.repeat.count) - 1);
        Op { side, id: self.attempt().last.expect("posting should succeed"), context }
    }

    /// Posts it and waits for its success.
    #[track_caller]
    pub(crate) fn run(self) -> Done {
        self.post().succeeds()
    }

    #[track_caller]
    pub(crate) fn refusal(self) -> Error {
        self.attempt().last.expect_err("posting should have been refused")
    }
}

impl Op<'_> {
    #[track_caller]
    pub(crate) fn ends(self) -> Done {
        let done: Done = self.side.wait(Awaited::Op(self.id));
        assert_eq!(done.context, self.context);
        done
    }

    #[track_caller]
    pub(crate) fn succeeds(self) -> Done {
        let done = self.ends();
        assert_eq!(done.status, Ok(()), "{done:?}");
        done
    }

    #[track_caller]
    pub(crate) fn fails(self, error: Error) -> Done {
        let done = self.ends();
        assert_eq!(done.status, Err(error), "{done:?}");
        done
    }

    #[track_caller]
    pub(crate) fn loses_its_peer(self) {
        let done = self.ends();
        assert!(matches!(done.status, Err(Error::PeerLost(_))), "{done:?}");
    }

    #[track_caller]
    pub(crate) fn assert_pending(self) {
        assert_eq!(self.side.look::<Done>(Awaited::Op(self.id)), None, "it ended too early");
    }

    /// Whether it could still be cancelled.
    #[track_caller]
    pub(crate) fn cancel(self) -> bool {
        self.side.get(Command::Cancel(self.id))
    }
}
