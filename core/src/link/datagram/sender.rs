//! The sending half of a link: datagrams from when they are filled until they are acknowledged.
//!
//! A datagram is judged lost only when a later transmission has arrived, and a
//! [while](super::reordering) has passed since. The timer sends a probe to provoke that evidence, so a peer that is merely slow costs one datagram.

use super::pace::{Congestion, RoundTrip};
use super::pool::{Chain, Pool};
use super::reordering::Reordering;
use super::wire::{
    DATAGRAM_BYTES, FILLED_BYTES, Kind, PREAMBLE_BYTES, Preamble, Receipt, Route, precedes,
};
use super::{BATCH, NONE, Network};
use crate::link::seal::{Cipher, Keys};
use crate::memory::Span;
use crate::statistics::COUNTING;

/// A transmission is lost once one this much later has arrived.
const REORDERING: u32 = 3;
/// Loss after this many unanswered probes means that the path was dead.
const OUTAGE: u8 = 4;

pub struct Sender {
    queue: Chain,
    /// How many of the queue are due to be transmitted.
    due: u32,
    /// No buffer before this one is due.
    resume: u32,
    next_sequence: u32,
    /// The first sequence number that has never been transmitted.
    unsent: u32,
    /// The latest transmission's serial number.
    serial: u32,
    /// The widest spread of sequence numbers that the peer accepts.
    window: u32,
    congestion: Congestion,
    reordering: Reordering,
    pub round_trip: RoundTrip,
    pub retransmissions: u32,
}

/// The peer acknowledged something that was never sent.
pub struct Impossible;

impl Sender {
    /// A sender whose sequence and serial numbers follow `start`.
    pub fn new(start: u32, window: u32) -> Self {
        Self {
            queue: Chain::EMPTY,
            due: 0,
            resume: NONE,
            next_sequence: start,
            unsent: start,
            serial: start,
            window,
            congestion: Congestion::new(),
            reordering: Reordering::default(),
            round_trip: RoundTrip::default(),
            retransmissions: 0,
        }
    }

    pub fn is_idle(&self) -> bool {
        self.queue.len == 0
    }

    pub fn due(&self) -> usize {
        self.due as usize
    }

    /// Takes between `least` and `most` bytes at the end of the datagram being filled.
    #[inline]
    pub fn extend(&mut self, pool: &mut Pool<'_>, least: usize, most: usize) -> Option<Span> {
        if self.unsent == self.next_sequence {
            return None;
        }
        let buffer = &mut pool.buffers[self.queue.tail];
        let len = most.min(FILLED_BYTES - usize::from(buffer.len));
        if len < least {
            return None;
        }
        let room = &mut buffer.bytes[buffer.len.into()..];
        buffer.len += len as u16;
        // SAFETY: the room is at least `len` long, and the caller fills it before its next call.
        Some(unsafe { Span::new(room.as_mut_ptr(), len) })
    }

    /// Whether another datagram may be started. An idle link always may, so a link that may not
    /// has an acknowledgement to wait for. No link takes more of the pool than it leaves.
    pub fn may_grow(&self, pool: &Pool<'_>) -> bool {
        pool.buffers.get(self.queue.head).is_none_or(|oldest| {
            self.next_sequence.wrapping_sub(oldest.sequence) < self.window
                && self.queue.len < self.congestion.window
                && self.queue.len <= pool.send_quota
        })
    }

    /// How many datagrams may be started one after another.
    pub fn room(&self, pool: &Pool<'_>) -> u32 {
        let oldest = pool.buffers.get(self.queue.head).map_or(self.next_sequence, |it| it.sequence);
        let by_window = self.window.saturating_sub(self.next_sequence.wrapping_sub(oldest));
        let by_path = self.congestion.window.saturating_sub(self.queue.len);
        let by_pool = pool.send_quota.saturating_sub(self.queue.len) / 2;
        if self.may_grow(pool) { by_window.min(by_path).min(by_pool).max(1) } else { 0 }
    }

    /// Starts another datagram, if that is allowed.
    pub fn grow(&mut self, pool: &mut Pool<'_>) -> Option<()> {
        if !self.may_grow(pool) {
            return None;
        }
        let index = pool.take(self.next_sequence, PREAMBLE_BYTES)?;
        pool.send_quota -= u32::from(!self.is_idle());
        self.queue.insert_after(pool, self.queue.tail, index);
        self.next_sequence = self.next_sequence.wrapping_add(1);
        if self.due == 0 {
            self.resume = index;
        }
        self.due += 1;
        Some(())
    }

    /// Makes the oldest datagram due, with a serial number whose echo will expose every loss.
    pub fn probe(&mut self, pool: &mut Pool<'_>) {
        let Some(oldest) = pool.buffers.get_mut(self.queue.head) else { return };
        self.due += u32::from(!oldest.due);
        (oldest.due, oldest.repeated, self.resume) = (true, true, self.queue.head);
        self.serial = self.serial.wrapping_add(REORDERING);
        self.round_trip.probing(self.serial);
    }

    /// Transmits what is due and the congestion window allows, and one datagram in any case if
    /// `urgent`. Returns whether anything left.
    pub fn transmit(
        &mut self,
        pool: &mut Pool<'_>,
        network: &mut impl Network,
        (route, mut keys): (&Route, Option<&mut Keys<impl Cipher>>),
        receipt: Receipt,
        urgent: bool,
    ) -> bool {
        let in_flight = self.queue.len - self.due;
        let allowed = self.congestion.window.saturating_sub(in_flight).max(urgent.into());
        let total = allowed.min(self.due) as usize;
        let limit = self.congestion.window.min(self.window).min(pool.send_quota + 1);
        let urgent = urgent || self.queue.len * 2 >= limit;
        let mut sent = 0;
        while sent < total {
            let mut batch = [(NONE, 0); BATCH];
            let batch = &mut batch[..(pool.outbox.capacity() as usize).min(total - sent)];
            let urgent = urgent && (batch.len() == BATCH || sent + batch.len() == total);
            let preamble = Preamble { receipt, urgent, ..route.preamble(Kind::Data) };
            self.seal(pool, network, keys.as_deref_mut(), preamble, batch);
            let mut datagrams = [&[][..]; BATCH];
            for ((nth, datagram), &(index, len)) in (0..).zip(&mut datagrams).zip(&*batch) {
                let place =
                    if keys.is_some() { &pool.outbox[nth][..] } else { &pool.buffers[index].bytes };
                *datagram = &place[..len.into()];
            }
            let taken =
                network.send(route.port, route.peer, &datagrams[..batch.len()]).unwrap_or(0);
            batch.iter().take(taken).for_each(|&(index, _)| self.note_sent(pool, index));
            sent += taken;
            if taken < batch.len() {
                break;
            }
        }
        sent > 0
    }

    /// Fills `batch` with the first buffers that are due, and the lengths of their datagrams.
    /// Those are finished in place or, if there are keys, in the outbox.
    fn seal(
        &self,
        pool: &mut Pool<'_>,
        network: &impl Network,
        mut keys: Option<&mut Keys<impl Cipher>>,
        all: Preamble,
        batch: &mut [(u32, u16)],
    ) {
        let (mut index, mut serial, mut urgent) = (self.resume, self.serial, all.urgent);
        let last = batch.len() - 1;
        for (at, place) in batch.iter_mut().enumerate() {
            while !pool.buffers[index].due {
                index = pool.buffers[index].next;
            }
            let buffer = &mut pool.buffers[index];
            serial = serial.wrapping_add(1);
            urgent |= buffer.repeated;
            let (len, next) = (usize::from(buffer.len), buffer.next);
            let preamble =
                Preamble { sequence: buffer.sequence, serial, urgent: urgent && at == last, ..all };
            let mut room = &mut buffer.bytes[..];
            if keys.is_some() {
                if pool.outbox.len() as usize == at {
                    pool.outbox.push([0; DATAGRAM_BYTES]);
                }
                let copy = &mut pool.outbox[at as u32];
                copy[..len].copy_from_slice(&room[..len]);
                room = copy;
            }
            let len = preamble.emit(room, len, network, keys.as_deref_mut());
            (*place, index) = ((index, len as u16), next);
        }
    }

    fn note_sent(&mut self, pool: &mut Pool<'_>, index: u32) {
        let buffer = &mut pool.buffers[index];
        self.serial = self.serial.wrapping_add(1);
        (buffer.serial, buffer.due, self.resume) = (self.serial, false, buffer.next);
        (self.due, buffer.overtaken_at) = (self.due - 1, None);
        if buffer.sequence == self.unsent {
            self.unsent = self.unsent.wrapping_add(1);
        } else {
            self.reordering.repeated();
            self.retransmissions = self.retransmissions.saturating_add(COUNTING.into());
        }
        self.round_trip.sent(self.serial);
    }

    /// Frees what has arrived and makes due what was lost. `bits` is the selective part, and
    /// `probes` counts those unanswered. Returns whether anything new had arrived.
    pub fn acknowledge(
        &mut self,
        pool: &mut Pool<'_>,
        Receipt { ack, echo, whole }: Receipt,
        bits: &[u8],
        probes: u8,
        now: u64,
    ) -> Result<bool, Impossible> {
        if precedes(self.unsent, ack) || precedes(self.serial, echo) {
            return Err(Impossible);
        }
        // Once the last transmission has arrived, no later one will come to reveal a loss.
        let margin = if echo == self.serial { 1 } else { REORDERING };
        let (outstanding, mut before, mut index) = (self.queue.len, NONE, self.queue.head);
        while let Some(buffer) = pool.buffers.get_mut(index) {
            let (offset, next) = (buffer.sequence.wrapping_sub(ack) as usize, buffer.next);
            let selected = bits.get(offset / 8).is_some_and(|byte| byte >> (offset % 8) & 1 != 0);
            if !precedes(buffer.sequence, self.unsent) {
                break;
            } else if selected || precedes(buffer.sequence, ack) {
                self.remove_after(pool, before);
            } else if !whole || (!buffer.repeated && precedes(echo, buffer.serial)) {
                // Everything further on was transmitted later still.
                break;
            } else {
                // The answer to a probe has left a late datagram its time already.
                let patience = if probes > 1 { 0 } else { self.reordering.patience };
                if !buffer.due
                    && !precedes(echo, buffer.serial.wrapping_add(margin))
                    && (now as u32).wrapping_sub(*buffer.overtaken_at.get_or_insert(now as u32))
                        >= patience
                {
                    (buffer.due, buffer.repeated) = (true, true);
                    (self.due, self.resume) = (self.due + 1, self.queue.head);
                    if self.congestion.lost(buffer.serial, self.serial) {
                        self.reordering.cut();
                    }
                    if probes >= OUTAGE {
                        self.congestion.restart();
                    }
                }
                before = index;
            }
            index = next;
        }
        self.congestion.delivered(outstanding - self.queue.len, outstanding, echo);
        Ok(self.queue.len < outstanding)
    }

    /// The peer has had this many copies so far.
    pub fn note_copies(&mut self, copies: u32) {
        if self.reordering.explain(copies) && self.congestion.undo() {
            self.reordering.widen();
        }
    }

    fn remove_after(&mut self, pool: &mut Pool<'_>, before: u32) {
        let index = self.queue.remove_after(pool, before);
        let buffer = &pool.buffers[index];
        self.due -= u32::from(buffer.due);
        if self.resume == index {
            self.resume = buffer.next;
        }
        pool.send_quota += u32::from(!self.is_idle());
        pool.give(index);
    }

    pub fn clear(&mut self, pool: &mut Pool<'_>) {
        while !self.is_idle() {
            self.remove_after(pool, NONE);
        }
    }
}

#[cfg(test)]
mod tests {
    use core::net::SocketAddr;

    use super::*;
    use crate::error::Loss;
    use crate::link::datagram::Arrival;
    use crate::link::datagram::receiver::{Receiver, release};
    use crate::link::seal::Portable;
    use crate::storage::Arena;
    use crate::transport::PortId;

    struct Sent(Vec<Vec<u8>>);

    impl Network for Sent {
        fn send(&mut self, _: PortId, _: SocketAddr, datagrams: &[&[u8]]) -> Result<usize, Loss> {
            self.0.extend(datagrams.iter().map(|datagram| datagram.to_vec()));
            Ok(datagrams.len())
        }

        fn receive(&mut self, _: &mut [u8]) -> Option<Arrival> {
            None
        }
    }

    /// Sends 200 datagrams through the same losses, and returns the order in which they left.
    fn exchange(start: u32) -> Vec<u8> {
        let mut storage = Box::new_uninit_slice(64 << 10);
        let pool = &mut Pool::new(&mut Arena::new(&mut storage, 0), 25, 4, 16, 8).unwrap();
        let (mut sender, mut receiver) = (Sender::new(start, 16), Receiver::new(start));
        let peer = ([127, 0, 0, 1], 1).into();
        let route = Route { port: PortId(0), peer, slot: 0, peer_slot: 0, number: 0 };
        let (mut random, mut numbers) = (fastrand::Rng::with_seed(1), 0..200);
        let (mut left, mut read) = (Vec::new(), Vec::<u8>::new());
        for _ in 0..1000 {
            while !numbers.is_empty() && sender.grow(pool).is_some() {
                sender.extend(pool, 1, 1).unwrap().write(&[numbers.next().unwrap()]);
            }
            let mut sent = Sent(Vec::new());
            if !sender.transmit(
                pool,
                &mut sent,
                (&route, None::<&mut Keys<Portable>>),
                Receipt::default(),
                false,
            ) {
                sender.probe(pool);
                sender.transmit(
                    pool,
                    &mut sent,
                    (&route, None::<&mut Keys<Portable>>),
                    Receipt::default(),
                    true,
                );
            }
            for datagram in sent.0 {
                let (preamble, payload) = (Preamble::parse(&datagram), &datagram[PREAMBLE_BYTES..]);
                left.extend(payload);
                if random.u8(..5) > 0 && receiver.take(pool, &preamble.unwrap(), payload) {
                    read.extend(payload);
                }
                while let Some(index) = receiver.ready(pool) {
                    read.extend(pool.buffers[index].filled());
                    release(pool, index);
                }
            }
            let mut bits = [0; 128];
            let bits = receiver.select(pool, &mut bits);
            let receipt = Receipt { whole: true, ..receiver.receipt() };
            assert!(sender.acknowledge(pool, receipt, bits, 0, 0).is_ok());
        }
        assert_eq!(read, Vec::<u8>::from_iter(0..200));
        assert_eq!((pool.send_quota, pool.reorder_quota), (16, 8));
        left
    }

    #[test]
    fn nothing_changes_where_the_counters_wrap() {
        let ordinary = exchange(1000);
        for before in (0..300).step_by(7) {
            assert_eq!(exchange(u32::MAX - before), ordinary);
            assert_eq!(exchange(u32::MAX / 2 - before), ordinary);
        }
    }
}
