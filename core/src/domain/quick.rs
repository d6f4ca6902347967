//! The fast paths: one plain buffer, a connection with nothing in the way, a slot at hand.
//!
//! Each does exactly what the general path would, or declines having changed nothing. They are
//! inlined into the caller, so that options it does not use cost nothing.

use super::Domain;
use crate::completion::Kind;
use crate::connection::Phase;
use crate::credit::{Credit, chunks_for};
use crate::handle::{OpId, PeerId};
use crate::memory::Span;
use crate::op::{Marks, Payer, Stage};
use crate::transport::{Frame, LinkId, Outgoing, Transport};
use crate::wire::Envelope;
use crate::work::{Action, Flags, Work};

const RECEIVE_FLAGS: Flags = Flags::TAGGED.union(Flags::TRACKED).union(Flags::UNCOUNTED);
const SEND_FLAGS: Flags = RECEIVE_FLAGS
    .union(Flags::DATA)
    .union(Flags::INJECT)
    .union(Flags::SILENT)
    .union(Flags::ARRIVED);

impl Domain<'_> {
    #[inline(always)]
    pub(super) fn post_quickly(
        &mut self,
        transport: &mut impl Transport,
        work: &Work<'_>,
    ) -> Option<OpId> {
        let plain = work.trigger.is_none() && work.counter.is_none() && work.completions.is_none();
        // Firmware would rather have the flash.
        match (work.action, work.buffers) {
            _ if cfg!(target_os = "none") || !plain => None,
            (Action::Send, &[buffer]) => self.send_quickly(transport, work, buffer),
            (Action::Receive, &[buffer]) if work.deadline.is_none() => {
                self.receive_quickly(transport, work, buffer)
            }
            _ => None,
        }
    }

    #[inline(always)]
    fn send_quickly(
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
                false => self.room[Payer::Sends as usize] > 0 && self.ops.can_reuse(),
            };
        let tag = if flags.contains(Flags::TAGGED) { work.tag } else { 0 };
        let data = if flags.contains(Flags::DATA) { work.data } else { 0 };
        let header = Envelope { flags, id: 0, tag, data }.whole();
        let frame = Outgoing { header, prefix: &[], spans: &[buffer], may_hold: !silent };
        if !clear || !transport.send(LinkId(link), &frame) {
            return None;
        }
        connection.credit[Credit::Envelopes as usize] -= 1;
        connection.credit[Credit::Chunks as usize] -= chunks;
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
    fn receive_quickly(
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

    /// Delivers a whole message that needs no answer into a plain posted receive.
    #[inline(always)]
    pub(super) fn deliver_quickly(
        &mut self,
        transport: &mut impl Transport,
        frame: &Frame,
    ) -> Option<()> {
        let envelope =
            Envelope::parse_plain(&frame.header).filter(|_| cfg!(not(target_os = "none")))?;
        let (link, len) = (frame.link.0, frame.body.len());
        let connection = &mut self.connections[link];
        let inbox = connection.inbox | u16::from(envelope.flags.contains(Flags::TAGGED));
        let source = connection.source;
        let posted = &mut self.inboxes.at(inbox).posted;
        let receive = posted.find(&mut self.ops, &mut self.index, inbox, envelope.tag, source)?;
        let op = &self.ops[receive];
        let (buffer, chunks) = (op.span, chunks_for(len as u64));
        let [envelopes, bytes, _] = &mut connection.accounts;
        let clear = connection.phase == Phase::Open
            && frame.rest == 0
            && op.marks.is_empty()
            && !op.flags.intersects(Flags::SILENT | Flags::MULTI)
            && len <= buffer.len()
            && envelopes.has_plenty(1)
            && (chunks == 0 || bytes.has_plenty(chunks));
        if !clear {
            return None;
        }
        envelopes.spend_from_plenty(1);
        bytes.spend_from_plenty(chunks);
        posted.remove(&mut self.ops, &mut self.index, receive);
        let op = &mut self.ops[receive];
        op.flags |= envelope.flags;
        (op.stage, op.tag, op.data) = (Stage::Finished, envelope.tag, envelope.data);
        (op.peer, op.done) = (source, len as u64);
        let queue = op.queue;
        self.queues[queue.into()].finished.push(&mut self.ops, receive);
        transport.copy_out(buffer, frame.body);
        Some(())
    }
}
