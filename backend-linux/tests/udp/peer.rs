//! A UDP transport on loopback, driven as the host drives it, and a log to search.

use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use selvedge_core::address::Life;
use selvedge_core::link::handshake::{Identity, JobKey};
use selvedge_core::transport::{Carry, Connect, Event, Header, LinkId, PortId};
use selvedge_core::{Address, Loss, Span};
use selvedge_linux::net::Settings;
use selvedge_linux::udp::Udp;
use selvedge_linux::{Backend, Timeouts, os};

struct Lines(Mutex<Vec<String>>);
static LINES: Lines = Lines(Mutex::new(Vec::new()));

impl log::Log for Lines {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        self.0.lock().unwrap().push(record.args().to_string());
    }

    fn flush(&self) {}
}

/// What has been logged about datagrams from `socket`.
pub fn logged_about(socket: SocketAddr) -> Vec<String> {
    let lines = LINES.0.lock().unwrap();
    lines.iter().filter(|line| line.contains(&format!("{socket}:"))).cloned().collect()
}

/// One link, as a stream of bytes each way.
#[derive(Default)]
pub struct Stream {
    pub is_open: bool,
    pub lost: Option<Loss>,
    pub outgoing: Vec<u8>,
    pub received: Vec<u8>,
    sent: usize,
    is_blocked: bool,
}

pub struct Peer {
    pub udp: Udp,
    pub lives: Vec<Life>,
    pub links: Vec<Stream>,
}

impl Peer {
    pub fn new() -> Self {
        Self::holding("127.0.0.1:0".parse().unwrap(), "job")
    }

    pub fn holding(socket: SocketAddr, key: &str) -> Self {
        let mut peer = Self::without_port(Timeouts::default());
        peer.open_port(socket, key);
        peer
    }

    pub fn without_port(timeouts: Timeouts) -> Self {
        let _ = log::set_logger(&LINES).map(|()| log::set_max_level(log::LevelFilter::Info));
        let udp = Udp::new(Settings::loopback(), timeouts, 1024, 65_536).unwrap();
        Self { udp, lives: Vec::new(), links: Vec::new() }
    }

    pub fn open_port(&mut self, socket: SocketAddr, key: &str) {
        let life = Life::new(u64::from_ne_bytes(os::random().unwrap()), os::random().unwrap());
        let (well_known, job_key) = (Some(socket.into()), Some(JobKey::new(key.as_bytes())));
        let (mut identity, port) =
            (Identity { life, well_known, job_key }, self.lives.len() as u32);
        self.udp.open_port(PortId(port), &mut identity).unwrap();
        self.udp.publish(PortId(port), &identity);
        self.lives.push(identity.life);
    }

    pub fn address(&self) -> Address {
        self.lives[0].into()
    }

    pub fn socket(&self) -> SocketAddr {
        (self.lives[0].ip, self.lives[0].udp).into()
    }

    /// Dials from the first port, to send `bytes`.
    pub fn dial(&mut self, address: Address, bytes: &[u8]) {
        let lost = self.udp.connect(LinkId(self.links.len() as u32), PortId(0), &address).err();
        self.links.push(Stream { lost, outgoing: bytes.to_vec(), ..Stream::default() });
    }

    pub fn has(&self, bytes: &[u8]) -> bool {
        self.links.iter().any(|link| link.received.len() == bytes.len() && link.received == bytes)
    }

    pub fn is_readable(&self, millis: i32) -> bool {
        let fd = self.udp.descriptor().as_raw_fd();
        // SAFETY: the entry is valid for the call.
        unsafe {
            libc::poll(&mut libc::pollfd { fd, events: libc::POLLIN, revents: 0 }, 1, millis) > 0
        }
    }

    pub fn poll(&mut self) {
        self.udp.service(os::now(), self.is_readable(0));
        if self.udp.is_hot() {
            self.read();
        }
        for (id, link) in (0..).map(LinkId).zip(&mut self.links) {
            while link.is_open && !link.is_blocked && link.sent < link.outgoing.len() {
                let rest = &mut link.outgoing[link.sent..];
                // SAFETY: `rest` outlives the call.
                let rest = unsafe { Span::new(rest.as_mut_ptr(), rest.len()) };
                let taken = self.udp.send_segment(id, Header::default(), rest);
                (link.sent, link.is_blocked) = (link.sent + taken, taken == 0);
            }
        }
        self.udp.flush();
    }

    fn read(&mut self) {
        while let Some(frame) = self.udp.next_frame() {
            let (link, mut body) = (&mut self.links[frame.link.0 as usize], [0; 1400]);
            assert!(link.is_open);
            let len = frame.read(&mut body);
            link.received.extend(&body[..len]);
            let link = frame.link;
            self.udp.release(link);
        }
        while let Some(event) = self.udp.next_event() {
            match event {
                Event::Opened { link, .. } => self.links[link.0 as usize].is_open = true,
                Event::Writable(link) => self.links[link.0 as usize].is_blocked = false,
                Event::Lost(link, loss) => {
                    let link = &mut self.links[link.0 as usize];
                    (link.is_open, link.lost) = (false, Some(loss));
                }
                _ => {
                    self.udp.accept(Some(LinkId(self.links.len() as u32)));
                    self.links.push(Stream { is_open: true, ..Stream::default() });
                }
            }
        }
    }
}

/// Polls `peers` until `done`, which must be well within the peer timeout.
#[track_caller]
pub fn until(peers: &mut [Peer], mut done: impl FnMut(&mut [Peer]) -> bool) {
    let deadline = Instant::now() + Duration::from_secs(25);
    while !done(peers) {
        assert!(Instant::now() < deadline, "it did not happen in time");
        peers.iter_mut().for_each(Peer::poll);
        std::thread::yield_now();
    }
}
