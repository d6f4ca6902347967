//! The sockets as the core's [`Network`], and the choice of which to read.
//!
//! A socket is read when the poller says so, and at every poll while frames are moving. Once they
//! stop, the transport costs the polling loop nothing.

use std::collections::VecDeque;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd};

use selvedge_core::Loss;
use selvedge_core::link::datagram::{Arrival, Discard, Network};
use selvedge_core::transport::PortId;

use super::calls::{self, PACKETS, Packet};
use crate::net::{Bound, Kind, Settings, Socket, owner, source_for};
use crate::os::{Interest, Poller};
use crate::refusals::Refusals;

/// Sockets cool after between one and two periods with no frame.
const PERIOD: u64 = 500_000;
/// The most sockets that are read at every poll.
const SPUN: usize = 4;
/// How many reads without a sleep repay the two calls that leave and rejoin the poller.
const STREAK: u32 = 8;
/// The most dropped datagrams that are logged in a second.
const LOGGED: u64 = 10;

struct Port {
    socket: Socket,
    ip: IpAddr,
    /// The addresses that callers must be reached from, unless any will do.
    only: Option<Vec<IpAddr>>,
    /// Its host, if shared memory is preferred to this transport.
    host: u64,
    has_offload: bool,
    /// It is in `Sockets::active`.
    is_active: bool,
    /// It is in the poller, which costs each arriving packet a wake-up.
    is_watched: bool,
    /// It has sent or received in this period.
    was_used: bool,
    /// Its last read found something, so the next asks for a batch.
    is_busy: bool,
    /// Its error queue may hold something.
    has_errors: bool,
    reads: u32,
}

pub(super) struct Sockets {
    pub(super) settings: Settings,
    ports: Vec<Option<Port>>,
    pub(super) poller: Poller,
    /// The ports to read, in turn.
    active: VecDeque<PortId>,
    /// What has been read and not handed on.
    packets: VecDeque<(PortId, Packet)>,
    /// The last read probably emptied its socket, so the engine is spared another before it acts.
    is_drained: bool,
    /// For how many more periods frames count as moving.
    heat: u8,
    period_ends: u64,
    checksum: crc32fast::Hasher,
    refusals: Refusals,
    discards: u64,
    second_ends: u64,
}

impl Sockets {
    pub(super) fn new(settings: Settings) -> io::Result<Self> {
        Ok(Self {
            settings,
            ports: Vec::new(),
            poller: Poller::new()?,
            active: VecDeque::new(),
            packets: VecDeque::with_capacity(PACKETS),
            is_drained: false,
            heat: 0,
            period_ends: 0,
            checksum: crc32fast::Hasher::new(),
            refusals: Refusals::default(),
            discards: 0,
            second_ends: 0,
        })
    }

    pub(super) fn open(&mut self, id: PortId, bound: Bound, host: u64) -> io::Result<()> {
        let (socket, only) = (bound.socket, bound.is_picky.then_some(bound.ips));
        let (ip, index) = (socket.local_address()?.ip(), id.0 as usize);
        self.poller.add(&socket, id.0.into(), Interest::Read)?;
        self.ports.resize_with(self.ports.len().max(index + 1), || None);
        self.active.reserve(self.ports.len());
        self.ports[index] = Some(Port {
            has_offload: calls::configure(&socket, ip.is_ipv6()),
            socket,
            ip,
            only,
            host,
            is_active: false,
            is_watched: true,
            was_used: false,
            is_busy: false,
            has_errors: false,
            reads: 0,
        });
        Ok(())
    }

    pub(super) fn close(&mut self, id: PortId) {
        if let Some(port) = self.ports.get_mut(id.0 as usize).and_then(Option::take) {
            self.poller.remove(&port.socket);
        }
        self.active.retain(|&active| active != id);
        self.packets.retain(|&(port, _)| port != id);
    }

    pub(super) fn reaches(&self, id: PortId, to: IpAddr) -> Result<(), &'static str> {
        let port = self.ports.get(id.0 as usize).and_then(Option::as_ref);
        let own = port.ok_or("this endpoint has no UDP socket")?.ip;
        let is_dual = own.is_ipv6() && own.is_unspecified();
        if own.is_ipv4() == to.is_ipv4() || is_dual {
            return Ok(());
        }
        Err("one side's UDP socket is IPv4 and the other's IPv6: set SELVEDGE_IFACE to match")
    }

    pub(super) fn descriptor(&self) -> BorrowedFd<'_> {
        self.poller.as_fd()
    }

    #[inline]
    pub(super) fn is_hot(&self) -> bool {
        !self.active.is_empty()
    }

    /// Notes that frames are moving, as opposed to keep-alives or garbage.
    #[inline]
    pub(super) fn warm(&mut self) {
        self.heat = 2;
    }

    pub(super) fn service(&mut self, now: u64, readable: bool) {
        if now >= self.period_ends {
            self.period_ends = now + PERIOD;
            self.heat = self.heat.saturating_sub(1);
            self.rest(|port| !std::mem::take(&mut port.was_used));
        }
        if now >= self.second_ends && self.discards > 0 {
            if self.discards > LOGGED {
                log::warn!("dropped {} more datagrams", self.discards - LOGGED);
            }
            (self.discards, self.second_ends) = (0, now + 1_000_000_000);
        }
        if !readable {
            return;
        }
        self.is_drained = false;
        for id in self.poller.ready().map(|ready| PortId(ready.token as u32)) {
            let Some(port) = port_of(&mut self.ports, id) else { continue };
            // The poller does not tell errors from data. A read that finds data takes this back.
            (port.has_errors, port.was_used) = (true, true);
            if !std::mem::replace(&mut port.is_active, true) {
                self.active.push_back(id);
            }
        }
    }

    /// Leaves every socket to the poller. False if one could not be.
    pub(super) fn cool(&mut self) -> bool {
        self.heat = 0;
        self.rest(|_| true);
        self.active.is_empty()
    }

    fn rest(&mut self, mut is_quiet: impl FnMut(&mut Port) -> bool) {
        let Self { active, ports, poller, .. } = self;
        active.retain(|&id| {
            port_of(ports, id).is_some_and(|it| !is_quiet(it) || !it.rest(id, poller))
        });
    }

    /// Reads the next active socket that has anything. Packets are queued; an error is returned.
    fn read(&mut self, inbox: &mut [u8]) -> Option<Arrival> {
        for _ in 0..self.active.len() {
            let id = self.active.pop_front()?;
            let port = port_of(&mut self.ports, id)?;
            let each = |packet| self.packets.push_back((id, packet));
            let read = match port.is_busy {
                true => calls::receive::<PACKETS>(&port.socket, inbox, each),
                false => calls::receive::<1>(&port.socket, inbox, each),
            };
            port.is_busy = read.is_ok();
            let mut bounce = None;
            match read {
                Ok(count) => {
                    self.is_drained = count < PACKETS && self.active.is_empty();
                    (port.was_used, port.reads) = (true, port.reads.saturating_add(1));
                    port.has_errors &= !port.is_watched;
                    if port.reads == STREAK && port.is_watched && self.heat > 0 {
                        self.poller.remove(&port.socket);
                        port.is_watched = false;
                    }
                }
                Err(error) if error.kind() != io::ErrorKind::WouldBlock => port.has_errors = true,
                // Errors wait until now, so that a peer's last frames come before its death.
                Err(_) if port.has_errors => bounce = port.bounce(id, inbox),
                Err(_) if self.heat > 0 && self.active.len() < SPUN => {}
                Err(_) if port.rest(id, &self.poller) => continue,
                Err(_) => {}
            }
            self.active.push_back(id);
            if bounce.is_some() || !self.packets.is_empty() {
                return bounce;
            }
        }
        None
    }
}

fn port_of(ports: &mut [Option<Port>], id: PortId) -> Option<&mut Port> {
    ports.get_mut(id.0 as usize)?.as_mut()
}

impl Port {
    /// Leaves the socket to the poller, and returns whether that worked.
    fn rest(&mut self, id: PortId, poller: &Poller) -> bool {
        self.is_watched =
            self.is_watched || poller.add(&self.socket, id.0.into(), Interest::Read).is_ok();
        (self.is_active, self.is_busy, self.reads) = (!self.is_watched, false, 0);
        self.is_watched
    }

    fn bounce(&mut self, id: PortId, inbox: &mut [u8]) -> Option<Arrival> {
        let report = calls::receive_error(&self.socket, inbox);
        self.has_errors = report.is_ok();
        let (to, len, loss) = report.ok()??;
        let mut arrival = Arrival::new(id, to, 0..len);
        arrival.bounced = Some(loss);
        Some(arrival)
    }

    /// Deals with a failed send, and returns how many datagrams now count as sent.
    #[cold]
    fn resend(&mut self, to: SocketAddr, datagrams: &[&[u8]]) -> Result<usize, Loss> {
        // The first failure may only have been news of an earlier datagram, to any peer.
        self.has_errors = true;
        let code = |result: &io::Result<usize>| result.as_ref().err()?.raw_os_error();
        let mut result = calls::send(&self.socket, to, datagrams, self.has_offload);
        // The device cannot segment, or the path's MTU is too small for it.
        if self.has_offload
            && matches!(code(&result), Some(libc::EIO | libc::EINVAL | libc::EMSGSIZE))
        {
            result = calls::send(&self.socket, to, datagrams, false);
            if result.is_ok() {
                log::info!("UDP segmentation offload is off: the route to {to} refused it");
                self.has_offload = false;
            }
        }
        match code(&result) {
            None => Ok(result.unwrap_or(0)),
            Some(libc::EAGAIN) => Ok(0),
            // A full queue or a packet filter dropped them, as the network might have.
            Some(libc::ENOBUFS | libc::ENOMEM | libc::EPERM | libc::ECONNREFUSED) => {
                Ok(datagrams.len())
            }
            Some(_) => Err(Loss::NoRoute),
        }
    }
}

impl Network for Sockets {
    fn send(&mut self, id: PortId, to: SocketAddr, datagrams: &[&[u8]]) -> Result<usize, Loss> {
        let port = port_of(&mut self.ports, id).ok_or(Loss::NoRoute)?;
        port.was_used = true;
        if self.heat > 0
            && self.active.len() < SPUN
            && !std::mem::replace(&mut port.is_active, true)
        {
            self.active.push_back(id);
        }
        let mut sent = 0;
        while let rest @ [_, ..] = &datagrams[sent..] {
            let result = calls::send(&port.socket, to, rest, port.has_offload);
            match result.or_else(|_| port.resend(to, rest)) {
                Err(loss) if sent == 0 => return Err(loss),
                Err(_) | Ok(0) => break,
                Ok(count) => sent += count,
            }
        }
        Ok(sent)
    }

    #[inline]
    fn receive(&mut self, inbox: &mut [u8]) -> Option<Arrival> {
        if self.packets.is_empty() {
            if std::mem::take(&mut self.is_drained) {
                return None;
            }
            if let Some(bounce) = self.read(inbox) {
                return Some(bounce);
            }
        }
        let (port, Packet { from, bytes, stride }) = self.packets.front_mut()?;
        let end = bytes.end.min(bytes.start + *stride);
        let arrival = Arrival::new(*port, *from, bytes.start..end);
        bytes.start = end;
        if end == bytes.end {
            self.packets.pop_front();
        }
        Some(arrival)
    }

    #[inline]
    fn checksum(&self, bytes: &[u8]) -> u32 {
        let mut hasher = self.checksum.clone();
        hasher.update(bytes);
        hasher.finalize()
    }

    fn admits(&self, id: PortId, peer: SocketAddr) -> bool {
        let only = self.ports.get(id.0 as usize).and_then(|port| port.as_ref()?.only.as_ref());
        only.is_none_or(|ips| source_for(peer.ip()).is_some_and(|own| ips.contains(&own)))
    }

    fn is_trusted(&self, id: PortId, peer: SocketAddr) -> bool {
        let trusted = &self.settings.trusted;
        let bound = self.ports.get(id.0 as usize).and_then(Option::as_ref).map(|port| port.ip);
        // The route decides which interface a datagram leaves by, whatever its source.
        let is_covered = |own: IpAddr| own.is_unspecified() || trusted.covers_path(own, peer.ip());
        *trusted != Default::default()
            && [bound, source_for(peer.ip())].into_iter().all(|own| own.is_some_and(is_covered))
    }

    fn is_same_user(&self, peer: SocketAddr) -> bool {
        owner::is_same_user(Kind::Datagram, SocketAddr::new(peer.ip(), 0), peer)
    }

    fn host(&self, id: PortId) -> u64 {
        self.ports.get(id.0 as usize).and_then(Option::as_ref).map_or(0, |port| port.host)
    }

    fn discarded(&mut self, from: SocketAddr, why: Discard) {
        if why == Discard::Undelivered {
            return self.refusals.undelivered(from);
        }
        self.discards += 1;
        match why {
            _ if self.discards > LOGGED => {}
            Discard::Refused(refusal) => self.refusals.not_admitted(from, refusal),
            Discard::Forged => self.refusals.altered(from),
            Discard::Full => self.refusals.refused(from, Loss::TooManyPeers),
            _ => log::warn!("dropped a datagram from {from}: {why}"),
        }
    }
}
