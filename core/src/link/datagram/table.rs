//! Arrays and queues indexed by slot.

use core::mem;
use core::ops::{Index, IndexMut};

use super::NONE;
use crate::error::Error;
use crate::storage::{Arena, Slots};

/// An array that only grows. Borrowing one item never borrows the others, so a span into one
/// stays valid while others change.
pub struct Table<'a, T>(Slots<'a, T>);

impl<'a, T> Table<'a, T> {
    pub fn carve(arena: &mut Arena<'a>, capacity: u32) -> Result<Self, Error> {
        let table = Self(arena.slots(capacity));
        arena.check().map(|()| table)
    }

    pub fn len(&self) -> u32 {
        self.0.len() as u32
    }

    pub fn capacity(&self) -> u32 {
        self.0.capacity()
    }

    /// Adds an item and returns its index, unless the table is full.
    pub fn push(&mut self, item: T) -> Option<u32> {
        self.0.push(item)
    }

    /// The item at `index`, after growing that far with copies of `filler`.
    pub fn reach(&mut self, index: u32, filler: T) -> Option<&mut T>
    where
        T: Copy,
    {
        while self.len() <= index && index < self.0.capacity() {
            self.push(filler);
        }
        self.get_mut(index)
    }

    #[inline]
    pub fn get(&self, index: u32) -> Option<&T> {
        self.0.item(index)
    }

    #[inline]
    pub fn get_mut(&mut self, index: u32) -> Option<&mut T> {
        self.0.item_mut(index)
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.iter()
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
    pub fn carve(arena: &mut Arena<'a>, slots: u32) -> Result<Self, Error> {
        Ok(Self { next: Table::carve(arena, slots)?, head: 0, tail: 0, len: 0 })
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

    pub fn first(&self) -> Option<u32> {
        (self.len > 0).then_some(self.head)
    }

    #[inline]
    pub fn pop(&mut self) -> Option<u32> {
        self.len = self.len.checked_sub(1)?;
        let slot = self.head;
        self.head = mem::replace(&mut self.next[slot], NONE);
        Some(slot)
    }
}
