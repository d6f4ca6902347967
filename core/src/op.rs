//! An operation's slot. The same slot is a posted receive, an unexpected message, a send under
//! way, an access being served and at last a completion, so nothing is copied between queues.
//!
//! The fast paths reuse a slot without clearing it. A field is valid only where its comment or a
//! [`Marks`] bit says so.

use crate::completion::Kind;
use crate::error::Error;
use crate::handle::PeerId;
use crate::memory::Span;
use crate::storage::{Chain, Chained, Freestack, NONE};
use crate::work::Flags;

pub(crate) type Ops<'s> = Freestack<'s, Op>;

/// The index of no endpoint or queue.
pub(crate) const NO_OBJECT: u16 = u16::MAX;

/// Where an operation is, and so which list holds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    // The lists of a connection, in the order of `Connection::lists`.
    /// A message that has not left.
    Message,
    /// An access that has not left.
    Access,
    /// Sent, and waiting for the peer's answer.
    Waiting,
    /// Waiting, and the peer has yet to be asked to give it up.
    Withdrawing,
    /// Sending the segments that the peer asked for.
    Streaming,
    /// A matched receive that waits for its direct copy.
    Pulling,
    /// A matched receive that waits for segments.
    Filling,
    /// A peer's long access.
    Serving,

    /// On no list: being set up, a connection's `sending` or `landing`, or a multi-receive that
    /// waits for its last message to land.
    Loose,
    /// A receive or an unexpected message that searches meet in order.
    Fresh,
    /// One that is found through a hash.
    Indexed,
    /// A passed-over receive whose mask has no hash.
    Unclassed,
    /// An unexpected message that a peek has set aside.
    Claimed,
    /// In a counter's heap.
    Deferred,
    /// Triggered, and about to start.
    Due,
    /// In a completion queue.
    Finished,
    /// Succeeded silently, and waits for the caller to drop what it tracked.
    Retired,
}

impl Stage {
    pub(crate) const OF_CONNECTION: [Self; 8] = [
        Self::Message,
        Self::Access,
        Self::Waiting,
        Self::Withdrawing,
        Self::Streaming,
        Self::Pulling,
        Self::Filling,
        Self::Serving,
    ];
}

/// What pays for a slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Payer {
    Sends,
    Receives,
    /// The envelope credit of the connection `link`.
    Envelope,
    /// Its reply credit.
    Reply,
}

bitflags::bitflags! {
    /// What an operation holds. One with none needs no clean-up.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub(crate) struct Marks: u16 {
        /// `extra` is a list of further buffers and ranges.
        const EXTRA = 1;
        /// `block` is an inject's copy, or the values that a peer's atomic fetched.
        const BLOCK = 1 << 1;
        /// `timer` is its node among the deadlines.
        const TIMER = 1 << 2;
        /// `counter` is raised when it ends.
        const COUNTER = 1 << 3;
        /// Its endpoint's counter is raised when it ends.
        const COUNTED = 1 << 4;
        /// It names its own completion queue, and counts among that queue's users.
        const OWN_QUEUE = 1 << 5;
        /// `stash` is a loan: this side's if it posted the transfer, the peer's otherwise.
        const LOAN = 1 << 6;
        /// Its initiator waits for an answer. On a matched receive, that holds an envelope.
        const OWES = 1 << 7;
        /// The payload waits at the initiator until it is asked for.
        const OFFER = 1 << 8;
        /// One message of the multi-receive `block`.
        const CHILD = 1 << 9;
        /// A receive that keeps its closed endpoint until its message has landed.
        const PINS = 1 << 10;
        /// A posted receive that named an alias of its source. No access is posted, so the bit is free.
        const ALIASED = Self::LONG.bits();
        /// An access that later work must wait for.
        const LONG = 1 << 11;
        /// A receive on a shared queue, with no endpoint until it matches.
        const SHARED = 1 << 12;
        /// A served access whose ranges are in its connection.
        const RANGES = 1 << 13;
        /// A deferred operation that counts errors toward its threshold.
        const ANY_END = 1 << 14;
        /// A receive that waits for the message claimed in `stash`.
        const CLAIM = 1 << 15;
    }
}

/// Links among operations that share a key in the matching index: a circle, oldest first.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Twins {
    pub(crate) next: u32,
    pub(crate) prev: u32,
}

/// Fields that the fast paths touch come first, to share cache lines.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(crate) struct Op {
    pub(crate) flags: Flags,
    pub(crate) marks: Marks,
    pub(crate) kind: Kind,
    pub(crate) stage: Stage,
    pub(crate) status: Result<(), Error>,
    pub(crate) payer: Payer,
    pub(crate) queue: u16,
    pub(crate) endpoint: u16,
    /// Twice its receive queue's index, plus one if it is tagged; an atomic's code; whether a
    /// served access writes.
    pub(crate) inbox: u16,
    pub(crate) context: u64,
    /// The tag; an access's first key; the region of a served access.
    pub(crate) tag: u64,
    /// Remote data; a posted receive's ignore mask; a counter's operand.
    pub(crate) data: u64,
    pub(crate) peer: PeerId,
    /// The bytes moved so far.
    pub(crate) done: u64,
    /// The first buffer.
    pub(crate) span: Span,
    /// The length of the message or access; a multi-receive's minimum.
    pub(crate) total: u64,
    /// An access's first address; a passed-over receive's age; a child's offset; the bytes that
    /// a streaming send was asked for.
    pub(crate) address: u64,
    /// Its connection; its counter while it is deferred.
    pub(crate) link: u32,
    /// The peer's index for it; its turn while it has not left; its heap node while deferred.
    pub(crate) remote: u32,
    /// See [`Marks::EXTRA`]; an unexpected message's last chunk.
    pub(crate) extra: u32,
    /// See [`Marks`]; an unexpected message's first chunk; the counter that it sets or adds to;
    /// for a multi-receive, the messages landing in it, counted up from `NONE`.
    pub(crate) block: u32,
    pub(crate) counter: u32,
    pub(crate) timer: u32,
    /// A loan, a claim, or a tiny unexpected payload.
    pub(crate) stash: [u64; 2],
    pub(crate) chains: [Chain; 2],
    pub(crate) twins: [Twins; 2],
}

impl Op {
    pub(crate) fn new(kind: Kind, payer: Payer) -> Self {
        Self {
            flags: Flags::empty(),
            marks: Marks::empty(),
            kind,
            stage: Stage::Loose,
            status: Ok(()),
            payer,
            queue: NO_OBJECT,
            endpoint: NO_OBJECT,
            inbox: 0,
            context: 0,
            tag: 0,
            data: 0,
            peer: PeerId::ANY,
            done: 0,
            span: Span::EMPTY,
            total: 0,
            address: 0,
            link: NONE,
            remote: NONE,
            extra: NONE,
            block: NONE,
            counter: NONE,
            timer: NONE,
            stash: [0; 2],
            chains: Default::default(),
            twins: Default::default(),
        }
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(crate) fn has(&self, mark: Marks) -> bool {
        self.marks.intersects(mark)
    }

    /// The list of its further buffers, if it has one.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(crate) fn list(&self) -> u32 {
        if self.has(Marks::EXTRA) { self.extra } else { NONE }
    }

    /// Whether it is a message that no receive has taken.
    pub(crate) fn is_unexpected(&self) -> bool {
        self.kind == Kind::Send && self.payer == Payer::Envelope
    }
}

impl Chained for Op {
    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn chains(&self) -> &[Chain] {
        &self.chains
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn chains_mut(&mut self) -> &mut [Chain] {
        &mut self.chains
    }
}
