//! A transport with one port, driven as the engine and the host drive it.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use selvedge_core::address::Life;
use selvedge_core::link::handshake::{Identity, JobKey};
use selvedge_core::transport::{Carry, Connect, Event, Header, LinkId, Outgoing, PortId};
use selvedge_core::{Address, Loss, Span};
use selvedge_linux::net::Settings;
use selvedge_linux::tcp::Tcp;
use selvedge_linux::{Backend, Timeouts, os};

pub const PORT: PortId = PortId(0);

/// Everything that has happened to one link.
#[derive(Debug, Default)]
pub struct Log {
    pub peer: Option<Address>,
    pub lost: Option<Loss>,
    pub is_blocked: bool,
    /// The first word of each header, and the body. Pieces with one header are joined.
    pub frames: Vec<(u64, Vec<u8>)>,
}

pub struct Node {
    pub tcp: Tcp,
    pub identity: Identity,
    pub links: BTreeMap<u32, Log>,
    pub accepts: bool,
}

#[derive(Default)]
pub struct Setup {
    pub settings: Option<Settings>,
    pub timeouts: Timeouts,
    pub well_known: Option<Address>,
    pub key: Option<&'static str>,
}

impl Setup {
    pub fn start(self) -> Node {
        let settings = self.settings.unwrap_or_else(Settings::loopback);
        let mut tcp = Tcp::new(settings, self.timeouts).unwrap();
        let mut identity = Identity {
            life: Life::new(u64::from_ne_bytes(os::random().unwrap()), os::random().unwrap()),
            well_known: self.well_known,
            job_key: self.key.map(|key| JobKey::new(key.as_bytes())),
        };
        tcp.open_port(PORT, &mut identity).unwrap();
        tcp.publish(PORT, &identity);
        Node { tcp, identity, links: BTreeMap::new(), accepts: true }
    }
}

pub fn span(bytes: &[u8]) -> Span {
    // SAFETY: tests only read these spans, and only while `bytes` is borrowed.
    unsafe { Span::new(bytes.as_ptr().cast_mut(), bytes.len()) }
}

/// Bytes that differ with `seed` and with their place.
pub fn pattern(seed: u64, len: usize) -> Vec<u8> {
    (0..len as u64)
        .map(|at| ((at + seed).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as u8)
        .collect()
}

impl Node {
    pub fn new() -> Self {
        Setup::default().start()
    }

    pub fn trusting() -> Self {
        let mut settings = Settings::loopback();
        settings.trusted = "lo".parse().unwrap();
        Setup { settings: Some(settings), ..Setup::default() }.start()
    }

    pub fn address(&self) -> Address {
        self.identity.life.into()
    }

    pub fn socket(&self) -> SocketAddr {
        SocketAddr::new(self.identity.life.ip, self.identity.life.tcp)
    }

    pub fn connect(&mut self, address: Address) -> LinkId {
        let link = self.new_link();
        assert_eq!(self.tcp.connect(link, PORT, &address), Ok(None));
        link
    }

    pub fn log(&self, link: LinkId) -> &Log {
        &self.links[&link.0]
    }

    pub fn is_open(&self, link: LinkId) -> bool {
        self.links.get(&link.0).is_some_and(|log| log.peer.is_some() && log.lost.is_none())
    }

    pub fn send(&mut self, link: LinkId, word: u64, body: &[u8]) -> bool {
        let (prefix, rest) = body.split_at(body.len().min(word as usize % 3));
        let frame =
            Outgoing { header: Header([word, 2, 3]), prefix, spans: &[span(rest)], may_hold: true };
        self.offer(link, |tcp| tcp.send(link, &frame).into()) == 1
    }

    pub fn send_segment(&mut self, link: LinkId, word: u64, body: &[u8]) -> usize {
        self.offer(link, |tcp| tcp.send_segment(link, Header([word, 2, 3]), span(body)))
    }

    /// Like the engine, it offers nothing after a refusal until the link is writable.
    fn offer(&mut self, link: LinkId, send: impl FnOnce(&mut Tcp) -> usize) -> usize {
        let log = self.links.get_mut(&link.0).unwrap();
        let taken = if log.is_blocked { 0 } else { send(&mut self.tcp) };
        log.is_blocked = taken == 0;
        taken
    }

    pub fn is_readable(&self, wait: Duration) -> bool {
        let fd = self.tcp.descriptor().as_raw_fd();
        let mut entry = libc::pollfd { fd, events: libc::POLLIN, revents: 0 };
        // SAFETY: `entry` is valid for the call.
        unsafe { libc::poll(&mut entry, 1, wait.as_millis() as i32) == 1 }
    }

    pub fn poll(&mut self) {
        self.tcp.service(os::now(), self.is_readable(Duration::ZERO));
        if self.tcp.is_hot() {
            self.take_frames();
            self.take_events();
            self.tcp.flush();
        }
    }

    pub fn take_frames(&mut self) {
        while let Some(frame) = self.tcp.next_frame() {
            let log = self.links.get_mut(&frame.link.0).unwrap();
            assert!(
                log.peer.is_some() && log.lost.is_none(),
                "a frame came by a link that is not open"
            );
            let [word, 2, 3] = frame.header.0 else { panic!("{:?} was not sent", frame.header) };
            let (link, mut body) = (frame.link, vec![0; frame.body_len()]);
            frame.read(&mut body);
            self.tcp.release(link);
            match log.frames.last_mut() {
                Some((last, start)) if *last == word => start.extend(body),
                _ => log.frames.push((word, body)),
            }
        }
    }

    pub fn take_events(&mut self) {
        while let Some(event) = self.tcp.next_event() {
            let (Event::Opened { link, .. } | Event::Writable(link) | Event::Lost(link, _)) = event
            else {
                let Event::Incoming { address, .. } = event else { panic!("{event:?}") };
                let link = self.accepts.then(|| self.new_link());
                link.inspect(|link| self.links.get_mut(&link.0).unwrap().peer = Some(address));
                self.tcp.accept(link);
                continue;
            };
            let log = self.links.get_mut(&link.0).unwrap();
            assert_eq!(log.lost, None, "{event:?} came after the loss");
            match event {
                Event::Opened { address, .. } => assert_eq!(log.peer.replace(address), None),
                Event::Lost(_, loss) => log.lost = Some(loss),
                _ => log.is_blocked = false,
            }
        }
    }

    fn new_link(&mut self) -> LinkId {
        let id = self.links.len() as u32;
        self.links.insert(id, Log::default());
        LinkId(id)
    }
}

/// Polls the nodes until `done` holds.
#[track_caller]
pub fn run<const N: usize>(
    mut nodes: [&mut Node; N],
    mut done: impl FnMut(&mut [&mut Node; N]) -> bool,
) {
    let began = Instant::now();
    while !done(&mut nodes) {
        assert!(began.elapsed() < Duration::from_secs(60), "it did not happen within a minute");
        nodes.iter_mut().for_each(|node| node.poll());
        std::thread::sleep(Duration::from_micros(20));
    }
}

/// Polls the nodes for a while.
pub fn idle<const N: usize>(nodes: [&mut Node; N], time: Duration) {
    let began = Instant::now();
    run(nodes, |_| began.elapsed() > time);
}

/// Dials `address` and returns how the link is lost.
pub fn loss_of_dial(a: &mut Node, b: &mut Node, address: Address) -> Loss {
    let link = a.connect(address);
    run([a, b], |[a, _]| a.log(link).lost.is_some());
    assert_eq!(a.log(link).peer, None);
    a.log(link).lost.unwrap()
}

/// The first link of any node.
pub const LINK: LinkId = LinkId(0);

/// Joins two new nodes by [`LINK`].
pub fn join(mut a: Node, mut b: Node) -> (Node, Node) {
    a.connect(b.address());
    run([&mut a, &mut b], |[a, b]| a.is_open(LINK) && b.is_open(LINK));
    assert_eq!([a.log(LINK).peer, b.log(LINK).peer], [Some(b.address()), Some(a.address())]);
    (a, b)
}

pub fn pair() -> (Node, Node) {
    join(Node::new(), Node::new())
}

/// A loopback address of this process's own, on which nothing else listens.
pub fn private_socket(port: u16) -> SocketAddr {
    (std::net::Ipv4Addr::from_bits(127 << 24 | 1 << 23 | std::process::id()), port).into()
}

pub fn with_timeouts(change: impl FnOnce(&mut Timeouts)) -> Setup {
    let mut setup = Setup::default();
    change(&mut setup.timeouts);
    setup
}
