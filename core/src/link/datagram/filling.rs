//! Segments that a DMA engine writes straight into their datagrams.
//!
//! A spare buffer is filled while it belongs to no link, so nothing sends or frees it meanwhile.

use super::connection::State;
use super::wire::{FRAME_OVERHEAD, PREAMBLE_BYTES};
use super::{Datagrams, Network};
use crate::link::seal::Cipher;
use crate::memory::Span;
use crate::transport::{Header, LinkId};

/// The longest cache line.
const LINE: usize = 64;

impl<N: Network, C: Cipher> Datagrams<'_, N, C> {
    /// How many datagrams a link would take now. After none, it reports when it is writable.
    pub(crate) fn room(&mut self, link: LinkId) -> u32 {
        let Some(slot) = self.slot_of(link) else { return 0 };
        let connection = &mut self.connections[slot];
        let is_open = connection.state == State::Open;
        let room = if is_open { connection.sender.room(&self.pool) } else { 0 };
        connection.refused |= room == 0;
        room
    }

    /// A spare buffer, and the place of a segment in it. That shares no cache line with another.
    pub(crate) fn take_spare(&mut self) -> Option<(u32, Span)> {
        let index = self.pool.take(0, 0)?;
        let room = &mut self.pool.buffers[index].bytes[PREAMBLE_BYTES + FRAME_OVERHEAD..];
        let len = room.len() - room.as_ptr_range().end.addr() % LINE;
        // SAFETY: nothing else touches the buffer until it is sent or given back.
        Some((index, unsafe { Span::new(room.as_mut_ptr(), len) }))
    }

    pub(crate) fn give_spare(&mut self, index: u32) {
        self.pool.give(index);
    }

    /// Gives a spare buffer back, and sends the `len` bytes in it as a segment if there is room.
    pub(crate) fn send_spare(
        &mut self,
        link: LinkId,
        header: Header,
        index: u32,
        len: usize,
    ) -> bool {
        self.pool.give(index);
        let (true, Some(slot)) = (self.room(link) > 0, self.slot_of(link)) else { return false };
        // A new datagram gets the buffer that was freed last, with its bytes as they are.
        self.add_datagram(slot).and_then(|()| self.add_frame(slot, header, len, len)).is_some()
    }
}
