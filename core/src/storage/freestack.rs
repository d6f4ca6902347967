//! A pool of slots with generations.
//!
//! A slot's generation is odd while it is in use and changes on every release, so a handle that
//! outlives its object is stale and never names another. The slot released last is used next,
//! while it is still in the cache.

use core::ops::{Index, IndexMut};

use super::arena::{Arena, Slots, room_for};
use crate::error::{Error, Object};
use crate::hint::cold;

/// The index of nothing.
pub(crate) const NONE: u32 = u32::MAX;

/// One use of one slot: the index in the low half, the generation in the high.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[repr(C, packed(4))]
pub(crate) struct Handle(pub(crate) u64);

impl Handle {
    pub(crate) const NONE: Self = Self(u64::MAX);

    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(crate) const fn index(self) -> u32 {
        self.0 as u32
    }
}

#[repr(C)]
pub(super) struct Slot<T> {
    generation: u32,
    /// The links of the one list that the slot is on; `next` also links free slots.
    pub(super) next: u32,
    pub(super) prev: u32,
    pub(super) value: T,
}

impl<T> Slot<T> {
    #[inline(always)]
    pub(super) fn handle(&self, index: u32) -> Handle {
        Handle(u64::from(self.generation) << 32 | u64::from(index))
    }

    /// Takes a free slot or frees a taken one, and returns its new handle.
    #[inline(always)]
    pub(super) fn next_use(&mut self, index: u32) -> Handle {
        self.generation = self.generation.wrapping_add(1);
        self.handle(index)
    }
}

pub(crate) struct Freestack<'s, T> {
    pub(super) slots: Slots<'s, Slot<T>>,
    pub(super) free: u32,
    first_generation: u32,
}

impl<'s, T> Freestack<'s, T> {
    pub(crate) const SLOT_BYTES: usize = size_of::<Slot<T>>();

    pub(crate) const fn room(capacity: u32) -> u64 {
        room_for(capacity, size_of::<Slot<T>>())
    }

    pub(crate) fn new(arena: &mut Arena<'s>, capacity: u32) -> Self {
        let first_generation = (arena.salt() >> 32) as u32 | 1;
        Self { slots: arena.slots(capacity.min(NONE - 1)), free: NONE, first_generation }
    }

    #[inline]
    pub(crate) fn insert(&mut self, value: T) -> Option<u32> {
        self.insert_after(value, NONE).map(Handle::index)
    }

    /// Takes a slot, with the links of the last on a list.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    #[cfg_attr(target_os = "none", inline(never))]
    pub(super) fn insert_after(&mut self, value: T, prev: u32) -> Option<Handle> {
        let (index, generation) = match self.slots.item(self.free) {
            Some(slot) => {
                (core::mem::replace(&mut self.free, slot.next), slot.generation.wrapping_add(1))
            }
            None => {
                cold();
                (self.high_water(), self.first_generation)
            }
        };
        let slot = Slot { generation, next: NONE, prev, value };
        let handle = slot.handle(index);
        self.slots.put(index, slot).map(|()| handle)
    }

    /// The slot that will be taken next, if one that has been used before is free.
    #[inline(always)]
    pub(crate) fn next(&self) -> Option<u32> {
        (self.free != NONE).then_some(self.free)
    }

    #[inline]
    pub(crate) fn is_full(&self) -> bool {
        self.free == NONE && self.high_water() == self.capacity()
    }

    pub(crate) fn capacity(&self) -> u32 {
        self.slots.capacity()
    }

    /// Frees a slot, and returns the handle that it had.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(crate) fn release(&mut self, index: u32) -> Handle {
        let slot = &mut self.slots[index as usize];
        debug_assert!(slot.generation % 2 == 1, "a slot was released twice");
        let handle = slot.handle(index);
        slot.next_use(index);
        slot.next = core::mem::replace(&mut self.free, index);
        handle
    }

    /// Makes a slot's handle stale, and keeps its object.
    pub(crate) fn renew(&mut self, index: u32) {
        let slot = &mut self.slots[index as usize];
        slot.generation = slot.generation.wrapping_add(2);
    }

    /// The index that `handle` names, unless it is stale.
    #[inline]
    pub(crate) fn check(&self, handle: Handle, object: Object) -> Result<u32, Error> {
        self.get(handle).map(|_| handle.index()).ok_or(Error::StaleHandle(object))
    }

    /// How many slots are in use. It takes time in proportion to the high-water mark.
    pub(crate) fn count(&self) -> u32 {
        self.iter().count() as u32
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(crate) fn handle(&self, index: u32) -> Handle {
        self.slots[index as usize].handle(index)
    }

    /// The object that `handle` names, unless it is stale.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(crate) fn get(&self, handle: Handle) -> Option<&T> {
        let slot = self.slots.get(handle.index() as usize)?;
        // The forced low bit keeps a made-up handle from naming a free slot.
        (slot.generation == (handle.0 >> 32) as u32 | 1).then_some(&slot.value)
    }

    /// The slot at `index`, for callers whose index is either a live one or `NONE`.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(crate) fn get_mut(&mut self, index: u32) -> Option<&mut T> {
        self.slots.get_mut(index as usize).map(|slot| &mut slot.value)
    }

    /// Likewise, to read it.
    #[inline(always)]
    pub(crate) fn at(&self, index: u32) -> Option<&T> {
        self.slots.get(index as usize).map(|slot| &slot.value)
    }

    /// The object at an untrusted index, if there is one.
    pub(crate) fn live(&self, index: u32) -> Option<&T> {
        let slot = self.slots.get(index as usize)?;
        (slot.generation % 2 == 1).then_some(&slot.value)
    }

    /// One past the highest index ever used.
    pub(crate) fn high_water(&self) -> u32 {
        self.slots.len() as u32
    }

    /// Every object, with its index. It takes time in proportion to the high-water mark.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (u32, &T)> {
        (0..self.high_water()).filter_map(|index| Some((index, self.live(index)?)))
    }
}

impl<T> Index<u32> for Freestack<'_, T> {
    type Output = T;

    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn index(&self, index: u32) -> &T {
        &self.slots[index as usize].value
    }
}

impl<T> IndexMut<u32> for Freestack<'_, T> {
    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn index_mut(&mut self, index: u32) -> &mut T {
        &mut self.slots[index as usize].value
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_handle_is_stale_once_its_slot_is_released_or_reused() {
        let mut pool = Freestack::new(&mut Arena::for_test(), 2);
        let first = pool.insert('a').unwrap();
        let handle = pool.handle(first);
        assert_eq!((pool.insert('b'), pool.insert('c')), (Some(1), None));
        assert_eq!(pool.get(handle), Some(&'a'));
        pool.release(first);
        assert_eq!((pool.get(handle), pool.get(pool.handle(first))), (None, None));
        assert_eq!(pool.insert('d'), Some(first));
        assert_eq!((pool.get(handle), pool.get(pool.handle(first))), (None, Some(&'d')));
        assert_eq!(pool.get(Handle::NONE), None);
    }
}
