//! Carves the caller's bytes into typed arrays that are initialised as they grow.

use core::marker::PhantomData;
use core::mem::MaybeUninit;
use core::ops::{Deref, DerefMut};
use core::ptr::NonNull;

use crate::memory::Span;

/// Arrays start on a cache line where that matters, and waste no RAM where it does not.
const ALIGN: usize = if cfg!(target_os = "none") { 8 } else { 64 };

/// The bytes that an array of `count` items of `size` takes, with its padding.
pub(crate) const fn room_for(count: u32, size: usize) -> u64 {
    count as u64 * size as u64 + ALIGN as u64
}

/// What is left of the caller's storage.
pub(crate) struct Arena<'s> {
    pub(crate) rest: &'s mut [MaybeUninit<u8>],
    /// Where generations start. It is random, so that a handle is stale in every other domain.
    pub(crate) first_generation: u32,
}

impl<'s> Arena<'s> {
    #[inline(never)]
    fn take(&mut self, len: usize) -> Option<NonNull<u8>> {
        let rest = core::mem::take(&mut self.rest);
        let padding = rest.as_ptr().addr().wrapping_neg() % ALIGN;
        let (taken, rest) = rest.get_mut(padding..)?.split_at_mut_checked(len)?;
        self.rest = rest;
        Some(NonNull::from(taken).cast())
    }

    pub(crate) fn slots<T>(&mut self, capacity: u32) -> Option<Slots<'s, T>> {
        const { assert!(align_of::<T>() <= ALIGN) };
        let start = self.take(size_of::<T>().checked_mul(capacity as usize)?)?.cast();
        Some(Slots { start, len: 0, capacity, storage: PhantomData })
    }

    /// The span must not outlive `'s`; its holders carry that lifetime.
    pub(crate) fn bytes(&mut self, len: usize) -> Option<Span> {
        // SAFETY: the bytes were split off the caller's exclusive borrow, and only spans see them.
        self.take(len).map(|start| unsafe { Span::new(start.as_ptr(), len) })
    }
}

/// An array that grows to a fixed capacity and never shrinks. Items are never dropped.
pub(crate) struct Slots<'s, T> {
    start: NonNull<T>,
    len: usize,
    capacity: u32,
    storage: PhantomData<&'s mut ()>,
}

// SAFETY: it is an exclusive borrow of its items.
unsafe impl<T: Send> Send for Slots<'_, T> {}

impl<T> Slots<'_, T> {
    pub(crate) fn capacity(&self) -> u32 {
        self.capacity
    }

    /// Appends `item` and returns its index, unless the array is full.
    pub(crate) fn push(&mut self, item: T) -> Option<u32> {
        let index = self.len;
        if index == self.capacity as usize {
            return None;
        }
        // SAFETY: `index` is within the aligned storage that the arena gave.
        unsafe { self.start.add(index).write(item) };
        self.len += 1;
        Some(index as u32)
    }

    /// Borrows one item and not the others, so that a span into another stays valid.
    #[inline(always)]
    pub(crate) fn item(&self, index: u32) -> Option<&T> {
        // SAFETY: `push` has initialised the first `len` items.
        ((index as usize) < self.len).then(|| unsafe { self.start.add(index as usize).as_ref() })
    }

    /// As [`item`](Self::item), to change it.
    #[inline(always)]
    pub(crate) fn item_mut(&mut self, index: u32) -> Option<&mut T> {
        // SAFETY: as above, and the borrow is exclusive.
        ((index as usize) < self.len).then(|| unsafe { self.start.add(index as usize).as_mut() })
    }
}

impl<T> Deref for Slots<'_, T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        // SAFETY: `push` has initialised the first `len` items.
        unsafe { core::slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }
}

impl<T> DerefMut for Slots<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as above, and the borrow is exclusive.
        unsafe { core::slice::from_raw_parts_mut(self.start.as_ptr(), self.len) }
    }
}

#[cfg(test)]
impl Arena<'static> {
    pub(crate) fn for_test() -> Self {
        Self { rest: Box::leak(Box::new_uninit_slice(1 << 20)), first_generation: 1 }
    }
}
