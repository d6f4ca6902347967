//! Endpoints: what each is bound to, and whether it may work yet or still.

use core::ops::{Deref, DerefMut};

use crate::error::{Error, Limit, Misuse, Object};
use crate::handle::{AddressTableId, CompletionQueueId, CounterId, EndpointId, ReceiveQueueId};
use crate::key::Rights;
use crate::request::NO_OBJECT;
use crate::statistics::Meter;
use crate::storage::{Arena, Freestack, NONE};
use crate::work::{Flags, Kind};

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
enum State {
    New,
    Enabled,
    /// Closed, and kept until its last link and its last request are gone.
    Closing,
}

/// Where a receive that needs no detail is posted, and where it completes.
#[derive(Clone, Copy)]
#[repr(C, align(4))]
pub(crate) struct Home {
    /// The first of two.
    pub(crate) inbox: u16,
    pub(crate) queue: u16,
}

impl Home {
    /// Receives need more.
    pub(crate) const NONE: Self = Self { inbox: NO_OBJECT, queue: NO_OBJECT };
}

pub(crate) struct Endpoint {
    pub(crate) home: Home,
    pub(crate) inbox: u16,
    pub(crate) table: u16,
    pub(crate) send_queue: u16,
    pub(crate) receive_queue: u16,
    state: State,
    /// What peers may do through it: with reads and writes, then with atomics.
    pub(crate) rights: [Rights; 2],
    /// By the bit number of [`Events`].
    counters: [u32; 6],
    pub(crate) links: u32,
    /// What its ended connections carried.
    pub(crate) past: Meter,
}

impl Endpoint {
    #[inline]
    pub(crate) fn queue_for(&self, kind: Kind) -> u16 {
        let receives = matches!(kind, Kind::Receive | Kind::Release | Kind::RemoteWrite);
        if receives { self.receive_queue } else { self.send_queue }
    }

    /// The counter that such work raises, or `NONE`.
    #[inline]
    pub(crate) fn counter_for(&self, kind: Kind, flags: Flags) -> u32 {
        let event = match kind {
            _ if flags.contains(Flags::UNCOUNTED) => return NONE,
            Kind::Send => Events::SEND,
            Kind::Receive => Events::RECEIVE,
            Kind::Read | Kind::Fetch => Events::READ,
            Kind::Write | Kind::Atomic => Events::WRITE,
            Kind::RemoteRead => Events::REMOTE_READ,
            Kind::RemoteWrite => Events::REMOTE_WRITE,
            Kind::Release | Kind::CounterSet | Kind::CounterAdd => return NONE,
        };
        self.counters[event.bits().trailing_zeros() as usize]
    }

    /// Has `counter` count `events`, and returns how many kinds of event those are.
    pub(crate) fn bind_counter(&mut self, counter: u32, events: Events) -> Result<usize, Error> {
        let chosen = (0..self.counters.len()).filter(|bit| events.bits() >> bit & 1 == 1);
        if chosen.clone().any(|bit| self.counters[bit] != NONE) {
            return Err(Error::AlreadyBound(Object::Counter));
        }
        let count = chosen.map(|bit| self.counters[bit] = counter).count();
        self.enter(self.state);
        Ok(count)
    }

    pub(crate) fn counters(&self) -> [u32; 6] {
        self.counters
    }

    pub(crate) fn is_enabled(&self) -> bool {
        self.state == State::Enabled
    }

    pub(crate) fn is_closing(&self) -> bool {
        self.state == State::Closing
    }

    pub(crate) fn enable(&mut self) {
        self.enter(State::Enabled);
    }

    pub(crate) fn close(&mut self) {
        self.enter(State::Closing);
    }

    fn enter(&mut self, state: State) {
        let is_plain =
            state == State::Enabled && self.counter_for(Kind::Receive, Flags::empty()) == NONE;
        let home = Home { inbox: self.inbox, queue: self.receive_queue };
        (self.state, self.home) = (state, if is_plain { home } else { Home::NONE });
    }
}

/// The endpoints of a domain. It dereferences to their pool.
pub(crate) struct Endpoints<'s>(Freestack<'s, Endpoint>);

impl<'s> Endpoints<'s> {
    pub(crate) const fn room(endpoints: u32) -> u64 {
        Freestack::<Endpoint>::room(endpoints)
    }

    pub(crate) fn new(arena: &mut Arena<'s>, endpoints: u32) -> Self {
        Self(Freestack::new(arena, endpoints))
    }

    pub(crate) fn open(&mut self) -> Result<EndpointId, Error> {
        let index = self.0.insert(Endpoint {
            home: Home::NONE,
            inbox: NO_OBJECT,
            table: NO_OBJECT,
            send_queue: NO_OBJECT,
            receive_queue: NO_OBJECT,
            state: State::New,
            rights: [Rights::all(); 2],
            counters: [NONE; 6],
            links: 0,
            past: Meter::ZERO,
        });
        Ok(self.id(index.ok_or(Error::Exceeds(Limit::Objects))? as u16))
    }

    #[inline]
    pub(crate) fn id(&self, index: u16) -> EndpointId {
        EndpointId(self.0.handle(index.into()))
    }

    /// An endpoint that has not been closed.
    pub(crate) fn unclosed(&mut self, id: EndpointId) -> Result<&mut Endpoint, Error> {
        let index = self.0.check(id.0, Object::Endpoint)?;
        let endpoint = &mut self.0[index];
        if endpoint.is_closing() { Err(Error::StaleHandle(Object::Endpoint)) } else { Ok(endpoint) }
    }

    /// An endpoint that is not enabled yet.
    pub(crate) fn unused(&mut self, id: EndpointId) -> Result<&mut Endpoint, Error> {
        let endpoint = self.unclosed(id)?;
        if endpoint.is_enabled() { Err(Error::Invalid(Misuse::Enabled)) } else { Ok(endpoint) }
    }

    #[inline]
    pub(crate) fn enabled(&self, id: EndpointId) -> Result<&Endpoint, Error> {
        match self.0.get(id.0) {
            Some(found) if found.state == State::Enabled => Ok(found),
            Some(found) if found.state == State::New => Err(Error::Invalid(Misuse::NotEnabled)),
            _ => Err(Error::StaleHandle(Object::Endpoint)),
        }
    }
}

impl<'s> Deref for Endpoints<'s> {
    type Target = Freestack<'s, Endpoint>;

    #[inline(always)]
    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl DerefMut for Endpoints<'_> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}
