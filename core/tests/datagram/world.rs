//! Nodes on a faulty network in virtual time, each with a stand-in for the engine that checks the
//! transport contract and every byte.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::mem::MaybeUninit;
use std::net::SocketAddr;
use std::rc::Rc;

use selvedge_core::address::Life;
use selvedge_core::link::datagram::{Arrival, Config, Datagrams, Discard, Network};
use selvedge_core::link::handshake::{Identity, JobKey};
use selvedge_core::transport::{Carry, Connect, Event, Header, LinkId, Outgoing, PortId};
use selvedge_core::{Address, Loss, Span};

pub const MICRO: u64 = 1000;
pub const MILLI: u64 = 1000 * MICRO;
pub const SECOND: u64 = 1000 * MILLI;
pub const PORT: PortId = PortId(0);

/// A xorshift generator.
pub struct Dice(u64);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(seed.wrapping_mul(0x9e37_79b9_7f4a_7c15) | 1)
    }

    pub fn below(&mut self, bound: u64) -> u64 {
        self.0 ^= self.0 << 13;
        self.0 ^= self.0 >> 7;
        self.0 ^= self.0 << 17;
        (self.0 >> 8) % bound.max(1)
    }

    pub fn percent(&mut self, chance: u64) -> bool {
        self.below(100) < chance
    }

    pub fn bytes(&mut self, len: usize) -> Vec<u8> {
        (0..len).map(|_| self.below(256) as u8).collect()
    }
}

/// What the network does to datagrams. Chances are percentages.
#[derive(Clone, Copy, Debug, Default)]
pub struct Faults {
    pub loss: u64,
    pub duplicate: u64,
    pub corrupt: u64,
    /// The sender's socket has no room.
    pub full: u64,
    pub delay: u64,
    pub jitter: u64,
    /// The chance that a datagram is late, and by how much.
    pub late: (u64, u64),
    /// Longer datagrams vanish.
    pub mtu: Option<usize>,
    /// A bottleneck before each node: the time that one datagram takes, and how many may queue.
    pub bottleneck: Option<(u64, u64)>,
    /// A datagram for a dead node comes back.
    pub icmp: bool,
}

#[derive(Clone)]
pub struct Packet {
    pub from: usize,
    pub to: usize,
    pub bytes: Vec<u8>,
    pub bounced: Option<Loss>,
}

pub struct Wire {
    pub now: u64,
    pub dice: Dice,
    pub faults: Faults,
    pub is_trusted: bool,
    /// Nodes that can neither send nor receive.
    pub cut: Vec<usize>,
    /// Everything that was sent, before any fault.
    pub log: Vec<Packet>,
    flying: BTreeMap<(u64, u64), Packet>,
    launched: u64,
    busy_until: BTreeMap<usize, u64>,
}

impl Wire {
    pub fn inject(&mut self, at: u64, packet: Packet) {
        self.launched += 1;
        self.flying.insert((at, self.launched), packet);
    }

    fn carry(&mut self, mut packet: Packet) {
        self.log.push(packet.clone());
        let (faults, mut leaves) = (self.faults, self.now);
        let cut = self.cut.contains(&packet.from) || self.cut.contains(&packet.to);
        if cut || self.dice.percent(faults.loss) || packet.bytes.len() > faults.mtu.unwrap_or(1452)
        {
            return;
        }
        if let Some((each, queue)) = faults.bottleneck {
            let busy = self.busy_until.entry(packet.to).or_default();
            if *busy > self.now + each * queue {
                return;
            }
            leaves = self.now.max(*busy) + each;
            *busy = leaves;
        }
        if self.dice.percent(faults.duplicate) {
            let late = self.dice.below(20 * MILLI);
            self.inject(leaves + faults.delay + late, packet.clone());
        }
        if self.dice.percent(faults.corrupt) {
            let at = self.dice.below(packet.bytes.len() as u64) as usize;
            packet.bytes[at] ^= 1 + self.dice.below(255) as u8;
        }
        leaves +=
            if faults.late.0 > 0 && self.dice.percent(faults.late.0) { faults.late.1 } else { 0 };
        let at = leaves + faults.delay + self.dice.below(faults.jitter);
        self.inject(at, packet);
    }
}

pub fn socket_of(node: usize) -> SocketAddr {
    SocketAddr::from(([10, 0, 0, 1], 1000 + node as u16))
}

pub struct Socket {
    node: usize,
    wire: Rc<RefCell<Wire>>,
    queue: VecDeque<Packet>,
    pub discards: Vec<Discard>,
}

impl Network for Socket {
    fn send(&mut self, _: PortId, to: SocketAddr, datagrams: &[&[u8]]) -> Result<usize, Loss> {
        let wire = &mut *self.wire.borrow_mut();
        let to = usize::from(to.port()).checked_sub(1000).ok_or(Loss::NoRoute)?;
        for (taken, datagram) in datagrams.iter().enumerate() {
            if wire.dice.percent(wire.faults.full) {
                return Ok(taken);
            }
            wire.carry(Packet { from: self.node, to, bytes: datagram.to_vec(), bounced: None });
        }
        Ok(datagrams.len())
    }

    fn receive(&mut self, inbox: &mut [u8]) -> Option<Arrival> {
        let Packet { from, bytes, bounced, .. } = self.queue.pop_front()?;
        inbox[3..3 + bytes.len()].copy_from_slice(&bytes);
        let mut arrival = Arrival::new(PORT, socket_of(from), 3..3 + bytes.len());
        arrival.bounced = bounced;
        Some(arrival)
    }

    fn is_trusted(&self, _: PortId, _: SocketAddr) -> bool {
        self.wire.borrow().is_trusted
    }

    fn discarded(&mut self, _: SocketAddr, why: Discard) {
        self.discards.push(why);
    }
}

/// What the engine knows of a link.
#[derive(Debug, Default)]
pub struct Link {
    pub peer: Option<Life>,
    pub lost: Option<Loss>,
    /// How many frames to send in all.
    pub goal: u64,
    pub sent: u64,
    pub received: u64,
    /// The length of every body, where it is not to vary.
    pub size: Option<usize>,
    /// Close once the goal is reached.
    pub closes: bool,
    closed: bool,
    blocked: bool,
}

pub fn body_of(number: u64, len: usize) -> Vec<u8> {
    (0..len).map(|at| (number as u8).wrapping_mul(31).wrapping_add(at as u8)).collect()
}

pub struct Node {
    pub transport: Datagrams<'static, Socket>,
    pub identity: Identity,
    /// Indexed by link id.
    pub links: Vec<Link>,
    /// The goal of links that come in.
    pub replies: u64,
    pub refuses: bool,
    /// It makes no calls, and datagrams wait for it.
    pub paused: bool,
    pub dead: bool,
    deadline: Option<u64>,
}

impl Node {
    pub fn address(&self) -> Address {
        self.identity.life.into()
    }

    pub fn discards(&self) -> &[Discard] {
        &self.transport.network().discards
    }

    /// Dials, with the goal of sending `frames`, and returns the link's index.
    pub fn connect(&mut self, address: Address, frames: u64) -> usize {
        let lost = self.transport.connect(LinkId(self.links.len() as u32), PORT, &address).err();
        self.links.push(Link { goal: frames, lost, ..Link::default() });
        self.links.len() - 1
    }

    pub fn close(&mut self, link: usize) {
        self.links[link].closed = true;
        self.transport.close(LinkId(link as u32));
    }

    fn poll(&mut self, now: u64, dice: &mut Dice) {
        self.transport.tick(now);
        for round in 0.. {
            assert!(round < 100_000, "the transport never runs out of work");
            // A budget leaves some datagrams half read when events are asked for.
            (0..1 + dice.below(40)).for_each(|_| self.read());
            while let Some(event) = self.transport.next_event() {
                self.on_event(event);
            }
            (0..self.links.len()).for_each(|link| self.write(link, dice));
            self.transport.flush();
            if !self.transport.has_work() {
                break;
            }
        }
        self.deadline = self.transport.tick(now);
        if self.transport.has_work() {
            self.deadline = Some(now);
        }
    }

    fn read(&mut self) {
        let Some(frame) = self.transport.next_frame() else { return };
        let link = &mut self.links[frame.link.0 as usize];
        assert!(link.peer.is_some() && link.lost.is_none(), "a frame came by {link:?}");
        let Header([number, len, is_segment]) = frame.header;
        assert_eq!(number, link.received, "a frame was lost, repeated or reordered");
        let mut body = vec![0; frame.body_len()];
        frame.read(&mut body);
        assert!(body.len() as u64 == len || (is_segment == 1 && !body.is_empty()));
        assert!(body == body_of(number, body.len()), "frame {number} was corrupted");
        link.received += 1;
        let link = frame.link;
        self.transport.release(link);
    }

    fn on_event(&mut self, event: Event) {
        match event {
            Event::Incoming { .. } if self.refuses => self.transport.accept(None),
            Event::Incoming { address, .. } => {
                self.transport.accept(Some(LinkId(self.links.len() as u32)));
                self.links.push(Link {
                    peer: address.life(),
                    goal: self.replies,
                    ..Link::default()
                });
            }
            Event::Opened { link, address, traits } => {
                let link = &mut self.links[link.0 as usize];
                assert!(link.peer.is_none() && link.lost.is_none() && !link.closed);
                assert!(traits.frame_limit >= 1322 && !traits.early && !traits.arrives_on_send);
                link.peer = address.life();
            }
            Event::Writable(link) => self.links[link.0 as usize].blocked = false,
            Event::Lost(link, loss) => {
                assert_eq!(self.links[link.0 as usize].lost.replace(loss), None, "lost twice");
            }
            _ => panic!("unexpected {event:?}"),
        }
    }

    fn write(&mut self, index: usize, dice: &mut Dice) {
        let (id, link) = (LinkId(index as u32), &mut self.links[index]);
        if link.peer.is_none() || link.lost.is_some() || link.closed {
            return;
        }
        while link.sent < link.goal && !link.blocked {
            let sizes = [0, 8, 8, dice.below(200) as usize, dice.below(1323) as usize, 1322, 3000];
            let len = link.size.unwrap_or(sizes[dice.below(7) as usize]);
            let mut body = body_of(link.sent, len);
            // SAFETY: `body` outlives the calls below.
            let span = unsafe { Span::new(body.as_mut_ptr(), len) };
            let header = Header([link.sent, len as u64, (len > 1322).into()]);
            link.blocked = !if len > 1322 {
                self.transport.send_segment(id, header, span) > 0
            } else {
                let (prefix, spans) = (&body_of(link.sent, len / 3), &[span.skip(len / 3)]);
                let may_hold = link.size.is_some() || dice.percent(80);
                self.transport.send(id, &Outgoing { header, prefix, spans, may_hold })
            };
            link.sent += u64::from(!link.blocked);
        }
        if link.closes && link.sent == link.goal {
            self.close(index);
        }
    }
}

pub struct World {
    pub nodes: Vec<Node>,
    pub config: Config,
    wire: Rc<RefCell<Wire>>,
    dice: Dice,
}

/// Room for a few links, with the windows of a host.
pub fn roomy() -> Config {
    let mut config = Config::new(8);
    (config.link_ids, config.window) = (256, 128);
    (config.send_buffers, config.reorder_buffers) = (256, 256);
    config.batch = 8;
    config
}

impl World {
    pub fn new(seed: u64, nodes: usize, config: Config, faults: Faults) -> Self {
        let wire = Wire {
            now: SECOND,
            dice: Dice::new(seed),
            faults: Faults { delay: faults.delay.max(20 * MICRO), ..faults },
            is_trusted: false,
            cut: Vec::new(),
            log: Vec::new(),
            flying: BTreeMap::new(),
            launched: 0,
            busy_until: BTreeMap::new(),
        };
        let wire = Rc::new(RefCell::new(wire));
        let mut world = Self { nodes: Vec::new(), config, wire, dice: Dice::new(!seed) };
        world.nodes = (0..nodes).map(|node| world.boot(node, Some("job"))).collect();
        world
    }

    /// Two nodes on a faultless network, of which the first has dialled the second.
    pub fn pair(frames: u64) -> Self {
        let mut world = Self::new(1, 2, roomy(), Faults::default());
        world.dial(0, 1, frames);
        world
    }

    /// A new life for the node with this index.
    pub fn boot(&mut self, node: usize, key: Option<&str>) -> Node {
        let mut random = || self.dice.bytes(16).try_into().unwrap();
        let (token, seed, socket) = (random(), random(), socket_of(node));
        let mut life = Life::new(self.dice.below(u64::MAX), token);
        (life.ip, life.udp) = (socket.ip(), socket.port());
        let identity = Identity {
            life,
            well_known: Some(socket.into()),
            job_key: key
                .map(|key| JobKey::from_random([key.bytes().fold(0, u8::wrapping_add); 32])),
        };
        let network =
            Socket { node, wire: self.wire.clone(), queue: VecDeque::new(), discards: Vec::new() };
        // Storage may start anywhere and hold anything.
        let storage = vec![MaybeUninit::new(0xa5); self.config.storage_bytes() + 1].leak();
        let inbox = vec![0; 4096].leak();
        let mut transport =
            Datagrams::new(network, self.config, &mut storage[1..], inbox, seed).unwrap();
        transport.open_port(PORT, &identity).unwrap();
        let (refuses, paused, dead, links) = (false, false, false, Vec::new());
        Node { transport, identity, links, replies: 0, refuses, paused, dead, deadline: None }
    }

    pub fn dial(&mut self, from: usize, to: usize, frames: u64) -> usize {
        let address = self.nodes[to].address();
        self.nodes[from].connect(address, frames)
    }

    pub fn wire(&self) -> std::cell::RefMut<'_, Wire> {
        self.wire.borrow_mut()
    }

    pub fn now(&self) -> u64 {
        self.wire().now
    }

    /// A node's first link.
    pub fn link(&mut self, node: usize) -> &mut Link {
        &mut self.nodes[node].links[0]
    }

    /// How many frames a node has received by all its links.
    pub fn received(&self, node: usize) -> u64 {
        self.nodes[node].links.iter().map(|link| link.received).sum()
    }

    pub fn run_for(&mut self, time: u64) {
        self.run(time, |_| false);
    }

    /// Runs until `done`, and returns how long that took.
    #[track_caller]
    pub fn run_until(&mut self, limit: u64, done: impl Fn(&Self) -> bool) -> u64 {
        let start = self.now();
        let links =
            |world: &Self| format!("{:?}", Vec::from_iter(world.nodes.iter().map(|n| &n.links)));
        assert!(self.run(limit, done), "not done in time: {}", links(self));
        self.now() - start
    }

    /// A node runs only when a datagram or its own deadline wakes it, so a missing deadline hangs.
    fn run(&mut self, limit: u64, done: impl Fn(&Self) -> bool) -> bool {
        let end = self.now() + limit;
        self.nodes.iter_mut().for_each(|node| node.deadline = Some(0));
        loop {
            let now = self.now();
            self.deliver(now);
            let mut next = u64::MAX;
            for node in self.nodes.iter_mut().filter(|node| !node.paused && !node.dead) {
                let has_mail = !node.transport.network().queue.is_empty();
                if has_mail || node.deadline.is_some_and(|deadline| deadline <= now) {
                    node.poll(now, &mut self.dice);
                }
                next = next.min(node.deadline.unwrap_or(u64::MAX));
            }
            if done(self) || now == end {
                return done(self);
            }
            let wire = &mut *self.wire();
            next = next.min(wire.flying.first_key_value().map_or(u64::MAX, |(key, _)| key.0));
            wire.now = next.clamp(now + 1, end);
        }
    }

    fn deliver(&mut self, now: u64) {
        let wire = &mut *self.wire.borrow_mut();
        while let Some(entry) = wire.flying.first_entry().filter(|entry| entry.key().0 <= now) {
            let Packet { from, to, mut bytes, bounced } = entry.remove();
            if let Some(node) = self.nodes.get_mut(to).filter(|node| !node.dead) {
                node.transport.network_mut().queue.push_back(Packet { from, to, bytes, bounced });
            } else if wire.faults.icmp && bounced.is_none() {
                bytes.truncate(100);
                let packet = Packet { from: to, to: from, bytes, bounced: Some(Loss::HungUp) };
                wire.inject(now + wire.faults.delay, packet);
            }
        }
    }
}
