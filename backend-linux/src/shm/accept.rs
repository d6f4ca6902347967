//! Taking a link that a peer made, and joining it to this side's own attempt if the two crossed.
//!
//! Crossed attempts have already exchanged rings, one in each greeting, so joining them moves no
//! frame. All that is left to settle is which of the two sockets to keep.
//!
//! A process that is out of descriptors still hears one caller at a time, on those that it has set
//! aside. If the shortage lasts, it reads what that caller has sent, and then refuses it.

use std::io;

use selvedge_core::Loss;
use selvedge_core::link::connector::Crossing;
use selvedge_core::link::handshake::{
    Channel, GREETING_BYTES, Greeting, Handshake, Next, PARAMETER_BYTES, is_opening,
};
use selvedge_core::transport::{Event, PortId};

use super::greeting::{self, Heard, RETRY, TOO_MANY_IN_FLIGHT, is_passing, loss_of_greeting};
use super::half::Inbound;
use super::link::{Link, State};
use super::pending::{Arrival, Stranger, process_name};
use super::signals::Signal;
use super::{Shm, TRAITS, Watched, at};
use crate::os::{self, Interest, LocalSocket};

/// Sockets that may be connected without having greeted. The oldest makes way, and dials again.
const MOST_STRANGERS: usize = 64;
/// Likewise, those that have been challenged and have not answered.
const MOST_CHALLENGED: usize = 1024;
/// How long a caller may keep a descriptor that was set aside before it greets, in nanoseconds.
const GREETS_WITHIN: u64 = 5 * RETRY;
/// Sockets taken from one listener at a time.
const MOST_ACCEPTS: usize = 8192;

fn refuse(socket: &LocalSocket, loss: Loss) {
    let _ = Signal::Refused(loss.for_peer()).send(socket, None);
}

impl Shm {
    pub(super) fn accept_all(&mut self, port: u32) {
        self.armed = false;
        for nth in 0..2 {
            for _ in 0..MOST_ACCEPTS {
                if self.room.descriptors.fill().is_err() {
                    // To cut a caller off just as it greets would leave a link that cannot be woken.
                    let is_new = |it: &Stranger| os::now() - it.since < GREETS_WITHIN;
                    if self.strangers.iter().any(|it| it.handshake.is_none() && is_new(it)) {
                        return self.pause();
                    }
                    self.displace_strangers(false, 0);
                    if !self.arrivals.is_empty() {
                        return;
                    }
                }
                let listener =
                    self.ports[port as usize].as_ref().and_then(|port| port.listeners.get(nth));
                let Some(listener) = listener.filter(|_| self.paused_until.is_none()) else {
                    break;
                };
                match self.room.descriptors.spend(|| listener.socket.accept()) {
                    Ok(socket) => {
                        let (port, since) = (PortId(port), os::now());
                        self.hear(Stranger { port, socket, since, handshake: None }, true)
                    }
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                    Err(error) => {
                        self.refusals.may_wait("a peer on this host", os::loss_of(&error));
                        self.pause();
                    }
                }
            }
        }
        self.displace_strangers(false, MOST_STRANGERS);
        self.displace_strangers(true, MOST_CHALLENGED);
        let _ = self.room.descriptors.fill();
    }

    fn displace_strangers(&mut self, are_challenged: bool, most: usize) {
        let is_such = |it: &&Stranger| it.handshake.is_some() == are_challenged;
        for _ in most..self.strangers.iter().filter(is_such).count() {
            let Some(oldest) = self.strangers.iter().find(is_such) else { return };
            if oldest.socket.glance(&mut []).is_err() {
                oldest.socket.stop_reading();
            }
            self.hear_stranger(oldest.number(), false);
        }
    }

    pub(super) fn hear_stranger(&mut self, number: u32, patient: bool) {
        let place = self.strangers.iter().position(|stranger| stranger.number() == number);
        if let Some(stranger) = place.and_then(|place| self.strangers.remove(place)) {
            self.poller.remove(&stranger.socket);
            self.hear(stranger, patient);
        }
    }

    /// A stranger that has yet to greet is kept only if this side is `patient`.
    fn hear(&mut self, stranger: Stranger, patient: bool) {
        let socket = &stranger.socket;
        match greeting::hear(socket, &mut self.room) {
            Ok(Heard::Greeting(hello, inbound)) => {
                return self.admit(stranger, &hello, Some(*inbound));
            }
            Ok(Heard::Opening(hello)) => return self.admit(stranger, &hello, None),
            Ok(Heard::Other(_, 0)) => return,
            Ok(Heard::Other(..)) => return refuse(socket, Loss::Nonsense),
            Err(error) if is_passing(&error) && !patient => return,
            Err(error) if is_passing(&error) => {
                let token = Watched::Stranger(stranger.number()).token();
                let _ = self.poller.add(socket, token, Interest::Read);
            }
            Err(error) => match loss_of_greeting(&error) {
                loss @ (Loss::NoDescriptors | Loss::NoMemory)
                    if self.refusals.may_wait(process_name(socket), loss) =>
                {
                    self.pause()
                }
                // It went before its file could be opened, and had sent nothing.
                Loss::HungUp if socket.is_hung_up() => return,
                loss => {
                    self.refusals.refused(process_name(socket), loss);
                    // To a dialler, a hang-up on its own host is the peer's death.
                    return refuse(socket, if loss == Loss::HungUp { Loss::Failed } else { loss });
                }
            },
        }
        self.strangers.push_back(stranger);
    }

    fn admit(&mut self, stranger: Stranger, greeting: &Greeting, inbound: Option<Inbound>) {
        let Stranger { port, socket, since, handshake } = stranger;
        let Some(own) = &self.ports[port.0 as usize] else { return };
        let (peer, random) = match socket.credentials().and_then(|peer| Ok((peer, os::random()?))) {
            Ok(both) => both,
            Err(error) => return refuse(&socket, os::loss_of(&error)),
        };
        let vouched = peer.same_user.then_some(peer.pid as u64);
        let channel = Channel { vouched, is_foreign: !peer.same_user, ..Channel::LOCAL };
        let mut handshake =
            handshake.map_or_else(|| Handshake::listen(&own.identity, channel, random), |it| *it);
        match (handshake.receive(greeting, || peer.same_user), inbound) {
            (Ok(Next::Reply(_)), None) => {
                let challenge = handshake.reply(&[0; PARAMETER_BYTES]).expect("it is owed");
                let stranger =
                    Stranger { port, socket, since, handshake: Some(Box::new(handshake)) };
                let (socket, token) =
                    (&stranger.socket, Watched::Stranger(stranger.number()).token());
                // If either fails, the dialler sees the socket end and tries again.
                if socket.send(&challenge, None).is_ok()
                    && self.poller.add(socket, token, Interest::Read).is_ok()
                {
                    self.strangers.push_back(stranger);
                }
            }
            (Ok(Next::Decide(admitted)), Some(inbound)) => {
                let (pid, is_extra) = (peer.copy_target(), self.room.descriptors.fill().is_err());
                let out = None;
                let arrival =
                    Arrival { port, socket, pid, admitted, handshake, inbound, out, is_extra };
                self.arrivals.push_back(arrival);
                self.stir();
            }
            (Ok(_), _) => refuse(&socket, Loss::Nonsense),
            (Err(refusal), _) => {
                self.refusals.not_admitted(process_name(&socket), refusal);
                refuse(&socket, refusal.into());
            }
        }
    }

    /// Stops listening for a moment. Peers wait in the backlog, and nothing spins.
    fn pause(&mut self) {
        self.start_timer();
        if self.paused_until.replace(os::now() + 5 * RETRY).is_none() {
            for listener in self.ports.iter().flatten().flat_map(|port| &port.listeners) {
                self.poller.remove(&listener.socket);
            }
        }
    }

    pub(super) fn resume(&mut self) {
        self.paused_until = None;
        self.stir();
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
            if let Some((id, crossing)) = self.crossed_attempt(&arrival) {
                self.join(id, crossing, arrival);
                let _ = self.room.descriptors.fill();
                continue;
            }
            arrival.is_extra = arrival.is_extra && self.room.descriptors.fill().is_err();
            let made = self.room.create_for_caller().map_err(|error| os::loss_of(&error));
            let shortage = made.as_ref().err().copied();
            let shortage = shortage.or(arrival.is_extra.then_some(Loss::NoDescriptors));
            match (made, shortage) {
                (made, Some(loss)) if self.refusals.may_wait(arrival.name(), loss) => {
                    drop(made);
                    let _ = self.room.descriptors.fill();
                    self.arrivals.push_front(arrival);
                    self.pause();
                    return None;
                }
                (Err(loss), _) => {
                    arrival.is_extra = false;
                    self.turn_away(arrival, loss);
                }
                (Ok(out), _) => {
                    let (port, address) = (arrival.port, arrival.admitted.life.into());
                    self.arrivals.push_front(Arrival { out: Some(out), ..arrival });
                    return Some(Event::Incoming { port, address, traits: TRAITS });
                }
            }
        }
        None
    }

    fn turn_away(&mut self, arrival: Arrival, loss: Loss) {
        self.refusals.refused(arrival.name(), loss);
        refuse(&arrival.socket, loss);
        drop(arrival);
        let _ = self.room.descriptors.fill();
    }

    fn crossed_attempt(&self, arrival: &Arrival) -> Option<(u32, Crossing)> {
        let own = &self.ports[arrival.port.0 as usize].as_ref()?.identity.life;
        self.dials.crossed_by(&arrival.admitted, arrival.port, own).find(|&(id, _)| {
            let Some(link) = &self.links[id as usize] else { return false };
            // If the peer has answered this side's attempt, its own is a later one.
            let mut greeting = [0; GREETING_BYTES];
            let answer = link.socket.as_ref().and_then(|socket| socket.glance(&mut greeting).ok());
            !matches!(link.state, State::Closed(_))
                && (answer != Some(GREETING_BYTES) || is_opening(&greeting))
        })
    }

    fn join(&mut self, id: u32, crossing: Crossing, mut arrival: Arrival) {
        let (capabilities, peer) = (self.capabilities(), arrival.admitted.life);
        let link = at(&mut self.links, id);
        if link.state == State::Live {
            if crossing == Crossing::Adopt {
                link.welcome = arrival.handshake.reply(&capabilities).map(Box::new);
            }
            let dropped = match crossing == (Crossing::Merge { keep_own: true }) {
                true => link.spare.replace(arrival.socket),
                false => link.socket.replace(arrival.socket),
            };
            if let Some(dropped) = dropped {
                self.poller.remove(&dropped);
            }
            for socket in [&link.socket, &link.spare].into_iter().flatten() {
                let _ = self.poller.add(socket, Watched::Link(id).token(), Interest::Read);
            }
        } else if let State::HungUp(loss @ (Loss::NoDescriptors | Loss::NoMemory)) = link.state {
            // This side's attempt has failed, and a bare hang-up would pass for its death.
            refuse(&arrival.socket, loss);
        }
        self.attach(id, arrival.inbound, arrival.pid, &arrival.admitted.parameters);
        self.opened(id, peer.into());
        self.send_welcome(id);
    }

    /// The engine's answer to the arrival that it was offered.
    pub(super) fn decide(&mut self, id: Option<u32>) {
        let Some(mut arrival) = self.arrivals.pop_front() else { return };
        let (Some(id), Some((out, file))) = (id, arrival.out.take()) else {
            arrival.is_extra = false;
            return self.turn_away(arrival, Loss::TooManyPeers);
        };
        let watched = if arrival.is_extra {
            self.refusals.refused(arrival.name(), Loss::NoDescriptors);
            Err(Loss::NoDescriptors)
        } else {
            self.refusals.admitted();
            let token = Watched::Link(id).token();
            self.poller.add(&arrival.socket, token, Interest::Read).map_err(|it| os::loss_of(&it))
        };
        let _ = watched.inspect_err(|&loss| refuse(&arrival.socket, loss));
        let welcome = arrival.handshake.reply(&self.capabilities()).map(Box::new);
        self.install(
            id,
            Link { socket: Some(arrival.socket), welcome, announced: true, ..Link::new(out, file) },
        );
        self.attach(id, arrival.inbound, arrival.pid, &arrival.admitted.parameters);
        self.warm(id);
        match watched {
            Ok(()) => self.send_welcome(id),
            // The link lasts until what the peer has sent is read, and then fails its receives.
            Err(loss) => self.hang_up(id, loss),
        }
        let _ = self.room.descriptors.fill();
    }

    pub(super) fn send_welcome(&mut self, id: u32) {
        let link = at(&mut self.links, id);
        if let (Some(socket), Some(welcome), Some(file)) = (&link.socket, &link.welcome, &link.file)
        {
            match greeting::send(socket, welcome, &link.out, file) {
                Ok(_) => link.welcome = None,
                Err(error) if is_passing(&error) => {
                    if error.raw_os_error() == Some(libc::ETOOMANYREFS) {
                        self.refusals.delayed(process_name(socket), TOO_MANY_IN_FLIGHT);
                    }
                    return self.retry_welcome_later(id);
                }
                Err(error) => return self.hang_up(id, os::loss_of(&error)),
            }
        }
        self.hand_over(id);
    }
}
