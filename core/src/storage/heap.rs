//! A pairing heap of operations, for deadlines and for triggers.
//!
//! The least key comes first, and the earliest insertion among equal keys. Nothing recurses.

use super::{Freestack, NONE};

pub(crate) struct Node {
    /// The key, then the order of insertion.
    pub(crate) rank: (u64, u64),
    pub(crate) op: u32,
    child: u32,
}

type Nodes<'s> = Freestack<'s, Node>;

/// Siblings are linked through their slots, and a first child's `prev` is its parent.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Heap {
    root: u32,
}

impl Heap {
    pub(crate) const EMPTY: Self = Self { root: NONE };

    #[inline(always)]
    pub(crate) fn first<'n>(&self, nodes: &'n Nodes<'_>) -> Option<&'n Node> {
        (self.root != NONE).then(|| &nodes[self.root])
    }

    /// Returns the node, unless the pool is full.
    pub(crate) fn insert(
        &mut self,
        nodes: &mut Nodes<'_>,
        rank: (u64, u64),
        op: u32,
    ) -> Option<u32> {
        let node = nodes.insert(Node { rank, op, child: NONE })?;
        self.root = meld(nodes, self.root, node);
        Some(node)
    }

    pub(crate) fn remove(&mut self, nodes: &mut Nodes<'_>, node: u32) {
        let children = merge_children(nodes, nodes[node].child);
        if node == self.root {
            self.root = children;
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
            self.root = meld(nodes, self.root, children);
        }
        nodes.release(node);
    }
}

fn meld(nodes: &mut Nodes<'_>, a: u32, b: u32) -> u32 {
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
fn merge_children(nodes: &mut Nodes<'_>, mut first: u32) -> u32 {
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
    use crate::storage::Arena;

    #[test]
    fn a_heap_agrees_with_a_sorted_map() {
        let mut random = fastrand::Rng::with_seed(2);
        let mut nodes = Freestack::new(&mut Arena::for_test(), 64).unwrap();
        let (mut heap, mut model) = (Heap::EMPTY, BTreeMap::new());
        for order in 0..50_000 {
            let rank = (random.u64(..8) << 61, order);
            if let Some(node) = random.bool().then(|| heap.insert(&mut nodes, rank, 0)).flatten() {
                model.insert(rank, node);
            } else if !model.is_empty() {
                let nth = if random.bool() { 0 } else { random.usize(..model.len()) };
                let rank = *model.keys().nth(nth).unwrap();
                heap.remove(&mut nodes, model.remove(&rank).unwrap());
            }
            assert_eq!(heap.first(&nodes).map(|node| &node.rank), model.keys().next());
        }
    }
}
