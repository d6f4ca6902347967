//! The UDP transport: the core's reliable datagrams, over one socket for each endpoint.

mod calls;
mod sockets;

use std::io;
use std::net::SocketAddr;
use std::os::fd::BorrowedFd;
use std::slice::from_raw_parts_mut;
use std::sync::Arc;
use std::time::Duration;

use selvedge_core::link::datagram::{BATCH, Config, Datagrams};
use selvedge_core::link::handshake::Identity;
use selvedge_core::transport::{
    Carry, Connect, Event, Frame, Header, LinkId, LinkTraits, Outgoing, PortId, Reach,
};
use selvedge_core::{Address, Loss, Span};

use self::sockets::Sockets;
use crate::cipher::Aes;
use crate::net::{self, Role, Settings};
use crate::os::{self, Mapping, Poller};
use crate::{Backend, Protection, Timeouts};

/// Links over UDP, for every endpoint of one domain.
pub struct Udp {
    links: Datagrams<'static, Sockets, Aes>,
    /// Closed ports whose links are still delivering.
    closing: Vec<PortId>,
    had_event: bool,
    /// What `service` last asked for.
    deadline: Option<u64>,
    /// What `links` lives in, so it is dropped later.
    _memory: Mapping,
}

impl Udp {
    /// A transport with no port open yet, for an engine with these limits.
    pub fn new(
        settings: Settings,
        timeouts: Timeouts,
        endpoints: u32,
        connections: u32,
    ) -> io::Result<Self> {
        let nanos = |time: Duration| time.as_nanos().try_into().unwrap_or(u64::MAX);
        let mut config = Config::new(connections);
        (config.ports, config.link_ids, config.strangers) = (endpoints, connections, 1024);
        (config.window, config.send_buffers, config.reorder_buffers) = (512, 4096, 2048);
        (config.eager_limit, config.batch) = (64 << 10, BATCH as u8);
        config.connect = nanos(timeouts.calling());
        config.liveness = nanos(timeouts.peer);
        config.linger = nanos(timeouts.linger);

        let memory = Mapping::private(calls::INBOX_BYTES + config.storage_bytes_with::<Aes>())?;
        memory.avoid_huge_pages();
        // SAFETY: the two parts are zeroed and apart. Only `links` uses them, and it is dropped
        // before `memory`.
        let (inbox, storage) = unsafe {
            let rest = memory.span().skip(calls::INBOX_BYTES);
            let inbox = from_raw_parts_mut(memory.span().as_ptr(), calls::INBOX_BYTES);
            (inbox, from_raw_parts_mut(rest.as_ptr().cast(), rest.len()))
        };
        let links =
            Datagrams::with_cipher(Sockets::new(settings)?, config, storage, inbox, os::random()?);
        let links = links.map_err(io::Error::other)?;
        Ok(Self { links, closing: Vec::new(), had_event: false, deadline: None, _memory: memory })
    }

    /// Where `port`'s socket may find `address`.
    fn places(&self, port: PortId, address: &Address) -> Result<Vec<SocketAddr>, &'static str> {
        let mut places = net::destinations(Role::Udp, address)?;
        let mut verdict = Ok(());
        places.retain(|to| {
            self.links.network().reaches(port, to.ip()).map_err(|why| verdict = Err(why)).is_ok()
        });
        if places.is_empty() { verdict.map(|()| places) } else { Ok(places) }
    }

    fn close_unused_sockets(&mut self) {
        self.closing.retain(|&port| {
            let is_used = self.links.is_using(port);
            if !is_used {
                self.links.network_mut().close(port);
            }
            is_used
        });
    }
}

impl Backend for Udp {
    fn name(&self) -> &'static str {
        "udp"
    }

    fn open_port(&mut self, port: PortId, identity: &mut Identity) -> io::Result<()> {
        self.close_unused_sockets();
        let bound = net::bind(Role::Udp, &self.links.network().settings, identity)?;
        // Transports open a port in order of preference.
        self.links.network_mut().open(port, bound, identity.life.host)
    }

    fn publish(&mut self, port: PortId, identity: &Identity) {
        if let Err(error) = self.links.open_port(port, identity) {
            crate::report!("an endpoint cannot use UDP: {error}");
        }
    }

    fn close_port(&mut self, port: PortId) {
        self.links.close_port(port);
        self.closing.push(port);
        self.close_unused_sockets();
    }

    fn reaches(&self, port: PortId, address: &Address) -> Result<(), &'static str> {
        self.places(port, address).map(drop)
    }

    fn set_linger(&mut self, linger: Duration) {
        self.links.set_linger(linger.as_nanos().try_into().unwrap_or(u64::MAX));
    }

    fn protection(&self, link: LinkId) -> Protection {
        Protection::of_network(self.links.is_sealed(link))
    }

    fn why_waiting(&self, _: LinkId) -> String {
        "it has not answered: check that it is running and making progress, and that no \
         firewall drops UDP"
            .into()
    }

    fn descriptor(&self) -> BorrowedFd<'_> {
        self.links.network().descriptor()
    }

    fn join(&mut self, set: &Arc<Poller>, token: u64) -> io::Result<()> {
        self.links.network_mut().poller.mirror_in(set, token);
        Ok(())
    }

    fn service(&mut self, now: u64, readable: bool) -> Option<u64> {
        self.links.network_mut().service(now, readable);
        self.deadline = self.links.tick(now);
        self.deadline
    }

    #[inline]
    fn is_hot(&self) -> bool {
        self.links.network().is_hot() || self.links.has_work() || self.had_event
    }

    fn prepare_sleep(&mut self) -> bool {
        self.links.settle();
        // A poll since `service` may have started a timer or stopped one.
        let is_current = self.links.tick(os::now()) == self.deadline;
        is_current && !self.links.has_work() && self.links.network_mut().cool()
    }
}

// SAFETY: it keeps no memory that an event could give back.
unsafe impl Connect for Udp {
    fn connect(
        &mut self,
        link: LinkId,
        port: PortId,
        address: &Address,
    ) -> Result<Option<LinkTraits>, Loss> {
        let places = self.places(port, address).map_err(|_| Loss::NoRoute)?;
        let places = net::worth_dialling(places, &self.links.network().settings.trusted);
        let ips = Vec::from_iter(places.iter().map(SocketAddr::ip));
        let address = match address.life() {
            Some(mut life) => {
                life.offer(&ips);
                Some(life.into())
            }
            None => places.first().and_then(|first| Address::at_any(&ips, first.port())),
        };
        self.links.network_mut().warm();
        self.links.connect(link, port, &address.ok_or(Loss::NoRoute)?)
    }

    fn accept(&mut self, link: Option<LinkId>) {
        self.links.network_mut().warm();
        self.links.accept(link);
    }

    fn close(&mut self, link: LinkId) {
        self.links.close(link);
    }

    fn next_event(&mut self) -> Option<Event> {
        let event = self.links.next_event();
        // Once for each burst of events, since it walks the connections.
        if std::mem::replace(&mut self.had_event, event.is_some()) && event.is_none() {
            self.close_unused_sockets();
        }
        event
    }
}

// SAFETY: every span goes to `Datagrams`, which keeps the contract.
unsafe impl Carry for Udp {
    fn send(&mut self, link: LinkId, frame: &Outgoing<'_>) -> bool {
        self.links.network_mut().warm();
        self.links.send(link, frame)
    }

    fn send_segment(&mut self, link: LinkId, header: Header, body: Span) -> usize {
        self.links.network_mut().warm();
        self.links.send_segment(link, header, body)
    }

    fn flush(&mut self) {
        self.links.flush();
    }

    fn next_frame(&mut self) -> Option<Frame<'_>> {
        // SAFETY: the frame borrows this transport again, and warming the sockets releases nothing.
        let frame = unsafe { self.links.next_frame()?.unbound() };
        self.links.network_mut().warm();
        Some(frame)
    }

    fn release(&mut self, link: LinkId) {
        self.links.release(link);
    }

    fn retransmissions(&self, link: LinkId) -> u64 {
        self.links.retransmissions(link)
    }
}

// SAFETY: it has no methods.
unsafe impl Reach for Udp {}
