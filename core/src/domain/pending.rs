//! Why is this stuck? Each unfinished operation, and what it waits for.
//!
//! Nothing is recorded for this. It reads the state that the protocol keeps anyway.

use core::fmt;

use super::Domain;
use crate::connection::Connection;
use crate::handle::{CounterId, EndpointId, OpId, PeerId};
use crate::hint::{BULK, TAKES_BACK};
use crate::matching::Message;

use crate::protocol::initiator::{Obstacle, obstacle};
use crate::request::{Detail, NO_OBJECT, Payer, Request, Stage};
use crate::work::{Flags, Kind};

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
    /// The peer to take its part in a collective of the group with this id.
    Member(u32),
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
            Self::Member(id) => return write!(f, "the peer's part in a collective of group {id}"),
            Self::Progress => "this side to make progress",
            Self::Disconnection => "the peer of an ended connection to let go of its buffer",
        })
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
        self.describe(op.index(), self.ops.requests.get(op.0)?)
    }

    /// Each with its stage, unless it is a message.
    pub(super) fn unfinished(&self) -> impl Iterator<Item = (Option<Stage>, Pending)> {
        let requests = self
            .ops
            .requests
            .iter()
            .filter_map(|(index, it)| Some((Some(it.stage), self.describe(index, it)?)));
        requests.chain(
            self.matcher
                .messages
                .lines()
                .iter()
                .map(|(index, it)| (None, self.describe_message(index, it))),
        )
    }

    fn describe_message(&self, index: u32, message: &Message) -> Pending {
        Pending {
            op: OpId::NONE,
            kind: Kind::Send,
            endpoint: self.endpoints.id(message.endpoint),
            peer: message.source,
            context: 0,
            tag: message.flags().contains(Flags::TAGGED).then_some(message.tag),
            ignore: 0,
            len: self.matcher.messages.rest(index).total,
            waits_for: Awaited::Receive,
        }
    }

    fn describe(&self, index: u32, request: &Request) -> Option<Pending> {
        let (&Request { kind, flags, stage, .. }, detail) =
            (request, self.ops.requests.detail(index));
        let connection = detail
            .filter(|_| Stage::OF_CONNECTION.contains(&stage))
            .map(|it| &self.connections[it.transfer.link]);
        let waits_for = match stage {
            _ if BULK && flags.contains(Flags::STEP) => return None,
            Stage::Finished | Stage::Retired | Stage::Lingering => return None,
            Stage::Fresh | Stage::Passed if BULK && flags.contains(Flags::GROUP) => {
                Awaited::Member((request.tag >> 32) as u32)
            }
            Stage::Fresh | Stage::Passed => Awaited::Message,
            Stage::Deferred => {
                let (counter, threshold, count) = self.ops.counters.awaited(detail?.holds.trigger);
                Awaited::Counter { counter, threshold, count }
            }
            Stage::Due | Stage::Loose => Awaited::Progress,
            Stage::Draining => Awaited::Payload,
            _ => self.awaited_on(connection?, index, request, detail?),
        };
        let room = || {
            detail.map_or(request.plain().map_or(0, |it| it.len() as u64), |it| {
                self.ops.lists.len(&it.buffers)
            })
        };
        let is_unmatched = request.is_receive() && connection.is_none();
        // A group keeps these posted, and waits for none of them.
        (!flags.contains(Flags::GROUP) || request.peer != PeerId::ANY).then_some(())?;
        Some(Pending {
            op: if self.ops.requests.payer(index) == Payer::Program {
                self.ops.requests.id(index)
            } else {
                OpId::NONE
            },
            kind,
            endpoint: match request.endpoint {
                NO_OBJECT => connection.map_or(EndpointId::NONE, |it| it.endpoint),
                endpoint => self.endpoints.id(endpoint),
            },
            peer: request.peer,
            context: request.context,
            tag: flags.contains(Flags::TAGGED).then_some(request.tag),
            ignore: if is_unmatched { request.data } else { 0 },
            len: if is_unmatched { room() } else { detail?.transfer.total },
            waits_for,
        })
    }

    fn awaited_on(
        &self,
        connection: &Connection,
        index: u32,
        request: &Request,
        detail: &Detail,
    ) -> Awaited {
        let (&Request { kind, flags, stage, .. }, order) = (request, &connection.order);
        let has_turn = || {
            let next =
                order.next(&self.ops.requests).filter(|_| order.first(Stage::Sending).is_none());
            next.is_some_and(|(next, passer)| next == index || passer == Some(index))
        };
        match stage {
            _ if !connection.is_live() => Awaited::Disconnection,
            _ if !connection.is_open() => Awaited::Connection,
            Stage::Access if order.is_list(index) && !connection.is_scheduled() => Awaited::Answer,
            Stage::Reaching if BULK => Awaited::Copy,
            Stage::Message | Stage::Access => match obstacle(connection, request, detail) {
                _ if !has_turn() => Awaited::EarlierWork,
                Some(Obstacle::EarlierWork) => Awaited::EarlierWork,
                _ if connection.is_scheduled() => Awaited::Progress,
                Some(Obstacle::Credit) => Awaited::Credit,
                _ if BULK && kind != Kind::Send && order.bulk.followers > 0 => Awaited::EarlierWork,
                _ if order.long > 0 => Awaited::EarlierWork,
                _ => Awaited::Room,
            },
            Stage::Waiting | Stage::Withdrawing if detail.status.is_err() => Awaited::Withdrawal,
            Stage::Waiting
                if kind == Kind::Send
                    && (detail.transfer.is_held || flags.contains(Flags::MATCHED)) =>
            {
                Awaited::PeerReceive
            }
            Stage::Waiting => Awaited::Answer,
            Stage::Revoking if TAKES_BACK => Awaited::Copy,
            Stage::Pulling | Stage::Serving if detail.transfer.is_lent => Awaited::Copy,
            _ if matches!(kind, Kind::Receive | Kind::RemoteWrite) => Awaited::Payload,
            _ if connection.is_scheduled() => Awaited::Progress,
            _ => Awaited::Room,
        }
    }
}
