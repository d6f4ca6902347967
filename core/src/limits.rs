//! The capacities of a domain.

use crate::credit::{CHUNK_BYTES, Credit, FIRST_CREDIT, Pool};
use crate::hint::BULK;

/// The most buffers in a region, and the most remote ranges in an atomic, which takes three times
/// as many buffers. In firmware it bounds every other list too.
pub const MAX_BUFFERS: usize = 8;
/// The most buffers, and the most remote ranges, in one message, read or write.
pub const MAX_PIECES: usize = if BULK { 1_000_000 } else { MAX_BUFFERS };

/// How much a domain can hold. Start from a constant and change fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// Sends, accesses and counter operations, from posting until their completion is read.
    pub sends: u32,
    /// Receives, from posting until their completion is read.
    pub receives: u32,
    /// Unexpected messages held in the pool that all peers share.
    pub unexpected: u32,
    /// Bytes of unexpected messages in that pool. At most [`Self::MAX_UNEXPECTED_BYTES`].
    pub unexpected_bytes: u64,
    /// Peers' accesses being served, in that pool.
    pub accesses: u32,
    /// Unexpected messages reserved for each connection, beside the pool. At least one.
    pub share_unexpected: u32,
    /// Bytes of them reserved for each connection.
    pub share_bytes: u32,
    /// Accesses reserved for each connection. At least one.
    pub share_accesses: u32,
    /// Entries of all address tables together.
    pub peers: u32,
    /// Connections, on all transports together.
    pub connections: u32,
    /// Endpoints, address tables and receive queues, each; twice as many completion queues.
    /// At most 16,384.
    pub objects: u32,
    /// Counters.
    pub counters: u32,
    /// Memory regions.
    pub regions: u32,
    /// Queued triggers.
    pub triggers: u32,
    /// Operations with a deadline.
    pub deadlines: u32,
    /// Operations and regions with more than one buffer or range.
    pub lists: u32,
    /// Buffers, and remote ranges, of all the lists that are longer than [`MAX_BUFFERS`]. Firmware
    /// has no such lists.
    pub pieces: u32,
    /// Injects that wait, copied aside.
    pub injects: u32,
    /// The longest inject.
    pub inject_bytes: u32,
}

impl Limits {
    /// 512 GiB. The pool's chunks, with every connection's share, are numbered in 32 bits.
    pub const MAX_UNEXPECTED_BYTES: u64 = (CHUNK_BYTES as u64) << 31;

    /// The defaults on a host: about 1.5 GiB of address space, touched only as it is used.
    pub const HOST: Self = Self {
        sends: 1 << 20,
        receives: 1 << 20,
        unexpected: 1 << 20,
        unexpected_bytes: 64 << 20,
        accesses: 1 << 15,
        share_unexpected: 16,
        share_bytes: 4096,
        share_accesses: 4,
        peers: 1 << 17,
        connections: 8192,
        objects: 1024,
        counters: 1 << 16,
        regions: 1 << 16,
        triggers: 1 << 16,
        deadlines: 1 << 20,
        lists: 1 << 16,
        pieces: 1 << 21,
        injects: 4096,
        inject_bytes: 4096,
    };

    /// A microcontroller with 4 peers and 32 operations.
    pub const TINY: Self = Self {
        sends: 16,
        receives: 16,
        unexpected: 4,
        unexpected_bytes: 1024,
        accesses: 0,
        share_unexpected: 2,
        share_bytes: 256,
        share_accesses: 1,
        peers: 4,
        connections: 4,
        objects: 1,
        counters: 4,
        regions: 4,
        triggers: 8,
        deadlines: 8,
        lists: 4,
        pieces: 0,
        injects: 4,
        inject_bytes: 64,
    };

    /// These limits, with each share raised to the credit that an
    /// [early](crate::transport::LinkTraits::early) link starts with. A domain with less refuses
    /// such links.
    pub fn for_early_links(mut self) -> Self {
        let [envelopes, chunks, replies] = FIRST_CREDIT;
        self.share_unexpected = self.share_unexpected.max(envelopes);
        self.share_bytes = self.share_bytes.max(chunks * CHUNK_BYTES as u32);
        self.share_accesses = self.share_accesses.max(replies);
        self
    }

    /// One more than the highest [`OpId::index`](crate::OpId::index).
    pub const fn ops(&self) -> u32 {
        self.sends.saturating_add(self.receives).saturating_add(self.answers())
    }

    pub(crate) const fn objects(&self) -> u32 {
        if self.objects < 1 << 14 { self.objects } else { 1 << 14 }
    }

    /// Everything that peers can have outstanding. Each needs a slot and may need an answer.
    pub(crate) const fn answers(&self) -> u32 {
        self.total(Credit::Envelopes).saturating_add(self.total(Credit::Replies))
    }

    pub(crate) const fn pool(&self, credit: Credit) -> Pool {
        const fn one_or(share: u32) -> u32 {
            if share == 0 { 1 } else { share }
        }
        const CHUNK: u32 = CHUNK_BYTES as u32;
        match credit {
            // A sender can go on without chunks, but not without envelopes. So windows, which a
            // stopped peer keeps, get less of those.
            Credit::Envelopes => {
                Pool::new(one_or(self.share_unexpected), self.unexpected, 512, 1, self.connections)
            }
            Credit::Chunks => {
                const MOST: u64 = Limits::MAX_UNEXPECTED_BYTES;
                let bytes = if self.unexpected_bytes < MOST { self.unexpected_bytes } else { MOST };
                Pool::new(
                    self.share_bytes / CHUNK,
                    (bytes / CHUNK as u64) as u32,
                    4096,
                    3,
                    self.connections,
                )
            }
            Credit::Replies => {
                Pool::new(one_or(self.share_accesses), self.accesses, 256, 3, self.connections)
            }
        }
    }

    pub(crate) const fn total(&self, credit: Credit) -> u32 {
        self.pool(credit).total()
    }
}
