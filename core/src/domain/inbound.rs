//! Frames from peers. Every index and length in them is checked here or where it is used, and a
//! frame that breaks the protocol costs its sender the link and nobody else anything.

use super::Domain;
use crate::buffers::clamp;
use crate::completion::Kind;
use crate::connection::{Asking, Phase};
use crate::credit::{Credit, STASH_BYTES};
use crate::error::{Error, Loss};
use crate::op::{Marks, Op, Stage};
use crate::storage::NONE;
use crate::transport::{Frame, LinkId, Transport};
use crate::wire::{Access, Nonsense, Packet};

impl Domain<'_> {
    #[inline(never)]
    pub(super) fn on_frame(&mut self, transport: &mut impl Transport, frame: &Frame) {
        let link = frame.link.0;
        if self.connections[link].phase == Phase::Open
            && let Err(Nonsense(what)) = self.dispatch(transport, link, *frame)
        {
            warn!("dropping link {}: {}", link, what);
            self.hang_up(transport, link, Error::PeerLost(Loss::Nonsense));
        }
    }

    #[inline(always)]
    fn dispatch(
        &mut self,
        transport: &mut impl Transport,
        link: u32,
        frame: Frame,
    ) -> Result<(), Nonsense> {
        let Frame { header, mut body, rest, .. } = frame;
        if Access::is_one(&header) && rest == 0 {
            let access = Access::parse(&header, &mut body)?;
            return self.on_access(transport, link, &access, body);
        }
        match Packet::parse(&header, &mut body)? {
            Packet::Part => match self.connections[link].landing {
                NONE => return Err(Nonsense("a part of nothing")),
                op => self.land(transport, op, self.ops[op].total, body, rest)?,
            },
            Packet::Segment { id } => {
                let op = self.op_on(link, id, &[Stage::Filling, Stage::Waiting, Stage::Serving])?;
                let len = match (op.stage, op.kind) {
                    (Stage::Filling, _) => self.wanted(id),
                    (Stage::Waiting, Kind::Read | Kind::Fetch) => op.total,
                    (Stage::Serving, Kind::RemoteWrite) if !op.has(Marks::LOAN) => op.total,
                    _ => return Err(Nonsense("a segment that nothing asked for")),
                };
                self.land(transport, id, len, body, rest)?;
            }
            _ if rest > 0 => return Err(Nonsense("a frame came in pieces")),
            Packet::Message(envelope, payload) => {
                self.on_message(transport, link, envelope, payload, body)?
            }
            Packet::Done { id, outcome, value } => {
                self.on_done(transport, link, id, outcome, value)?
            }
            Packet::Clear { id, receiver, len } => {
                let op = self.op_on(link, id, &[Stage::Waiting, Stage::Withdrawing])?;
                if !matches!(op.kind, Kind::Send | Kind::Write)
                    || !op.has(Marks::OFFER)
                    || len > op.total
                {
                    return Err(Nonsense("it asked for bytes that were not offered"));
                }
                let op = &mut self.ops[id];
                (op.remote, op.address, op.done) = (receiver, len, 0);
                op.marks -= Marks::OFFER;
                self.connections[link].leave(&mut self.ops, id);
                self.connections[link].enter(&mut self.ops, id, Stage::Streaming);
                self.schedule(link);
            }
            Packet::Help { id, offset, len, invitation } => {
                let op = self.op_on(link, id, &[Stage::Waiting, Stage::Withdrawing])?;
                let from = op.span.skip(clamp(offset)).take(clamp(len));
                if op.kind != Kind::Send || !op.has(Marks::LOAN) || from.len() as u64 != len {
                    return Err(Nonsense("it asked for help with bytes that were not lent"));
                }
                transport.help(LinkId(link), invitation, from);
            }
            Packet::Withdraw { id } => self.on_withdraw(transport, link, id),
            Packet::Credit { grant, dry } => {
                let connection = &mut self.connections[link];
                for (credit, more) in connection.credit.iter_mut().zip(grant) {
                    *credit = credit.saturating_add(more);
                }
                connection.asking = match (dry, connection.asking) {
                    (Some(true), _) if connection.has_queued() => Asking::Dry,
                    (Some(_), _) => Asking::No,
                    (None, Asking::Dry) if grant[Credit::Chunks as usize] > 0 => Asking::No,
                    (None, asking) => asking,
                };
                if connection.has_queued() {
                    self.schedule(link);
                }
            }
            Packet::Want { chunks } => {
                self.connections[link].wanted = Some(chunks);
                self.schedule(link);
            }
        }
        Ok(())
    }

    /// The operation that a peer named, if it belongs to that peer's link and is at one of `stages`.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn op_on(&self, link: u32, id: u32, stages: &[Stage]) -> Result<&Op, Nonsense> {
        let op = self.ops.live(id).filter(|op| stages.contains(&op.stage) && op.link == link);
        op.ok_or(Nonsense("it named an operation that does not wait for it"))
    }

    #[inline(always)]
    fn on_done(
        &mut self,
        transport: &mut impl Transport,
        link: u32,
        id: u32,
        mut outcome: Result<(), Error>,
        value: u128,
    ) -> Result<(), Nonsense> {
        self.op_on(link, id, &[Stage::Waiting, Stage::Withdrawing, Stage::Streaming])?;
        let op = &mut self.ops[id];
        if outcome.is_ok() && matches!(op.kind, Kind::Read | Kind::Fetch) {
            if op.total <= STASH_BYTES as u64 {
                let bytes = &value.to_le_bytes()[..op.total as usize];
                self.lists.write(op.span, op.list(), op.inputs(), bytes);
                op.data = value as u64;
            } else if op.done != op.total && !op.has(Marks::LOAN) {
                return Err(Nonsense("it ended a read that is not whole"));
            }
        }
        if outcome == Err(Error::Cancelled) {
            outcome = op.status.and(outcome);
        }
        op.done = if outcome.is_ok() { op.total } else { 0 };
        if let Some(loan) = op.loan() {
            transport.reclaim(LinkId(link), loan);
        }
        let connection = &mut self.connections[link];
        connection.long -= u32::from(op.has(Marks::LONG));
        connection.leave(&mut self.ops, id);
        connection.review();
        if connection.has_queued() {
            self.schedule(link);
        }
        self.finish(id, outcome);
        Ok(())
    }
}
