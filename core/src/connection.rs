//! A connection joins an endpoint to one life of a peer. Its index is its link's id.

use crate::completion::Kind;
use crate::credit::Account;
use crate::endpoint::Endpoint;
use crate::error::Error;
use crate::handle::{EndpointId, PeerId};
use crate::limits::MAX_BUFFERS;
use crate::op::{NO_OBJECT, Ops, Stage};
use crate::region::{Rights, Slice};
use crate::statistics::Meter;
use crate::storage::{List, NONE};
use crate::transport::{Header, LinkTraits};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Phase {
    /// Asked for; nothing can be sent.
    Dialling,
    /// Asked for, and able to send on its first credit.
    Early,
    Open,
    /// Ended here, but the transport may still touch lent memory.
    Closing(Error),
    /// The link is gone. The slot stays while messages that came by it are held.
    Gone,
}

/// Why a connection is closing makes no difference to its phase.
impl PartialEq for Phase {
    #[inline(always)]
    fn eq(&self, other: &Self) -> bool {
        core::mem::discriminant(self) == core::mem::discriminant(other)
    }
}

/// Where a sender stands when its next message lacks byte credit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Asking {
    No,
    Asked,
    /// The receiver has none to give, so envelopes go alone.
    Dry,
}

/// A frame that waits for room, and holds one credit until it has left.
#[derive(Clone, Copy)]
pub(crate) struct Answer {
    pub(crate) header: Header,
    pub(crate) credit: crate::credit::Credit,
}

/// The direct copy under way.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Copying {
    pub(crate) op: u32,
    pub(crate) len: usize,
    /// The region that it touches, if any.
    pub(crate) region: u32,
}

#[repr(C)]
pub(crate) struct Connection {
    /// A message shorter than this may go at once. Zero whenever anything must go before it.
    pub(crate) quick_limit: usize,
    pub(crate) endpoint: EndpointId,
    pub(crate) peer: PeerId,
    /// What its messages are reported as coming from.
    pub(crate) source: PeerId,
    /// What this side may spend, by `Credit`.
    pub(crate) credit: [u32; 3],
    pub(crate) send_queue: u16,
    /// `NO_OBJECT` if its endpoint's receives cannot take the fast path.
    pub(crate) receive_queue: u16,
    pub(crate) inbox: u16,
    pub(crate) phase: Phase,
    /// What the peer may spend, and what its work holds here.
    pub(crate) accounts: [Account; 3],
    pub(crate) meter: Meter,
    /// Granted, and not yet told.
    pub(crate) owed: [u32; 3],
    /// The peer has asked for this many chunks, and waits to hear.
    pub(crate) wanted: Option<u32>,
    pub(crate) asking: Asking,
    /// The peer is short of credit that cannot be granted yet.
    pub(crate) starved: bool,
    /// It is on the domain's list of connections to attend to.
    pub(crate) scheduled: bool,
    /// It is to be dropped when it is next attended to.
    pub(crate) condemned: bool,
    pub(crate) counts_sends: bool,
    /// The endpoint's.
    pub(crate) rights: [Rights; 2],
    /// Whose turn it is to make a direct copy: the accesses' or the receives'.
    pub(crate) accesses_first: bool,
    /// The peer's next live connection.
    pub(crate) sibling: u32,
    pub(crate) traits: LinkTraits,
    /// By `Stage`.
    lists: [List; Stage::OF_CONNECTION.len()],
    pub(crate) answers: List,
    /// The operation whose parts are going out. No other starts until it is done.
    pub(crate) sending: u32,
    /// The operation whose parts are coming in.
    pub(crate) landing: u32,
    pub(crate) copying: Option<Copying>,
    /// Numbers the operations as they are queued.
    pub(crate) turn: u32,
    /// Fenced operations that have not left.
    pub(crate) fences: u32,
    /// Long accesses that have left and are not answered.
    pub(crate) long: u32,
    /// The ranges of the one served access that has several.
    pub(crate) slices: heapless::Vec<Slice, MAX_BUFFERS>,
}

impl Connection {
    pub(crate) fn new(endpoint: EndpointId, peer: PeerId, source: PeerId) -> Self {
        Self {
            quick_limit: 0,
            endpoint,
            source,
            credit: [0; 3],
            send_queue: 0,
            receive_queue: NO_OBJECT,
            inbox: 0,
            phase: Phase::Dialling,
            accounts: Default::default(),
            meter: Meter::ZERO,
            owed: [0; 3],
            wanted: None,
            asking: Asking::No,
            starved: false,
            scheduled: false,
            condemned: false,
            counts_sends: false,
            rights: [Rights::empty(); 2],
            accesses_first: false,
            peer,
            sibling: NONE,
            traits: LinkTraits::new(0, 0),
            lists: Default::default(),
            answers: List::EMPTY,
            sending: NONE,
            landing: NONE,
            copying: None,
            turn: 0,
            fences: 0,
            long: 0,
            slices: heapless::Vec::new(),
        }
    }

    pub(crate) fn can_send(&self) -> bool {
        matches!(self.phase, Phase::Early | Phase::Open)
    }

    pub(crate) fn is_live(&self) -> bool {
        matches!(self.phase, Phase::Dialling | Phase::Early | Phase::Open)
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(crate) fn list(&self, stage: Stage) -> List {
        self.lists[stage as usize]
    }

    /// Puts `op`, which is on no list, on this connection's list for `stage`.
    #[inline]
    pub(crate) fn enter(&mut self, ops: &mut Ops<'_>, op: u32, stage: Stage) {
        ops[op].stage = stage;
        self.lists[stage as usize].push(ops, op);
    }

    /// Takes `op` off whichever of this connection's lists it is on.
    #[inline]
    pub(crate) fn leave(&mut self, ops: &mut Ops<'_>, op: u32) {
        if let Some(list) = self.lists.get_mut(ops[op].stage as usize) {
            list.remove(ops, op);
            ops[op].stage = Stage::Loose;
        }
    }

    /// Whether work that this side posted has left and not ended.
    pub(crate) fn has_outstanding(&self) -> bool {
        let stages = [Stage::Waiting, Stage::Withdrawing, Stage::Streaming];
        self.sending != NONE || stages.iter().any(|&stage| !self.list(stage).is_empty())
    }

    #[inline]
    pub(crate) fn has_queued(&self) -> bool {
        !self.list(Stage::Message).is_empty() || !self.list(Stage::Access).is_empty()
    }

    /// Copies what the fast paths need to know of the endpoint.
    pub(crate) fn follow(&mut self, owner: &Endpoint) {
        (self.send_queue, self.inbox, self.rights) = (owner.send_queue, owner.inbox, owner.rights);
        self.receive_queue = if owner.quick_receives { owner.receive_queue } else { NO_OBJECT };
        self.counts_sends = owner.counter_for(Kind::Send).is_some();
    }

    /// Opens or shuts the fast path for sends.
    #[inline]
    pub(crate) fn review(&mut self) {
        let idle = !self.has_queued() && self.sending == NONE && self.long == 0;
        let quick = idle && self.can_send() && self.answers.is_empty() && !self.counts_sends;
        self.quick_limit = if quick { self.whole_limit() + 1 } else { 0 };
    }

    /// The longest message that goes as one frame.
    #[inline]
    pub(crate) fn whole_limit(&self) -> usize {
        self.traits.frame_limit.min(self.traits.eager_limit)
    }
}
