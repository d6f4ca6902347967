//! One connection: its state, its two halves, and what it sends.

use core::net::IpAddr;

use super::Network;
use super::doubt::Doubt;
use super::pool::Pool;
use super::receiver::{Bits, Receiver};
use super::sender::Sender;
use super::wire::{Kind, Preamble, Receipt, Route};
use crate::address::Address;
use crate::error::Loss;
use crate::link::connector::{Connector, Stage};
use crate::link::handshake::{Admitted, GREETING_BYTES, Greeting, Handshake};
use crate::link::seal::{Cipher, Keys};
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
    /// Likewise, that the port that it dialled is on its own host.
    Referred,
}

impl State {
    pub fn is_over(self) -> bool {
        matches!(self, Self::Vacant | Self::Lost(_) | Self::Referred)
    }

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

pub struct Connection<C> {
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
    /// Which of the dialled IP addresses have failed, by their places.
    pub failed: u8,
    /// The peer's exact address, once it is admitted.
    pub peer: Option<Address>,
    /// None before the link is open, and on a trusted network.
    pub keys: Option<Keys<C>>,
    pub doubt: Doubt,
    pub handshake: Handshake,
    /// This side's latest greeting, kept to be repeated.
    pub greeting: Greeting,
}

impl<C: Cipher> Connection<C> {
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
            failed: 0,
            peer: None,
            keys: None,
            doubt: Doubt::NONE,
            handshake,
            greeting: [0; GREETING_BYTES],
        }
    }

    /// Ends the handshake. Counting starts at the connection's random number.
    pub fn open(&mut self, peer: &Admitted, window: u32) {
        let (number, life) = (peer.connection, peer.life.id);
        self.peer = Some(peer.life.into());
        self.keys = (!peer.is_trusted).then(|| Keys::new(&peer.secrets));
        (self.state, self.route.number, self.life) = (State::Open, number, life);
        (self.sender, self.receiver) = (Sender::new(number, window), Receiver::new(number));
        (self.retry, self.retries, self.silence) = (Timer::Off, 0, 0);
    }

    pub fn is_live_at(&self, port: PortId) -> bool {
        self.route.port == port && !self.state.is_over()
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

    /// Notes that a hello to `ip` has failed, and returns whether every address has.
    pub fn strike_off(&mut self, ip: IpAddr) -> bool {
        let Some(connector) = self.connector.filter(|_| self.is_calling()) else { return true };
        let mut all = 0;
        for (nth, offered) in connector.address().ips().enumerate() {
            all |= 1 << nth;
            self.failed |= u8::from(offered == ip) << nth;
        }
        let is_hopeless = self.failed == all || all == 1;
        if is_hopeless {
            self.failed = 0;
        }
        is_hopeless
    }

    /// Sends the latest greeting. A hello goes to each of the peer's addresses.
    pub fn greet(&mut self, network: &mut impl Network) -> Result<usize, Loss> {
        let kind = match self.state {
            State::Dialling if self.is_proving() => Kind::Proof,
            State::Dialling => Kind::Hello,
            _ => Kind::Answer,
        };
        let preamble = Preamble { number: self.attempt, ..self.route.preamble(kind) };
        let Some(connector) = self.connector.filter(|_| kind == Kind::Hello) else {
            return self.route.send(network, preamble, &self.greeting);
        };
        for ip in connector.address().ips() {
            if let Err(loss) = self.route.by(ip).send(network, preamble, &self.greeting)
                && self.strike_off(ip)
            {
                return Err(loss);
            }
        }
        Ok(1)
    }

    /// Says that this side is ending the connection. An `urgent` reset asks for another in return.
    pub fn reset(&mut self, network: &mut impl Network, urgent: bool) {
        let preamble = Preamble { urgent, ..self.route.preamble(Kind::Reset) };
        let _ = self.route.send_with(network, preamble, &[], self.keys.as_mut());
    }

    /// Asks for an answer by each other address of the peer's. The link follows the answer, so
    /// only a sealed one does this.
    pub fn seek(&mut self, network: &mut impl Network) {
        let (Some(peer), Some(keys)) = (self.peer, &mut self.keys) else { return };
        let receipt = Receipt { whole: false, ..self.receiver.receipt() };
        let (sequence, ack) = (self.receiver.copies, self.route.preamble(Kind::Ack));
        let preamble = Preamble { receipt, sequence, urgent: true, ..ack };
        for ip in peer.ips().filter(|&ip| ip != self.route.peer.ip()) {
            let _ = self.route.by(ip).send_with(network, preamble, &[], Some(&mut *keys));
        }
    }

    /// Sends the datagrams that are due, which carry any acknowledgement that has no gap.
    pub fn transmit(&mut self, pool: &mut Pool<'_>, network: &mut impl Network, urgent: bool) {
        let receipt = self.receiver.receipt();
        let way = (&self.route, self.keys.as_mut());
        let has_left = self.sender.transmit(pool, network, way, receipt, urgent);
        if has_left && receipt.whole && !self.receiver.has_news {
            self.ack = Timer::Off;
        }
    }

    /// Sends an acknowledgement by itself. An `urgent` one asks for another in return.
    pub fn acknowledge(&mut self, pool: &Pool<'_>, network: &mut impl Network, urgent: bool) {
        let mut bits = [0; size_of::<Bits>()];
        let receipt = Receipt { whole: true, ..self.receiver.receipt() };
        let sequence = self.receiver.copies;
        let preamble = Preamble { receipt, urgent, sequence, ..self.route.preamble(Kind::Ack) };
        let bits = self.receiver.select(pool, &mut bits);
        let _ = self.route.send_with(network, preamble, bits, self.keys.as_mut());
        (self.ack, self.receiver.has_news) = (Timer::Off, false);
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
