//! The TCP transport.
//!
//! [`Admission`] makes the connections, and a link's [session](selvedge_core::link::session) seals,
//! orders and keeps its records. This module carries frames in those (`traffic`), opens and ends
//! links (`upkeep`), replaces and adds connections (`rails`), and watches them (`audit`). A link
//! that is idle holds no buffer and costs no system call.

mod audit;
mod heat;
mod history;
mod link;
mod pool;
mod rail;
mod rails;
mod traffic;
mod upkeep;
mod wire;
mod writer;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use selvedge_core::link::handshake::{Admitted, Identity};
use selvedge_core::transport::{Event, LinkId, LinkTraits, PortId};
use selvedge_core::{Address, Span};

use self::heat::Heat;
use self::history::History;
use self::link::Link;
use self::pool::Pool;
use self::rail::Input;
use crate::id_set::IdSet;
use crate::net::{Admission, Role, Settings};
use crate::os::{Interest, Poller};
use crate::{Backend, Protection, Timeouts};

/// The poller's token for the admission's descriptor. A link's token is its id.
const ADMISSION: u64 = u64::MAX;
const TRAITS: LinkTraits = LinkTraits::new(wire::FRAME_LIMIT, 64 << 10);

/// Links over TCP, for every endpoint of one domain.
pub struct Tcp {
    links: Links,
    pool: Pool,
    poller: Poller,
    heat: Heat,
    reading: Option<Reading>,
    /// What holds that record if its rail has gone, and whether a piece is set aside for that.
    parked: Input,
    has_parking: bool,
    /// Links to read in this round. It is over when the engine is told that no frame is left.
    ready: VecDeque<LinkId>,
    is_in_round: bool,
    /// The engine is making progress, which it ends with a flush.
    is_polling: bool,
    /// Links that have taken frames since the last flush.
    dirty: Vec<LinkId>,
    events: VecDeque<Event>,

    admission: Admission,
    /// The connection that the last [`Event::Incoming`] announced.
    knocking: Option<(PortId, Admitted)>,
    /// Dials that wait for an earlier link to the same peer to finish closing.
    deferred: BTreeMap<u32, (PortId, Address)>,
    closing: IdSet,
    history: History,
    timeouts: Timeouts,
    /// Links that have had traffic, and when they are next checked.
    audited: IdSet,
    audit_at: Option<u64>,
    linger_at: Option<u64>,
    trim_at: Option<u64>,
}

/// The record whose frames the engine is being given.
struct Reading {
    link: LinkId,
    /// The rail whose input holds it.
    rail: Option<usize>,
    frames: Span,
}

/// Links by id. Ids that other transports use are gaps.
#[derive(Default)]
struct Links {
    slots: Vec<Option<Box<Link>>>,
    count: usize,
    /// Each link's port, its peer's life, and its id.
    by_peer: BTreeSet<(u32, u64, u32)>,
}

impl Links {
    #[inline]
    fn get(&mut self, id: LinkId) -> Option<&mut Link> {
        self.slots.get_mut(id.0 as usize)?.as_deref_mut()
    }

    fn peek(&self, id: LinkId) -> Option<&Link> {
        self.slots.get(id.0 as usize)?.as_deref()
    }

    fn insert(&mut self, id: LinkId, link: Link) {
        let index = id.0 as usize;
        self.slots.resize_with(self.slots.len().max(index + 1), || None);
        self.by_peer.insert((link.ends.port.0, link.ends.peer, id.0));
        self.slots[index] = Some(Box::new(link));
        self.count += 1;
    }

    fn remove(&mut self, id: LinkId) -> Option<Box<Link>> {
        let link = self.slots.get_mut(id.0 as usize)?.take()?;
        self.by_peer.remove(&(link.ends.port.0, link.ends.peer, id.0));
        self.count -= 1;
        Some(link)
    }

    /// The links from `port` to the life `peer`.
    fn between(&self, port: PortId, peer: u64) -> Vec<u32> {
        self.by_peer.range((port.0, peer, 0)..=(port.0, peer, u32::MAX)).map(|key| key.2).collect()
    }
}

impl Tcp {
    /// A transport with no port open yet.
    pub fn new(settings: Settings, timeouts: Timeouts) -> io::Result<Self> {
        let (poller, admission) = (Poller::new()?, Admission::new(Role::Tcp, settings, timeouts)?);
        poller.add(&admission, ADMISSION, Interest::Read)?;
        Ok(Self {
            links: Links::default(),
            pool: Pool::default(),
            poller,
            heat: Heat::default(),
            reading: None,
            parked: Input::default(),
            has_parking: false,
            ready: VecDeque::new(),
            is_in_round: false,
            is_polling: false,
            dirty: Vec::new(),
            events: VecDeque::new(),
            admission,
            knocking: None,
            deferred: BTreeMap::new(),
            closing: IdSet::default(),
            history: History::default(),
            timeouts,
            audited: IdSet::default(),
            audit_at: None,
            linger_at: None,
            trim_at: None,
        })
    }

    #[inline]
    fn has_work(&self) -> bool {
        self.is_polling
            || self.reading.is_some()
            || !self.ready.is_empty()
            || !self.dirty.is_empty()
            || !self.events.is_empty()
            || self.admission.is_hot()
    }
}

impl Backend for Tcp {
    fn name(&self) -> &'static str {
        "tcp"
    }

    fn open_port(&mut self, port: PortId, identity: &mut Identity) -> io::Result<()> {
        self.admission.open_port(port, identity)
    }

    fn publish(&mut self, port: PortId, identity: &Identity) {
        self.admission.publish(port, identity);
    }

    fn close_port(&mut self, port: PortId) {
        self.admission.close_port(port);
    }

    fn reaches(&self, port: PortId, address: &Address) -> Result<(), &'static str> {
        self.admission.reaches(port, address)
    }

    fn why_waiting(&self, link: LinkId) -> String {
        let closing = "it has yet to read an earlier link to its end: have it make progress";
        self.admission.why_waiting(link).unwrap_or_else(|| closing.into())
    }

    fn set_linger(&mut self, linger: std::time::Duration) {
        self.timeouts.linger = linger;
    }

    fn protection(&self, link: LinkId) -> Protection {
        Protection::of_network(self.links.peek(link).map(|link| link.session.is_sealed()))
    }

    fn rails(&self, link: LinkId) -> usize {
        self.links.peek(link).map_or(0, |link| link.rails.len())
    }

    fn descriptor(&self) -> BorrowedFd<'_> {
        self.poller.as_fd()
    }

    fn join(&mut self, set: &Arc<Poller>, token: u64) -> io::Result<()> {
        self.poller.mirror_in(set, token);
        self.admission.mirror_in(set, token);
        Ok(())
    }

    fn service(&mut self, now: u64, readable: bool) -> Option<u64> {
        for id in self.heat.cool(now).into_iter().flatten() {
            self.stop_spinning(id);
        }
        let is_admission_due = readable && self.survey();
        let links = self.run_timers(now);
        let admission = self.admission.service(now, is_admission_due);
        links.into_iter().chain(admission).min()
    }

    #[inline]
    fn is_hot(&self) -> bool {
        self.heat.is_hot() || self.has_work()
    }

    fn prepare_sleep(&mut self) -> bool {
        for id in std::mem::take(&mut self.heat).links() {
            self.stop_spinning(id);
        }
        !self.has_work()
    }
}
