//! Accesses of a word or two in one range: posting, serving and completing them.

use super::HARMLESS;
use crate::completion::Kind;
use crate::connection::Phase;
use crate::credit::{Credit, STASH_BYTES};
use crate::domain::Domain;
use crate::domain::target::Ending;
use crate::handle::OpId;
use crate::memory::Span;
use crate::op::{Marks, Payer, Stage};
use crate::region::{Range, Rights, Slice};
use crate::transport::{Frame, LinkId, SHORT_BODY, Transport};
use crate::wire::{Access, Packet, Verb};
use crate::work::{Action, Flags, Work};

impl Domain<'_> {
    #[inline(always)]
    pub(super) fn access_quickly(
        &mut self,
        transport: &mut impl Transport,
        work: &Work<'_>,
        range: Range,
        buffer: Span,
    ) -> Option<OpId> {
        let len = usize::try_from(range.len).ok().filter(|&len| len <= STASH_BYTES)?;
        let (kind, verb, inputs, fits) = match work.action {
            Action::Write(_) => (Kind::Write, Verb::Write, len, buffer.len() == len),
            Action::Read(_) => (
                Kind::Read,
                Verb::Read,
                0,
                buffer.len() == len && !work.flags.contains(Flags::INJECT),
            ),
            Action::Atomic(atomic, _) => {
                let (inputs, kind) =
                    (atomic.inputs() * len, if atomic.fetch { Kind::Fetch } else { Kind::Atomic });
                let fits = (buffer.len() == inputs && len <= 8)
                    || (atomic.fetch && buffer.len() == inputs + len);
                (
                    kind,
                    Verb::Atomic(atomic.code()),
                    inputs,
                    fits && len == atomic.datatype.size() && atomic.is_supported(),
                )
            }
            _ => return None,
        };
        let link = self.peers.slots.get(work.peer.0)?.connection;
        let connection = self.connections.get_mut(link)?;
        let id = self.ops.next_reused()?;
        let counted = !work.flags.contains(Flags::UNCOUNTED)
            && self.endpoints.get(work.endpoint.0)?.counter_for(kind).is_some();
        let prefix = range.len.to_le_bytes();
        let clear = fits
            && (HARMLESS | Flags::INJECT | Flags::SILENT | Flags::DELIVERED | Flags::ARRIVED)
                .contains(work.flags)
            && prefix.len() + inputs <= SHORT_BODY
            && inputs <= self.limits.inject_bytes as usize
            && connection.endpoint == work.endpoint
            && connection.quick_limit > 0
            && connection.credit[Credit::Replies as usize] > 0
            && self.room[Payer::Sends as usize] > 0;
        let header = Access::plain(verb, id, &range);
        if !clear || !transport.send_short(LinkId(link), header, &prefix, buffer.take(inputs)) {
            return None;
        }
        connection.credit[Credit::Replies as usize] -= 1;
        connection.meter.outgoing(verb.into(), 1, range.len);
        let Some((id, op)) = self.ops.reuse() else { unreachable!("a slot was at hand") };
        let marks = if counted { Marks::OWES | Marks::COUNTED } else { Marks::OWES };
        (op.flags, op.marks, op.kind, op.status, op.payer) =
            (work.flags, marks, kind, Ok(()), Payer::Sends);
        (op.queue, op.endpoint) = (connection.send_queue, work.endpoint.index() as u16);
        (op.context, op.tag, op.data, op.peer, op.done) =
            (work.context, range.key.0, 0, work.peer, 0);
        (op.span, op.total, op.link) = (buffer, range.len, link);
        if let Verb::Atomic(code) = verb {
            op.inbox = code;
        }
        self.room[Payer::Sends as usize] -= 1;
        connection.enter(&mut self.ops, id.index(), Stage::Waiting);
        Some(OpId(id))
    }

    /// Serves a permitted access that lies in one buffer of its region.
    #[inline(always)]
    pub(in crate::domain) fn serve_quickly(
        &mut self,
        transport: &mut impl Transport,
        frame: &Frame,
    ) -> Option<()> {
        let (ending, slice) = self.perform(frame)?;
        self.end_access(transport, frame.link.0, &ending, &[slice]);
        Some(())
    }

    /// The same for a link's next short frame, without the calls that offer and release a frame.
    #[inline(never)]
    pub(super) fn serve_one(&mut self, transport: &mut impl Transport, link: LinkId) -> bool {
        let mut performed = None;
        transport.take_short(
            link,
            1,
            #[inline(always)]
            |header, body| {
                let frame = Frame { link, header, body, rest: 0 };
                performed = self.perform(&frame);
                performed.as_ref().map(drop)
            },
        );
        let Some((ending, slice)) = performed else { return false };
        self.end_access(transport, link.0, &ending, &[slice]);
        true
    }

    #[inline(always)]
    fn perform(&mut self, frame: &Frame) -> Option<(Ending, Slice)> {
        let mut body = frame.body;
        let (verb, id, range) = Access::parse_plain(&frame.header, &mut body)?;
        (frame.rest == 0).then_some(())?;
        // A word is by far the commonest length, and as a constant it drops most branches.
        match usize::try_from(range.len).ok()? {
            8 => self.perform_on(frame.link.0, verb, id, &Range { len: 8, ..range }, body),
            ..=STASH_BYTES => self.perform_on(frame.link.0, verb, id, &range, body),
            _ => None,
        }
    }

    #[inline(always)]
    fn perform_on(
        &mut self,
        link: u32,
        verb: Verb,
        id: u32,
        range: &Range,
        body: Span,
    ) -> Option<(Ending, Slice)> {
        let len = range.len as usize;
        let atomic = verb.atomic();
        let (kind, needs, inputs) = match (verb, atomic) {
            (Verb::Write, _) => (Kind::RemoteWrite, Rights::WRITE, len),
            (Verb::Read, _) => (Kind::RemoteRead, Rights::READ, 0),
            (_, Some(atomic)) if atomic.is_supported() && len == atomic.datatype.size() => (
                if atomic.fetch { Kind::RemoteRead } else { Kind::RemoteWrite },
                atomic.rights(),
                atomic.inputs() * len,
            ),
            _ => return None,
        };
        let slice = self.regions.check(range, needs).ok()?;
        let target = self.regions.first_buffer(&slice);
        let connection = &mut self.connections[link];
        let clear = connection.phase == Phase::Open
            && connection.rights[usize::from(atomic.is_some())].contains(needs)
            && body.len() == inputs
            && target.len() == len
            && atomic
                .is_none_or(|atomic| target.as_ptr().addr() & (atomic.datatype.align() - 1) == 0)
            && connection.list(Stage::Serving).is_empty()
            && connection.accounts[Credit::Replies as usize].plenty() > 0;
        if !clear {
            return None;
        }
        connection.accounts[Credit::Replies as usize].spend_from_plenty(1);
        connection.meter.incoming(verb.into(), 1, range.len);
        let value = match (verb, atomic) {
            (_, Some(atomic)) => {
                let compare = if atomic.op.compares() { body.skip(len).bits() } else { 0 };
                let operand = body.take(len).bits();
                let old = target.update(|old| atomic.apply(old, operand, compare));
                if atomic.fetch { old } else { 0 }
            }
            (Verb::Read, _) => target.load(),
            _ => {
                target.store(body);
                0
            }
        };
        let ending = Ending {
            id,
            kind,
            wrote: needs.contains(Rights::WRITE),
            is_atomic: atomic.is_some(),
            data: None,
            outcome: Ok(()),
            value,
        };
        Some((ending, slice))
    }

    /// Completes a short access that has succeeded and holds nothing.
    #[inline(always)]
    pub(in crate::domain) fn complete_quickly(&mut self, frame: &Frame) -> Option<()> {
        let (id, value) = Packet::parse_success(&frame.header)?;
        let (op, connection) = (self.ops.live(id)?, &mut self.connections[frame.link.0]);
        let clear = op.stage == Stage::Waiting
            && op.link == frame.link.0
            && op.marks == Marks::OWES
            && op.total <= STASH_BYTES as u64
            && !op.flags.contains(Flags::SILENT)
            && connection.phase == Phase::Open
            && connection.quick_limit > 0
            && frame.rest == 0;
        if !clear {
            return None;
        }
        connection.leave(&mut self.ops, id);
        let op = &mut self.ops[id];
        if matches!(op.kind, Kind::Read | Kind::Fetch) {
            // The room for what was fetched is the end of the buffer, if there is any.
            let room =
                if op.kind == Kind::Read { op.span } else { op.span.skip(op.inputs() as usize) };
            room.write(&value.to_le_bytes());
            op.data = value as u64;
        }
        (op.stage, op.marks, op.status, op.done) =
            (Stage::Finished, Marks::empty(), Ok(()), op.total);
        let queue = op.queue;
        self.queues[queue.into()].finished.push(&mut self.ops, id);
        Some(())
    }
}
