//! A hash index over the slots of some pool, with its links in an array of its own.
//!
//! Items with equal hashes form a circle, oldest first, and only the oldest is in a bucket; so any
//! number of equal keys costs a search nothing. It keeps no keys, so callers check what they find.
//! On a host the buckets double in place, so it touches no more storage than it needs.

use super::arena::{Arena, Slots, room_for};
use super::freestack::NONE;

/// Growing spares a host the pages that it never uses. Firmware has its RAM either way.
const GROWS: bool = cfg!(not(target_os = "none"));
/// In place of a bucket's chain: the item is not the oldest of its circle.
const YOUNGER: u32 = NONE - 1;

/// Folds `word` into a running hash.
#[cfg_attr(not(target_os = "none"), inline(always))]
#[cfg_attr(target_os = "none", inline(never))]
pub(crate) fn mix(hash: u64, word: u64) -> u64 {
    let wide = u128::from(hash ^ word) * 0x9e37_79b9_7f4a_7c15;
    (wide >> 64) as u64 ^ wide as u64
}

#[derive(Clone, Copy)]
struct Node {
    hash: u32,
    /// The next circle in the bucket.
    chain: u32,
    /// `NONE` while the item is not in the index.
    next: u32,
    prev: u32,
}

pub(crate) struct Multimap<'s> {
    /// Always a power of two of them.
    buckets: Slots<'s, u32>,
    nodes: Slots<'s, Node>,
    circles: usize,
    salt: u64,
}

/// How many of a pool's `items` an index that only saves time is made for. A short pool is walked,
/// which is about as fast and takes no RAM.
pub(crate) const fn worth_indexing(items: u32) -> u32 {
    if items > 64 { items } else { 0 }
}

impl<'s> Multimap<'s> {
    pub(crate) const fn room(items: u32) -> u64 {
        room_for(Self::buckets_for(items), size_of::<u32>()) + room_for(items, size_of::<Node>())
    }

    const fn buckets_for(items: u32) -> u32 {
        1 << (items | 1).ilog2()
    }

    /// An index of items whose numbers are below `items`.
    pub(crate) fn new(arena: &mut Arena<'s>, items: u32) -> Self {
        let mut buckets = arena.slots(Self::buckets_for(items));
        buckets.push(NONE);
        while !GROWS && buckets.push(NONE).is_some() {}
        Self { buckets, nodes: arena.slots(items), circles: 0, salt: arena.salt() }
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn hash(&self, key: [u64; 2]) -> u32 {
        mix(mix(self.salt, key[0]), key[1]) as u32
    }

    #[inline(always)]
    fn bucket(&self, hash: u32) -> usize {
        hash as usize & (self.buckets.len() - 1)
    }

    /// Whether it was made for any item.
    pub(crate) fn has_room(&self) -> bool {
        self.nodes.capacity() > 0
    }

    /// The oldest item that may have `key`.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(crate) fn first(&self, key: [u64; 2]) -> Option<u32> {
        let hash = self.hash(key);
        let mut item = self.buckets[self.bucket(hash)];
        loop {
            let node = self.nodes.get(item as usize)?;
            if node.hash == hash {
                return Some(item);
            }
            item = node.chain;
        }
    }

    /// The next younger item that may have the key of `item`.
    pub(crate) fn after(&self, item: u32) -> Option<u32> {
        let next = self.nodes[item as usize].next;
        (self.nodes[next as usize].chain == YOUNGER).then_some(next)
    }

    /// The oldest item under `key` that `is_it` accepts.
    #[inline(always)]
    pub(crate) fn find(&self, key: [u64; 2], is_it: impl Fn(u32) -> bool) -> Option<u32> {
        let mut item = self.first(key)?;
        while !is_it(item) {
            item = self.after(item)?;
        }
        Some(item)
    }

    pub(crate) fn insert(&mut self, item: u32, key: [u64; 2]) {
        let (hash, oldest) = (self.hash(key), self.first(key));
        let alone = Node { hash, chain: YOUNGER, next: NONE, prev: NONE };
        self.nodes.grow_to(item, || alone);
        let next = oldest.unwrap_or(item);
        let prev = oldest.map_or(item, |oldest| self.nodes[oldest as usize].prev);
        self.nodes[item as usize] = Node { next, prev, ..alone };
        self.nodes[prev as usize].next = item;
        self.nodes[next as usize].prev = item;
        if oldest.is_none() {
            self.circles += 1;
            // A miss that meets an item costs a cache line, so keep most buckets empty.
            let size = self.buckets.len();
            if GROWS && self.circles * 4 > size && size < self.buckets.capacity() as usize {
                self.double();
            }
            self.chain(item);
        }
    }

    /// Takes `item` out, if it is in.
    pub(crate) fn remove(&mut self, item: u32) {
        let Some(&Node { hash, chain, next, prev }) =
            self.nodes.get(item as usize).filter(|it| it.next != NONE)
        else {
            return;
        };
        self.nodes[prev as usize].next = next;
        self.nodes[next as usize].prev = prev;
        self.nodes[item as usize].next = NONE;
        if chain == YOUNGER {
            return;
        }
        let bucket = self.bucket(hash);
        let mut link = &mut self.buckets[bucket];
        while *link != item {
            let at = *link as usize;
            link = &mut self.nodes[at].chain;
        }
        *link = chain;
        if next == item { self.circles -= 1 } else { self.chain(next) }
    }

    fn chain(&mut self, item: u32) {
        let bucket = self.bucket(self.nodes[item as usize].hash);
        self.nodes[item as usize].chain = core::mem::replace(&mut self.buckets[bucket], item);
    }

    #[cold]
    fn double(&mut self) {
        let size = self.buckets.len();
        self.buckets.grow_to(2 * size as u32 - 1, || NONE);
        for bucket in 0..size {
            let mut item = core::mem::replace(&mut self.buckets[bucket], NONE);
            while item != NONE {
                let next = self.nodes[item as usize].chain;
                self.chain(item);
                item = next;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_multimap_gives_each_keys_items_in_the_order_of_insertion() {
        let mut random = fastrand::Rng::with_seed(3);
        let mut map = Multimap::new(&mut Arena::for_test(), 200);
        let mut model = Vec::<(u32, u64)>::new();
        for _ in 0..20_000 {
            let (item, key) = (random.u32(..200), random.u64(..40));
            map.remove(item);
            model.retain(|&(other, _)| other != item);
            if random.bool() {
                map.insert(item, [key, 0]);
                model.push((item, key));
            }
            let found = core::iter::successors(map.first([key, 0]), |&item| map.after(item));
            assert!(found.eq(model.iter().filter(|it| it.1 == key).map(|it| it.0)));
        }
    }
}
