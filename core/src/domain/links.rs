//! Making and ending connections, and what that means for their peers, endpoints and work.

use super::Domain;
use crate::address::Address;
use crate::connection::{Connection, Phase};
use crate::credit::{Credit, FIRST_CREDIT};
use crate::endpoint::Home;
use crate::error::{Error, Limit, Loss};
use crate::handle::{EndpointId, PeerId};
use crate::hint::FIRST_STEPS;
use crate::notice::Notice;
use crate::peer::{Peer, Route};
use crate::protocol::turn;
use crate::storage::NONE;
use crate::transport::{LinkId, LinkTraits, PortId, Transport};
use crate::work::{Flags, Kind};

impl Domain<'_> {
    /// The connection that carries an endpoint's work to a peer: the oldest live one.
    #[inline]
    pub(super) fn find_link(&self, endpoint: EndpointId, peer: u32) -> Option<u32> {
        self.connections.find(self.peers.slots().live(peer)?.connection, endpoint)
    }

    /// That connection, dialled now if there is none.
    #[inline]
    pub(super) fn link_to(
        &mut self,
        transport: &mut dyn Transport,
        endpoint: u16,
        peer: PeerId,
    ) -> Result<u32, Error> {
        let (endpoint, entry) = (self.endpoints.id(endpoint), self.peers.get(peer)?);
        let Some(link) = self.connections.find(entry.connection, endpoint) else {
            return self.dial(transport, endpoint, peer);
        };
        if FIRST_STEPS && entry.route.endpoint == EndpointId::NONE {
            self.aim(endpoint, peer.index());
        }
        Ok(link)
    }

    /// Gives a peer that has no route the one from `endpoint`, if they are connected.
    #[cold]
    pub(super) fn aim(&mut self, endpoint: EndpointId, index: u32) {
        let Some(link) = self.find_link(endpoint, index).filter(|_| FIRST_STEPS) else { return };
        let (id, owner, peer) =
            (self.peers.id(index), &self.endpoints[endpoint.index()], &mut self.peers[index]);
        if peer.route.endpoint == EndpointId::NONE {
            peer.route = Route {
                peer: id,
                endpoint,
                link: if owner.counter_for(Kind::Send, Flags::empty()) == NONE {
                    link
                } else {
                    NONE
                },
                home: if peer.source() == id { owner.home } else { Home::NONE },
            };
        }
    }

    #[cold]
    fn dial(
        &mut self,
        transport: &mut dyn Transport,
        endpoint: EndpointId,
        peer: PeerId,
    ) -> Result<u32, Error> {
        self.make_room().map_err(Error::Exceeds)?;
        let address = self.peers.get(peer)?.address;
        let link = self.add_connection(endpoint, peer.index()).map_err(Error::Exceeds)?;
        match transport.connect(LinkId(link), endpoint.port(), &address) {
            Ok(Some(traits)) if self.connections.can_back(&traits) => {
                self.connections.equip(link, &traits, false)
            }
            Ok(_) => {}
            Err(loss) => {
                self.on_lost(transport, link, loss);
                return Err(error_for(Phase::Dialling, loss));
            }
        }
        Ok(link)
    }

    /// Makes sure of another connection's shares, which the messages of departed peers may hold.
    fn make_room(&mut self) -> Result<(), Limit> {
        if self.connections.is_full() {
            return Err(Limit::Connections);
        }
        while let Some(credit) = self.connections.pools().lacking() {
            self.evict(if credit == Credit::Chunks {
                Limit::UnexpectedBytes
            } else {
                Limit::Unexpected
            })?;
        }
        Ok(())
    }

    /// A table's entry for `address`, which may have to be one that a departed peer holds.
    pub(super) fn entry_for(&mut self, table: u16, address: &Address) -> Result<u32, Limit> {
        loop {
            match self.peers.find_or_insert(table, address) {
                Some(peer) => return Ok(peer),
                None => self.evict(Limit::Peers)?,
            }
        }
    }

    /// Drops the messages of the peer that left first, because of `limit`, and says so.
    fn evict(&mut self, limit: Limit) -> Result<(), Limit> {
        // A peer that the program has added keeps its entry with or without messages.
        let helps = |source| {
            limit != Limit::Peers || self.peers.get(source).is_ok_and(Peer::is_provisional)
        };
        let source = self.matcher.first_departed(helps).ok_or(limit)?;
        let address = self.peers.get(source).map(|peer| peer.address);
        let count = self.disposal().drop_orphans(source, false);
        address.iter().for_each(|address| self.peers.tell(address, Notice::Dropped(count, limit)));
        Ok(())
    }

    fn add_connection(&mut self, endpoint: EndpointId, index: u32) -> Result<u32, Limit> {
        let (id, owner, peer) =
            (self.peers.id(index), &mut self.endpoints[endpoint.index()], &mut self.peers[index]);
        let mut connection = Connection::new(endpoint, id, peer.source());
        (connection.inbox, connection.send_queue) = (owner.inbox, owner.send_queue);
        let link =
            self.connections.add(&mut peer.connection, connection).ok_or(Limit::Connections)?;
        owner.links += 1;
        self.peers.add_users(id, 1);
        self.aim(endpoint, index);
        Ok(link)
    }

    fn open(&mut self, link: u32, traits: &LinkTraits) {
        self.connections.equip(link, traits, true);
        let Connection { peer, source, .. } = self.connections[link];
        [peer, source].into_iter().for_each(|peer| self.peers.note_connected(peer));
    }

    pub(super) fn on_incoming(
        &mut self,
        transport: &mut dyn Transport,
        port: PortId,
        address: &Address,
        traits: &LinkTraits,
    ) {
        if !self.endpoints.live(port.0).is_some_and(|endpoint| endpoint.is_enabled()) {
            debug!("refused a peer: endpoint {} is not enabled", port.0);
            return transport.accept(None);
        }
        let link = self.admit(self.endpoints.id(port.0 as u16), address, traits);
        transport.accept(link.ok().map(LinkId));
        match link {
            Ok(link) => self.open(link, traits),
            Err(limit) => self.peers.tell(address, Notice::Refused(limit)),
        }
    }

    fn admit(
        &mut self,
        endpoint: EndpointId,
        address: &Address,
        traits: &LinkTraits,
    ) -> Result<u32, Limit> {
        self.connections.can_back(traits).then_some(()).ok_or(Limit::Shares)?;
        self.make_room()?;
        let peer = self.entry_for(self.endpoints[endpoint.index()].table, address)?;
        self.add_connection(endpoint, peer)
    }

    pub(super) fn on_opened(
        &mut self,
        transport: &mut dyn Transport,
        link: u32,
        address: &Address,
        traits: &LinkTraits,
    ) {
        if !self.connections.can_back(traits) {
            self.hang_up(transport, link, Error::Exceeds(Limit::Shares));
        } else if self.connections[link].is_live() {
            self.open(link, traits);
            let peer = self.connections[link].peer.index();
            if self.peers[peer].is_well_known() {
                self.resolve(transport, peer, address);
            }
        }
    }

    /// Ends a connection from this side.
    pub(super) fn hang_up(&mut self, transport: &mut dyn Transport, link: u32, error: Error) {
        if self.connections[link].is_live() {
            transport.close(LinkId(link));
            self.sever(transport, link, error);
        }
    }

    pub(super) fn on_lost(&mut self, transport: &mut dyn Transport, link: u32, loss: Loss) {
        let connection = &self.connections[link];
        let (phase, endpoint) = (connection.phase(), connection.endpoint.index());
        let error = error_for(phase, loss);
        if connection.is_live() {
            debug!("link {} is lost: {}", link, loss);
            // Sends that completed on the first credit are lost with a link that never opened.
            if matches!(phase, Phase::Early) && connection.wallet.credit() != FIRST_CREDIT {
                self.ops.note_failure(connection.peer, Flags::empty(), error);
            }
            self.sever(transport, link, error);
        }
        turn::fail_work(&mut self.channel(link, transport), error, true);
        self.tell_failure();
        self.connections.mark_gone(link);
        let owner = &mut self.endpoints[endpoint];
        owner.past.absorb(&self.connections[link].meter);
        owner.links -= 1;
        self.reap_endpoint(endpoint);
    }

    /// Fails everything that depends on a connection, except work whose memory the peer or the
    /// transport may still touch.
    fn sever(&mut self, transport: &mut dyn Transport, link: u32, error: Error) {
        let peer = &mut self.peers[self.connections[link].peer.index()];
        peer.route = Route::NONE;
        self.connections.close(&mut peer.connection, link, error);
        turn::fail_work(&mut self.channel(link, transport), error, false);
        if self.connections[link].grants().held(Credit::Envelopes) > 0 {
            self.disposal().orphan_messages(link, error);
        }
        self.lose_peer(link, error);
        self.tell_failure();
    }

    /// If this was the endpoint's last connection to the peer, fails the receives that name it
    /// and reports the loss.
    fn lose_peer(&mut self, link: u32, error: Error) {
        let Connection { source, endpoint, inbox, .. } = self.connections[link];
        let family = || self.peers.family(source.index());
        if family().any(|peer| self.find_link(endpoint, peer).is_some()) {
            return;
        }
        let is_unconnected = family().all(|peer| self.peers[peer].connection == NONE);
        if error != Error::Closed {
            self.receives().fail_from(Some(inbox), source, false, error);
            if matches!(error, Error::PeerLost(loss) if loss != Loss::Removed) {
                self.peers.note_loss(source.index(), error);
            }
        }
        // A well-known address is resolved again on its next use.
        if is_unconnected && self.peers[source.index()].is_well_known() {
            self.unresolve(source.index(), error);
        }
    }
}

fn error_for(phase: Phase, loss: Loss) -> Error {
    match (phase, loss) {
        (Phase::Closing(error), _) => error,
        // A peer that is known to have ended is lost, even if it was never connected.
        (Phase::Open, _) | (_, Loss::HungUp) => Error::PeerLost(loss),
        _ => Error::Unreachable(loss),
    }
}
