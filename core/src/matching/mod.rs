//! Matching receives with messages: the oldest receive that fits takes the oldest message.
//!
//! Both queues are lists in order of age, so the usual case, where the head fits, costs one
//! comparison. Entries that a search has to pass over move into a hash, and are never passed
//! over again; everything in the hash is older than everything still on the list.

mod index;
mod posted;
#[cfg(test)]
mod tests;
mod unexpected;

pub(crate) use index::Index;
pub(crate) use posted::Posted;
pub(crate) use unexpected::Unexpected;

use crate::handle::PeerId;
use crate::op::Op;

/// How many entries a search passes over before it indexes them.
const PATIENCE: usize = 4;

/// Which parts of a message a receive compares.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Mask {
    ignore: u64,
    directed: bool,
}

impl Mask {
    #[inline(always)]
    fn key(self, inbox: u16, tag: u64, source: PeerId) -> index::Key {
        let source = if self.directed { source } else { PeerId::ANY };
        index::Key { inbox, ignore: self.ignore, tag: tag & !self.ignore, source }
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
    pub(crate) fn of(receive: &Op) -> Self {
        Self { tag: receive.tag, ignore: receive.data, source: receive.peer }
    }

    #[inline(always)]
    pub(crate) fn accepts(&self, tag: u64, source: PeerId) -> bool {
        (self.tag ^ tag) & !self.ignore == 0
            && (self.source == source || self.source == PeerId::ANY)
    }

    #[inline(always)]
    fn mask(&self) -> Mask {
        Mask { ignore: self.ignore, directed: self.source != PeerId::ANY }
    }
}

/// The queues of one kind of message: untagged or tagged.
#[derive(Default)]
pub(crate) struct Inbox {
    pub(crate) posted: Posted,
    pub(crate) unexpected: Unexpected,
}

pub(crate) struct ReceiveQueue {
    /// Untagged, then tagged.
    pub(crate) inboxes: [Inbox; 2],
    pub(crate) users: u32,
    /// It was made for one endpoint, and goes with it.
    pub(crate) private: bool,
}

impl ReceiveQueue {
    pub(crate) fn new(private: bool) -> Self {
        Self { inboxes: Default::default(), users: 0, private }
    }
}
