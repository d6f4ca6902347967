//! Keeping a link on the network: a new rail when one breaks, and more of them for long transfers.
//!
//! Both sides dial when a rail breaks, since either may be the only one that can. A link is lost
//! when that dial fails.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use selvedge_core::Loss;
use selvedge_core::link::handshake::Admitted;
use selvedge_core::link::session::Standing;
use selvedge_core::transport::{LinkId, PortId};

use super::Tcp;
use super::link::{Link, State};
use super::rail::{Break, Rail};
use super::writer::Writer;
use crate::net::{self, MOST_PATHS, Socket, name_of, source_for, worth_dialling};
use crate::os;

/// A dial's id is its link's, with its place above this bit. Place zero is for a link's only rail.
const PLACE: u32 = 24;
/// For how long a host that has closed a rail in order is sought, and one that has reset it is not
/// believed when it says that the port is closed.
const GRACE: Duration = Duration::from_secs(1);

/// The link that a dial is for.
pub(super) fn link_of(dial: LinkId) -> LinkId {
    LinkId(dial.0 & ((1 << PLACE) - 1))
}

impl Tcp {
    /// After how many milliseconds of silence the kernel breaks an idle rail.
    pub(super) fn keep_alive(&self) -> u32 {
        (self.timeouts.peer / 2).as_millis().try_into().unwrap_or(u32::MAX)
    }

    /// Stops writing. The rails are dropped once what has arrived is read.
    #[cold]
    pub(super) fn note_break(&mut self, id: LinkId, cause: Break) {
        let Some(link) = self.links.get(id).filter(|link| !link.rails.is_empty()) else { return };
        link.cause = link.cause.filter(|&first| first != Break::Closed).or(Some(cause));
        link.writer.halt();
        let _ = link.watch(&self.poller, id);
        self.audited.insert(id.0);
        self.mark_ready(id);
    }

    #[cold]
    pub(super) fn on_altered(&mut self, id: LinkId) {
        if let Some(link) = self.links.get(id) {
            self.admission.refusals.altered(format_args!("endpoint {:016x}", link.ends.peer));
            self.resume(id, Break::Reset);
        }
    }

    /// A link that has broken has nothing more to read for now.
    #[cold]
    pub(super) fn on_drained(&mut self, id: LinkId) {
        let Some(link) = self.links.get(id) else { return };
        match (link.state, link.cause) {
            (State::Broken(loss), _) => self.end(id, loss),
            // A dead peer's last records may still be on their way by another rail.
            (_, Some(Break::Closed)) if link.rails.iter().any(Rail::is_readable) => {}
            (_, Some(cause)) => self.resume(id, cause),
            (_, None) => {}
        }
    }

    /// Drops every rail, and dials a new one.
    #[cold]
    pub(super) fn resume(&mut self, id: LinkId, cause: Break) {
        let (now, timeout) = (os::now(), self.timeouts.peer);
        let Some(link) = self.links.get(id) else { return };
        let failing = link.session.outstanding().map(|oldest| {
            link.health.failing_since.filter(|&(_, then)| then == oldest).unwrap_or((now, oldest))
        });
        link.health.failing_since = failing;
        let is_hopeless = failing.is_some_and(|(since, _)| now - since > timeout.as_nanos() as u64);
        if is_hopeless || matches!(link.state, State::Broken(_)) {
            return self.end(id, Loss::Silent);
        }
        let is_remote =
            link.rails.iter().any(|it| it.own.ip() != it.peer.ip() && !it.peer.ip().is_loopback());
        let mut rail = net::Rail {
            own: link.own,
            unproved: 0,
            patience: match cause {
                Break::Closed => GRACE.min(timeout),
                Break::Reset => timeout,
                Break::Silent(millis) => {
                    timeout.saturating_sub(Duration::from_millis(millis.into()))
                }
            },
            doubts_until: if cause == Break::Reset && is_remote {
                now + GRACE.as_nanos() as u64
            } else {
                0
            },
        };
        log::info!("resuming the link to endpoint {:016x}: {cause:?}", link.ends.peer);
        let used = Vec::from_iter(link.rails.iter().map(|rail| rail.peer.ip()));
        let mut places = worth_dialling(link.places(), &self.admission.settings.trusted);
        if let Some(dialled) = link.dialled {
            places.retain(|&place| place != dialled);
            places.insert(0, dialled);
        }
        places.retain(|&place| link.may_use(place, &self.admission.settings.trusted));
        if let Break::Silent(_) = cause {
            places.sort_by_key(|place| used.contains(&place.ip()));
        }
        // An address that has never carried the link may lead to a firewall, or to another host.
        let is_proved = |it: &SocketAddr| used.contains(&it.ip()) || link.dialled == Some(*it);
        if matches!(cause, Break::Silent(_)) || places.iter().any(is_proved) {
            let unproved = places.iter().zip(0..u32::BITS).filter(|(it, _)| !is_proved(it));
            rail.unproved = unproved.map(|(_, nth)| 1 << nth).sum();
        }
        link.last_break = cause;
        self.drop_rails(id);
        self.links.get(id).into_iter().for_each(|link| link.session.restart());
        self.dial_rail(id, 0, places, rail);
    }

    /// Dials each of the peer's addresses that would take another of this host's interfaces.
    pub(super) fn widen(&mut self, id: LinkId) {
        let Some(link) = self.links.get(id).filter(|link| link.dials == 0) else { return };
        let (mut places, port) = (link.places(), link.ends.port);
        places.retain(|&place| link.may_use(place, &self.admission.settings.trusted));
        let rail = net::Rail { own: link.own, unproved: 0, patience: GRACE, doubts_until: 0 };
        let mut used = Vec::from_iter(link.rails.iter().map(|rail| name_of(rail.own.ip())));
        for (to, place) in places.into_iter().zip(1..) {
            let is_allowed =
                |from: &_| *from != to.ip() && self.admission.ips(port).0.contains(from);
            let Some(from) = source_for(to.ip()).filter(is_allowed) else { continue };
            let interface = name_of(from);
            if !used.contains(&interface) {
                used.push(interface);
                self.dial_rail(id, place, vec![to], rail);
            }
        }
    }

    fn dial_rail(&mut self, id: LinkId, place: u32, places: Vec<SocketAddr>, rail: net::Rail) {
        let Some(link) = self.links.get(id) else { return };
        link.dials |= 1 << place;
        let plan = (places, link.session.standing(link.rails.is_empty()).emit());
        let (dial, address) = (LinkId(id.0 | place << PLACE), link.peer.into());
        self.admission.dial_rail(dial, link.ends.port, &address, plan, rail);
    }

    /// A dial for a rail has ended.
    pub(super) fn on_rail_dialled(
        &mut self,
        dial: LinkId,
        outcome: Result<(Socket, &Admitted), Loss>,
    ) {
        let id = link_of(dial);
        let Some(link) = self.links.get(id) else { return };
        link.dials &= !(1 << (dial.0 >> PLACE));
        let outcome = outcome.and_then(|(socket, peer)| {
            self.meet(id, peer).inspect_err(|_| socket.reset_on_close()).map(|()| socket)
        });
        let Some(link) = self.links.get(id) else { return };
        match outcome {
            Ok(socket) => self.attach(id, socket),
            Err(_) if !link.rails.is_empty() || link.dials & 1 != 0 => {}
            Err(loss) => {
                let loss = match (loss, link.last_break) {
                    (Loss::NoDescriptors | Loss::NoMemory | Loss::PeerNoDescriptors, _) => loss,
                    (Loss::Silent | Loss::NoRoute, Break::Reset | Break::Silent(_)) => Loss::Silent,
                    _ => Loss::HungUp,
                };
                self.sever(id, loss);
            }
        }
    }

    /// A peer has dialled a rail for a link that it takes for open.
    pub(super) fn on_rail_knock(&mut self, port: PortId, peer: &Admitted) {
        let name = Standing::parse(&peer.parameters).name;
        let is_it = |link: &Link| {
            link.session.standing(false).name == name && !matches!(link.state, State::Broken(_))
        };
        let mut links = self.links.between(port, peer.life.id).into_iter().map(LinkId);
        let Some(id) = links.find(|&id| self.links.peek(id).is_some_and(is_it)) else {
            return self.admission.dismiss(Some(Loss::HungUp));
        };
        if let Err(loss) = self.meet(id, peer) {
            return self.admission.dismiss(Some(loss));
        }
        let Some(link) = self.links.get(id) else { return };
        match self.admission.welcome(&link.session.standing(false).emit()) {
            Some(socket) => self.attach(id, socket),
            None if link.rails.is_empty() => self.resume(id, Break::Reset),
            None => {}
        }
    }

    /// Readies a link for another rail, unless it cannot have this one.
    fn meet(&mut self, id: LinkId, peer: &Admitted) -> Result<(), Loss> {
        let link = self.links.get(id).ok_or(Loss::HungUp)?;
        let theirs = Standing::parse(&peer.parameters);
        if !(link.session.is_sealed() || peer.is_trusted) {
            return Err(Loss::Refused);
        }
        if link.rails.len() > MOST_PATHS && !theirs.is_bare {
            return Err(Loss::TooManyPeers);
        }
        let has_restarted = link.session.meet(theirs, link.rails.is_empty(), &mut self.pool);
        if has_restarted.map_err(|_| Loss::Nonsense)? {
            self.drop_rails(id);
        }
        Ok(())
    }

    fn attach(&mut self, id: LinkId, socket: Socket) {
        if self.add_rail(id, socket).is_err() {
            return self.resume(id, Break::Reset);
        }
        self.mark_dirty(id);
        self.offer_room(id);
    }

    pub(super) fn add_rail(&mut self, id: LinkId, socket: Socket) -> io::Result<()> {
        let Some(link) = self.links.get(id) else { return Ok(()) };
        let rail = Rail::new(socket)?;
        self.pool.promise()?;
        link.rails.push(rail);
        link.watch(&self.poller, id)
    }

    /// Resets every rail, so that the peer knows at once, and gives up the dials for more.
    pub(super) fn drop_rails(&mut self, id: LinkId) {
        let Some(link) = self.links.get(id) else { return };
        link.rails.iter().for_each(|rail| rail.socket.reset_on_close());
        self.close_rails(id);
    }

    pub(super) fn close_rails(&mut self, id: LinkId) {
        let Some(link) = self.links.get(id) else { return };
        // The frames of a record that has been taken will not come again.
        let reading = self.reading.as_mut().filter(|it| it.link == id);
        if let Some(rail) = reading.and_then(|it| it.rail.take()) {
            self.parked = std::mem::take(&mut link.rails[rail].input);
        }
        for mut rail in link.rails.drain(..) {
            self.poller.remove(&rail.socket);
            rail.input.discard(&mut self.pool);
            self.pool.end_promise();
        }
        for place in (0..u32::BITS).filter(|place| link.dials & 1 << place != 0) {
            self.admission.cancel(LinkId(id.0 | place << PLACE));
        }
        (link.dials, link.cause, link.writer) = (0, None, Writer::default());
        (link.health.stuck_since, link.health.widen_at) = (None, 0);
    }
}
