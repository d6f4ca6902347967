//! List operations for the fast paths. Each borrows the slots once, so that the compiler keeps
//! their place and their bound in registers.

use super::freestack::Slot;
use super::{Freestack, Handle, List, NONE};

impl<T> Freestack<'_, T> {
    /// As [`reuse`](Self::reuse), and puts the slot at the end of `list`.
    #[inline(always)]
    pub(crate) fn reuse_onto(&mut self, list: &mut List) -> Option<(Handle, &mut T)> {
        let (slots, index, List { head, tail }) = (&mut *self.slots, self.free, *list);
        let slot = slots.get_mut(index as usize)?;
        let handle = slot.next_use(index);
        self.free = slot.next;
        (slot.next, slot.prev, list.tail) = (NONE, tail, index);
        match head {
            NONE => list.head = index,
            _ => slots[tail as usize].next = index,
        }
        Some((handle, &mut slots[index as usize].value))
    }

    /// Releases slots from the head of `list` while `wanted` holds. `take` sees each once it is
    /// released, so that a panic there leaves everything in order.
    #[inline(always)]
    pub(crate) fn release_while<S>(
        &mut self,
        list: &mut List,
        state: &mut S,
        wanted: impl Fn(&S, &T) -> bool,
        mut take: impl FnMut(&mut S, Handle, &T),
    ) {
        let (slots, mut index, mut free) = (&mut *self.slots, list.head, self.free);
        while let Some(slot) = slots.get_mut(index as usize)
            && wanted(state, &slot.value)
        {
            let (handle, next) = (slot.handle(index), slot.next);
            slot.next_use(index);
            (slot.next, free, index) = (free, index, next);
            (self.free, list.head) = (free, index);
            take(state, handle, &slot.value);
        }
    }
}

/// The first few slots of a list, gathered one at a time and then moved to another in one step.
pub(crate) struct Run<'p, T> {
    slots: &'p mut [Slot<T>],
    last: u32,
    next: u32,
}

impl<'p, T> Run<'p, T> {
    #[inline(always)]
    pub(crate) fn new(pool: &'p mut Freestack<'_, T>, list: List) -> Self {
        Self { slots: &mut pool.slots, last: NONE, next: list.head }
    }

    /// The slot that would join next.
    #[inline(always)]
    pub(crate) fn peek(&self) -> Option<&T> {
        self.slots.get(self.next as usize).map(|slot| &slot.value)
    }

    /// Lets the next slot join, if there is one and `take` accepts it.
    #[inline(always)]
    pub(crate) fn extend(&mut self, take: impl FnOnce(&mut T) -> Option<()>) -> Option<()> {
        let slot = self.slots.get_mut(self.next as usize)?;
        let next = slot.next;
        take(&mut slot.value)?;
        (self.last, self.next) = (self.next, next);
        Some(())
    }

    /// Moves the run from the list that it was made of to the end of another.
    #[inline(always)]
    pub(crate) fn splice(self, from: &mut List, to: &mut List) {
        let Some(last) = self.slots.get_mut(self.last as usize) else { return };
        last.next = NONE;
        let first = core::mem::replace(&mut from.head, self.next);
        match to.head {
            NONE => to.head = first,
            _ => {
                self.slots[first as usize].prev = to.tail;
                self.slots[to.tail as usize].next = first;
            }
        }
        to.tail = self.last;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::storage::Arena;

    #[test]
    fn runs_agree_with_vectors() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut pool = Freestack::new(&mut Arena::for_test(), 8).unwrap();
        let all: Vec<_> = (0..8).map(|index| pool.insert(index).unwrap()).collect();
        all.into_iter().for_each(|index| pool.release(index));
        let (mut from, mut to) = (List::EMPTY, List::EMPTY);
        let (mut before, mut after) = (Vec::new(), Vec::new());
        for _ in 0..20_000 {
            let count = random.usize(..4);
            match random.u8(..5) {
                0 | 1 => before.extend(pool.reuse_onto(&mut from).map(|(handle, _)| handle)),
                2 => {
                    let mut run = Run::new(&mut pool, from);
                    let taken = (0..count).filter_map(|_| run.extend(|_| Some(()))).count();
                    assert_eq!(run.extend(|_| None), None);
                    run.splice(&mut from, &mut to);
                    assert_eq!(taken, count.min(before.len()));
                    after.extend(before.drain(..taken));
                }
                3 if !after.is_empty() => {
                    let index = after.remove(random.usize(..after.len())).index();
                    to.remove(&mut pool, index);
                    pool.release(index);
                }
                _ => {
                    let mut seen = Vec::new();
                    let wanted = |seen: &Vec<_>, _: &u32| seen.len() < count;
                    pool.release_while(&mut to, &mut seen, wanted, |seen, id, _| seen.push(id));
                    assert!(seen.iter().all(|&handle| pool.get(handle).is_none()));
                    assert_eq!(seen, after.drain(..count.min(after.len())).collect::<Vec<_>>());
                }
            }
            let handles =
                |list: List| list.iter(&pool).map(|at| pool.handle(at)).collect::<Vec<_>>();
            assert_eq!((handles(from), handles(to)), (before.clone(), after.clone()));
        }
    }
}
