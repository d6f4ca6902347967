//! The handshake over a lossy network.
//!
//! Only the dialler repeats itself; the listener answers each copy. A caller takes no room until
//! its hello shows the secret, and one whose room was taken back is reset and dials again.
//!
//! A link that the dialler has given up ends on the listener's side before the new one opens, so
//! that nothing is sent on it and no frame overtakes an older one.

use core::net::SocketAddr;

use super::connection::{Connection, State};
use super::wire::{Earlier, Kind, Route, Terms};
use super::{Datagrams, Discard, NONE, Network};
use crate::address::{Address, Form};
use crate::error::Loss;
use crate::link::connector::{Connector, Crossing, Medium, Setback};
use crate::link::handshake::{
    Admitted, Channel, Greeting, Handshake, Identity, Next, Refusal, sender_of,
};
use crate::link::seal::Cipher;
use crate::transport::{Event, LinkId, PortId};

impl<N: Network, C: Cipher> Datagrams<'_, N, C> {
    pub(super) fn dial(&mut self, link: LinkId, port: PortId, to: &Address) -> Result<(), Loss> {
        let (peer, life) = match to.form() {
            Form::Exact(life) if life.udp != 0 => (SocketAddr::new(life.ip, life.udp), life.id),
            Form::Socket(socket) => (socket, 0),
            _ => return Err(Loss::NoRoute),
        };
        if self.links == self.config.links || self.slots.reach(link.0, NONE).is_none() {
            return Err(Loss::TooManyPeers);
        }
        if !C::SEALS && !self.network.is_trusted(port, peer) {
            self.network.discarded(peer, Discard::NeedsSealing);
            return Err(Loss::Refused);
        }
        let route = Route { port, peer, slot: 0, peer_slot: 0, number: 0 };
        let (handshake, attempt) = self.attempt(&route, to)?;
        let slot = self.occupy(State::Dialling, route, handshake).ok_or(Loss::TooManyPeers)?;
        // The beats find an incarnation that is silent.
        let patience = self.port(port).map_or(0, |it| it.connect);
        let mut connector = Connector::new(Medium::Datagram, to, patience, u64::MAX);
        connector.greeted();
        let connection = &mut self.connections[slot];
        (connection.connector, connection.life) = (Some(connector), life);
        self.directory.file(slot, (life != 0).then_some(life));
        self.bind(slot, link);
        self.call(slot, attempt);
        self.repeat(slot);
        Ok(())
    }

    /// One of the dialled addresses has failed. The attempt fails with the last of them.
    pub(super) fn fail_at(&mut self, slot: u32, peer: SocketAddr, setback: Setback) {
        let connection = &mut self.connections[slot];
        // The answer of an address that has lost the race says nothing about the winner.
        let is_loser = connection.is_proving() && connection.route.peer != peer;
        let is_race = connection.connector.is_some_and(|it| it.address().ips().count() > 1);
        if !(is_loser && is_race) && connection.strike_off(peer.ip()) {
            self.fail_attempt(slot, setback);
        }
    }

    /// Ends the dial, or goes on with a hello that leaves when the retry timer runs out.
    pub(super) fn fail_attempt(&mut self, slot: u32, setback: Setback) {
        let connection = &mut self.connections[slot];
        let (route, is_spent) = (connection.route, connection.is_proving());
        let Some(connector) = &mut connection.connector else { return };
        if let Err(loss) = connector.fail(setback, self.now) {
            return self.lose(slot, loss);
        }
        connector.greeted();
        // A hello that nobody has answered serves again.
        if !is_spent {
            return;
        }
        let to = *connector.address();
        match self.attempt(&route, &to) {
            Ok((handshake, attempt)) => {
                self.connections[slot].handshake = handshake;
                self.call(slot, attempt);
            }
            Err(loss) => self.lose(slot, loss),
        }
    }

    fn attempt(&mut self, route: &Route, to: &Address) -> Result<(Handshake, u32), Loss> {
        let identity = self.identity(route.port).ok_or(Loss::NoRoute)?;
        let handshake = Handshake::dial(&identity, self.channel(route), self.random.bytes(), to)
            .inspect_err(|&why| self.network.discarded(route.peer, Discard::Refused(why)))?;
        Ok((handshake, self.random.word()))
    }

    fn call(&mut self, slot: u32, attempt: u32) {
        let connection = &mut self.connections[slot];
        (connection.attempt, connection.route.number) = (attempt, attempt);
        self.compose(slot, Terms::default());
        self.timed.push(slot);
    }

    /// Takes a hello or a proof that came by `back`.
    pub(super) fn on_caller(&mut self, kind: Kind, back: Route, greeting: &Greeting) {
        let known = self.find(back.port, sender_of(greeting), |connection| {
            connection.connector.is_none()
                && (connection.attempt, connection.route.peer_slot) == (back.number, back.peer_slot)
        });
        let Some(slot) = known else {
            return match kind {
                Kind::Hello => self.challenge(back, greeting),
                _ => back.reset(&mut self.network),
            };
        };
        let connection = &mut self.connections[slot];
        if (kind, connection.state) != (Kind::Proof, State::Stranger) {
            // Its hellos may come by several ways, and only some of them lead back.
            if connection.state == State::Stranger {
                connection.route.peer = back.peer;
            }
            let _ = connection.greet(&mut self.network);
            return;
        }
        connection.handshake.trust(self.network.is_trusted(back.port, back.peer));
        match connection.handshake.receive(greeting, || self.network.is_same_user(back.peer)) {
            Ok(Next::Decide(admitted)) if !C::SEALS && !admitted.is_trusted => {
                self.network.discarded(back.peer, Discard::NeedsSealing);
                back.refuse(&mut self.network, Loss::Refused);
                self.vacate(slot);
            }
            Ok(Next::Decide(admitted)) => {
                connection.route.peer = back.peer;
                self.end_given_up(slot, &admitted);
                self.admitted = Some((slot, admitted));
            }
            Err(Refusal::NeedsKey) => {
                self.network.discarded(back.peer, Discard::Refused(Refusal::NeedsKey));
                back.refuse(&mut self.network, Loss::Refused);
            }
            // From a real peer, this answers a challenge that has since been forgotten.
            _ => {
                self.network.discarded(back.peer, Discard::Refused(Refusal::WrongSecret));
                back.reset(&mut self.network);
            }
        }
    }

    fn challenge(&mut self, back: Route, hello: &Greeting) {
        let identity =
            self.identity(back.port).filter(|_| self.network.admits(back.port, back.peer));
        let Some(identity) = identity else { return };
        let mut handshake = Handshake::listen(&identity, self.channel(&back), self.random.bytes());
        if let Err(refusal) = handshake.receive(hello, || false) {
            self.network.discarded(back.peer, Discard::Refused(refusal));
            return back.refuse(&mut self.network, refusal.into());
        }
        while let Some(oldest) = self.callers.first() {
            if self.connections[oldest].state == State::Stranger {
                if self.strangers < self.config.strangers {
                    break;
                }
                self.dismiss(oldest);
            }
            self.callers.pop();
        }
        let mut terms = Terms::default();
        let peer = handshake.peer();
        let slots = self.directory.slots_of(peer.unwrap_or(0));
        let open = slots.filter(|&slot| self.connections[slot].is_open_to(back.port, peer));
        terms.earlier.iter_mut().zip(open).for_each(|(to, slot)| *to = slot + 1);
        let Some(slot) = self.occupy(State::Stranger, back, handshake) else { return };
        self.strangers += 1;
        self.directory.file(slot, peer);
        self.callers.push(slot);
        self.compose(slot, terms);
        let _ = self.connections[slot].greet(&mut self.network);
    }

    /// Which of the listener's slots lead to no connection here. `None` while one is draining.
    fn given_up(&self, port: PortId, peer: Option<u64>, mut slots: Earlier) -> Option<Earlier> {
        for slot in slots.iter_mut().filter(|slot| **slot != 0) {
            let is_other_end =
                |it: &Connection<C>| it.route.peer_slot == *slot - 1 && it.handshake.peer() == peer;
            let is = |wanted: fn(&Connection<C>) -> bool| {
                self.find(port, peer, |it| wanted(it) && is_other_end(it)).is_some()
            };
            if is(|it| it.state == State::Draining) {
                return None;
            }
            if is(|it| it.state == State::Open || it.is_proving()) {
                *slot = 0;
            }
        }
        Some(slots)
    }

    fn end_given_up(&mut self, caller: u32, admitted: &Admitted) {
        let Connection { route, born, .. } = self.connections[caller];
        for slot in Terms::parse(&admitted.parameters).earlier.map(|slot| slot.wrapping_sub(1)) {
            // A slot that was filled after the challenge holds another connection.
            let is_meant = |it: &Connection<C>| {
                it.is_open_to(route.port, Some(admitted.life.id)) && it.born < born
            };
            if self.connections.get(slot).is_some_and(is_meant) {
                self.lose(slot, Loss::HungUp);
            }
        }
    }

    /// Takes the listener's greeting for a connection that is dialling.
    pub(super) fn on_answer(&mut self, back: Route, greeting: &Greeting) {
        let (slot, mut handshake) = (back.slot, self.connections[back.slot].handshake.clone());
        match handshake.receive(greeting, || self.network.is_same_user(back.peer)) {
            Ok(Next::Reply(parameters)) => {
                let open = Terms::parse(&parameters).earlier;
                let earlier = self.given_up(back.port, handshake.peer(), open);
                let connection = &mut self.connections[slot];
                connection.silence = 0;
                // The hello is repeated meanwhile, and brings the challenge again.
                let Some(earlier) = earlier else { return };
                connection.connector.iter_mut().for_each(Connector::proved);
                connection.route.peer_slot = back.peer_slot;
                if connection.connector.is_some_and(|it| it.address().ips().count() > 1) {
                    connection.route.peer = back.peer;
                }
                handshake.trust(self.network.is_trusted(back.port, connection.route.peer));
                self.directory.file(slot, handshake.peer());
                connection.handshake = handshake;
                let life = connection.life;
                let linked = self
                    .find(back.port, Some(life), |it| it.life == life && it.state == State::Open);
                self.compose(
                    slot,
                    Terms { may_join: linked.is_none(), earlier, ..Terms::default() },
                );
                self.repeat(slot);
            }
            Ok(Next::Open(admitted)) if !C::SEALS && !admitted.is_trusted => {
                self.network.discarded(back.peer, Discard::NeedsSealing);
                self.abort(slot, Loss::Refused);
            }
            Ok(Next::Open(admitted)) => {
                self.connections[slot].handshake = handshake;
                self.admitted = Some((slot, admitted));
            }
            Ok(Next::Referred(holder)) => {
                back.reset(&mut self.network);
                let connection = &mut self.connections[slot];
                (connection.state, connection.life) = (State::Referred, holder);
                self.notices.push(slot);
            }
            Ok(_) => self.fail_attempt(slot, Setback::Yielded),
            // A repeat of the challenge.
            Err(Refusal::NotSelvedge) => {}
            Err(refusal) => {
                self.network.discarded(back.peer, Discard::Refused(refusal));
                if refusal == Refusal::NeedsKey {
                    self.lose(slot, Loss::Refused);
                }
            }
        }
    }

    /// Settles a finished handshake. This waits until the engine asks for events, so that it
    /// cannot dial the same peer between the decision and the news of it.
    pub(super) fn announce(&mut self) -> Option<Event> {
        let (slot, admitted) = self.admitted.take()?;
        let Connection { state, route, link, .. } = self.connections[slot];
        let (address, traits) = (admitted.life.into(), self.traits());
        let terms = Terms::parse(&admitted.parameters);
        if state == State::Dialling {
            // Or a late proof of the dropped attempt would open a link that the peer lacks.
            let dropped = |it: &Connection<C>| {
                it.state == State::Stranger && Some(it.attempt) == terms.dropped
            };
            if let Some(stranger) = self.find(route.port, Some(admitted.life.id), dropped) {
                self.vacate(stranger);
            }
            self.open(slot, &admitted);
            return Some(Event::Opened { link, address, traits });
        }
        let own = self.identity(route.port)?.life;
        let cross = |it: &Connection<C>| {
            let connector = it.connector.as_ref().filter(|_| it.state == State::Dialling)?;
            connector.cross(&own, &admitted.life, admitted.exact).filter(|_| terms.may_join)
        };
        let crossed = self.find(route.port, Some(admitted.life.id), |it| cross(it).is_some());
        match crossed {
            Some(dialling) if cross(&self.connections[dialling]) == Some(Crossing::Yield) => {
                let connection = &mut self.connections[slot];
                connection.greeting = connection.handshake.give_way()?;
                let _ = connection.greet(&mut self.network);
                self.vacate(slot);
                None
            }
            Some(dialling) => {
                let Connection { link, attempt, .. } = self.connections[dialling];
                self.vacate(dialling);
                self.welcome(slot, link, &admitted, Some(attempt));
                Some(Event::Opened { link, address, traits })
            }
            None => {
                self.admitted = Some((slot, admitted));
                if self.links < self.config.links {
                    return Some(Event::Incoming { port: route.port, address, traits });
                }
                self.answer_incoming(None);
                None
            }
        }
    }

    pub(super) fn answer_incoming(&mut self, link: Option<LinkId>) {
        let Some((slot, admitted)) = self.admitted.take() else { return };
        match link {
            Some(link) if self.slots.reach(link.0, NONE).is_some() => {
                self.welcome(slot, link, &admitted, None);
            }
            _ => {
                let route = self.connections[slot].route;
                self.network.discarded(route.peer, Discard::Full);
                route.refuse(&mut self.network, Loss::TooManyPeers);
                self.vacate(slot);
            }
        }
    }

    fn welcome(&mut self, slot: u32, link: LinkId, admitted: &Admitted, dropped: Option<u32>) {
        self.strangers -= 1;
        self.bind(slot, link);
        self.compose(slot, Terms { dropped, ..Terms::default() });
        self.open(slot, admitted);
        let _ = self.connections[slot].greet(&mut self.network);
    }

    fn open(&mut self, slot: u32, admitted: &Admitted) {
        let window = Terms::parse(&admitted.parameters).window.min(self.config.window);
        let window = window.max(1).into();
        self.connections[slot].open(admitted, window);
    }

    fn bind(&mut self, slot: u32, link: LinkId) {
        self.connections[slot].link = link;
        self.slots[link.0] = slot;
        self.links += 1;
    }

    /// Writes down the greeting that the handshake owes.
    fn compose(&mut self, slot: u32, terms: Terms) {
        let connection = &mut self.connections[slot];
        let terms = Terms { window: self.config.window, ..terms };
        if let Some(greeting) = connection.handshake.reply(&terms.emit()) {
            connection.greeting = greeting;
        }
    }

    fn occupy(&mut self, state: State, route: Route, handshake: Handshake) -> Option<u32> {
        let slot = self.vacant.pop().unwrap_or(self.connections.len());
        self.births += 1;
        let connection = Connection::new(state, Route { slot, ..route }, handshake, self.births);
        match self.connections.get_mut(slot) {
            Some(vacant) => *vacant = connection,
            None => _ = self.connections.push(connection)?,
        }
        Some(slot)
    }

    /// Looks among the connections from `port` to the incarnation `peer`.
    fn find(
        &self,
        port: PortId,
        peer: Option<u64>,
        wanted: impl Fn(&Connection<C>) -> bool,
    ) -> Option<u32> {
        let is_it = |it: &Connection<C>| it.is_live_at(port) && wanted(it);
        self.directory.slots_of(peer?).find(|&slot| is_it(&self.connections[slot]))
    }

    fn identity(&self, port: PortId) -> Option<Identity> {
        self.port(port).map(|it| it.identity)
    }

    /// Whether the network is trusted is asked later, of the address that wins the race.
    fn channel(&self, route: &Route) -> Channel {
        let (is_foreign, host) = (!route.peer.ip().is_loopback(), self.network.host(route.port));
        Channel { is_foreign, host, ..Channel::UNKNOWN }
    }
}
