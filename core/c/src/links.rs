//! A card's window, network or both, behind one pointer.

use selvedge_core::link::Pair;
use selvedge_core::link::datagram::Datagrams;
use selvedge_core::link::handshake::Identity;
use selvedge_core::link::window::{self, Lanes};
use selvedge_core::transport::{
    Carry, Connect, Event, Frame, Header, LinkId, LinkTraits, Outgoing, PortId, Reach, Transport,
};
use selvedge_core::{Address, Error, Loss, Span};

use crate::cipher::Chosen;
use crate::network::{Callbacks, Ports, SelvedgeNetwork};
use crate::window::CachedWindow;

pub(crate) type WindowLink = Lanes<CachedWindow, window::Card>;
pub(crate) type NetworkLink = Datagrams<'static, Callbacks<Ports>, Chosen>;

/// A transport, with what its owner must do for it.
pub(crate) trait Link: Transport {
    fn listen(&mut self, port: PortId, who: &Identity, by: &SelvedgeNetwork) -> Result<(), Error>;
    fn stop_listening(&mut self, port: PortId);
    fn run_timers(&mut self, now: u64);
    /// Prepares for a sleep, and returns when that must end.
    fn rest(&mut self, now: u64) -> u64;
}

impl Link for WindowLink {
    fn listen(&mut self, port: PortId, who: &Identity, _: &SelvedgeNetwork) -> Result<(), Error> {
        self.open_port(port, who)
    }

    fn stop_listening(&mut self, port: PortId) {
        self.close_port(port);
    }

    fn run_timers(&mut self, now: u64) {
        self.tick(now);
    }

    fn rest(&mut self, now: u64) -> u64 {
        match self.count() {
            0 => u64::MAX,
            _ if self.has_work() => now,
            _ => self.tick(now),
        }
    }
}

impl Link for NetworkLink {
    fn listen(&mut self, port: PortId, who: &Identity, by: &SelvedgeNetwork) -> Result<(), Error> {
        self.open_port(port, who).map(|()| self.network_mut().wire.sockets[port.0 as usize] = *by)
    }

    fn stop_listening(&mut self, port: PortId) {
        self.close_port(port);
    }

    fn run_timers(&mut self, now: u64) {
        self.tick(now);
    }

    fn rest(&mut self, now: u64) -> u64 {
        if self.has_work() {
            return now;
        }
        self.settle();
        self.tick(now).unwrap_or(u64::MAX)
    }
}

impl Link for Pair<WindowLink, NetworkLink> {
    fn listen(&mut self, port: PortId, who: &Identity, by: &SelvedgeNetwork) -> Result<(), Error> {
        self.first.listen(port, who, by)?;
        self.second.listen(port, who, by)
    }

    fn stop_listening(&mut self, port: PortId) {
        self.first.stop_listening(port);
        self.second.stop_listening(port);
    }

    fn run_timers(&mut self, now: u64) {
        self.first.run_timers(now);
        self.second.run_timers(now);
    }

    fn rest(&mut self, now: u64) -> u64 {
        self.first.rest(now).min(self.second.rest(now))
    }
}

/// The engine's calls need a transport of known size.
pub(crate) struct Links(pub(crate) &'static mut dyn Link);

macro_rules! forward {
    ($(fn $name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)?;)*) => {$(
        fn $name(&mut self, $($argument: $type),*) $(-> $result)? {
            self.0.$name($($argument),*)
        }
    )*};
}

// SAFETY: every call goes to a transport that keeps the contract.
unsafe impl Connect for Links {
    forward! {
        fn connect(link: LinkId, port: PortId, to: &Address) -> Result<Option<LinkTraits>, Loss>;
        fn accept(link: Option<LinkId>);
        fn close(link: LinkId);
        fn next_event() -> Option<Event>;
    }
}

// SAFETY: as above.
unsafe impl Carry for Links {
    forward! {
        fn send(link: LinkId, frame: &Outgoing<'_>) -> bool;
        fn send_segment(link: LinkId, header: Header, body: Span) -> usize;
        fn flush();
        fn next_frame() -> Option<Frame<'_>>;
        fn read_rest(link: LinkId, to: Span) -> usize;
        fn release(link: LinkId);
    }
}

// SAFETY: it has no methods, since neither link lends memory.
unsafe impl Reach for Links {}
