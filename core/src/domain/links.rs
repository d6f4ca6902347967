//! The life of a connection: dialled or accepted, open, closing, gone.

use super::Domain;
use crate::address::Address;
use crate::connection::{Connection, Phase};
use crate::credit::{Account, Credit, FIRST_CREDIT};
use crate::endpoint::EndpointState;
use crate::error::{Error, Limit, Loss};
use crate::handle::{EndpointId, PeerId};
use crate::notice::Notice;
use crate::op::{Marks, Payer, Stage};
use crate::storage::NONE;
use crate::transport::{LinkId, LinkTraits, MIN_FRAME_BODY, PortId, Transport};

impl Domain<'_> {
    /// The connection that carries an endpoint's work to a peer: the oldest live one.
    #[inline]
    pub(super) fn find_link(&self, endpoint: EndpointId, peer: u32) -> Option<u32> {
        let mut link = self.peers.slots.live(peer)?.connection;
        while link != NONE && self.connections[link].endpoint != endpoint {
            link = self.connections[link].sibling;
        }
        (link != NONE).then_some(link)
    }

    /// That connection, dialled now if there is none.
    #[inline]
    pub(super) fn link_to(
        &mut self,
        transport: &mut impl Transport,
        endpoint: u16,
        peer: PeerId,
    ) -> Result<u32, Error> {
        self.peer(peer)?;
        let endpoint = EndpointId(self.endpoints.handle(endpoint.into()));
        match self.find_link(endpoint, peer.index()) {
            Some(link) => Ok(link),
            None => self.dial(transport, endpoint, peer.index()),
        }
    }

    #[cold]
    fn dial(
        &mut self,
        transport: &mut impl Transport,
        endpoint: EndpointId,
        peer: u32,
    ) -> Result<u32, Error> {
        let link = self.add_connection(endpoint, peer).ok_or(Error::Exceeds(Limit::Connections))?;
        match transport.connect(LinkId(link), endpoint.port(), &self.peers.slots[peer].address) {
            Ok(Some(traits)) if self.can_back(&traits) => self.equip(link, traits, Phase::Early),
            Ok(_) => {}
            Err(loss) => {
                let error = error_for(Phase::Dialling, loss);
                self.detach(link);
                self.mourn(link, error);
                self.bury(link);
                return Err(error);
            }
        }
        Ok(link)
    }

    fn add_connection(&mut self, endpoint: EndpointId, peer: u32) -> Option<u32> {
        let mut connection =
            Connection::new(endpoint, self.peers.id(peer), self.peers.slots[peer].source);
        let owner = &mut self.endpoints[endpoint.index()];
        connection.follow(owner);
        let link = self.connections.insert(connection)?;
        owner.links += 1;
        self.peers.unlist_departed(peer);
        self.peers.slots[peer].users += 1;
        *self.place_of(peer, NONE) = link;
        Some(link)
    }

    /// The field that holds `link` in a peer's list of live connections.
    fn place_of(&mut self, peer: u32, link: u32) -> &mut u32 {
        let (mut before, mut at) = (NONE, self.peers.slots[peer].connection);
        while at != link {
            (before, at) = (at, self.connections[at].sibling);
        }
        match before {
            NONE => &mut self.peers.slots[peer].connection,
            _ => &mut self.connections[before].sibling,
        }
    }

    /// Whether there is room for the credit that such a link starts with.
    fn can_back(&self, traits: &LinkTraits) -> bool {
        !traits.early
            || self.pools.iter().zip(FIRST_CREDIT).all(|(pool, first)| pool.share() >= first)
    }

    fn equip(&mut self, link: u32, traits: LinkTraits, phase: Phase) {
        debug_assert!(traits.frame_limit >= MIN_FRAME_BODY);
        let connection = &mut self.connections[link];
        if connection.phase == Phase::Dialling {
            connection.credit = if traits.early { FIRST_CREDIT } else { [0; 3] };
            connection.accounts = Credit::ALL.map(|credit| {
                Account::open(&mut self.pools[credit as usize], connection.credit[credit as usize])
            });
        }
        (connection.traits, connection.phase) = (traits, phase);
        connection.review();
        if phase == Phase::Open {
            if let Some(source) = self.peers.slots.get_mut(connection.source.index()) {
                (source.mourned, source.noticed) = (false, false);
            }
            self.schedule(link);
        }
    }

    pub(super) fn on_incoming(
        &mut self,
        transport: &mut impl Transport,
        port: PortId,
        address: &Address,
        traits: LinkTraits,
    ) {
        if !self.can_back(&traits) {
            warn!("refused a peer: {}", Error::Exceeds(Limit::Shares));
            return transport.accept(None);
        }
        let endpoint =
            self.endpoints.live(port.0).filter(|endpoint| endpoint.state == EndpointState::Enabled);
        let table = endpoint.map(|endpoint| endpoint.table);
        let peer = table.and_then(|table| self.peers.find_or_insert(table, address).ok());
        let link = peer.and_then(|peer| {
            let link = self.add_connection(EndpointId(self.endpoints.handle(port.0)), peer);
            self.peers.retire_if_unused(peer);
            link
        });
        transport.accept(link.map(LinkId));
        match link {
            Some(link) => self.equip(link, traits, Phase::Open),
            None if table.is_some() => {
                let limit = if peer.is_some() { Limit::Connections } else { Limit::Peers };
                self.reporter.inspect(|report| report(address, Notice::Refused(limit)));
            }
            None => debug!("refused a peer: endpoint {} is not enabled", port.0),
        }
    }

    pub(super) fn on_opened(
        &mut self,
        transport: &mut impl Transport,
        link: u32,
        address: &Address,
        traits: LinkTraits,
    ) {
        if !self.can_back(&traits) {
            self.hang_up(transport, link, Error::Exceeds(Limit::Shares));
        } else if self.connections[link].is_live() {
            self.equip(link, traits, Phase::Open);
            let peer = self.connections[link].peer.index();
            if self.peers.slots[peer].address.life().is_none() {
                self.resolve(transport, peer, address);
            }
        }
    }

    /// Ends a connection from this side.
    pub(super) fn hang_up(&mut self, transport: &mut impl Transport, link: u32, error: Error) {
        if self.connections[link].is_live() {
            transport.close(LinkId(link));
            self.sever(link, error);
        }
    }

    pub(super) fn on_lost(&mut self, link: u32, loss: Loss) {
        let error = match self.connections[link].phase {
            Phase::Closing(error) => error,
            phase => error_for(phase, loss),
        };
        if self.connections[link].is_live() {
            debug!("link {} is lost: {}", link, loss);
            let Connection { phase, credit, peer, .. } = self.connections[link];
            // Sends that completed on the first credit are lost with a link that never opened.
            if phase == Phase::Early && credit != FIRST_CREDIT {
                self.notice_failure(peer, crate::Flags::empty(), error);
            }
            self.sever(link, error);
        }
        self.end_copy(link);
        self.fail_work(link, error, true);
        self.bury(link);
    }

    /// Fails everything that depends on a connection, except work whose memory the peer or the
    /// transport may still touch.
    fn sever(&mut self, link: u32, error: Error) {
        self.detach(link);
        let connection = &mut self.connections[link];
        (connection.phase, connection.quick_limit, connection.starved) =
            (Phase::Closing(error), 0, false);
        for credit in Credit::ALL {
            self.connections[link].accounts[credit as usize]
                .close(&mut self.pools[credit as usize]);
            self.note_spare(credit);
        }
        while self.drop_answer(link) {}
        self.fail_work(link, error, false);
        if self.connections[link].accounts[Credit::Envelopes as usize].held() > 0 {
            self.drop_unfinished_messages(link, error);
        }
        self.mourn(link, error);
    }

    fn detach(&mut self, link: u32) {
        let Connection { peer, sibling, .. } = self.connections[link];
        *self.place_of(peer.index(), link) = sibling;
    }

    fn fail_work(&mut self, link: u32, error: Error, lent_too: bool) {
        let connection = &mut self.connections[link];
        let parted = [&mut connection.sending, &mut connection.landing]
            .map(|op| core::mem::replace(op, NONE));
        for op in parted {
            if self.ops.live(op).is_some_and(|op| !op.is_unexpected()) {
                self.fail(link, op, error);
            }
        }
        let copying = self.connections[link].copying.map(|copying| copying.op);
        for stage in Stage::OF_CONNECTION {
            let mut next = self.connections[link].list(stage).first();
            while let Some(op) = next {
                next = self.ops.after(op);
                let lent = self.ops[op].payer == Payer::Sends && self.ops[op].has(Marks::LOAN);
                if lent_too || !(lent || copying == Some(op)) {
                    self.fail(link, op, error);
                }
            }
        }
    }

    fn fail(&mut self, link: u32, op: u32, error: Error) {
        if self.ops[op].payer == Payer::Reply {
            return self.abandon(op);
        }
        self.connections[link].leave(&mut self.ops, op);
        self.ops[op].done = 0;
        self.finish(op, Err(error));
    }

    /// If this was the endpoint's last connection to the peer, fails the receives that name it
    /// and reports the loss.
    fn mourn(&mut self, link: u32, error: Error) {
        let Connection { source, endpoint, inbox, .. } = self.connections[link];
        let family = || self.peers.family(source.index());
        if family().any(|peer| self.find_link(endpoint, peer).is_some()) {
            return;
        }
        let unconnected = family().all(|peer| self.peers.slots[peer].connection == NONE);
        if error != Error::Closed {
            self.fail_receives_from(Some(inbox), source, Marks::empty(), error);
            if matches!(error, Error::PeerLost(loss) if loss != Loss::Removed) {
                self.peers.report_loss(source.index(), error);
            }
        }
        // A well-known address is resolved again on its next use.
        if unconnected && self.peers.slots[source.index()].address.life().is_none() {
            self.unresolve(source.index(), error);
        }
    }

    /// The transport is done with the link.
    fn bury(&mut self, link: u32) {
        let connection = &mut self.connections[link];
        connection.phase = Phase::Gone;
        let endpoint = connection.endpoint.index();
        self.endpoints[endpoint].past.absorb(&connection.meter);
        self.endpoints[endpoint].links -= 1;
        self.reap_endpoint(endpoint);
        self.schedule(link);
    }

    /// Frees a connection that is gone, once nothing that came by it is held.
    pub(super) fn reap_connection(&mut self, link: u32) {
        let connection = &self.connections[link];
        if connection.accounts.iter().all(|account| account.held() == 0) {
            let peer = connection.peer;
            self.connections.release(link);
            if self.peer(peer).is_ok() {
                self.peers.slots[peer.index()].users -= 1;
                self.peers.retire_if_unused(peer.index());
            }
        }
    }
}

/// A peer that is known to have ended is lost, even if it was never connected.
fn error_for(phase: Phase, loss: Loss) -> Error {
    if phase == Phase::Open || loss == Loss::HungUp {
        Error::PeerLost(loss)
    } else {
        Error::Unreachable(loss)
    }
}
