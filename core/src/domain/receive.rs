//! Joining a message to a receive, whichever of the two came first.

use super::Domain;
use crate::buffers::clamp;
use crate::completion::Kind;
use crate::credit::{Credit, STASH_BYTES, chunks_for};
use crate::error::Error;
use crate::handle::{Claim, PeerId};
use crate::matching::Filter;
use crate::memory::Span;
use crate::op::{Marks, NO_OBJECT, Op, Payer, Stage};
use crate::statistics::Protocol;
use crate::storage::NONE;
use crate::transport::Transport;
use crate::wire::{Envelope, Nonsense, Packet, Payload};
use crate::work::Flags;

/// A message at the moment of its match.
#[derive(Clone, Copy)]
pub(super) struct Arrival {
    pub(super) envelope: Envelope,
    pub(super) link: u32,
    pub(super) endpoint: u16,
    pub(super) source: PeerId,
    pub(super) total: u64,
    /// Whether its sender still waits for an answer.
    pub(super) owed: bool,
}

impl Domain<'_> {
    pub(super) fn on_message(
        &mut self,
        transport: &mut impl Transport,
        link: u32,
        envelope: Envelope,
        payload: Payload,
        body: Span,
    ) -> Result<(), Nonsense> {
        let connection = &self.connections[link];
        let (total, offered) = match payload {
            Payload::Whole => (body.len() as u64, false),
            Payload::Parts(len) if len > STASH_BYTES as u64 && connection.landing == NONE => {
                (len, false)
            }
            Payload::Parts(_) => return Err(Nonsense("parts began out of turn")),
            Payload::Offered(len, _) => (len, true),
        };
        let (source, endpoint) = (connection.source, connection.endpoint.index() as u16);
        let inbox = connection.inbox | u16::from(envelope.flags.contains(Flags::TAGGED));
        self.spend(link, Credit::Envelopes, 1)?;
        self.spend(link, Credit::Chunks, if offered { 0 } else { chunks_for(total) })?;
        self.connections[link].meter.incoming(Protocol::of_message(offered), 1, total);
        let owed = offered || envelope.flags.intersects(Flags::DELIVERED | Flags::MATCHED);
        let arrival = Arrival { envelope, link, endpoint, source, total, owed };
        let posted = &mut self.inboxes.at(inbox).posted;
        let op = match posted.find(&mut self.ops, &mut self.index, inbox, envelope.tag, source) {
            Some(receive) => self.join(receive, &arrival),
            None => self.keep_message(&arrival, inbox, payload),
        };
        let op = op.ok_or(Nonsense("no slot is left for its message"))?;
        match payload {
            Payload::Whole => self.land(transport, op, total, body, 0)?,
            Payload::Parts(_) => self.connections[link].landing = op,
            Payload::Offered(_, loan) => {
                self.ops[op].keep_loan(loan);
                if !self.ops[op].is_unexpected() {
                    self.fetch_payload(transport, op);
                }
            }
        }
        Ok(())
    }

    pub(super) fn start_receive(
        &mut self,
        transport: &mut impl Transport,
        index: u32,
    ) -> Result<(), Error> {
        let Op { peer, endpoint, marks, stash, .. } = self.ops[index];
        if marks.contains(Marks::CLAIM) {
            let message = self.claimed(Claim::from_bits(stash[0]))?;
            self.take(transport, index, message);
        } else if peer == PeerId::ANY {
            self.match_or_post(transport, index);
        } else {
            let (source, id) = (self.peer(peer)?.source, self.ops.handle(index));
            self.ops[index].peer = source;
            self.ops[index].marks.set(Marks::ALIASED, source != peer);
            // Waiting for a peer is a use of it: only a connection can tell that it is gone.
            if self.match_or_post(transport, index)
                && endpoint != NO_OBJECT
                && let Err(error) = self.link_to(transport, endpoint, peer)
                // A failed dial has already ended the receives that name its peer.
                && self.ops.get(id).is_some_and(|receive| receive.stage == Stage::Fresh)
            {
                return Err(error);
            }
        }
        Ok(())
    }

    /// Gives a receive the unexpected messages that it accepts. True if it is left posted.
    #[inline(never)]
    pub(super) fn match_or_post(&mut self, transport: &mut impl Transport, receive: u32) -> bool {
        let (inbox, filter) = (self.ops[receive].inbox, Filter::of(&self.ops[receive]));
        self.inboxes.at(inbox).posted.push(&mut self.ops, receive);
        let id = self.ops.handle(receive);
        loop {
            let unexpected = &mut self.inboxes.at(inbox).unexpected;
            let Some(message) = unexpected.find(&mut self.ops, &mut self.index, inbox, &filter)
            else {
                return true;
            };
            self.take(transport, receive, message);
            if self.ops.get(id).is_none_or(|receive| receive.stage != Stage::Fresh) {
                return false;
            }
        }
    }

    /// Gives a message to a receive, and returns the operation that takes its payload: the
    /// receive itself, or a piece of a multi-receive that the message's envelope pays for.
    pub(super) fn join(&mut self, receive: u32, arrival: &Arrival) -> Option<u32> {
        let index = match self.ops[receive].kind {
            Kind::Release => self.carve_piece(receive, arrival)?,
            _ => {
                self.unpost(receive);
                receive
            }
        };
        if self.ops[index].has(Marks::SHARED) {
            self.ops[index].marks -= Marks::SHARED;
            self.report_through(index, arrival.endpoint.into());
        }
        let op = &mut self.ops[index];
        let Envelope { flags, id, tag, data } = arrival.envelope;
        op.flags |= flags & (Flags::TAGGED | Flags::DATA);
        (op.tag, op.data, op.peer, op.link, op.remote) =
            (tag, data, arrival.source, arrival.link, id);
        (op.total, op.done) = (arrival.total, 0);
        if arrival.owed {
            op.marks |= Marks::OWES;
            self.hold(arrival.link, Credit::Envelopes, 1);
        }
        Some(index)
    }

    fn carve_piece(&mut self, whole: u32, arrival: &Arrival) -> Option<u32> {
        let parent = self.ops[whole];
        let span = parent.span.skip(clamp(parent.done)).take(clamp(arrival.total));
        let piece = self.ops.insert(Op {
            flags: parent.flags - Flags::TRACKED,
            marks: Marks::CHILD | (parent.marks & (Marks::SHARED | Marks::OWN_QUEUE)),
            queue: parent.queue,
            context: parent.context,
            span,
            address: parent.done,
            block: whole,
            ..Op::new(Kind::Receive, Payer::Envelope)
        })?;
        self.hold(arrival.link, Credit::Envelopes, 1);
        if parent.has(Marks::OWN_QUEUE) {
            self.queues[parent.queue.into()].users += 1;
        }
        if !parent.has(Marks::SHARED) {
            self.report_through(piece, parent.endpoint.into());
        }
        let op = &mut self.ops[whole];
        op.done += span.len() as u64;
        op.block = op.block.wrapping_add(1);
        if op.span.len() as u64 - op.done < op.total.max(1) {
            self.unpost(whole);
        }
        Some(piece)
    }

    /// Takes a receive off its posted queue, if it is on one.
    #[inline]
    pub(super) fn unpost(&mut self, receive: u32) {
        if let Op { stage: Stage::Fresh | Stage::Indexed | Stage::Unclassed, inbox, .. } =
            self.ops[receive]
        {
            self.inboxes.at(inbox).posted.remove(&mut self.ops, &mut self.index, receive);
        }
    }

    /// How much of its message a matched receive has room for.
    #[inline]
    pub(super) fn wanted(&self, receive: u32) -> u64 {
        let op = &self.ops[receive];
        op.total.min(self.lists.len(op.span, op.list()))
    }

    /// Gets the payload of a matched offer: by direct copy if it was lent, else as segments.
    pub(super) fn fetch_payload(&mut self, transport: &mut impl Transport, receive: u32) {
        let (Op { link, remote, marks, .. }, len) = (self.ops[receive], self.wanted(receive));
        if len == 0 {
            self.received(transport, receive);
        } else if marks.contains(Marks::LOAN) {
            self.connections[link].enter(&mut self.ops, receive, Stage::Pulling);
            self.schedule(link);
        } else {
            self.connections[link].enter(&mut self.ops, receive, Stage::Filling);
            self.answer(
                transport,
                link,
                Packet::Clear { id: remote, receiver: receive, len },
                Credit::Envelopes,
            );
        }
    }

    /// A receive has all that it has room for.
    pub(super) fn received(&mut self, transport: &mut impl Transport, receive: u32) {
        self.ops[receive].done = self.wanted(receive);
        let Op { link, remote, marks, done, total, .. } = self.ops[receive];
        self.connections[link].leave(&mut self.ops, receive);
        if marks.contains(Marks::OWES) {
            self.answer(
                transport,
                link,
                Packet::Done { id: remote, outcome: Ok(()), value: 0 },
                Credit::Envelopes,
            );
        }
        self.finish(receive, if done < total { Err(Error::Truncated) } else { Ok(()) });
    }

    /// Fails the posted receives that name `source` and have these marks: in one receive queue,
    /// or in all.
    pub(super) fn fail_receives_from(
        &mut self,
        queue: Option<u16>,
        source: PeerId,
        marks: Marks,
        error: Error,
    ) {
        self.for_each_queued(
            queue,
            |inbox| inbox.posted.lists(),
            |this, receive| {
                if this.ops[receive].peer == source && this.ops[receive].marks.contains(marks) {
                    this.stop(receive, error);
                }
            },
        );
    }
}
