//! The engine's side: the transport contract.

use super::connection::{State, Timer};
use super::wire::{self, FRAME_OVERHEAD};
use super::{BATCH, Datagrams, NONE, Network};
use crate::address::Address;
use crate::error::Loss;
use crate::link::seal::Cipher;
use crate::memory::Span;
use crate::transport::{
    Carry, Connect, Event, Frame, Header, LinkId, LinkTraits, Outgoing, PortId, Reach,
};

impl<N: Network, C: Cipher> Datagrams<'_, N, C> {
    /// Adds a frame with a body of between `least` and `most` bytes, and returns the body's place.
    #[inline]
    pub(super) fn add_frame(
        &mut self,
        slot: u32,
        header: Header,
        least: usize,
        most: usize,
    ) -> Option<Span> {
        let (least, most) = (FRAME_OVERHEAD + least, FRAME_OVERHEAD + most);
        let connection = &mut self.connections[slot];
        if connection.state != State::Open {
            connection.refused = true;
            return None;
        }
        let room = match connection.sender.extend(&mut self.pool, least, most) {
            Some(room) => room,
            None => {
                self.add_datagram(slot)?;
                self.connections[slot].sender.extend(&mut self.pool, least, most)?
            }
        };
        Some(wire::emit_frame(room, header, room.len() - FRAME_OVERHEAD))
    }

    pub(super) fn add_datagram(&mut self, slot: u32) -> Option<()> {
        let connection = &mut self.connections[slot];
        if connection.sender.due() >= BATCH {
            connection.transmit(&mut self.pool, &mut self.network, false);
        }
        let grown = connection.sender.grow(&mut self.pool);
        connection.refused |= grown.is_none();
        grown?;
        connection.await_answer(self.beat);
        self.timed.push(slot);
        self.dirty.push(slot);
        Some(())
    }

    /// The next event of a link that has been open, or has failed to be.
    pub(crate) fn next_notice(&mut self) -> Option<Event> {
        while let Some(slot) = self.notices.pop() {
            let connection = &mut self.connections[slot];
            let link = connection.link;
            match connection.state {
                State::Open if core::mem::take(&mut connection.refused) => {
                    return Some(Event::Writable(link));
                }
                // A link that is being read is noticed again after its last frame.
                State::Lost(loss) if self.reading.as_ref().is_none_or(|it| it.slot != slot) => {
                    self.slots[link.0] = NONE;
                    self.vacate(slot);
                    return Some(Event::Lost(link, loss));
                }
                State::Referred => {
                    let holder = connection.life;
                    self.slots[link.0] = NONE;
                    self.vacate(slot);
                    return Some(Event::Referred { link, holder });
                }
                _ => {}
            }
        }
        None
    }

    /// The event of a finished handshake, if that is `port`'s.
    pub(crate) fn announce_to(&mut self, port: PortId) -> Option<Event> {
        self.admitted.as_ref().filter(|it| self.connections[it.0].route.port == port)?;
        self.announce()
    }

    fn flush_connection(&mut self, slot: u32) {
        let connection = &mut self.connections[slot];
        if !connection.state.carries_frames() {
            return;
        }
        let draining = connection.state == State::Draining;
        if connection.sender.due() > 0 {
            connection.transmit(&mut self.pool, &mut self.network, false);
        }
        if connection.ack != Timer::Off && (draining || connection.receiver.has_gap()) {
            connection.acknowledge(&self.pool, &mut self.network, false);
        }
        if draining && connection.sender.is_idle() {
            (connection.state, connection.retries) = (State::Closing, 0);
            self.repeat(slot);
            self.timed.push(slot);
        }
    }
}

// SAFETY: it keeps no memory that an event could give back.
unsafe impl<N: Network, C: Cipher> Connect for Datagrams<'_, N, C> {
    fn connect(
        &mut self,
        link: LinkId,
        port: PortId,
        address: &Address,
    ) -> Result<Option<LinkTraits>, Loss> {
        self.dial(link, port, address).map(|()| None)
    }

    fn accept(&mut self, link: Option<LinkId>) {
        self.answer_incoming(link);
    }

    fn close(&mut self, link: LinkId) {
        let Some(slot) = self.slot_of(link) else { return };
        let connection = &mut self.connections[slot];
        if connection.state != State::Open {
            return self.abort(slot, Loss::Removed);
        }
        connection.state = State::Draining;
        connection.linger = Timer::After(self.config.linger);
        self.timed.push(slot);
        self.flush_connection(slot);
    }

    fn next_event(&mut self) -> Option<Event> {
        // Notices come first, so that a link ends before its successor is announced.
        self.next_notice().or_else(|| self.announce())
    }
}

// SAFETY: spans are only read, and only during the call that passes them.
unsafe impl<N: Network, C: Cipher> Carry for Datagrams<'_, N, C> {
    #[inline]
    fn send(&mut self, link: LinkId, frame: &Outgoing<'_>) -> bool {
        let (Some(slot), len) = (self.slot_of(link), frame.body_len()) else { return false };
        debug_assert!(len <= wire::FRAME_LIMIT);
        let Some(body) = self.add_frame(slot, frame.header, len, len) else { return false };
        frame.write_body(body, Span::copy_from);
        if !frame.may_hold {
            self.connections[slot].transmit(&mut self.pool, &mut self.network, false);
        }
        true
    }

    #[inline]
    fn send_segment(&mut self, link: LinkId, header: Header, body: Span) -> usize {
        // Even a sliver is worth taking: offload needs datagrams of one length.
        let place = self.slot_of(link).and_then(|slot| self.add_frame(slot, header, 1, body.len()));
        place.map_or(0, |place| place.copy_from(body))
    }

    #[inline]
    fn flush(&mut self) {
        self.fruitless = 0;
        while let Some(slot) = self.dirty.pop() {
            self.flush_connection(slot);
        }
    }

    #[inline]
    fn next_frame(&mut self) -> Option<Frame<'_>> {
        self.read_frame()
    }

    #[inline]
    fn release(&mut self, _: LinkId) {
        self.release_frame();
    }

    fn retransmissions(&self, link: LinkId) -> u64 {
        self.slot_of(link).map_or(0, |slot| self.connections[slot].sender.retransmissions.into())
    }
}

// SAFETY: it has no methods.
unsafe impl<N: Network, C: Cipher> Reach for Datagrams<'_, N, C> {}
