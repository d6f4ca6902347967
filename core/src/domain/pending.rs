//! Why is this stuck? Each unfinished operation, and what it waits for.
//!
//! Nothing is recorded for this. It reads the state that the protocol keeps anyway, and only the
//! fields that are valid at each stage.

use core::fmt;

use super::Domain;
use crate::completion::Kind;
use crate::connection::{Asking, Connection, Phase};
use crate::credit::chunks_for;
use crate::handle::{CounterId, EndpointId, OpId, PeerId};
use crate::op::{Marks, NO_OBJECT, Op, Payer, Stage};
use crate::storage::NONE;
use crate::work::Flags;

/// An operation that has not ended, or a message that no receive has taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Pending {
    /// The handle that posting returned, or [`OpId::NONE`] if a peer started it.
    pub op: OpId,
    /// What it is. An unexpected message is a [`Kind::Send`] that a peer started.
    pub kind: Kind,
    /// Its endpoint, or [`EndpointId::NONE`].
    pub endpoint: EndpointId,
    /// The other side, or [`PeerId::ANY`].
    pub peer: PeerId,
    /// The context that it was posted with.
    pub context: u64,
    /// The tag of a tagged message or receive.
    pub tag: Option<u64>,
    /// The tag bits that an unmatched receive does not compare.
    pub ignore: u64,
    /// Its length, or the room in an unmatched receive.
    pub len: u64,
    /// What must happen before it can go on.
    pub waits_for: Awaited,
}

/// What a [`Pending`] operation waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Awaited {
    /// The peer to accept the connection.
    Connection,
    /// The peer to grant credit, which it does as it takes messages and serves accesses.
    Credit,
    /// Earlier work to the same peer to leave or to end.
    EarlierWork,
    /// Room on the link.
    Room,
    /// The peer to receive it.
    PeerReceive,
    /// The peer's answer.
    Answer,
    /// The peer to say whether it could still be cancelled.
    Withdrawal,
    /// A message that matches it.
    Message,
    /// This side to post a receive for it.
    Receive,
    /// The rest of its bytes.
    Payload,
    /// A direct copy.
    Copy,
    /// A counter to reach a threshold.
    Counter {
        /// The counter.
        counter: CounterId,
        /// The count at which the operation starts.
        threshold: u64,
        /// The count now.
        count: u64,
    },
    /// This side to make progress.
    Progress,
    /// The peer of an ended connection to let go of its buffer.
    Disconnection,
}

impl fmt::Display for Awaited {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Connection => "the peer to accept the connection",
            Self::Credit => "credit: the peer must receive earlier messages, or make progress",
            Self::EarlierWork => "earlier work to the same peer",
            Self::Room => "room on the link: the peer must make progress",
            Self::PeerReceive => "the peer to receive it",
            Self::Answer => "an answer: the peer must make progress",
            Self::Withdrawal => "the peer to confirm its cancellation",
            Self::Message => "a matching message",
            Self::Receive => "a matching receive to be posted here",
            Self::Payload => "the rest of its bytes: the peer must make progress",
            Self::Copy => "a direct copy to end",
            Self::Counter { counter, threshold, count } => {
                return write!(f, "counter {} to go from {count} to {threshold}", counter.index());
            }
            Self::Progress => "this side to make progress",
            Self::Disconnection => "the peer of an ended connection to let go of its buffer",
        })
    }
}

impl Op {
    /// Whether it is a receive that no message has matched.
    fn is_unmatched(&self) -> bool {
        use Stage::*;
        self.payer == Payer::Receives
            && (self.kind == Kind::Release
                || matches!(self.stage, Fresh | Indexed | Unclassed | Deferred | Due))
    }
}

impl Domain<'_> {
    /// Everything that is unfinished, in no particular order. It walks the pool of operations, so
    /// it is not for the data path.
    pub fn pending(&self) -> impl Iterator<Item = Pending> {
        self.unfinished().map(|(_, pending)| pending)
    }

    /// One operation, unless it has ended.
    #[doc(hidden)]
    pub fn pending_op(&self, op: OpId) -> Option<Pending> {
        self.describe(op.index(), self.ops.get(op.0)?)
    }

    pub(super) fn unfinished(&self) -> impl Iterator<Item = (&Op, Pending)> {
        self.ops.iter().filter_map(|(index, op)| Some((op, self.describe(index, op)?)))
    }

    fn describe(&self, index: u32, op: &Op) -> Option<Pending> {
        let waits_for = self.awaited(index, op)?;
        let (endpoint, peer) = match (op.payer, op.endpoint) {
            (Payer::Reply, _) => {
                (self.connections[op.link].endpoint, self.connections[op.link].source)
            }
            (_, NO_OBJECT) => (EndpointId::NONE, op.peer),
            (_, endpoint) => (EndpointId(self.endpoints.handle(endpoint.into())), op.peer),
        };
        let is_own = matches!(op.payer, Payer::Sends | Payer::Receives);
        let (ignore, len) = match op.is_unmatched() {
            true => (op.data, self.lists.len(op.span, op.list())),
            false => (0, op.total),
        };
        Some(Pending {
            op: if is_own { OpId(self.ops.handle(index)) } else { OpId::NONE },
            kind: op.kind,
            endpoint,
            peer,
            context: op.context,
            tag: op.flags.contains(Flags::TAGGED).then_some(op.tag),
            ignore,
            len,
            waits_for,
        })
    }

    fn awaited(&self, index: u32, op: &Op) -> Option<Awaited> {
        Some(match op.stage {
            Stage::Finished | Stage::Retired => return None,
            _ if op.is_unexpected() => Awaited::Receive,
            Stage::Fresh | Stage::Indexed | Stage::Unclassed | Stage::Claimed => Awaited::Message,
            Stage::Deferred => Awaited::Counter {
                counter: CounterId(self.counters.handle(op.link)),
                threshold: self.triggers[op.remote].rank.0,
                count: self.counters[op.link].level(op.has(Marks::ANY_END)),
            },
            Stage::Due => Awaited::Progress,
            Stage::Loose if op.kind == Kind::Release => Awaited::Payload,
            _ => self.awaited_on(&self.connections[op.link], index, op),
        })
    }

    fn awaited_on(&self, connection: &Connection, index: u32, op: &Op) -> Awaited {
        match op.stage {
            _ if !connection.is_live() => Awaited::Disconnection,
            _ if connection.phase != Phase::Open => Awaited::Connection,
            Stage::Message | Stage::Access => self.awaited_to_leave(connection, index, op),
            Stage::Waiting | Stage::Withdrawing if op.status.is_err() => Awaited::Withdrawal,
            Stage::Waiting
                if op.kind == Kind::Send
                    && (op.has(Marks::OFFER) || op.flags.contains(Flags::MATCHED)) =>
            {
                Awaited::PeerReceive
            }
            Stage::Waiting => Awaited::Answer,
            Stage::Pulling | Stage::Serving if op.has(Marks::LOAN) => Awaited::Copy,
            _ if matches!(op.kind, Kind::Receive | Kind::RemoteWrite) => Awaited::Payload,
            _ if connection.scheduled => Awaited::Progress,
            _ => Awaited::Room,
        }
    }

    /// Which of `outbound`'s rules holds a queued operation back.
    fn awaited_to_leave(&self, connection: &Connection, index: u32, op: &Op) -> Awaited {
        let [envelopes, chunks, replies] = connection.credit;
        let lacks_credit = match op.stage {
            Stage::Message => {
                let eager = op.total <= connection.traits.eager_limit as u64
                    && connection.asking != Asking::Dry;
                envelopes == 0 || (eager && chunks_for(op.total) > chunks)
            }
            _ => replies == 0 || (op.flags.contains(Flags::DATA) && envelopes == 0),
        };
        let is_behind = |stage| {
            let first = connection.list(stage).first();
            first.is_some_and(|first| op.remote.wrapping_sub(self.ops[first].remote) as i32 > 0)
        };
        let passes_messages = op.stage == Stage::Access && connection.fences == 0;
        if connection.list(op.stage).first() != Some(index)
            || connection.sending != NONE
            || is_behind(Stage::Access)
            || (is_behind(Stage::Message) && !passes_messages)
            || (op.flags.contains(Flags::FENCE) && connection.has_outstanding())
        {
            Awaited::EarlierWork
        } else if connection.scheduled {
            Awaited::Progress
        } else if lacks_credit {
            Awaited::Credit
        } else if connection.long > 0 {
            Awaited::EarlierWork
        } else {
            Awaited::Room
        }
    }
}
