//! A domain's figures: the use of its pools, and its endpoints' statistics.

use super::Domain;
use crate::connection::Phase;
use crate::credit::{CHUNK_BYTES, Credit};
use crate::endpoint::Endpoint;
use crate::error::Error;
use crate::handle::{EndpointId, PeerId};
use crate::matching::Stored;
use crate::request::Stage;
use crate::selection::{Memory, Protocol};
use crate::statistics::{Depths, Meter, Statistics};
use crate::transport::{LinkId, Transport};
use crate::work::Kind;

/// How much of each pool is in use. In a domain whose objects are all closed, it is the default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// Sends and accesses, until their completion is read.
    pub sends: u32,
    /// Receives, until their completion is read.
    pub receives: u32,
    /// Unexpected messages.
    pub unexpected: u32,
    /// Chunks of their payloads.
    pub chunks: u32,
    /// Operation slots of every kind.
    pub slots: u32,
    /// Answers that wait for room.
    pub answers: u32,
    /// Lists of buffers, and the bounce buffers of injects.
    pub blocks: u32,
    /// Queued triggers and deadlines.
    pub nodes: u32,
    /// Entries of address tables.
    pub peers: u32,
    /// Connections, including ended ones whose credit pays for unread completions.
    pub connections: u32,
    /// Credit of any kind that connected peers' work holds here.
    pub credit_held: u64,
    /// Credit of any kind that is out of the common pools.
    pub credit_lent: i64,
}

impl Domain<'_> {
    /// Counts what is in use. It walks the pools, so it is not for the data path.
    pub fn usage(&self) -> Usage {
        let (requests, (blocks, nodes)) = (&self.ops.requests, self.ops.usage());
        let unexpected = self.matcher.messages.lines().count();
        Usage {
            sends: self.limits.sends - requests.room_for(false),
            receives: self.limits.receives - requests.room_for(true),
            unexpected,
            chunks: self.matcher.messages.chunks_used(),
            slots: requests.count() + unexpected,
            answers: self.connections.answers_queued(),
            blocks,
            nodes,
            peers: self.peers.slots().count(),
            connections: self.connections.count(),
            credit_held: self.connections.iter().map(|(_, it)| it.grants().held_in_all()).sum(),
            credit_lent: self.connections.pools().lent(),
        }
    }

    /// Whether peers may have used up the limit `unexpected` or `unexpected_bytes`.
    #[doc(hidden)]
    pub fn is_flooded(&self) -> bool {
        // A payload is refused while some room is left, since grants take only part of that.
        let bytes = u64::from(self.matcher.messages.chunks_used()) * CHUNK_BYTES as u64;
        self.connections.pools().is_exhausted(Credit::Envelopes)
            || (self.matcher.messages.has_long()
                && bytes + (64 << 10) >= self.limits().unexpected_bytes / 2)
    }

    /// The sender of each unexpected message whose payload would have come, had there been room.
    #[doc(hidden)]
    pub fn crowded_out(&self) -> impl Iterator<Item = PeerId> {
        let messages = &self.matcher.messages;
        messages.lines().iter().filter_map(|(index, message)| {
            let (table, rest) = (&self.connections.live(message.link)?.table, messages.rest(index));
            let is_short =
                table.pick(Kind::Send, Memory::Other, rest.total, true) != Protocol::Segments;
            (is_short && matches!(rest.stored, Stored::AtSender(_))).then_some(message.source)
        })
    }

    /// The peers that have no credit for a message: how many of each one's messages are held, and
    /// how many have ever come.
    #[doc(hidden)]
    pub fn starved_peers(&self) -> impl Iterator<Item = (PeerId, u32, u64)> {
        self.connections.iter().filter_map(|(_, it)| {
            let (grants, came) = (it.grants(), || it.meter.read().incoming.total().count);
            (grants.is_starved() && grants.unspent(Credit::Envelopes) == 0)
                .then(|| (it.source, grants.held(Credit::Envelopes), came()))
        })
    }

    /// Each open link's ends, what this side may spend on it, and what it believes that the peer
    /// may. Only a simulator sees both sides, and so can tell that credit was lost.
    #[doc(hidden)]
    pub fn link_credit(&self) -> impl Iterator<Item = (EndpointId, PeerId, [u32; 3], [u32; 3])> {
        self.connections.iter().filter(|(_, it)| it.is_open()).map(|(_, it)| {
            (
                it.endpoint,
                it.peer,
                it.wallet.credit(),
                Credit::ALL.map(|credit| it.grants().unspent(credit)),
            )
        })
    }

    /// An endpoint's figures for one peer's present connection; or, with [`PeerId::ANY`], for every
    /// connection that it has had. It walks the pools, so it is not for the data path.
    pub fn statistics(
        &self,
        transport: &impl Transport,
        id: EndpointId,
        peer: PeerId,
    ) -> Result<Statistics, Error> {
        let endpoint = self.endpoints.enabled(id)?;
        let source = if peer == PeerId::ANY { None } else { Some(self.peers.get(peer)?.source()) };
        let is_chosen = |peer: PeerId| {
            source
                .is_none_or(|source| self.peers.get(peer).is_ok_and(|peer| peer.source() == source))
        };
        let mut meter = if source.is_none() { endpoint.past } else { Meter::ZERO };
        let (mut connections, mut retransmissions) = (0, 0);
        for (link, connection) in self.connections.iter() {
            // One that is gone has been added to `past`.
            if connection.endpoint == id
                && !matches!(connection.phase(), Phase::Gone)
                && is_chosen(connection.source)
            {
                meter.absorb(&connection.meter);
                connections += u32::from(connection.is_live());
                if connection.is_open() {
                    retransmissions += transport.retransmissions(LinkId(link));
                }
            }
        }
        let depths = self.depths(id, endpoint, is_chosen);
        Ok(Statistics { connections, retransmissions, depths, ..meter.read() })
    }

    fn depths(
        &self,
        id: EndpointId,
        endpoint: &Endpoint,
        is_chosen: impl Fn(PeerId) -> bool,
    ) -> Depths {
        let mut depths = Depths::default();
        for (stage, pending) in self.unfinished() {
            let depth = match stage {
                _ if pending.endpoint != id || !is_chosen(pending.peer) => continue,
                None => &mut depths.unexpected,
                Some(Stage::Message | Stage::Access) => &mut depths.queued,
                Some(Stage::Fresh | Stage::Passed) => &mut depths.posted,
                Some(Stage::Deferred | Stage::Due) => &mut depths.deferred,
                _ => &mut depths.under_way,
            };
            *depth += 1;
        }
        let queues = [endpoint.send_queue, endpoint.receive_queue];
        for &queue in &queues[usize::from(queues[0] == queues[1])..] {
            let finished = self.ops.queues.unread(queue).iter(&self.ops.requests);
            depths.unread +=
                finished.filter(|&op| is_chosen(self.ops.requests[op].peer)).count() as u32;
        }
        depths
    }
}
