//! Looking inside a domain.

use super::Domain;
use crate::credit::Credit;

/// How much of each pool is in use. In a domain whose objects are all closed, it is the default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// Sends and accesses, until their completion is read.
    pub sends: u32,
    /// Receives, until their completion is read.
    pub receives: u32,
    /// Unexpected messages.
    pub unexpected: u32,
    /// Chunks of their payloads.
    pub chunks: u32,
    /// Operation slots of every kind.
    pub slots: u32,
    /// Answers that wait for room.
    pub answers: u32,
    /// Lists of buffers, injects copied aside, and blocks of fetched values.
    pub blocks: u32,
    /// Queued triggers and deadlines.
    pub nodes: u32,
    /// Entries of address tables.
    pub peers: u32,
    /// Connections, including ended ones whose messages are still held.
    pub connections: u32,
    /// Credit of any kind that peers' work holds here.
    pub credit_held: u64,
    /// Credit of any kind that is out of the common pools.
    pub credit_lent: i64,
}

impl Domain<'_> {
    /// Counts what is in use. It walks the pools, so it is not for the data path.
    pub fn usage(&self) -> Usage {
        let accounts = self.connections.iter().flat_map(|(_, connection)| &connection.accounts);
        Usage {
            sends: self.limits.sends - self.room[0],
            receives: self.limits.receives - self.room[1],
            unexpected: self.ops.iter().filter(|(_, op)| op.is_unexpected()).count() as u32,
            chunks: self.chunks.used(),
            slots: self.ops.iter().count() as u32,
            answers: self.answers.iter().count() as u32,
            blocks: self.lists.0.iter().count() as u32 + self.asides.used() + self.fetched.used(),
            nodes: (self.triggers.iter().count() + self.timers.iter().count()) as u32,
            peers: self.peers.slots.iter().count() as u32,
            connections: self.connections.iter().count() as u32,
            credit_held: accounts.map(|account| u64::from(account.held())).sum(),
            credit_lent: Credit::ALL.iter().map(|&credit| self.pools[credit as usize].lent()).sum(),
        }
    }
}
