//! Looking up host names, without holding up progress.
//!
//! The C library's resolver blocks, so a few threads call it, and end when nothing is left to ask.
//! To the routing this is one more transport: its link "opens" at the address that was found, and
//! is then dialled by a real one.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::net::{IpAddr, ToSocketAddrs};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use selvedge_core::address::Form;
use selvedge_core::link::handshake::Identity;
use selvedge_core::transport::{
    Carry, Connect, Event, Frame, Header, LinkId, LinkTraits, Outgoing, PortId, Reach,
};
use selvedge_core::{Address, Loss, Span};
use selvedge_linux::os::{self, Bell, Global, Origin};
use selvedge_linux::{Backend, report};

use crate::{Error, ErrorKind};

const MOST_THREADS: usize = 8;
/// A name that is not found is asked for again after this many nanoseconds, until the connect
/// timeout. A scheduler may publish a name only once its host has started.
const RETRY: u64 = 500_000_000;

/// They must end before the library is unloaded.
static THREADS: Global<Vec<(Origin, JoinHandle<()>)>> = Global::new(Vec::new());

pub(crate) fn join_lookups() {
    for (origin, thread) in THREADS.with(std::mem::take) {
        if origin.is_inherited() { std::mem::forget(thread) } else { drop(thread.join()) }
    }
}

/// Where a well-known port by its host's name is now. Any other address stays as it is. It blocks.
pub fn resolve(address: &Address) -> io::Result<Address> {
    let Form::Host(name, port) = address.form() else { return Ok(*address) };
    let mut ips = Vec::from_iter((name, port).to_socket_addrs()?.map(|found| found.ip()));
    // Two sides must agree on what a name means, so IPv4 comes first. The other family comes next.
    ips.sort_by_key(IpAddr::is_ipv6);
    ips.dedup();
    if let Some(v6 @ 1..) = ips.iter().position(IpAddr::is_ipv6) {
        ips[1..=v6].rotate_right(1);
    }
    Address::at_any(&ips, port).ok_or(io::ErrorKind::NotFound.into())
}

/// The same for a listener, which takes the first IP address.
pub(crate) fn where_to_listen(address: &Address) -> crate::Result<Address> {
    let found = resolve(address).map_err(|error| {
        Error::new(ErrorKind::BadAddress, format_args!("cannot listen at {address}: {error}"))
    })?;
    Ok(if let Form::Socket(first) = found.form() { first.into() } else { found })
}

#[derive(Default)]
struct Desk {
    /// Each with its link and its serial number.
    asked: VecDeque<(u32, u64, Address)>,
    answered: Vec<(u32, u64, io::Result<Address>)>,
    threads: usize,
}

struct Office {
    desk: Mutex<Desk>,
    bell: Bell,
}

impl Office {
    fn desk(&self) -> MutexGuard<'_, Desk> {
        self.desk.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn work(&self) {
        loop {
            let mut desk = self.desk();
            let Some((link, serial, address)) = desk.asked.pop_front() else {
                return desk.threads -= 1;
            };
            drop(desk);
            let answer = resolve(&address);
            self.desk().answered.push((link, serial, answer));
            self.bell.ring();
        }
    }
}

struct Lookup {
    address: Address,
    serial: u64,
    until: u64,
    failure: Option<io::Error>,
}

pub(super) struct Lookups {
    origin: Origin,
    office: Arc<Office>,
    by_link: BTreeMap<u32, Lookup>,
    /// When to ask again, the link and its serial number, soonest first.
    retries: VecDeque<(u64, u32, u64)>,
    events: VecDeque<Event>,
    serial: u64,
    patience: Duration,
}

impl Lookups {
    pub(super) fn new(patience: Duration) -> io::Result<Self> {
        let office = Arc::new(Office { desk: Mutex::default(), bell: Bell::new()? });
        let (by_link, retries, events) = Default::default();
        Ok(Self { origin: Origin::here(), office, by_link, retries, events, serial: 0, patience })
    }

    fn ask(&mut self, link: u32, serial: u64) {
        let Some(lookup) = self.by_link.get(&link).filter(|it| it.serial == serial) else { return };
        let mut desk = self.office.desk();
        desk.asked.push_back((link, serial, lookup.address));
        if desk.threads == MOST_THREADS {
            return;
        }
        let office = self.office.clone();
        match os::spawn("selvedge-names", move || office.work()) {
            Ok(thread) => {
                desk.threads += 1;
                THREADS.with(|all| {
                    all.retain(|(origin, it)| origin.is_inherited() || !it.is_finished());
                    all.push((Origin::here(), thread));
                });
            }
            // A pause is better than no peer.
            Err(_) if desk.threads == 0 => {
                desk.threads = 1;
                drop(desk);
                self.office.work();
            }
            Err(_) => {}
        }
    }

    fn take_answer(&mut self, link: u32, serial: u64, answer: io::Result<Address>, now: u64) {
        let Some(lookup) = self.by_link.get_mut(&link).filter(|it| it.serial == serial) else {
            return;
        };
        self.events.push_back(match answer {
            Ok(address) => {
                Event::Opened { link: LinkId(link), address, traits: LinkTraits::new(0, 0) }
            }
            Err(error) if now < lookup.until => {
                lookup.failure = Some(error);
                return self.retries.push_back((now + RETRY, link, serial));
            }
            Err(error) => {
                report!("cannot find the host of {}: {error}", lookup.address);
                Event::Lost(LinkId(link), Loss::NoHost)
            }
        });
        self.by_link.remove(&link);
    }
}

impl Drop for Lookups {
    fn drop(&mut self) {
        if !self.origin.is_inherited() {
            self.office.desk().asked.clear();
        }
    }
}

impl Backend for Lookups {
    fn name(&self) -> &'static str {
        "name lookup"
    }

    fn open_port(&mut self, _: PortId, _: &mut Identity) -> io::Result<()> {
        Ok(())
    }

    fn publish(&mut self, _: PortId, _: &Identity) {}

    fn close_port(&mut self, _: PortId) {}

    fn reaches(&self, _: PortId, _: &Address) -> Result<(), &'static str> {
        Err("it only finds addresses")
    }

    fn why_waiting(&self, link: LinkId) -> String {
        match self.by_link.get(&link.0).and_then(|lookup| lookup.failure.as_ref()) {
            Some(error) => format!("{error}: check the host's name"),
            None => "the name server has not answered: check /etc/resolv.conf".into(),
        }
    }

    fn descriptor(&self) -> BorrowedFd<'_> {
        self.office.bell.as_fd()
    }

    fn service(&mut self, now: u64, readable: bool) -> Option<u64> {
        if readable {
            self.office.bell.clear();
            let answered = std::mem::take(&mut self.office.desk().answered);
            for (link, serial, answer) in answered {
                self.take_answer(link, serial, answer, now);
            }
        }
        while let Some(&(_, link, serial)) = self.retries.front().filter(|it| it.0 <= now) {
            self.retries.pop_front();
            self.ask(link, serial);
        }
        self.retries.front().map(|&(time, ..)| time)
    }

    fn is_hot(&self) -> bool {
        !self.events.is_empty()
    }

    fn prepare_sleep(&mut self) -> bool {
        self.events.is_empty()
    }
}

// SAFETY: it is given no memory.
unsafe impl Connect for Lookups {
    fn connect(
        &mut self,
        link: LinkId,
        _: PortId,
        address: &Address,
    ) -> Result<Option<LinkTraits>, Loss> {
        self.serial += 1;
        let until =
            os::now().saturating_add(self.patience.as_nanos().try_into().unwrap_or(u64::MAX));
        self.by_link.insert(
            link.0,
            Lookup { address: *address, serial: self.serial, until, failure: None },
        );
        self.ask(link.0, self.serial);
        Ok(None)
    }

    fn accept(&mut self, _: Option<LinkId>) {}

    fn close(&mut self, link: LinkId) {
        let is_its = |event: &Event| matches!(event, Event::Opened { link: it, .. } | Event::Lost(it, _) if *it == link);
        self.by_link.remove(&link.0);
        self.events.retain(|event| !is_its(event));
        self.events.push_back(Event::Lost(link, Loss::Removed));
    }

    fn next_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }
}

// SAFETY: it takes no frame and gives none.
unsafe impl Carry for Lookups {
    fn send(&mut self, _: LinkId, _: &Outgoing<'_>) -> bool {
        false
    }

    fn send_segment(&mut self, _: LinkId, _: Header, _: Span) -> usize {
        0
    }

    fn next_frame(&mut self) -> Option<Frame<'_>> {
        None
    }

    fn release(&mut self, _: LinkId) {}
}

// SAFETY: it has no methods.
unsafe impl Reach for Lookups {}
