//! Serving peers' reads, writes and atomics.
//!
//! Every range of an access is checked before any byte moves. A short access is served on the
//! spot. A long one takes a slot, and finds its region again for every piece, so that removal
//! stops it at once.

use super::Domain;
use super::outbound::BURST;
use crate::atomic::{ATOMIC_BYTES, Atomic};
use crate::completion::Kind;
use crate::counter::Change;
use crate::credit::{Credit, STASH_BYTES};
use crate::error::Error;
use crate::limits::MAX_BUFFERS;
use crate::memory::Span;
use crate::op::{Marks, Op, Payer, Stage};
use crate::region::{Rights, Slice};
use crate::storage::{Handle, NONE};
use crate::transport::Transport;
use crate::wire::{Access, Nonsense, Packet, Verb};
use crate::work::Flags;

type Slices = heapless::Vec<Slice, MAX_BUFFERS>;

const OUT_OF_TURN: Nonsense = Nonsense("an access came out of turn");

/// How an access ended.
pub(super) struct Ending {
    pub(super) id: u32,
    pub(super) kind: Kind,
    /// Whether it changed the regions.
    pub(super) wrote: bool,
    pub(super) is_atomic: bool,
    pub(super) data: Option<u64>,
    pub(super) outcome: Result<(), Error>,
    pub(super) value: u128,
}

impl Domain<'_> {
    #[inline]
    pub(super) fn on_access(
        &mut self,
        transport: &mut impl Transport,
        link: u32,
        access: &Access,
        body: Span,
    ) -> Result<(), Nonsense> {
        self.spend(link, Credit::Replies, 1)?;
        self.spend(link, Credit::Envelopes, access.data.is_some().into())?;
        let total =
            access.ranges.iter().try_fold(0u64, |total, range| total.checked_add(range.len));
        let total = total.ok_or(Nonsense("an access is longer than 64 bits can say"))?;
        self.connections[link].meter.incoming(access.verb.into(), 1, total);
        let atomic = access.verb.atomic().filter(|atomic| atomic.is_supported());
        let (kind, needs) = match (access.verb, atomic) {
            (Verb::Read, _) => (Kind::RemoteRead, Rights::READ),
            (_, Some(atomic)) if atomic.fetch => (Kind::RemoteRead, atomic.rights()),
            _ => (Kind::RemoteWrite, Rights::WRITE),
        };
        let mut slices = Slices::new();
        let is_atomic = atomic.is_some();
        let outcome = match self.connections[link].rights[usize::from(is_atomic)].contains(needs) {
            true => access.ranges.iter().try_for_each(|range| {
                slices.extend([self.regions.check(range, needs)?]);
                Ok(())
            }),
            false => Err(Error::AccessDenied),
        };
        let wrote = needs.contains(Rights::WRITE);
        let mut ending =
            Ending { id: access.id, kind, wrote, is_atomic, data: access.data, outcome, value: 0 };
        let idle = self.connections[link].list(Stage::Serving).is_empty();
        match (access.verb, atomic) {
            (Verb::Write, _) if body.len() as u64 == total => {
                ending.outcome = outcome.and_then(|()| {
                    self.each_piece(&slices, total, |to, at| {
                        match to.len() {
                            ..=8 => to.store(body.skip(at)),
                            _ => _ = transport.copy_out(to, body.skip(at)),
                        }
                        Ok(())
                    })
                });
            }
            // Parts are on their way whatever the outcome, so they need somewhere to go.
            (Verb::Write, _) if access.loan.is_none() => {
                if self.connections[link].landing != NONE || total == 0 {
                    return Err(OUT_OF_TURN);
                }
                self.connections[link].landing = self.keep_access(link, &ending, &slices, total)?;
                return Ok(());
            }
            _ if outcome.is_err() => {}
            (Verb::Read, _) if total <= STASH_BYTES as u64 && idle => {
                ending.outcome = self.read_value(&slices, total, &mut ending.value);
            }
            (Verb::Write | Verb::Read, _) => {
                let op = self.keep_access(link, &ending, &slices, total)?;
                self.ops[op].keep_loan(access.loan.filter(|_| total > STASH_BYTES as u64));
                if kind == Kind::RemoteWrite && !self.ops[op].has(Marks::LOAN) {
                    self.abandon(op);
                    return Err(OUT_OF_TURN);
                }
                self.connections[link].enter(&mut self.ops, op, Stage::Serving);
                self.schedule(link);
                return Ok(());
            }
            (_, None) => ending.outcome = Err(Error::Unsupported),
            (_, Some(atomic)) => {
                if total > ATOMIC_BYTES as u64 || body.len() != atomic.inputs() * total as usize {
                    return Err(Nonsense("an atomic's operands have the wrong length"));
                }
                if atomic.fetch && total > STASH_BYTES as u64 {
                    return self.fetch_many(transport, link, ending, atomic, &slices, body);
                }
                ending.outcome = self.apply(atomic, &slices, body, &mut |at, old| {
                    ending.value |= if atomic.fetch { old << (8 * at) } else { 0 };
                });
            }
        }
        self.end_access(transport, link, &ending, &slices);
        Ok(())
    }

    /// Visits the first `total` bytes of `slices`, a run at a time, each with its offset.
    #[inline(always)]
    fn each_piece(
        &self,
        slices: &[Slice],
        total: u64,
        mut action: impl FnMut(Span, usize) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut at = 0;
        while at < total {
            let piece = self.regions.piece(&self.lists, slices, at)?.0;
            action(piece, at as usize)?;
            at += piece.len() as u64;
        }
        Ok(())
    }

    #[inline]
    fn read_value(&self, slices: &[Slice], total: u64, value: &mut u128) -> Result<(), Error> {
        self.each_piece(slices, total, |from, at| {
            *value |= from.load() << (8 * at);
            Ok(())
        })
    }

    /// Applies an atomic to every element, once all of them are known to be aligned.
    fn apply(
        &self,
        atomic: Atomic,
        slices: &[Slice],
        inputs: Span,
        fetched: &mut dyn FnMut(usize, u128),
    ) -> Result<(), Error> {
        let (size, align) = (atomic.datatype.size(), atomic.datatype.align());
        let total = slices.iter().map(|slice| slice.len).sum();
        self.each_piece(slices, total, |piece, _| {
            let aligned = piece.as_ptr().addr() & (align - 1) == 0 && piece.len() & (size - 1) == 0;
            if aligned { Ok(()) } else { Err(Error::Misaligned) }
        })?;
        self.each_piece(slices, total, |mut piece, mut at| {
            while !piece.is_empty() {
                let operand = inputs.skip(at).take(size).bits();
                let compare = inputs.skip(total as usize + at).take(size).bits();
                fetched(at, piece.take(size).update(|old| atomic.apply(old, operand, compare)));
                (piece, at) = (piece.skip(size), at + size);
            }
            Ok(())
        })
    }

    /// A fetch whose old values do not fit an answer keeps them in the connection's one block.
    fn fetch_many(
        &mut self,
        transport: &mut impl Transport,
        link: u32,
        mut ending: Ending,
        atomic: Atomic,
        slices: &Slices,
        inputs: Span,
    ) -> Result<(), Nonsense> {
        let idle = self.connections[link].list(Stage::Serving).is_empty();
        let block = idle.then(|| self.fetched.take()).flatten().ok_or(OUT_OF_TURN)?;
        let total = slices.iter().map(|slice| slice.len).sum();
        let span = self.fetched.span(block).take(total as usize);
        ending.outcome = self.apply(atomic, slices, inputs, &mut |at, old| {
            span.skip(at).write(&old.to_le_bytes()[..atomic.datatype.size()]);
        });
        let index = self
            .keep_access(link, &ending, slices, total)
            .inspect_err(|_| self.fetched.release(block))?;
        let op = &mut self.ops[index];
        (op.block, op.span) = (block, span);
        op.marks |= Marks::BLOCK;
        self.connections[link].enter(&mut self.ops, index, Stage::Serving);
        self.serve(transport, link);
        Ok(())
    }

    fn keep_access(
        &mut self,
        link: u32,
        ending: &Ending,
        slices: &Slices,
        total: u64,
    ) -> Result<u32, Nonsense> {
        let mut op =
            Op { link, total, status: ending.outcome, ..Op::new(ending.kind, Payer::Reply) };
        (op.remote, op.data, op.inbox) = (ending.id, ending.data.unwrap_or(0), ending.wrote.into());
        op.flags.set(Flags::DATA, ending.data.is_some());
        let connection = &mut self.connections[link];
        if let [slice] = slices[..] {
            (op.tag, op.address) = (slice.region.0, slice.offset);
        } else if connection.list(Stage::Serving).is_empty() && connection.landing == NONE {
            connection.slices.clone_from(slices);
            op.marks |= Marks::RANGES;
        } else {
            return Err(OUT_OF_TURN);
        }
        let index = self.ops.insert(op).ok_or(Nonsense("no slot is left for its access"))?;
        self.hold(link, Credit::Replies, 1);
        self.hold(link, Credit::Envelopes, ending.data.is_some().into());
        Ok(index)
    }

    fn slices_of(&self, op: &Op) -> Slices {
        match op.has(Marks::RANGES) {
            true => self.connections[op.link].slices.clone(),
            false => [Slice { region: Handle(op.tag), offset: op.address, len: op.total }]
                .into_iter()
                .collect(),
        }
    }

    /// The next run of a served access's region, or nothing once the access has failed.
    pub(super) fn served_piece(&mut self, index: u32) -> (Span, u32) {
        let op = &self.ops[index];
        let piece =
            op.status.and_then(|()| self.regions.piece(&self.lists, &self.slices_of(op), op.done));
        piece.unwrap_or_else(|error| {
            self.ops[index].status = Err(error);
            (Span::EMPTY, NONE)
        })
    }

    /// Sends the bytes of the oldest served reads.
    pub(super) fn serve(&mut self, transport: &mut impl Transport, link: u32) {
        for _ in 0..BURST {
            let Some(index) = self.connections[link].list(Stage::Serving).first() else { return };
            let Op { kind, marks, total, done, status, remote: id, .. } = self.ops[index];
            if kind != Kind::RemoteRead || marks.contains(Marks::LOAN) {
                return;
            }
            if total <= STASH_BYTES as u64 || done == total || status.is_err() {
                self.served(transport, index);
            } else if !self.send_segment(transport, index, Packet::Segment { id }, total) {
                return;
            }
        }
        self.schedule(link);
    }

    /// A long access has moved its last byte, or has failed.
    pub(super) fn served(&mut self, transport: &mut impl Transport, index: u32) {
        let op = self.ops[index];
        let (slices, data) =
            (self.slices_of(&op), op.flags.contains(Flags::DATA).then_some(op.data));
        let mut ending = Ending {
            id: op.remote,
            kind: op.kind,
            wrote: op.inbox != 0,
            is_atomic: op.has(Marks::BLOCK),
            data,
            outcome: op.status,
            value: 0,
        };
        if op.kind == Kind::RemoteRead && op.total <= STASH_BYTES as u64 {
            ending.outcome = self.read_value(&slices, op.total, &mut ending.value);
        }
        self.abandon(index);
        self.end_access(transport, op.link, &ending, &slices);
        self.schedule(op.link);
    }

    /// Frees a served access's slot.
    pub(super) fn abandon(&mut self, index: u32) {
        let Op { link, flags, .. } = self.ops[index];
        self.connections[link].leave(&mut self.ops, index);
        self.let_go(index);
        self.release(link, Credit::Envelopes, flags.contains(Flags::DATA).into());
        self.free(index);
    }

    /// Answers an access and, if it succeeded, counts and reports it.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(super) fn end_access(
        &mut self,
        transport: &mut impl Transport,
        link: u32,
        ending: &Ending,
        slices: &[Slice],
    ) {
        let Ending { id, kind, outcome, value, .. } = *ending;
        self.answer(transport, link, Packet::Done { id, outcome, value }, Credit::Replies);
        if outcome.is_err() {
            return;
        }
        let endpoint = self.connections[link].endpoint.index();
        if let Some(counter) = self.endpoints[endpoint].counter_for(kind) {
            self.count(counter, Change::Add(1));
        }
        for (nth, slice) in slices.iter().enumerate().filter(|_| ending.wrote) {
            let counter =
                self.regions.slots.get(slice.region).map_or(NONE, |region| region.counter);
            if counter != NONE && slices[..nth].iter().all(|earlier| earlier.region != slice.region)
            {
                self.count(counter, Change::Add(1));
            }
        }
        if let Some(data) = ending.data {
            self.report_remote_data(link, data, ending.is_atomic, slices);
        }
    }

    fn report_remote_data(&mut self, link: u32, data: u64, is_atomic: bool, slices: &[Slice]) {
        let connection = &self.connections[link];
        let region = slices.first().and_then(|slice| self.regions.slots.get(slice.region));
        let origin = if is_atomic { Flags::ATOMIC } else { Flags::empty() };
        let op = Op {
            flags: Flags::DATA | Flags::UNCOUNTED | origin,
            context: region.map_or(0, |region| region.context),
            data,
            peer: connection.source,
            done: slices.iter().map(|slice| slice.len).sum(),
            link,
            ..Op::new(Kind::RemoteWrite, Payer::Envelope)
        };
        let endpoint = connection.endpoint.index();
        let Some(index) = self.ops.insert(op) else { return self.condemn(link) };
        self.hold(link, Credit::Envelopes, 1);
        self.report_through(index, endpoint);
        self.finish(index, Ok(()));
    }
}
