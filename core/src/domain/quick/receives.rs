//! Posting a plain receive.

use super::HARMLESS;
use crate::completion::Kind;
use crate::credit::{Credit, STASH_BYTES};
use crate::domain::Domain;
use crate::handle::{OpId, PeerId};
use crate::matching::Filter;
use crate::memory::Span;
use crate::op::{Marks, NO_OBJECT, Op, Payer, Stage};
use crate::transport::Transport;
use crate::wire::Envelope;
use crate::work::{Flags, Work};

const RECEIVE_FLAGS: Flags = HARMLESS.union(Flags::TAGGED);

impl Op {
    /// Makes a reused slot a plain receive.
    #[inline(always)]
    fn expect(&mut self, work: &Work<'_>, buffer: Span, inbox: u16, queue: u16) {
        (self.flags, self.marks, self.kind, self.stage) =
            (work.flags, Marks::empty(), Kind::Receive, Stage::Fresh);
        (self.status, self.payer) = (Ok(()), Payer::Receives);
        (self.queue, self.endpoint, self.inbox) = (queue, work.endpoint.index() as u16, inbox);
        (self.tag, self.data) =
            if work.flags.contains(Flags::TAGGED) { (work.tag, work.ignore) } else { (0, 0) };
        (self.context, self.peer, self.span) = (work.context, work.peer, buffer);
    }
}

impl Domain<'_> {
    #[inline(always)]
    pub(super) fn receive_quickly(
        &mut self,
        transport: &mut impl Transport,
        work: &Work<'_>,
        buffer: Span,
    ) -> Option<OpId> {
        let (flags, source) = (work.flags, work.peer);
        let (inbox, queue) = if source == PeerId::ANY {
            let endpoint = self.endpoints.get(work.endpoint.0)?;
            endpoint.quick_receives.then_some((endpoint.inbox, endpoint.receive_queue))?
        } else {
            // A live connection vouches for both handles.
            let link = self.peers.slots.get_mut(source.index())?.connection;
            let connection = self.connections.get_mut(link)?;
            let clear = (connection.endpoint, connection.source) == (work.endpoint, source)
                && connection.receive_queue != NO_OBJECT;
            clear.then_some((connection.inbox, connection.receive_queue))?
        };
        let room = self.room[Payer::Receives as usize].checked_sub(1)?;
        RECEIVE_FLAGS.contains(flags).then_some(())?;
        let tagged = flags.contains(Flags::TAGGED);
        let inbox = inbox | u16::from(tagged);
        let queues = self.inboxes.at(inbox);
        if !queues.unexpected.is_empty() {
            return self.receive_late(transport, &{ *work }, buffer, inbox, queue);
        }
        let (id, op) = self.ops.reuse_onto(queues.posted.fresh())?;
        op.expect(work, buffer, inbox, queue);
        self.room[Payer::Receives as usize] = room;
        Some(OpId(id))
    }

    /// The same where messages are waiting. A tiny one at the head goes straight to the buffer.
    #[inline(never)]
    fn receive_late(
        &mut self,
        transport: &mut impl Transport,
        work: &Work<'_>,
        buffer: Span,
        inbox: u16,
        queue: u16,
    ) -> Option<OpId> {
        let (id, op) = self.ops.reuse()?;
        op.expect(work, buffer, inbox, queue);
        self.room[Payer::Receives as usize] -= 1;
        let (filter, unexpected) = (Filter::of(op), &mut self.inboxes.at(inbox).unexpected);
        let is_tiny = |message: &Op| {
            message.marks.is_empty() && message.total <= buffer.len().min(STASH_BYTES) as u64
        };
        let head = unexpected.head_for(&self.ops, &filter);
        let Some(message) = head.filter(|&head| is_tiny(&self.ops[head])) else {
            self.match_or_post(transport, id.index());
            transport.flush();
            return Some(OpId(id));
        };
        let Op { flags, tag, data, peer, total, link, stash, .. } = self.ops[message];
        unexpected.fresh().pop(&self.ops);
        self.ops.release(message);
        buffer.take(total as usize).write(stash.map(u64::to_le_bytes).as_flattened());
        let envelope = Envelope { flags: flags & (Flags::TAGGED | Flags::DATA), id: 0, tag, data };
        self.ops[id.index()].complete_with(&envelope, peer, total as usize);
        self.queues[queue.into()].finished.push(&mut self.ops, id.index());
        self.release(link, Credit::Envelopes, 1);
        Some(OpId(id))
    }
}
