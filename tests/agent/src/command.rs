//! What the suite can ask of an agent. Every reply is a `Result` with the engine's error; each
//! command's text ends with its value, if it has one.

use selvedge_core::hosted::{Area, Post};
use selvedge_core::{
    Address, AddressTableId, Binding, Change, Claim, Completion, CompletionQueueId, CounterId,
    Counts, EndpointId, Error, Flags, Key, Kind, Limits, Object, OpId, Peek, PeerId, Range,
    RegionId, Registration, enums, structs,
};

use crate::pattern::Pattern;

/// How many bytes of the agent's memory one record carries.
pub const CHUNK_BYTES: usize = 128;

/// Bytes of the agent's memory.
pub type Chunk = [u8; CHUNK_BYTES];

enums! {
    /// A call for the agent to make.
    Command {
        /// Describes the agent: [`About`].
        Hello,
        /// While paused, the agent makes progress only when a command waits or polls.
        Pause(paused: bool),
        /// Makes progress once.
        Poll,
        /// Opens an object: the bits of its handle.
        Open(object: Object),
        /// Closes the object whose handle has these bits.
        Close(object: Object, bits: u64),
        /// Binds something to an endpoint.
        Bind(endpoint: EndpointId, binding: Binding),
        /// Enables an endpoint, perhaps under a well-known address: its exact `Address`.
        Enable(endpoint: EndpointId, name: Option<Address>),
        /// Adds a peer: `PeerId`.
        AddPeer(table: AddressTableId, address: Address),
        /// Removes a peer.
        RemovePeer(peer: PeerId),
        /// Looks a peer up: `Address`.
        PeerAddress(peer: PeerId),
        /// Writes a pattern.
        Fill(area: Area, pattern: Pattern),
        /// Compares memory with a pattern: the first offset that differs, as `Option<u64>`.
        Check(area: Area, pattern: Pattern),
        /// Fills an area with copies of a chunk.
        Store(area: Area, chunk: Chunk),
        /// Reads memory: one reply for each [`Chunk`].
        Load(area: Area),
        /// Hashes memory: `u64`.
        Digest(area: Area),
        /// Adds to the buffers of the next post or registration.
        ListBuffer(area: Area),
        /// Lists the whole address space as a buffer.
        ListEverything,
        /// Adds to the remote ranges of the next post.
        ListRange(range: Range),
        /// Posts operations until one is refused: [`Posted`].
        Post(post: Post, repeat: Repeat),
        /// Cancels by handle: `bool`.
        Cancel(op: OpId),
        /// Cancels by context: `bool`.
        CancelContext(endpoint: EndpointId, context: u64),
        /// Cancels queued triggers.
        CancelTriggers(counter: Option<CounterId>),
        /// Looks for an unexpected message: `Option<Found>`.
        Peek(endpoint: EndpointId, peek: Peek),
        /// Throws a claimed message away.
        Discard(claim: Claim),
        /// Changes a counter.
        Change(counter: CounterId, change: Change),
        /// Reads a counter: `Counts`.
        Counts(counter: CounterId),
        /// Registers the listed buffers: `(RegionId, Key)`.
        Register(how: Registration),
        /// Looks a key up: `Option<(RegionId, u64)>`.
        FindRegion(key: Key),
        /// Binds a counter to a region.
        CountRegion(region: RegionId, counter: CounterId),
        /// Counts what the domain has in use: `Usage`.
        Usage,
        /// Sends a frame whose header is all ones, past the engine: whether it left, as `bool`.
        Babble(endpoint: EndpointId, peer: PeerId),
        /// Makes progress until something happens, for at most so many milliseconds. The value is
        /// an `Option`, which is `None` if the time ran out. With no time, it only looks.
        Wait(awaited: Awaited, millis: u32),
        /// Passes a request to [`Home::special`](crate::Home::special): `u64`.
        Special(request: u8, argument: u64),
    }

    /// What a command waits for.
    Awaited {
        /// An operation's completion: [`Done`].
        Op(op: OpId),
        /// A queue's oldest completion: [`Done`].
        Next(queue: CompletionQueueId),
        /// So many completions of a queue: [`Tally`].
        Several(queue: CompletionQueueId, count: u32),
        /// Both values of a counter to be at least these: `Counts`.
        Counts(counter: CounterId, least: Counts),
        /// The news of a lost peer: `(PeerId, Error)`.
        Loss,
        /// A region's removal, which this starts: `()`.
        Removal(region: RegionId),
    }
}

structs! {
    /// What an agent has to work with.
    About {
        /// Its domain's limits.
        limits: Limits,
        /// The length of its memory.
        memory: u64,
        /// The virtual address of its memory.
        base: u64,
    }

    /// How often to post, and how each operation differs from the last. Its context is one more.
    #[derive(Default)]
    Repeat {
        /// How many operations.
        count: u32,
        /// How far the buffer moves.
        stride: u32,
        /// What is added to the tag.
        tag: i64,
        /// What is added to the trigger's threshold.
        threshold: i64,
    }

    /// How posting went.
    Posted {
        /// How many operations were accepted.
        count: u32,
        /// The last operation's handle, or why it was refused.
        last: Result<OpId, Error>,
    }

    /// A completion. The fields are those of `Completion`.
    Done {
        /// The context.
        context: u64,
        /// What it was.
        kind: Kind,
        /// Its flags.
        flags: Flags,
        /// Whether it succeeded.
        status: Result<(), Error>,
        /// The bytes moved.
        len: u64,
        /// The bytes that did not fit.
        cut_off: u64,
        /// Its place in a multi-receive's buffer.
        offset: u64,
        /// The tag.
        tag: u64,
        /// The remote data, or a small fetched value.
        data: u64,
        /// The destination or source.
        peer: PeerId,
    }

    /// Several completions, summed up.
    #[derive(Default)]
    Tally {
        /// How many there were.
        count: u32,
        /// How many of them were failures.
        failures: u32,
        /// The first failure.
        error: Option<Error>,
        /// How many had a context no higher than the one before.
        descents: u32,
        /// The last context.
        context: u64,
    }

    /// An unexpected message. The fields are those of `Peeked`.
    Found {
        /// Its source.
        source: PeerId,
        /// Its tag.
        tag: u64,
        /// Its remote data.
        data: Option<u64>,
        /// Its length.
        len: u64,
        /// Its claim.
        claim: Option<Claim>,
    }
}

impl From<Completion> for Done {
    fn from(completion: Completion) -> Self {
        let Completion { context, kind, flags, status, cut_off, tag, data, peer, .. } = completion;
        let (len, offset) = (completion.len as u64, completion.offset as u64);
        Self { context, kind, flags, status, len, cut_off, offset, tag, data, peer }
    }
}

impl Tally {
    pub(crate) fn add(&mut self, completion: &Completion) {
        self.descents += u32::from(self.count > 0 && completion.context <= self.context);
        self.count += 1;
        self.failures += u32::from(completion.status.is_err());
        self.error = self.error.or(completion.status.err());
        self.context = completion.context;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Verb, decode, encode};
    use selvedge_core::Trigger;

    #[test]
    fn the_longest_command_fits_a_record() {
        let counter = CounterId::from_bits(3);
        let post = Post {
            buffer: Some(Area { at: 1, len: 2 }),
            range: Some(Range { key: Key(4), address: u64::MAX, len: 5 }),
            patience: Some(6),
            completions: Some(CompletionQueueId::from_bits(7)),
            counter: Some(counter),
            trigger: Some(Trigger::deferred(counter, 8)),
            ..Post::new(Verb::CounterAdd(counter), EndpointId::NONE, PeerId::ANY)
        };
        let command = Command::Post(post, Repeat { count: 9, stride: 10, tag: -1, threshold: 11 });
        assert_eq!(decode(&encode(&command)), Some(command));
    }
}
