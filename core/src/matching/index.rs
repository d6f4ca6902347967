//! The hashes behind both queues. Operations with equal keys form a circle, oldest first, and
//! only the oldest is in the table; so any number of equal keys costs a search nothing.

use crate::handle::PeerId;
use crate::op::{Op, Ops, Twins};
use crate::storage::{Arena, NONE, Table, mix};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Key {
    pub(super) inbox: u16,
    pub(super) ignore: u64,
    pub(super) tag: u64,
    pub(super) source: PeerId,
}

pub(crate) struct Index<'s> {
    pub(super) posted: Hash<'s>,
    /// One for each mask that an unexpected queue may be indexed under.
    pub(super) unexpected: [Hash<'s>; 2],
}

impl<'s> Index<'s> {
    pub(crate) const fn room(receives: u32, messages: u32) -> u64 {
        Table::room(receives) + 2 * Table::room(messages)
    }

    pub(crate) fn new(
        arena: &mut Arena<'s>,
        receives: u32,
        messages: u32,
        salt: u64,
    ) -> Option<Self> {
        let mut hash = |objects: u32, set: usize| {
            Some(Hash { table: Table::new(arena, objects, set)?, set, salt })
        };
        Some(Self {
            posted: hash(receives, 0)?,
            unexpected: [hash(messages, 0)?, hash(messages, 1)?],
        })
    }
}

pub(super) struct Hash<'s> {
    table: Table<'s>,
    /// Which of an operation's two sets of links it uses.
    set: usize,
    salt: u64,
}

impl Hash<'_> {
    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn hash(&self, key: &Key) -> u32 {
        let rest = key.source.to_bits() ^ key.ignore.rotate_left(17) ^ u64::from(key.inbox) << 48;
        mix(mix(self.salt, rest), key.tag) as u32
    }

    /// The oldest operation under `key`.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(super) fn find(&self, ops: &Ops<'_>, key: Key, key_of: impl Fn(&Op) -> Key) -> Option<u32> {
        self.table.find(ops, self.hash(&key), |op| key_of(op) == key)
    }

    pub(super) fn insert(&mut self, ops: &mut Ops<'_>, op: u32, key_of: impl Fn(&Op) -> Key) {
        let key = key_of(&ops[op]);
        let (hash, oldest) = (self.hash(&key), self.find(ops, key, key_of));
        ops[op].chains[self.set].hash = hash;
        join(ops, self.set, oldest.unwrap_or(NONE), op);
        if oldest.is_none() {
            self.table.insert(ops, op, hash);
        }
    }

    pub(super) fn remove(&mut self, ops: &mut Ops<'_>, op: u32) {
        let next = part(ops, self.set, op);
        if self.table.remove(ops, op) && next != NONE {
            let hash = ops[op].chains[self.set].hash;
            self.table.insert(ops, next, hash);
        }
    }
}

/// Makes `op` the youngest of the circle whose oldest is `oldest`, or a circle by itself.
pub(super) fn join(ops: &mut Ops<'_>, set: usize, oldest: u32, op: u32) {
    let (next, prev) = match oldest {
        NONE => (op, op),
        _ => (oldest, ops[oldest].twins[set].prev),
    };
    ops[op].twins[set] = Twins { next, prev };
    ops[prev].twins[set].next = op;
    ops[next].twins[set].prev = op;
}

/// Takes `op` out of its circle, and returns the one after it, if any is left.
pub(super) fn part(ops: &mut Ops<'_>, set: usize, op: u32) -> u32 {
    let Twins { next, prev } = ops[op].twins[set];
    ops[prev].twins[set].next = next;
    ops[next].twins[set].prev = prev;
    if next == op { NONE } else { next }
}
