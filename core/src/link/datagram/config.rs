//! Capacities and timeouts, and the storage that they need.

use super::connection::Connection;
use super::directory::Directory;
use super::pool::Buffer;
use super::wire::DATAGRAM_BYTES;
use crate::link::handshake::Identity;
use crate::link::seal::Portable;
use crate::storage::{SLACK, room_for};

const SECOND: u64 = 1_000_000_000;

/// The capacities and timeouts of a [`Datagrams`](super::Datagrams). Times are in nanoseconds.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Config {
    /// Port ids are below this.
    pub ports: u32,
    /// Link ids are below this: the engine's limit of connections, over all its transports.
    pub link_ids: u32,
    /// Links at once. Each is sure of one send buffer, so no peer can stall another.
    pub links: u32,
    /// Unfinished handshakes with callers. One more displaces the oldest.
    pub strangers: u32,
    /// Further send buffers, which the links share.
    pub send_buffers: u32,
    /// Buffers for datagrams that arrive after a gap. Without one, a datagram is sent again.
    pub reorder_buffers: u32,
    /// The most datagrams under way on one link. More than 1,024 is refused, and zero counts as
    /// one. The smaller side's value holds, so a device with a short receive queue can slow its
    /// peers here.
    pub window: u16,
    /// The most datagrams that are sealed and sent at once, from 1 to [`BATCH`](super::BATCH).
    /// Each takes a buffer.
    pub batch: u8,
    /// Longer messages wait for their receive before the payload moves.
    pub eager_limit: usize,
    /// How long a well-known address that nobody holds is retried.
    pub connect: u64,
    /// How long a peer may be silent before it is lost.
    pub liveness: u64,
    /// How long a closed link goes on delivering what it has taken.
    pub linger: u64,
    /// Buffers that a DMA engine fills before they belong to a link.
    pub(crate) spare_buffers: u32,
}

impl Config {
    /// A small configuration: one port, and `links` links with ids below that number.
    pub const fn new(links: u32) -> Self {
        Self {
            ports: 1,
            link_ids: links,
            links,
            strangers: links,
            send_buffers: 16,
            reorder_buffers: 8,
            window: 16,
            batch: 1,
            eager_limit: 4096,
            connect: 30 * SECOND,
            liveness: 30 * SECOND,
            linger: 5 * SECOND,
            spare_buffers: 0,
        }
    }

    /// How much storage this configuration needs, at any alignment.
    pub const fn storage_bytes(&self) -> usize {
        self.storage_bytes_with::<Portable>()
    }

    /// The same for [`Datagrams::with_cipher`](super::Datagrams::with_cipher).
    pub const fn storage_bytes_with<C>(&self) -> usize {
        let bytes = room_for(self.buffers(), size_of::<Buffer>())
            + room_for(self.batch(), DATAGRAM_BYTES)
            + SLACK
            + room_for(self.ports, size_of::<Option<Port>>())
            + room_for(self.slots(), size_of::<Connection<C>>())
            + room_for(self.link_ids, size_of::<u32>())
            + room_for(Directory::chains_for(self.slots()), size_of::<u32>())
            + room_for(self.slots(), size_of::<[u32; 2]>())
            + room_for(self.slots(), size_of::<u32>()) * 5;
        if bytes > usize::MAX as u64 { usize::MAX } else { bytes as usize }
    }

    pub(super) const fn buffers(&self) -> u32 {
        let shared = self.send_buffers.saturating_add(self.reorder_buffers);
        self.links.saturating_add(shared).saturating_add(self.spare_buffers)
    }

    pub(super) const fn batch(&self) -> u32 {
        match self.batch as usize {
            0 => 1,
            batch @ ..super::BATCH => batch as u32,
            _ => super::BATCH as u32,
        }
    }

    pub(super) const fn slots(&self) -> u32 {
        self.links.saturating_add(if self.strangers == 0 { 1 } else { self.strangers })
    }
}

/// An open port, and its own [`Config::connect`] and [`Config::liveness`].
#[derive(Clone, Copy)]
pub(super) struct Port {
    pub identity: Identity,
    pub connect: u64,
    pub liveness: u64,
}

/// The period of keep-alives, and the longest wait before anything is sent again.
pub(super) fn beat_for(liveness: u64) -> u32 {
    (liveness / 16).clamp(SECOND / 1000, SECOND) as u32
}
