//! What a receive accepts, and the keys under which that is hashed.

use crate::handle::PeerId;
use crate::request::Request;

/// How many entries a search passes over before it hashes them.
pub(super) const PATIENCE: usize = 4;

/// Which parts of a message a receive compares.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Mask {
    ignore: u64,
    is_directed: bool,
}

impl Mask {
    #[inline(always)]
    pub(super) fn key(self, inbox: u16, tag: u64, source: PeerId) -> [u64; 2] {
        let source = if self.is_directed { source } else { PeerId::ANY };
        [
            source.to_bits() ^ self.ignore.rotate_left(17) ^ u64::from(inbox) << 48,
            tag & !self.ignore,
        ]
    }
}

/// What a receive is looking for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Filter {
    pub(crate) tag: u64,
    pub(crate) ignore: u64,
    pub(crate) source: PeerId,
}

impl Filter {
    #[inline(always)]
    pub(crate) fn of(receive: &Request) -> Self {
        Self { tag: receive.tag, ignore: receive.data, source: receive.peer }
    }

    #[inline(always)]
    pub(crate) fn accepts(&self, tag: u64, source: PeerId) -> bool {
        (self.tag == tag || (self.tag ^ tag) & !self.ignore == 0)
            && (self.source == source || self.source == PeerId::ANY)
    }

    #[inline(always)]
    pub(super) fn mask(&self) -> Mask {
        Mask { ignore: self.ignore, is_directed: self.source != PeerId::ANY }
    }
}
