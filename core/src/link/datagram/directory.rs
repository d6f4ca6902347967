//! The connections of each peer, so that a handshake walks no others.

use super::NONE;
use super::table::Table;
use crate::error::Error;
use crate::storage::Arena;

/// Chains of slots, hashed by the peer's incarnation id, which is random.
pub struct Directory<'a> {
    /// The first slot of each chain.
    heads: Table<'a, u32>,
    /// By slot: its chain, and the slot after it.
    entries: Table<'a, [u32; 2]>,
    chains: u32,
}

impl<'a> Directory<'a> {
    pub const fn chains_for(slots: u32) -> u32 {
        slots / 8 + 1
    }

    pub fn carve(arena: &mut Arena<'a>, slots: u32) -> Result<Self, Error> {
        let chains = Self::chains_for(slots);
        Ok(Self {
            heads: Table::carve(arena, chains)?,
            entries: Table::carve(arena, slots)?,
            chains,
        })
    }

    /// Files `slot` under `life` alone, or under nothing.
    pub fn file(&mut self, slot: u32, life: Option<u64>) {
        let Some(entry) = self.entries.reach(slot, [NONE; 2]) else { return };
        let [chain, after] = core::mem::replace(entry, [NONE; 2]);
        if chain != NONE {
            let before = self.chain(chain).find(|&other| self.entries[other][1] == slot);
            match before {
                Some(before) => self.entries[before][1] = after,
                None => self.heads[chain] = after,
            }
        }
        if let Some(chain) = life.map(|life| life as u32 % self.chains)
            && let Some(head) = self.heads.reach(chain, NONE)
        {
            self.entries[slot] = [chain, core::mem::replace(head, slot)];
        }
    }

    /// The slots that are filed under `life`, among a few others.
    pub fn slots_of(&self, life: u64) -> impl Iterator<Item = u32> {
        self.chain(life as u32 % self.chains)
    }

    fn chain(&self, chain: u32) -> impl Iterator<Item = u32> {
        let mut next = self.heads.get(chain).copied().unwrap_or(NONE);
        core::iter::from_fn(move || {
            let after = self.entries.get(next)?[1];
            Some(core::mem::replace(&mut next, after))
        })
    }
}
