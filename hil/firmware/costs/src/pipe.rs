//! The least transport that can fill a budget: a deep queue of frames each way.

use core::cell::RefCell;

use heapless::Deque;
use selvedge_core::transport::{
    Carry, Connect, Event, Frame, Header, LinkId, LinkTraits, MIN_FRAME_BODY, Outgoing, PortId,
    Reach,
};
use selvedge_core::{Address, Loss, Span};

/// More than a burst, so that it never refuses a frame.
const DEPTH: usize = 256;
pub const PIPE_BYTES: usize = DEPTH * MIN_FRAME_BODY;
const TRAITS: LinkTraits = LinkTraits::new(MIN_FRAME_BODY, 4096);

/// What waits for one side.
pub struct Inbox {
    room: Span,
    sent: usize,
    frames: Deque<(Header, Span), DEPTH>,
    events: Deque<Event, 4>,
}

impl Inbox {
    pub fn new(room: Span) -> RefCell<Self> {
        RefCell::new(Self { room, sent: 0, frames: Deque::new(), events: Deque::new() })
    }
}

/// One side of one link, which both call their first.
pub struct Pipe<'a> {
    pub own: &'a RefCell<Inbox>,
    pub other: &'a RefCell<Inbox>,
    pub address: Address,
}

fn raise(inbox: &RefCell<Inbox>, event: Event) {
    assert!(inbox.borrow_mut().events.push_back(event).is_ok());
}

// SAFETY: it lends no memory.
unsafe impl Connect for Pipe<'_> {
    fn connect(
        &mut self,
        link: LinkId,
        port: PortId,
        to: &Address,
    ) -> Result<Option<LinkTraits>, Loss> {
        raise(self.other, Event::Incoming { port, address: self.address, traits: TRAITS });
        raise(self.own, Event::Opened { link, address: *to, traits: TRAITS });
        Ok(None)
    }

    fn accept(&mut self, link: Option<LinkId>) {
        assert!(link == Some(LinkId(0)));
    }

    fn close(&mut self, link: LinkId) {
        for (inbox, loss) in [(self.own, Loss::Removed), (self.other, Loss::HungUp)] {
            inbox.borrow_mut().frames.clear();
            raise(inbox, Event::Lost(link, loss));
        }
    }

    fn next_event(&mut self) -> Option<Event> {
        self.own.borrow_mut().events.pop_front()
    }
}

// SAFETY: spans are only read, and only during the call that passes them.
unsafe impl Carry for Pipe<'_> {
    fn send(&mut self, _: LinkId, frame: &Outgoing<'_>) -> bool {
        let inbox = &mut *self.other.borrow_mut();
        let body = inbox.room.skip(inbox.sent % DEPTH * MIN_FRAME_BODY).take(frame.body_len());
        assert!(inbox.frames.push_back((frame.header, body)).is_ok());
        frame.write_body(body, Span::copy_from);
        inbox.sent += 1;
        true
    }

    fn send_segment(&mut self, link: LinkId, header: Header, body: Span) -> usize {
        let spans = [body.take(MIN_FRAME_BODY)];
        self.send(link, &Outgoing { header, prefix: &[], spans: &spans, may_hold: true });
        spans[0].len()
    }

    /// The link must be open first.
    fn next_frame(&mut self) -> Option<Frame<'_>> {
        let inbox = self.own.borrow();
        let &(header, body) = inbox.frames.front().filter(|_| inbox.events.is_empty())?;
        Some(Frame::new(LinkId(0), header, body, 0))
    }

    fn release(&mut self, _: LinkId) {
        self.own.borrow_mut().frames.pop_front();
    }
}

// SAFETY: it has no methods.
unsafe impl Reach for Pipe<'_> {}
