//! Posted receives.
//!
//! MPI sets ignore bits even on exact receives, so passed-over receives are hashed under each of
//! the few masks in use. Their age picks the oldest among the masks.

use super::index::{self, Index, Key};
use super::{Filter, Mask, PATIENCE};
use crate::handle::PeerId;
use crate::op::{Op, Ops, Stage};
use crate::storage::{List, NONE};

/// The links that join receives whose masks came too late to get a hash.
const UNCLASSED: usize = 1;

#[repr(C)]
pub(crate) struct Posted {
    fresh: List,
    /// Every passed-over receive, oldest first.
    passed: List,
    /// The tag and source of the last message that none of them accepted.
    unwanted: Option<(u64, PeerId)>,
    /// The masks in the hash, with the number of receives under each.
    classes: heapless::Vec<(Mask, u32), 8>,
    oldest_unclassed: u32,
    age: u64,
}

impl Default for Posted {
    fn default() -> Self {
        let (fresh, passed, classes) = Default::default();
        Self { fresh, passed, unwanted: None, classes, oldest_unclassed: NONE, age: 0 }
    }
}

fn key_of(receive: &Op) -> Key {
    Filter::of(receive).mask().key(receive.inbox, receive.tag, receive.peer)
}

impl Posted {
    #[inline(always)]
    pub(crate) fn push(&mut self, ops: &mut Ops<'_>, receive: u32) {
        ops[receive].stage = Stage::Fresh;
        self.fresh.push(ops, receive);
    }

    /// The oldest receive that accepts the message. It stays posted.
    #[inline(always)]
    pub(crate) fn find(
        &mut self,
        ops: &mut Ops<'_>,
        index: &mut Index<'_>,
        inbox: u16,
        tag: u64,
        source: PeerId,
    ) -> Option<u32> {
        if !self.passed.is_empty() && self.unwanted != Some((tag, source)) {
            match self.find_passed(ops, index, inbox, tag, source) {
                None => self.unwanted = Some((tag, source)),
                found => return found,
            }
        }
        let head = self.fresh.first()?;
        if Filter::of(&ops[head]).accepts(tag, source) {
            return Some(head);
        }
        self.search(ops, index, tag, source)
    }

    /// The receives that a message from `source` meets first, and the tags for which that holds:
    /// those that equal the first word in the bits of the second.
    #[inline(always)]
    pub(crate) fn in_line(&mut self, source: PeerId) -> Option<(&mut List, u64, u64)> {
        match self.unwanted {
            _ if self.passed.is_empty() => Some((&mut self.fresh, 0, 0)),
            Some((tag, from)) if from == source => Some((&mut self.fresh, tag, u64::MAX)),
            _ => None,
        }
    }

    /// The list that a new receive joins, at the stage [`Stage::Fresh`].
    #[inline(always)]
    pub(crate) fn fresh(&mut self) -> &mut List {
        &mut self.fresh
    }

    #[inline(never)]
    fn find_passed(
        &self,
        ops: &Ops<'_>,
        index: &Index<'_>,
        inbox: u16,
        tag: u64,
        source: PeerId,
    ) -> Option<u32> {
        let (mut oldest, mut age) = (None, u64::MAX);
        for (mask, _) in &self.classes {
            if let Some(receive) = index.posted.find(ops, mask.key(inbox, tag, source), key_of)
                && ops[receive].address < age
            {
                (oldest, age) = (Some(receive), ops[receive].address);
            }
        }
        let mut receive = self.oldest_unclassed;
        while receive != NONE && ops[receive].address < age {
            if Filter::of(&ops[receive]).accepts(tag, source) {
                return Some(receive);
            }
            receive = ops[receive].twins[UNCLASSED].next;
            if receive == self.oldest_unclassed {
                break;
            }
        }
        oldest
    }

    #[inline(never)]
    fn search(
        &mut self,
        ops: &mut Ops<'_>,
        index: &mut Index<'_>,
        tag: u64,
        source: PeerId,
    ) -> Option<u32> {
        let mut passed = 0;
        let found = self.fresh.iter(ops).find(|&receive| {
            passed += 1;
            Filter::of(&ops[receive]).accepts(tag, source)
        });
        if passed > PATIENCE {
            while let Some(receive) = self.fresh.first().filter(|&head| Some(head) != found) {
                self.pass(ops, index, receive);
            }
        }
        found
    }

    fn pass(&mut self, ops: &mut Ops<'_>, index: &mut Index<'_>, receive: u32) {
        self.fresh.remove(ops, receive);
        self.passed.push(ops, receive);
        (self.age, self.unwanted) = (self.age + 1, None);
        ops[receive].address = self.age;
        let mask = Filter::of(&ops[receive]).mask();
        let classed = match self.classes.iter_mut().find(|class| class.0 == mask) {
            Some((_, count)) => {
                *count += 1;
                true
            }
            None => self.classes.push((mask, 1)).is_ok(),
        };
        if classed {
            ops[receive].stage = Stage::Indexed;
            index.posted.insert(ops, receive, key_of);
        } else {
            ops[receive].stage = Stage::Unclassed;
            index::join(ops, UNCLASSED, self.oldest_unclassed, receive);
            if self.oldest_unclassed == NONE {
                self.oldest_unclassed = receive;
            }
        }
    }

    #[inline(always)]
    pub(crate) fn remove(&mut self, ops: &mut Ops<'_>, index: &mut Index<'_>, receive: u32) {
        match ops[receive].stage {
            Stage::Fresh => self.fresh.remove(ops, receive),
            _ => self.remove_passed(ops, index, receive),
        }
        ops[receive].stage = Stage::Loose;
    }

    #[inline(never)]
    fn remove_passed(&mut self, ops: &mut Ops<'_>, index: &mut Index<'_>, receive: u32) {
        self.passed.remove(ops, receive);
        if ops[receive].stage == Stage::Unclassed {
            let next = index::part(ops, UNCLASSED, receive);
            if self.oldest_unclassed == receive {
                self.oldest_unclassed = next;
            }
            return;
        }
        index.posted.remove(ops, receive);
        let mask = Filter::of(&ops[receive]).mask();
        self.classes.retain_mut(|(class, count)| {
            *count -= u32::from(*class == mask);
            *count > 0
        });
    }

    /// Its two lists, the older first.
    pub(crate) fn lists(&self) -> [List; 2] {
        [self.passed, self.fresh]
    }
}
