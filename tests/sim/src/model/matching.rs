//! Messages arrive whole, once and in order, and the oldest receive that fits takes each.
//!
//! No two messages of a run have the same envelope, so a completion says which one it is.

use selvedge_core::{Completion, Effect, Error, Flags};

use super::{Envelope, Filter, Model, Op, Peer, Taken, What};
use crate::buffers::{payload, untouched};

impl Filter {
    fn fits(&self, envelope: &Envelope) -> bool {
        match (self.tag, envelope.tag) {
            (Some((tag, ignore)), Some(theirs)) => (tag ^ theirs) & !ignore == 0,
            (mine, theirs) => mine.is_none() && theirs.is_none(),
        }
    }
}

impl Model<'_> {
    /// The send whose message has this envelope.
    pub fn sender_of(&self, envelope: &Envelope) -> Option<usize> {
        self.ops.iter().position(|op| matches!(&op.what, What::Send(sent) if sent == envelope))
    }

    /// Checks that a message which a search found was sent from `source` to the queue of `life`
    /// and fits the search, and returns its send.
    pub fn identify(
        &self,
        (process, life): (usize, Option<usize>),
        (filter, named): (&Filter, Option<Peer>),
        envelope: &Envelope,
        source: Option<Peer>,
    ) -> usize {
        let send = self.sender_of(envelope).unwrap_or_else(|| panic!("nobody sent {envelope:?}"));
        let op = &self.ops[send];
        let (Some(from), Some(to)) = (op.life, op.peer) else { unreachable!("a send has both") };
        let is_it = |peer: Peer, life: usize| {
            peer.place == self.lives[life].place && peer.life.is_none_or(|named| named == life)
        };
        let arrived = (0..self.lives.len()).any(|at| {
            self.lives[at].process == process
                && is_it(to, at)
                && (self.shared_receives || life == Some(at))
        });
        assert!(arrived, "the message of op {send} reached another endpoint");
        assert!(
            source.is_none_or(|source| is_it(source, from)),
            "op {send} is not from {source:?}"
        );
        // An entry that turns out to be a well-known peer shares its messages, of earlier lives too.
        let named = named.map(|peer| Peer {
            life: peer.life.filter(|_| !self.is_aliased(process, peer.place)),
            ..peer
        });
        assert!(named.is_none_or(|named| is_it(named, from)), "op {send} is not from {named:?}");
        assert!(filter.fits(envelope), "op {send} does not fit {filter:?}");
        assert!(op.taken.is_none(), "the message of op {send} came twice");
        send
    }

    /// Records that a receive or a claim has the message of `send`.
    pub fn take(&mut self, send: usize, by: usize, offset: usize) {
        trace!("    op {by} has the message of op {send}");
        self.ops[send].taken = Some(Taken { by, at: self.stamp(), offset });
        self.tally.messages_received += 1;
        self.check_writes_before(send);
    }

    pub(super) fn receive(&mut self, number: usize, completion: &Completion, source: Option<Peer>) {
        let &Completion { status, len, cut_off, offset, flags, tag, data, .. } = completion;
        if !matches!(status, Ok(()) | Err(Error::Truncated)) {
            return;
        }
        let envelope = Envelope {
            tag: flags.contains(Flags::TAGGED).then_some(tag),
            data: flags.contains(Flags::DATA).then_some(data),
            len: len + cut_off as usize,
        };
        let op = &self.ops[number];
        let send = match &op.what {
            What::Receive(filter) => {
                let send =
                    self.identify((op.process, op.life), (filter, op.peer), &envelope, source);
                self.take(send, number, offset);
                send
            }
            &What::Claimed(send) => {
                assert_eq!(
                    self.sender_of(&envelope),
                    Some(send),
                    "op {number} has another message"
                );
                send
            }
            what => unreachable!("{what:?}"),
        };
        let op = &self.ops[number];
        let bytes = op.buffers.read();
        assert_eq!(len, envelope.len.min(bytes.len() - offset), "op {number}");
        assert_eq!(status.is_err(), len < envelope.len, "op {number}");
        assert!(bytes[offset..][..len] == *payload(send, len), "op {number} has wrong bytes");
        assert!(op.has(Flags::MULTI) || untouched(&bytes[len..]), "op {number} has extra bytes");
    }

    pub(super) fn review_matches(&self) {
        let sends = self.ops.iter().enumerate().filter(|(_, op)| matches!(op.what, What::Send(_)));
        for (number, send) in sends.clone() {
            let Some(taken) = send.taken else {
                assert!(self.may_be_lost(send), "the message of op {number} was lost");
                continue;
            };
            let stopped = send.effect == Some(Effect::None);
            assert!(!stopped, "op {number} had no effect, and yet was received");
            let taker = &self.ops[taken.by];
            if let Some((at, Some(Ok(())))) = send.ended.filter(|_| send.has(Flags::MATCHED)) {
                assert!(taker.posted < at, "op {number} completed before it was matched");
            }
            for (later, other) in sends.clone() {
                let Some(theirs) = other.taken.filter(|_| self.arrives_before(send, other)) else {
                    continue;
                };
                let rival = &self.ops[theirs.by];
                let overtaken = match theirs.by == taken.by {
                    true => theirs.offset < taken.offset,
                    false => self.had_first_pick(rival, taker, send),
                };
                assert!(!overtaken, "the message of op {later} overtook that of op {number}");
            }
            for (older, rival) in self.ops.iter().enumerate() {
                let waited = rival.status() == Some(Err(Error::Cancelled))
                    && !rival.is_in_doubt()
                    && rival.cancelled > Some(taken.at);
                let passed = waited && self.had_first_pick(rival, taker, send);
                assert!(!passed, "the message of op {number} passed over op {older}");
            }
        }
    }

    fn arrives_before(&self, first: &Op<'_>, second: &Op<'_>) -> bool {
        let (Some(to), Some(other)) = (first.peer, second.peer) else { return false };
        let delivered = first.has(Flags::DELIVERED)
            && matches!(first.ended, Some((at, Some(Ok(())))) if at < second.posted);
        // A name that is resolved late gathers messages that its receives could not see before.
        let across = delivered && to.place == other.place && self.aliases.is_empty();
        (across || (first.shares_stream(second) && first.precedes(second)))
            && !self.may_fail(first.process, to)
    }

    /// Whether `rival` was certainly offered the message of `send` before `taker` was.
    fn had_first_pick(&self, rival: &Op<'_>, taker: &Op<'_>, send: &Op<'_>) -> bool {
        let (What::Receive(filter), What::Send(envelope)) = (&rival.what, &send.what) else {
            return false;
        };
        let accepts = |named: Peer| {
            let Some(from) = send.life else { return false };
            let resolved = rival.life.is_some()
                && self.rested.is_some_and(|at| at < taker.posted)
                && rival.started < self.rested;
            named.place == self.lives[from].place
                && named.life.is_none_or(|life| life == from)
                && !self.is_troubled(rival.process, named.place)
                && (!self.is_aliased(rival.process, named.place)
                    || (resolved && !self.has_restarted(named.place)))
        };
        rival.process == taker.process
            && (self.shared_receives || rival.life == taker.life)
            && rival.precedes(taker)
            && filter.fits(envelope)
            && rival.peer.is_none_or(accepts)
    }

    /// Whether `receive` may have matched the message of `send`, and may then have been stopped.
    pub(super) fn may_abandon(&self, receive: &Op<'_>, send: &Op<'_>) -> bool {
        let (Some(to), What::Send(envelope)) = (send.peer, &send.what) else { return false };
        let fits = match &receive.what {
            What::Receive(filter) => filter.fits(envelope),
            &What::Claimed(claimed) => std::ptr::eq(&self.ops[claimed], send),
            _ => false,
        };
        let is_late = receive.deadline.is_some_and(|deadline| deadline <= self.now);
        let is_stopped = receive.has(Flags::ABORTABLE)
            && (receive.cancelled.is_some() || is_late)
            && (receive.effect.is_none() || receive.is_in_doubt());
        let is_closed = receive.life.is_some_and(|life| self.lives[life].ended);
        fits && (is_stopped || is_closed)
            && self.hosts[receive.process] == to.place / crate::net::PLACES
    }

    fn may_be_lost(&self, send: &Op<'_>) -> bool {
        let (Some(from), Some(to), What::Send(envelope)) = (send.life, send.peer, &send.what)
        else {
            return false;
        };
        let safe = send.has(Flags::ARRIVED | Flags::DELIVERED | Flags::MATCHED);
        // These say nothing of the message that they took.
        let swallows = |op: &Op<'_>| {
            let reports = |life: usize| {
                op.life.is_none_or(|own| own == life) && self.lives[life].process == op.process
            };
            let quiet = (0..self.lives.len()).any(|life| self.lives[life].quiet && reports(life));
            let unseen =
                op.has(Flags::SILENT) || op.status().is_none() || (quiet && op.has(Flags::MULTI));
            matches!(&op.what, What::Receive(filter) if unseen && filter.fits(envelope))
                && self.hosts[op.process] == to.place / crate::net::PLACES
        };
        send.status() != Some(Ok(()))
            || self.may_fail(send.process, to)
            || (self.lives[from].ended && !(safe && send.reported))
            || self.ops.iter().any(|op| swallows(op) || self.may_abandon(op, send))
    }
}
