//! Moving a payload: segmentation and reassembly, and direct copy with segments as its fallback.
//!
//! Segments carry no offset. They come in order, and each continues at the operation's `done`.

use super::Domain;
use super::outbound::BURST;
use crate::buffers::clamp;
use crate::completion::Kind;
use crate::connection::Copying;
use crate::credit::Credit;
use crate::memory::Span;
use crate::op::{Marks, Op, Stage};
use crate::storage::NONE;
use crate::transport::{CopyJob, CopyStart, Direction, LinkId, Loan, Outgoing, Transport};
use crate::wire::{Nonsense, Packet, Prefix};

impl Domain<'_> {
    /// The run of local bytes that an operation moves next, and the region that it lies in. It is
    /// empty past the end of a short buffer, and once a served access has failed.
    fn next_piece(&mut self, index: u32) -> (Span, u32) {
        let op = &self.ops[index];
        let at = match op.kind {
            Kind::RemoteWrite | Kind::RemoteRead if !op.has(Marks::BLOCK) => {
                return self.served_piece(index);
            }
            Kind::Fetch => op.inputs() + op.done,
            _ => op.done,
        };
        (self.lists.piece(op.span, op.list(), at), NONE)
    }

    /// Sends the next segment of an operation's first `len` bytes. False if there is no room.
    pub(super) fn send_segment(
        &mut self,
        transport: &mut impl Transport,
        index: u32,
        packet: Packet,
        len: u64,
    ) -> bool {
        let piece = self.next_piece(index).0;
        let op = &mut self.ops[index];
        let piece = piece.take(clamp(len - op.done));
        if piece.is_empty() {
            return true;
        }
        let sent = transport.send_segment(LinkId(op.link), packet.header(), piece);
        op.done += sent as u64;
        sent > 0
    }

    /// Sends the segments that the peer has asked for.
    pub(super) fn stream(&mut self, transport: &mut impl Transport, link: u32) {
        for _ in 0..BURST {
            let Some(index) = self.connections[link].list(Stage::Streaming).first() else { return };
            let Op { remote, address: len, .. } = self.ops[index];
            if !self.send_segment(transport, index, Packet::Segment { id: remote }, len) {
                return;
            }
            if self.ops[index].done == len {
                self.connections[link].leave(&mut self.ops, index);
                self.connections[link].enter(&mut self.ops, index, Stage::Waiting);
            }
        }
        self.schedule(link);
    }

    /// Takes `body`, and what it can of the `rest` behind it, for an operation that expects `len`
    /// bytes in all. Bytes that have no room are dropped.
    pub(super) fn land(
        &mut self,
        transport: &mut impl Transport,
        index: u32,
        len: u64,
        mut body: Span,
        mut rest: usize,
    ) -> Result<(), Nonsense> {
        let Op { link, done, kind, .. } = self.ops[index];
        if (body.len() as u64).saturating_add(rest as u64) > len - done {
            return Err(Nonsense("it sent more bytes than it announced"));
        }
        if self.ops[index].is_unexpected() {
            if !self.store(index, body) {
                return Err(Nonsense("no chunk is left for its message"));
            }
            (body, rest) = (Span::EMPTY, 0);
        }
        while !body.is_empty() {
            let to = self.next_piece(index).0;
            let moved = if to.is_empty() { body.len() } else { transport.copy_out(to, body) };
            self.ops[index].done += moved as u64;
            body = body.skip(moved);
        }
        while rest > 0 {
            let to = self.next_piece(index).0.take(rest);
            let moved = if to.is_empty() { 0 } else { transport.read_rest(LinkId(link), to) };
            self.ops[index].done += moved as u64;
            rest = if moved == 0 || moved < to.len() { 0 } else { rest - moved };
        }
        if self.ops[index].done == len {
            let landing = &mut self.connections[link].landing;
            if *landing == index {
                *landing = NONE;
            }
            match kind {
                Kind::Send => self.stored(transport, index),
                Kind::Receive => self.received(transport, index),
                Kind::RemoteWrite => self.served(transport, index),
                _ => {}
            }
        }
        Ok(())
    }

    /// Starts the link's next direct copy, if it has none under way. Receives and served
    /// accesses take turns.
    pub(super) fn start_copy(&mut self, transport: &mut impl Transport, link: u32) {
        while self.connections[link].copying.is_none() {
            let connection = &mut self.connections[link];
            let access =
                connection.list(Stage::Serving).first().filter(|&op| self.ops[op].has(Marks::LOAN));
            let receive = connection.list(Stage::Pulling).first();
            let next =
                if connection.accesses_first { access.or(receive) } else { receive.or(access) };
            let Some(index) = next else { return };
            connection.accesses_first ^= true;
            let limit = connection.traits.copy_limit;
            let (local, region) = self.next_piece(index);
            let Op { kind, done, total, remote: id, stash: [address, key], .. } = self.ops[index];
            let local = local.take(limit).take(clamp(total - done));
            if local.is_empty() {
                self.end_direct(transport, index);
                continue;
            }
            // A peer that has transfers of this side's to move has no time to take part in this one.
            let peer_is_busy = self.connections[link].has_outstanding();
            let job = CopyJob {
                direction: if kind == Kind::RemoteRead { Direction::Push } else { Direction::Pull },
                local,
                remote: Loan { address: address.wrapping_add(done), key },
                may_share: kind == Kind::Receive && !peer_is_busy,
                among_many: done == 0 && !peer_is_busy && self.is_among_many(link, index),
            };
            let CopyStart::Started(invitation) = transport.start_copy(LinkId(link), &job) else {
                self.fall_back(transport, index);
                continue;
            };
            self.connections[link].copying = Some(Copying { op: index, len: local.len(), region });
            if region != NONE {
                self.regions.slots[region].copies += 1;
            }
            if let Some(invitation) = invitation {
                let mut prefix = Prefix::new();
                let header = Packet::Help { id, offset: done, len: local.len() as u64, invitation }
                    .emit(&mut prefix);
                // Help is optional, so a full link only means doing without it.
                transport.send(
                    LinkId(link),
                    &Outgoing { header, prefix: prefix.bytes(), spans: &[], may_hold: false },
                );
            }
        }
    }

    /// Whether several transfers wait behind this one, or others are coming as segments.
    fn is_among_many(&self, link: u32, index: u32) -> bool {
        let (connection, stage) = (&self.connections[link], self.ops[index].stage);
        connection.list(stage).iter(&self.ops).nth(2).is_some()
            || (stage == Stage::Pulling && !connection.list(Stage::Filling).is_empty())
    }

    /// The link's direct copy has stopped touching memory.
    pub(super) fn end_copy(&mut self, link: u32) -> Option<Copying> {
        let copying = self.connections[link].copying.take()?;
        if copying.region != NONE {
            self.regions.slots[copying.region].copies -= 1;
        }
        Some(copying)
    }

    pub(super) fn on_copied(&mut self, transport: &mut impl Transport, link: u32, ok: bool) {
        let Some(Copying { op, len, .. }) = self.end_copy(link) else { return };
        if !self.connections[link].is_live() {
            return;
        }
        if ok {
            self.connections[link].meter.copied(len);
            self.ops[op].done += len as u64;
            if self.ops[op].done == self.ops[op].total {
                self.end_direct(transport, op);
            }
        } else {
            self.fall_back(transport, op);
        }
        self.schedule(link);
    }

    fn end_direct(&mut self, transport: &mut impl Transport, op: u32) {
        match self.ops[op].kind {
            Kind::Receive => self.received(transport, op),
            _ => self.served(transport, op),
        }
    }

    /// Starts a transfer again from its first byte, as segments.
    fn fall_back(&mut self, transport: &mut impl Transport, index: u32) {
        let op = &mut self.ops[index];
        op.marks -= Marks::LOAN;
        op.done = 0;
        let Op { link, kind, remote: id, total: len, .. } = *op;
        match kind {
            Kind::Receive => {
                self.connections[link].leave(&mut self.ops, index);
                self.fetch_payload(transport, index);
            }
            Kind::RemoteWrite => {
                self.answer(
                    transport,
                    link,
                    Packet::Clear { id, receiver: index, len },
                    Credit::Replies,
                );
            }
            _ => self.schedule(link),
        }
    }
}
