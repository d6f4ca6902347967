//! What arrives: each datagram is checked, matched to its connection, and acted on.

use super::connection::{State, Timer};
use super::doubt::Doubt;
use super::wire::{self, Kind, PREAMBLE_BYTES, Preamble, Route};
use super::{Arrival, Datagrams, Discard, NONE, Network, Reading, receiver};
use crate::error::Loss;
use crate::link::connector::Setback;
use crate::link::handshake::Greeting;
use crate::link::seal::{Age, Cipher};
use crate::memory::Span;
use crate::transport::Frame;

/// How long an acknowledgement waits for data to carry it, in nanoseconds.
const ACK_DELAY: u64 = 200_000;
/// The most datagrams read in search of one frame, so that a flood cannot hold the engine.
const BUDGET: u32 = 64;
/// On a small processor a key exchange takes millions of instructions. So there the budget lasts
/// until the flush that ends a call of progress, and one greeting uses it up.
const IS_RATIONED: bool = cfg!(target_os = "none");

impl Reading {
    fn new(slot: u32, payload: &[u8], buffer: u32) -> Self {
        // SAFETY: the span is only read, and while it is being read the network is not given the
        // inbox and the buffer is in no chain.
        let rest = unsafe { Span::new(payload.as_ptr().cast_mut(), payload.len()) };
        Self { slot, rest, buffer }
    }
}

impl<N: Network, C: Cipher> Datagrams<'_, N, C> {
    #[inline]
    pub(super) fn read_frame(&mut self) -> Option<Frame<'static>> {
        if self.reading.is_none() {
            self.read_network();
        }
        let reading = self.reading.as_mut()?;
        let slot = reading.slot;
        if let Some((header, body)) = wire::parse_frame(&mut reading.rest) {
            return Some(Frame::new(self.connections[slot].link, header, body, 0));
        }
        self.reject(slot);
        self.next_datagram();
        None
    }

    #[inline]
    pub(super) fn release_frame(&mut self) {
        if self.reading.as_ref().is_some_and(|reading| reading.rest.is_empty()) {
            self.next_datagram();
        }
    }

    /// Goes on to the datagram that was waiting for the one just read, if there is one.
    fn next_datagram(&mut self) {
        let Some(Reading { slot, buffer, .. }) = self.reading.take() else { return };
        if buffer != NONE {
            receiver::release(&mut self.pool, buffer);
        }
        let connection = &mut self.connections[slot];
        if let Some(buffer) = connection.receiver.ready(&mut self.pool) {
            self.reading = Some(Reading::new(slot, self.pool.buffers[buffer].filled(), buffer));
        } else if let State::Lost(_) = connection.state {
            self.notices.push(slot);
        }
    }

    #[cold]
    fn reject(&mut self, slot: u32) {
        let connection = &mut self.connections[slot];
        connection.receiver.clear(&mut self.pool);
        self.network.discarded(connection.route.peer, Discard::Nonsense);
        self.abort(slot, Loss::Nonsense);
    }

    fn read_network(&mut self) {
        for _ in 0..BUDGET {
            if self.reading.is_some() || self.admitted.is_some() {
                return;
            }
            if IS_RATIONED && self.fruitless >= BUDGET {
                self.backlog = true;
                return;
            }
            let arrival = self.network.receive(self.inbox);
            self.backlog = arrival.is_some();
            let Some(arrival) = arrival else { return };
            self.on_arrival(arrival);
            self.fruitless += u32::from(IS_RATIONED && self.reading.is_none());
        }
    }

    fn on_arrival(&mut self, Arrival { port, from, bytes, bounced }: Arrival) {
        let datagram = self.inbox.get(bytes.clone()).unwrap_or_default();
        if let Some(loss) = bounced {
            if let Some(sent) = Preamble::parse(datagram) {
                self.on_bounce(Route { slot: sent.from, ..Route::back(port, from, &sent) }, loss);
            }
            return;
        }
        let Some(preamble) = Preamble::parse_checked(datagram, &self.network) else {
            return self.network.discarded(from, Discard::Garbled);
        };
        let back = Route::back(port, from, &preamble);
        let (state, mut end, mut age) = (self.state_of(&back), bytes.end, Age::Newest);
        let is_ours = state != State::Vacant;
        let connection = self.connections.get_mut(back.slot).filter(|_| is_ours);
        match (connection.filter(|it| it.keys.is_some()), preamble.is_sealed, preamble.kind) {
            (Some(connection), true, Kind::Data | Kind::Ack | Kind::Reset) => {
                let keys = connection.keys.as_mut();
                let opened = keys.and_then(|keys| wire::open(&mut self.inbox[bytes.clone()], keys));
                let Some(opened) = opened else {
                    return self.network.discarded(from, Discard::Forged);
                };
                (end, age) = (bytes.start + opened.0, opened.1);
                if age == Age::Newest {
                    (connection.route.peer, connection.doubt) = (from, Doubt::NONE);
                }
            }
            (Some(_), true, _) | (Some(_), false, Kind::Data | Kind::Ack) => {
                return self.network.discarded(from, Discard::Forged);
            }
            (None, true, _) if is_ours && state != State::Dialling => {
                return self.network.discarded(from, Discard::Forged);
            }
            _ => {}
        }
        let payload = bytes.start + PREAMBLE_BYTES..end;
        match (preamble.kind, state) {
            (Kind::Data | Kind::Ack, State::Open | State::Draining) => {
                self.on_traffic(&preamble, payload, age);
            }
            _ => {
                let payload = &self.inbox[payload];
                let (greeting, reason) = (payload.try_into().ok(), wire::parse_refusal(payload));
                self.on_control(&preamble, back, state, greeting, reason);
            }
        }
    }

    /// The state of the connection that `route` names, or vacant if it is another's or none.
    fn state_of(&self, route: &Route) -> State {
        let connection = self.connections.get(route.slot);
        connection
            .filter(|it| (it.route.port, it.route.number) == (route.port, route.number))
            .map_or(State::Vacant, |it| it.state)
    }

    fn on_traffic(&mut self, preamble: &Preamble, payload: core::ops::Range<usize>, age: Age) {
        let (slot, pool, payload) = (preamble.to, &mut self.pool, &self.inbox[payload]);
        let connection = &mut self.connections[slot];
        let (sender, is_data) = (&mut connection.sender, preamble.kind == Kind::Data);
        let (bits, probes) = (if is_data { &[] } else { payload }, connection.retries);
        let acknowledged = sender.acknowledge(pool, preamble.receipt, bits, probes, self.now);
        let Some(progress) = acknowledged.ok().filter(|_| payload.len() <= wire::PAYLOAD_BYTES)
        else {
            return self.reject(slot);
        };
        if !is_data {
            sender.note_copies(preamble.sequence);
        }
        sender.round_trip.echoed(preamble.receipt.echo, self.now);
        // Keep-alives alone do not count, since a path may carry them and drop longer datagrams.
        if progress || (sender.is_idle() && age == Age::Newest) {
            connection.silence = 0;
        }
        if connection.refused && sender.may_grow(pool) {
            self.notices.push(slot);
        }
        if sender.due() > 0 || (connection.state == State::Draining && sender.is_idle()) {
            self.dirty.push(slot);
        }
        if progress {
            (connection.retry, connection.retries) = (Timer::Off, 0);
            connection.await_answer(self.beat);
        }
        if is_data {
            if connection.receiver.take(pool, preamble, payload) {
                self.reading = Some(Reading::new(slot, payload, NONE));
            }
            if connection.ack == Timer::Off {
                connection.ack = Timer::After(ACK_DELAY);
                self.timed.push(slot);
            }
            if connection.receiver.has_gap() {
                self.dirty.push(slot);
            }
        }
        if preamble.urgent {
            connection.acknowledge(pool, &mut self.network, false);
        }
    }

    #[cold]
    fn on_control(
        &mut self,
        preamble: &Preamble,
        back: Route,
        state: State,
        greeting: Option<Greeting>,
        reason: Loss,
    ) {
        let (slot, is_dialling) = (back.slot, state == State::Dialling);
        if IS_RATIONED && (greeting.is_some() || is_dialling) {
            self.fruitless = BUDGET;
        }
        let connection = self.connections.get(slot).filter(|it| it.route.port == back.port);
        match (preamble.kind, &greeting) {
            (Kind::Hello | Kind::Proof | Kind::Answer, None) => {
                self.network.discarded(back.peer, Discard::Garbled);
            }
            (Kind::Hello | Kind::Proof, Some(it)) => self.on_caller(preamble.kind, back, it),
            (Kind::Answer, Some(it)) if is_dialling => self.on_answer(back, it),
            (Kind::Refusal, _) if is_dialling => {
                self.fail_at(slot, back.peer, Setback::Fatal(reason))
            }
            (Kind::Answer | Kind::Refusal, _) => {}
            (Kind::Data | Kind::Ack, _) => {
                // The listener's first frames can overtake its welcome.
                let early = connection
                    .is_some_and(|it| it.is_proving() && it.route.peer_slot == back.peer_slot);
                if state == State::Closing {
                    self.connections[slot].reset(&mut self.network, false);
                } else if !early {
                    back.reset(&mut self.network);
                }
            }
            (Kind::Reset, _) => {
                // A dialler that gives up before its welcome knows only the attempt's number.
                let gave_up = connection
                    .is_some_and(|it| it.connector.is_none() && it.attempt == back.number);
                if is_dialling && self.connections[slot].is_proving() {
                    self.fail_attempt(slot, Setback::Busy);
                } else if preamble.is_sealed && !matches!(state, State::Vacant | State::Dialling) {
                    self.lose(slot, Loss::HungUp);
                } else if gave_up || !matches!(state, State::Vacant | State::Dialling) {
                    self.on_hint(slot);
                }
                if preamble.urgent {
                    back.reset(&mut self.network);
                }
            }
        }
    }

    /// A broken path may mend, so only a closed port ends a link that is open.
    #[cold]
    fn on_bounce(&mut self, sent: Route, loss: Loss) {
        match self.state_of(&sent) {
            State::Vacant => {}
            State::Dialling => self.fail_at(sent.slot, sent.peer, Setback::Unreachable(loss)),
            _ if loss == Loss::HungUp && self.connections[sent.slot].route.peer == sent.peer => {
                self.on_hint(sent.slot);
            }
            _ => {}
        }
    }

    /// Something that is not sealed says that the peer has no such connection.
    fn on_hint(&mut self, slot: u32) {
        let connection = &mut self.connections[slot];
        if connection.keys.is_none()
            || !connection.state.carries_frames()
            || connection.doubt.hint(connection.sender.round_trip.timeout().into())
        {
            return self.lose(slot, Loss::HungUp);
        }
        self.timed.push(slot);
    }
}
