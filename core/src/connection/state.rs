//! A connection joins an endpoint to one incarnation of a peer. Its index is its link's id.

use super::order::Order;
use crate::credit::{Duties, Grants, Wallet};
use crate::error::Error;
use crate::handle::{EndpointId, PeerId};
use crate::hint::Bulk;
use crate::lease::Held;
use crate::limits::MAX_BUFFERS;
use crate::region::Slice;
use crate::request::Stage;
use crate::selection::Table;
use crate::statistics::Meter;
use crate::storage::{List, NONE};
use crate::transport::LinkTraits;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Phase {
    /// Asked for; nothing can be sent.
    Dialling,
    /// Asked for, and able to send on its first credit.
    Early,
    Open,
    /// Ended here, but the transport may still touch lent memory.
    Closing(Error),
    /// The link is gone. The slot stays while completions that its credit pays for are unread.
    Gone,
}

/// The direct copy under way.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Copying {
    pub(crate) request: u32,
    pub(crate) len: usize,
    /// The region that it touches, if any.
    pub(crate) region: u32,
}

#[repr(C)]
pub(crate) struct Connection {
    /// A message shorter than this may go at once. Zero whenever anything must go before it.
    pub(crate) limit: usize,
    /// The same for one that must be on its way with no flush.
    pub(crate) limit_at_once: usize,
    pub(crate) wallet: Wallet,
    pub(super) phase: Phase,
    pub(crate) inbox: u16,
    pub(crate) send_queue: u16,
    /// What its messages are reported as coming from.
    pub(crate) source: PeerId,
    pub(super) grants: Grants,
    pub(crate) meter: Meter,
    pub(crate) table: Table,
    pub(crate) endpoint: EndpointId,
    pub(crate) peer: PeerId,
    pub(crate) order: Order,
    pub(crate) leases: Bulk<Held>,
    pub(super) duties: Duties,
    /// Frames that wait for room. Each holds one credit until it has left.
    pub(super) answers: List,
    /// While it waits for its turn in progress, the connection that waits behind it.
    pub(super) scheduled: Option<u32>,
    /// It is to be dropped at its next turn.
    pub(crate) is_condemned: bool,
    /// Whose turn it is to make a direct copy: the accesses' or the receives'.
    pub(crate) accesses_first: bool,
    /// The peer's next live connection.
    pub(super) sibling: u32,
    /// The unexpected message whose parts are coming in.
    pub(crate) landing_message: u32,
    pub(crate) copying: Option<Copying>,
    /// The ranges of the one served access that has several.
    pub(crate) slices: heapless::Vec<Slice, MAX_BUFFERS>,
}

impl Connection {
    pub(crate) fn new(endpoint: EndpointId, peer: PeerId, source: PeerId) -> Self {
        Self {
            limit: 0,
            limit_at_once: 0,
            wallet: Wallet::default(),
            phase: Phase::Dialling,
            inbox: 0,
            send_queue: 0,
            source,
            grants: Grants::default(),
            meter: Meter::ZERO,
            table: const { Table::of(&LinkTraits::new(0, 0)) },
            endpoint,
            peer,
            order: Order::default(),
            leases: Bulk::default(),
            duties: Duties::default(),
            answers: List::EMPTY,
            scheduled: None,
            is_condemned: false,
            accesses_first: false,
            sibling: NONE,
            landing_message: NONE,
            copying: None,
            slices: heapless::Vec::new(),
        }
    }

    #[inline(always)]
    pub(crate) fn phase(&self) -> Phase {
        self.phase
    }

    #[inline(always)]
    pub(crate) fn is_open(&self) -> bool {
        matches!(self.phase, Phase::Open)
    }

    #[inline]
    pub(crate) fn can_send(&self) -> bool {
        matches!(self.phase, Phase::Early | Phase::Open)
    }

    pub(crate) fn is_live(&self) -> bool {
        matches!(self.phase, Phase::Dialling | Phase::Early | Phase::Open)
    }

    pub(crate) fn is_scheduled(&self) -> bool {
        self.scheduled.is_some()
    }

    pub(crate) fn has_answers(&self) -> bool {
        !self.answers.is_empty()
    }

    /// Whether parts of a message or a write are coming in.
    pub(crate) fn is_landing(&self) -> bool {
        self.landing_message != NONE || !self.order.list(Stage::Landing).is_empty()
    }

    /// An unexpected message is whole, or is gone.
    pub(crate) fn end_landing(&mut self, message: u32) {
        if self.landing_message == message {
            self.landing_message = NONE;
        }
    }

    #[inline(always)]
    pub(crate) fn grants(&self) -> &Grants {
        &self.grants
    }

    pub(crate) fn sibling(&self) -> u32 {
        self.sibling
    }

    /// Sets the limits, after a change that may have cleared or blocked the way.
    #[inline]
    pub(crate) fn review(&mut self) {
        let is_clear = self.order.is_clear() && self.can_send() && self.answers.is_empty();
        self.limit = if is_clear { self.table.whole + 1 } else { 0 };
        self.limit_at_once = if self.table.gathers { 0 } else { self.limit };
    }
}
