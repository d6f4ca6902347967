//! The least transport: it joins an endpoint to itself, one frame at a time.

use core::hint::black_box;

use heapless::Deque;
use selvedge_core::transport::{
    Carry, Connect, CopyJob, CopyStart, Direction, Event, Frame, Header, Invitation, LinkId,
    LinkTraits, Loan, MIN_FRAME_BODY, Outgoing, PortId, Reach,
};
use selvedge_core::{Address, Loss, Span};

const TRAITS: LinkTraits = LinkTraits::new(MIN_FRAME_BODY, 256);

pub struct Loopback {
    /// The dialler's and the listener's ends.
    ends: [LinkId; 2],
    room: Span,
    frame: Option<(LinkId, Header, Span)>,
    refused: [bool; 2],
    events: Deque<Event, 4>,
}

impl Loopback {
    pub fn new(room: &'static mut [u8; MIN_FRAME_BODY]) -> Self {
        // SAFETY: the bytes are static, and their only reference is given up here.
        let room = unsafe { Span::new(room.as_mut_ptr(), room.len()) };
        Self { ends: [LinkId(0); 2], room, frame: None, refused: [false; 2], events: Deque::new() }
    }

    fn raise(&mut self, event: Event) {
        assert!(self.events.push_back(event).is_ok());
    }
}

// SAFETY: as for `Reach`.
unsafe impl Connect for Loopback {
    fn connect(
        &mut self,
        link: LinkId,
        port: PortId,
        &address: &Address,
    ) -> Result<Option<LinkTraits>, Loss> {
        self.ends[0] = link;
        self.raise(Event::Incoming { port, address, traits: TRAITS });
        self.raise(Event::Opened { link, address, traits: TRAITS });
        black_box(Ok(None))
    }

    fn accept(&mut self, link: Option<LinkId>) {
        self.ends[1] = link.expect("no room for the link");
    }

    fn close(&mut self, link: LinkId) {
        (self.frame, self.refused) = (None, [false; 2]);
        self.raise(Event::Lost(link, Loss::Removed));
    }

    fn next_event(&mut self) -> Option<Event> {
        let mut event = self.events.pop_front();
        for end in 0..2 {
            if event.is_none() && self.frame.is_none() && core::mem::take(&mut self.refused[end]) {
                event = Some(Event::Writable(self.ends[end]));
            }
        }
        black_box(event)
    }
}

// Every answer passes through `black_box`, or the compiler would drop the parts of the engine
// that this transport never leads to.
// SAFETY: spans are only read, and only during the call that passes them.
unsafe impl Carry for Loopback {
    fn send(&mut self, link: LinkId, frame: &Outgoing<'_>) -> bool {
        let end = usize::from(link == self.ends[1]);
        if black_box(self.frame.is_some()) {
            self.refused[end] = true;
            return false;
        }
        let body = self.room.take(frame.body_len());
        frame.write_body(body, Span::copy_from);
        self.frame = Some((self.ends[1 - end], frame.header, body));
        true
    }

    fn send_segment(&mut self, link: LinkId, header: Header, body: Span) -> usize {
        let spans = [body.take(MIN_FRAME_BODY)];
        let taken =
            self.send(link, &Outgoing { header, prefix: &[], spans: &spans, may_hold: true });
        if taken { spans[0].len() } else { 0 }
    }

    fn next_frame(&mut self) -> Option<Frame<'_>> {
        black_box(self.frame.map(|(link, header, body)| Frame::new(link, header, body, 0)))
    }

    fn read_rest(&mut self, _: LinkId, to: Span) -> usize {
        black_box((to, 0)).1
    }

    fn release(&mut self, _: LinkId) {
        self.frame = None;
    }
}

// Every answer passes through `black_box`, or the compiler would drop the parts of the engine
// that this transport never leads to.
// SAFETY: spans are only read, and only during the call that passes them.
unsafe impl Reach for Loopback {
    fn lend(&mut self, _: LinkId, span: Span, _: Direction) -> Option<Loan> {
        black_box((span, None)).1
    }

    fn reclaim(&mut self, _: LinkId, loan: Loan) {
        black_box(loan);
    }

    fn start_copy(&mut self, _: LinkId, job: &CopyJob) -> CopyStart {
        black_box((job, CopyStart::Refused)).1
    }

    fn help(&mut self, _: LinkId, invitation: Invitation, from: Span) {
        black_box((invitation, from));
    }
}
