//! A message that is whole in one frame: the first step of sending and of arriving.
//!
//! Most messages need no other step, so these are inlined. Each returns `None`, having changed
//! nothing, for a message that needs the steps of `initiator` or `receiver`.

use crate::completion::{Completion, Sink};
use crate::connection::{Connection, Connections, Flow};
use crate::credit::{Credit, STASH_BYTES, chunks_for};
use crate::handle::PeerId;
use crate::matching::{Door, Matcher, Message};
use crate::memory::{ShortSpan, Span};
use crate::operation::{CATALOGED, Operations};
use crate::request::{Request, Stage};
use crate::statistics::Class;
use crate::transport::{Body, Carry, Header, LinkId, Outgoing};
use crate::wire::{Envelope, ProtocolError};
use crate::work::{Flags, Kind};

/// Sends a message whole, if the link has the credit and the room. Its length must be below the
/// connection's limit.
#[inline(always)]
pub(crate) fn send(
    connection: &mut Connection,
    link: u32,
    transport: &mut impl Carry,
    request: &Request,
    buffer: Span,
) -> Option<()> {
    let (&Request { flags, tag, data, .. }, len) = (request, buffer.len() as u64);
    let header = Envelope { flags, id: 0, tag, data }.whole();
    // Nobody reads a completion of a silent send, so nobody would flush it.
    let may_hold = !flags.contains(Flags::SILENT);
    let is_sent = connection.wallet.has(Credit::Envelopes, 1)
        && connection.wallet.has(Credit::Chunks, chunks_for(len))
        && transport
            .send(LinkId(link), &Outgoing { header, prefix: &[], spans: &[buffer], may_hold });
    is_sent.then_some(())?;
    pay(connection, Class::Eager, len);
    Some(())
}

/// Pays for a message whose first frame has left.
#[inline(always)]
pub(super) fn pay(connection: &mut Connection, class: Class, len: u64) {
    connection.wallet.pay(Credit::Envelopes, 1);
    if matches!(class, Class::Eager) && len > STASH_BYTES as u64 {
        connection.wallet.pay(Credit::Chunks, chunks_for(len));
    }
    connection.meter.outgoing(class, len);
}

/// Turns a receive's line into that of its completion.
#[inline(always)]
pub(crate) fn address(receive: &mut Request, flags: Flags, tag: u64, data: u64, source: PeerId) {
    let flags = receive.flags | flags & (Flags::TAGGED | Flags::DATA);
    (receive.flags, receive.tag, receive.data, receive.peer) = (flags, tag, data, source);
}

/// The messages of one open link that have the same flags, as they come.
pub(crate) struct Arrivals<'a, 's> {
    link: u32,
    flags: Flags,
    source: PeerId,
    pub(super) connection: &'a mut Connection,
    flow: &'a mut Flow<'s>,
    pub(super) ops: &'a mut Operations<'s>,
    pub(super) door: Door<'a, 's>,
}

impl<'a, 's> Arrivals<'a, 's> {
    #[inline(always)]
    pub(crate) fn new(
        link: u32,
        flags: Flags,
        connections: &'a mut Connections<'s>,
        ops: &'a mut Operations<'s>,
        matcher: &'a mut Matcher<'s>,
    ) -> Option<Self> {
        let (connection, flow) = connections.with_flow(link);
        if !connection.is_open() {
            return None;
        }
        let door = matcher.door(connection.inbox | u16::from(flags.contains(Flags::TAGGED)));
        Some(Self { link, flags, source: connection.source, connection, flow, ops, door })
    }

    /// How many tiny messages may come before their sender needs a new grant.
    #[inline(always)]
    pub(crate) fn plenty(&self) -> u32 {
        self.connection.grants().plenty()
    }

    #[inline(always)]
    pub(crate) fn has_receives(&self) -> bool {
        self.door.has_receives()
    }

    /// Hands a whole message that asks for no answer to `sink`, if the oldest receive takes it, is
    /// plain, and reports to the empty `queue`. There must be [`plenty`](Self::plenty).
    #[inline(always)]
    pub(crate) fn deliver(
        &mut self,
        Header([_, tag, data]): Header,
        body: Body,
        queue: u16,
        sink: &mut impl Sink,
    ) -> Option<()> {
        let (len, peer) = (body.span.len(), self.source);
        self.connection.grants().has_chunks_to_spare(len as u64).then_some(())?;
        let mut room = Span::EMPTY;
        let (op, receive) = self.door.pop_receive(
            &mut self.ops.requests,
            tag,
            peer,
            #[inline(always)]
            |it| it.queue == queue && room_in(it, len).map(|it| room = it.into()).is_some(),
        )?;
        let (flags, kind) = (receive.flags | self.flags, Kind::Receive);
        let completion =
            Completion { kind, flags, len, tag, data, peer, ..Completion::of(receive, op) };
        self.connection.admit(Class::Eager, len as u64);
        body.copy_to(room);
        sink.take(&completion);
        Some(())
    }

    /// Takes such a message in any other case where its receive is plain, or where it has none and
    /// is tiny.
    #[inline(always)]
    pub(crate) fn enqueue(&mut self, Header([_, tag, data]): Header, body: Body) -> Option<()> {
        let (len, requests) = (body.span.len(), &mut self.ops.requests);
        self.connection.grants().has_chunks_to_spare(len as u64).then_some(())?;
        if let Some(index) = self.door.find_receive(requests, tag, self.source) {
            let room = room_in(&requests[index], len)?;
            self.door.unpost(requests, index);
            let receive = &mut requests[index];
            address(receive, self.flags, tag, data, self.source);
            receive.set_plain(room);
            receive.stage = Stage::Finished;
            self.ops.queues.finished(receive.queue).push(requests, index);
            self.connection.admit(Class::Eager, len as u64);
            body.copy_to(room.into());
        } else {
            (len <= STASH_BYTES).then_some(())?;
            self.door.keep_tiny(self.message(tag, data), body.span)?;
            self.connection.admit(Class::Eager, len as u64);
            self.hold(0);
        }
        Some(())
    }

    /// Makes sure that the sender can pay for a message, and that a grant follows if it needs one.
    pub(crate) fn prepare(&mut self, eager_len: u64) -> Result<(), ProtocolError> {
        let grants = self.connection.grants();
        if !grants.can_spend(eager_len) {
            return Err(ProtocolError::Overspent);
        }
        if grants.plenty() == 0 || !grants.has_chunks_to_spare(eager_len) {
            self.flow.schedule(self.connection, self.link);
        }
        Ok(())
    }

    /// Notes that a message has been kept as unexpected, with this many chunks.
    #[inline(always)]
    pub(super) fn hold(&mut self, chunks: u32) {
        self.connection.hold(Credit::Envelopes, 1);
        self.connection.hold(Credit::Chunks, chunks);
        self.connection.meter.kept_unexpected();
    }

    #[inline(always)]
    pub(super) fn message(&self, tag: u64, data: u64) -> Message {
        let mut message = Message::new(self.flags);
        (message.link, message.endpoint) = (self.link, self.connection.endpoint.index() as u16);
        (message.tag, message.data, message.source) = (tag, data, self.source);
        message
    }
}

/// The first `len` bytes of a receive's buffer, if it takes them with nothing else to do.
#[inline(always)]
fn room_in(receive: &Request, len: usize) -> Option<ShortSpan> {
    receive.plain().filter(|_| !{ receive.flags }.contains(CATALOGED))?.first(len)
}
