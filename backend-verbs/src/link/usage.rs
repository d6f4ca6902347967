//! What the tests count in order to find leaks. It is no part of the interface.

use super::verbs::Verbs;

/// What the transport holds at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Usage {
    /// Queue pairs, with those that are being set up or torn down.
    pub queue_pairs: usize,
    /// Buffers in the shared receive queue.
    pub receives_posted: usize,
    /// Send buffers that wait for an acknowledgement.
    pub sends_buffered: usize,
    /// Registrations that were made for one transfer.
    pub transient_registrations: usize,
    /// Registrations in the cache, and how often one was used again.
    pub cached_registrations: (usize, usize),
}

impl Verbs {
    /// What the transport holds now.
    #[doc(hidden)]
    pub fn usage(&self) -> Usage {
        Usage {
            queue_pairs: self.connections.len(),
            receives_posted: self.inbox.posted(),
            sends_buffered: self.outbox.buffers_in_use(),
            transient_registrations: self.connections.iter().map(|c| c.copies.transient()).sum(),
            cached_registrations: (self.registrar.cache.len(), self.registrar.cache.hits),
        }
    }
}
