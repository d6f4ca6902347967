//! A set of link ids that is walked like a slice, and changed in constant time.

use std::ops::Deref;

const ABSENT: u32 = u32::MAX;

/// Its order is arbitrary.
#[derive(Default)]
pub(crate) struct IdSet {
    ids: Vec<u32>,
    /// By id: where it is in `ids`.
    places: Vec<u32>,
    /// Where [`search`](Self::search) goes on.
    cursor: usize,
}

impl IdSet {
    /// Makes room for the ids below `count`, so that adding one allocates nothing.
    pub(crate) fn cover(&mut self, count: usize) {
        if self.places.len() < count {
            self.places.resize(count, ABSENT);
            self.ids.reserve(count - self.ids.len());
        }
    }

    pub(crate) fn insert(&mut self, id: u32) {
        self.cover(id as usize + 1);
        if self.places[id as usize] == ABSENT {
            self.places[id as usize] = self.ids.len() as u32;
            self.ids.push(id);
        }
    }

    pub(crate) fn remove(&mut self, id: u32) {
        let Some(&place) = self.places.get(id as usize).filter(|&&it| it != ABSENT) else { return };
        self.places[self.ids[self.ids.len() - 1] as usize] = place;
        self.places[id as usize] = ABSENT;
        self.ids.swap_remove(place as usize);
    }

    pub(crate) fn retain(&mut self, mut keep: impl FnMut(u32) -> bool) {
        for place in (0..self.ids.len()).rev() {
            if !keep(self.ids[place]) {
                self.remove(self.ids[place]);
            }
        }
    }

    /// Removes the next id for which `test` has a value. It goes on from the last one found until
    /// [`rewind`](Self::rewind), so that finding them all takes one walk.
    #[inline]
    pub(crate) fn search<T>(&mut self, mut test: impl FnMut(u32) -> Option<T>) -> Option<(u32, T)> {
        while let Some(&id) = self.ids.get(self.cursor) {
            if let Some(found) = test(id) {
                self.remove(id);
                return Some((id, found));
            }
            self.cursor += 1;
        }
        None
    }

    #[inline]
    pub(crate) fn rewind(&mut self) {
        self.cursor = 0;
    }
}

impl Deref for IdSet {
    type Target = [u32];

    #[inline(always)]
    fn deref(&self) -> &[u32] {
        &self.ids
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_holds_what_was_added_and_not_removed() {
        let mut set = IdSet::default();
        (0..100).chain(0..100).for_each(|id| set.insert(id));
        [0, 99, 50, 50, 1000].into_iter().for_each(|id| set.remove(id));
        set.retain(|id| id % 10 == 0 || id == 99);
        let mut left = set.to_vec();
        left.sort();
        assert_eq!(left, [10, 20, 30, 40, 60, 70, 80, 90]);
    }

    #[test]
    fn searching_out_half_of_the_ids_tests_each_once() {
        let (mut set, mut tests, mut found) = (IdSet::default(), 0, 0);
        (0..10_000).for_each(|id| set.insert(id));
        while set.search(|id| (id >= 5000, tests += 1).0.then_some(())).is_some() {
            found += 1;
        }
        assert_eq!((found, tests, set.len()), (5000, 10_000, 5000));
    }
}
