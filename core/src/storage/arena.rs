//! Carves the caller's bytes into typed arrays that are initialised as they grow.

use core::marker::PhantomData;
use core::mem::MaybeUninit;
use core::ops::{Deref, DerefMut};
use core::ptr::NonNull;

use crate::error::{Error, Limit};
use crate::memory::Span;

/// Arrays start on a cache line where that matters, and waste no RAM where it does not.
const ALIGN: usize = if cfg!(target_os = "none") { 8 } else { 64 };

#[repr(align(64))]
struct Line;

/// What storage needs beside its arrays, since it may start anywhere.
pub(crate) const SLACK: u64 = ALIGN as u64;

/// The bytes that an array of `count` items of `size` takes, with its padding.
pub(crate) const fn room_for(count: u32, size: usize) -> u64 {
    (count as u64 * size as u64).next_multiple_of(ALIGN as u64)
}

/// What is left of the caller's storage. Once that is short, it gives out arrays with no capacity.
pub(crate) struct Arena<'s> {
    rest: &'s mut [MaybeUninit<u8>],
    salt: u64,
    is_short: bool,
}

impl<'s> Arena<'s> {
    /// A random `salt` makes hashes hard to collide, and handles stale in every other domain.
    pub(crate) fn new(storage: &'s mut [MaybeUninit<u8>], salt: u64) -> Self {
        Self { rest: storage, salt, is_short: false }
    }

    pub(crate) fn salt(&self) -> u64 {
        self.salt
    }

    /// Fails if anything that it gave out has less than was asked for.
    pub(crate) fn check(&self) -> Result<(), Error> {
        if self.is_short { Err(Error::Exceeds(Limit::Storage)) } else { Ok(()) }
    }

    /// Returns the start of `count` items of `size`, and their count.
    #[inline(never)]
    fn take(&mut self, count: u32, size: usize) -> (NonNull<u8>, u32) {
        let rest = core::mem::take(&mut self.rest);
        let padding = rest.as_ptr().addr().wrapping_neg() % ALIGN;
        let len = size.saturating_mul(count as usize);
        let Some((taken, rest)) =
            rest.get_mut(padding..).and_then(|it| it.split_at_mut_checked(len))
        else {
            self.is_short = true;
            return (NonNull::<Line>::dangling().cast(), 0);
        };
        self.rest = rest;
        (NonNull::from(taken).cast(), count)
    }

    pub(crate) fn slots<T>(&mut self, capacity: u32) -> Slots<'s, T> {
        const { assert!(align_of::<T>() <= ALIGN) };
        let (start, capacity) = self.take(capacity, size_of::<T>());
        Slots { start: start.cast(), len: 0, capacity, storage: PhantomData }
    }

    /// The span must not outlive `'s`; its holders carry that lifetime.
    pub(crate) fn blocks(&mut self, count: u32, size: usize) -> Span {
        let (start, count) = self.take(count, size);
        // SAFETY: the bytes were split off the caller's exclusive borrow, and only spans see them.
        unsafe { Span::new(start.as_ptr(), count as usize * size) }
    }
}

/// Storage that serves one tenant after another.
pub(crate) struct Reusable<'s>(Span, PhantomData<&'s mut ()>);

impl<'s> Reusable<'s> {
    pub(crate) fn new(storage: &'s mut [MaybeUninit<u8>]) -> Self {
        // SAFETY: the borrow is given up, and lasts for `'s`.
        Self(unsafe { Span::new(storage.as_mut_ptr().cast(), storage.len()) }, PhantomData)
    }

    /// # Safety
    /// Whatever was made in the bytes that this last gave must never be used again.
    pub(crate) unsafe fn again(&mut self) -> &'s mut [MaybeUninit<u8>] {
        // SAFETY: nothing else has the bytes, by the caller's promise.
        unsafe { core::slice::from_raw_parts_mut(self.0.as_ptr().cast(), self.0.len()) }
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

impl<'s, T> Slots<'s, T> {
    /// Its items, for as long as the storage is borrowed.
    pub(crate) fn leak(self) -> &'s mut [T] {
        // SAFETY: these items are initialised, and this was the only way to them.
        unsafe { core::slice::from_raw_parts_mut(self.start.as_ptr(), self.len) }
    }

    pub(crate) fn capacity(&self) -> u32 {
        self.capacity
    }

    /// Appends what `new` makes until there is an item at `index`, which is below the capacity.
    pub(crate) fn grow_to(&mut self, index: u32, new: impl Fn() -> T) {
        while self.len <= index as usize && self.push(new()).is_some() {}
    }

    /// Appends `item` and returns its index, unless the array is full.
    #[inline]
    pub(crate) fn push(&mut self, item: T) -> Option<u32> {
        let index = self.len as u32;
        self.put(index, item).map(|()| index)
    }

    /// Replaces an item, or appends one if `index` is the length and the array is not full.
    #[inline(always)]
    pub(crate) fn put(&mut self, index: u32, item: T) -> Option<()> {
        if index as usize >= self.len {
            (index as usize == self.len && index < self.capacity).then_some(())?;
            self.len += 1;
        }
        // SAFETY: `index` is within the aligned storage that the arena gave.
        unsafe { self.start.add(index as usize).write(item) };
        Some(())
    }

    /// Borrows one item and not the others, so that a span into another stays valid.
    #[inline(always)]
    pub(crate) fn item(&self, index: u32) -> Option<&T> {
        // SAFETY: `put` has initialised the first `len` items.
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
        // SAFETY: `put` has initialised the first `len` items.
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
        Self::new(Box::leak(Box::new_uninit_slice(1 << 20)), 0)
    }
}
