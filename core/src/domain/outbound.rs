//! Sending what was posted, in the order that the peer must see it.
//!
//! Messages leave in posting order, and so do accesses. A message never passes an earlier access.
//! An access passes earlier messages only when they lack credit and no fence is queued. While a
//! long access is unanswered, only accesses that the target queues behind it may leave.

use super::Domain;
use crate::atomic::Atomic;
use crate::buffers::{Lists, Spans};
use crate::completion::Kind;
use crate::connection::Asking;
use crate::credit::{Credit, STASH_BYTES, chunks_for};
use crate::limits::MAX_BUFFERS;
use crate::op::{Marks, Op, Stage};
use crate::region::{Key, Range};
use crate::statistics::Protocol;
use crate::storage::NONE;
use crate::transport::{Direction, Header, LinkId, Loan, Outgoing, Transport};
use crate::wire::{Access, Envelope, Packet, Payload, Prefix, Verb};
use crate::work::Flags;

/// Frames that one connection sends before the others have their turn.
pub(super) const BURST: u32 = 128;

/// Why an operation cannot leave yet. Each is ended by a frame or an event.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stall {
    Credit,
    /// It waits for earlier work, or for room on the link.
    Blocked,
}

impl Op {
    pub(super) fn atomic(&self) -> Option<Atomic> {
        matches!(self.kind, Kind::Atomic | Kind::Fetch).then(|| Atomic::from_code(self.inbox))?
    }

    /// How many bytes of its buffers go to the peer. What a read or fetch brings back follows them.
    pub(super) fn inputs(&self) -> u64 {
        match self.kind {
            Kind::Send | Kind::Write => self.total,
            _ => self.atomic().map_or(0, |atomic| atomic.inputs() as u64 * self.total),
        }
    }

    // Inlined, the copy would bring `memmove` into firmware.
    #[cfg_attr(target_os = "none", inline(never))]
    fn ranges(&self, lists: &Lists<'_>) -> heapless::Vec<Range, MAX_BUFFERS> {
        let only = [Range { key: Key(self.tag), address: self.address, len: self.total }];
        let ranges = match self.list() {
            NONE => &only[..],
            list => &lists.0[list].ranges,
        };
        ranges.iter().copied().collect()
    }

    pub(super) fn keep_loan(&mut self, loan: Option<Loan>) {
        if let Some(Loan { address, key }) = loan {
            self.stash = [address, key];
            self.marks |= Marks::LOAN;
        }
    }

    pub(super) fn loan(&self) -> Option<Loan> {
        self.has(Marks::LOAN).then_some(Loan { address: self.stash[0], key: self.stash[1] })
    }
}

impl Domain<'_> {
    #[inline]
    pub(super) fn enqueue(&mut self, transport: &mut impl Transport, link: u32, index: u32) {
        let (connection, op) = (&mut self.connections[link], &mut self.ops[index]);
        connection.turn = connection.turn.wrapping_add(1);
        connection.fences += u32::from(op.flags.contains(Flags::FENCE));
        (op.link, op.remote) = (link, connection.turn);
        let stage = if op.kind == Kind::Send { Stage::Message } else { Stage::Access };
        let first = connection.list(stage).is_empty();
        connection.enter(&mut self.ops, index, stage);
        if first && connection.can_send() {
            self.send_queued(transport, link);
        }
        self.connections[link].review();
    }

    /// Takes an operation that has not left off its queue.
    #[inline]
    pub(super) fn dequeue(&mut self, link: u32, op: u32) {
        let connection = &mut self.connections[link];
        connection.fences -= u32::from(self.ops[op].flags.contains(Flags::FENCE));
        connection.leave(&mut self.ops, op);
    }

    pub(super) fn send_queued(&mut self, transport: &mut impl Transport, link: u32) {
        for _ in 0..BURST {
            let connection = &mut self.connections[link];
            let (message, access) =
                (connection.list(Stage::Message), connection.list(Stage::Access));
            let turn = |op: u32| self.ops[op].remote;
            let sent = match (message.first(), access.first()) {
                _ if connection.sending != NONE => self.send_part(transport, link),
                (Some(message), None) => self.send_message(transport, link, message),
                (Some(message), Some(access))
                    if turn(access).wrapping_sub(turn(message)) as i32 > 0 =>
                {
                    match self.send_message(transport, link, message) {
                        Err(Stall::Credit) if self.connections[link].fences == 0 => {
                            self.send_access(transport, link, access)
                        }
                        other => other,
                    }
                }
                (_, Some(access)) => self.send_access(transport, link, access),
                (None, None) => {
                    if connection.asking == Asking::Dry {
                        connection.asking = Asking::No;
                    }
                    return;
                }
            };
            if sent.is_err() {
                return;
            }
        }
        self.schedule(link);
    }

    fn send_message(
        &mut self,
        transport: &mut impl Transport,
        link: u32,
        index: u32,
    ) -> Result<(), Stall> {
        let (connection, op) = (&mut self.connections[link], &self.ops[index]);
        if connection.long > 0 || (op.flags.contains(Flags::FENCE) && connection.has_outstanding())
        {
            return Err(Stall::Blocked);
        }
        let [envelopes, chunks, _] = connection.credit;
        let mut cost =
            (op.total <= connection.traits.eager_limit as u64).then(|| chunks_for(op.total));
        if envelopes == 0 {
            connection.meter.stalled(true, op.remote);
            return Err(Stall::Credit);
        }
        if let Some(needed) = cost.filter(|&cost| cost > chunks) {
            // Usually credit is only late. Ask, so that the message stays eager if it can.
            if connection.asking == Asking::No
                && send_control(transport, link, Packet::Want { chunks: needed }.header())
            {
                connection.asking = Asking::Asked;
            }
            if connection.asking != Asking::Dry {
                connection.meter.stalled(true, op.remote);
                return Err(Stall::Credit);
            }
            cost = None;
        }
        let mut flags = op.flags;
        if flags.contains(Flags::ARRIVED) && !connection.traits.arrives_on_send {
            flags |= Flags::DELIVERED;
        }
        let (payload, loan) = match cost {
            Some(_) if op.total <= connection.whole_limit() as u64 => (Payload::Whole, None),
            Some(_) => (Payload::Parts(op.total), None),
            None => {
                let loan = self.lend(transport, link, index, Direction::Pull);
                (Payload::Offered(op.total, loan), loan)
            }
        };
        let mut prefix = Prefix::new();
        let envelope = Envelope { flags, id: index, tag: op.tag, data: op.data };
        let header = Packet::Message(envelope, payload).emit(&mut prefix);
        let bytes = if payload == Payload::Whole { op.total } else { 0 };
        self.send_first_frame(transport, index, header, &prefix, bytes, loan)?;
        let answered = cost.is_none() || flags.intersects(Flags::DELIVERED | Flags::MATCHED);
        self.ops[index].marks.set(Marks::OWES, answered);
        self.ops[index].marks.set(Marks::OFFER, cost.is_none());
        let connection = &mut self.connections[link];
        connection.credit[Credit::Envelopes as usize] -= 1;
        connection.credit[Credit::Chunks as usize] -= cost.unwrap_or(0);
        connection.meter.outgoing(Protocol::of_message(cost.is_none()), 1, self.ops[index].total);
        match payload {
            Payload::Parts(_) => connection.sending = index,
            _ => self.sent(link, index),
        }
        Ok(())
    }

    fn send_access(
        &mut self,
        transport: &mut impl Transport,
        link: u32,
        index: u32,
    ) -> Result<(), Stall> {
        let (connection, op) = (&mut self.connections[link], &self.ops[index]);
        let data = op.flags.contains(Flags::DATA).then_some(op.data);
        let [envelopes, _, replies] = connection.credit;
        if replies == 0 || (data.is_some() && envelopes == 0) {
            connection.meter.stalled(false, op.remote);
            return Err(Stall::Credit);
        }
        let ranges = op.ranges(&self.lists);
        let mut access = Access { verb: Verb::Write, id: index, ranges, data, loan: None };
        let (behind, single) = (connection.long > 0, access.ranges.len() == 1);
        let may_queue = single && matches!(op.kind, Kind::Read | Kind::Write);
        if (behind && !may_queue)
            || (op.flags.contains(Flags::FENCE) && connection.has_outstanding())
        {
            return Err(Stall::Blocked);
        }
        let whole = op.total <= (connection.traits.frame_limit - Prefix::LONGEST) as u64;
        (access.verb, access.loan) = match op.kind {
            Kind::Write if whole => (Verb::Write, None),
            Kind::Write => (Verb::Write, self.lend(transport, link, index, Direction::Pull)),
            Kind::Read if whole => (Verb::Read, None),
            Kind::Read => (Verb::Read, self.lend(transport, link, index, Direction::Push)),
            _ => (Verb::Atomic(op.inbox), None),
        };
        let (write, loan) = (op.kind == Kind::Write, access.loan);
        if behind && write && loan.is_none() {
            return Err(Stall::Blocked);
        }
        let long_reply =
            matches!(op.kind, Kind::Read | Kind::Fetch) && op.total > STASH_BYTES as u64;
        let bytes = if write && !whole { 0 } else { op.inputs() };
        let mut prefix = Prefix::new();
        let header = access.emit(&mut prefix);
        self.send_first_frame(transport, index, header, &prefix, bytes, loan)?;
        let (connection, op) = (&mut self.connections[link], &mut self.ops[index]);
        connection.credit[Credit::Replies as usize] -= 1;
        connection.credit[Credit::Envelopes as usize] -= u32::from(data.is_some());
        connection.meter.outgoing(access.verb.into(), 1, op.total);
        op.marks |= Marks::OWES;
        op.marks.set(Marks::OFFER, write && loan.is_some());
        if behind || long_reply || loan.is_some() {
            op.marks |= Marks::LONG;
            connection.long += 1;
        }
        if write && !whole && loan.is_none() {
            connection.sending = index;
        } else {
            self.sent(link, index);
        }
        Ok(())
    }

    /// Only one whole buffer of the caller's own is lent.
    fn lend(
        &self,
        transport: &mut impl Transport,
        link: u32,
        op: u32,
        peer_will: Direction,
    ) -> Option<Loan> {
        let op = &self.ops[op];
        let single = op.span.len() as u64 == op.total && !op.has(Marks::BLOCK);
        single.then(|| transport.lend(LinkId(link), op.span, peer_will))?
    }

    /// Sends a frame whose body ends with the operation's first `bytes`, and dequeues it.
    #[inline]
    fn send_first_frame(
        &mut self,
        transport: &mut impl Transport,
        index: u32,
        header: Header,
        prefix: &Prefix,
        bytes: u64,
        loan: Option<Loan>,
    ) -> Result<(), Stall> {
        let op = &mut self.ops[index];
        let (link, mut spans) = (op.link, Spans::new());
        self.lists.gather(op.span, op.list(), bytes, &mut spans);
        let frame = Outgoing { header, prefix: prefix.bytes(), spans: &spans, may_hold: true };
        if !transport.send(LinkId(link), &frame) {
            if let Some(loan) = loan {
                transport.reclaim(LinkId(link), loan);
            }
            return Err(Stall::Blocked);
        }
        op.keep_loan(loan);
        if op.has(Marks::BLOCK) && bytes == op.inputs() {
            // The copy has served, and waiting for the answer should not use one up.
            op.marks -= Marks::BLOCK;
            self.asides.release(op.block);
        }
        self.dequeue(link, index);
        Ok(())
    }

    fn send_part(&mut self, transport: &mut impl Transport, link: u32) -> Result<(), Stall> {
        let index = self.connections[link].sending;
        if !self.send_segment(transport, index, Packet::Part, self.ops[index].total) {
            return Err(Stall::Blocked);
        }
        if self.ops[index].done == self.ops[index].total {
            self.connections[link].sending = NONE;
            self.sent(link, index);
        }
        Ok(())
    }

    /// The operation has sent all that it can unasked.
    #[inline]
    fn sent(&mut self, link: u32, index: u32) {
        let op = &mut self.ops[index];
        if !op.has(Marks::OWES) {
            op.done = op.total;
            self.finish(index, Ok(()));
        } else if op.status.is_ok() {
            self.connections[link].enter(&mut self.ops, index, Stage::Waiting);
        } else {
            self.connections[link].enter(&mut self.ops, index, Stage::Withdrawing);
            self.schedule(link);
        }
    }
}

/// Sends a frame that is only a header.
#[inline]
pub(super) fn send_control(transport: &mut impl Transport, link: u32, header: Header) -> bool {
    transport.send_short(LinkId(link), header, &[], crate::Span::EMPTY)
        || transport
            .send(LinkId(link), &Outgoing { header, prefix: &[], spans: &[], may_hold: true })
}
