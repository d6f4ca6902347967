//! Adding, naming and removing peers.

use super::Domain;
use super::objects::check;
use crate::address::Address;
use crate::error::{Error, Loss, Object};
use crate::handle::{AddressTableId, EndpointId, PeerId};
use crate::op::{Marks, Op};
use crate::peer::Peer;
use crate::storage::{List, NONE};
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
        let table = check(&self.tables, table.0, Object::AddressTable)?;
        let peer = self.peers.find_or_insert(table as u16, address)?;
        self.peers.slots[peer].provisional = false;
        Ok(self.peers.id(peer))
    }

    /// Fails a peer's work, drops its unexpected messages, and frees its entry.
    pub fn remove_peer(
        &mut self,
        transport: &mut impl Transport,
        peer: PeerId,
    ) -> Result<(), Error> {
        let (index, error) = (peer.index(), Error::PeerLost(Loss::Removed));
        let source = self.peer(peer)?.source;
        // Its aliases are the same peer, and their messages are reported under it.
        while source == peer && self.peers.slots[index].alias != NONE {
            let alias = self.peers.slots[index].alias;
            self.hang_up_on(transport, alias, error);
            if self.peers.slots[alias].provisional {
                self.peers.remove(alias);
            } else {
                self.peers.separate(alias);
            }
        }
        self.hang_up_on(transport, index, error);
        self.fail_receives_from(None, source, Marks::ALIASED, error);
        self.fail_receives_from(None, peer, Marks::empty(), error);
        self.drop_messages_from(peer);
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
        let (mut link, error) = (self.peer(peer)?.connection, Error::PeerLost(Loss::Removed));
        while link != NONE {
            let connection = &self.connections[link];
            let sibling = connection.sibling;
            if connection.has_queued() || connection.has_outstanding() {
                self.hang_up(transport, link, error);
            }
            link = sibling;
        }
        self.fail_receives_from(None, peer, Marks::empty(), error);
        self.peers.slots[peer.index()].context = u64::MAX;
        self.disown_peer(peer);
        Ok(())
    }

    fn hang_up_on(&mut self, transport: &mut impl Transport, peer: u32, error: Error) {
        while self.peers.slots[peer].connection != NONE {
            self.hang_up(transport, self.peers.slots[peer].connection, error);
        }
    }

    /// Undoes [`add_peer`](Self::add_peer) without hanging up: the entry goes once it is unused.
    pub(crate) fn disown_peer(&mut self, peer: PeerId) {
        if self.peer(peer).is_ok() {
            self.peers.slots[peer.index()].provisional = true;
            self.peers.retire_if_unused(peer.index());
        }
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
        Ok(self.peer(peer)?.address)
    }

    /// The entry that a peer's messages are reported under: another one only if the table knows
    /// the same life by two addresses.
    #[doc(hidden)]
    pub fn peer_source(&self, peer: PeerId) -> Result<PeerId, Error> {
        Ok(self.peer(peer)?.source)
    }

    /// Keeps any value with a peer.
    pub fn set_peer_context(&mut self, peer: PeerId, context: u64) -> Result<(), Error> {
        self.peer(peer)?;
        self.peers.slots[peer.index()].context = context;
        Ok(())
    }

    /// The value kept with a peer: all ones until it is set.
    #[inline]
    pub fn peer_context(&self, peer: PeerId) -> Result<u64, Error> {
        Ok(self.peer(peer)?.context)
    }

    /// The link that carries an endpoint's work to a peer, if there is one.
    pub fn peer_link(&self, endpoint: EndpointId, peer: PeerId) -> Option<LinkId> {
        self.peer(peer).ok()?;
        self.find_link(endpoint, peer.index()).map(LinkId)
    }

    /// The next peer that was lost. Each loss is reported once.
    pub fn next_loss(&mut self) -> Option<PeerLost> {
        let index = self.peers.next_loss()?;
        let Peer { address, loss, .. } = self.peers.slots[index];
        Some(PeerLost { peer: self.peers.id(index), address, error: loss })
    }

    /// Whether [`next_loss`](Self::next_loss) has something.
    pub fn has_losses(&self) -> bool {
        self.peers.has_losses()
    }

    #[inline]
    pub(super) fn peer(&self, peer: PeerId) -> Result<&Peer, Error> {
        self.peers.slots.get(peer.0).ok_or(Error::UnknownPeer)
    }

    /// Records which life a well-known peer has turned out to be. If the table has that life
    /// already, as when it sent first, its messages are reported under one entry from now on.
    pub(super) fn resolve(&mut self, transport: &mut impl Transport, named: u32, exact: &Address) {
        let Peer { table, source, .. } = self.peers.slots[named];
        if self.peers.find(table, exact) == Some(source.index()) {
            return;
        }
        // Whichever life it stood for has given up the address.
        self.unresolve(source.index(), Error::PeerLost(Loss::HungUp));
        let (source, alias) = match self.peers.find(table, exact) {
            Some(known) if self.peers.slots[known].address.life().is_none() => (known, named),
            Some(known) => (named, known),
            None => return self.peers.identify(named, exact.life().as_ref()),
        };
        self.peers.unite(source, alias);
        self.peers.identify(source, exact.life().as_ref());
        self.label_links(alias);
        let (from, to) = (self.peers.id(alias), self.peers.id(source));
        for inbox in 0..2 * self.inboxes.0.high_water() as u16 {
            if self.inboxes.0.live(u32::from(inbox / 2)).is_some() {
                self.relabel(transport, inbox, from, to);
            }
        }
    }

    /// Forgets which life a well-known peer is. Receives that named that life by another entry
    /// fail, since they would otherwise take the next life's messages.
    pub(super) fn unresolve(&mut self, source: u32, error: Error) {
        if self.peers.slots[source].alias != NONE {
            self.fail_receives_from(None, self.peers.id(source), Marks::ALIASED, error);
        }
        while self.peers.slots[source].alias != NONE {
            let alias = self.peers.slots[source].alias;
            self.peers.separate(alias);
            self.label_links(alias);
        }
        self.peers.identify(source, None);
        self.peers.retire_if_unused(source);
    }

    fn label_links(&mut self, peer: u32) {
        let Peer { connection: mut link, source, .. } = self.peers.slots[peer];
        while link != NONE {
            self.connections[link].source = source;
            link = self.connections[link].sibling;
        }
    }

    /// Renames a source in one inbox, and matches its receives again, oldest first.
    fn relabel(&mut self, transport: &mut impl Transport, inbox: u16, from: PeerId, to: PeerId) {
        let rename = |op: &mut Op, marks: Marks| {
            if op.peer == from {
                (op.peer, op.marks) = (to, op.marks | marks);
            }
        };
        let (mut receives, mut messages) = (List::EMPTY, List::EMPTY);
        let queues = self.inboxes.at(inbox);
        while let Some(receive) = queues.posted.lists().iter().find_map(List::first) {
            queues.posted.remove(&mut self.ops, &mut self.index, receive);
            rename(&mut self.ops[receive], Marks::ALIASED);
            receives.push(&mut self.ops, receive);
        }
        while let Some(message) = queues.unexpected.lists()[..2].iter().find_map(List::first) {
            queues.unexpected.remove(&mut self.ops, &mut self.index, message);
            rename(&mut self.ops[message], Marks::empty());
            messages.push(&mut self.ops, message);
        }
        while let Some(message) = messages.pop(&self.ops) {
            queues.unexpected.push(&mut self.ops, message);
        }
        while let Some(receive) = receives.pop(&self.ops) {
            self.match_or_post(transport, receive);
        }
    }
}
