//! Connections that have come to a listener and are not admitted yet.
//!
//! A stranger has shown nothing, and gets little time and little room. A guest whose hello was
//! sealed with the secret may be a busy peer, so only a crowd of newer ones displaces it.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use selvedge_core::Loss;
use selvedge_core::link::handshake::{Admitted, Next, PARAMETER_BYTES, Refusal};
use selvedge_core::transport::PortId;

use super::exchange::{Broken, Exchange};
use super::{Admission, LISTENER};
use crate::net::Socket;
use crate::os::{self, Interest};

const MOST_STRANGERS: usize = 64;
const MOST_GUESTS: usize = 1024;
const LONGEST_SILENCE: Duration = Duration::from_secs(10);
/// How many connections one call accepts, so that a flood does not hold up admitted peers.
const ACCEPTS_AT_ONCE: usize = 32;
/// How long a listener rests when it cannot accept.
const REST: u64 = 100_000_000;

pub(super) struct Guest {
    pub(super) port: PortId,
    pub(super) exchange: Exchange,
    stage: Stage,
}

#[expect(clippy::large_enum_variant, reason = "it lies beside a handshake, which is larger")]
enum Stage {
    Stranger { until: u64 },
    Challenged,
    Proved(Admitted),
}

impl Guest {
    pub(super) fn admitted(&self) -> Option<Admitted> {
        match self.stage {
            Stage::Proved(peer) => Some(peer),
            _ => None,
        }
    }

    fn is_stranger(&self) -> bool {
        matches!(self.stage, Stage::Stranger { .. })
    }
}

impl Admission {
    pub(super) fn accept_guests(&mut self, id: PortId, now: u64) {
        for _ in 0..ACCEPTS_AT_ONCE {
            let Some(port) = self.ports.get_mut(&id.0) else { return };
            let error = match port.listener.accept() {
                Ok((socket, from)) => {
                    self.refusals.admitted();
                    if let Err(error) = self.add_guest(id, socket, from, now) {
                        log::warn!("dropped a connection from {from}: {error}");
                    }
                    continue;
                }
                Err(error) => error,
            };
            match error.kind() {
                io::ErrorKind::WouldBlock => return,
                io::ErrorKind::ConnectionAborted => continue,
                // A shortage is found before an empty queue is.
                _ if !port.listener.is_readable() => return,
                _ => {}
            }
            let loss = os::loss_of(&error);
            if !self.refusals.may_wait("a peer on the network", loss)
                && self.refuse_caller(id, loss)
            {
                continue;
            }
            let Some(port) = self.ports.get_mut(&id.0) else { return };
            // The listener stays readable, and would keep a sleeper awake.
            self.poller.remove(&port.listener);
            port.paused_until = Some(now + REST);
            self.wake_at(now + REST);
            return self.displace(Guest::is_stranger, 0);
        }
    }

    /// Accepts a connection only to say why it cannot be kept. False if even that is impossible.
    fn refuse_caller(&mut self, id: PortId, loss: Loss) -> bool {
        let port = &self.ports[&id.0];
        let refused = self.reserve.spend(|| port.listener.accept()).and_then(|(socket, from)| {
            self.refusals.refused(from, loss);
            Exchange::listen(&port.identity, socket, from).map(|it| it.turn_away(Some(loss)))
        });
        let _ = self.reserve.fill();
        refused.is_ok()
    }

    fn add_guest(
        &mut self,
        port: PortId,
        socket: Socket,
        from: SocketAddr,
        now: u64,
    ) -> io::Result<()> {
        let (own, at) = (&self.ports[&port.0], socket.local_address()?.ip());
        if own.is_picky && !own.ips.contains(&at) {
            return Err(io::Error::other(format!("SELVEDGE_IFACE leaves {at} out")));
        }
        let mut exchange = Exchange::listen(&own.identity, socket, from)?;
        exchange.handshake.trust(self.settings.trusted.covers_path(at, from.ip()));
        exchange.configure(self.timeouts.peer)?;
        let number = self.guests_seen;
        self.guests_seen += 1;
        self.poller.add(&exchange.socket, number, Interest::Read)?;
        let until = now + self.timeouts.peer.min(LONGEST_SILENCE).as_nanos() as u64;
        self.guests.insert(number, Guest { port, exchange, stage: Stage::Stranger { until } });
        self.advance_guest(number);
        if self.guests.get(&number).is_some_and(Guest::is_stranger) {
            self.wake_at(until);
            self.displace(Guest::is_stranger, MOST_STRANGERS);
        }
        Ok(())
    }

    /// Drops the oldest guest of a kind, if there are more than `most`.
    fn displace(&mut self, kind: fn(&Guest) -> bool, most: usize) {
        let mut numbers = self.guests.iter().filter(|(_, guest)| kind(guest)).map(|(&n, _)| n);
        if let Some(oldest) = numbers.next().filter(|_| numbers.count() >= most) {
            self.send_away(oldest, "its place was needed before it finished the handshake");
        }
    }

    fn send_away(&mut self, number: u64, why: &str) {
        if let Some(guest) = self.guests.remove(&number) {
            log::warn!("dropped a connection from {}: {why}", guest.exchange.peer);
            guest.exchange.turn_away(None);
        }
    }

    pub(super) fn advance_guest(&mut self, number: u64) {
        let Some(guest) = self.guests.get_mut(&number) else { return };
        let broken = match guest.exchange.hear() {
            Ok(None) => return,
            Ok(Some(Next::Decide(peer))) => {
                guest.stage = Stage::Proved(peer);
                return self.proved.push_back(number);
            }
            Ok(Some(_)) => match guest.exchange.reply(&[0; PARAMETER_BYTES]) {
                Ok(()) => {
                    guest.stage = Stage::Challenged;
                    if self.guests.len() > MOST_GUESTS {
                        self.displace(|it| matches!(it.stage, Stage::Challenged), MOST_GUESTS);
                    }
                    return;
                }
                Err(error) => error.into(),
            },
            // Only a listener may send a notice.
            Err(Broken::Again | Broken::TurnedAway(_)) => Broken::Refused(Refusal::NotSelvedge),
            Err(broken) => broken,
        };
        let Some(guest) = self.guests.remove(&number) else { return };
        match broken {
            Broken::Refused(refusal) => self.refusals.not_admitted(guest.exchange.peer, refusal),
            // The loser of two crossed attempts hangs up in the ordinary course of things.
            _ => log::debug!("dropped a connection from {}: {broken}", guest.exchange.peer),
        }
        if !matches!(broken, Broken::Io(_) | Broken::Refused(Refusal::NotSelvedge)) {
            guest.exchange.turn_away(Some(broken.loss()));
        }
    }

    /// Whether the incarnation `id` is in the middle of dialling `port`.
    pub(super) fn has_guest(&mut self, port: PortId, id: u64, now: u64) -> bool {
        self.accept_guests(port, now);
        let is_it =
            |guest: &Guest| guest.port == port && guest.exchange.handshake.peer() == Some(id);
        let likely = self.guests.iter().filter(|(_, guest)| guest.is_stranger() || is_it(guest));
        for number in likely.map(|(&number, _)| number).collect::<Vec<_>>() {
            self.advance_guest(number);
        }
        self.guests.values().any(is_it)
    }

    pub(super) fn run_guest_timers(&mut self, now: u64) {
        let strangers = self.guests.iter().filter_map(|(&number, guest)| match guest.stage {
            Stage::Stranger { until } => Some((number, until)),
            _ => None,
        });
        for (number, until) in strangers.collect::<Vec<_>>() {
            if until > now {
                self.wake_at(until);
                continue;
            }
            // Its hello may have come while this process was away.
            self.advance_guest(number);
            if self.guests.get(&number).is_some_and(Guest::is_stranger) {
                self.send_away(number, "it sent no greeting in time");
            }
        }
        for (&id, port) in &mut self.ports {
            if port.paused_until.is_some_and(|until| until <= now) {
                let watched =
                    self.poller.add(&port.listener, LISTENER | u64::from(id), Interest::Read);
                port.paused_until = watched.err().map(|_| now + REST);
            }
        }
        if let Some(until) = self.ports.values().filter_map(|port| port.paused_until).min() {
            self.wake_at(until);
        }
    }
}
