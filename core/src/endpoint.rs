//! An endpoint: what it is bound to.

use crate::completion::Kind;
use crate::handle::{AddressTableId, CompletionQueueId, CounterId, ReceiveQueueId};
use crate::op::NO_OBJECT;
use crate::region::Rights;
use crate::statistics::Meter;
use crate::storage::NONE;

bitflags::bitflags! {
    /// Kinds of an endpoint's work that a counter counts.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Events: u8 {
        /// Its sends.
        const SEND = 1;
        /// Its receives.
        const RECEIVE = 1 << 1;
        /// Its reads and fetching atomics.
        const READ = 1 << 2;
        /// Its writes and other atomics.
        const WRITE = 1 << 3;
        /// Peers' reads and fetching atomics.
        const REMOTE_READ = 1 << 4;
        /// Peers' writes and other atomics.
        const REMOTE_WRITE = 1 << 5;
    }
}

/// Something to bind to an endpoint. All but a counter come before it is enabled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Binding {
    /// The table of its peers.
    Peers(AddressTableId),
    /// The queue for its sends and accesses.
    SendCompletions(CompletionQueueId),
    /// The queue for its receives, and for peers' writes that carry data.
    ReceiveCompletions(CompletionQueueId),
    /// A receive queue that it shares. Without one it gets its own.
    Receives(ReceiveQueueId),
    /// A counter for these events. It does not count work that was posted before it was bound.
    Counter(CounterId, Events),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum EndpointState {
    New,
    Enabled,
    /// Closed, and kept until its last link is gone. Whether its work is reported.
    Closing(bool),
}

pub(crate) struct Endpoint {
    pub(crate) state: EndpointState,
    /// Enabled, with no receive counter.
    pub(crate) quick_receives: bool,
    /// What peers may do through it: with reads and writes, then with atomics.
    pub(crate) rights: [Rights; 2],
    pub(crate) table: u16,
    pub(crate) send_queue: u16,
    pub(crate) receive_queue: u16,
    pub(crate) inbox: u16,
    /// By the bit number of [`Events`].
    pub(crate) counters: [u32; 6],
    /// Its links and, once it is closed, its receives that are still landing.
    pub(crate) links: u32,
    /// What its ended connections carried.
    pub(crate) past: Meter,
}

impl Endpoint {
    pub(crate) const NEW: Self = Self {
        state: EndpointState::New,
        quick_receives: false,
        rights: [Rights::all(); 2],
        table: NO_OBJECT,
        send_queue: NO_OBJECT,
        receive_queue: NO_OBJECT,
        inbox: NO_OBJECT,
        counters: [NONE; 6],
        links: 0,
        past: Meter::ZERO,
    };

    /// The counter that work of this kind raises.
    pub(crate) fn counter_for(&self, kind: Kind) -> Option<u32> {
        let event = match kind {
            Kind::Send => Events::SEND,
            Kind::Receive => Events::RECEIVE,
            Kind::Read | Kind::Fetch => Events::READ,
            Kind::Write | Kind::Atomic => Events::WRITE,
            Kind::RemoteRead => Events::REMOTE_READ,
            Kind::RemoteWrite => Events::REMOTE_WRITE,
            Kind::Release | Kind::CounterSet | Kind::CounterAdd => return None,
        };
        Some(self.counters[event.bits().trailing_zeros() as usize]).filter(|&index| index != NONE)
    }
}
