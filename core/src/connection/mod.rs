//! The connections of a domain, and their life cycle: dialled or accepted, open, closing, gone.
//!
//! Every change of phase is made here. What is held of a closed connection's credit becomes the
//! orphans', so its slot can go at once; wherever a link is named, `NONE` stands for them.

mod flow;
mod order;
mod sharing;
mod state;

use core::ops::{Deref, DerefMut};

use flow::Answer;
pub(crate) use flow::{Flow, Link};
pub(crate) use state::{Connection, Copying, Phase};

use crate::atomic::ATOMIC_BYTES;
use crate::credit::{Credit, FIRST_CREDIT, Pools, Wallet};
use crate::error::Error;
use crate::handle::{EndpointId, PeerId};
use crate::limits::Limits;

use crate::selection::Table;
use crate::storage::{Arena, Freestack, NONE, room_for};
use crate::transport::{LinkTraits, MIN_FRAME_BODY, Transport};

/// It dereferences to the pool of connections.
#[repr(C)]
pub(crate) struct Connections<'s> {
    slots: Freestack<'s, Connection>,
    flow: Flow<'s>,
}

impl<'s> Connections<'s> {
    pub(crate) const fn room(limits: &Limits) -> u64 {
        Freestack::<Connection>::room(limits.connections)
            + Freestack::<Answer>::room(limits.answers())
            + room_for(limits.connections, ATOMIC_BYTES)
    }

    pub(crate) fn new(arena: &mut Arena<'s>, limits: &Limits) -> Self {
        let pools = Pools::new(Credit::ALL.map(|credit| limits.pool(credit)));
        Self {
            slots: Freestack::new(arena, limits.connections),
            flow: Flow {
                scheduled: NONE,
                pools,
                answers: Freestack::new(arena, limits.answers()),
                fetched: arena.blocks(limits.connections, ATOMIC_BYTES),
            },
        }
    }

    #[inline]
    pub(crate) fn link<'a>(
        &'a mut self,
        id: u32,
        transport: &'a mut dyn Transport,
    ) -> Link<'a, 's> {
        Link { id, connection: &mut self.slots[id], transport, flow: &mut self.flow }
    }

    /// A connection and the flow, for the steps that need no transport.
    #[inline(always)]
    pub(crate) fn with_flow(&mut self, link: u32) -> (&mut Connection, &mut Flow<'s>) {
        (&mut self.slots[link], &mut self.flow)
    }

    pub(crate) fn pools(&self) -> &Pools {
        &self.flow.pools
    }

    pub(crate) fn answers_queued(&self) -> u32 {
        self.flow.answers.count()
    }

    /// The oldest of `endpoint` among the live connections of a peer, which start at `first`.
    #[inline]
    pub(crate) fn find(&self, first: u32, endpoint: EndpointId) -> Option<u32> {
        let mut link = first;
        loop {
            let connection = self.slots.live(link)?;
            if connection.endpoint == endpoint {
                return Some(link);
            }
            link = connection.sibling;
        }
    }

    /// The field that holds `link` in the list of live connections that starts at `first`.
    fn place_of<'a>(&'a mut self, first: &'a mut u32, link: u32) -> &'a mut u32 {
        let (mut before, mut at) = (NONE, *first);
        while at != link {
            (before, at) = (at, self.slots[at].sibling);
        }
        if before == NONE { first } else { &mut self.slots[before].sibling }
    }

    /// Adds a connection to those of a peer. The pools must [admit](Pools::lacking) one.
    pub(crate) fn add(&mut self, first: &mut u32, connection: Connection) -> Option<u32> {
        let link = self.slots.insert(connection)?;
        *self.place_of(first, NONE) = link;
        self.flow.pools.occupy(true);
        Some(link)
    }

    /// Whether there is room for the credit that such a link starts with.
    pub(crate) fn can_back(&self, traits: &LinkTraits) -> bool {
        !traits.early || self.flow.pools.cover(FIRST_CREDIT)
    }

    /// Lets a connection send: for good if it `is_open`, and otherwise on its first credit.
    pub(crate) fn equip(&mut self, link: u32, traits: &LinkTraits, is_open: bool) {
        debug_assert!(traits.frame_limit >= MIN_FRAME_BODY);
        let connection = &mut self.slots[link];
        if let Phase::Dialling = connection.phase {
            let first = if traits.early { FIRST_CREDIT } else { [0; 3] };
            connection.wallet = Wallet::with(first);
            connection.grants.open(&mut self.flow.pools, first);
        }
        connection.table = Table::of(traits);
        connection.phase = if is_open { Phase::Open } else { Phase::Early };
        connection.review();
        if is_open {
            self.flow.schedule(connection, link);
        }
    }

    /// Ends a live connection, and takes it from those of its peer.
    pub(crate) fn close(&mut self, first: &mut u32, link: u32, error: Error) {
        *self.place_of(first, link) = self.slots[link].sibling;
        let connection = &mut self.slots[link];
        connection.phase = Phase::Closing(error);
        connection.review();
        connection.landing_message = NONE;
        connection.grants.close(&mut self.flow.pools);
        while self.flow.drop_answer(connection, link) {}
    }

    /// The transport is done with the link.
    pub(crate) fn mark_gone(&mut self, link: u32) {
        self.slots[link].phase = Phase::Gone;
        self.schedule(link);
    }

    /// Frees a connection that is gone, unless its credit is still held, and returns its peer.
    pub(crate) fn free(&mut self, link: u32) -> Option<PeerId> {
        let connection = &self.slots[link];
        let peer = (connection.grants.held_in_all() == 0).then_some(connection.peer)?;
        self.slots.release(link);
        self.flow.pools.occupy(false);
        Some(peer)
    }

    pub(crate) fn hold(&mut self, link: u32, credit: Credit, count: u32) {
        match self.slots.get_mut(link) {
            Some(connection) => connection.hold(credit, count),
            None => self.flow.pools.add_orphans(credit, count.into()),
        }
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(crate) fn release(&mut self, link: u32, credit: Credit, count: u32) {
        match self.slots.get_mut(link) {
            Some(connection) => self.flow.release(connection, link, credit, count),
            None => self.flow.pools.add_orphans(credit, -i64::from(count)),
        }
    }

    /// Has progress give a connection a turn.
    pub(crate) fn schedule(&mut self, link: u32) {
        self.flow.schedule(&mut self.slots[link], link);
    }

    #[inline(always)]
    pub(crate) fn has_work(&self) -> bool {
        self.flow.scheduled != NONE || self.flow.pools.can_feed()
    }

    /// Starts a round of turns. Connections that are scheduled during it wait for the next.
    pub(crate) fn start_round(&mut self) -> Round {
        if self.flow.pools.take_feed() {
            self.feed();
        }
        Round(core::mem::replace(&mut self.flow.scheduled, NONE))
    }

    pub(crate) fn next_turn(&mut self, round: &mut Round) -> Option<u32> {
        let behind = self.slots.get_mut(round.0)?.scheduled.take()?;
        Some(core::mem::replace(&mut round.0, behind))
    }
}

/// The connections that have yet to take their turn.
pub(crate) struct Round(u32);

impl<'s> Deref for Connections<'s> {
    type Target = Freestack<'s, Connection>;

    #[inline(always)]
    fn deref(&self) -> &Self::Target {
        &self.slots
    }
}

impl DerefMut for Connections<'_> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.slots
    }
}
