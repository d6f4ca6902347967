//! Sequences of any length in a pool of equal blocks, read from front to back.

use crate::storage::{Arena, Freestack, NONE};

const BLOCK: usize = 32;

struct Block<T> {
    items: heapless::Vec<T, BLOCK>,
    next: u32,
}

/// A place in a chain. The place of its first item names the chain.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Cursor {
    block: u32,
    at: u32,
}

impl Cursor {
    pub(super) const END: Self = Self { block: NONE, at: 0 };
}

pub(super) struct Chains<'s, T>(Freestack<'s, Block<T>>);

impl<'s, T: Copy> Chains<'s, T> {
    pub(super) const fn room(items: u32) -> u64 {
        Freestack::<Block<T>>::room(items.div_ceil(BLOCK as u32))
    }

    pub(super) fn new(arena: &mut Arena<'s>, items: u32) -> Self {
        Self(Freestack::new(arena, items.div_ceil(BLOCK as u32)))
    }

    /// Whether chains of these lengths fit when the pool is empty.
    pub(super) fn could_hold(&self, lens: &[usize]) -> bool {
        lens.iter().map(|len| len.div_ceil(BLOCK)).sum::<usize>() <= self.0.capacity() as usize
    }

    /// Keeps all of `items`, or none.
    pub(super) fn store(&mut self, items: impl Iterator<Item = T>) -> Option<Cursor> {
        let (mut items, mut first, mut last) = (items.peekable(), Cursor::END, NONE);
        while items.peek().is_some() {
            let block = Block { items: items.by_ref().take(BLOCK).collect(), next: NONE };
            let Some(block) = self.0.insert(block) else {
                self.release(first);
                return None;
            };
            match self.0.get_mut(core::mem::replace(&mut last, block)) {
                Some(before) => before.next = block,
                None => first.block = block,
            }
        }
        Some(first)
    }

    pub(super) fn release(&mut self, Cursor { mut block, .. }: Cursor) {
        while block != NONE {
            let next = self.0[block].next;
            self.0.release(core::mem::replace(&mut block, next));
        }
    }

    /// The item at `cursor`, and the place after it.
    #[inline]
    pub(super) fn get(&self, Cursor { block, at }: Cursor) -> Option<(T, Cursor)> {
        let Block { items, next } = self.0.live(block)?;
        let after = match at as usize + 1 < items.len() {
            true => Cursor { block, at: at + 1 },
            false => Cursor { block: *next, at: 0 },
        };
        Some((items[at as usize], after))
    }
}
