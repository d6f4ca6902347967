//! Posted receives.
//!
//! MPI sets ignore bits even on exact receives, so passed-over receives are hashed under each of
//! the few masks in use. Their age picks the oldest among the masks.

use super::filter::{Filter, Mask, PATIENCE};
use crate::handle::PeerId;
use crate::request::{Requests, Stage};
use crate::storage::{Arena, List, Multimap, Slots, room_for};

#[derive(Clone, Copy, Default)]
struct Passed {
    age: u64,
    inbox: u16,
    /// Its mask has a place in the hash. All others of an inbox share one key.
    is_classed: bool,
}

/// The passed-over receives of every inbox.
pub(super) struct Index<'s> {
    by_mask: Multimap<'s>,
    passed: Slots<'s, Passed>,
    age: u64,
}

impl<'s> Index<'s> {
    pub(super) const fn room(requests: u32) -> u64 {
        Multimap::room(requests) + room_for(requests, size_of::<Passed>())
    }

    pub(super) fn new(arena: &mut Arena<'s>, requests: u32) -> Self {
        Self { by_mask: Multimap::new(arena, requests), passed: arena.slots(requests), age: 0 }
    }
}

/// A message, as a search for its receive sees it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Label {
    pub(super) inbox: u16,
    pub(super) tag: u64,
    pub(super) source: PeerId,
}

#[derive(Default)]
#[repr(C)]
pub(super) struct Posted {
    pub(super) fresh: List,
    /// Every passed-over receive, oldest first.
    passed: List,
    /// The tag and source of the last message that none of them accepted.
    unwanted: Option<(u64, PeerId)>,
    /// The masks in the hash, with the number of receives under each.
    classes: heapless::Vec<(Mask, u32), 8>,
    unclassed: u32,
}

fn unclassed_key(inbox: u16) -> [u64; 2] {
    [inbox.into(), u64::MAX]
}

impl Posted {
    /// Whether the head of `fresh` is the oldest receive that could accept such a message.
    #[inline(always)]
    pub(super) fn starts_fresh(&self, tag: u64, source: PeerId) -> bool {
        self.passed.is_empty() || self.unwanted == Some((tag, source))
    }

    /// The oldest receive that accepts the message. It stays posted.
    pub(super) fn find(
        &mut self,
        requests: &mut Requests<'_>,
        index: &mut Index<'_>,
        label: &Label,
    ) -> Option<u32> {
        let &Label { inbox, tag, source } = label;
        if !self.starts_fresh(tag, source) {
            match self.find_passed(requests, index, label) {
                None => self.unwanted = Some((tag, source)),
                found => return found,
            }
        }
        let mut seen = 0;
        let found = self.fresh.iter(requests).find(|&receive| {
            seen += 1;
            Filter::of(&requests[receive]).accepts(tag, source)
        });
        while seen > PATIENCE
            && index.by_mask.has_room()
            && let Some(receive) = self.fresh.first().filter(|&head| Some(head) != found)
        {
            self.pass(requests, index, inbox, receive);
        }
        found
    }

    fn find_passed(
        &self,
        requests: &Requests<'_>,
        index: &Index<'_>,
        label: &Label,
    ) -> Option<u32> {
        let &Label { inbox, tag, source } = label;
        let keys = self.classes.iter().map(|(mask, _)| mask.key(inbox, tag, source));
        let (mut oldest, mut age) = (None, u64::MAX);
        for key in keys.chain((self.unclassed > 0).then(|| unclassed_key(inbox))) {
            let passed = |receive: u32| &index.passed[receive as usize];
            let found = index.by_mask.find(key, |receive| {
                passed(receive).age > age
                    || (passed(receive).inbox == inbox
                        && Filter::of(&requests[receive]).accepts(tag, source))
            });
            if let Some(receive) = found.filter(|&receive| passed(receive).age < age) {
                (oldest, age) = (Some(receive), passed(receive).age);
            }
        }
        oldest
    }

    fn pass(
        &mut self,
        requests: &mut Requests<'_>,
        index: &mut Index<'_>,
        inbox: u16,
        receive: u32,
    ) {
        self.fresh.remove(requests, receive);
        self.passed.push(requests, receive);
        requests[receive].stage = Stage::Passed;
        let filter = Filter::of(&requests[receive]);
        let mask = filter.mask();
        let is_classed = match self.classes.iter_mut().find(|class| class.0 == mask) {
            Some((_, count)) => {
                *count += 1;
                true
            }
            None => self.classes.push((mask, 1)).is_ok(),
        };
        self.unclassed += u32::from(!is_classed);
        (index.age, self.unwanted) = (index.age + 1, None);
        index.passed.grow_to(receive, Passed::default);
        index.passed[receive as usize] = Passed { age: index.age, inbox, is_classed };
        let key = if is_classed {
            mask.key(inbox, filter.tag, filter.source)
        } else {
            unclassed_key(inbox)
        };
        index.by_mask.insert(receive, key);
    }

    /// Takes a posted receive off its list.
    #[inline(always)]
    pub(super) fn remove(
        &mut self,
        requests: &mut Requests<'_>,
        index: &mut Index<'_>,
        receive: u32,
    ) {
        match core::mem::replace(&mut requests[receive].stage, Stage::Loose) {
            Stage::Fresh => self.fresh.remove(requests, receive),
            _ => self.remove_passed(requests, index, receive),
        }
    }

    fn remove_passed(&mut self, requests: &mut Requests<'_>, index: &mut Index<'_>, receive: u32) {
        self.passed.remove(requests, receive);
        index.by_mask.remove(receive);
        if !index.passed[receive as usize].is_classed {
            return self.unclassed -= 1;
        }
        let mask = Filter::of(&requests[receive]).mask();
        self.classes.retain_mut(|(class, count)| {
            *count -= u32::from(*class == mask);
            *count > 0
        });
    }

    /// Its two lists, the older first.
    pub(super) fn lists(&self) -> [List; 2] {
        [self.passed, self.fresh]
    }
}
