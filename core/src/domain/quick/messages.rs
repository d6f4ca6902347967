//! Messages that go whole in one frame.

use super::HARMLESS;
use crate::completion::Kind;
use crate::connection::Phase;
use crate::credit::{Credit, chunks_for};
use crate::domain::Domain;
use crate::handle::{OpId, PeerId};
use crate::memory::Span;
use crate::op::{Marks, Op, Payer, Stage};
use crate::statistics::Protocol;
use crate::transport::{Frame, Header, LinkId, Outgoing, Transport};
use crate::wire::Envelope;
use crate::work::{Flags, Work};

const RECEIVE_FLAGS: Flags = HARMLESS.union(Flags::TAGGED);
const SEND_FLAGS: Flags = RECEIVE_FLAGS
    .union(Flags::DATA)
    .union(Flags::INJECT)
    .union(Flags::SILENT)
    .union(Flags::ARRIVED);

/// Out of line, so that the frame is built only when it is needed.
#[inline(never)]
fn send_whole(
    transport: &mut impl Transport,
    link: u32,
    (a, b, c): (u64, u64, u64),
    body: Span,
    may_hold: bool,
) -> bool {
    transport.send(
        LinkId(link),
        &Outgoing { header: Header([a, b, c]), prefix: &[], spans: &[body], may_hold },
    )
}

impl Op {
    /// Whether it is a receive that takes `len` bytes with nothing else to do.
    #[inline(always)]
    fn takes_plainly(&self, len: usize) -> bool {
        self.marks.is_empty()
            && !self.flags.intersects(Flags::SILENT | Flags::MULTI)
            && len <= self.span.len()
    }

    /// Turns such a receive into its completion.
    #[inline(always)]
    fn complete_with(&mut self, envelope: &Envelope, source: PeerId, len: usize) {
        self.flags |= envelope.flags;
        (self.stage, self.tag, self.data) = (Stage::Finished, envelope.tag, envelope.data);
        (self.peer, self.done) = (source, len as u64);
    }
}

impl Domain<'_> {
    #[inline(always)]
    pub(super) fn send_quickly(
        &mut self,
        transport: &mut impl Transport,
        work: &Work<'_>,
        buffer: Span,
    ) -> Option<OpId> {
        let (flags, len) = (work.flags, buffer.len());
        let link = self.peers.slots.get(work.peer.0)?.connection;
        let connection = self.connections.get_mut(link)?;
        let silent = flags.contains(Flags::SILENT);
        let chunks = chunks_for(len as u64);
        let clear = SEND_FLAGS.contains(flags)
            && connection.endpoint == work.endpoint
            && len < connection.quick_limit
            && connection.credit[Credit::Envelopes as usize] > 0
            && connection.credit[Credit::Chunks as usize] >= chunks
            && (!flags.contains(Flags::ARRIVED) || connection.traits.arrives_on_send)
            && (!flags.contains(Flags::INJECT) || len <= self.limits.inject_bytes as usize)
            && match silent {
                true => !flags.contains(Flags::TRACKED),
                false => self.room[Payer::Sends as usize] > 0 && self.ops.next_reused().is_some(),
            };
        let tag = if flags.contains(Flags::TAGGED) { work.tag } else { 0 };
        let data = if flags.contains(Flags::DATA) { work.data } else { 0 };
        let header = Envelope { flags, id: 0, tag, data }.whole();
        let [first, tag, data] = header.0;
        let sent = clear
            && (transport.send_short(LinkId(link), header, &[], buffer)
                || send_whole(transport, link, (first, tag, data), buffer, !silent));
        if !sent {
            return None;
        }
        connection.credit[Credit::Envelopes as usize] -= 1;
        connection.credit[Credit::Chunks as usize] -= chunks;
        connection.meter.outgoing(Protocol::Eager, 1, len as u64);
        if silent {
            return Some(OpId::NONE);
        }
        let queue = connection.send_queue;
        let Some((id, op)) = self.ops.reuse() else { unreachable!("a slot was at hand") };
        (op.flags, op.marks, op.kind, op.stage) =
            (flags, Marks::empty(), Kind::Send, Stage::Finished);
        (op.status, op.payer, op.queue) = (Ok(()), Payer::Sends, queue);
        (op.context, op.tag, op.data, op.peer, op.done) =
            (work.context, tag, data, work.peer, len as u64);
        self.room[Payer::Sends as usize] -= 1;
        self.queues[queue.into()].finished.push(&mut self.ops, id.index());
        Some(OpId(id))
    }

    #[inline(always)]
    pub(super) fn receive_quickly(
        &mut self,
        transport: &mut impl Transport,
        work: &Work<'_>,
        buffer: Span,
    ) -> Option<OpId> {
        let endpoint = self.endpoints.get(work.endpoint.0)?;
        let source = work.peer;
        if source != PeerId::ANY {
            let connection =
                self.connections.get_mut(self.peers.slots.get(source.0)?.connection)?;
            (connection.endpoint == work.endpoint && connection.source == source).then_some(())?;
        }
        let flags = work.flags;
        if !RECEIVE_FLAGS.contains(flags)
            || !endpoint.quick_receives
            || self.room[Payer::Receives as usize] == 0
        {
            return None;
        }
        let tagged = flags.contains(Flags::TAGGED);
        let (inbox, queue) = (endpoint.inbox | u16::from(tagged), endpoint.receive_queue);
        let (id, op) = self.ops.reuse()?;
        (op.flags, op.marks, op.kind, op.stage) =
            (flags, Marks::empty(), Kind::Receive, Stage::Fresh);
        (op.status, op.payer) = (Ok(()), Payer::Receives);
        (op.queue, op.endpoint, op.inbox) = (queue, work.endpoint.index() as u16, inbox);
        (op.tag, op.data) = if tagged { (work.tag, work.ignore) } else { (0, 0) };
        (op.context, op.peer, op.span) = (work.context, source, buffer);
        self.room[Payer::Receives as usize] -= 1;
        let queues = self.inboxes.at(inbox);
        if queues.unexpected.is_empty() {
            queues.posted.push(&mut self.ops, id.index());
        } else {
            self.match_or_post(transport, id.index());
            transport.flush();
        }
        Some(OpId(id))
    }

    /// Delivers a run of a link's short messages, each into the oldest posted receive, and returns
    /// how many. Everything about the link is looked up once for the run.
    #[inline(never)]
    pub(in crate::domain) fn deliver_run(
        &mut self,
        transport: &mut impl Transport,
        link: LinkId,
        budget: u32,
    ) -> u32 {
        let Self { connections, inboxes, ops, index, queues, .. } = self;
        let connection = &mut connections[link.0];
        let (source, first_inbox) = (connection.source, connection.inbox);
        let inboxes = &mut inboxes.0[u32::from(first_inbox >> 1)].inboxes;
        let [envelopes, bytes, _] = &mut connection.accounts;
        let most = if connection.phase == Phase::Open { envelopes.plenty().min(budget) } else { 0 };
        let mut total = 0;
        let count = transport.take_short(link, most, |header, body| {
            let envelope = Envelope::parse_plain(&header)?;
            let tagged = envelope.flags.contains(Flags::TAGGED);
            let posted = &mut inboxes[usize::from(tagged)].posted;
            let receive = posted.next_in_line(
                ops,
                index,
                first_inbox | u16::from(tagged),
                envelope.tag,
                source,
            )?;
            let (op, chunks) = (&mut ops[receive], chunks_for(body.len() as u64));
            if !op.takes_plainly(body.len()) || (chunks > 0 && bytes.plenty() == 0) {
                return None;
            }
            bytes.spend_from_plenty(chunks);
            total += body.len();
            op.complete_with(&envelope, source, body.len());
            let (buffer, queue) = (op.span, op.queue);
            posted.drop_next_in_line(ops);
            queues[queue.into()].finished.push(ops, receive);
            buffer.copy_from(body);
            Some(())
        });
        envelopes.spend_from_plenty(count);
        connection.meter.incoming(Protocol::Eager, count.into(), total as u64);
        count
    }

    /// Delivers a whole message that needs no answer into a plain posted receive.
    #[inline(always)]
    pub(in crate::domain) fn deliver_quickly(
        &mut self,
        transport: &mut impl Transport,
        frame: &Frame,
    ) -> Option<()> {
        let envelope = Envelope::parse_plain(&frame.header)?;
        let (link, len) = (frame.link.0, frame.body.len());
        let connection = &mut self.connections[link];
        let [envelopes, bytes, _] = &mut connection.accounts;
        let chunks = chunks_for(len as u64);
        if connection.phase != Phase::Open
            || frame.rest > 0
            || envelopes.plenty() == 0
            || bytes.plenty() < chunks
        {
            return None;
        }
        let inbox = connection.inbox | u16::from(envelope.flags.contains(Flags::TAGGED));
        let (source, posted) = (connection.source, &mut self.inboxes.at(inbox).posted);
        let receive = posted.find(&mut self.ops, &mut self.index, inbox, envelope.tag, source)?;
        if !self.ops[receive].takes_plainly(len) {
            return None;
        }
        envelopes.spend_from_plenty(1);
        bytes.spend_from_plenty(chunks);
        connection.meter.incoming(Protocol::Eager, 1, len as u64);
        posted.remove(&mut self.ops, &mut self.index, receive);
        let op = &mut self.ops[receive];
        op.complete_with(&envelope, source, len);
        let (buffer, queue) = (op.span, op.queue);
        self.queues[queue.into()].finished.push(&mut self.ops, receive);
        transport.copy_out(buffer, frame.body);
        Some(())
    }
}
