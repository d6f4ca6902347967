//! Joining a message to a receive, whichever of the two came first.

use super::disposal::Disposal;
use super::eager::{self, Arrivals};
use super::landing;
use super::posted::Receives;
use crate::connection::Connections;
use crate::credit::{Credit, STASH_BYTES};
use crate::error::Error;
use crate::handle::PeerId;
use crate::hint::TAKES_BACK;
use crate::matching::{Filter, Message, Rest, Stored};
use crate::memory::Span;
use crate::operation::Operations;
use crate::peer::Peers;
use crate::request::{Payer, Request, Stage};
use crate::statistics::Class;
use crate::storage::{List, NONE};
use crate::transport::{Body, Transport};
use crate::wire::{Envelope, Packet, Payload, ProtocolError};
use crate::work::{Effect, Flags, Kind};

/// Both queues, with the links and the peers that their messages came from.
pub(crate) struct Receiver<'a, 's> {
    pub(crate) receives: Receives<'a, 's>,
    pub(crate) connections: &'a mut Connections<'s>,
    pub(crate) peers: &'a mut Peers<'s>,
    pub(crate) transport: &'a mut dyn Transport,
}

impl<'s> Receiver<'_, 's> {
    fn disposal(&mut self) -> Disposal<'_, 's> {
        Disposal {
            matcher: self.receives.matcher,
            connections: self.connections,
            peers: self.peers,
        }
    }
}

/// Messages that come.
impl Receiver<'_, '_> {
    pub(crate) fn on_message(
        &mut self,
        link: u32,
        envelope: &Envelope,
        payload: Payload,
        body: Body,
    ) -> Result<(), ProtocolError> {
        let connection = &self.connections[link];
        let (total, stored) = match payload {
            Payload::Whole if body.span.len() <= STASH_BYTES => {
                (body.span.len() as u64, Stored::Stash([0; STASH_BYTES]))
            }
            Payload::Whole => (body.span.len() as u64, Stored::Chunks(List::EMPTY)),
            Payload::Parts(len) if len > STASH_BYTES as u64 && !connection.is_landing() => {
                (len, Stored::Chunks(List::EMPTY))
            }
            Payload::Parts(_) => return Err(ProtocolError::OutOfTurn),
            Payload::Held(len, loan) => (len, Stored::AtSender(loan)),
        };
        let is_held = matches!(payload, Payload::Held(..));
        let is_answered = is_held || envelope.flags.intersects(Flags::DELIVERED | Flags::MATCHED);
        let mut rest = Rest {
            total,
            done: 0,
            sender: is_answered.then_some(envelope.id),
            status: Ok(()),
            stored,
        };
        let Receives { ops, matcher, .. } = &mut self.receives;
        let arrivals = Arrivals::new(link, envelope.flags, self.connections, ops, matcher);
        let mut arrivals = arrivals.ok_or(ProtocolError::OutOfTurn)?;
        arrivals.prepare(if is_held { 0 } else { total })?;
        arrivals.connection.admit(Class::of_message(is_held), total);
        let message @ Message { tag, source, .. } = arrivals.message(envelope.tag, envelope.data);
        let Some(receive) = arrivals.door.find_receive(&mut arrivals.ops.requests, tag, source)
        else {
            let kept = arrivals.door.keep(message, rest).ok_or(ProtocolError::Overspent)?;
            arrivals.hold(rest.chunks());
            match payload {
                Payload::Whole => self.store(link, kept, body.span, 0)?,
                Payload::Parts(_) => arrivals.connection.landing_message = kept,
                Payload::Held(..) => arrivals.connection.count_held(total, 1),
            }
            return Ok(());
        };
        let receive = self.join(receive, &message, &rest).ok_or(ProtocolError::Overspent)?;
        if payload == Payload::Whole {
            let Operations { requests, lists, .. } = self.receives.ops;
            lists.scatter(&requests.open(receive).1.buffers, 0, body);
            rest.done = total;
        }
        self.go_on(receive, link, &rest);
        Ok(())
    }

    /// Keeps more of an unexpected message's bytes. `later` more have been announced.
    pub(crate) fn store(
        &mut self,
        link: u32,
        message: u32,
        bytes: Span,
        later: usize,
    ) -> Result<(), ProtocolError> {
        let messages = &mut self.receives.matcher.messages;
        let Rest { total, done, .. } = messages.rest(message);
        if (bytes.len() as u64).saturating_add(later as u64) > total - done {
            return Err(ProtocolError::WrongLength);
        }
        messages.store(message, bytes).ok_or(ProtocolError::Overspent)?;
        let awaits_match = messages.lines()[message].flags().contains(Flags::MATCHED);
        if let Some(rest) = messages.rest_mut(message).filter(|rest| rest.is_whole()) {
            let mut link = self.connections.link(link, self.transport);
            link.connection.end_landing(message);
            // Being stored is all that the "delivered" level waits for.
            if let Some(sender) = rest.sender.take_if(|_| !awaits_match) {
                link.answer(Packet::done(sender, Ok(())), Credit::Envelopes);
            }
        }
        Ok(())
    }

    /// Drops the unexpected message of the send `sender`, if there is one.
    pub(crate) fn on_withdraw(&mut self, link: u32, sender: u32) {
        let first = self.connections[link].inbox;
        if let Some(message) = self.receives.matcher.sent_by(first, link, sender) {
            self.refuse(message, Error::Cancelled);
        }
    }

    /// Drops an unexpected message, and fails its send if that waits for an answer.
    #[inline(always)]
    pub(crate) fn refuse(&mut self, message: u32, why: Error) {
        let messages = &self.receives.matcher.messages;
        let link = messages.lines()[message].link;
        if let Some(sender) = messages.rest(message).sender.filter(|_| link != NONE) {
            let failed = Packet::done(sender, Err(why));
            self.connections.link(link, self.transport).answer(failed, Credit::Envelopes);
        }
        self.disposal().drop_message(message);
    }
}

/// Receives that come.
impl Receiver<'_, '_> {
    /// Gives a receive the unexpected messages that it accepts. True if it is left posted.
    pub(crate) fn match_or_post(&mut self, receive: u32) -> bool {
        let inbox = self.receives.inbox_of(receive);
        let Receives { ops: Operations { requests, catalog, .. }, matcher, .. } =
            &mut self.receives;
        catalog.remove(&mut requests[receive], receive);
        matcher.post(requests, inbox, receive);
        let (id, filter) = (requests.id(receive), Filter::of(&requests[receive]));
        while let Some(message) = self.receives.matcher.find_message(inbox, &filter) {
            self.take(receive, message);
            if self.receives.ops.requests.get(id.0).is_none_or(|it| it.stage != Stage::Fresh) {
                return false;
            }
        }
        true
    }

    /// Hands an unexpected message to a receive.
    pub(crate) fn take(&mut self, receive: u32, index: u32) {
        let messages = &self.receives.matcher.messages;
        let (message, rest) = (messages.lines()[index], messages.rest(index));
        let Some(receive) = self.join(receive, &message, &rest) else {
            unreachable!("its envelope has reserved a slot")
        };
        let Receives { ops: Operations { requests, lists, .. }, matcher, .. } = &mut self.receives;
        let buffers = &requests.open(receive).1.buffers;
        matcher.remove(index, &mut |at, bytes| lists.scatter(buffers, at, Body::plain(bytes)));
        self.go_on(receive, message.link, &rest);
        self.disposal().let_go(index, &message, &rest);
    }

    /// Throws an unexpected message away. Its sender sees it as received.
    pub(crate) fn discard(&mut self, message: u32) {
        // A receive with no buffer, and no queue to report to.
        let Ok(receive) = self.receives.ops.requests.insert(Kind::Receive, Payer::Envelope) else {
            unreachable!("its envelope has reserved a slot")
        };
        self.take(receive, message);
    }

    /// Gives a message to a receive, and returns the request that takes its payload: the receive
    /// itself, or a piece of a multi-receive.
    fn join(&mut self, posted: u32, message: &Message, rest: &Rest) -> Option<u32> {
        let receives = &mut self.receives;
        let Request { kind, endpoint: own, .. } = receives.ops.requests[posted];
        let is_shared = receives.ops.requests.expected(posted).shared.is_some();
        let receive = match kind {
            Kind::Release => receives.carve(posted, rest.total)?,
            _ => posted,
        };
        receives.unpost(receive);
        if is_shared || kind == Kind::Release {
            let number = if is_shared { message.endpoint } else { own };
            receives.ops.report_through(receive, number, &receives.endpoints[number.into()]);
        }
        let (request, detail) = receives.ops.requests.open(receive);
        eager::address(request, message.flags(), message.tag, message.data, message.source);
        detail.effect = Effect::MayHave;
        let transfer = &mut detail.transfer;
        (transfer.link, transfer.total) = (message.link, rest.total);
        transfer.wanted = rest.total.min(receives.ops.lists.len(&detail.buffers));
        (transfer.is_answered, transfer.remote) =
            (rest.sender.is_some(), rest.sender.unwrap_or(NONE));
        let envelopes =
            u32::from(transfer.is_answered) + u32::from(detail.payer == Payer::Envelope);
        self.connections.hold(message.link, Credit::Envelopes, envelopes);
        if TAKES_BACK && request.flags.contains(Flags::ABORTABLE) {
            receives.ops.catalog.offer(&mut receives.ops.requests, receive);
        }
        Some(receive)
    }

    /// Goes on with a receive that has as much of its message as `rest` says.
    fn go_on(&mut self, receive: u32, link: u32, rest: &Rest) {
        let ops = &mut *self.receives.ops;
        let transfer = ops.requests.transfer(receive);
        if link == NONE {
            let status = rest.status.and_then(|()| landing::fill(transfer));
            return ops.finish(receive, status);
        }
        let link = &mut self.connections.link(link, self.transport);
        match rest.stored {
            Stored::AtSender(loan) => {
                transfer.set_loan(loan);
                landing::fetch(link, ops, receive);
            }
            _ if rest.is_whole() => landing::received(link, ops, receive),
            _ => {
                transfer.done = rest.done;
                link.connection.order.enter(&mut ops.requests, receive, Stage::Landing);
            }
        }
    }

    /// Renames a source in one inbox, and matches its receives again, oldest first.
    pub(crate) fn rename(&mut self, inbox: u16, from: PeerId, to: PeerId) {
        let (receives, mut renamed) = (&mut self.receives, List::EMPTY);
        while let Some(receive) = receives.matcher.receives(inbox).iter().find_map(List::first) {
            receives.unpost(receive);
            let requests = &mut receives.ops.requests;
            if requests[receive].peer == from {
                requests[receive].peer = to;
                requests.mark_aliased(receive);
            }
            renamed.push(requests, receive);
        }
        let orphans = receives.matcher.rename(inbox, from, to) as i32;
        self.peers.add_users(to, orphans);
        self.peers.add_users(from, -orphans);
        while let Some(receive) = renamed.pop(&self.receives.ops.requests) {
            self.match_or_post(receive);
        }
    }
}
