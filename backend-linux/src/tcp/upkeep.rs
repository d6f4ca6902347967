//! Opening links, and ending them.

use std::io;

use selvedge_core::link::handshake::{Admitted, PARAMETER_BYTES};
use selvedge_core::link::session::Kind;
use selvedge_core::transport::{Event, LinkId, PortId};
use selvedge_core::{Address, Loss};

use super::history::History;
use super::link::{Link, State};
use super::rails::link_of;
use super::{TRAITS, Tcp, wire};
use crate::net::{Outcome, Socket};
use crate::os;

impl Tcp {
    pub(super) fn dial(&mut self, id: LinkId, port: PortId, address: &Address) -> Result<(), Loss> {
        let candidates = match address.life() {
            Some(life) => &self.links.between(port, life.id),
            None => &*self.closing,
        };
        for &earlier in candidates {
            if let Some(link) = self.links.get(LinkId(earlier))
                && matches!(link.state, State::Closing { .. })
                && link.ends.may_be(port, address)
            {
                link.successors.push(id);
                self.deferred.insert(id.0, (port, *address));
                return Ok(());
            }
        }
        self.admission.dial(id, port, address, self.history.parameters(port, address))
    }

    pub(super) fn next_admitted(&mut self) -> Option<Event> {
        while let Some(outcome) = self.admission.next_outcome() {
            match outcome {
                Outcome::Failed(dial, loss) if self.links.get(link_of(dial)).is_some() => {
                    self.on_rail_dialled(dial, Err(loss));
                }
                Outcome::Failed(link, loss) => return Some(Event::Lost(link, loss)),
                Outcome::Referred(link, holder) => return Some(Event::Referred { link, holder }),
                Outcome::Open { link, socket, peer, .. } if peer.is_rail => {
                    self.on_rail_dialled(link, Ok((socket, &peer)));
                }
                Outcome::Open { link, port, socket, peer } => {
                    return Some(match self.add(link, port, socket, &peer) {
                        Ok(()) => Event::Opened { link, address: peer.life.into(), traits: TRAITS },
                        Err(error) => Event::Lost(link, os::loss_of(&error)),
                    });
                }
                Outcome::Knock { port, peer } if peer.is_rail => self.on_rail_knock(port, &peer),
                Outcome::Knock { port, peer } if self.retire_links(port, &peer) => {
                    self.admission.dismiss(None);
                }
                Outcome::Knock { port, peer } => {
                    self.knocking = Some((port, peer));
                    let address = peer.life.into();
                    return Some(Event::Incoming { port, address, traits: TRAITS });
                }
            }
        }
        self.events.pop_front()
    }

    /// Severs the links that `peer` says it has given up. True if any is still to be read.
    fn retire_links(&mut self, port: PortId, peer: &Admitted) -> bool {
        if peer.parameters == [0; PARAMETER_BYTES] {
            return false;
        }
        let is_dead = |link: &mut Link| History::names(&peer.parameters, link.ends.connection);
        let dead = self.links.between(port, peer.life.id).into_iter().map(LinkId);
        let dead: Vec<_> = dead.filter(|&id| self.links.get(id).is_some_and(is_dead)).collect();
        dead.iter().for_each(|&id| self.sever(id, Loss::HungUp));
        !dead.is_empty()
    }

    pub(super) fn answer_knock(&mut self, link: Option<LinkId>) {
        let Some((port, peer)) = self.knocking.take() else { return };
        let Some(id) = link else { return self.admission.refuse(Loss::TooManyPeers) };
        let added = match self.admission.welcome(&[0; PARAMETER_BYTES]) {
            Some(socket) => self.add(id, port, socket, &peer).map_err(|error| os::loss_of(&error)),
            None => Err(Loss::HungUp),
        };
        if let Err(loss) = added {
            self.events.push_back(Event::Lost(id, loss));
        }
    }

    /// Makes every allocation that the link's traffic will need.
    fn add(&mut self, id: LinkId, port: PortId, socket: Socket, peer: &Admitted) -> io::Result<()> {
        let own = *self.admission.identity(port).ok_or(io::ErrorKind::NotConnected)?;
        let count = self.links.count + 1;
        if !self.has_parking {
            self.pool.promise()?;
            self.has_parking = true;
        }
        self.pool.promise()?;
        self.ready.reserve(count - self.ready.len());
        self.dirty.reserve(count - self.dirty.len());
        self.events.reserve(2 * count);
        self.audited.cover(id.0 as usize + 1);
        let mut link = Link::new(port, own, peer);
        link.dialled = socket.peer_address().ok().filter(|_| peer.is_dialler);
        let (ips, offered) = self.admission.ips(port);
        let has_paths = ips.len() > offered;
        if has_paths {
            link.session.add(Kind::Paths, &wire::emit_paths(ips), &mut self.pool);
        }
        self.links.insert(id, link);
        self.add_rail(id, socket).inspect_err(|_| _ = self.remove(id))?;
        if has_paths {
            self.mark_dirty(id);
        }
        Ok(())
    }

    /// Closing ends when the peer's host has every byte. A reset after that discards nothing,
    /// and a peer that is busy does not hold this side up.
    pub(super) fn start_closing(&mut self, id: LinkId) {
        let is_dialling = self.links.get(id).is_none();
        if is_dialling && (self.deferred.remove(&id.0).is_some() || self.admission.cancel(id)) {
            return self.events.push_back(Event::Lost(id, Loss::Removed));
        }
        let Some(link) = self.links.get(id) else { return };
        let now = os::now();
        let linger = if link.state == State::Open { self.timeouts.linger.as_nanos() } else { 0 };
        link.state = State::Closing { until: now.saturating_add(linger as u64), has_said: false };
        link.has_refused = false;
        link.writer.halt();
        if let Some(reading) = self.reading.as_mut().filter(|it| it.link == id) {
            reading.frames = reading.frames.take(0);
        }
        self.closing.insert(id.0);
        self.audited.insert(id.0);
        self.linger_at = Some(now);
        self.write(id, |link, pool| {
            link.say_last(pool);
            link.flush(pool)
        });
    }

    /// Gives a link up. It is reported lost once what has arrived is read.
    #[cold]
    pub(super) fn sever(&mut self, id: LinkId, loss: Loss) {
        let Some(link) = self.links.get(id) else { return };
        match link.state {
            State::Open => link.state = State::Broken(loss),
            State::Broken(_) => {}
            State::Closing { .. } => return self.end(id, loss),
        }
        link.writer.halt();
        self.mark_ready(id);
    }

    /// Drops a link, and reports `loss` unless an earlier cause is known.
    #[cold]
    pub(super) fn end(&mut self, id: LinkId, loss: Loss) {
        // A peer that has hung up has not lost anything that it waited for.
        if let Some(link) = self.links.peek(id).filter(|_| loss != Loss::HungUp)
            && matches!(link.state, State::Closing { .. })
            && !link.is_delivered()
            && link.may_lose_frames()
        {
            self.admission.refusals.undelivered(format_args!("endpoint {:016x}", link.ends.peer));
        }
        let Some(link) = self.remove(id) else { return };
        self.history.record(link.ends);
        let loss = match link.state {
            State::Open => loss,
            State::Broken(first) => first,
            State::Closing { .. } => Loss::Removed,
        };
        self.events.push_back(Event::Lost(id, loss));
        for id in link.successors {
            if let Some((port, address)) = self.deferred.remove(&id.0)
                && let Err(loss) = self.dial(id, port, &address)
            {
                self.events.push_back(Event::Lost(id, loss));
            }
        }
    }

    fn remove(&mut self, id: LinkId) -> Option<Box<Link>> {
        self.close_rails(id);
        let mut link = self.links.remove(id)?;
        link.session.discard(&mut self.pool);
        self.pool.end_promise();
        self.heat.forget(id);
        if self.reading.take_if(|reading| reading.link == id).is_some() {
            self.parked.discard(&mut self.pool);
        }
        if link.is_ready {
            self.ready.retain(|&other| other != id);
        }
        if link.is_dirty {
            self.dirty.retain(|&other| other != id);
        }
        self.closing.remove(id.0);
        self.audited.remove(id.0);
        Some(link)
    }
}
