//! The transport: one reliable-connected queue pair for each link.
//!
//! All queue pairs share one receive queue and one completion queue, so a poll and the memory for
//! receiving cost the same for any number of peers. A frame is one send: the header, then the
//! body. Its immediate data names the connection, and returns room in the `window`.

mod backend;
mod connection;
mod copy;
mod lifecycle;
mod probe;
mod receiving;
mod registrar;
mod sending;
mod transport;
#[cfg(feature = "rig")]
mod usage;
mod window;

use std::collections::VecDeque;
use std::io;

use selvedge_core::transport::{Event, HEADER_BYTES, LinkId, LinkTraits};
use selvedge_linux::Timeouts;
use selvedge_linux::net::{self, Admission, Role};
use selvedge_linux::os::{Interest, Poller};

use self::connection::Connections;
use self::probe::BadPaths;
use self::receiving::{Arrival, Inbox};
use self::registrar::Registrar;
use self::sending::Outbox;
use crate::ibv::{Choice, CompletionQueue, Device, Error, Pad};

/// The length of every send and receive buffer. It is part of the wire format.
const BUFFER_BYTES: usize = 8192 + 256;
/// Enough for the default receive queue and 30 links. It grows with more.
const FIRST_COMPLETIONS: usize = 4095;

// The poller's tokens. A connection's socket has the connection's number.
const ADMISSION: u64 = u64::MAX;
const COMPLETIONS: u64 = u64::MAX - 1;
const DEVICE: u64 = u64::MAX - 2;

/// The transport's settings.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Settings {
    /// The device and its port.
    pub choice: Choice,
    /// How many buffers, of 8.25 KiB each, the shared receive queue holds.
    pub receive_depth: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self { choice: Choice::default(), receive_depth: 256 }
    }
}

/// Selvedge's transport for InfiniBand and RoCE.
pub struct Verbs {
    // First, so that the queue pairs stop before the memory that they use is freed.
    connections: Connections,
    inbox: Inbox,
    outbox: Outbox,
    registrar: Registrar,
    /// What probes write to and read from.
    pad: Pad,
    bad_paths: BadPaths,
    /// The most bytes in one direct copy.
    copy_limit: usize,
    has_reported_shortage: bool,
    completions: CompletionQueue,
    /// The frame that is being offered, or that waits for its link to be announced.
    arrival: Option<Arrival>,
    /// Each with the connection that it is about.
    events: VecDeque<(Event, u32)>,
    /// Queued events that open a link. No frame is offered before them.
    announcements: usize,
    /// The connection that awaits `accept`.
    incoming: Option<u32>,
    /// No connection's deadline is before this.
    alarm: Option<u64>,
    /// The alarm was set after `service` last told of it.
    alarm_is_news: bool,
    /// The next completion wakes the descriptor, and none is expected soon.
    asleep: bool,
    /// Nothing has been sent since the last flush, and no flush is about to follow.
    send_at_once: bool,
    /// A frame has been released since the last poll or flush.
    just_released: bool,
    broken: bool,
    admission: Admission,
    poller: Poller,
    timeouts: Timeouts,
    device: Device,
}

impl Verbs {
    /// Opens a device and fills its receive queue. `role` and `network` say where to listen for
    /// the TCP connections that set links up. An error names what is missing, and its remedy.
    pub fn open(
        settings: &Settings,
        role: Role,
        network: net::Settings,
        timeouts: Timeouts,
    ) -> io::Result<Self> {
        if settings.receive_depth == 0 {
            return Err(Error::setting("verbs_receive_depth", "it must be at least 1").into());
        }
        let device = Device::open(&settings.choice)?;
        let completions = CompletionQueue::new(&device, FIRST_COMPLETIONS)?;
        let admission = Admission::new(role, network, timeouts)?;
        let poller = Poller::new()?;
        poller.add(&admission, ADMISSION, Interest::Read)?;
        poller.add(completions.descriptor(), COMPLETIONS, Interest::Read)?;
        poller.add(device.descriptor(), DEVICE, Interest::Read)?;
        Ok(Self {
            connections: Connections::default(),
            inbox: Inbox::new(&device, settings.receive_depth)?,
            outbox: Outbox::new(&device)?,
            registrar: Registrar::new(&device),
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

    fn traits(&self) -> LinkTraits {
        let mut traits = LinkTraits::new(BUFFER_BYTES - HEADER_BYTES, 32 << 10);
        traits.copy_limit = self.copy_limit;
        traits
    }

    fn report(&mut self, connection: u32, event: impl FnOnce(LinkId) -> Event) {
        if let Some(link) = self.connections[connection].link {
            self.events.push_back((event(link), connection));
        }
    }
}
