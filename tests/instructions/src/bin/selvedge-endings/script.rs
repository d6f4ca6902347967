//! A transport that costs next to nothing: it plays the frames and events that it is given.

use std::collections::VecDeque;

use selvedge_core::transport::{
    Carry, Connect, Event, Frame, Header, LinkId, LinkTraits, MIN_FRAME_BODY, Outgoing, PortId,
    Reach,
};
use selvedge_core::{Address, Loss, Span};

/// The body of every frame: a request to send starts with its length.
static BODY: [u8; 8] = (1u64 << 20).to_le_bytes();

/// Its links open at once, and take no message.
#[derive(Default)]
pub struct Script {
    pub frames: VecDeque<(LinkId, Header)>,
    pub events: VecDeque<Event>,
}

// SAFETY: it lends no memory.
unsafe impl Connect for Script {
    fn connect(
        &mut self,
        link: LinkId,
        _: PortId,
        &address: &Address,
    ) -> Result<Option<LinkTraits>, Loss> {
        let mut traits = LinkTraits::new(MIN_FRAME_BODY, MIN_FRAME_BODY);
        traits.early = true;
        self.events.push_back(Event::Opened { link, address, traits });
        Ok(None)
    }

    fn accept(&mut self, _: Option<LinkId>) {}

    fn close(&mut self, link: LinkId) {
        self.events.push_back(Event::Lost(link, Loss::HungUp));
    }

    fn next_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }
}

// SAFETY: it keeps no span, and its one body is static.
unsafe impl Carry for Script {
    fn send(&mut self, _: LinkId, frame: &Outgoing<'_>) -> bool {
        frame.header.to_bytes()[0] > 3
    }

    fn send_segment(&mut self, _: LinkId, _: Header, _: Span) -> usize {
        0
    }

    fn next_frame(&mut self) -> Option<Frame<'_>> {
        let (link, header) = self.frames.pop_front()?;
        // SAFETY: the engine only reads a frame's body.
        let body = unsafe { Span::new(BODY.as_ptr().cast_mut(), BODY.len()) };
        Some(Frame::new(link, header, body, 0))
    }

    fn release(&mut self, _: LinkId) {}
}

// SAFETY: it makes no copies.
unsafe impl Reach for Script {}
