//! How far a sender may run ahead of the receiving program.
//!
//! A device that finds the shared queue empty makes its sender pause and then repeat all that it
//! has in flight. That is safe but slow, so each link may fill only a part of the queue. Room is
//! returned in the immediate data of any send, or by an empty send when half of it is owed.

/// One connection's room at the peer, and the peer's here.
pub(super) struct Window {
    /// The frames that the peer may have in this side's queue.
    pub size: u8,
    /// Of those, how many have been handled and not yet returned.
    owed: u8,
    /// The frames that this side may still send.
    room: u8,
    /// The peer's number for the connection.
    peer_number: u32,
}

impl Window {
    pub fn new(queue_depth: usize) -> Self {
        Self { size: (queue_depth / 2).clamp(1, 120) as u8, owed: 0, room: 0, peer_number: 0 }
    }

    /// Takes what the peer said in the handshake.
    pub fn open(&mut self, peer_number: u32, peer_size: u8) {
        (self.peer_number, self.room) = (peer_number, peer_size);
    }

    /// The connection's number and the room returned, from a send's immediate data.
    #[inline]
    pub fn parse(immediate: u32) -> (u32, u8) {
        (immediate >> 8, immediate as u8)
    }

    /// The immediate data of the next send, which returns all that is owed.
    #[inline]
    pub fn emit(&mut self) -> u32 {
        self.peer_number << 8 | u32::from(std::mem::take(&mut self.owed))
    }

    #[inline]
    pub fn is_shut(&self) -> bool {
        self.room == 0
    }

    #[inline]
    pub fn sent_frame(&mut self) {
        self.room -= 1;
    }

    #[inline]
    pub fn handled_frame(&mut self) {
        self.owed = self.owed.saturating_add(1);
    }

    #[inline]
    pub fn returned(&mut self, room: u8) {
        self.room = self.room.saturating_add(room);
    }

    /// Whether so much is owed that it should not wait for a frame to carry it.
    #[inline]
    pub fn is_overdue(&self) -> bool {
        self.owed >= self.size.div_ceil(2)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_number_and_every_room_come_back() {
        let mut window = Window::new(256);
        for number in 0..1 << 24 {
            let owed = (number % 257) as u8;
            window.open(number, 0);
            window.owed = owed;
            assert_eq!(Window::parse(window.emit()), (number, owed));
            assert_eq!(Window::parse(window.emit()), (number, 0));
        }
    }

    #[test]
    fn room_that_was_never_owed_does_not_wrap() {
        let mut window = Window::new(256);
        for [size, room] in (0..=u16::MAX).map(u16::to_le_bytes) {
            window.open(0, size);
            window.returned(Window::parse(u32::MAX << 8 | u32::from(room)).1);
            assert_eq!(u32::from(window.room), (u32::from(size) + u32::from(room)).min(255));
        }
    }
}
