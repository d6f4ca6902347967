//! Shared memory between the processes of one host.
//!
//! Each side of a link makes one sealed `memfd`, holding the ring that it writes, and passes it
//! over a Unix socket. The socket then carries wake-ups, and tells of the peer's death. Nothing
//! has a name in a file system unless a folder is configured, and no lock is shared.

mod accept;
mod choice;
mod commons;
mod copy;
mod dial;
mod direct;
mod distance;
mod frames;
mod greeting;
mod half;
mod job;
mod leases;
mod lifecycle;
mod link;
mod loans;
mod names;
mod pace;
mod pending;
mod restart;
mod room;
mod sharing;
mod signals;
mod sleep;
mod transport;

use std::collections::VecDeque;
use std::io;
use std::path::PathBuf;

use selvedge_core::link::handshake::Identity;
use selvedge_core::transport::{Event, Leasing, LinkId, LinkTraits};

pub use self::commons::Commons;
use self::copy::Copier;
pub use self::direct::cross_memory_status;
use self::link::Link;
use self::names::Listener;
use self::pace::Pace;
use self::pending::{Arrival, Attempt, Stranger};
use self::room::Room;
use crate::Timeouts;
use crate::dials::Dials;
use crate::id_set::IdSet;
use crate::os::{self, Poller};
use crate::refusals::Refusals;

/// How shared memory is set up.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Settings {
    /// A folder for the sockets, for containers that share a volume and no network namespace.
    pub folder: Option<PathBuf>,
    /// Whether to copy straight between processes where the kernel allows it.
    pub cross_memory: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self { folder: None, cross_memory: true }
    }
}

/// The shared-memory transport.
#[repr(C)]
pub struct Shm {
    /// By link id. Links of other transports are `None`.
    links: Vec<Option<Box<Link>>>,
    /// The links whose rings are polled. The others are parked.
    hot: IdSet,
    /// The place in `hot` that is polled first.
    cursor: usize,
    pace: Pace,
    /// Whether any of the queues below may hold something for `next_event`.
    eventful: bool,
    /// Whatever it waits for makes the descriptor readable, or is on a timer that sleepers know.
    armed: bool,
    copier: Copier,
    events: VecDeque<Event>,
    /// Peers that have proved the secret; the first may have been offered to the engine.
    arrivals: VecDeque<Arrival>,
    /// Links that refused a frame.
    blocked: IdSet,
    /// Links with a direct copy under way.
    copying: IdSet,
    /// Links whose peer may still be touching a loan that was revoked.
    revoking: IdSet,
    /// Links on their way to being reported lost.
    ending: IdSet,
    /// Links that this side has asked for, and that are not open yet.
    dials: Dials<Attempt>,
    /// Links whose welcome could not be sent or read, and is tried again on a timer.
    retrying: IdSet,
    /// When that is.
    next_retry: u64,
    /// Links whose next frame lies in a lane that there is no address space for.
    cramped: IdSet,
    /// Links that have a lane mapped, or memory shared.
    mapped: IdSet,
    /// How many lanes this side is filling.
    lanes: usize,
    strangers: VecDeque<Stranger>,
    ports: Vec<Option<Port>>,
    poller: Poller,
    room: Room,
    refusals: Refusals,
    /// When to try listeners again, after running out of descriptors or memory.
    paused_until: Option<u64>,
    /// A timer was started that `service` has yet to tell of.
    has_new_timer: bool,
    next_sweep: u64,
    next_tidy: u64,
    /// A word that peers read, to learn whether they can copy from this very process.
    beacon: Box<u64>,
    barriers: bool,
    settings: Settings,
    timeouts: Timeouts,
}

struct Port {
    identity: Identity,
    /// Under its incarnation's id, and then under its well-known name.
    listeners: Vec<Listener>,
}

/// What a descriptor in the poller is.
#[derive(Clone, Copy)]
enum Watched {
    Link(u32),
    Port(u32),
    Stranger(u32),
}

impl Watched {
    fn token(self) -> u64 {
        match self {
            Self::Link(index) => u64::from(index),
            Self::Port(index) => 1 << 32 | u64::from(index),
            Self::Stranger(index) => 2 << 32 | u64::from(index),
        }
    }

    fn from_token(token: u64) -> Self {
        [Self::Link, Self::Port, Self::Stranger][(token >> 32) as usize](token as u32)
    }
}

/// What every link carries.
const TRAITS: LinkTraits = {
    let mut traits = LinkTraits::new(half::FRAME_LIMIT, 32 << 10);
    (traits.copy_limit, traits.arrives_on_send, traits.early) = (4 << 20, true, true);
    (traits.direct_from, traits.gathers, traits.revokes) = (16 << 10, false, true);
    traits.leasing = Leasing::Mapped;
    traits
};

/// The same before the peer has admitted the link, which it may yet refuse.
const EARLY_TRAITS: LinkTraits = {
    let mut traits = TRAITS;
    traits.arrives_on_send = false;
    traits
};

impl Shm {
    /// The transport, with no port open.
    pub fn new(settings: &Settings, timeouts: Timeouts) -> io::Result<Self> {
        Ok(Self {
            links: Vec::new(),
            hot: IdSet::default(),
            cursor: 0,
            pace: Pace::default(),
            eventful: false,
            armed: false,
            copier: Copier::for_this_cpu(),
            events: VecDeque::new(),
            arrivals: VecDeque::new(),
            blocked: IdSet::default(),
            copying: IdSet::default(),
            revoking: IdSet::default(),
            ending: IdSet::default(),
            dials: Dials::new(),
            retrying: IdSet::default(),
            next_retry: 0,
            cramped: IdSet::default(),
            mapped: IdSet::default(),
            lanes: 0,
            strangers: VecDeque::new(),
            ports: Vec::new(),
            poller: Poller::new()?,
            room: Room::new(),
            refusals: Refusals::default(),
            paused_until: None,
            has_new_timer: false,
            next_sweep: 0,
            next_tidy: 0,
            beacon: Box::new(u64::from_ne_bytes(os::random()?)),
            barriers: false,
            settings: settings.clone(),
            timeouts,
        })
    }

    /// Whether `link` is one of this transport's.
    #[inline(always)]
    pub fn carries(&self, link: LinkId) -> bool {
        matches!(self.links.get(link.0 as usize), Some(Some(_)))
    }

    /// Whether a sleep that began after the last `prepare_sleep` may go on.
    #[inline]
    pub fn is_armed(&self) -> bool {
        self.armed
    }

    /// Notes that there is something to do that no descriptor will announce.
    #[inline]
    fn stir(&mut self) {
        (self.eventful, self.armed) = (true, false);
    }

    fn start_timer(&mut self) {
        (self.has_new_timer, self.armed) = (true, false);
    }

    fn announce(&mut self, event: Event) {
        self.events.push_back(event);
        self.stir();
    }

    /// The name of the routine that copies payloads on this CPU.
    pub fn copy_routine() -> &'static str {
        Copier::for_this_cpu().name()
    }

    fn install(&mut self, id: u32, link: Link) {
        if self.links.len() <= id as usize {
            self.links.resize_with(id as usize + 1, || None);
            // So that the data path never grows a list.
            let count = self.links.len();
            self.lists().into_iter().for_each(|list| list.cover(count));
        }
        self.links[id as usize] = Some(Box::new(link));
    }

    fn lists(&mut self) -> [&mut IdSet; 8] {
        let Self { hot, blocked, copying, revoking, ending, retrying, cramped, mapped, .. } = self;
        [hot, blocked, copying, revoking, ending, retrying, cramped, mapped]
    }
}

/// The link with this id, which the engine vouches for.
#[inline(always)]
fn at(links: &mut [Option<Box<Link>>], id: u32) -> &mut Link {
    links[id as usize].as_mut().expect("the link exists")
}
