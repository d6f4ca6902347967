//! Messages that came before their receives.
//!
//! A message has no mask of its own, so passed-over messages are hashed under the masks of the
//! searches that ran long: two at a time, such as MPI's exact and any-source masks.

use super::index::{Index, Key};
use super::{Filter, Mask, PATIENCE};
use crate::op::{Op, Ops, Stage};
use crate::storage::List;

/// Long searches under a third mask before it takes another's place. Rehashing costs about as
/// much as this many, so alternating masks cannot make searches much slower than a plain list.
const SEARCHES_TO_EVICT: u8 = 16;

#[derive(Default)]
#[repr(C)]
pub(crate) struct Unexpected {
    fresh: List,
    passed: List,
    claimed: List,
    masks: [Option<Mask>; 2],
    last_used: u8,
    long_searches: u8,
}

fn key_under(mask: Mask) -> impl Fn(&Op) -> Key {
    move |message| mask.key(message.inbox, message.tag, message.peer)
}

/// The first message on `list` that `filter` accepts, and how many were looked at.
fn scan(ops: &Ops<'_>, list: List, filter: &Filter) -> (Option<u32>, usize) {
    let mut seen = 0;
    let found = list.iter(ops).find(|&message| {
        seen += 1;
        filter.accepts(ops[message].tag, ops[message].peer)
    });
    (found, seen)
}

impl Unexpected {
    /// Whether a receive has nothing to search.
    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.fresh.is_empty() && self.passed.is_empty()
    }

    pub(crate) fn push(&mut self, ops: &mut Ops<'_>, message: u32) {
        ops[message].stage = Stage::Fresh;
        self.fresh.push(ops, message);
    }

    /// The list that a new message joins, at the stage [`Stage::Fresh`].
    #[inline(always)]
    pub(crate) fn fresh(&mut self) -> &mut List {
        &mut self.fresh
    }

    /// The oldest message, if `filter` accepts it and no other has been passed over.
    #[inline(always)]
    pub(crate) fn head_for(&self, ops: &Ops<'_>, filter: &Filter) -> Option<u32> {
        let head = self.fresh.first().filter(|_| self.passed.is_empty())?;
        filter.accepts(ops[head].tag, ops[head].peer).then_some(head)
    }

    /// The oldest message that `filter` accepts. It stays queued.
    pub(crate) fn find(
        &mut self,
        ops: &mut Ops<'_>,
        index: &mut Index<'_>,
        inbox: u16,
        filter: &Filter,
    ) -> Option<u32> {
        if !self.passed.is_empty()
            && let Some(message) = self.find_passed(ops, index, inbox, filter)
        {
            return Some(message);
        }
        let (found, seen) = scan(ops, self.fresh, filter);
        if seen > PATIENCE {
            if self.passed.is_empty() {
                self.masks = [Some(filter.mask()), None];
            }
            while let Some(message) = self.fresh.first().filter(|&head| Some(head) != found) {
                self.fresh.remove(ops, message);
                self.passed.push(ops, message);
                ops[message].stage = Stage::Indexed;
                for (hash, mask) in index.unexpected.iter_mut().zip(self.masks) {
                    if let Some(mask) = mask {
                        hash.insert(ops, message, key_under(mask));
                    }
                }
            }
        }
        found
    }

    fn find_passed(
        &mut self,
        ops: &mut Ops<'_>,
        index: &mut Index<'_>,
        inbox: u16,
        filter: &Filter,
    ) -> Option<u32> {
        let mask = filter.mask();
        if let Some(set) = self.masks.iter().position(|&used| used == Some(mask)) {
            self.last_used = set as u8;
            let key = mask.key(inbox, filter.tag, filter.source);
            return index.unexpected[set].find(ops, key, key_under(mask));
        }
        let (found, seen) = scan(ops, self.passed, filter);
        if seen > PATIENCE {
            self.long_searches += 1;
            if self.masks[1].is_none() {
                self.rehash(ops, index, 1, mask);
            } else if self.long_searches >= SEARCHES_TO_EVICT {
                self.rehash(ops, index, usize::from(self.last_used == 0), mask);
            }
        }
        found
    }

    fn rehash(&mut self, ops: &mut Ops<'_>, index: &mut Index<'_>, set: usize, mask: Mask) {
        let hash = &mut index.unexpected[set];
        if self.masks[set].replace(mask).is_some() {
            for_each(ops, self.passed, |ops, message| hash.remove(ops, message));
        }
        for_each(ops, self.passed, |ops, message| hash.insert(ops, message, key_under(mask)));
        (self.last_used, self.long_searches) = (set as u8, 0);
    }

    pub(crate) fn remove(&mut self, ops: &mut Ops<'_>, index: &mut Index<'_>, message: u32) {
        match core::mem::replace(&mut ops[message].stage, Stage::Loose) {
            Stage::Fresh => self.fresh.remove(ops, message),
            Stage::Claimed => self.claimed.remove(ops, message),
            _ => {
                self.passed.remove(ops, message);
                for (hash, mask) in index.unexpected.iter_mut().zip(self.masks) {
                    if mask.is_some() {
                        hash.remove(ops, message);
                    }
                }
            }
        }
    }

    /// Hides a queued message from every later search.
    pub(crate) fn claim(&mut self, ops: &mut Ops<'_>, index: &mut Index<'_>, message: u32) {
        self.remove(ops, index, message);
        ops[message].stage = Stage::Claimed;
        self.claimed.push(ops, message);
    }

    /// Its three lists: the two that searches see, the older first, and then the claimed.
    pub(crate) fn lists(&self) -> [List; 3] {
        [self.passed, self.fresh, self.claimed]
    }
}

fn for_each(ops: &mut Ops<'_>, list: List, mut action: impl FnMut(&mut Ops<'_>, u32)) {
    let mut next = list.first();
    while let Some(op) = next {
        next = ops.after(op);
        action(ops, op);
    }
}
