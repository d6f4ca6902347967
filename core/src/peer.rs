//! Address tables: every peer of a domain, found by handle, by the incarnation that it is, or by
//! the well-known address that it was added under.

use core::ops::{Index, IndexMut};

use crate::address::Address;
use crate::endpoint::Home;
use crate::error::{Error, Limit, Object};
use crate::handle::{AddressTableId, EndpointId, PeerId};
use crate::notice::{Notice, Reporter};
use crate::storage::{Arena, Freestack, List, Multimap, NONE, mix};

/// How many departed strangers keep their entries, so that late completions can still name them.
const DEPARTED_KEPT: u32 = 1024;

/// Which list of peers an entry is on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Listed {
    /// Its loss has not been read yet.
    Lost,
    /// The same, of a stranger that nothing refers to. Its entry may be reused.
    LostUnused,
    /// Any other stranger that nothing refers to. Its entry is reused first.
    Departed,
}

/// All that one endpoint's plain sends and receives need to know of a peer.
#[derive(Clone, Copy)]
pub(crate) struct Route {
    pub(crate) peer: PeerId,
    pub(crate) endpoint: EndpointId,
    /// The live connection; `NONE` if sends need more.
    pub(crate) link: u32,
    pub(crate) home: Home,
}

impl Route {
    pub(crate) const NONE: Self =
        Self { peer: PeerId::ANY, endpoint: EndpointId::NONE, link: NONE, home: Home::NONE };
}

#[repr(C)]
pub(crate) struct Peer {
    pub(crate) route: Route,
    /// The first of its live connections.
    pub(crate) connection: u32,
    pub(crate) table: u16,
    /// It was never added: it sent first.
    is_provisional: bool,
    /// Since it was last connected, its loss has been listed; and a failure has been told.
    is_lost: bool,
    is_noticed: bool,
    listed: Option<Listed>,
    source: PeerId,
    /// The next alias: the entries that share a source form a list that starts at it.
    alias: u32,
    pub(crate) context: u64,
    /// The connections, ended ones included, and the orphaned messages that name it.
    users: u32,
    loss: Error,
    pub(crate) address: Address,
    /// Stands for the incarnation that it is at present; zero while that is unknown.
    identity: u64,
}

impl Peer {
    /// The entry that its messages are reported under: itself, unless the same incarnation turned
    /// out to be known under a well-known address as well.
    #[inline]
    pub(crate) fn source(&self) -> PeerId {
        self.source
    }

    pub(crate) fn alias(&self) -> Option<u32> {
        (self.alias != NONE).then_some(self.alias)
    }

    pub(crate) fn is_provisional(&self) -> bool {
        self.is_provisional
    }

    pub(crate) fn is_well_known(&self) -> bool {
        self.address.token_and_id().is_none()
    }

    /// Whether it has a well-known address, and no link has yet shown who answers there.
    pub(crate) fn is_unidentified(&self) -> bool {
        self.identity == 0 && self.is_well_known()
    }
}

/// Zero for a well-known address. It covers the token, so that knowing a peer's public id is not
/// enough to pass for it.
fn identity_of(address: &Address) -> u64 {
    address.token_and_id().map_or(0, |bytes| hash(bytes).max(1))
}

fn hash(bytes: &[u8]) -> u64 {
    bytes.as_chunks().0.iter().fold(0, |hash, &word| mix(hash, u64::from_le_bytes(word)))
}

fn key_of(table: u16, address: &Address) -> [u64; 2] {
    [hash(address.as_bytes()), table.into()]
}

#[repr(C)]
pub(crate) struct Peers<'s> {
    slots: Freestack<'s, Peer>,
    /// By `Listed`.
    lists: [List; 3],
    departed: u32,
    /// The number of endpoints bound to each.
    tables: Freestack<'s, u32>,
    by_life: Multimap<'s>,
    by_name: Multimap<'s>,
    pub(crate) reporter: Option<Reporter>,
}

impl<'s> Peers<'s> {
    pub(crate) const fn room(tables: u32, peers: u32) -> u64 {
        Freestack::<Peer>::room(peers) + Freestack::<u32>::room(tables) + 2 * Multimap::room(peers)
    }

    pub(crate) fn new(arena: &mut Arena<'s>, tables: u32, peers: u32) -> Self {
        Self {
            slots: Freestack::new(arena, peers),
            lists: [List::EMPTY; 3],
            departed: 0,
            tables: Freestack::new(arena, tables),
            by_life: Multimap::new(arena, peers),
            by_name: Multimap::new(arena, peers),
            reporter: None,
        }
    }

    pub(crate) fn open_table(&mut self) -> Result<AddressTableId, Error> {
        let table = self.tables.insert(0).ok_or(Error::Exceeds(Limit::Objects))?;
        Ok(AddressTableId(self.tables.handle(table)))
    }

    pub(crate) fn table(&self, table: AddressTableId) -> Result<u16, Error> {
        Ok(self.tables.check(table.0, Object::AddressTable)? as u16)
    }

    /// The number of endpoints that are bound to a table. `NO_OBJECT` is no table.
    pub(crate) fn table_users(&mut self, table: u16) -> Option<&mut u32> {
        self.tables.get_mut(table.into())
    }

    pub(crate) fn close_table(&mut self, table: u16) {
        self.tables.release(table.into());
    }

    pub(crate) fn slots(&self) -> &Freestack<'s, Peer> {
        &self.slots
    }

    pub(crate) fn id(&self, index: u32) -> PeerId {
        PeerId(self.slots.handle(index))
    }

    #[inline(always)]
    pub(crate) fn get(&self, peer: PeerId) -> Result<&Peer, Error> {
        self.slots.get(peer.0).ok_or(Error::UnknownPeer)
    }

    /// A peer's route, if it is the one from `endpoint`.
    #[inline(always)]
    pub(crate) fn route(&self, peer: PeerId, endpoint: EndpointId) -> Option<&Route> {
        // Only a connected peer has a route, so that vouches for both handles.
        let route = &self.slots.at(peer.index())?.route;
        (route.peer == peer && route.endpoint == endpoint).then_some(route)
    }

    pub(crate) fn find(&self, table: u16, address: &Address) -> Option<u32> {
        let identity = identity_of(address);
        let is_it = |index: u32| {
            let peer = &self.slots[index];
            peer.table == table
                && if identity == 0 { peer.address == *address } else { peer.identity == identity }
        };
        match identity {
            0 => self.by_name.find(key_of(table, address), is_it),
            _ => self.by_life.find([identity, table.into()], is_it),
        }
    }

    /// The entry for `address`, made provisional if there is none. The caller holds it, adds it,
    /// or has it [reviewed](Self::review).
    pub(crate) fn find_or_insert(&mut self, table: u16, address: &Address) -> Option<u32> {
        if let found @ Some(_) = self.find(table, address) {
            return found;
        }
        if self.slots.is_full() {
            let [_, unread, departed] = self.lists;
            self.remove(departed.first().or(unread.first())?);
        }
        let index = self.slots.insert(Peer {
            route: Route::NONE,
            connection: NONE,
            table,
            is_provisional: true,
            is_lost: false,
            is_noticed: false,
            listed: None,
            source: PeerId::ANY,
            alias: NONE,
            context: u64::MAX,
            users: 0,
            loss: Error::UnknownPeer,
            address: *address,
            identity: 0,
        })?;
        self.slots[index].source = self.id(index);
        match address.token_and_id() {
            Some(_) => self.identify(index, Some(address)),
            None => self.by_name.insert(index, key_of(table, address)),
        }
        Some(index)
    }

    /// Says whether the program has added a peer. If not, its entry goes once it is unused.
    pub(crate) fn set_added(&mut self, index: u32, is_added: bool) {
        self.slots[index].is_provisional = !is_added;
        self.review(index);
    }

    /// Counts more users of a peer, or fewer, unless it has been removed.
    pub(crate) fn add_users(&mut self, peer: PeerId, count: i32) {
        if self.get(peer).is_ok() {
            let users = &mut self.slots[peer.index()].users;
            *users = users.wrapping_add_signed(count);
            self.review(peer.index());
        }
    }

    /// Records which incarnation an entry is at present.
    pub(crate) fn identify(&mut self, index: u32, exact: Option<&Address>) {
        self.by_life.remove(index);
        let peer = &mut self.slots[index];
        peer.identity = exact.map_or(0, identity_of);
        if peer.identity != 0 {
            self.by_life.insert(index, [peer.identity, peer.table.into()]);
        }
    }

    /// The entries that are one incarnation: `source`, and then its aliases.
    pub(crate) fn family(&self, source: u32) -> impl Iterator<Item = u32> {
        core::iter::successors(Some(source), |&index| self.slots[index].alias())
    }

    /// Reports `alias`, which has no aliases of its own, under `source`.
    pub(crate) fn unite(&mut self, source: u32, alias: u32) {
        self.identify(alias, None);
        let (id, next) =
            (self.id(source), core::mem::replace(&mut self.slots[source].alias, alias));
        let peer = &mut self.slots[alias];
        (peer.source, peer.alias, peer.route) = (id, next, Route::NONE);
        self.review(source);
    }

    /// Reports an alias under itself again.
    pub(crate) fn separate(&mut self, alias: u32) {
        let source = self.slots[alias].source.index();
        let before = self.family(source).find(|&index| self.slots[index].alias == alias);
        if let Some(before) = before {
            self.slots[before].alias = core::mem::replace(&mut self.slots[alias].alias, NONE);
            self.slots[alias].source = self.id(alias);
            let address = self.slots[alias].address;
            self.identify(alias, Some(&address));
        }
    }

    pub(crate) fn remove(&mut self, index: u32) {
        self.separate(index);
        while let Some(alias) = self.slots[index].alias() {
            self.separate(alias);
        }
        self.list(index, None);
        self.by_life.remove(index);
        self.by_name.remove(index);
        self.slots.release(index);
    }

    /// A connection to it has opened, so its next loss and its next failure are news.
    pub(crate) fn note_connected(&mut self, peer: PeerId) {
        if let Some(peer) = self.slots.get_mut(peer.index()) {
            (peer.is_lost, peer.is_noticed) = (false, false);
        }
    }

    /// Tells the reporter of a failure, unless it has heard of one since the peer last connected.
    pub(crate) fn tell_once(&mut self, peer: PeerId, notice: Notice) {
        if self.get(peer).is_ok()
            && !core::mem::replace(&mut self.slots[peer.index()].is_noticed, true)
        {
            self.tell(&self.slots[peer.index()].address, notice);
        }
    }

    pub(crate) fn tell(&self, address: &Address, notice: Notice) {
        match self.reporter {
            Some(report) => report(address, notice),
            None => warn!("{:?}", notice),
        }
    }

    pub(crate) fn note_loss(&mut self, index: u32, loss: Error) {
        if !core::mem::replace(&mut self.slots[index].is_lost, true) {
            self.slots[index].loss = loss;
            self.list(index, Some(Listed::Lost));
        }
    }

    #[inline]
    fn first_lost(&self) -> Option<u32> {
        let [lost, unused, _] = self.lists;
        unused.first().or(lost.first())
    }

    #[inline]
    pub(crate) fn has_losses(&self) -> bool {
        self.first_lost().is_some()
    }

    pub(crate) fn next_loss(&mut self) -> Option<(PeerId, Error)> {
        let index = self.first_lost()?;
        self.list(index, None);
        self.review(index);
        Some((self.id(index), self.slots[index].loss))
    }

    /// Puts an entry on the list that its users call for.
    pub(crate) fn review(&mut self, index: u32) {
        let peer = &self.slots[index];
        let is_unused = peer.is_provisional && peer.users == 0 && peer.alias == NONE;
        let listed = match peer.listed {
            Some(Listed::Lost | Listed::LostUnused) if is_unused => Some(Listed::LostUnused),
            Some(Listed::Lost | Listed::LostUnused) => Some(Listed::Lost),
            _ => is_unused.then_some(Listed::Departed),
        };
        if listed != peer.listed {
            self.list(index, listed);
        }
        if self.departed > DEPARTED_KEPT {
            self.lists[Listed::Departed as usize].first().inspect(|&oldest| self.remove(oldest));
        }
    }

    fn list(&mut self, index: u32, listed: Option<Listed>) {
        if let Some(before) = core::mem::replace(&mut self.slots[index].listed, listed) {
            self.lists[before as usize].remove(&mut self.slots, index);
            self.departed -= u32::from(before == Listed::Departed);
        }
        if let Some(listed) = listed {
            self.lists[listed as usize].push(&mut self.slots, index);
            self.departed += u32::from(listed == Listed::Departed);
        }
    }
}

impl Index<u32> for Peers<'_> {
    type Output = Peer;

    #[inline]
    fn index(&self, index: u32) -> &Peer {
        &self.slots[index]
    }
}

impl IndexMut<u32> for Peers<'_> {
    #[inline]
    fn index_mut(&mut self, index: u32) -> &mut Peer {
        &mut self.slots[index]
    }
}
