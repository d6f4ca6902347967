//! Admission over TCP: from an address or a listener to a socket whose peer has proved the secret.
//!
//! A *dial* is this side's attempt to connect, and a *guest* is the other side's. The
//! [connector](selvedge_core::link::connector) decides when to dial again, and which of two that
//! cross is kept.

mod dial;
mod exchange;
mod guest;
mod probe;
mod race;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::net::IpAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use selvedge_core::link::connector::Crossing;
use selvedge_core::link::handshake::{Admitted, Identity, Parameters};
use selvedge_core::transport::{LinkId, PortId};
use selvedge_core::{Address, Loss};

use self::dial::Attempt;
pub(crate) use self::dial::Rail;
use self::exchange::Exchange;
use self::guest::Guest;
pub use self::probe::{Failure, Step, probe};
use super::bind::Bound;
use super::{Role, Settings, Socket, bind, destinations};
use crate::Timeouts;
use crate::dials::Dials;
use crate::os::{Bell, Interest, Poller, Reserve};
use crate::refusals::Refusals;

// The poller's tokens. A guest's is its number, which counts up from zero.
const LISTENER: u64 = 1 << 63;
const DIAL: u64 = 1 << 62;

/// How an attempt to connect has ended. Sockets have `TCP_NODELAY` and keep-alive set.
#[derive(Debug)]
pub enum Outcome {
    /// A peer has proved the secret. Answer with [`Admission::welcome`] or [`Admission::refuse`]
    /// before any other call.
    Knock {
        /// The endpoint that it reached.
        port: PortId,
        /// Who it is.
        peer: Admitted,
    },
    /// A dial has succeeded, by its own connection or by the peer's that crossed it. Either way
    /// the peer has the parameters that were passed to [`Admission::dial`].
    Open {
        /// The link that was dialled.
        link: LinkId,
        /// The endpoint that dialled.
        port: PortId,
        /// The connection.
        socket: Socket,
        /// Who answered.
        peer: Admitted,
    },
    /// A dial has failed.
    Failed(LinkId, Loss),
    /// A dial has found its well-known port on this host, held by this incarnation.
    Referred(LinkId, u64),
}

struct Port {
    listener: Socket,
    ips: Vec<IpAddr>,
    is_picky: bool,
    identity: Identity,
    /// Its host, if shared memory is preferred to this transport.
    host: u64,
    /// When to accept again, while the process is out of descriptors.
    paused_until: Option<u64>,
}

impl Drop for Port {
    /// A child that is being spawned holds a copy of the listener until it execs, and no fork
    /// handler runs for it. That copy must not keep the port.
    fn drop(&mut self) {
        self.listener.shut_down(std::net::Shutdown::Both);
    }
}

/// Listens, dials and runs handshakes without ever blocking. Its descriptor is readable while
/// [`service`](Self::service) has something to do.
pub struct Admission {
    role: Role,
    pub(crate) settings: Settings,
    timeouts: Timeouts,
    poller: Poller,
    ports: BTreeMap<u32, Port>,
    dials: Dials<Attempt>,
    /// Oldest first.
    guests: BTreeMap<u64, Guest>,
    guests_seen: u64,
    outcomes: VecDeque<Outcome>,
    /// Guests that have proved the secret and may be decided on.
    proved: VecDeque<u64>,
    /// Those that wait instead for the answer to a dial: its link, and the guest.
    held: BTreeSet<(u32, u64)>,
    knocking: Option<Exchange>,
    /// A descriptor on which to tell a caller that there is no other.
    reserve: Reserve<Bell>,
    pub(crate) refusals: Refusals,
    /// No timer is due before this.
    alarm: Option<u64>,
}

impl Admission {
    /// Admission for the listeners of `role`.
    pub fn new(role: Role, settings: Settings, timeouts: Timeouts) -> io::Result<Self> {
        Ok(Self {
            role,
            settings,
            timeouts,
            poller: Poller::new()?,
            ports: BTreeMap::new(),
            dials: Dials::new(),
            guests: BTreeMap::new(),
            guests_seen: 0,
            outcomes: VecDeque::new(),
            proved: VecDeque::new(),
            held: BTreeSet::new(),
            knocking: None,
            reserve: Reserve::descriptors(1),
            refusals: Refusals::default(),
            alarm: None,
        })
    }

    /// As [`Backend::open_port`](crate::Backend::open_port).
    pub fn open_port(&mut self, port: PortId, identity: &mut Identity) -> io::Result<()> {
        self.reserve.fill()?;
        let Bound { socket: listener, ips, is_picky } = bind(self.role, &self.settings, identity)?;
        self.poller.add(&listener, LISTENER | u64::from(port.0), Interest::Read)?;
        // Transports open a port in order of preference.
        let (identity, host) = (*identity, identity.life.host);
        self.ports
            .insert(port.0, Port { listener, ips, is_picky, identity, host, paused_until: None });
        Ok(())
    }

    /// Has `set` watch its sockets too, under `token`. Call it before any port is opened.
    pub fn mirror_in(&mut self, set: &Arc<Poller>, token: u64) {
        self.poller.mirror_in(set, token);
    }

    /// As [`Backend::publish`](crate::Backend::publish).
    pub fn publish(&mut self, port: PortId, identity: &Identity) {
        if let Some(port) = self.ports.get_mut(&port.0) {
            port.identity = *identity;
        }
    }

    /// As [`Backend::close_port`](crate::Backend::close_port).
    pub fn close_port(&mut self, port: PortId) {
        self.ports.remove(&port.0);
        self.guests.retain(|_, guest| guest.port != port);
    }

    /// As [`Backend::reaches`](crate::Backend::reaches).
    pub fn reaches(&self, port: PortId, address: &Address) -> Result<(), &'static str> {
        if !self.ports.contains_key(&port.0) {
            return Err("this endpoint has not enabled this transport");
        }
        destinations(self.role, address).map(drop)
    }

    /// Who an open port is.
    pub(crate) fn identity(&self, port: PortId) -> Option<&Identity> {
        self.ports.get(&port.0).map(|it| &it.identity)
    }

    /// All the addresses that an endpoint may use, and how many of them its own address holds.
    pub(crate) fn ips(&self, port: PortId) -> (&[IpAddr], usize) {
        self.ports.get(&port.0).map_or((&[], 0), |it| (&it.ips, it.identity.life.ips().count()))
    }

    /// Forgets a dial. True if there was one; no outcome follows for it.
    pub fn cancel(&mut self, link: LinkId) -> bool {
        self.release_held(link);
        if self.dials.remove(link.0).is_some() {
            return true;
        }
        let before = self.outcomes.len();
        self.outcomes.retain(|outcome| match outcome {
            Outcome::Open { link: other, .. }
            | Outcome::Failed(other, _)
            | Outcome::Referred(other, _) => *other != link,
            Outcome::Knock { .. } => true,
        });
        self.outcomes.len() != before
    }

    /// As [`Backend::service`](crate::Backend::service).
    pub fn service(&mut self, now: u64, readable: bool) -> Option<u64> {
        if readable {
            for ready in self.poller.ready() {
                match ready.token {
                    token if token & LISTENER != 0 => self.accept_guests(PortId(token as u32), now),
                    token if token & DIAL != 0 => self.advance_dial(LinkId(token as u32), now),
                    number => self.advance_guest(number),
                }
            }
        }
        if self.alarm.is_some_and(|alarm| alarm <= now) {
            self.alarm = None;
            self.run_guest_timers(now);
            self.run_dial_timers(now);
        }
        self.alarm
    }

    /// Whether [`next_outcome`](Self::next_outcome) may have something.
    #[inline]
    pub fn is_hot(&self) -> bool {
        !self.outcomes.is_empty() || !self.proved.is_empty()
    }

    /// The next attempt that has ended.
    pub fn next_outcome(&mut self) -> Option<Outcome> {
        loop {
            if let Some(outcome) = self.outcomes.pop_front() {
                return Some(outcome);
            }
            let number = self.proved.pop_front()?;
            if let Some(outcome) = self.decide(number) {
                return Some(outcome);
            }
        }
    }

    /// Lets in the peer that knocked. `None` if it has gone meanwhile.
    pub fn welcome(&mut self, parameters: &Parameters) -> Option<Socket> {
        let mut exchange = self.knocking.take()?;
        exchange.reply(parameters).and_then(|()| exchange.finish()).ok()
    }

    /// Turns away the peer that knocked, whose dial then fails.
    pub fn refuse(&mut self, loss: Loss) {
        if let Some(exchange) = self.knocking.take() {
            self.refusals.refused(exchange.peer, loss);
            exchange.turn_away(Some(loss));
        }
    }

    /// The same with no report. Without a loss, the peer dials again shortly, unnoticed by its owner.
    pub(crate) fn dismiss(&mut self, loss: Option<Loss>) {
        if let Some(exchange) = self.knocking.take() {
            exchange.turn_away(loss);
        }
    }

    /// Decides on a guest only now, since a dial may have started after its proof came.
    fn decide(&mut self, number: u64) -> Option<Outcome> {
        let guest = self.guests.get(&number)?;
        let (port, peer) = (guest.port, guest.admitted()?);
        let own = self.ports.get(&port.0)?.identity.life;
        // Two dials for rails cross only if they are of one link, which their first bytes name.
        let is_alike = |it: &Attempt| match it.rail {
            Some(_) => peer.is_rail && it.parameters[..16] == peer.parameters[..16],
            None => !peer.is_rail,
        };
        let crossed = self.dials.crossed_by(&peer, port, &own);
        let is_it = |link| self.dials.get(link).is_some_and(|dial| is_alike(&dial.attempt));
        let crossed = { crossed }.find(|&(link, _)| is_it(link));
        if let Some((link, Crossing::Hold)) = crossed {
            self.held.insert((link, number));
            return None;
        }
        let exchange = self.guests.remove(&number)?.exchange;
        self.poller.remove(&exchange.socket);
        match crossed {
            None => {
                self.knocking = Some(exchange);
                Some(Outcome::Knock { port, peer })
            }
            Some((_, Crossing::Yield)) => {
                exchange.give_way();
                None
            }
            Some((link, _)) => {
                self.knocking = Some(exchange);
                let parameters = self.dials.get(link)?.attempt.parameters;
                let socket = self.welcome(&parameters)?;
                self.dials.remove(link);
                Some(Outcome::Open { link: LinkId(link), port, socket, peer })
            }
        }
    }

    fn wake_at(&mut self, time: u64) {
        self.alarm = Some(self.alarm.map_or(time, |alarm| alarm.min(time)));
    }
}

impl AsFd for Admission {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.poller.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use selvedge_core::address::Life;

    use super::*;

    #[test]
    fn a_copy_of_a_closed_listener_does_not_keep_its_port() {
        let ip = std::net::Ipv4Addr::from_bits(127 << 24 | 1 << 23 | std::process::id());
        let well_known = Some(std::net::SocketAddr::from((ip, 21005)).into());
        let mut me = Identity { life: Life::new(1, [1; 16]), well_known, job_key: None };
        let timeouts = Timeouts::default();
        let mut admission = Admission::new(Role::Tcp, Settings::loopback(), timeouts).unwrap();
        admission.open_port(PortId(0), &mut me).unwrap();
        let _copy = admission.ports[&0].listener.as_fd().try_clone_to_owned().unwrap();
        assert!(admission.open_port(PortId(1), &mut me).is_err());
        admission.close_port(PortId(0));
        admission.open_port(PortId(1), &mut me).unwrap();
    }
}
