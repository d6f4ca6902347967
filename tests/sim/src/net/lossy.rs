//! The core's reliable datagrams, over a network that drops, repeats, reorders and corrupts.

use std::cell::RefCell;
use std::net::SocketAddr;
use std::rc::Rc;

use bumpalo::Bump;
use selvedge_core::address::Life;
use selvedge_core::link::datagram::{self, Arrival, Config, DATAGRAM_BYTES, Datagrams};
use selvedge_core::link::handshake::Identity;
use selvedge_core::transport::PortId;
use selvedge_core::{Limits, Loss, Span};

use super::lies::forge;
use super::{Network, PLACES, place_of, socket_of};
use crate::buffers::storage;
use crate::dice::Dice;

const MILLI: u64 = 1_000_000;
/// Longer than any run's faults last, so that only a cut or a death makes a peer silent.
const LIVENESS: u64 = 4000 * MILLI;

#[derive(Clone)]
struct Packet {
    due: u64,
    from: usize,
    to: usize,
    bytes: Vec<u8>,
    bounced: bool,
}

struct Wire {
    dice: Dice,
    now: u64,
    calm: bool,
    /// The chance of each kind of damage, in percent.
    damage: usize,
    /// The chance that a datagram is altered, and given a good checksum.
    lies: usize,
    jitter: u64,
    bounces: bool,
    /// Only in the clear does a lie get past the transport.
    is_trusted: bool,
    /// By place: the port that listens there.
    ports: [Option<PortId>; 16],
    /// Pairs of hosts, and until when they are apart.
    partitions: Vec<([usize; 2], u64)>,
    flying: Vec<Packet>,
}

impl Wire {
    fn fault(&mut self) -> bool {
        !self.calm && self.dice.chance(self.damage)
    }

    fn launch(&mut self, mut packet: Packet) {
        let hosts = [packet.from / PLACES, packet.to / PLACES];
        let apart = |&(pair, until): &([usize; 2], u64)| {
            self.now < until && (pair == hosts || pair == [hosts[1], hosts[0]])
        };
        if self.partitions.iter().any(apart) || self.fault() {
            return;
        }
        if self.ports[packet.to].is_none() {
            if !self.bounces {
                return;
            }
            (packet.from, packet.to, packet.bounced) = (packet.to, packet.from, true);
        }
        if self.fault() {
            let due = self.now + self.dice.below(30) as u64 * MILLI;
            self.flying.push(Packet { due, ..packet.clone() });
        }
        if self.fault() {
            let at = self.dice.below(packet.bytes.len());
            packet.bytes[at] ^= 1 << self.dice.below(8);
        }
        if !self.calm && self.dice.chance(self.lies) {
            forge(&mut self.dice, &mut packet.bytes);
        }
        if !self.calm {
            packet.due += self.dice.below(self.jitter as usize) as u64;
        }
        self.flying.push(packet);
    }
}

/// One process's sockets.
pub struct Sockets {
    wire: Rc<RefCell<Wire>>,
    host: usize,
}

impl datagram::Network for Sockets {
    fn send(&mut self, port: PortId, to: SocketAddr, datagrams: &[&[u8]]) -> Result<usize, Loss> {
        let wire = &mut *self.wire.borrow_mut();
        let mut places = self.host * PLACES..(self.host + 1) * PLACES;
        let from = places.find(|&place| wire.ports[place] == Some(port)).expect("an open port");
        for (taken, bytes) in datagrams.iter().enumerate() {
            if wire.fault() {
                return Ok(taken);
            }
            let (due, to, bytes) = (wire.now, place_of(&to.into()), bytes.to_vec());
            wire.launch(Packet { due, from, to, bytes, bounced: false });
        }
        Ok(datagrams.len())
    }

    fn receive(&mut self, inbox: &mut [u8]) -> Option<Arrival> {
        let wire = &mut *self.wire.borrow_mut();
        loop {
            let due = |packet: &Packet| packet.to / PLACES == self.host && packet.due <= wire.now;
            let packet = wire.flying.remove(wire.flying.iter().position(due)?);
            let Some(port) = wire.ports[packet.to] else { continue };
            inbox[..packet.bytes.len()].copy_from_slice(&packet.bytes);
            let mut arrival = Arrival::new(port, socket_of(packet.from), 0..packet.bytes.len());
            arrival.bounced = packet.bounced.then_some(Loss::HungUp);
            return Some(arrival);
        }
    }

    fn is_trusted(&self, _: PortId, _: SocketAddr) -> bool {
        self.wire.borrow().is_trusted
    }

    fn is_same_user(&self, _: SocketAddr) -> bool {
        true
    }

    fn checksum(&self, bytes: &[u8]) -> u32 {
        crc32fast::hash(bytes)
    }
}

/// A lossy network in virtual time.
pub struct Lossy {
    wire: Rc<RefCell<Wire>>,
    /// The earliest timer of this round.
    deadline: u64,
    /// When an engine last had something to do.
    stirred: u64,
}

impl Lossy {
    /// A network with no processes, and random faults.
    pub fn new(lies: usize, mut dice: Dice) -> Self {
        let wire = Wire {
            now: 0,
            calm: false,
            lies,
            damage: dice.pick(&[0, 3, 15]),
            jitter: dice.pick(&[0, MILLI, 8 * MILLI]),
            bounces: dice.chance(50),
            is_trusted: dice.chance(if lies > 0 { 80 } else { 30 }),
            ports: Default::default(),
            partitions: Vec::new(),
            flying: Vec::new(),
            dice,
        };
        Self { wire: Rc::new(RefCell::new(wire)), deadline: u64::MAX, stirred: 0 }
    }
}

impl<'a> Network<'a> for Lossy {
    type Link = Datagrams<'a, Sockets>;

    fn attach(&mut self, arena: &'a Bump, host: usize, limits: &Limits) -> Self::Link {
        let dice = &mut self.wire.borrow_mut().dice;
        let mut config = Config::new(limits.connections);
        (config.ports, config.window) = (limits.objects, dice.pick(&[1, 4, 16]));
        (config.send_buffers, config.reorder_buffers) = (dice.pick(&[0, 16]), dice.pick(&[0, 8]));
        (config.liveness, config.connect, config.linger) = (LIVENESS, LIVENESS, LIVENESS / 2);
        (config.eager_limit, config.batch) = (dice.pick(&[64, 4096]), dice.pick(&[1, 4]));
        let sockets = Sockets { wire: self.wire.clone(), host };
        let inbox = arena.alloc_slice_fill_copy(DATAGRAM_BYTES, 0);
        Datagrams::new(
            sockets,
            config,
            storage(arena, config.storage_bytes()),
            inbox,
            dice.secret(),
        )
        .expect("enough storage")
    }

    fn listen(&mut self, link: &mut Self::Link, port: PortId, life: Life) {
        let place = place_of(&life.into());
        self.wire.borrow_mut().ports[place] = Some(port);
        let identity = Identity { life, well_known: Some(socket_of(place).into()), job_key: None };
        link.open_port(port, &identity).expect("a port below the limit");
    }

    fn unlisten(&mut self, link: &mut Self::Link, port: PortId, life: Life) {
        link.close_port(port);
        self.wire.borrow_mut().ports[place_of(&life.into())] = None;
    }

    fn kill(&mut self, link: &mut Self::Link) {
        let (wire, host) = (&mut *self.wire.borrow_mut(), link.network().host);
        wire.ports[host * PLACES..][..PLACES].fill(None);
        wire.flying.retain(|packet| packet.to / PLACES != host);
    }

    fn cut(&mut self, hosts: [usize; 2]) {
        let wire = &mut *self.wire.borrow_mut();
        let until = wire.now + wire.dice.pick(&[20 * MILLI, LIVENESS, 2 * LIVENESS]);
        wire.partitions.push((hosts, until));
    }

    fn stall(&mut self) {
        for packet in &mut self.wire.borrow_mut().flying {
            packet.due += 10 * MILLI;
        }
    }

    fn reaches(&self, _: &[Span]) -> bool {
        false
    }

    fn set_calm(&mut self, calm: bool) {
        let wire = &mut *self.wire.borrow_mut();
        wire.calm = calm;
        self.stirred = wire.partitions.iter().fold(wire.now, |last, &(_, until)| last.max(until));
    }

    fn tick(&mut self, link: &mut Self::Link) {
        let now = self.wire.borrow().now;
        let deadline = link.tick(now).unwrap_or(u64::MAX);
        self.deadline = self.deadline.min(if link.has_work() { now } else { deadline });
    }

    fn drift(&mut self) {
        let wire = &mut *self.wire.borrow_mut();
        wire.now += wire.dice.below(MILLI as usize) as u64;
    }

    fn advance(&mut self, worked: bool) -> bool {
        let wire = &mut *self.wire.borrow_mut();
        let timer = std::mem::replace(&mut self.deadline, u64::MAX);
        if worked {
            self.stirred = self.stirred.max(wire.now);
            return true;
        }
        wire.flying.retain(|packet| wire.ports[packet.to].is_some());
        let next = wire.flying.iter().fold(timer, |next, packet| next.min(packet.due));
        // Keep-alives never stop, so quiet means that every timeout has had time to pass.
        let more = next <= self.stirred + LIVENESS * 5 / 4;
        if more {
            wire.now = wire.now.max(next);
        }
        more
    }
}
