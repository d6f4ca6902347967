//! A first-in, first-out list through a freestack's slots. A slot is on at most one list.
//!
//! The head's `prev` is left unspecified, so that taking the head touches no other slot.

use super::{Freestack, NONE};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct List {
    pub(crate) head: u32,
    pub(crate) tail: u32,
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
        let mut pool = Freestack::new(&mut Arena::for_test(), 6).unwrap();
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
            assert_eq!(list.iter(&pool).collect::<Vec<_>>(), model);
        }
    }
}
