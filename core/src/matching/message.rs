//! The records of unexpected messages, and the payloads that are kept with them.
//!
//! A record is one cache line, which holds a tiny message whole. Each holds one envelope of credit
//! and, unless its payload is at the sender, the chunks for its whole length.

use crate::buffers::clamp;
use crate::credit::{CHUNK_BYTES, STASH_BYTES, chunks_for};
use crate::error::Error;
use crate::handle::PeerId;
use crate::memory::{Span, with_span};
use crate::storage::{Arena, Blocks, Freestack, List};
use crate::transport::Loan;
use crate::work::Flags;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    /// Searches meet it in order.
    Fresh,
    /// Searches have passed it over, and now find it through a hash.
    Passed,
    /// A peek has set it aside.
    Claimed,
}

#[derive(Clone, Copy)]
enum Content {
    /// Whole, and its sender waits for nothing.
    Tiny { bytes: [u8; STASH_BYTES], len: u8 },
    /// The index of its [`Rest`].
    Other([u8; 4]),
}

/// Beside a message's flags: it is in the catalog.
const CATALOGED: u8 = 1 << 7;

// Packed, so that it fills the line behind a slot's three words.
#[derive(Clone, Copy)]
#[repr(C, packed(4))]
pub(crate) struct Message {
    /// `NONE` once its link has ended, which makes it an orphan.
    pub(crate) link: u32,
    pub(crate) tag: u64,
    pub(crate) data: u64,
    pub(crate) source: PeerId,
    content: Content,
    bits: u8,
    pub(crate) place: Place,
    pub(crate) inbox: u16,
    pub(crate) endpoint: u16,
}

const _: () = assert!(Freestack::<Message>::SLOT_BYTES <= 64);

impl Message {
    /// A message with no bytes and no place yet.
    #[inline(always)]
    pub(crate) fn new(flags: Flags) -> Self {
        let content = Content::Tiny { bytes: [0; STASH_BYTES], len: 0 };
        let (bits, place, source) = (flags.bits() as u8, Place::Fresh, PeerId::ANY);
        Self { link: 0, tag: 0, data: 0, source, content, bits, place, inbox: 0, endpoint: 0 }
    }

    #[inline(always)]
    pub(crate) fn flags(&self) -> Flags {
        Flags::from_bits_retain((self.bits & !CATALOGED).into())
    }

    #[inline(always)]
    pub(super) fn is_cataloged(&self) -> bool {
        self.bits & CATALOGED != 0
    }

    pub(super) fn mark_cataloged(&mut self) {
        self.bits |= CATALOGED;
    }

    /// The bytes of a tiny message.
    #[inline(always)]
    pub(crate) fn tiny(&self) -> Option<&[u8]> {
        match &self.content {
            Content::Tiny { bytes, len } => bytes.get(..usize::from(*len)),
            Content::Other(_) => None,
        }
    }
}

/// Where a message's payload is.
#[derive(Clone, Copy)]
pub(crate) enum Stored {
    Stash([u8; STASH_BYTES]),
    Chunks(List),
    AtSender(Option<Loan>),
}

/// What a message has beside its line.
#[derive(Clone, Copy)]
pub(crate) struct Rest {
    pub(crate) total: u64,
    /// The bytes that have come.
    pub(crate) done: u64,
    /// The request of its sender, while that waits for an answer.
    pub(crate) sender: Option<u32>,
    /// Why a claimed message can no longer be had.
    pub(crate) status: Result<(), Error>,
    pub(crate) stored: Stored,
}

impl Rest {
    pub(crate) fn is_whole(&self) -> bool {
        !matches!(self.stored, Stored::AtSender(_)) && self.done == self.total
    }

    /// The chunks of credit that it holds.
    pub(crate) fn chunks(&self) -> u32 {
        if let Stored::Chunks(_) = self.stored { chunks_for(self.total) } else { 0 }
    }
}

pub(crate) struct Messages<'s> {
    pub(super) lines: Freestack<'s, Message>,
    rests: Freestack<'s, Rest>,
    /// How many of those are in use.
    longs: u32,
    chunks: Blocks<'s>,
}

impl<'s> Messages<'s> {
    pub(super) const fn room(messages: u32, chunks: u32) -> u64 {
        Freestack::<Message>::room(messages)
            + Freestack::<Rest>::room(messages)
            + Blocks::room(chunks, CHUNK_BYTES)
    }

    pub(super) fn new(arena: &mut Arena<'s>, messages: u32, chunks: u32) -> Self {
        let (lines, rests) = (Freestack::new(arena, messages), Freestack::new(arena, messages));
        Self { lines, rests, longs: 0, chunks: Blocks::new(arena, chunks, CHUNK_BYTES) }
    }

    pub(crate) fn lines(&self) -> &Freestack<'s, Message> {
        &self.lines
    }

    /// Whether any message is more than its line.
    pub(crate) fn has_long(&self) -> bool {
        self.longs > 0
    }

    pub(crate) fn chunks_used(&self) -> u32 {
        self.chunks.used()
    }

    /// Adds a message whose `bytes` fit its line, at the end of `list`.
    #[inline(always)]
    pub(super) fn push_tiny(
        &mut self,
        list: &mut List,
        mut message: Message,
        from: Span,
    ) -> Option<u32> {
        let mut bytes = [0; STASH_BYTES];
        let len = from.read(&mut bytes) as u8;
        message.content = Content::Tiny { bytes, len };
        Some(list.push_new(&mut self.lines, message)?.index())
    }

    pub(super) fn push(
        &mut self,
        list: &mut List,
        mut message: Message,
        rest: Rest,
    ) -> Option<u32> {
        let rest = (!self.lines.is_full()).then(|| self.rests.insert(rest))??;
        self.longs += 1;
        message.content = Content::Other(rest.to_ne_bytes());
        Some(list.push_new(&mut self.lines, message)?.index())
    }

    pub(crate) fn rest(&self, message: u32) -> Rest {
        match self.lines[message].content {
            Content::Tiny { bytes, len } => {
                let (total, stored) = (len.into(), Stored::Stash(bytes));
                Rest { total, done: total, sender: None, status: Ok(()), stored }
            }
            Content::Other(rest) => self.rests[u32::from_ne_bytes(rest)],
        }
    }

    /// The rest of a message that is not tiny.
    pub(crate) fn rest_mut(&mut self, message: u32) -> Option<&mut Rest> {
        let Content::Other(rest) = self.lines[message].content else { return None };
        Some(&mut self.rests[u32::from_ne_bytes(rest)])
    }

    /// Appends bytes to a message's payload. `None` if no chunk was left.
    pub(crate) fn store(&mut self, message: u32, mut bytes: Span) -> Option<()> {
        let Content::Other(rest) = self.lines[message].content else { return None };
        let Rest { done, stored, .. } = &mut self.rests[u32::from_ne_bytes(rest)];
        match stored {
            Stored::Stash(stash) => *done = bytes.read(stash) as u64,
            Stored::Chunks(list) => {
                while !bytes.is_empty() {
                    let used = *done as usize % CHUNK_BYTES;
                    if used == 0 {
                        let chunk = self.chunks.take()?;
                        list.push(&mut self.chunks.slots, chunk);
                    }
                    let copied = self.chunks.span(list.last()).skip(used).copy_from(bytes);
                    (bytes, *done) = (bytes.skip(copied), *done + copied as u64);
                }
            }
            Stored::AtSender(_) => return None,
        }
        Some(())
    }

    /// Frees a message that is on no list. `take` sees each run of its bytes, with its offset.
    pub(super) fn release(&mut self, message: u32, take: &mut dyn FnMut(u64, Span)) -> Rest {
        let rest = self.rest(message);
        match rest.stored {
            Stored::Stash(bytes) => with_span(&bytes, |span| take(0, span.take(clamp(rest.done)))),
            Stored::Chunks(mut list) => {
                let mut at = 0;
                while let Some(chunk) = list.pop(&self.chunks.slots) {
                    take(at, self.chunks.span(chunk).take(clamp(rest.done - at)));
                    self.chunks.release(chunk);
                    at += CHUNK_BYTES as u64;
                }
            }
            Stored::AtSender(_) => {}
        }
        if let Content::Other(rest) = self.lines[message].content {
            self.rests.release(u32::from_ne_bytes(rest));
            self.longs -= 1;
        }
        self.lines.release(message);
        rest
    }
}
