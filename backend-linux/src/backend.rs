//! What a transport adds to the engine's contract in order to live in a Linux process:
//! listening, timers and sleep.

use std::io;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::Duration;

use selvedge_core::Address;
use selvedge_core::link::connector::{Connector, Medium};
use selvedge_core::link::handshake::Identity;
use selvedge_core::transport::{LinkId, PortId, Transport};

use crate::os::{Interest, Poller};

/// Why a dial waits, as several transports can find.
pub(crate) const NOBODY_LISTENS: &str =
    "nothing listens there yet: start it or check the address, before `connect_timeout` passes";
pub(crate) const NOT_ACCEPTED: &str = "its process has not accepted the connection, which it \
    does only while it makes progress: check that it is not stopped, and that its progress thread is on";

/// How long transports wait.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Timeouts {
    /// How long a well-known address that nobody holds is retried: `connect_timeout`.
    pub connect: Duration,
    /// How long a host may be silent before its peers are lost: `peer_timeout`.
    pub peer: Duration,
    /// How long closing waits for accepted messages to leave.
    pub linger: Duration,
}

impl Timeouts {
    /// How long to call a well-known address, where only silence says that nobody holds it. One
    /// that is held needs time to answer, however short `connect` is.
    pub(crate) fn calling(&self) -> Duration {
        self.connect.max(Duration::from_secs(1))
    }

    /// A new dial that keeps to them.
    pub(crate) fn connector(&self, medium: Medium, address: &Address) -> Connector {
        let nanos = |time: Duration| time.as_nanos().try_into().unwrap_or(u64::MAX);
        Connector::new(medium, address, nanos(self.connect), nanos(self.peer))
    }
}

impl Default for Timeouts {
    fn default() -> Self {
        let seconds = Duration::from_secs;
        Self { connect: seconds(30), peer: seconds(30), linger: seconds(5) }
    }
}

/// What keeps others from reading and altering a link's traffic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Protection {
    /// It never leaves the host.
    Local,
    /// It is encrypted and authenticated.
    Encrypted,
    /// Nothing: both sides trust the network.
    Trusted,
    /// The link is not open yet, or its transport does not say.
    Unknown,
}

impl Protection {
    #[doc(hidden)]
    pub fn of_network(is_sealed: Option<bool>) -> Self {
        is_sealed.map_or(Self::Unknown, |it| if it { Self::Encrypted } else { Self::Trusted })
    }
}

impl std::fmt::Display for Protection {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::Local => "within this host",
            Self::Encrypted => "encrypted",
            Self::Trusted => "in the clear, on a trusted network",
            Self::Unknown => "not known",
        })
    }
}

/// A transport that the host library can drive. Times are those of [`os::now`](crate::os::now).
///
/// The host asks for frames and events on every poll while [`is_hot`](Self::is_hot) holds, and
/// reads that again after each call that it makes. It calls [`service`](Self::service) about
/// every 50 µs while the program polls, and before and after it sleeps.
pub trait Backend: Transport + Send {
    /// The name that users know it by, in lower case.
    fn name(&self) -> &'static str;

    /// Starts listening for an endpoint, and writes how to reach it into `identity.life`.
    fn open_port(&mut self, port: PortId, identity: &mut Identity) -> io::Result<()>;

    /// Gives the endpoint's final identity, once every transport has opened the port.
    fn publish(&mut self, port: PortId, identity: &Identity);

    /// Stops listening. The engine has closed the port's links already.
    fn close_port(&mut self, port: PortId);

    /// Whether this transport could lead from `port` to `address`, or why not.
    fn reaches(&self, port: PortId, address: &Address) -> Result<(), &'static str>;

    /// Why `link` is still being dialled, and the remedy. The host reports it after some seconds.
    fn why_waiting(&self, link: LinkId) -> String {
        let _ = link;
        "it has not answered: check that it is running and making progress".into()
    }

    /// Changes [`Timeouts::linger`] for the links that are closed from now on.
    fn set_linger(&mut self, linger: Duration) {
        let _ = linger;
    }

    /// What protects a link's traffic.
    fn protection(&self, link: LinkId) -> Protection {
        let _ = link;
        Protection::Unknown
    }

    /// How many network paths a link is using now.
    fn rails(&self, link: LinkId) -> usize {
        let _ = link;
        1
    }

    /// A descriptor that is readable while [`service`](Self::service) has something to do.
    fn descriptor(&self) -> BorrowedFd<'_>;

    /// Has `set` report `token` whenever the descriptor is readable. It is called before any port
    /// is opened. A transport whose descriptor is an `epoll` set gives its members instead.
    #[doc(hidden)]
    fn join(&mut self, set: &Arc<Poller>, token: u64) -> io::Result<()> {
        set.add(self.descriptor(), token, Interest::Read)
    }

    /// Runs timers and, if the descriptor is `readable`, handles what made it so. Returns when it
    /// must next be called even if nothing happens.
    fn service(&mut self, now: u64, readable: bool) -> Option<u64>;

    /// Whether it has frames, events or held output, or expects some soon enough to be polled.
    fn is_hot(&self) -> bool;

    /// Arranges that anything new makes the descriptor readable. False if there is work already.
    fn prepare_sleep(&mut self) -> bool;
}
