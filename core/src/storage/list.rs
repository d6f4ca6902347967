//! A first-in, first-out list through a freestack's slots. A slot is on at most one list.
//!
//! The head's `prev` is left unspecified, so that taking the head touches no other slot.

use super::freestack::{Freestack, Handle, NONE};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct List {
    head: u32,
    tail: u32,
}

impl Default for List {
    fn default() -> Self {
        Self::EMPTY
    }
}

impl List {
    pub(crate) const EMPTY: Self = Self { head: NONE, tail: NONE };

    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.head == NONE
    }

    /// In one test.
    #[inline(always)]
    pub(crate) fn are_both_empty(&self, other: &Self) -> bool {
        self.head & other.head == NONE
    }

    #[inline(always)]
    pub(crate) fn first(&self) -> Option<u32> {
        (self.head != NONE).then_some(self.head)
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(crate) fn push<T>(&mut self, pool: &mut Freestack<'_, T>, index: u32) {
        let slot = &mut pool.slots[index as usize];
        (slot.next, slot.prev) = (NONE, self.tail);
        if self.head == NONE {
            self.head = index;
        } else {
            pool.slots[self.tail as usize].next = index;
        }
        self.tail = index;
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(crate) fn pop<T>(&mut self, pool: &Freestack<'_, T>) -> Option<u32> {
        let index = self.head;
        self.head = pool.slots.get(index as usize)?.next;
        Some(index)
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(crate) fn remove<T>(&mut self, pool: &mut Freestack<'_, T>, index: u32) {
        let slot = &pool.slots[index as usize];
        let (next, prev) = (slot.next, slot.prev);
        if self.head == index {
            self.head = next;
            return;
        }
        pool.slots[prev as usize].next = next;
        match next {
            NONE => self.tail = prev,
            _ => pool.slots[next as usize].prev = prev,
        }
    }

    /// The last slot of a list that is not empty.
    pub(crate) fn last(&self) -> u32 {
        self.tail
    }

    /// Takes a slot for `value`, and puts it at the end.
    #[inline(always)]
    pub(crate) fn push_new<T>(&mut self, pool: &mut Freestack<'_, T>, value: T) -> Option<Handle> {
        let handle = pool.insert_after(value, self.tail)?;
        let tail = core::mem::replace(&mut self.tail, handle.index());
        match pool.slots.get_mut(tail as usize).filter(|_| self.head != NONE) {
            Some(last) => last.next = handle.index(),
            None => self.head = handle.index(),
        }
        Some(handle)
    }

    /// Frees the first slot if it is `wanted`, and returns what it still holds.
    #[inline(always)]
    pub(crate) fn release_first<'p, T>(
        &mut self,
        pool: &'p mut Freestack<'_, T>,
        wanted: impl FnOnce(&T) -> bool,
    ) -> Option<(Handle, &'p T)> {
        let index = self.head;
        let slot = pool.slots.get_mut(index as usize)?;
        if !wanted(&slot.value) {
            return None;
        }
        let handle = slot.handle(index);
        slot.next_use(index);
        self.head = core::mem::replace(&mut slot.next, core::mem::replace(&mut pool.free, index));
        Some((handle, &slot.value))
    }

    /// The first of the run of slots at the end for which `is_in` holds.
    pub(crate) fn start_of_suffix<T>(
        self,
        pool: &Freestack<'_, T>,
        is_in: impl Fn(&T) -> bool,
    ) -> Option<u32> {
        let (mut start, mut at) = (None, self.tail);
        while start != self.first() && is_in(&pool[at]) {
            (start, at) = (Some(at), pool.slots[at as usize].prev);
        }
        start
    }

    pub(crate) fn iter<'p, T>(self, pool: &'p Freestack<'_, T>) -> impl Iterator<Item = u32> + 'p {
        let slots = &*pool.slots;
        core::iter::successors(self.first(), |&index| {
            Some(slots[index as usize].next).filter(|&next| next != NONE)
        })
    }
}

impl<T> Freestack<'_, T> {
    /// The slot after `index` on its list.
    #[inline(always)]
    pub(crate) fn after(&self, index: u32) -> Option<u32> {
        Some(self.slots[index as usize].next).filter(|&next| next != NONE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::storage::Arena;

    #[test]
    fn a_list_agrees_with_a_vector() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut pool = Freestack::new(&mut Arena::for_test(), 6);
        let (mut list, mut model) = (List::EMPTY, Vec::new());
        for _ in 0..10_000 {
            if let Some(index) = random.bool().then(|| pool.insert(())).flatten() {
                list.push(&mut pool, index);
                model.push(index);
            } else if !model.is_empty() {
                let index = model.remove(random.usize(..model.len()));
                list.remove(&mut pool, index);
                pool.release(index);
            }
            if random.u8(..8) == 0 {
                model.extend(list.push_new(&mut pool, ()).map(Handle::index));
                let first = list.release_first(&mut pool, |()| true).map(|it| it.0.index());
                assert_eq!(first, Some(model.remove(0)));
            }
            assert_eq!(list.start_of_suffix(&pool, |()| true), model.first().copied());
            assert_eq!(list.iter(&pool).collect::<Vec<_>>(), model);
        }
    }
}
