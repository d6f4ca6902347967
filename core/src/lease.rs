//! Leases: what this side knows of peers' regions that it may reach without their help.
//!
//! A lease is only a cache. An access that it does not cover goes in frames, and so does one whose
//! lease the transport finds void. So errors always come from the region's owner.

use crate::key::{Key, Range, Rights};
use crate::storage::{Arena, Freestack, List, Multimap};
use crate::transport::Loan;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Lease {
    /// The whole region.
    pub(crate) range: Range,
    /// For reads and writes, and for atomics.
    pub(crate) rights: [Rights; 2],
    pub(crate) loan: Loan,
}

impl Lease {
    /// Where `range` lies, if the lease covers it.
    #[inline(always)]
    pub(crate) fn place(&self, range: &Range, is_atomic: bool, needs: Rights) -> Option<Loan> {
        let offset = range.address.checked_sub(self.range.address)?;
        let is_covered = range.len <= self.range.len.checked_sub(offset)?
            && self.rights[usize::from(is_atomic)].contains(needs);
        is_covered.then_some(Loan { address: self.loan.address.wrapping_add(offset), ..self.loan })
    }
}

/// One connection's leases.
#[derive(Default)]
pub(crate) struct Held {
    /// The one that was used last, if there is any.
    last: Option<Lease>,
    all: List,
}

impl Held {
    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.last.is_none()
    }
}

pub(crate) struct Leases<'s> {
    slots: Freestack<'s, (u32, Lease)>,
    by_key: Multimap<'s>,
}

impl<'s> Leases<'s> {
    pub(crate) const fn room(leases: u32) -> u64 {
        Freestack::<(u32, Lease)>::room(leases) + Multimap::room(leases)
    }

    pub(crate) fn new(arena: &mut Arena<'s>, leases: u32) -> Self {
        Self { slots: Freestack::new(arena, leases), by_key: Multimap::new(arena, leases) }
    }

    fn index_of(&self, link: u32, key: Key) -> Option<u32> {
        let is_it =
            |index| matches!(&self.slots[index], (on, it) if *on == link && it.range.key == key);
        self.by_key.find([key.0, link.into()], is_it)
    }

    #[inline(always)]
    pub(crate) fn find<'h>(&self, link: u32, held: &'h mut Held, key: Key) -> Option<&'h Lease> {
        let last = held.last.as_mut()?;
        (last.range.key == key || self.fetch(link, key, last)).then_some(last)
    }

    #[inline(never)]
    fn fetch(&self, link: u32, key: Key, last: &mut Lease) -> bool {
        self.index_of(link, key).map(|index| *last = self.slots[index].1).is_some()
    }

    /// Keeps a lease. In a full pool it replaces the connection's oldest, if there is one.
    pub(crate) fn insert(&mut self, link: u32, held: &mut Held, lease: Lease) {
        let oldest = held.all.first().filter(|_| self.slots.is_full());
        if let Some(index) = self.index_of(link, lease.range.key).or(oldest) {
            self.remove(held, index);
        }
        if let Some(slot) = held.all.push_new(&mut self.slots, (link, lease)) {
            self.by_key.insert(slot.index(), [lease.range.key.0, link.into()]);
            held.last = Some(lease);
        }
    }

    pub(crate) fn forget(&mut self, held: &mut Held) {
        while let Some(index) = held.all.first() {
            self.remove(held, index);
        }
        held.last = None;
    }

    fn remove(&mut self, held: &mut Held, index: u32) {
        held.all.remove(&mut self.slots, index);
        self.by_key.remove(index);
        self.slots.release(index);
    }
}
