//! Messages that wait for a receive: storing them, peeking at them, and handing them over.
//!
//! Such a message holds one envelope and, unless it is an offer, the chunks for its whole length.

use super::Domain;
use super::receive::Arrival;
use crate::buffers::clamp;
use crate::completion::Kind;
use crate::credit::{CHUNK_BYTES, Credit, STASH_BYTES, chunks_for};
use crate::error::{Error, Limit, Object};
use crate::handle::{Claim, EndpointId, PeerId};
use crate::matching::{Filter, Inbox};
use crate::memory::Span;
use crate::op::{Marks, Op, Payer, Stage};
use crate::storage::{List, NONE};
use crate::transport::Transport;
use crate::wire::{Envelope, Packet, Payload};
use crate::work::Flags;

/// What to look for among unexpected messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Peek {
    /// The source, or [`PeerId::ANY`].
    pub source: PeerId,
    /// The tag and the bits of it to ignore, or `None` for an untagged message.
    pub tag: Option<(u64, u64)>,
    /// Whether to set the message aside, so that only its [`Claim`] can take it.
    pub claim: bool,
}

impl Peek {
    /// Looks for an untagged message from one peer, or from [`PeerId::ANY`], and leaves it there.
    pub const fn new(source: PeerId) -> Self {
        Self { source, tag: None, claim: false }
    }

    /// Looks for a message with this tag.
    #[must_use]
    pub fn tag(self, tag: u64) -> Self {
        Self { tag: Some((tag, self.tag.unwrap_or_default().1)), ..self }
    }

    /// Looks for a tagged message, and does not compare these bits of the tag.
    #[must_use]
    pub fn ignore(self, bits: u64) -> Self {
        Self { tag: Some((self.tag.unwrap_or_default().0, bits)), ..self }
    }

    /// Sets the message aside, so that only its [`Claim`] can take it.
    #[must_use]
    pub fn claim(self) -> Self {
        Self { claim: true, ..self }
    }
}

/// An unexpected message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Peeked {
    /// Its source.
    pub source: PeerId,
    /// Its tag.
    pub tag: u64,
    /// Its remote data.
    pub data: Option<u64>,
    /// Its length.
    pub len: u64,
    /// If it was claimed, the handle to receive or discard it by.
    pub claim: Option<Claim>,
}

impl Op {
    fn chunk_list(&self) -> List {
        List { head: self.block, tail: self.extra }
    }

    fn peeked(&self, claim: Option<Claim>) -> Peeked {
        let data = self.flags.contains(Flags::DATA).then_some(self.data);
        Peeked { source: self.peer, tag: self.tag, data, len: self.total, claim }
    }

    fn is_whole(&self) -> bool {
        !self.has(Marks::OFFER) && self.done == self.total
    }
}

impl Domain<'_> {
    /// The oldest message that a receive posted now would take.
    pub fn peek(&mut self, endpoint: EndpointId, peek: Peek) -> Result<Option<Peeked>, Error> {
        let endpoint = self.enabled_endpoint(endpoint)?;
        let inbox = endpoint.inbox | u16::from(peek.tag.is_some());
        let source = match peek.source {
            PeerId::ANY => PeerId::ANY,
            peer => {
                Some(self.peer(peer)?)
                    .filter(|peer| peer.table == endpoint.table)
                    .ok_or(Error::UnknownPeer)?
                    .source
            }
        };
        let (tag, ignore) = peek.tag.unwrap_or_default();
        let unexpected = &mut self.inboxes.at(inbox).unexpected;
        let found =
            unexpected.find(&mut self.ops, &mut self.index, inbox, &Filter { tag, ignore, source });
        Ok(found.map(|message| {
            if peek.claim {
                unexpected.claim(&mut self.ops, &mut self.index, message);
            }
            self.ops[message].peeked(peek.claim.then(|| Claim(self.ops.handle(message))))
        }))
    }

    /// The message that a peek claimed.
    #[doc(hidden)]
    pub fn peek_claimed(&self, claim: Claim) -> Result<Peeked, Error> {
        Ok(self.ops[self.claimed(claim)?].peeked(Some(claim)))
    }

    /// Puts what a peek found on an endpoint's queue, as a receive of the message's whole length
    /// or one that failed with [`Error::NoMessage`]. No counter rises.
    #[doc(hidden)]
    pub fn report_peek(
        &mut self,
        endpoint: EndpointId,
        context: u64,
        tagged: bool,
        found: Option<Peeked>,
    ) -> Result<(), Error> {
        let queue = self.enabled_endpoint(endpoint)?.receive_queue;
        let mut op = Op { context, queue, ..Op::new(Kind::Receive, Payer::Receives) };
        op.flags.set(Flags::TAGGED, tagged);
        if let Some(Peeked { source, tag, data, len, .. }) = found {
            op.flags.set(Flags::DATA, data.is_some());
            (op.peer, op.tag, op.data, op.done) = (source, tag, data.unwrap_or(0), len);
        }
        let has_room = self.room[Payer::Receives as usize] > 0;
        let op = has_room.then(|| self.ops.insert(op)).flatten();
        let op = op.ok_or(Error::TryAgain(Limit::Receives))?;
        self.room[Payer::Receives as usize] -= 1;
        self.finish(op, found.map(drop).ok_or(Error::NoMessage));
        Ok(())
    }

    /// Throws a claimed message away. Its sender sees it as received.
    pub fn discard(&mut self, transport: &mut impl Transport, claim: Claim) -> Result<(), Error> {
        let message = self.claimed(claim)?;
        self.take(transport, NONE, message);
        transport.flush();
        Ok(())
    }

    pub(super) fn claimed(&self, claim: Claim) -> Result<u32, Error> {
        let message = self.ops.get(claim.0).filter(|op| op.stage == Stage::Claimed);
        message.map(|_| claim.index()).ok_or(Error::StaleHandle(Object::Claim))
    }

    pub(super) fn keep_message(
        &mut self,
        arrival: &Arrival,
        inbox: u16,
        payload: Payload,
    ) -> Option<u32> {
        let Arrival {
            envelope: Envelope { flags, id, tag, data },
            link,
            endpoint,
            source,
            total,
            owed,
        } = *arrival;
        let offered = matches!(payload, Payload::Offered(..));
        let mut op = Op {
            flags,
            tag,
            data,
            total,
            link,
            endpoint,
            inbox,
            ..Op::new(Kind::Send, Payer::Envelope)
        };
        (op.peer, op.remote) = (source, id);
        op.marks.set(Marks::OWES, owed);
        op.marks.set(Marks::OFFER, offered);
        let message = self.ops.insert(op)?;
        self.connections[link].meter.kept_unexpected();
        self.hold(link, Credit::Envelopes, 1);
        self.hold(link, Credit::Chunks, if offered { 0 } else { chunks_for(total) });
        self.inboxes.at(inbox).unexpected.push(&mut self.ops, message);
        Some(message)
    }

    /// Appends bytes to a message's stored payload. False if no chunk was left.
    pub(super) fn store(&mut self, message: u32, mut bytes: Span) -> bool {
        let op = &mut self.ops[message];
        if op.total <= STASH_BYTES as u64 {
            let bits = bytes.bits();
            (op.stash, op.done) = ([bits as u64, (bits >> 64) as u64], op.total);
            return true;
        }
        while !bytes.is_empty() {
            let used = op.done as usize % CHUNK_BYTES;
            if used == 0 {
                let Some(chunk) = self.chunks.take() else { return false };
                let mut list = op.chunk_list();
                list.push(&mut self.chunks.slots, chunk);
                (op.block, op.extra) = (list.head, list.tail);
            }
            let copied = self.chunks.span(op.extra).skip(used).copy_from(bytes);
            bytes = bytes.skip(copied);
            op.done += copied as u64;
        }
        true
    }

    /// The whole payload is stored, which is all that the "delivered" level waits for.
    pub(super) fn stored(&mut self, transport: &mut impl Transport, message: u32) {
        let Op { link, remote, marks, flags, .. } = self.ops[message];
        if marks.contains(Marks::OWES) && !flags.contains(Flags::MATCHED) {
            self.ops[message].marks -= Marks::OWES;
            self.answer(
                transport,
                link,
                Packet::Done { id: remote, outcome: Ok(()), value: 0 },
                Credit::Envelopes,
            );
        }
    }

    /// Hands a message to `receive`, or throws it away if that is `NONE`.
    pub(super) fn take(&mut self, transport: &mut impl Transport, mut receive: u32, index: u32) {
        let message = self.ops[index];
        let Op { flags, tag, data, link, endpoint, total, .. } = message;
        let envelope = Envelope { flags, id: message.remote, tag, data };
        let arrival = Arrival {
            envelope,
            link,
            endpoint,
            source: message.peer,
            total,
            owed: message.has(Marks::OWES),
        };
        // Its slot goes first, so that whatever its envelope pays for next is sure of one.
        self.inboxes.at(message.inbox).unexpected.remove(&mut self.ops, &mut self.index, index);
        self.ops.release(index);
        if receive == NONE {
            // A receive with no buffer and no queue to report to.
            receive = self.ops.insert(Op::new(Kind::Receive, Payer::Envelope)).unwrap_or(NONE);
            self.hold(link, Credit::Envelopes, 1);
        }
        let Some(op) = self.join(receive, &arrival) else {
            unreachable!("a slot was just released")
        };
        self.copy_stored(&message, op);
        if message.status.is_err() {
            self.finish(op, message.status);
        } else if message.has(Marks::OFFER) {
            self.ops[op].keep_loan(message.loan());
            self.fetch_payload(transport, op);
        } else if message.is_whole() {
            self.received(transport, op);
        } else {
            (self.ops[op].done, self.connections[link].landing) = (message.done, op);
        }
        self.release_message(&message);
    }

    fn copy_stored(&self, message: &Op, receive: u32) {
        let (first, list) = (self.ops[receive].span, self.ops[receive].list());
        if message.total <= STASH_BYTES as u64 {
            let bytes = message.stash.map(u64::to_le_bytes);
            return self.lists.write(
                first,
                list,
                0,
                &bytes.as_flattened()[..message.done as usize],
            );
        }
        let mut at = 0;
        for chunk in message.chunk_list().iter(&self.chunks.slots) {
            let mut bytes = self.chunks.span(chunk).take(clamp(message.done - at));
            while !bytes.is_empty() {
                let copied @ 1.. = self.lists.piece(first, list, at).copy_from(bytes) else {
                    return;
                };
                (at, bytes) = (at + copied as u64, bytes.skip(copied));
            }
        }
    }

    fn release_message(&mut self, message: &Op) {
        let mut list = message.chunk_list();
        while let Some(chunk) = list.pop(&self.chunks.slots) {
            self.chunks.release(chunk);
        }
        if !message.has(Marks::OFFER) && message.total > STASH_BYTES as u64 {
            self.release(message.link, Credit::Chunks, chunks_for(message.total));
        }
        self.release(message.link, Credit::Envelopes, 1);
    }

    /// Forgets a message without a word to its sender.
    pub(super) fn drop_message(&mut self, index: u32) {
        let message = self.ops[index];
        let landing = &mut self.connections[message.link].landing;
        if *landing == index {
            *landing = NONE;
        }
        self.inboxes.at(message.inbox).unexpected.remove(&mut self.ops, &mut self.index, index);
        self.ops.release(index);
        self.release_message(&message);
    }

    pub(super) fn drop_messages_from(&mut self, source: PeerId) {
        self.for_each_queued(
            None,
            |inbox| inbox.unexpected.lists(),
            |this, message| {
                let Op { peer, link, .. } = this.ops[message];
                if peer == source && !this.connections[link].is_live() {
                    this.drop_message(message);
                }
            },
        );
    }

    /// Drops the messages that a lost link can no longer complete. A claimed one stays, so that
    /// its receive can report why.
    pub(super) fn drop_unfinished_messages(&mut self, link: u32, error: Error) {
        let queue = Some(self.connections[link].inbox);
        self.for_each_queued(
            queue,
            |inbox| inbox.unexpected.lists(),
            |this, index| {
                let message = &mut this.ops[index];
                match message.stage {
                    _ if message.link != link || message.is_whole() => {}
                    Stage::Claimed => message.status = Err(error),
                    _ => this.drop_message(index),
                }
            },
        );
    }

    pub(super) fn on_withdraw(&mut self, transport: &mut impl Transport, link: u32, id: u32) {
        let is_it = |&message: &u32| {
            let op = &self.ops[message];
            op.link == link && op.remote == id && op.has(Marks::OWES)
        };
        let inboxes = &self.inboxes.0[u32::from(self.connections[link].inbox / 2)].inboxes;
        // The first two lists of each inbox: a claimed message cannot be withdrawn.
        let found = (0..4).find_map(|nth| {
            inboxes[nth / 2].unexpected.lists()[nth % 2].iter(&self.ops).find(is_it)
        });
        if let Some(message) = found {
            let packet = Packet::Done { id, outcome: Err(Error::Cancelled), value: 0 };
            self.answer(transport, link, packet, Credit::Envelopes);
            self.drop_message(message);
        }
    }

    /// Visits the chosen lists of the receive queue whose inboxes start at `queue`, or of every
    /// one. The action may remove the operation that it is given.
    pub(super) fn for_each_queued<const N: usize>(
        &mut self,
        queue: Option<u16>,
        lists: impl Fn(&Inbox) -> [List; N],
        mut action: impl FnMut(&mut Self, u32),
    ) {
        let all = 0..2 * self.inboxes.0.high_water() as u16;
        for inbox in queue.map_or(all, |first| first..first + 2) {
            if self.inboxes.0.live(u32::from(inbox / 2)).is_none() {
                continue;
            }
            for list in lists(self.inboxes.at(inbox)) {
                let mut next = list.first();
                while let Some(op) = next {
                    next = self.ops.after(op);
                    action(self, op);
                }
            }
        }
    }
}
