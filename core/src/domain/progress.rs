//! Progress: take frames and events from the transport, then do the work that they caused.

use super::Domain;
use crate::completion::{Caller, Completion, NoSink, Sink};
use crate::connection::Phase;
use crate::credit::ADAPTS;
use crate::error::{Error, Loss};
use crate::handle::CompletionQueueId;
use crate::hint::{BULK, FIRST_STEPS};
use crate::protocol::eager::Arrivals;
use crate::protocol::{direct, initiator, lent, target, turn, word};
use crate::request::NO_OBJECT;
use crate::storage::NONE;
use crate::transport::{Body, Event, Frame, Header, Leasing, LinkId, Next, Transport};
use crate::wire::{Access, Direct, Envelope, Packet, ProtocolError, Ranges};

/// What a call of [`Domain::progress`] found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// Something happened, so queues and counters may have changed.
    pub worked: bool,
    /// Work may remain: call again before sleeping.
    pub more: bool,
}

impl Progress {
    /// Nothing happened.
    pub const NONE: Self = Self { worked: false, more: false };
}

/// Releases a frame before its completion goes to the sink, which may panic.
struct Releasing<'a, T, S> {
    transport: &'a mut T,
    link: Option<LinkId>,
    sink: &'a mut S,
}

impl<T: Transport, S> Releasing<'_, T, S> {
    #[inline(always)]
    fn release(&mut self) {
        if let Some(link) = self.link.take() {
            self.transport.release(link);
        }
    }
}

impl<T: Transport, S: Sink> Sink for Releasing<'_, T, S> {
    #[inline(always)]
    fn is_there(&self) -> bool {
        self.sink.is_there()
    }

    #[inline(always)]
    fn take(&mut self, completion: &Completion) {
        self.release();
        self.sink.take(completion);
    }
}

impl<'s> Domain<'s> {
    /// Handles up to `budget` frames and as many events, and sends what can be sent.
    /// It never waits, and reads no clock.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn progress(&mut self, transport: &mut impl Transport, budget: u32) -> Progress {
        self.advance(transport, budget, NO_OBJECT, &mut NoSink)
    }

    /// Hands every completion of `queue` to `take`, after making [`progress`](Self::progress) if
    /// there is none. Messages then go straight from the link to `take`, past the queue.
    #[inline(always)]
    pub fn drain(
        &mut self,
        transport: &mut impl Transport,
        budget: u32,
        queue: CompletionQueueId,
        take: impl FnMut(&Completion),
    ) -> Progress {
        let (Ok(queue), mut sink) = (self.ops.queues.check(queue), Caller(take)) else {
            return Progress::NONE;
        };
        let mut progress = Progress::NONE;
        if self.ops.queues.unread(queue).is_empty() {
            progress = self.advance(transport, budget, queue, &mut sink);
        } else {
            // A send that is reported must be on its way.
            transport.flush();
        }
        self.drain_queue(queue, &mut sink);
        progress
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn advance(
        &mut self,
        transport: &mut impl Transport,
        budget: u32,
        mut reader: u16,
        sink: &mut impl Sink,
    ) -> Progress {
        let mut left = budget;
        while left > 0
            && let Some(frame) = transport.next_frame()
        {
            let (body, Frame { link, header, rest, next, .. }) = (frame.body(), frame);
            left -= 1;
            let mut lone = Releasing { transport, link: Some(link), sink };
            let is_delivered = lone.is_there()
                && rest == 0
                && self
                    .arrivals(link, &header)
                    .and_then(
                        #[inline(always)]
                        |mut it| it.deliver(header, body, reader, &mut lone),
                    )
                    .is_some();
            let is_plain =
                is_delivered || self.on_frame(lone.transport, link, &{ header }, &{ body }, rest);
            lone.release();
            match next {
                Next::Return => break,
                Next::Run if is_delivered => {
                    left -= self.deliver_run(transport, link, header.0[0], left, reader, sink)
                }
                Next::Run if is_plain => {
                    let has_news = self.has_unread(reader);
                    left -= self.enqueue_run(transport, link, header.0[0], left, has_news)
                }
                _ => {}
            }
            let has_queued = !is_delivered && self.has_unread(reader);
            if has_queued {
                reader = NO_OBJECT;
            }
            // With its last receive filled, a program posts more. Reading on would only make the
            // next step's messages unexpected.
            if (is_delivered || has_queued) && self.has_no_receive(link, header.0[0]) {
                break;
            }
        }
        let mut worked = left < budget;
        if transport.may_have_events() || self.has_work() {
            worked |= self.attend(transport, budget);
        }
        transport.flush();
        // Whatever was sent or started may have given the transport more to report.
        Progress { worked, more: worked }
    }

    #[inline(always)]
    fn has_unread(&self, reader: u16) -> bool {
        reader != NO_OBJECT && !self.ops.queues.unread(reader).is_empty()
    }

    #[inline(never)]
    fn has_no_receive(&mut self, link: LinkId, first: u64) -> bool {
        self.arrivals(link, &Header([first, 0, 0])).is_some_and(|it| !it.has_receives())
    }

    /// Where such a frame goes, if it is a plain message and its sender has credit to spare.
    #[inline(always)]
    fn arrivals(&mut self, link: LinkId, header: &Header) -> Option<Arrivals<'_, 's>> {
        let flags = Envelope::plain_flags(header).filter(|_| FIRST_STEPS)?;
        let arrivals =
            Arrivals::new(link.0, flags, &mut self.connections, &mut self.ops, &mut self.matcher)?;
        (arrivals.plenty() > 0).then_some(arrivals)
    }

    /// Has `step` take the messages that wait behind one whose header began with `first`, with
    /// their connection and their inbox looked up once. Returns how many.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn run(
        &mut self,
        transport: &mut impl Transport,
        link: LinkId,
        first: u64,
        most: u32,
        mut step: impl FnMut(&mut Arrivals<'_, 's>, Header, Body) -> Option<()>,
    ) -> u32 {
        let first = Header([first, 0, 0]);
        let Some(mut arrivals) = self.arrivals(link, &first) else { return 0 };
        transport.offer_run(
            link,
            most.min(arrivals.plenty()),
            #[inline(always)]
            |frame| {
                Envelope::are_alike(&frame.header, &first)
                    && step(&mut arrivals, frame.header, frame.body()).is_some()
            },
        )
    }

    #[inline(never)]
    fn deliver_run(
        &mut self,
        transport: &mut impl Transport,
        link: LinkId,
        first: u64,
        most: u32,
        queue: u16,
        sink: &mut impl Sink,
    ) -> u32 {
        self.run(
            transport,
            link,
            first,
            most,
            #[inline(always)]
            |it, header, body| it.deliver(header, body, queue, sink),
        )
    }

    #[inline(never)]
    fn enqueue_run(
        &mut self,
        transport: &mut impl Transport,
        link: LinkId,
        first: u64,
        most: u32,
        has_news: bool,
    ) -> u32 {
        self.run(
            transport,
            link,
            first,
            most,
            #[inline(always)]
            |it, header, body| {
                (!has_news || it.has_receives()).then_some(())?;
                it.enqueue(header, body)
            },
        )
    }

    /// Takes any frame, and says whether it was a plain message.
    #[inline(never)]
    fn on_frame(
        &mut self,
        transport: &mut dyn Transport,
        link: LinkId,
        header: &Header,
        body: &Body,
        rest: usize,
    ) -> bool {
        let arrivals = self.arrivals(link, header).filter(|_| rest == 0);
        let is_plain = arrivals
            .and_then(
                #[inline(always)]
                |mut it| it.enqueue(*header, *body),
            )
            .is_some();
        if !(is_plain || FIRST_STEPS && rest == 0 && self.on_word(transport, link.0, header, body))
        {
            self.on_other_frame(transport, link.0, header, body, rest);
        }
        is_plain
    }

    #[inline(never)]
    fn on_word(
        &mut self,
        transport: &mut dyn Transport,
        link: u32,
        header: &Header,
        body: &Body,
    ) -> bool {
        word::on_frame(&mut self.channel(link, transport), header, body.span).is_some()
    }

    #[inline(never)]
    fn on_other_frame(
        &mut self,
        transport: &mut dyn Transport,
        link: u32,
        header: &Header,
        body: &Body,
        rest: usize,
    ) {
        if self.connections[link].is_open()
            && let Err(error) = self.dispatch(transport, link, header, *body, rest)
        {
            warn!("dropping link {}: protocol error: {:?}", link, error);
            self.hang_up(transport, link, Error::PeerLost(Loss::Nonsense));
        }
        self.tell_failure();
    }

    #[inline(always)]
    fn dispatch(
        &mut self,
        transport: &mut dyn Transport,
        link: u32,
        header: &Header,
        mut body: Body,
        rest: usize,
    ) -> Result<(), ProtocolError> {
        let channel = &mut self.channel(link, transport);
        if Access::is_one(header) && rest == 0 {
            let mut ranges = Ranges::new();
            let access = Access::parse(header, &mut body.span, &mut ranges)?;
            return target::on_access(channel, &access, &ranges, body);
        }
        let connection = &mut *channel.link.connection;
        if BULK && Direct::is_one(header) && rest == 0 {
            return match Direct::parse(header, &mut body.span)? {
                Direct::Lease(_) if connection.table.leasing == Leasing::None => Ok(()),
                Direct::Lease(lease) => {
                    channel.leases.insert(link, &mut connection.leases, lease);
                    Ok(())
                }
                Direct::Lend { id, len, loan } => lent::on_lend(channel, id, len, loan),
                Direct::Return { id, was_copied } => lent::on_return(channel, id, was_copied),
            };
        }
        match Packet::parse(header, &mut body.span)? {
            Packet::Part => match connection.landing_message {
                NONE => turn::on_segment(channel, None, body, rest)?,
                message => self.receiver(transport).store(link, message, body.span, rest)?,
            },
            Packet::Segment { id } => turn::on_segment(channel, Some(id), body, rest)?,
            _ if rest > 0 => return Err(ProtocolError::Malformed),
            Packet::Message(envelope, payload) => {
                self.receiver(transport).on_message(link, &envelope, payload, body)?
            }
            Packet::Withdraw { id } => {
                target::on_withdraw(channel, id);
                self.receiver(transport).on_withdraw(link, id)
            }
            Packet::Done { id, outcome, value } => initiator::on_done(channel, id, outcome, value)?,
            Packet::ClearToSend { id, receiver, len } => {
                initiator::on_clear_to_send(channel, id, receiver, len)?
            }
            Packet::Help { id, offset, len, invitation } => {
                initiator::on_help(channel, id, offset, len, invitation)?
            }
            Packet::Want { chunks } => channel.link.on_want(chunks),
            Packet::Credit(grant) => channel.link.on_credit(&grant),
            Packet::Recall(..) | Packet::Return(..) | Packet::Stall(_) if !ADAPTS => {
                return Err(ProtocolError::Malformed);
            }
            Packet::Recall(credit, recall) => channel.link.on_recall(credit, recall),
            Packet::Return(credit, count) => channel.link.on_return(credit, count)?,
            Packet::Stall(credit) => channel.link.on_stall(credit)?,
        }
        Ok(())
    }

    /// Whether calls since the last [`progress`](Self::progress) have left it something to do.
    #[inline(always)]
    pub fn has_work(&self) -> bool {
        self.ops.has_work() | self.connections.has_work()
    }

    /// Handles events and the work that has waited, and says whether there was any.
    #[inline(never)]
    fn attend(&mut self, transport: &mut dyn Transport, mut budget: u32) -> bool {
        let mut event = transport.next_event();
        if event.is_none() && !self.has_work() {
            return false;
        }
        while let Some(next) = event {
            self.on_event(transport, &next);
            budget = budget.saturating_sub(1);
            // The next event may be a peer that needs the slot which this one's turn frees.
            let frees_slot = matches!(next, Event::Lost(..)) && self.connections.is_full();
            event = if budget > 0 && !frees_slot { transport.next_event() } else { None };
        }
        if self.ops.has_work() {
            self.launch_due(transport);
            self.settle();
            if self.ops.take_closed_ending() {
                (0..self.endpoints.high_water()).for_each(|endpoint| self.reap_endpoint(endpoint));
            }
            if self.regions.is_recalling() {
                self.regions.end_leases(|region, span| transport.end_leases(region, span));
                self.mind_leases();
            }
        }
        let mut round = self.connections.start_round();
        while let Some(link) = self.connections.next_turn(&mut round) {
            self.take_turn(transport, link);
        }
        true
    }

    fn on_event(&mut self, transport: &mut dyn Transport, event: &Event) {
        match *event {
            Event::Incoming { port, ref address, ref traits } => {
                self.on_incoming(transport, port, address, traits)
            }
            Event::Opened { link, ref address, ref traits } => {
                self.on_opened(transport, link.0, address, traits)
            }
            Event::Writable(link) => self.connections.schedule(link.0),
            Event::Copied { link, ok } => {
                direct::on_copied(&mut self.channel(link.0, transport), ok)
            }
            Event::Reached { .. } | Event::Unreached(_) if !BULK => {}
            Event::Reached { link, count } => {
                initiator::on_reached(&mut self.channel(link.0, transport), count)
            }
            Event::Unreached(link) => initiator::on_unreached(&mut self.channel(link.0, transport)),
            Event::Lost(link, loss) => self.on_lost(transport, link.0, loss),
            Event::Referred { link, .. } => self.on_lost(transport, link.0, Loss::NoRoute),
        }
    }

    fn take_turn(&mut self, transport: &mut dyn Transport, link: u32) {
        let connection = &self.connections[link];
        if let Phase::Gone = connection.phase() {
            self.connections.free(link).inspect(|&peer| self.peers.add_users(peer, -1));
        } else if connection.is_condemned {
            warn!("dropping link {}: it is owed more than its credit allows", link);
            self.hang_up(transport, link, Error::PeerLost(Loss::Nonsense));
        } else if connection.can_send() {
            turn::take_turn(&mut self.channel(link, transport));
        }
    }
}
