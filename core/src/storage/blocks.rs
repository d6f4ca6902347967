//! A freestack of equal runs of bytes.

use super::arena::{Arena, room_for};
use super::freestack::Freestack;
use crate::memory::Span;

pub(crate) struct Blocks<'s> {
    /// Which blocks are in use, and the lists that they are on.
    pub(crate) slots: Freestack<'s, ()>,
    bytes: Span,
    size: usize,
    used: u32,
}

impl<'s> Blocks<'s> {
    pub(crate) const fn room(count: u32, size: usize) -> u64 {
        Freestack::<()>::room(count) + room_for(count, size)
    }

    pub(crate) fn new(arena: &mut Arena<'s>, count: u32, size: usize) -> Self {
        let bytes = arena.blocks(count, size);
        Self { slots: Freestack::new(arena, count), bytes, size, used: 0 }
    }

    pub(crate) fn take(&mut self) -> Option<u32> {
        let block = self.slots.insert(())?;
        self.used += 1;
        Some(block)
    }

    pub(crate) fn release(&mut self, block: u32) {
        self.used -= 1;
        self.slots.release(block);
    }

    pub(crate) fn span(&self, block: u32) -> Span {
        self.bytes.skip(block as usize * self.size).take(self.size)
    }

    #[inline(always)]
    pub(crate) fn size(&self) -> usize {
        self.size
    }

    pub(crate) fn is_half_used(&self) -> bool {
        self.used >= self.slots.capacity().div_ceil(2)
    }

    pub(crate) fn used(&self) -> u32 {
        self.used
    }
}
