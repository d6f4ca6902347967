//! Arrays carved from the caller's storage, which touch only the part in use.

use core::marker::PhantomData;
use core::mem::{self, MaybeUninit};
use core::ops::{Index, IndexMut};

use super::NONE;
use crate::error::{Error, Limit};

/// The storage that [`Table::carve`] takes at most.
pub const fn bytes_for<T>(capacity: u32) -> usize {
    size_of::<T>().saturating_mul(capacity as usize).saturating_add(align_of::<T>())
}

/// A vector of fixed capacity that only grows. Borrowing one item never borrows the others, so a
/// span into one stays valid while others change.
pub struct Table<'a, T> {
    items: *mut T,
    len: u32,
    capacity: u32,
    storage: PhantomData<&'a mut [T]>,
}

// SAFETY: a table owns its items, as a mutable slice does.
unsafe impl<T: Send> Send for Table<'_, T> {}

impl<'a, T> Table<'a, T> {
    /// Takes room for `capacity` items from the front of `storage`.
    pub fn carve(storage: &mut &'a mut [MaybeUninit<u8>], capacity: u32) -> Result<Self, Error> {
        let room;
        (room, *storage) = mem::take(storage)
            .split_at_mut_checked(bytes_for::<T>(capacity))
            .ok_or(Error::Exceeds(Limit::Storage))?;
        let padding = room.as_ptr().addr().wrapping_neg() % align_of::<T>();
        Ok(Self {
            items: room[padding..].as_mut_ptr().cast(),
            len: 0,
            capacity,
            storage: PhantomData,
        })
    }

    pub fn len(&self) -> u32 {
        self.len
    }

    /// Adds an item and returns its index, unless the table is full.
    pub fn push(&mut self, item: T) -> Option<u32> {
        if self.len == self.capacity {
            return None;
        }
        // SAFETY: `carve` took aligned room for `capacity` items.
        unsafe { self.items.add(self.len as usize).write(item) };
        self.len += 1;
        Some(self.len - 1)
    }

    /// The item at `index`, after growing that far with copies of `filler`.
    pub fn reach(&mut self, index: u32, filler: T) -> Option<&mut T>
    where
        T: Copy,
    {
        while self.len <= index && index < self.capacity {
            self.push(filler);
        }
        self.get_mut(index)
    }

    #[inline]
    pub fn get(&self, index: u32) -> Option<&T> {
        // SAFETY: the items below `len` have been written.
        (index < self.len).then(|| unsafe { &*self.items.add(index as usize) })
    }

    #[inline]
    pub fn get_mut(&mut self, index: u32) -> Option<&mut T> {
        // SAFETY: the items below `len` have been written.
        (index < self.len).then(|| unsafe { &mut *self.items.add(index as usize) })
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        (0..self.len).map(|index| &self[index])
    }
}

impl<T> Index<u32> for Table<'_, T> {
    type Output = T;

    #[inline]
    fn index(&self, index: u32) -> &T {
        self.get(index).unwrap()
    }
}

impl<T> IndexMut<u32> for Table<'_, T> {
    #[inline]
    fn index_mut(&mut self, index: u32) -> &mut T {
        self.get_mut(index).unwrap()
    }
}

/// A queue of slots, each in it at most once.
pub struct Worklist<'a> {
    /// Each member's successor, or itself for the last. [`NONE`] for the others.
    next: Table<'a, u32>,
    head: u32,
    tail: u32,
    len: u32,
}

impl<'a> Worklist<'a> {
    pub fn carve(storage: &mut &'a mut [MaybeUninit<u8>], slots: u32) -> Result<Self, Error> {
        Ok(Self { next: Table::carve(storage, slots)?, head: 0, tail: 0, len: 0 })
    }

    pub fn len(&self) -> u32 {
        self.len
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline]
    pub fn push(&mut self, slot: u32) {
        if self.next.get(slot).is_none_or(|&next| next == NONE) {
            self.append(slot);
        }
    }

    fn append(&mut self, slot: u32) {
        let Some(next) = self.next.reach(slot, NONE) else { return };
        *next = slot;
        match self.len {
            0 => self.head = slot,
            _ => self.next[self.tail] = slot,
        }
        self.tail = slot;
        self.len += 1;
    }

    #[inline]
    pub fn pop(&mut self) -> Option<u32> {
        self.len = self.len.checked_sub(1)?;
        let slot = self.head;
        self.head = mem::replace(&mut self.next[slot], NONE);
        Some(slot)
    }
}
