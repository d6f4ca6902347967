//! Address tables: every peer of a domain, found by handle, by the life that it is, or by the
//! well-known address that it was added under.

use crate::address::{Address, Life};
use crate::error::{Error, Limit};
use crate::handle::PeerId;
use crate::storage::{Arena, Chain, Chained, Freestack, List, NONE, Table, mix};

/// How many departed strangers keep their entries, so that late completions can still name them.
const DEPARTED_KEPT: u32 = 1024;

/// Which of the two lists of peers an entry is on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Listed {
    No,
    /// Its loss has not been read yet.
    Lost,
    /// A stranger that nothing refers to, whose entry may be reused.
    Departed,
}

pub(crate) struct Peer {
    /// The first of its live connections, which are linked through `Connection::sibling`.
    pub(crate) connection: u32,
    pub(crate) table: u16,
    /// It was never added: it sent first.
    pub(crate) provisional: bool,
    /// Its loss has been reported since it was last connected.
    pub(crate) mourned: bool,
    /// A failure of its work has been told since then.
    pub(crate) noticed: bool,
    listed: Listed,
    /// The entry that its messages are reported under: itself, unless the same life turned out
    /// to be known under a well-known address as well.
    pub(crate) source: PeerId,
    /// The next alias: the entries that share a source form a list that starts at it.
    pub(crate) alias: u32,
    pub(crate) context: u64,
    /// Connections that name it, ended ones included.
    pub(crate) users: u32,
    pub(crate) loss: Error,
    pub(crate) address: Address,
    /// Stands for the life that it is at present; zero while that is unknown.
    identity: u64,
    chains: [Chain; 2],
}

impl Peer {
    /// Whether it has a well-known address, and no link has yet shown which life answers there.
    pub(crate) fn is_unidentified(&self) -> bool {
        self.identity == 0 && self.address.life().is_none()
    }
}

impl Chained for Peer {
    fn chains(&self) -> &[Chain] {
        &self.chains
    }

    fn chains_mut(&mut self) -> &mut [Chain] {
        &mut self.chains
    }
}

/// Covers the token, so that knowing a peer's public id is not enough to pass for it.
fn identity_of(life: &Life) -> u64 {
    let token = u128::from_le_bytes(life.token);
    mix(mix(mix(0, life.id), token as u64), (token >> 64) as u64).max(1)
}

fn hash_of(address: &Address) -> u32 {
    let (words, _) = address.as_bytes().as_chunks::<8>();
    words.iter().fold(0, |hash, &word| mix(hash, u64::from_le_bytes(word))) as u32
}

pub(crate) struct Peers<'s> {
    pub(crate) slots: Freestack<'s, Peer>,
    by_life: Table<'s>,
    by_name: Table<'s>,
    lost: List,
    departed: List,
    departed_count: u32,
}

impl<'s> Peers<'s> {
    pub(crate) const fn room(peers: u32) -> u64 {
        Freestack::<Peer>::room(peers) + 2 * Table::room(peers)
    }

    pub(crate) fn new(arena: &mut Arena<'s>, peers: u32) -> Option<Self> {
        Some(Self {
            slots: Freestack::new(arena, peers)?,
            by_life: Table::new(arena, peers, 0)?,
            by_name: Table::new(arena, peers, 1)?,
            lost: List::EMPTY,
            departed: List::EMPTY,
            departed_count: 0,
        })
    }

    pub(crate) fn id(&self, index: u32) -> PeerId {
        PeerId(self.slots.handle(index))
    }

    pub(crate) fn find(&self, table: u16, address: &Address) -> Option<u32> {
        match address.life().as_ref().map(identity_of) {
            Some(identity) => self.by_life.find(&self.slots, identity as u32, |peer| {
                peer.identity == identity && peer.table == table
            }),
            None => self.by_name.find(&self.slots, hash_of(address), |peer| {
                peer.address == *address && peer.table == table
            }),
        }
    }

    /// The entry for `address`, made provisional if there is none.
    pub(crate) fn find_or_insert(&mut self, table: u16, address: &Address) -> Result<u32, Error> {
        if let Some(index) = self.find(table, address) {
            self.unlist_departed(index);
            return Ok(index);
        }
        let peer = || Peer {
            connection: NONE,
            table,
            provisional: true,
            mourned: false,
            noticed: false,
            listed: Listed::No,
            source: PeerId::ANY,
            alias: NONE,
            context: u64::MAX,
            users: 0,
            loss: Error::UnknownPeer,
            address: *address,
            identity: 0,
            chains: Default::default(),
        };
        let index = match self.slots.insert(peer()) {
            Some(index) => Some(index),
            None => self.evict().and_then(|()| self.slots.insert(peer())),
        };
        let index = index.ok_or(Error::Exceeds(Limit::Peers))?;
        self.slots[index].source = self.id(index);
        match address.life() {
            Some(life) => self.identify(index, Some(&life)),
            None => self.by_name.insert(&mut self.slots, index, hash_of(address)),
        }
        Ok(index)
    }

    /// Records which life an entry is at present.
    pub(crate) fn identify(&mut self, index: u32, life: Option<&Life>) {
        self.by_life.remove(&mut self.slots, index);
        let identity = life.map_or(0, identity_of);
        self.slots[index].identity = identity;
        if identity != 0 {
            self.by_life.insert(&mut self.slots, index, identity as u32);
        }
    }

    /// The entries that are one life: `source`, and then its aliases.
    pub(crate) fn family(&self, source: u32) -> impl Iterator<Item = u32> {
        let next = |&index: &u32| Some(self.slots[index].alias).filter(|&next| next != NONE);
        core::iter::successors(Some(source), next)
    }

    /// Reports `alias`, which has no aliases of its own, under `source`.
    pub(crate) fn unite(&mut self, source: u32, alias: u32) {
        self.identify(alias, None);
        self.slots[alias].source = self.id(source);
        self.slots[alias].alias = core::mem::replace(&mut self.slots[source].alias, alias);
    }

    /// Reports an alias under itself again.
    pub(crate) fn separate(&mut self, alias: u32) {
        let source = self.slots[alias].source.index();
        let before = self.family(source).find(|&index| self.slots[index].alias == alias);
        if let Some(before) = before {
            self.slots[before].alias = core::mem::replace(&mut self.slots[alias].alias, NONE);
            self.slots[alias].source = self.id(alias);
            let life = self.slots[alias].address.life();
            self.identify(alias, life.as_ref());
        }
    }

    pub(crate) fn remove(&mut self, index: u32) {
        self.separate(index);
        while self.slots[index].alias != NONE {
            self.separate(self.slots[index].alias);
        }
        self.unlist(index);
        self.by_life.remove(&mut self.slots, index);
        self.by_name.remove(&mut self.slots, index);
        self.slots.release(index);
    }

    pub(crate) fn report_loss(&mut self, index: u32, loss: Error) {
        if !core::mem::replace(&mut self.slots[index].mourned, true) {
            self.unlist(index);
            (self.slots[index].listed, self.slots[index].loss) = (Listed::Lost, loss);
            self.lost.push(&mut self.slots, index);
        }
    }

    pub(crate) fn has_losses(&self) -> bool {
        !self.lost.is_empty()
    }

    pub(crate) fn next_loss(&mut self) -> Option<u32> {
        let index = self.lost.first()?;
        self.unlist(index);
        self.retire_if_unused(index);
        Some(index)
    }

    pub(crate) fn retire_if_unused(&mut self, index: u32) {
        if self.slots[index].listed == Listed::No && self.is_unused(index) {
            self.slots[index].listed = Listed::Departed;
            self.departed.push(&mut self.slots, index);
            self.departed_count += 1;
            if self.departed_count > DEPARTED_KEPT {
                self.evict();
            }
        }
    }

    fn is_unused(&self, index: u32) -> bool {
        let peer = &self.slots[index];
        peer.provisional && peer.users == 0 && peer.alias == NONE
    }

    fn evict(&mut self) -> Option<()> {
        let unread = || self.lost.iter(&self.slots).find(|&index| self.is_unused(index));
        let index = self.departed.first().or_else(unread)?;
        self.remove(index);
        Some(())
    }

    pub(crate) fn unlist_departed(&mut self, index: u32) {
        if self.slots[index].listed == Listed::Departed {
            self.unlist(index);
        }
    }

    fn unlist(&mut self, index: u32) {
        match core::mem::replace(&mut self.slots[index].listed, Listed::No) {
            Listed::No => {}
            Listed::Lost => self.lost.remove(&mut self.slots, index),
            Listed::Departed => {
                self.departed.remove(&mut self.slots, index);
                self.departed_count -= 1;
            }
        }
    }
}
