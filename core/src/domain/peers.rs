//! Adding, naming and removing peers.

use super::Domain;
use crate::address::Address;
use crate::error::{Error, Loss};
use crate::handle::{AddressTableId, EndpointId, PeerId};
use crate::storage::NONE;
use crate::transport::{LinkId, Transport};

/// The news that a peer is gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PeerLost {
    /// Its entry, which stays until it is removed.
    pub peer: PeerId,
    /// Its address.
    pub address: Address,
    /// What happened.
    pub error: Error,
}

impl PeerLost {
    /// The news that the endpoint at `address` has lost every peer at once.
    #[doc(hidden)]
    pub fn of_all(address: Address, error: Error) -> Self {
        Self { peer: PeerId::ANY, address, error }
    }
}

impl Domain<'_> {
    /// Adds a peer, at no cost: the connection is made on first use. An address that the table
    /// knows, also from a message that came unannounced, gives the same handle again.
    pub fn add_peer(&mut self, table: AddressTableId, address: &Address) -> Result<PeerId, Error> {
        let peer = self.entry_for(self.peers.table(table)?, address).map_err(Error::Exceeds)?;
        self.peers.set_added(peer, true);
        Ok(self.peers.id(peer))
    }

    /// Fails a peer's work, drops its unexpected messages, and frees its entry.
    pub fn remove_peer(
        &mut self,
        transport: &mut impl Transport,
        peer: PeerId,
    ) -> Result<(), Error> {
        let (index, error) = (peer.index(), Error::PeerLost(Loss::Removed));
        let source = self.peers.get(peer)?.source();
        // Keeps the entry from going by itself on the way.
        self.peers.add_users(peer, 1);
        // Its aliases are the same peer, and their messages are reported under it.
        while source == peer
            && let Some(alias) = self.peers[index].alias()
        {
            self.hang_up_on(transport, alias, error);
            if self.peers[alias].is_provisional() {
                self.peers.remove(alias);
            } else {
                self.peers.separate(alias);
            }
        }
        self.hang_up_on(transport, index, error);
        self.receives().fail_from(None, source, true, error);
        self.receives().fail_from(None, peer, false, error);
        self.disposal().drop_orphans(peer, true);
        self.peers.remove(index);
        Ok(())
    }

    /// Undoes [`add_peer`](Self::add_peer), and loses no message: the peer becomes one that sent
    /// unannounced. Work that waits for it fails, as in [`remove_peer`](Self::remove_peer).
    pub fn forget_peer(
        &mut self,
        transport: &mut impl Transport,
        peer: PeerId,
    ) -> Result<(), Error> {
        let (mut link, error) = (self.peers.get(peer)?.connection, Error::PeerLost(Loss::Removed));
        while let Some(connection) = self.connections.live(link) {
            let sibling = connection.sibling();
            if connection.order.has_queued() || connection.order.has_outstanding() {
                self.hang_up(transport, link, error);
            }
            link = sibling;
        }
        self.receives().fail_from(None, peer, false, error);
        self.peers[peer.index()].context = u64::MAX;
        self.disown_peer(peer);
        Ok(())
    }

    fn hang_up_on(&mut self, transport: &mut dyn Transport, peer: u32, error: Error) {
        while self.peers[peer].connection != NONE {
            self.hang_up(transport, self.peers[peer].connection, error);
        }
    }

    /// Undoes [`add_peer`](Self::add_peer) without hanging up: the entry goes once it is unused.
    pub(crate) fn disown_peer(&mut self, peer: PeerId) {
        if self.peers.get(peer).is_ok() {
            self.peers.set_added(peer.index(), false);
        }
    }

    /// Whether messages from `source` are `peer`'s, or may turn out to be once it is dialled.
    pub(crate) fn may_be(&self, peer: PeerId, source: PeerId) -> bool {
        self.peers.get(peer).is_ok_and(|peer| peer.source() == source || peer.is_unidentified())
    }

    /// Hangs up on a peer, and keeps its entry.
    pub(crate) fn disconnect(
        &mut self,
        transport: &mut impl Transport,
        endpoint: EndpointId,
        peer: PeerId,
    ) {
        if let Some(link) = self.peer_link(endpoint, peer) {
            self.hang_up(transport, link.0, Error::PeerLost(Loss::Removed));
        }
    }

    /// The address that a peer was added under, or that it announced.
    pub fn peer_address(&self, peer: PeerId) -> Result<Address, Error> {
        Ok(self.peers.get(peer)?.address)
    }

    /// The entry that a peer's messages are reported under: another one only if the table knows
    /// the same incarnation by two addresses.
    #[doc(hidden)]
    pub fn peer_source(&self, peer: PeerId) -> Result<PeerId, Error> {
        Ok(self.peers.get(peer)?.source())
    }

    /// Keeps any value with a peer.
    pub fn set_peer_context(&mut self, peer: PeerId, context: u64) -> Result<(), Error> {
        self.peers.get(peer)?;
        self.peers[peer.index()].context = context;
        Ok(())
    }

    /// The value kept with a peer: all ones until it is set.
    #[inline]
    pub fn peer_context(&self, peer: PeerId) -> Result<u64, Error> {
        Ok(self.peers.get(peer)?.context)
    }

    /// The link that carries an endpoint's work to a peer, if there is one.
    pub fn peer_link(&self, endpoint: EndpointId, peer: PeerId) -> Option<LinkId> {
        self.peers.get(peer).ok()?;
        self.find_link(endpoint, peer.index()).map(LinkId)
    }

    /// The next peer that was lost. Each loss is reported once.
    pub fn next_loss(&mut self) -> Option<PeerLost> {
        let (peer, error) = self.peers.next_loss()?;
        Some(PeerLost { peer, address: self.peers[peer.index()].address, error })
    }

    /// Whether [`next_loss`](Self::next_loss) has something.
    pub fn has_losses(&self) -> bool {
        self.peers.has_losses()
    }

    /// Records which incarnation a well-known peer has turned out to be. If the table has that one
    /// already, as when it sent first, its messages are reported under one entry from now on.
    pub(super) fn resolve(&mut self, transport: &mut dyn Transport, named: u32, exact: &Address) {
        let (table, source) = (self.peers[named].table, self.peers[named].source().index());
        if self.peers.find(table, exact) == Some(source) {
            return;
        }
        // Whichever incarnation it stood for has given up the address.
        self.unresolve(source, Error::PeerLost(Loss::HungUp));
        let (source, alias) = match self.peers.find(table, exact) {
            Some(known) if self.peers[known].is_well_known() => (known, named),
            Some(known) => (named, known),
            None => return self.peers.identify(named, Some(exact)),
        };
        self.peers.unite(source, alias);
        self.peers.identify(source, Some(exact));
        self.label_links(alias);
        let (from, to) = (self.peers.id(alias), self.peers.id(source));
        for inbox in self.matcher.inboxes(None) {
            self.receiver(transport).rename(inbox, from, to);
        }
    }

    /// Forgets which incarnation a well-known peer is. Receives that named it by another entry
    /// fail, since they would otherwise take the next one's messages.
    pub(super) fn unresolve(&mut self, source: u32, error: Error) {
        if self.peers[source].alias().is_some() {
            let id = self.peers.id(source);
            self.receives().fail_from(None, id, true, error);
        }
        while let Some(alias) = self.peers[source].alias() {
            self.peers.separate(alias);
            self.label_links(alias);
        }
        self.peers.identify(source, None);
        self.peers.review(source);
    }

    fn label_links(&mut self, peer: u32) {
        let (mut link, source) = (self.peers[peer].connection, self.peers[peer].source());
        while let Some(connection) = self.connections.get_mut(link) {
            (connection.source, link) = (source, connection.sibling());
        }
    }
}
