//! Sending a message that goes whole in one frame.

use super::HARMLESS;
use crate::completion::Kind;
use crate::credit::{Credit, chunks_for};
use crate::domain::Domain;
use crate::handle::OpId;
use crate::memory::Span;
use crate::op::{Marks, Payer, Stage};
use crate::statistics::Protocol;
use crate::transport::{Header, LinkId, Outgoing, Transport};
use crate::wire::Envelope;
use crate::work::{Flags, Work};

const SEND_FLAGS: Flags = HARMLESS
    .union(Flags::TAGGED)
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

impl Domain<'_> {
    #[inline(always)]
    pub(super) fn send_quickly(
        &mut self,
        transport: &mut impl Transport,
        work: &Work<'_>,
        buffer: Span,
    ) -> Option<OpId> {
        let (flags, len) = (work.flags, buffer.len());
        let link = self.peers.slots.get_mut(work.peer.index())?.connection;
        let connection = self.connections.get_mut(link)?;
        let silent = flags.contains(Flags::SILENT);
        let chunks = chunks_for(len as u64);
        let clear = SEND_FLAGS.contains(flags)
            && (connection.endpoint, connection.peer) == (work.endpoint, work.peer)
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
        let Some((id, op)) = self.ops.reuse_onto(&mut self.queues[queue.into()].finished) else {
            unreachable!("a slot was at hand")
        };
        (op.flags, op.marks, op.kind, op.stage) =
            (flags, Marks::empty(), Kind::Send, Stage::Finished);
        (op.status, op.payer, op.queue) = (Ok(()), Payer::Sends, queue);
        (op.context, op.tag, op.data, op.peer, op.done) =
            (work.context, tag, data, work.peer, len as u64);
        self.room[Payer::Sends as usize] -= 1;
        Some(OpId(id))
    }
}
