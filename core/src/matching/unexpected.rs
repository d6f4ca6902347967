//! Messages that came before their receives.
//!
//! A message has no mask of its own, so passed-over messages are hashed under the masks of the
//! searches that ran long: two at a time, such as MPI's exact and any-source masks.

use super::filter::{Filter, Mask, PATIENCE};
use super::message::{Message, Place};
use crate::storage::{Freestack, List, Multimap};

type Lines<'s> = Freestack<'s, Message>;
/// One for each mask that an inbox may be hashed under.
pub(super) type Hashes<'s> = [Multimap<'s>; 2];

/// Long searches under a third mask before it takes another's place. Rehashing costs about as
/// much as this many, so alternating masks cannot make searches much slower than a plain list.
const SEARCHES_TO_EVICT: u8 = 16;

#[derive(Default)]
#[repr(C)]
pub(super) struct Unexpected {
    pub(super) fresh: List,
    passed: List,
    masks: [Option<Mask>; 2],
    last_used: u8,
    long_searches: u8,
}

fn hash(lines: &Lines<'_>, hash: &mut Multimap<'_>, mask: Mask, message: u32) {
    let Message { inbox, tag, source, .. } = lines[message];
    hash.insert(message, mask.key(inbox, tag, source));
}

/// The first message on `list` that `filter` accepts, and whether the search ran long.
#[inline]
fn scan(lines: &Lines<'_>, list: List, filter: &Filter) -> (Option<u32>, bool) {
    let mut seen = 0;
    let found = list.iter(lines).find(|&message| {
        seen += 1;
        filter.accepts(lines[message].tag, lines[message].source)
    });
    (found, seen > PATIENCE)
}

impl Unexpected {
    /// Whether a receive has nothing to search.
    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.fresh.are_both_empty(&self.passed)
    }

    /// Whether the head of `fresh` is the oldest message.
    #[inline(always)]
    pub(super) fn starts_fresh(&self) -> bool {
        self.passed.is_empty()
    }

    /// The oldest message that `filter` accepts. It stays queued.
    pub(super) fn find(
        &mut self,
        lines: &mut Lines<'_>,
        hashes: &mut Hashes<'_>,
        inbox: u16,
        filter: &Filter,
    ) -> Option<u32> {
        if self.passed.is_empty() {
            self.masks = [Some(filter.mask()), None];
        } else if let found @ Some(_) = self.find_passed(lines, hashes, inbox, filter) {
            return found;
        }
        let (found, ran_long) = scan(lines, self.fresh, filter);
        while ran_long
            && hashes[0].has_room()
            && let Some(message) = self.fresh.first().filter(|&head| Some(head) != found)
        {
            self.fresh.remove(lines, message);
            self.passed.push(lines, message);
            lines[message].place = Place::Passed;
            for (hashed, mask) in hashes.iter_mut().zip(self.masks) {
                mask.inspect(|&mask| hash(lines, hashed, mask, message));
            }
        }
        found
    }

    fn find_passed(
        &mut self,
        lines: &Lines<'_>,
        hashes: &mut Hashes<'_>,
        inbox: u16,
        filter: &Filter,
    ) -> Option<u32> {
        let mask = filter.mask();
        if let Some(set) = self.masks.iter().position(|&used| used == Some(mask)) {
            self.last_used = set as u8;
            return hashes[set].find(mask.key(inbox, filter.tag, filter.source), |message| {
                let message = &lines[message];
                message.inbox == inbox && filter.accepts(message.tag, message.source)
            });
        }
        let (found, ran_long) = scan(lines, self.passed, filter);
        self.long_searches += u8::from(ran_long);
        if ran_long && (self.masks[1].is_none() || self.long_searches >= SEARCHES_TO_EVICT) {
            let set = usize::from(self.masks[1].is_none() || self.last_used == 0);
            (self.masks[set], self.last_used, self.long_searches) = (Some(mask), set as u8, 0);
            for message in self.passed.iter(lines) {
                hashes[set].remove(message);
                hash(lines, &mut hashes[set], mask, message);
            }
        }
        found
    }

    /// Takes a message off its list, if it is on one.
    pub(super) fn remove(&mut self, lines: &mut Lines<'_>, hashes: &mut Hashes<'_>, message: u32) {
        match lines[message].place {
            Place::Fresh => self.fresh.remove(lines, message),
            Place::Passed => {
                self.passed.remove(lines, message);
                hashes.iter_mut().for_each(|hash| hash.remove(message));
            }
            Place::Claimed => {}
        }
    }

    /// Its two lists, the older first.
    pub(super) fn lists(&self) -> [List; 2] {
        [self.passed, self.fresh]
    }
}
