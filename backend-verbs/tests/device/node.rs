//! A transport with one endpoint, driven as the engine and the host library would.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use selvedge_core::address::Life;
use selvedge_core::link::handshake::Identity;
use selvedge_core::transport::{Carry, Connect, Event, Header, LinkId, Outgoing, PortId};
use selvedge_core::{Address, Loss};
use selvedge_linux::{Backend, Timeouts, net, os};
use selvedge_verbs::ibv::Choice;
use selvedge_verbs::{Settings, Verbs};

pub const PORT: PortId = PortId(0);

pub struct Node {
    pub verbs: Verbs,
    pub address: Address,
    /// The link, the header's first word and the body of each frame that came.
    pub frames: VecDeque<(LinkId, u64, Vec<u8>)>,
    pub open: Vec<LinkId>,
    pub lost: Vec<(LinkId, Loss)>,
    pub copied: usize,
    /// How many accesses the adapter has made, and how often it has given them up.
    pub reached: (u32, u32),
    pub writable: usize,
    links: u32,
}

pub fn choice() -> Choice {
    let mut choice = Choice::default();
    choice.device = std::env::var("SELVEDGE_VERBS_DEVICE").ok();
    choice
}

/// Repeats `step` until it gives something.
#[track_caller]
pub fn until<T>(mut step: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = step() {
            return value;
        }
        assert!(start.elapsed() < Duration::from_secs(60), "it never happened");
    }
}

pub fn settings(receive_depth: usize) -> Settings {
    let mut settings = Settings::default();
    (settings.choice, settings.receive_depth) = (choice(), receive_depth);
    settings
}

pub fn open(settings: &Settings) -> std::io::Result<Verbs> {
    let mut timeouts = Timeouts::default();
    timeouts.linger = Duration::from_secs(60);
    let mut network = net::Settings::loopback();
    // Only there does the device move a caller's memory.
    network.trusted = net::Trusted::all();
    Verbs::open(settings, net::Role::Verbs, network, timeouts)
}

impl Node {
    pub fn new(receive_depth: usize) -> Self {
        Self::on(open(&settings(receive_depth)).unwrap())
    }

    pub fn on(mut verbs: Verbs) -> Self {
        let life = Life::new(u64::from_ne_bytes(os::random().unwrap()), os::random().unwrap());
        let mut identity = Identity { life, well_known: None, job_key: None };
        verbs.open_port(PORT, &mut identity).unwrap();
        verbs.publish(PORT, &identity);
        let (frames, open, lost) = Default::default();
        let address = identity.life.into();
        Self {
            verbs,
            address,
            frames,
            open,
            lost,
            copied: 0,
            reached: (0, 0),
            writable: 0,
            links: 0,
        }
    }

    pub fn dial(&mut self, address: &Address) -> LinkId {
        let link = self.new_link();
        self.verbs.connect(link, PORT, address).unwrap();
        link
    }

    /// Returns this side's link, and the other's.
    pub fn connect(&mut self, other: &mut Self) -> (LinkId, LinkId) {
        let (link, known) = (self.dial(&other.address), other.open.len());
        until(|| {
            self.poll();
            other.poll();
            Some((link, *other.open.get(known)?)).filter(|_| self.open.contains(&link))
        })
    }

    pub fn send(&mut self, link: LinkId, word: u64, body: &[u8]) -> bool {
        let header = Header([word, !word, 3]);
        self.verbs.send(link, &Outgoing { header, prefix: body, spans: &[], may_hold: true })
    }

    pub fn poll(&mut self) {
        self.verbs.service(os::now(), true);
        while let Some(frame) = self.verbs.next_frame() {
            assert!(self.open.contains(&frame.link), "a frame came by a link that is not open");
            let ([word, check, _], mut body) = (frame.header.0, vec![0; frame.body_len()]);
            assert_eq!(check, !word);
            frame.read(&mut body);
            self.frames.push_back((frame.link, word, body));
            let link = frame.link;
            self.verbs.release(link);
        }
        while let Some(event) = self.verbs.next_event() {
            match event {
                Event::Incoming { .. } => {
                    let link = self.new_link();
                    self.verbs.accept(Some(link));
                    self.open.push(link);
                }
                Event::Opened { link, .. } => self.open.push(link),
                Event::Lost(link, loss) => {
                    self.open.retain(|&other| other != link);
                    self.lost.push((link, loss));
                }
                Event::Copied { ok: true, .. } => self.copied += 1,
                Event::Reached { count, .. } => self.reached.0 += count,
                Event::Unreached(_) => self.reached.1 += 1,
                Event::Writable(_) => self.writable += 1,
                event => panic!("unexpected {event:?}"),
            }
        }
        self.verbs.flush();
    }

    /// Polls until `step` gives something.
    #[track_caller]
    pub fn until<T>(&mut self, mut step: impl FnMut(&mut Self) -> Option<T>) -> T {
        until(|| {
            self.poll();
            step(self)
        })
    }

    /// Shows that the link carries a frame to `other`.
    #[track_caller]
    pub fn check(&mut self, link: LinkId, other: &mut Self) {
        assert!(self.send(link, 77, &[7; 5000]));
        self.poll();
        let (_, word, body) = other.until(|other| other.frames.pop_front());
        assert_eq!((word, body), (77, vec![7; 5000]));
    }

    fn new_link(&mut self) -> LinkId {
        self.links += 1;
        LinkId(self.links - 1)
    }
}
