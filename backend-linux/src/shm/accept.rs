//! Taking a link that a peer made, and joining it to this side's own attempt if the two crossed.
//!
//! Crossed attempts have already exchanged rings, one in each greeting, so joining them moves no
//! frame. All that is left to settle is which of the two sockets to keep.

use std::io;
use std::os::fd::{AsFd, AsRawFd};

use selvedge_core::Loss;
use selvedge_core::link::handshake::{
    Admitted, Channel, GREETING_BYTES, Handshake, Next, keeps_own_attempt,
};
use selvedge_core::transport::{Event, LinkId, PortId};

use super::dial::{LONGEST_PAUSE, is_passing};
use super::half::{Inbound, Outbound};
use super::link::{Link, Offer, State};
use super::signals::Signal;
use super::{Shm, TRAITS, Watched, add_once, at};
use crate::os::{self, Descriptor, Interest, LocalSocket};

/// Sockets that may be connected without having greeted. The oldest makes way, and dials again.
const MOST_STRANGERS: usize = 64;
/// Sockets taken from one listener at a time.
const MOST_ACCEPTS: usize = 8192;

pub(super) struct Stranger {
    port: PortId,
    socket: LocalSocket,
}

/// A peer that has been admitted and has no link yet.
pub(super) struct Arrival {
    port: PortId,
    socket: LocalSocket,
    pid: Option<i32>,
    admitted: Admitted,
    handshake: Handshake,
    inbound: Inbound,
    /// This side's half, made before the engine is asked, so that accepting cannot fail.
    out: Option<(Outbound, Descriptor)>,
}

impl Stranger {
    fn number(&self) -> u32 {
        self.socket.as_fd().as_raw_fd() as u32
    }
}

impl Shm {
    pub(super) fn accept_all(&mut self, port: u32) {
        for nth in 0..2 {
            for _ in 0..MOST_ACCEPTS {
                let listener =
                    self.ports[port as usize].as_ref().and_then(|port| port.listeners.get(nth));
                let Some(listener) = listener.filter(|_| self.paused_until.is_none()) else {
                    break;
                };
                // Holding a spare descriptor leaves room for the files that each greeting brings.
                match os::Bell::new().and_then(|_spare| listener.socket.accept()) {
                    Ok(socket) => self.hear(Stranger { port: PortId(port), socket }, true),
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                    Err(error) => self.pause(&error),
                }
            }
        }
        while self.strangers.len() > MOST_STRANGERS {
            self.strangers[0].socket.stop_reading();
            self.hear_stranger(self.strangers[0].number(), false);
        }
    }

    pub(super) fn hear_stranger(&mut self, number: u32, patient: bool) {
        let place = self.strangers.iter().position(|stranger| stranger.number() == number);
        if let Some(stranger) = place.and_then(|place| self.strangers.remove(place)) {
            self.poller.remove(&stranger.socket);
            self.hear(stranger, patient);
        }
    }

    fn hear(&mut self, stranger: Stranger, patient: bool) {
        let mut greeting = [0; GREETING_BYTES];
        let refusal = match stranger.socket.receive(&mut greeting, true) {
            Ok((GREETING_BYTES, Some(file))) => match self.admit(&stranger, &greeting, &file) {
                Ok((pid, admitted, handshake, inbound)) => {
                    let Stranger { port, socket } = stranger;
                    socket.skip();
                    self.arrivals.push_back(Arrival {
                        port,
                        socket,
                        pid,
                        admitted,
                        handshake,
                        inbound,
                        out: None,
                    });
                    self.eventful = true;
                    return;
                }
                Err(loss) => loss,
            },
            Ok(_) => Loss::Nonsense,
            Err(error) if patient => {
                if is_passing(&error) {
                    let _ = self.poller.add(
                        &stranger.socket,
                        Watched::Stranger(stranger.number()).token(),
                        Interest::Read,
                    );
                } else {
                    self.pause(&error);
                }
                return self.strangers.push_back(stranger);
            }
            Err(_) => Loss::TooManyPeers,
        };
        let _ = Signal::Refused(refusal).send(&stranger.socket, None);
    }

    fn admit(
        &self,
        stranger: &Stranger,
        greeting: &[u8; GREETING_BYTES],
        file: &Descriptor,
    ) -> Result<(Option<i32>, Admitted, Handshake, Inbound), Loss> {
        let failed = |error: io::Error| {
            log::warn!("dropped a local connection: {error}");
            Loss::Failed
        };
        let port = self.ports[stranger.port.0 as usize].as_ref().ok_or(Loss::HungUp)?;
        let peer = stranger.socket.credentials().map_err(failed)?;
        let channel = Channel { private: true, trusted: peer.same_user };
        let mut handshake =
            Handshake::listen(&port.identity, channel, os::random().map_err(failed)?);
        match handshake.receive(greeting) {
            Ok(Next::Decide(admitted)) => {
                Ok((peer.copy_target(), admitted, handshake, Inbound::map(file).map_err(failed)?))
            }
            Ok(_) => Err(Loss::Nonsense),
            Err(refusal) => {
                log::warn!("refused process {}: {refusal}", peer.pid);
                Err(refusal.into())
            }
        }
    }

    /// Stops listening for a moment. Peers wait in the backlog, and nothing spins.
    fn pause(&mut self, error: &io::Error) {
        if self.paused_until.replace(os::now() + 5 * LONGEST_PAUSE).is_none() {
            log::warn!("new peers must wait: {}", os::loss_of(error));
            for listener in self.ports.iter().flatten().flat_map(|port| &port.listeners) {
                self.poller.remove(&listener.socket);
            }
        }
    }

    pub(super) fn resume(&mut self) {
        self.paused_until = None;
        self.eventful |= !self.arrivals.is_empty();
        for (index, port) in self.ports.iter().enumerate() {
            for listener in port.iter().flat_map(|port| &port.listeners) {
                let _ = self.poller.add(
                    &listener.socket,
                    Watched::Port(index as u32).token(),
                    Interest::Read,
                );
            }
        }
        for _ in 0..self.strangers.len() {
            self.hear_stranger(self.strangers[0].number(), true);
        }
    }

    pub(super) fn forget_visitors(&mut self, port: PortId) {
        self.strangers.retain(|stranger| stranger.port != port);
        self.arrivals.retain(|arrival| arrival.port != port);
    }

    /// Joins arrivals to crossed attempts, and offers the first other one to the engine.
    pub(super) fn next_arrival(&mut self) -> Option<Event> {
        while let Some(mut arrival) = self.arrivals.pop_front() {
            if let Some(id) = self.crossed_attempt(&arrival) {
                self.join(id, arrival);
                continue;
            }
            let made = Outbound::create().map(|out| arrival.out = Some(out));
            let event = Event::Incoming {
                port: arrival.port,
                address: arrival.admitted.life.into(),
                traits: TRAITS,
            };
            self.arrivals.push_front(arrival);
            return made.inspect_err(|error| self.pause(error)).ok().map(|()| event);
        }
        None
    }

    fn crossed_attempt(&mut self, arrival: &Arrival) -> Option<u32> {
        let own = self.ports[arrival.port.0 as usize].as_ref()?.identity.life;
        let peer = arrival.admitted.life;
        let is_it = |link: &Link| {
            let wanted = link
                .dial
                .as_ref()
                .filter(|dial| dial.port == arrival.port)
                .and_then(|dial| dial.address.life());
            !matches!(link.state, State::Closed(_))
                && wanted.is_some_and(|life| (life.id, life.token) == (peer.id, peer.token))
        };
        let mut attempts =
            self.dialling.iter().copied().filter(|_| arrival.admitted.exact && own.id != peer.id);
        let id = attempts.find(|&id| self.links[id as usize].as_ref().is_some_and(is_it))?;
        // If the peer has answered this side's attempt, its own is a later one.
        let link = at(&mut self.links, id);
        let mut greeting = [0; GREETING_BYTES];
        let answer =
            link.socket.as_ref().and_then(|socket| socket.receive(&mut greeting, true).ok());
        answer.is_none_or(|(len, _)| len != GREETING_BYTES).then_some(id)
    }

    fn join(&mut self, id: u32, mut arrival: Arrival) {
        let (offer, peer) = (self.offer(), arrival.admitted.life);
        let keeps_own = self.ports[arrival.port.0 as usize]
            .as_ref()
            .is_some_and(|port| keeps_own_attempt(&port.identity.life, &peer));
        let link = at(&mut self.links, id);
        let greeted = link.dial.as_ref().is_some_and(|dial| dial.handshake.is_some());
        if link.state == State::Live {
            if !greeted {
                link.welcome = arrival.handshake.reply(&offer).map(Box::new);
            }
            let dropped = match greeted && keeps_own {
                true => link.spare.replace(arrival.socket),
                false => link.socket.replace(arrival.socket),
            };
            if let Some(dropped) = dropped {
                self.poller.remove(&dropped);
            }
            for socket in [&link.socket, &link.spare].into_iter().flatten() {
                let _ = self.poller.add(socket, Watched::Link(id).token(), Interest::Read);
            }
        }
        self.retrying.retain(|&other| other != id);
        self.attach(id, arrival.inbound, arrival.pid, &Offer::parse(&arrival.admitted.parameters));
        self.opened(id, peer.into());
        self.send_welcome(id);
    }

    /// The engine's answer to the arrival that it was offered.
    pub(super) fn decide(&mut self, id: Option<u32>) {
        let Some(mut arrival) = self.arrivals.pop_front() else { return };
        let (Some(id), Some((out, file))) = (id, arrival.out) else {
            let _ = Signal::Refused(Loss::TooManyPeers).send(&arrival.socket, None);
            return;
        };
        let welcome = arrival.handshake.reply(&self.offer()).map(Box::new);
        let watched = self.poller.add(&arrival.socket, Watched::Link(id).token(), Interest::Read);
        self.install(
            id,
            Link { socket: Some(arrival.socket), welcome, announced: true, ..Link::new(out, file) },
        );
        self.attach(id, arrival.inbound, arrival.pid, &Offer::parse(&arrival.admitted.parameters));
        self.warm(id);
        match watched {
            Ok(()) => self.send_welcome(id),
            Err(error) => self.hang_up(id, os::loss_of(&error)),
        }
    }

    pub(super) fn send_welcome(&mut self, id: u32) {
        let link = at(&mut self.links, id);
        let (Some(socket), Some(welcome)) = (&link.socket, &link.welcome) else { return };
        match socket.send(&welcome[..], link.file.as_ref()) {
            Ok(()) => {
                (link.welcome, link.file) = (None, None);
                self.events.push_back(Event::Writable(LinkId(id)));
                self.eventful = true;
            }
            Err(error) if is_passing(&error) => add_once(&mut self.retrying, id),
            Err(error) => self.hang_up(id, os::loss_of(&error)),
        }
    }
}
