//! Passing the engine's calls to the transport that carries each link.

use selvedge_core::transport::{
    CopyJob, CopyStart, Direction, Event, Frame, Header, Invitation, LinkId, LinkTraits, Loan,
    Outgoing, PortId, Ready, Transport,
};
use selvedge_core::{Address, Loss, Span};
use selvedge_linux::Backend;

use super::routing::Choice;
use super::{Number, SHM, Transports};

/// How many frames a transport that has some is asked for before the others are asked again.
const STREAK: u8 = 64;

/// The numbers whose bits are set.
fn numbers_in(mut bits: u32) -> impl Iterator<Item = Number> {
    std::iter::from_fn(move || {
        let number = (bits != 0).then(|| bits.trailing_zeros() as Number)?;
        bits &= bits - 1;
        Some(number)
    })
}

impl Transports {
    /// Whether shared memory holds a frame.
    pub(crate) fn has_local_input(&self) -> bool {
        self.shm.has_input()
    }

    #[inline(never)]
    fn on<T>(&mut self, link: LinkId, call: impl FnOnce(&mut dyn Backend) -> T) -> T {
        self.with(self.choices[link.0 as usize].number, call)
    }

    #[inline(never)]
    fn send_by_other(&mut self, link: LinkId, frame: &Outgoing<'_>) -> bool {
        self.busy(self.choices[link.0 as usize].number).send(link, frame)
    }

    /// Shared memory goes first, but not for ever, and the others take turns at going next.
    #[inline(never)]
    fn next_frame_of_any(&mut self) -> Option<Frame> {
        self.turn = self.turn.wrapping_add(1);
        let shm_first = !self.turn.is_multiple_of(16);
        if shm_first && let Some(frame) = self.shm.next_frame() {
            return Some(frame);
        }
        let later = self.hot & u32::MAX << self.talker << 1;
        for number in numbers_in(later).chain(numbers_in(self.hot & !later)) {
            if let Some(frame) = self.busy(number).next_frame() {
                (self.talker, self.streak) = (number, STREAK);
                return Some(frame);
            }
        }
        self.shm.next_frame()
    }

    #[inline(never)]
    fn next_event_of_any(&mut self) -> Option<Event> {
        loop {
            let mut numbers = [SHM].into_iter().chain(numbers_in(self.hot));
            let (number, event) = numbers.find_map(|number| {
                Some((number, self.with(number, |backend| backend.next_event())?))
            })?;
            match event {
                Event::Incoming { .. } => self.offering = number,
                Event::Opened { link, .. } => self.choices[link.0 as usize].open_to_change = false,
                Event::Lost(link, loss) => match self.fall_back(link, loss) {
                    Some(loss) => return Some(Event::Lost(link, loss)),
                    None => continue,
                },
                _ => {}
            }
            return Some(event);
        }
    }

    #[inline(never)]
    fn flush_others(&mut self) {
        numbers_in(self.unflushed).for_each(|number| self.with(number, |backend| backend.flush()));
        self.unflushed = 0;
    }
}

// SAFETY: every call goes to a transport that keeps the contract.
unsafe impl Transport for Transports {
    fn connect(
        &mut self,
        link: LinkId,
        port: PortId,
        address: &Address,
    ) -> Result<Option<LinkTraits>, Loss> {
        self.dial(link, port, address)
    }

    fn accept(&mut self, link: Option<LinkId>) {
        if let Some(link) = link {
            let mut choice = Choice::default();
            choice.number = self.offering;
            self.choose(link, choice);
        }
        self.with(self.offering, |backend| backend.accept(link));
    }

    fn close(&mut self, link: LinkId) {
        self.choices[link.0 as usize].open_to_change = false;
        self.on(link, |backend| backend.close(link));
    }

    #[inline(always)]
    fn send(&mut self, link: LinkId, frame: &Outgoing<'_>) -> bool {
        if self.shm.carries(link) {
            return self.shm.send(link, frame);
        }
        self.send_by_other(link, frame)
    }

    fn send_segment(&mut self, link: LinkId, header: Header, body: Span) -> usize {
        self.on(link, |backend| backend.send_segment(link, header, body))
    }

    #[inline(always)]
    fn flush(&mut self) {
        if self.unflushed != 0 {
            self.flush_others();
        }
    }

    #[inline(always)]
    fn next_frame(&mut self) -> Option<Frame> {
        if self.hot == 0 {
            return self.shm.next_frame();
        }
        if self.streak == 0 {
            return self.next_frame_of_any();
        }
        let frame = self.busy(self.talker).next_frame();
        self.streak = if frame.is_some() { self.streak - 1 } else { 0 };
        frame
    }

    fn read_rest(&mut self, link: LinkId, to: Span) -> usize {
        self.on(link, |backend| backend.read_rest(link, to))
    }

    #[inline(always)]
    fn release(&mut self, link: LinkId) {
        if self.shm.carries(link) {
            self.shm.release(link)
        } else {
            self.busy(self.choices[link.0 as usize].number).release(link)
        }
    }

    #[inline(always)]
    fn next_event(&mut self) -> Option<Event> {
        if self.hot != 0 || self.shm.has_events() { self.next_event_of_any() } else { None }
    }

    fn lend(&mut self, link: LinkId, span: Span, peer_will: Direction) -> Option<Loan> {
        self.on(link, |backend| backend.lend(link, span, peer_will))
    }

    fn reclaim(&mut self, link: LinkId, loan: Loan) {
        self.on(link, |backend| backend.reclaim(link, loan));
    }

    fn start_copy(&mut self, link: LinkId, job: &CopyJob) -> CopyStart {
        self.on(link, |backend| backend.start_copy(link, job))
    }

    fn help(&mut self, link: LinkId, invitation: Invitation, from: Span) {
        self.on(link, |backend| backend.help(link, invitation, from));
    }

    fn retransmissions(&self, link: LinkId) -> u64 {
        self.backend(self.choices[link.0 as usize].number).retransmissions(link)
    }

    #[inline(always)]
    fn send_short(&mut self, link: LinkId, header: Header, prefix: &[u8], body: Span) -> bool {
        self.shm.send_short(link, header, prefix, body)
    }

    #[inline(always)]
    fn ready(&mut self) -> Ready {
        if self.hot == 0 { self.shm.ready() } else { Ready::Ask }
    }

    #[inline(always)]
    fn take_short(
        &mut self,
        link: LinkId,
        most: u32,
        take: impl FnMut(Header, Span) -> Option<()>,
    ) -> u32 {
        self.shm.take_short(link, most, take)
    }

    #[inline(always)]
    fn copy_out(&self, to: Span, from: Span) -> usize {
        self.shm.copy_out(to, from)
    }
}
