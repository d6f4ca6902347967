//! The window transport: the core's lanes, over a card's PCIe BAR.
//!
//! Processes share a window by locking one byte of its file for each lane that they use, so the
//! kernel frees the lanes of one that dies. A window has no doorbell: a sleeping host wakes
//! to look at it for as long as it has a link there.

use std::ffi::CString;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use selvedge_core::link::handshake::Identity;
use selvedge_core::link::ring::RawWindow;
use selvedge_core::link::window::{Host, Lanes, MAX_LANES, MIN_WINDOW_BYTES};
use selvedge_core::transport::{
    Carry, Connect, Event, Frame, Header, LinkId, LinkTraits, Outgoing, PortId, Reach,
};
use selvedge_core::{Address, Loss, Span};

use crate::os::{self, Bell, Descriptor, Mapping};
use crate::{Backend, Protection, Timeouts};

/// How often a sleeping host looks at the window, in nanoseconds.
const LOOK: u64 = 500_000;

/// Links to the card behind one window, for every endpoint of one domain.
pub struct Window {
    lanes: Lanes<RawWindow, Host>,
    /// The link in each lane that this domain has locked.
    held: [Option<LinkId>; MAX_LANES],
    ports: Vec<Option<Identity>>,
    /// Whether `service` last asked to be called again.
    watching: bool,
    file: Descriptor,
    never_ready: Bell,
    /// What `lanes` works on, so it is dropped later.
    _mapping: Mapping,
}

impl Window {
    /// Maps the window at `path`, such as `/sys/bus/pci/devices/0000:03:00.0/resource2`.
    pub fn open(path: &Path, timeouts: Timeouts) -> io::Result<Self> {
        Self::map(path, timeouts)
            .map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", path.display())))
    }

    fn map(path: &Path, timeouts: Timeouts) -> io::Result<Self> {
        let file = Descriptor::open_file(&CString::new(path.as_os_str().as_bytes())?)?;
        let len = file.status()?.st_size as usize;
        if len < MIN_WINDOW_BYTES {
            let why = format!("it has {len} bytes, and a window has at least {MIN_WINDOW_BYTES}");
            return Err(io::Error::new(io::ErrorKind::InvalidInput, why));
        }
        let mapping = Mapping::device(&file, len)?;
        // SAFETY: only `lanes` uses the span, and it is dropped before the mapping.
        let window = RawWindow::new(unsafe { mapping.span() });
        let nanos = |time: Duration| time.as_nanos().try_into().unwrap_or(u64::MAX);
        let (connect, liveness) = (nanos(timeouts.calling()), nanos(timeouts.peer));
        Ok(Self {
            lanes: Lanes::host(window, connect, liveness, os::random()?),
            held: [None; MAX_LANES],
            ports: Vec::new(),
            watching: false,
            file,
            never_ready: Bell::new()?,
            _mapping: mapping,
        })
    }

    fn claim(&mut self, link: LinkId) -> Result<usize, Loss> {
        for lane in (0..self.lanes.count()).filter(|&lane| self.held[lane].is_none()) {
            if !self.file.lock_byte(lane).map_err(|error| os::loss_of(&error))? {
                continue;
            }
            self.held[lane] = Some(link);
            return Ok(lane);
        }
        let lanes = self.lanes.count();
        crate::report!(
            "all {lanes} lanes of the card's window are in use: close an endpoint that uses the \
             card, or give the card a larger window"
        );
        Err(Loss::TooManyPeers)
    }

    fn let_go(&mut self, link: LinkId) {
        if let Some(lane) = self.held.iter().position(|&held| held == Some(link)) {
            self.held[lane] = None;
            self.file.unlock_byte(lane);
        }
    }

    fn identity(&mut self, port: PortId) -> &mut Option<Identity> {
        self.ports.resize(self.ports.len().max(port.0 as usize + 1), None);
        &mut self.ports[port.0 as usize]
    }
}

impl Backend for Window {
    fn name(&self) -> &'static str {
        "window"
    }

    fn open_port(&mut self, _: PortId, identity: &mut Identity) -> io::Result<()> {
        match identity.well_known {
            Some(_) => Err(io::Error::new(io::ErrorKind::Unsupported, "only the card listens")),
            None => Ok(()),
        }
    }

    fn publish(&mut self, port: PortId, identity: &Identity) {
        *self.identity(port) = Some(*identity);
    }

    fn close_port(&mut self, port: PortId) {
        *self.identity(port) = None;
    }

    fn reaches(&self, _: PortId, address: &Address) -> Result<(), &'static str> {
        match (self.lanes.has_card(), self.lanes.lists(address)) {
            (false, _) => Err("no card has set the window up"),
            (_, false) => Err("the peer is not the card behind the window"),
            _ => Ok(()),
        }
    }

    fn protection(&self, _: LinkId) -> Protection {
        Protection::Local
    }

    fn descriptor(&self) -> BorrowedFd<'_> {
        self.never_ready.as_fd()
    }

    fn service(&mut self, now: u64, _: bool) -> Option<u64> {
        self.watching = self.lanes.is_in_use();
        self.watching.then(|| self.lanes.tick(now).min(now + LOOK))
    }

    fn is_hot(&self) -> bool {
        self.lanes.is_in_use()
    }

    fn prepare_sleep(&mut self) -> bool {
        self.watching == self.lanes.is_in_use() && !self.lanes.has_work()
    }
}

// SAFETY: it keeps no memory that an event could give back.
unsafe impl Connect for Window {
    fn connect(
        &mut self,
        link: LinkId,
        port: PortId,
        address: &Address,
    ) -> Result<Option<LinkTraits>, Loss> {
        let identity = self.identity(port).ok_or(Loss::NoRoute)?;
        let lane = self.claim(link)?;
        self.lanes.call(lane, link, &identity, address).inspect_err(|_| self.let_go(link))?;
        Ok(None)
    }

    fn accept(&mut self, link: Option<LinkId>) {
        self.lanes.accept(link);
    }

    fn close(&mut self, link: LinkId) {
        self.lanes.close(link);
    }

    fn next_event(&mut self) -> Option<Event> {
        let event = self.lanes.next_event()?;
        if let Event::Lost(link, _) = event {
            self.let_go(link);
        }
        Some(event)
    }
}

// SAFETY: every span goes to `Lanes`, which keeps the contract.
unsafe impl Carry for Window {
    fn send(&mut self, link: LinkId, frame: &Outgoing<'_>) -> bool {
        self.lanes.send(link, frame)
    }

    fn send_segment(&mut self, link: LinkId, header: Header, body: Span) -> usize {
        self.lanes.send_segment(link, header, body)
    }

    fn next_frame(&mut self) -> Option<Frame<'_>> {
        self.lanes.next_frame()
    }

    fn release(&mut self, link: LinkId) {
        self.lanes.release(link);
    }
}

// SAFETY: it has no methods.
unsafe impl Reach for Window {}
