//! A pairing heap of requests, for deadlines and for triggers.
//!
//! The least key comes first, and the earliest insertion among equal keys. Nothing recurses.

use super::arena::Arena;
use super::freestack::{Freestack, NONE};

pub(crate) struct Node {
    /// The key, then the order of insertion.
    pub(crate) rank: (u64, u64),
    pub(crate) request: u32,
    /// Any value by which the caller finds the node's heap again.
    pub(crate) owner: u32,
    child: u32,
}

type Pool<'s> = Freestack<'s, Node>;

/// Siblings are linked through their slots, and a first child's `prev` is its parent.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Heap {
    root: u32,
}

impl Heap {
    pub(crate) const EMPTY: Self = Self { root: NONE };
}

/// The nodes of any number of heaps.
pub(crate) struct Nodes<'s> {
    pool: Pool<'s>,
    insertions: u64,
}

impl<'s> Nodes<'s> {
    pub(crate) const fn room(nodes: u32) -> u64 {
        Pool::room(nodes)
    }

    pub(crate) fn new(arena: &mut Arena<'s>, nodes: u32) -> Self {
        Self { pool: Pool::new(arena, nodes), insertions: 0 }
    }

    pub(crate) fn count(&self) -> u32 {
        self.pool.count()
    }

    pub(crate) fn at(&self, node: u32) -> &Node {
        &self.pool[node]
    }

    #[inline(always)]
    pub(crate) fn first(&self, heap: &Heap) -> Option<&Node> {
        (heap.root != NONE).then(|| &self.pool[heap.root])
    }

    /// Returns the node, unless the pool is full.
    pub(crate) fn insert(
        &mut self,
        heap: &mut Heap,
        key: u64,
        request: u32,
        owner: u32,
    ) -> Option<u32> {
        self.insertions += 1;
        let node =
            self.pool.insert(Node { rank: (key, self.insertions), request, owner, child: NONE })?;
        heap.root = meld(&mut self.pool, heap.root, node);
        Some(node)
    }

    pub(crate) fn remove(&mut self, heap: &mut Heap, node: u32) {
        let nodes = &mut self.pool;
        let children = merge_children(nodes, nodes[node].child);
        if node == heap.root {
            heap.root = children;
        } else {
            let slot = &nodes.slots[node as usize];
            let (next, prev) = (slot.next, slot.prev);
            if nodes[prev].child == node {
                nodes[prev].child = next;
            } else {
                nodes.slots[prev as usize].next = next;
            }
            if next != NONE {
                nodes.slots[next as usize].prev = prev;
            }
            heap.root = meld(nodes, heap.root, children);
        }
        nodes.release(node);
    }
}

fn meld(nodes: &mut Pool<'_>, a: u32, b: u32) -> u32 {
    if a == NONE || b == NONE {
        return a.min(b);
    }
    let (parent, child) = if nodes[a].rank < nodes[b].rank { (a, b) } else { (b, a) };
    let sibling = core::mem::replace(&mut nodes[parent].child, child);
    let slot = &mut nodes.slots[child as usize];
    (slot.next, slot.prev) = (sibling, parent);
    if sibling != NONE {
        nodes.slots[sibling as usize].prev = child;
    }
    parent
}

/// Melds siblings in pairs from the left, then the pairs from the right.
fn merge_children(nodes: &mut Pool<'_>, mut first: u32) -> u32 {
    let mut pairs = NONE;
    while first != NONE {
        let second = nodes.after(first);
        let rest = second.and_then(|second| nodes.after(second)).unwrap_or(NONE);
        let pair = meld(nodes, first, second.unwrap_or(NONE));
        nodes.slots[pair as usize].next = pairs;
        (pairs, first) = (pair, rest);
    }
    let mut root = NONE;
    while pairs != NONE {
        let rest = nodes.slots[pairs as usize].next;
        (root, pairs) = (meld(nodes, root, pairs), rest);
    }
    root
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn a_heap_agrees_with_a_sorted_map() {
        let mut random = fastrand::Rng::with_seed(2);
        let mut nodes = Nodes::new(&mut Arena::for_test(), 64);
        let (mut heap, mut model) = (Heap::EMPTY, BTreeMap::new());
        for order in 0..50_000 {
            let rank = (random.u64(..8) << 61, order);
            if let Some(node) =
                random.bool().then(|| nodes.insert(&mut heap, rank.0, 0, 0)).flatten()
            {
                model.insert(rank, node);
            } else if !model.is_empty() {
                let nth = if random.bool() { 0 } else { random.usize(..model.len()) };
                let rank = *model.keys().nth(nth).unwrap();
                nodes.remove(&mut heap, model.remove(&rank).unwrap());
            }
            let least = model.values().next().map(|&node| nodes.at(node).rank);
            assert_eq!(nodes.first(&heap).map(|node| node.rank), least);
        }
    }
}
