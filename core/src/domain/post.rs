//! Posting: check a [`Work`], reserve all that it will need, and start it or defer it.
//!
//! The first step is inlined into the caller, so that options which it does not use cost nothing.
//! It ends the commonest work without reserving anything.

use super::Domain;
use crate::completion::{Caller, Completion, NoSink, Sink, Started};
use crate::counter::Change;
use crate::credit::{Credit, STASH_BYTES};
use crate::endpoint::Home;
use crate::error::Error;
use crate::handle::{EndpointId, OpId, PeerId};
use crate::hint::{FIRST_STEPS, cold};
use crate::matching::Filter;
use crate::memory::{ShortSpan, Span};
use crate::operation::{Placement, Shape, line_of};
use crate::protocol::{eager, initiator, leased, word};
use crate::request::{NO_OBJECT, Request, Stage, Task};

use crate::storage::NONE;
use crate::transport::{Leasing, LinkId, Transport};
use crate::wire::Verb;
use crate::work::{Action, Flags, Kind, Work};

/// Triggered operations that start in one call; the rest wait for progress. So a chain of any
/// length needs no stack, and a cycle cannot starve other work.
const STARTS_AT_ONCE: u32 = 256;

const PLAIN_RECEIVE: Flags = Flags::TAGGED.union(Flags::TRACKED).union(Flags::UNCOUNTED);
const PLAIN_SEND: Flags = PLAIN_RECEIVE
    .union(Flags::DATA)
    .union(Flags::INJECT)
    .union(Flags::SILENT)
    .union(Flags::ARRIVED);

/// Calls a step that is not inlined. It gets a copy of the work, and gives its result in pieces, so
/// that neither passes through memory in the first step.
#[inline(always)]
fn second_step(
    work: Work<'_>,
    step: impl FnOnce(&Work<'_>, &mut OpId) -> Result<(), Error>,
) -> Result<OpId, Error> {
    cold();
    let (mut op, lone) = (OpId::NONE, [work.buffers.first().copied().unwrap_or_default()]);
    let buffers = if work.buffers.len() == 1 { &lone } else { work.buffers };
    let copy = work.with_buffers(buffers);
    step(if FIRST_STEPS { &copy } else { &work }, &mut op).map(|()| op)
}

impl Domain<'_> {
    /// Posts an operation. If this succeeds, the operation ends exactly once; if not, nothing has
    /// happened. Unless it is silent, what it sends may wait for [`progress`](Self::progress).
    #[inline(always)]
    pub fn post(&mut self, transport: &mut impl Transport, work: Work<'_>) -> Result<OpId, Error> {
        match self.first_step(transport, &work, &mut NoSink) {
            Some(Started::Pending(op)) => Ok(op),
            Some(Started::Done) => Ok(OpId::NONE),
            None => second_step(
                work,
                #[inline(always)]
                |work, op| self.reserve_and_launch(transport, work, op),
            ),
        }
    }

    /// As [`post`](Self::post), but if the operation ends at once, `done` may get its completion
    /// before this returns. That takes no room in the queue, and so passes those that are in it.
    #[inline(always)]
    pub fn start(
        &mut self,
        transport: &mut impl Transport,
        work: Work<'_>,
        done: impl FnMut(&Completion),
    ) -> Result<Started, Error> {
        let mut sink = Caller(done);
        if let Some(started) = self.first_step(transport, &work, &mut sink) {
            return Ok(started);
        }
        let op = second_step(
            work,
            #[inline(always)]
            |work, op| self.post_aside(transport, work, op),
        )?;
        // A send may wait for a flush, and a multi-receive's release must follow its messages.
        let has_ended = |it: &Request| it.stage == Stage::Finished && it.kind == Kind::Receive;
        if work.kind() != Kind::Receive || !self.ops.requests.get(op.0).is_some_and(has_ended) {
            return Ok(Started::Pending(op));
        }
        sink.take(&self.read(op.index()));
        Ok(Started::Done)
    }

    /// The part of [`start`](Self::start) that ends a send at once, for a binding that cannot inline
    /// the rest. If it returns false, nothing has changed.
    #[doc(hidden)]
    #[inline(always)]
    pub fn send_at_once(&mut self, transport: &mut impl Transport, work: &Work<'_>) -> bool {
        matches!(work.action, Action::Send)
            && self.first_step(transport, work, &mut Caller(|_: &Completion| ())).is_some()
    }

    #[inline(never)]
    fn post_aside(
        &mut self,
        transport: &mut impl Transport,
        work: &Work<'_>,
        op: &mut OpId,
    ) -> Result<(), Error> {
        self.post(transport, *work).map(|posted| *op = posted)
    }

    /// Sends or posts one plain buffer by its peer's route. A completion goes to `sink` if that is
    /// there, and otherwise to its queue.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn first_step(
        &mut self,
        transport: &mut impl Transport,
        work: &Work<'_>,
        sink: &mut impl Sink,
    ) -> Option<Started> {
        let (true, &[buffer], None, None, None) = (
            FIRST_STEPS && !work.is_strided(),
            work.buffers,
            work.trigger,
            work.counter,
            work.completions,
        ) else {
            return None;
        };
        match work.action {
            Action::Send if PLAIN_SEND.contains(work.flags) => {
                self.send_whole(transport, work, buffer, sink)
            }
            Action::Receive if PLAIN_RECEIVE.contains(work.flags) && work.deadline.is_none() => {
                self.receive_plainly(work, buffer, sink)
            }
            Action::Write(_) | Action::Read(_) | Action::Atomic(..) if work.deadline.is_none() => {
                self.access_word(transport, work, buffer, sink)
            }
            _ => None,
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn send_whole(
        &mut self,
        transport: &mut impl Transport,
        work: &Work<'_>,
        buffer: Span,
        sink: &mut impl Sink,
    ) -> Option<Started> {
        let link = self.peers.route(work.peer, work.endpoint)?.link;
        let (connection, flags) = (self.connections.get_mut(link)?, work.flags);
        let is_queued = !flags.contains(Flags::SILENT) && !sink.is_there();
        // What a link gathers leaves when its completion is read from the queue.
        let limit = if is_queued || flags.contains(Flags::SILENT) {
            connection.limit
        } else {
            connection.limit_at_once
        };
        let is_plain = buffer.len() < limit
            && (!flags.contains(Flags::ARRIVED) || connection.table.arrives_on_send)
            && (!flags.contains(Flags::INJECT) || buffer.len() <= self.ops.inject_bytes())
            && (sink.is_there() || !flags.contains(Flags::SILENT | Flags::TRACKED))
            && (!is_queued || self.ops.requests.room_for(false) > 0);
        is_plain.then_some(())?;
        let mut line = line_of(work, Kind::Send, ShortSpan::of_len(buffer.len() as u32));
        // The same call twice: most of its tests fold away for a payload that costs no chunk.
        match buffer.len() {
            ..=STASH_BYTES => eager::send(connection, link, transport, &line, buffer)?,
            _ => eager::send(connection, link, transport, &line, buffer)?,
        }
        if is_queued {
            (line.endpoint, line.queue) = (work.endpoint.index() as u16, connection.send_queue);
            return Some(Started::Pending(self.ops.record(line)));
        }
        sink.take(&Completion::of(&line, OpId::NONE));
        Some(Started::Done)
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn access_word(
        &mut self,
        transport: &mut impl Transport,
        work: &Work<'_>,
        buffer: Span,
        sink: &mut impl Sink,
    ) -> Option<Started> {
        // A live connection vouches for its endpoint.
        let link =
            self.connections.find(self.peers.get(work.peer).ok()?.connection, work.endpoint)?;
        let (connection, endpoint) = (&mut self.connections[link], work.endpoint.index());
        let counter = self.endpoints[endpoint].counter_for(work.kind(), work.flags);
        let placement = Placement {
            endpoint: endpoint as u16,
            queue: connection.send_queue,
            counter,
            ..Placement::NONE
        };
        let &[range] = work.action.ranges() else { return None };
        let Some(lease) = self.leases.find(link, &mut connection.leases, range.key) else {
            let sent = word::send((link, connection), transport, &mut self.ops, work, &placement);
            return sent.map(Started::Pending);
        };

        let (Shape { kind, total, inputs }, flags) = (Shape::of(work).ok()?, work.flags);
        let atomic = if let Action::Atomic(it, _) = work.action { Some(it) } else { None };
        let place = lease.place(&range, atomic.is_some(), leased::needs(kind, atomic))?;
        let is_queued = !flags.contains(Flags::SILENT) && !sink.is_there();
        let is_plain = connection.table.leasing == Leasing::Mapped
            && leased::is_word(place, range.len, atomic)
            && connection.limit > 0
            && connection.order.bulk.unanswered == 0
            && !flags.intersects(Flags::FENCE | Flags::DATA)
            && (!flags.contains(Flags::INJECT) || inputs <= self.ops.inject_bytes())
            && (sink.is_there() || !flags.contains(Flags::SILENT | Flags::TRACKED))
            && (!is_queued || self.ops.requests.room_for(false) > 0);
        is_plain.then_some(())?;
        let operands = buffer.take(inputs);
        // The same call twice: most of its tests fold away for the commonest length.
        let value = match total {
            8 => leased::touch(transport, (LinkId(link), place, 8), kind, atomic, operands)?,
            len => leased::touch(transport, (LinkId(link), place, len), kind, atomic, operands)?,
        };
        connection.meter.outgoing(Verb::of(kind, atomic).into(), range.len);
        connection.meter.copied(total);
        let mut line = line_of(work, kind, ShortSpan::of_len(total as u32));
        if matches!(kind, Kind::Read | Kind::Fetch) {
            line.data = value;
            buffer.skip(inputs).write(&value.to_le_bytes());
        }
        if counter != NONE {
            self.ops.count(counter, Change::Add(1));
        }
        if is_queued {
            (line.endpoint, line.queue) = (placement.endpoint, placement.queue);
            return Some(Started::Pending(self.ops.record(line)));
        }
        sink.take(&Completion::of(&line, OpId::NONE));
        Some(Started::Done)
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn receive_plainly(
        &mut self,
        work: &Work<'_>,
        buffer: Span,
        sink: &mut impl Sink,
    ) -> Option<Started> {
        let mut line = line_of(work, Kind::Receive, ShortSpan::new(buffer)?);
        let Home { inbox, queue } = match self.peers.route(work.peer, work.endpoint) {
            Some(route) => route.home,
            None if work.peer == PeerId::ANY => self.endpoints.get(work.endpoint.0)?.home,
            None => return None,
        };
        (line.endpoint, line.queue) = (work.endpoint.index() as u16, queue);
        let inbox = inbox | u16::from(work.flags.contains(Flags::TAGGED));
        let mut door = self.matcher.try_door(inbox)?;
        if door.has_messages() {
            let filter = Filter::of(&line);
            (sink.is_there() || self.ops.requests.room_for(true) > 0).then_some(())?;
            if let Some(message) = door.pop_tiny(&filter, buffer.len()) {
                eager::address(
                    &mut line,
                    message.flags(),
                    message.tag,
                    message.data,
                    message.source,
                );
                let len = buffer.write(message.tiny().unwrap_or_default());
                line.set_plain(ShortSpan::of_len(len as u32));
                self.connections.release(message.link, Credit::Envelopes, 1);
                if !sink.is_there() {
                    return Some(Started::Pending(self.ops.record(line)));
                }
                sink.take(&Completion::of(&line, OpId::NONE));
                return Some(Started::Done);
            }
            cold();
            self.matcher.find_message(inbox, &{ filter }).is_none().then_some(())?;
            door = self.matcher.door(inbox);
        }
        Some(Started::Pending(door.post_new(&mut self.ops.requests, line)?))
    }

    #[inline(never)]
    fn reserve_and_launch(
        &mut self,
        transport: &mut dyn Transport,
        work: &Work<'_>,
        op: &mut OpId,
    ) -> Result<(), Error> {
        let shape = Shape::of(work)?;
        let placement = self.place(work, shape.kind)?;
        let index = self.ops.reserve(work, &shape, &placement)?;
        *op = self.ops.requests.id(index);
        match work.trigger {
            Some(trigger) => {
                self.ops.collect_due(trigger.counter.index());
                self.launch_due(transport);
            }
            None => self.launch(transport, index),
        }
        if matches!(shape.kind, Kind::Receive | Kind::Release) || work.flags.contains(Flags::SILENT)
        {
            transport.flush();
        }
        Ok(())
    }

    /// Checks the objects that a work names.
    #[inline(always)]
    fn place(&self, work: &Work<'_>, kind: Kind) -> Result<Placement, Error> {
        let mut placement = Placement::NONE;
        let peer = match work.action {
            Action::CounterSet(_) | Action::CounterAdd(_) if work.endpoint == EndpointId::NONE => {
                return Ok(placement);
            }
            Action::CounterSet(_) | Action::CounterAdd(_) => None,
            Action::ReceiveClaimed(claim) => self.matcher.claimed(claim).map(|_| None)?,
            Action::Receive | Action::ReceiveOn(_) if work.peer == PeerId::ANY => None,
            _ => Some(self.peers.get(work.peer)?),
        };
        if let Action::ReceiveOn(queue) = work.action {
            return Ok(Placement { shared: Some(self.matcher.inbox_of(queue)?), ..placement });
        }
        let endpoint = self.endpoints.enabled(work.endpoint)?;
        if let Some(peer) = peer {
            (peer.table == endpoint.table).then_some(()).ok_or(Error::UnknownPeer)?;
            let link = || self.connections.find(peer.connection, work.endpoint);
            placement.has_backlog = work.flags.contains(Flags::INJECT)
                && link().is_some_and(|link| self.connections[link].order.has_queued());
        }
        (placement.endpoint, placement.queue) =
            (work.endpoint.index() as u16, endpoint.queue_for(kind));
        Ok(Placement { counter: endpoint.counter_for(kind, work.flags), ..placement })
    }

    /// Starts the requests whose triggers have fired.
    #[inline(never)]
    pub(super) fn launch_due(&mut self, transport: &mut dyn Transport) {
        for _ in 0..STARTS_AT_ONCE {
            let Some(index) = self.ops.first_due() else { break };
            self.ops.untrigger(index);
            self.launch(transport, index);
        }
        transport.flush();
    }

    /// Starts a reserved request, at its posting or at its trigger.
    fn launch(&mut self, transport: &mut dyn Transport, index: u32) {
        let (&mut Request { kind, data, endpoint, peer, .. }, detail) =
            self.ops.requests.open(index);
        let launched = match detail.task {
            Task::Count(counter) => {
                self.ops.count(
                    counter,
                    if kind == Kind::CounterSet { Change::Set(data) } else { Change::Add(data) },
                );
                return self.ops.finish(index, Ok(()));
            }
            Task::Claim(claim) => self
                .matcher
                .claimed(claim)
                .map(|message| self.receiver(transport).take(index, message)),
            Task::Expect(_) => self.launch_receive(transport, index),
            _ => self
                .link_to(transport, endpoint, peer)
                .map(|link| initiator::submit(&mut self.channel(link, transport), index)),
        };
        if let Err(error) = launched {
            self.stop(index, error);
        }
        self.tell_failure();
    }

    fn launch_receive(&mut self, transport: &mut dyn Transport, index: u32) -> Result<(), Error> {
        let (Request { peer, endpoint, .. }, id) =
            (self.ops.requests[index], self.ops.requests.id(index));
        let source = if peer == PeerId::ANY { peer } else { self.peers.get(peer)?.source() };
        if source != peer {
            self.ops.requests[index].peer = source;
            self.ops.requests.mark_aliased(index);
        }
        let is_posted = self.receiver(transport).match_or_post(index);
        if peer == PeerId::ANY || endpoint == NO_OBJECT {
            return Ok(());
        }
        if !is_posted {
            self.aim(self.endpoints.id(endpoint), peer.index());
            return Ok(());
        }
        // Waiting for a peer is a use of it: only a connection can tell that it is gone.
        match self.link_to(transport, endpoint, peer) {
            // A failed dial has already ended the receives that name its peer.
            Err(error)
                if self.ops.requests.get(id.0).is_some_and(|it| it.stage == Stage::Fresh) =>
            {
                Err(error)
            }
            _ => Ok(()),
        }
    }
}
