//! A network between two sockets, which loses nothing, and can repeat what it has carried.

use core::cell::RefCell;
use core::net::SocketAddr;

use heapless::Deque;
use selvedge_core::hosted::Sockets;
use selvedge_core::link::datagram::{Arrival, DATAGRAM_BYTES, Discard, Network, checksum};
use selvedge_core::transport::PortId;
use selvedge_core::{Error, Loss, Span};

const DEPTH: usize = 256;
/// Where a datagram has the number of its attempt or connection.
const NUMBER_AT: usize = 12;
/// The queue, and the two datagrams that are kept.
pub const WIRE_BYTES: usize = (DEPTH + 2) * DATAGRAM_BYTES;

/// What waits for one socket.
pub struct Wire {
    room: Span,
    sent: usize,
    queue: Deque<Span, DEPTH>,
    /// The first datagram that came, and the first of the longest.
    kept: [Span; 2],
    pub forgeries: u32,
}

impl Wire {
    pub fn new(room: Span) -> RefCell<Self> {
        let (queue, kept) = (Deque::new(), [Span::EMPTY; 2]);
        RefCell::new(Self { room, sent: 0, queue, kept, forgeries: 0 })
    }

    fn slot(&self, nth: usize, bytes: &[u8]) -> Span {
        let slot = self.room.skip(nth * DATAGRAM_BYTES);
        slot.take(slot.write(bytes))
    }

    /// Each copy has another attempt's number, so each asks for a key exchange.
    pub fn repeat_the_hello(&mut self, count: u8) {
        let mut hello = [0; DATAGRAM_BYTES];
        let len = self.kept[0].read(&mut hello);
        for _ in 0..count {
            hello[NUMBER_AT] = hello[NUMBER_AT].wrapping_add(1);
            let sum = checksum(&hello[4..len]);
            hello[..4].copy_from_slice(&sum.to_le_bytes());
            self.push(&hello[..len]);
        }
    }

    fn push(&mut self, bytes: &[u8]) {
        assert!(self.queue.push_back(self.slot(self.sent % DEPTH, bytes)).is_ok());
        self.sent += 1;
    }

    pub fn forge_the_longest(&mut self, count: usize) {
        self.kept[1].skip(100).write(b"altered");
        self.queue.extend(core::iter::repeat_n(self.kept[1], count));
    }

    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }
}

pub struct Socket<'a> {
    pub wires: &'a [RefCell<Wire>; 2],
    pub side: usize,
    pub is_trusted: bool,
}

pub fn address_of(side: usize) -> SocketAddr {
    ([10, 0, 0, 1 + side as u8], 7000).into()
}

impl Network for Socket<'_> {
    fn send(&mut self, _: PortId, _: SocketAddr, datagrams: &[&[u8]]) -> Result<usize, Loss> {
        let wire = &mut *self.wires[1 - self.side].borrow_mut();
        for bytes in datagrams {
            if bytes.len() > wire.kept[1].len() {
                wire.kept[1] = wire.slot(DEPTH + 1, bytes);
            }
            if wire.sent == 0 {
                wire.kept[0] = wire.slot(DEPTH, bytes);
            }
            wire.push(bytes);
        }
        Ok(datagrams.len())
    }

    fn receive(&mut self, inbox: &mut [u8]) -> Option<Arrival> {
        let len = self.wires[self.side].borrow_mut().queue.pop_front()?.read(inbox);
        Some(Arrival::new(PortId(0), address_of(1 - self.side), 0..len))
    }

    fn is_trusted(&self, _: PortId, _: SocketAddr) -> bool {
        self.is_trusted
    }

    fn discarded(&mut self, _: SocketAddr, why: Discard) {
        let is_forged = matches!(why, Discard::Forged | Discard::Garbled);
        self.wires[self.side].borrow_mut().forgeries += u32::from(is_forged);
    }
}

impl Sockets for Socket<'_> {
    fn bind(&mut self, _: PortId, _: Option<SocketAddr>) -> Result<SocketAddr, Error> {
        Ok(address_of(self.side))
    }

    fn unbind(&mut self, _: PortId) {}
}
