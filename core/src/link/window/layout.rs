//! Where things are in a window. Both sides work this out from its size alone, so no offset is
//! ever read from it. Each 64-byte line is written by one side only.

use crate::address::{ADDRESS_BYTES, Address, Life};
use crate::error::Loss;
use crate::link::handshake::GREETING_BYTES;
use crate::link::ring::Window;
use crate::memory::Span;

/// The most links that one window carries.
pub const MAX_LANES: usize = 8;
/// The most endpoints that a card offers through its window.
pub(super) const MAX_PORTS: usize = 4;
/// The smallest window. It has one lane, and each further lane takes as much again.
pub const MIN_WINDOW_BYTES: usize = 8 << 10;

const LINE: usize = 64;

// The card's header.
pub(super) const MAGIC: usize = 0;
pub(super) const SIZE: usize = 4;
/// Random, never zero, and different after every reset.
pub(super) const BOOT: usize = 8;
pub(super) const CARD_PULSE: usize = 12;
/// For each port, a line with its exact address and a line with its well-known address.
const DIRECTORY: usize = LINE;
const HEADER_BYTES: usize = DIRECTORY + MAX_PORTS * 2 * LINE;

/// The format and its version.
pub(super) const THIS_FORMAT: u32 = u32::from_le_bytes(*b"SVW1");

// A lane, as its host writes it.
/// The number of the host's call, or zero once it has hung up.
pub(super) const CALL: usize = 0;
pub(super) const HOST_PULSE: usize = 4;
pub(super) const WANTED: usize = 8;
pub(super) const HELLO: usize = WANTED + ADDRESS_BYTES;

// A lane, as the card writes it.
/// The call that the verdict is about.
pub(super) const ANSWER: usize = (HELLO + GREETING_BYTES).next_multiple_of(LINE);
/// Zero while the call is welcome, or else why it is over.
pub(super) const VERDICT: usize = ANSWER + 4;
pub(super) const WELCOME: usize = ANSWER + LINE;
const RINGS: usize = (WELCOME + GREETING_BYTES).next_multiple_of(LINE);

const VERDICTS: [Loss; 5] =
    [Loss::HungUp, Loss::Refused, Loss::Version, Loss::TooManyPeers, Loss::Nonsense];

pub(super) fn verdict_for(loss: Loss) -> u32 {
    1 + VERDICTS.iter().position(|&known| known == loss).unwrap_or(0) as u32
}

pub(super) fn loss_for(verdict: u32) -> Option<Loss> {
    Some(VERDICTS.get(verdict.checked_sub(1)? as usize).copied().unwrap_or(Loss::Nonsense))
}

/// An address as the window shows it: with no token.
pub(super) fn public(address: &Address) -> [u8; ADDRESS_BYTES] {
    *address.life().map_or(*address, |life| Life::new(life.id, [0; 16]).into()).as_bytes()
}

/// Where a port's exact address is listed, and its well-known address.
pub(super) fn listings(port: usize) -> [usize; 2] {
    [0, 1].map(|nth| DIRECTORY + (2 * port + nth) * LINE)
}

pub(super) fn lanes_in(size: usize) -> usize {
    (size / MIN_WINDOW_BYTES).min(MAX_LANES)
}

/// A run of lines in a window.
#[derive(Clone, Copy, Debug)]
pub(super) struct Part<W> {
    whole: W,
    start: usize,
    len: usize,
}

impl<W: Window + Copy> Part<W> {
    pub(super) fn header(whole: W) -> Self {
        Self { whole, start: 0, len: HEADER_BYTES }
    }

    pub(super) fn lane(whole: W, lane: usize) -> Self {
        let len = (whole.size() - HEADER_BYTES) / lanes_in(whole.size()) / LINE * LINE;
        Self { whole, start: HEADER_BYTES + lane * len, len }
    }

    /// A lane's ring to the card, and its ring to the host.
    pub(super) fn rings(&self) -> [Self; 2] {
        let len = (self.len - RINGS) / 2 / LINE * LINE;
        [0, 1].map(|nth| Self { whole: self.whole, start: self.start + RINGS + nth * len, len })
    }

    pub(super) fn get<const N: usize>(&self, at: usize) -> [u8; N] {
        let mut bytes = [0; N];
        self.invalidate(at, N);
        self.span(at, N).read(&mut bytes);
        bytes
    }

    pub(super) fn put(&self, at: usize, bytes: &[u8]) {
        self.span(at, bytes.len()).write(bytes);
        self.clean(at, bytes.len());
    }

    pub(super) fn zero(&self) {
        (0..self.len).step_by(LINE).for_each(|at| self.put(at, &[0; LINE]));
    }
}

impl<W: Window> Window for Part<W> {
    fn size(&self) -> usize {
        self.len
    }

    fn load(&self, at: usize) -> u32 {
        self.whole.load(self.start + at)
    }

    fn store(&self, at: usize, word: u32) {
        self.whole.store(self.start + at, word);
    }

    fn span(&self, at: usize, len: usize) -> Span {
        self.whole.span(self.start + at, len)
    }

    fn fence(&self) {
        self.whole.fence();
    }

    fn clean(&self, at: usize, len: usize) {
        self.whole.clean(self.start + at, len);
    }

    fn invalidate(&self, at: usize, len: usize) {
        self.whole.invalidate(self.start + at, len);
    }
}
