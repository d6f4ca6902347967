//! The transport's parts, and how they are opened.

use std::collections::VecDeque;
use std::io;

use selvedge_core::link::seal::TAG_BYTES;
use selvedge_core::transport::{Event, HEADER_BYTES, Leasing, LinkId, LinkTraits};
use selvedge_linux::Timeouts;
use selvedge_linux::net::{self, Admission, Role};
use selvedge_linux::os::{Interest, Poller};

use super::bad_paths::BadPaths;
use super::connection::Connections;
use super::inbox::{Arrival, BUFFER_BYTES, Inbox};
use super::outbox::{Outbox, SEND_DEPTH};
use super::reach::REACH_DEPTH;
use super::registrar::Registrar;
use crate::ibv::{Choice, CompletionQueue, Device, Error, Pad};

/// Enough for the default receive queue and 30 links. It grows with more.
const FIRST_COMPLETIONS: usize = 4095;

// The poller's tokens. A connection's socket has the connection's number.
pub(super) const ADMISSION: u64 = u64::MAX;
pub(super) const COMPLETIONS: u64 = u64::MAX - 1;
pub(super) const DEVICE: u64 = u64::MAX - 2;
pub(super) const UNMAPPED: u64 = u64::MAX - 3;

/// The transport's settings.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Settings {
    /// The device and its port.
    pub choice: Choice,
    /// How many buffers, of 8.25 KiB each, the shared receive queue holds.
    pub receive_depth: usize,
    /// Whether to keep the registrations of large buffers. A thread then watches for their unmapping.
    pub caches_registrations: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self { choice: Choice::default(), receive_depth: 256, caches_registrations: true }
    }
}

/// Selvedge's transport for InfiniBand and RoCE.
pub struct Verbs {
    // First, so that the queue pairs stop before the memory that they use is freed.
    pub(super) connections: Connections,
    pub(super) inbox: Inbox,
    pub(super) outbox: Outbox,
    pub(super) registrar: Registrar,
    /// What probes write to and read from.
    pub(super) pad: Pad,
    pub(super) bad_paths: BadPaths,
    /// The most bytes in one direct copy.
    pub(super) copy_limit: usize,
    pub(super) has_reported_shortage: bool,
    pub(super) completions: CompletionQueue,
    /// The frame that is being offered, or that waits for its link to be announced.
    pub(super) arrival: Option<Arrival>,
    /// Each with the connection that it is about.
    pub(super) events: VecDeque<(Event, u32)>,
    /// Queued events that open a link. No frame is offered before them.
    pub(super) announcements: usize,
    /// The connection that awaits `accept`.
    pub(super) incoming: Option<u32>,
    /// No connection's deadline is before this.
    pub(super) alarm: Option<u64>,
    /// The alarm was set after `service` last told of it.
    pub(super) alarm_is_news: bool,
    /// The next completion wakes the descriptor, and none is expected soon.
    pub(super) asleep: bool,
    /// Nothing has been sent since the last flush, and no flush is about to follow.
    pub(super) send_at_once: bool,
    /// A frame has been released since the last poll or flush.
    pub(super) just_released: bool,
    pub(super) broken: bool,
    is_trusted: bool,
    pub(super) admission: Admission,
    pub(super) poller: Poller,
    pub(super) timeouts: Timeouts,
    pub(super) device: Device,
}

impl Verbs {
    /// Opens a device and fills its receive queue. `role` and `network` say where to listen for
    /// the TCP connections that set links up. An error names what is missing, and its remedy.
    pub fn open(
        settings: &Settings,
        role: Role,
        mut network: net::Settings,
        timeouts: Timeouts,
    ) -> io::Result<Self> {
        if settings.receive_depth == 0 {
            return Err(Error::setting("verbs_receive_depth", "it must be at least 1").into());
        }
        let device = Device::open(&settings.choice)?;
        let completions = CompletionQueue::new(&device, FIRST_COMPLETIONS)?;
        let is_trusted = super::trust::covers(&network.trusted, &device);
        network.trusted = if is_trusted { net::Trusted::all() } else { net::Trusted::default() };
        let admission = Admission::new(role, network, timeouts)?;
        let poller = Poller::new()?;
        poller.add(&admission, ADMISSION, Interest::Read)?;
        poller.add(completions.descriptor(), COMPLETIONS, Interest::Read)?;
        poller.add(device.descriptor(), DEVICE, Interest::Read)?;
        let registrar = Registrar::new(&device, settings.caches_registrations)?;
        poller.add(&*registrar.cache.bell, UNMAPPED, Interest::Read)?;
        Ok(Self {
            connections: Connections::default(),
            inbox: Inbox::new(&device, settings.receive_depth)?,
            outbox: Outbox::new(&device)?,
            registrar,
            pad: Pad::new(&device)?,
            bad_paths: BadPaths::default(),
            // Frames queue behind a copy, and a region cannot be removed during one.
            copy_limit: device.port().max_message.min(4 << 20),
            has_reported_shortage: false,
            completions,
            arrival: None,
            events: VecDeque::new(),
            announcements: 0,
            incoming: None,
            alarm: None,
            alarm_is_news: false,
            asleep: false,
            send_at_once: true,
            just_released: false,
            broken: false,
            is_trusted,
            admission,
            poller,
            timeouts,
            device,
        })
    }

    /// The device. It displays as its name, port, GID and MTU.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Whether this side would let traffic go in the clear, and by RDMA reads and writes.
    pub fn is_trusted(&self) -> bool {
        self.is_trusted
    }

    /// What the completion queue must hold, with `more` connections. When a queue pair fails, even
    /// its unsignalled sends complete.
    pub(super) fn completions_needed(&self, more: usize) -> usize {
        let reaching = self.connections.iter().filter(|it| it.reach.outward.is_some()).count();
        self.inbox.depth()
            + (self.connections.len() + more) * SEND_DEPTH as usize
            + reaching * REACH_DEPTH as usize
    }

    pub(super) fn traits(&self, number: u32) -> LinkTraits {
        let mut traits = LinkTraits::new(BUFFER_BYTES - HEADER_BYTES - TAG_BYTES, 32 << 10);
        (traits.direct_from, traits.copy_limit) = (super::copy::WORTH_REGISTERING, self.copy_limit);
        if self.connections[number].keys.is_none() {
            traits.leasing = Leasing::Served;
        }
        traits
    }

    pub(super) fn report(&mut self, connection: u32, event: impl FnOnce(LinkId) -> Event) {
        if let Some(link) = self.connections[connection].link {
            self.events.push_back((event(link), connection));
        }
    }
}
