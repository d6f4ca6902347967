//! This side's attempts to connect: when each is tried again, and when it is given up.

use std::net::SocketAddr;
use std::time::Duration;

use selvedge_core::link::handshake::{Admitted, Next, Parameters};
use selvedge_core::transport::{LinkId, PortId};
use selvedge_core::{Address, Loss};

use super::exchange::{Broken, Exchange};
use super::{Admission, DIAL, Outcome};
use crate::backend::{NOBODY_LISTENS, NOT_ACCEPTED};
use crate::net::destination;
use crate::os::{self, Interest};

const FIRST_PAUSE: u64 = 1_000_000;
const LONGEST_PAUSE: u64 = 200_000_000;
/// How long to wait for the peer's attempt, after it has said that its own is the one kept.
const CROSSED_PAUSE: u64 = 1_000_000_000;
/// The least time that an attempt gets, so that one made late is still a fair try.
const LEAST_PATIENCE: Duration = Duration::from_secs(1);

pub(super) struct Dial {
    port: PortId,
    address: Address,
    to: SocketAddr,
    pub(super) parameters: Parameters,
    /// When it began, or a listener last asked it to go on.
    since: u64,
    /// How long the next pause between attempts is.
    pause: u64,
    /// The listener dropped the last attempt, perhaps because this process came back to it too
    /// late. It would be as late for the next.
    was_dropped: bool,
    /// Why the last attempt failed.
    obstacle: Option<Loss>,
    state: State,
}

enum State {
    Paused { until: u64 },
    Connecting(Exchange),
    SaidHello(Exchange),
    SentProof(Exchange),
}

/// Where a step leaves a dial.
enum Advance {
    To(State),
    Open(Exchange, Admitted),
}

impl Dial {
    /// Its place among the dials that a guest may cross.
    fn key(&self, link: LinkId) -> Option<(u32, u64, u32)> {
        Some((self.port.0, self.address.life()?.id, link.0))
    }

    pub(super) fn has_sent_proof(&self) -> bool {
        matches!(self.state, State::SentProof(_))
    }

    fn pause(&mut self, now: u64) -> State {
        let until = now + self.pause;
        self.pause = (2 * self.pause).min(LONGEST_PAUSE);
        State::Paused { until }
    }
}

impl Admission {
    /// Starts to connect `link`, which ends in [`Outcome::Open`] or [`Outcome::Failed`].
    ///
    /// A well-known port is tried until the connect timeout. An exact address that refuses has
    /// died, and one that does not answer is given the peer timeout. A peer whose host has
    /// accepted the connection is waited for as long as that host answers.
    pub fn dial(
        &mut self,
        link: LinkId,
        port: PortId,
        address: &Address,
        parameters: Parameters,
    ) -> Result<(), Loss> {
        let to = destination(self.role, address).map_err(|_| Loss::NoRoute)?;
        let (since, address) = (os::now(), *address);
        let state = State::Paused { until: since };
        let dial = Dial {
            port,
            address,
            to,
            parameters,
            since,
            pause: FIRST_PAUSE,
            was_dropped: false,
            obstacle: None,
            state,
        };
        self.dials.insert(link.0, dial);
        self.advance_dial(link, since);
        Ok(())
    }

    /// As [`Backend::why_waiting`](crate::Backend::why_waiting), if `link` is being dialled.
    pub fn why_waiting(&self, link: LinkId) -> Option<String> {
        let dial = self.dials.get(&link.0)?;
        let why = match (&dial.state, dial.obstacle) {
            (State::SaidHello(_) | State::SentProof(_), _) => NOT_ACCEPTED.into(),
            (_, Some(Loss::HungUp)) if !dial.was_dropped => NOBODY_LISTENS.into(),
            (_, Some(loss @ Loss::NoRoute)) => loss.to_string(),
            _ => "its host does not answer: check the host, the network and firewalls".into(),
        };
        Some(format!("at {}, {why}", dial.to))
    }

    pub(super) fn run_dial_timers(&mut self, now: u64) {
        let due: Vec<_> = self.paused_dials.range(..=(now, u32::MAX)).map(|key| key.1).collect();
        due.into_iter().for_each(|link| self.advance_dial(LinkId(link), now));
        if let Some(&(until, _)) = self.paused_dials.first() {
            self.wake_at(until);
        }
    }

    /// Removes a dial, and lets a guest that waited for its answer be decided on.
    pub(super) fn take_dial(&mut self, link: LinkId) -> Option<Dial> {
        let dial = self.dials.remove(&link.0)?;
        dial.key(link).map(|key| self.exact_dials.remove(&key));
        if let State::Paused { until } = dial.state {
            self.paused_dials.remove(&(until, link.0));
        }
        while let Some(&key) = self.crossed.range((link.0, 0)..=(link.0, u64::MAX)).next() {
            self.crossed.remove(&key);
            self.proved.push_back(key.1);
        }
        Some(dial)
    }

    pub(super) fn advance_dial(&mut self, link: LinkId, now: u64) {
        let Some(mut dial) = self.take_dial(link) else { return };
        let state = std::mem::replace(&mut dial.state, State::Paused { until: now });
        let next = match self.step(link, &dial, state, now) {
            Ok(Advance::To(state)) => Ok(state),
            Ok(Advance::Open(exchange, peer)) => {
                self.poller.remove(&exchange.socket);
                match exchange.finish() {
                    Ok(socket) => {
                        let port = dial.port;
                        return self.outcomes.push_back(Outcome::Open { link, port, socket, peer });
                    }
                    Err(error) => Err(Broken::Io(error)),
                }
            }
            Err(broken) => Err(broken),
        };
        dial.state = match next {
            Ok(state) => state,
            Err(broken) => match self.verdict(&mut dial, &broken, now) {
                None => {
                    dial.obstacle = matches!(broken, Broken::Io(_)).then(|| broken.loss());
                    dial.pause(now)
                }
                Some(loss) => {
                    log::info!("cannot connect to {:?} by {}: {broken}", dial.address, dial.to);
                    return self.outcomes.push_back(Outcome::Failed(link, loss));
                }
            },
        };
        if let State::Paused { until } = dial.state {
            self.paused_dials.insert((until, link.0));
            self.wake_at(until);
        }
        self.exact_dials.extend(dial.key(link));
        self.dials.insert(link.0, dial);
    }

    fn step(&self, link: LinkId, dial: &Dial, state: State, now: u64) -> Result<Advance, Broken> {
        let token = DIAL | u64::from(link.0);
        Ok(Advance::To(match state {
            State::Paused { .. } => {
                let port = self.ports.get(&dial.port.0);
                let identity = &port.ok_or(Broken::TurnedAway(Loss::NoRoute))?.identity;
                let patience = self.time_left(dial, now).max(LEAST_PATIENCE);
                let exchange =
                    Exchange::dial(identity, &dial.address, dial.to, patience, dial.was_dropped)?;
                self.poller.add(&exchange.socket, token, Interest::ReadWrite)?;
                return self.step(link, dial, State::Connecting(exchange), now);
            }
            State::Connecting(exchange) if !exchange.is_connected()? => State::Connecting(exchange),
            State::Connecting(mut exchange) => {
                exchange.configure(self.timeouts.peer)?;
                self.poller.modify(&exchange.socket, token, Interest::Read)?;
                exchange.reply(&dial.parameters)?;
                State::SaidHello(exchange)
            }
            State::SaidHello(mut exchange) => match exchange.hear()? {
                None => State::SaidHello(exchange),
                Some(_) => {
                    exchange.reply(&dial.parameters)?;
                    State::SentProof(exchange)
                }
            },
            State::SentProof(mut exchange) => match exchange.hear()? {
                None => State::SentProof(exchange),
                Some(Next::Open(peer)) => return Ok(Advance::Open(exchange, peer)),
                Some(_) => State::Paused { until: now + CROSSED_PAUSE },
            },
        }))
    }

    fn time_left(&self, dial: &Dial, now: u64) -> Duration {
        let exact = dial.address.life().is_some();
        let limit = if exact { self.timeouts.peer } else { self.timeouts.connect };
        limit.saturating_sub(Duration::from_nanos(now.saturating_sub(dial.since)))
    }

    /// The loss that ends the dial, or `None` to try again.
    fn verdict(&mut self, dial: &mut Dial, broken: &Broken, now: u64) -> Option<Loss> {
        dial.was_dropped = false;
        let errno = match broken {
            Broken::Refused(_) | Broken::TurnedAway(_) => return Some(broken.loss()),
            Broken::Again => {
                (dial.since, dial.was_dropped) = (now, true);
                return None;
            }
            Broken::Io(error) => error.raw_os_error(),
        };
        let (loss, in_time) = (broken.loss(), !self.time_left(dial, now).is_zero());
        match (dial.address.life(), errno) {
            _ if !matches!(loss, Loss::HungUp | Loss::Silent | Loss::NoRoute) => Some(loss),
            // A listener that drops a slow dialler may not get to say so. Count attempts too,
            // since the time may have passed while this process was stopped.
            (_, None | Some(libc::ECONNRESET | libc::EPIPE)) => {
                dial.was_dropped = true;
                (!in_time && dial.pause == LONGEST_PAUSE).then_some(loss)
            }
            (None, _) if in_time => None,
            (None, _) => Some(if loss == Loss::NoRoute { loss } else { Loss::Absent }),
            (Some(_), Some(libc::EHOSTUNREACH)) if in_time => None,
            // The way from the peer may be open although the way to it is not.
            (Some(life), _) if in_time && self.has_guest(dial.port, life.id, now) => None,
            (Some(_), _) => Some(loss),
        }
    }
}
