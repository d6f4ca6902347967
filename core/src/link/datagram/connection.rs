//! One connection: its state, its two halves, and what it sends.

use super::Network;
use super::pool::Pool;
use super::receiver::{Bits, Receiver};
use super::sender::Sender;
use super::wire::{Kind, Preamble, Receipt, Route};
use crate::error::Loss;
use crate::link::connector::{Connector, Stage};
use crate::link::handshake::{GREETING_BYTES, Greeting, Handshake};
use crate::transport::{LinkId, PortId};

/// ```text
/// dialled:     Dialling -+
///                        +-> Open -> Draining -> Closing    (any) -> Lost -> Vacant
/// dialling in: Stranger -+
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Vacant,
    /// This side repeats its hello, and then its proof.
    Dialling,
    /// A caller has been challenged. It has no link yet.
    Stranger,
    Open,
    /// The engine has closed the link, and its last frames are on their way.
    Draining,
    /// This side repeats its reset.
    Closing,
    /// The engine has yet to be told.
    Lost(Loss),
}

impl State {
    pub fn carries_frames(self) -> bool {
        matches!(self, Self::Open | Self::Draining)
    }
}

/// A timer that counts from the first tick after it is set, because between ticks the time is
/// unknown: the last one may be long past.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timer {
    Off,
    After(u64),
    At(u64),
}

impl Timer {
    pub fn deadline(&mut self, now: u64) -> u64 {
        let deadline = match *self {
            Self::Off => return u64::MAX,
            Self::After(delay) => now.saturating_add(delay),
            Self::At(deadline) => deadline,
        };
        *self = Self::At(deadline);
        deadline
    }
}

pub struct Connection {
    pub state: State,
    pub link: LinkId,
    pub route: Route,
    pub sender: Sender,
    pub receiver: Receiver,
    /// A frame was refused, and the engine has not been told of room since.
    pub refused: bool,
    /// How often the `retry` timer has run out with no answer.
    pub retries: u8,
    /// When to repeat a greeting, a probe or a reset.
    pub retry: Timer,
    /// Runs while an acknowledgement is owed: when to stop waiting for data to carry it.
    pub ack: Timer,
    /// When to stop draining.
    pub linger: Timer,
    /// How long the peer has been silent, counted in beats of this side's own running time.
    pub silence: u64,
    /// The number that the dialler chose for the handshake.
    pub attempt: u32,
    /// Orders strangers by arrival.
    pub born: u64,
    /// The peer's incarnation id, or zero while that is unknown.
    pub life: u64,
    /// The dial, if it was this side that dialled.
    pub connector: Option<Connector>,
    pub handshake: Handshake,
    /// This side's latest greeting, kept to be repeated.
    pub greeting: Greeting,
}

impl Connection {
    pub fn new(state: State, route: Route, handshake: Handshake, born: u64) -> Self {
        Self {
            state,
            link: LinkId(0),
            route,
            sender: Sender::new(0, 0),
            receiver: Receiver::new(0),
            refused: false,
            retries: 0,
            retry: Timer::Off,
            ack: Timer::Off,
            linger: Timer::Off,
            silence: 0,
            attempt: route.number,
            born,
            life: 0,
            connector: None,
            handshake,
            greeting: [0; GREETING_BYTES],
        }
    }

    /// Ends the handshake. Counting starts at the connection's random number.
    pub fn open(&mut self, number: u32, life: u64, window: u32) {
        (self.state, self.route.number, self.life) = (State::Open, number, life);
        (self.sender, self.receiver) = (Sender::new(number, window), Receiver::new(number));
        (self.retry, self.retries, self.silence) = (Timer::Off, 0, 0);
    }

    pub fn is_live_at(&self, port: PortId) -> bool {
        self.route.port == port && !matches!(self.state, State::Vacant | State::Lost(_))
    }

    pub fn is_open_to(&self, port: PortId, life: Option<u64>) -> bool {
        self.state == State::Open && self.route.port == port && Some(self.life) == life
    }

    /// Whether this side is dialling, and has yet to be challenged.
    pub fn is_calling(&self) -> bool {
        self.state == State::Dialling && !self.is_proving()
    }

    /// Whether this side is dialling, and has sent its proof.
    pub fn is_proving(&self) -> bool {
        self.state == State::Dialling
            && self.connector.as_ref().is_some_and(|it| it.stage() == Stage::Committed)
    }

    /// Sends the latest greeting.
    pub fn greet(&self, network: &mut impl Network) -> Result<usize, Loss> {
        let kind = match self.state {
            State::Dialling if self.is_proving() => Kind::Proof,
            State::Dialling => Kind::Hello,
            _ => Kind::Answer,
        };
        let preamble = Preamble { number: self.attempt, ..self.route.preamble(kind) };
        self.route.send(network, preamble, &self.greeting)
    }

    /// Sends the datagrams that are due, which carry any acknowledgement that has no gap.
    pub fn transmit(&mut self, pool: &mut Pool<'_>, network: &mut impl Network, urgent: bool) {
        let receipt = self.receiver.receipt();
        if self.sender.transmit(pool, network, &self.route, receipt, urgent) && receipt.whole {
            self.ack = Timer::Off;
        }
    }

    /// Sends an acknowledgement by itself. An `urgent` one asks for another in return.
    pub fn acknowledge(&mut self, pool: &Pool<'_>, network: &mut impl Network, urgent: bool) {
        let mut bits = [0; size_of::<Bits>()];
        let receipt = Receipt { whole: true, ..self.receiver.receipt() };
        let preamble = Preamble { receipt, urgent, ..self.route.preamble(Kind::Ack) };
        let _ = self.route.send(network, preamble, self.receiver.select(pool, &mut bits));
        self.ack = Timer::Off;
    }

    /// Starts the wait for an answer, unless it is running or nothing needs one.
    #[inline]
    pub fn await_answer(&mut self, longest: u32) {
        let waits = !self.state.carries_frames() || !self.sender.is_idle();
        if waits && self.retry == Timer::Off {
            let timeout = u64::from(self.sender.round_trip.timeout()) << self.retries.min(16);
            self.retry = Timer::After(timeout.min(longest.into()));
        }
    }
}
