//! How many hosts a card takes, how much each may hold, and the storage that this needs.

use super::mover::MOST_PIECES;
use super::tenant::{MOST_QUEUES, Seat};
use crate::collective::Runner;
use crate::limits::Limits;
use crate::link::datagram::{self, DATAGRAM_BYTES};
use crate::link::seal::Portable;
use crate::storage::{SLACK, room_for};

/// The most groups that one host has at once.
pub(super) const MOST_GROUPS: usize = 4;

/// The capacities of a [`Card`](super::Card).
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Config {
    pub(super) hosts: u32,
    pub(super) limits: Limits,
    /// Groups that each host has at once: at most 4.
    pub groups: u32,
    /// Members of each group.
    pub members: u32,
    /// The network's buffers, which all hosts share. Leave its ports and links alone.
    pub datagrams: datagram::Config,
}

impl Config {
    /// So many `hosts`, each with these `limits` and no groups. Hosts times connections is at most
    /// 128. A host has at most 4 objects of each kind.
    pub const fn new(hosts: u32, mut limits: Limits) -> Self {
        if limits.objects > MOST_QUEUES as u32 / 2 {
            limits.objects = MOST_QUEUES as u32 / 2;
        }
        limits.pieces = 0;
        let mut datagrams = datagram::Config::new(hosts.saturating_mul(limits.connections));
        (datagrams.ports, datagrams.spare_buffers) = (hosts, MOST_PIECES as u32);
        Self { hosts, limits, groups: 0, members: 0, datagrams }
    }

    /// The bytes of storage that the card needs, at any alignment.
    pub const fn storage_bytes(&self) -> usize {
        self.storage_bytes_with::<Portable>()
    }

    /// The same for [`Card::with_cipher`](super::Card::with_cipher).
    pub const fn storage_bytes_with<C>(&self) -> usize {
        let [seats, inbox, network, host] = self.parts::<C>();
        host.saturating_mul(self.hosts as usize)
            .saturating_add(network)
            .saturating_add(seats + inbox)
    }

    /// The seats, the inbox, the network's storage, and each host's.
    pub(super) const fn parts<C>(&self) -> [usize; 4] {
        let seats = (SLACK + room_for(self.hosts, size_of::<Seat<'_>>())) as usize;
        let groups = self.groups() as usize * Runner::storage_bytes(self.members);
        let host = self.engine().storage_bytes().saturating_add(groups);
        // One byte more, so that a datagram that is too long is seen to be.
        [seats, DATAGRAM_BYTES + 1, self.datagrams.storage_bytes_with::<C>(), host]
    }

    pub(super) const fn groups(&self) -> u32 {
        if self.groups < MOST_GROUPS as u32 { self.groups } else { MOST_GROUPS as u32 }
    }

    /// The limits of a host's domain. The host keeps to its own, so the rest is there for groups,
    /// regions and accesses that were stopped. It copies injects aside itself.
    pub(super) const fn engine(&self) -> Limits {
        let (mut limits, spare) = (self.limits, 4 * self.groups());
        limits.sends = limits.sends.saturating_mul(2).saturating_add(spare);
        limits.receives = limits.receives.saturating_mul(2).saturating_add(spare);
        limits.lists = limits.lists.saturating_add(limits.regions);
        (limits.objects, limits.injects) = (limits.objects + self.groups().div_ceil(2), 0);
        limits
    }
}
