//! A chained hash table through a freestack's slots. On a host it starts with one bucket and doubles in
//! place, so it touches no more storage than it needs.

use super::{Arena, Freestack, NONE, Slots, room_for};

/// Growing spares a host the pages that it never uses. Firmware has its RAM either way.
const GROWS: bool = cfg!(not(target_os = "none"));

/// An object's place in one table.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Chain {
    next: u32,
    pub(crate) hash: u32,
}

/// An object that can be in tables: one for each of its chains.
pub(crate) trait Chained {
    fn chains(&self) -> &[Chain];
    fn chains_mut(&mut self) -> &mut [Chain];
}

/// Folds `word` into a running hash.
#[cfg_attr(not(target_os = "none"), inline(always))]
#[cfg_attr(target_os = "none", inline(never))]
pub(crate) fn mix(hash: u64, word: u64) -> u64 {
    let wide = u128::from(hash ^ word) * 0x9e37_79b9_7f4a_7c15;
    (wide >> 64) as u64 ^ wide as u64
}

pub(crate) struct Table<'s> {
    /// Always a power of two of them.
    buckets: Slots<'s, u32>,
    count: usize,
    chain: usize,
}

impl<'s> Table<'s> {
    pub(crate) const fn room(objects: u32) -> u64 {
        room_for(Self::buckets_for(objects), size_of::<u32>())
    }

    const fn buckets_for(objects: u32) -> u32 {
        1 << (objects | 1).ilog2()
    }

    /// A table for up to `objects`, linked through their chain number `chain`.
    pub(crate) fn new(arena: &mut Arena<'s>, objects: u32, chain: usize) -> Option<Self> {
        let mut buckets = arena.slots(Self::buckets_for(objects))?;
        buckets.push(NONE)?;
        while !GROWS && buckets.push(NONE).is_some() {}
        Some(Self { buckets, count: 0, chain })
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn bucket(&self, hash: u32) -> usize {
        hash as usize & (self.buckets.len() - 1)
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(crate) fn find<T: Chained>(
        &self,
        pool: &Freestack<'_, T>,
        hash: u32,
        is_it: impl Fn(&T) -> bool,
    ) -> Option<u32> {
        let mut index = self.buckets[self.bucket(hash)];
        while index != NONE {
            let chain = pool[index].chains()[self.chain];
            if chain.hash == hash && is_it(&pool[index]) {
                return Some(index);
            }
            index = chain.next;
        }
        None
    }

    pub(crate) fn insert<T: Chained>(
        &mut self,
        pool: &mut Freestack<'_, T>,
        index: u32,
        hash: u32,
    ) {
        self.count += 1;
        // A miss that meets an object costs a cache line, so keep most buckets empty.
        let size = self.buckets.len();
        if GROWS && self.count * 4 > size && size < self.buckets.capacity() as usize {
            self.double(pool);
        }
        self.link(pool, index, hash);
    }

    /// Takes `index` out, and says whether it was in. Its chain must hold its hash either way.
    pub(crate) fn remove<T: Chained>(&mut self, pool: &mut Freestack<'_, T>, index: u32) -> bool {
        let Chain { next, hash } = pool[index].chains()[self.chain];
        let bucket = self.bucket(hash);
        let mut link = &mut self.buckets[bucket];
        while *link != index {
            let at = *link;
            if at == NONE {
                return false;
            }
            link = &mut pool[at].chains_mut()[self.chain].next;
        }
        *link = next;
        self.count -= 1;
        true
    }

    fn link<T: Chained>(&mut self, pool: &mut Freestack<'_, T>, index: u32, hash: u32) {
        let bucket = self.bucket(hash);
        let next = core::mem::replace(&mut self.buckets[bucket], index);
        pool[index].chains_mut()[self.chain] = Chain { next, hash };
    }

    #[cold]
    fn double<T: Chained>(&mut self, pool: &mut Freestack<'_, T>) {
        let size = self.buckets.len();
        for _ in 0..size {
            self.buckets.push(NONE);
        }
        for bucket in 0..size {
            let mut index = core::mem::replace(&mut self.buckets[bucket], NONE);
            while index != NONE {
                let Chain { next, hash } = pool[index].chains()[self.chain];
                self.link(pool, index, hash);
                index = next;
            }
        }
    }
}
