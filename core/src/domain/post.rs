//! Posting: check a [`Work`], reserve all that it will need, and start it or defer it.
//!
//! Once an operation is accepted nothing can be short for it, so it ends only in a completion.

use super::Domain;
use super::objects::check;
use crate::atomic::ATOMIC_BYTES;
use crate::buffers::{Spans, total_len};
use crate::completion::Kind;
use crate::counter::Change;
use crate::error::{Error, Limit, Misuse, Object};
use crate::handle::{EndpointId, OpId, PeerId};
use crate::limits::MAX_BUFFERS;
use crate::op::{Marks, NO_OBJECT, Op, Payer, Stage};
use crate::region::Range;
use crate::transport::Transport;
use crate::work::{Action, Flags, Work};

const ANY_WORK: Flags = Flags::SILENT.union(Flags::UNCOUNTED).union(Flags::TRACKED);
const LEVELS: Flags = Flags::ARRIVED.union(Flags::DELIVERED).union(Flags::MATCHED);
const INITIATED: Flags = ANY_WORK.union(LEVELS).union(Flags::FENCE);

impl Action<'_> {
    #[inline(always)]
    pub(crate) fn kind_and_flags(&self, flags: Flags) -> (Kind, Flags) {
        let receive = if flags.contains(Flags::MULTI) { Kind::Release } else { Kind::Receive };
        match self {
            Self::Send => (Kind::Send, INITIATED | Flags::TAGGED | Flags::DATA | Flags::INJECT),
            Self::Receive | Self::ReceiveOn(_) => {
                (receive, ANY_WORK | Flags::TAGGED | Flags::MULTI)
            }
            Self::ReceiveClaimed(_) => (Kind::Receive, ANY_WORK | Flags::TAGGED),
            Self::Write(_) => (Kind::Write, INITIATED | Flags::DATA | Flags::INJECT),
            Self::Read(_) => (Kind::Read, INITIATED),
            Self::Atomic(atomic, _) if atomic.fetch => (Kind::Fetch, INITIATED | Flags::INJECT),
            Self::Atomic(..) => (Kind::Atomic, INITIATED | Flags::INJECT | Flags::DATA),
            Self::CounterSet(_) => (Kind::CounterSet, ANY_WORK),
            Self::CounterAdd(_) => (Kind::CounterAdd, ANY_WORK),
        }
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn ranges(&self) -> Option<&[Range]> {
        match self {
            Self::Write(ranges) | Self::Read(ranges) | Self::Atomic(_, ranges) => Some(ranges),
            _ => None,
        }
    }
}

/// The length of the message or access, and how many bytes of the buffers go to the peer.
#[inline(always)]
fn measure(work: &Work<'_>) -> Result<(usize, usize), Error> {
    let (most, limit) = match work.action {
        Action::Atomic(..) => (3 * MAX_BUFFERS, Limit::AtomicBuffers),
        _ => (MAX_BUFFERS, Limit::Buffers),
    };
    if work.buffers.len() > most {
        return Err(Error::Exceeds(limit));
    }
    let ranges = work.action.ranges().unwrap_or_default();
    if ranges.len() > MAX_BUFFERS {
        return Err(Error::Exceeds(Limit::Buffers));
    }
    let local = total_len(work.buffers)?;
    let remote = ranges.iter().fold(0u64, |len, range| len.saturating_add(range.len));
    let (fits, lengths) = match work.action {
        Action::Send => (true, (local, local)),
        Action::Write(_) => (local as u64 == remote, (local, local)),
        Action::Read(_) => (local as u64 == remote, (local, 0)),
        Action::Atomic(atomic, _) => {
            if !atomic.is_supported() {
                return Err(Error::Unsupported);
            }
            if remote > ATOMIC_BYTES as u64 {
                return Err(Error::Exceeds(Limit::AtomicBytes));
            }
            let (len, size) = (remote as usize, atomic.datatype.size() as u64);
            let inputs = atomic.inputs() * len;
            let fits = match atomic.fetch {
                true => local == inputs + len || (local == inputs && len <= 8),
                false => local == inputs,
            };
            (fits && ranges.iter().all(|range| range.len & (size - 1) == 0), (len, inputs))
        }
        _ if work.flags.contains(Flags::MULTI) && work.buffers.len() != 1 => {
            return Err(Error::Invalid(Misuse::MultiList));
        }
        _ => (true, (work.minimum, 0)),
    };
    if fits { Ok(lengths) } else { Err(Error::Invalid(Misuse::Lengths)) }
}

impl Domain<'_> {
    /// Posts an operation. If this succeeds, the operation ends exactly once; if not, nothing has
    /// happened. Unless it is silent, what it sends may wait for [`progress`](Self::progress).
    #[inline(always)]
    pub fn post(&mut self, transport: &mut impl Transport, work: Work<'_>) -> Result<OpId, Error> {
        match self.post_quickly(transport, &work) {
            Some(op) => Ok(op),
            None => self.post_any(transport, &{ work }),
        }
    }

    #[inline(never)]
    fn post_any(&mut self, transport: &mut impl Transport, work: &Work<'_>) -> Result<OpId, Error> {
        let (kind, allowed) = work.action.kind_and_flags(work.flags);
        if !allowed.contains(work.flags) {
            return Err(Error::Invalid(Misuse::Flags));
        }
        let (payer, limit) = match kind {
            Kind::Receive | Kind::Release => (Payer::Receives, Limit::Receives),
            _ => (Payer::Sends, Limit::Sends),
        };
        let has_room = self.room[payer as usize] > 0;
        let op = has_room.then(|| self.ops.insert(Op::new(kind, payer))).flatten();
        let op = op.ok_or(Error::TryAgain(limit))?;
        self.room[payer as usize] -= 1;
        if let Err(error) = self.prepare(op, work) {
            self.let_go(op);
            self.free(op);
            return Err(error);
        }
        let id = OpId(self.ops.handle(op));
        match work.trigger {
            Some(trigger) => self.trigger_if_due(transport, trigger.counter.index()),
            None => self.start(transport, op),
        }
        if payer == Payer::Receives || work.flags.contains(Flags::SILENT) {
            transport.flush();
        }
        Ok(id)
    }

    #[inline(always)]
    fn prepare(&mut self, index: u32, work: &Work<'_>) -> Result<(), Error> {
        let (total, inputs) = measure(work)?;
        let op = &mut self.ops[index];
        let tagged = work.flags.contains(Flags::TAGGED);
        (op.flags, op.context, op.peer, op.total) =
            (work.flags, work.context, work.peer, total as u64);
        op.tag = if tagged { work.tag } else { 0 };
        op.data = if op.payer == Payer::Receives && tagged { work.ignore } else { 0 };
        if work.flags.contains(Flags::DATA) {
            op.data = work.data;
        }
        if let Some([range]) = work.action.ranges() {
            (op.tag, op.address) = (range.key.0, range.address);
        }
        match work.action {
            Action::ReceiveOn(queue) => {
                let queue = check(&self.inboxes.0, queue.0, Object::ReceiveQueue)?;
                (op.inbox, op.marks) = (2 * queue as u16 + u16::from(tagged), Marks::SHARED);
            }
            Action::CounterSet(counter) | Action::CounterAdd(counter) => {
                op.block = check(&self.counters, counter.0, Object::Counter)?;
                op.data = work.data;
                self.counters[op.block].users += 1;
            }
            Action::ReceiveClaimed(claim) => {
                (op.stash[0], op.marks, op.peer) = (claim.to_bits(), Marks::CLAIM, PeerId::ANY);
                self.claimed(claim)?;
            }
            Action::Atomic(atomic, _) => op.inbox = atomic.code(),
            _ => {}
        }
        self.address(index, work)?;
        self.keep_buffers(index, work, inputs)?;
        if work.completions.is_some() || work.counter.is_some() || work.deadline.is_some() {
            self.keep_options(index, work)?;
        }
        work.trigger.map_or(Ok(()), |trigger| self.defer(index, trigger))
    }

    /// Checks the endpoint and the peer, and takes the endpoint's queue and counter.
    #[inline(always)]
    fn address(&mut self, index: u32, work: &Work<'_>) -> Result<(), Error> {
        let Op { kind, payer, peer, marks, .. } = self.ops[index];
        let local = matches!(kind, Kind::CounterSet | Kind::CounterAdd);
        let table = match local || (peer == PeerId::ANY && payer == Payer::Receives) {
            true => None,
            false => Some(self.peer(peer)?.table),
        };
        if marks.contains(Marks::SHARED) || (local && work.endpoint == EndpointId::NONE) {
            return Ok(());
        }
        let endpoint = self.enabled_endpoint(work.endpoint)?;
        if table.is_some_and(|table| table != endpoint.table) {
            return Err(Error::UnknownPeer);
        }
        let inbox = endpoint.inbox + u16::from(work.flags.contains(Flags::TAGGED));
        if payer == Payer::Receives {
            self.ops[index].inbox = inbox;
        }
        self.report_through(index, work.endpoint.index());
        Ok(())
    }

    /// Makes an operation complete to an endpoint's queue, unless it has its own, and counter.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(super) fn report_through(&mut self, op: u32, index: u32) {
        let (op, endpoint) = (&mut self.ops[op], &self.endpoints[index]);
        op.endpoint = index as u16;
        if !op.has(Marks::OWN_QUEUE) {
            op.queue =
                if op.payer == Payer::Sends { endpoint.send_queue } else { endpoint.receive_queue };
        }
        let counted =
            !op.flags.contains(Flags::UNCOUNTED) && endpoint.counter_for(op.kind).is_some();
        op.marks.set(Marks::COUNTED, counted);
    }

    #[inline(always)]
    fn keep_buffers(&mut self, index: u32, work: &Work<'_>, inputs: usize) -> Result<(), Error> {
        let mut injected = Spans::new();
        let mut buffers = work.buffers;
        if work.flags.contains(Flags::INJECT) {
            self.copy_aside(index, work, inputs, &mut injected)?;
            buffers = &injected;
        }
        let (first, rest) =
            buffers.split_first().map(|(first, rest)| (*first, rest)).unwrap_or_default();
        self.ops[index].span = first;
        let ranges = work.action.ranges();
        if !rest.is_empty() || ranges.is_some_and(|ranges| ranges.len() != 1) {
            self.ops[index].extra = self.lists.store(rest, ranges.unwrap_or_default())?;
            self.ops[index].marks |= Marks::EXTRA;
        }
        Ok(())
    }

    /// Copies the first `inputs` bytes, and lists the copy followed by the rest of the buffers.
    fn copy_aside(
        &mut self,
        index: u32,
        work: &Work<'_>,
        inputs: usize,
        spans: &mut Spans,
    ) -> Result<(), Error> {
        if inputs > self.limits.inject_bytes as usize {
            return Err(Error::Exceeds(Limit::InjectBytes));
        }
        // Half of the copies are kept for peers that have no backlog.
        let backlog = self.find_link(work.endpoint, work.peer.index());
        let backlog = backlog.is_some_and(|link| self.connections[link].has_queued());
        let refused = backlog && self.asides.used() >= self.limits.injects.div_ceil(2);
        let block = if refused { None } else { self.asides.take() };
        let op = &mut self.ops[index];
        op.block = block.ok_or(Error::TryAgain(Limit::Injects))?;
        op.marks |= Marks::BLOCK;
        let mut room = self.asides.span(op.block).take(inputs);
        let mut fits = spans.push(room).is_ok();
        for &buffer in work.buffers {
            let copied = room.copy_from(buffer);
            room = room.skip(copied);
            fits &= copied == buffer.len() || spans.push(buffer.skip(copied)).is_ok();
        }
        debug_assert!(fits, "the list has a place for the copy and for every buffer");
        Ok(())
    }

    fn keep_options(&mut self, index: u32, work: &Work<'_>) -> Result<(), Error> {
        let op = &mut self.ops[index];
        if let Some(queue) = work.completions {
            let queue = check(&self.queues, queue.0, Object::CompletionQueue)?;
            self.queues[queue].users += 1;
            op.queue = queue as u16;
            op.marks |= Marks::OWN_QUEUE;
        }
        if let Some(counter) = work.counter {
            op.counter = check(&self.counters, counter.0, Object::Counter)?;
            self.counters[op.counter].users += 1;
            op.marks |= Marks::COUNTER;
        }
        if let Some(deadline) = work.deadline {
            self.insertions += 1;
            let timer = self.deadlines.insert(&mut self.timers, (deadline, self.insertions), index);
            op.timer = timer.ok_or(Error::TryAgain(Limit::Deadlines))?;
            op.marks |= Marks::TIMER;
        }
        Ok(())
    }

    /// Starts a prepared operation, at its posting or at its trigger.
    pub(super) fn start(&mut self, transport: &mut impl Transport, index: u32) {
        let op = &mut self.ops[index];
        op.stage = Stage::Loose;
        let Op { kind, block, data, endpoint, peer, .. } = *op;
        let started = match kind {
            Kind::CounterSet | Kind::CounterAdd => {
                let change =
                    if kind == Kind::CounterSet { Change::Set(data) } else { Change::Add(data) };
                self.count(block, change);
                return self.finish(index, Ok(()));
            }
            Kind::Receive | Kind::Release => self.start_receive(transport, index),
            _ => {
                debug_assert!(endpoint != NO_OBJECT);
                self.link_to(transport, endpoint, peer)
                    .map(|link| self.enqueue(transport, link, index))
            }
        };
        if let Err(error) = started {
            self.stop(index, error);
        }
    }
}
