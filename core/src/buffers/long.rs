//! Long lists: buffers and ranges by the thousand, or blocks at a stride.
//!
//! Posting copies a list here. It is then read in order, so each step costs the same however long
//! the list is.

use core::cell::Cell;

use super::chain::{Chains, Cursor};
use super::plan::Plan;
use crate::error::{Error, Limit};
use crate::key::{Key, Range};
use crate::limits::MAX_PIECES;
use crate::memory::Span;
use crate::storage::{Arena, Freestack, Multimap};
use crate::work::Stride;

/// A list as it is posted.
#[derive(Clone, Copy)]
pub(crate) struct Pieces<'a> {
    pub(crate) spans: &'a [Span],
    pub(crate) ranges: &'a [Range],
    /// Those of the one span, and of the one range.
    pub(crate) strides: [Stride; 2],
    pub(crate) writes: bool,
}

enum Local {
    /// The buffers; and the one that was found last, with its offset.
    Listed(Cursor, Cell<(Cursor, u64)>),
    Strided(Span, Stride),
}

struct List {
    local: Local,
    len: u64,
    plan: Plan,
}

pub(super) struct LongLists<'s> {
    lists: Freestack<'s, List>,
    spans: Chains<'s, Span>,
    ranges: Chains<'s, Range>,
    /// Empty between two posts.
    seen: Multimap<'s>,
    longest: usize,
}

/// `spans` without the empty ones, and with neighbours joined.
pub(super) fn merged(spans: &[Span]) -> impl Iterator<Item = Span> {
    let mut spans = spans.iter().copied().filter(|span| !span.is_empty()).peekable();
    core::iter::from_fn(move || {
        let mut run = spans.next()?;
        while let Some(longer) = spans.peek().and_then(|&next| run.joined(next)) {
            (run, _) = (longer, spans.next());
        }
        Some(run)
    })
}

impl<'s> LongLists<'s> {
    const fn longest(pieces: u32) -> u32 {
        if pieces < MAX_PIECES as u32 { pieces } else { MAX_PIECES as u32 }
    }

    pub(super) const fn room(lists: u32, pieces: u32) -> u64 {
        Freestack::<List>::room(lists)
            + Chains::<Span>::room(pieces)
            + Chains::<Range>::room(pieces)
            + Multimap::room(Self::longest(pieces))
    }

    pub(super) fn new(arena: &mut Arena<'s>, lists: u32, pieces: u32) -> Self {
        Self {
            lists: Freestack::new(arena, lists),
            spans: Chains::new(arena, pieces),
            ranges: Chains::new(arena, pieces),
            seen: Multimap::new(arena, Self::longest(pieces)),
            longest: Self::longest(pieces) as usize,
        }
    }

    pub(super) fn used(&self) -> u32 {
        self.lists.count()
    }

    pub(super) fn store(&mut self, pieces: &Pieces<'_>) -> Result<u32, Error> {
        let &Pieces { spans, ranges, strides: [local, remote], writes } = pieces;
        if merged(spans).count().max(ranges.len()) > self.longest {
            return Err(Error::Exceeds(Limit::Pieces));
        }
        if self.lists.is_full() {
            return Err(Error::TryAgain(Limit::Lists));
        }
        let (marks, keys) = self.store_later_keys(if writes { ranges } else { &[] });
        let chains = [marks, self.ranges.store(ranges.iter().copied())];
        let listed = self.spans.store(merged(if local.is_none() { spans } else { &[] }));
        let ([Some(marks), Some(all)], Some(first)) = (chains, listed) else {
            chains.into_iter().flatten().for_each(|chain| self.ranges.release(chain));
            listed.into_iter().for_each(|chain| self.spans.release(chain));
            let could_fit = self.ranges.could_hold(&[ranges.len(), keys]);
            return Err(if could_fit { Error::TryAgain } else { Error::Exceeds }(Limit::Pieces));
        };
        let (local, len) = match spans {
            &[span] if !local.is_none() => {
                (Local::Strided(span, local), local.bytes_in(span.len() as u64))
            }
            _ => {
                let len = spans.iter().map(|span| span.len() as u64).sum();
                (Local::Listed(first, Cell::new((first, 0))), len)
            }
        };
        let list = List { local, len, plan: Plan::new(all, marks, remote) };
        Ok(self.lists.insert(list).unwrap_or_else(|| unreachable!("there was room")))
    }

    /// Keeps the first range of each key but the first, and says how many there are.
    fn store_later_keys(&mut self, ranges: &[Range]) -> (Option<Cursor>, usize) {
        let (seen, first) = (&mut self.seen, ranges.first().map(|range| range.key));
        let changes = || {
            let is_change = move |&nth: &usize| {
                ranges[nth].key != ranges[nth - 1].key && Some(ranges[nth].key) != first
            };
            (1..ranges.len()).filter(is_change).map(|nth| (nth as u32, ranges[nth]))
        };
        let find = |seen: &Multimap<'_>, key: Key| {
            seen.find([key.0, 0], |nth| ranges[nth as usize].key == key)
        };
        let mut count = 0;
        for (nth, range) in changes() {
            if find(seen, range.key).is_none() {
                seen.insert(nth, [range.key.0, 0]);
                count += 1;
            }
        }
        let firsts = changes().filter(|&(nth, range)| find(seen, range.key) == Some(nth));
        let chain = self.ranges.store(firsts.map(|(_, range)| range));
        changes().for_each(|(nth, _)| seen.remove(nth));
        (chain, count)
    }

    #[cold]
    pub(super) fn release(&mut self, list: u32) {
        let List { local, plan, .. } = &self.lists[list];
        if let Local::Listed(first, _) = *local {
            self.spans.release(first);
        }
        plan.chains().into_iter().for_each(|chain| self.ranges.release(chain));
        self.lists.release(list);
    }

    pub(super) fn len(&self, list: u32) -> u64 {
        self.lists[list].len
    }

    /// The bytes from `offset` to the end of the buffer or block that holds it.
    pub(super) fn piece(&self, list: u32, offset: u64) -> Span {
        let (first, last) = match &self.lists[list] {
            List { len, .. } if offset >= *len => return Span::EMPTY,
            List { local: Local::Strided(span, stride), len, .. } => {
                let (start, len) = stride.run_at(offset, *len);
                return span.skip(start as usize).take(len as usize);
            }
            List { local: Local::Listed(first, last), .. } => (*first, last),
        };
        let (mut cursor, mut start) =
            Some(last.get()).filter(|it| it.1 <= offset).unwrap_or((first, 0));
        while let Some((span, after)) = self.spans.get(cursor) {
            if offset - start < span.len() as u64 {
                last.set((cursor, start));
                return span.skip((offset - start) as usize);
            }
            (cursor, start) = (after, start + span.len() as u64);
        }
        Span::EMPTY
    }

    pub(super) fn plan(&mut self, list: u32) -> (&mut Plan, &Chains<'s, Range>) {
        (&mut self.lists[list].plan, &self.ranges)
    }
}
