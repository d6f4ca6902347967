//! The domain: it owns every pool, and connects the parts of the engine.
//!
//! A message goes one way through these files: `post`, `outbound`, the transport, `inbound`,
//! `receive` or `target`, `transfer`, `finish`. `quick` is the same road, paved, for small plain
//! messages. Nothing here recurses: work that one step causes goes on a list for `progress`.

mod cancel;
mod finish;
mod flow;
mod inbound;
mod inspect;
mod links;
mod objects;
mod outbound;
mod peers;
mod pending;
mod post;
mod progress;
mod quick;
mod receive;
mod regions;
mod strays;
mod target;
mod transfer;
mod triggers;
mod unexpected;

use core::mem::MaybeUninit;

pub use inspect::Usage;
pub use peers::PeerLost;
pub use pending::{Awaited, Pending};
pub use progress::Progress;
pub use unexpected::{Peek, Peeked};

use crate::atomic::ATOMIC_BYTES;
use crate::buffers::Lists;
use crate::completion::CompletionQueue;
use crate::connection::{Answer, Connection};
use crate::counter::Counter;
use crate::credit::{CHUNK_BYTES, Credit, Pool};
use crate::endpoint::Endpoint;
use crate::error::{Error, Limit};
use crate::limits::Limits;
use crate::link::handshake::keyed_hash;
use crate::matching::{Inbox, Index, ReceiveQueue};
use crate::notice::Reporter;
use crate::op::Ops;
use crate::peer::Peers;
use crate::region::Regions;
use crate::storage::{Arena, Blocks, Freestack, Heap, List, Node};

/// The engine, and the unit of threading: one `&mut`, no lock inside.
///
/// Every call that takes a transport must be given the same one.
// In this order, the pools that are used most are within reach of short instructions.
#[cfg_attr(target_os = "none", repr(C))]
pub struct Domain<'s> {
    ops: Ops<'s>,
    /// How many more operations each `Payer` may have. Only the caller's two are counted.
    room: [u32; 4],
    endpoints: Freestack<'s, Endpoint>,
    queues: Freestack<'s, CompletionQueue>,
    inboxes: Inboxes<'s>,
    connections: Freestack<'s, Connection>,
    peers: Peers<'s>,
    /// Connections with something to send.
    scheduled: List,
    /// Triggered operations that are about to start.
    due: List,
    retired: List,
    /// A pool that some peer is starved of has credit to spare again.
    can_feed: bool,
    /// By `Credit`: whether some peer is starved of it.
    starving: [bool; 3],
    pools: [Pool; 3],
    index: Index<'s>,
    /// The number of endpoints bound to each.
    tables: Freestack<'s, u32>,
    answers: Freestack<'s, Answer>,
    lists: Lists<'s>,
    /// Unexpected payloads.
    chunks: Blocks<'s>,
    /// Injects that wait.
    asides: Blocks<'s>,
    /// Values that peers' atomics fetched, until they are sent.
    fetched: Blocks<'s>,
    counters: Freestack<'s, Counter>,
    triggers: Freestack<'s, Node>,
    timers: Freestack<'s, Node>,
    deadlines: Heap,
    /// Orders equal thresholds and equal deadlines.
    insertions: u64,
    regions: Regions<'s>,
    limits: Limits,
    reporter: Option<Reporter>,
}

struct Inboxes<'s>(Freestack<'s, ReceiveQueue>);

impl Inboxes<'_> {
    /// The queues that an operation's `inbox` field names.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn at(&mut self, inbox: u16) -> &mut Inbox {
        &mut self.0[u32::from(inbox >> 1)].inboxes[usize::from(inbox & 1)]
    }
}

impl<'s> Domain<'s> {
    /// A domain in `storage`, which must hold [`Limits::storage_bytes`]. `seed` must be random:
    /// memory keys are derived from it.
    pub fn new(
        storage: &'s mut [MaybeUninit<u8>],
        limits: &Limits,
        seed: [u8; 16],
    ) -> Result<Self, Error> {
        let random = u128::from_le_bytes(keyed_hash(&seed, &[b"salt"]));
        let arena = &mut Arena { rest: storage, first_generation: (random >> 64) as u32 };
        Self::carve(arena, limits, seed, random as u64).ok_or(Error::Exceeds(Limit::Storage))
    }

    fn carve(arena: &mut Arena<'s>, limits: &Limits, seed: [u8; 16], salt: u64) -> Option<Self> {
        let objects = limits.objects();
        Some(Self {
            ops: Freestack::new(arena, limits.ops())?,
            room: [limits.sends, limits.receives, 0, 0],
            endpoints: Freestack::new(arena, objects)?,
            queues: Freestack::new(arena, 2 * objects)?,
            inboxes: Inboxes(Freestack::new(arena, objects)?),
            connections: Freestack::new(arena, limits.connections)?,
            peers: Peers::new(arena, limits.peers)?,
            scheduled: List::EMPTY,
            due: List::EMPTY,
            retired: List::EMPTY,
            can_feed: false,
            starving: [false; 3],
            pools: Credit::ALL.map(|credit| limits.pool(credit)),
            index: Index::new(arena, limits.receives, limits.total(Credit::Envelopes), salt)?,
            tables: Freestack::new(arena, objects)?,
            answers: Freestack::new(arena, limits.answers())?,
            lists: Lists(Freestack::new(arena, limits.lists)?),
            chunks: Blocks::new(arena, limits.total(Credit::Chunks), CHUNK_BYTES)?,
            asides: Blocks::new(arena, limits.injects, limits.inject_bytes as usize)?,
            fetched: Blocks::new(arena, limits.connections, ATOMIC_BYTES)?,
            counters: Freestack::new(arena, limits.counters)?,
            triggers: Freestack::new(arena, limits.triggers)?,
            timers: Freestack::new(arena, limits.deadlines)?,
            deadlines: Heap::EMPTY,
            insertions: 0,
            regions: Regions::new(arena, limits.regions, seed, salt)?,
            limits: *limits,
            reporter: None,
        })
    }

    /// Has `reporter` hear of failed work, refused peers and dropped messages.
    pub fn set_reporter(&mut self, reporter: Reporter) {
        self.reporter = Some(reporter);
    }

    /// The limits that it was made with.
    pub fn limits(&self) -> &Limits {
        &self.limits
    }
}
