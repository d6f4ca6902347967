//! The domain: the engine's public face. It owns the parts, and lends each protocol those that it
//! needs.
//!
//! Nothing here recurses: work that one step causes goes on a list for `progress`.

mod cancel;
mod completions;
mod counters;
mod inspect;
mod links;
mod objects;
mod peek;
mod peers;
mod pending;
mod post;
mod progress;
mod regions;

use core::mem::MaybeUninit;

pub use inspect::Usage;
pub use peek::{Peek, Peeked};
pub use peers::PeerLost;
pub use pending::{Awaited, Pending};
pub use progress::Progress;

use crate::connection::Connections;
use crate::credit::Credit;
use crate::endpoint::Endpoints;
use crate::error::Error;
use crate::hint::{BULK, Bulk};
use crate::lease::Leases;
use crate::limits::Limits;
use crate::link::handshake::keyed_hash;
use crate::matching::Matcher;
use crate::notice::Reporter;
use crate::operation::Operations;
use crate::peer::Peers;
use crate::protocol::channel::Channel;
use crate::protocol::disposal::Disposal;
use crate::protocol::posted::Receives;
use crate::protocol::receiver::Receiver;
use crate::region::Regions;
use crate::storage::{Arena, SLACK};
use crate::transport::Transport;

/// The engine, and the unit of threading: one `&mut`, no lock inside.
///
/// Every call that takes a transport must be given the same one.
// In this order, the parts that are used most are within reach of short instructions.
#[repr(C)]
pub struct Domain<'s> {
    ops: Operations<'s>,
    connections: Connections<'s>,
    endpoints: Endpoints<'s>,
    peers: Peers<'s>,
    matcher: Matcher<'s>,
    regions: Regions<'s>,
    leases: Bulk<Leases<'s>>,
    limits: Limits,
}

impl Limits {
    /// The bytes of storage that a domain with these limits needs.
    pub const fn storage_bytes(&self) -> usize {
        let (messages, chunks) = (self.total(Credit::Envelopes), self.total(Credit::Chunks));
        let bytes = SLACK
            + Operations::room(self)
            + Connections::room(self)
            + Endpoints::room(self.objects())
            + Peers::room(self.objects(), self.peers)
            + Matcher::room(self.objects(), self.ops(), messages, chunks)
            + Regions::room(self.regions)
            + if BULK { Leases::room(self.regions) } else { 0 };
        if bytes > usize::MAX as u64 { usize::MAX } else { bytes as usize }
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
        let salt = u128::from_le_bytes(keyed_hash(&seed, &[b"salt"])) as u64;
        let arena = &mut Arena::new(storage, salt);
        let (messages, chunks) = (limits.total(Credit::Envelopes), limits.total(Credit::Chunks));
        let domain = Self {
            ops: Operations::new(arena, limits),
            connections: Connections::new(arena, limits),
            endpoints: Endpoints::new(arena, limits.objects()),
            peers: Peers::new(arena, limits.objects(), limits.peers),
            matcher: Matcher::new(arena, limits.objects(), limits.ops(), messages, chunks),
            regions: Regions::new(arena, limits.regions, seed),
            leases: Bulk::new(|| Leases::new(arena, limits.regions)),
            limits: *limits,
        };
        arena.check().map(|()| domain)
    }

    /// Has `reporter` hear of failed work, refused peers and dropped messages.
    pub fn set_reporter(&mut self, reporter: Reporter) {
        self.peers.reporter = Some(reporter);
    }

    /// The limits that it was made with.
    pub fn limits(&self) -> &Limits {
        &self.limits
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn channel<'a>(&'a mut self, link: u32, transport: &'a mut dyn Transport) -> Channel<'a, 's> {
        let link = self.connections.link(link, transport);
        let endpoint = &self.endpoints[link.connection.endpoint.index()];
        let leases = self.leases.borrow();
        Channel { link, ops: &mut self.ops, regions: &mut self.regions, leases, endpoint }
    }

    #[inline]
    fn receives(&mut self) -> Receives<'_, 's> {
        Receives { ops: &mut self.ops, matcher: &mut self.matcher, endpoints: &self.endpoints }
    }

    #[inline]
    fn receiver<'a>(&'a mut self, transport: &'a mut dyn Transport) -> Receiver<'a, 's> {
        let Self { ops, matcher, endpoints, connections, peers, .. } = self;
        Receiver { receives: Receives { ops, matcher, endpoints }, connections, peers, transport }
    }

    #[inline]
    fn disposal(&mut self) -> Disposal<'_, 's> {
        let Self { matcher, connections, peers, .. } = self;
        Disposal { matcher, connections, peers }
    }

    /// Tells the reporter of the work that has just failed, if any has.
    #[inline]
    fn tell_failure(&mut self) {
        if let Some((peer, notice)) = self.ops.take_failure() {
            self.peers.tell_once(peer, notice);
        }
    }
}
