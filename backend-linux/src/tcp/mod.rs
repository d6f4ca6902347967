//! The TCP transport.
//!
//! [`Admission`] makes the connections. This module carries frames over them (`traffic`), and
//! opens, watches and ends them (`upkeep`). A link that is idle holds no buffer and costs no
//! system call.

mod buffer;
mod heat;
mod history;
mod link;
mod reader;
mod traffic;
mod upkeep;
mod wire;
mod writer;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use selvedge_core::Address;
use selvedge_core::link::handshake::Identity;
use selvedge_core::transport::{Event, LinkId, LinkTraits, PortId};

use self::buffer::Pools;
use self::heat::Heat;
use self::history::History;
use self::link::{Ends, Link};
use crate::id_set::IdSet;
use crate::net::{Admission, Role, Settings};
use crate::os::{Interest, Poller};
use crate::{Backend, Timeouts};

/// The poller's token for the admission's descriptor. A link's token is its id.
const ADMISSION: u64 = u64::MAX;
const TRAITS: LinkTraits = LinkTraits::new(wire::FRAME_LIMIT, 64 << 10);

/// Links over TCP, for every endpoint of one domain.
pub struct Tcp {
    links: Links,
    pools: Pools,
    poller: Poller,
    heat: Heat,
    /// The link whose buffer frames are being taken from.
    reading: Option<LinkId>,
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
    knocking: Option<Ends>,
    /// Dials that wait for an earlier link to the same peer to finish closing.
    deferred: BTreeMap<u32, (PortId, Address)>,
    closing: IdSet,
    history: History,
    timeouts: Timeouts,
    /// Whether any link is unconfirmed, and when they are next checked.
    needs_audit: bool,
    audit_at: Option<u64>,
    linger_at: Option<u64>,
    trim_at: Option<u64>,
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

    fn iter(&mut self) -> impl Iterator<Item = (LinkId, &mut Link)> {
        let slots = (0..).zip(&mut self.slots);
        slots.filter_map(|(id, slot)| Some((LinkId(id), slot.as_deref_mut()?)))
    }
}

impl Tcp {
    /// A transport with no port open yet.
    pub fn new(settings: Settings, timeouts: Timeouts) -> io::Result<Self> {
        let (poller, admission) = (Poller::new()?, Admission::new(Role::Tcp, settings, timeouts)?);
        poller.add(&admission, ADMISSION, Interest::Read)?;
        Ok(Self {
            links: Links::default(),
            pools: Pools::new(),
            poller,
            heat: Heat::default(),
            reading: None,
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
            needs_audit: false,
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
