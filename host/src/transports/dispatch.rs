//! Passing the engine's calls to the transport that carries each link.

use selvedge_core::transport::{
    CopyJob, CopyStart, Direction, Event, Frame, Header, Invitation, LinkId, LinkTraits, Loan,
    Outgoing, PortId, Ready, Transport,
};
use selvedge_core::{Address, Loss, Span};
use selvedge_linux::Backend;

use super::routing::Choice;
use super::{Number, SHM, Transports};

impl Transports {
    #[inline(never)]
    fn on<T>(&mut self, link: LinkId, call: impl FnOnce(&mut dyn Backend) -> T) -> T {
        self.with(self.choices[link.0 as usize].number, call)
    }

    fn hot_ones(&self) -> impl Iterator<Item = Number> + use<> {
        let hot = self.hot;
        self.numbers().filter(move |number| hot & 1 << number != 0)
    }

    /// Shared memory goes first, but not for ever, and the others take turns at going next.
    #[inline(never)]
    fn next_frame_of_any(&mut self) -> Option<Frame> {
        self.turn = self.turn.wrapping_add(1);
        let shm_first = !self.turn.is_multiple_of(16);
        if shm_first && let Some(frame) = self.shm.next_frame() {
            return Some(frame);
        }
        let first = self.turn / 16 % (self.others.len() as Number + 1);
        let order = self
            .hot_ones()
            .filter(|&number| number >= first)
            .chain(self.hot_ones().filter(|&number| number < first));
        for number in order {
            if let Some(frame) = self.with(number, |backend| backend.next_frame()) {
                return Some(frame);
            }
        }
        self.shm.next_frame()
    }

    #[inline(never)]
    fn next_event_of_any(&mut self) -> Option<Event> {
        loop {
            let mut numbers = [SHM].into_iter().chain(self.hot_ones());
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
        self.hot_ones().for_each(|number| self.with(number, |backend| backend.flush()));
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
        let frame = *frame;
        self.on(link, move |backend| backend.send(link, &frame))
    }

    fn send_segment(&mut self, link: LinkId, header: Header, body: Span) -> usize {
        self.on(link, |backend| backend.send_segment(link, header, body))
    }

    #[inline(always)]
    fn flush(&mut self) {
        if self.hot != 0 {
            self.flush_others();
        }
    }

    #[inline(always)]
    fn next_frame(&mut self) -> Option<Frame> {
        if self.hot == 0 { self.shm.next_frame() } else { self.next_frame_of_any() }
    }

    fn read_rest(&mut self, link: LinkId, to: Span) -> usize {
        self.on(link, |backend| backend.read_rest(link, to))
    }

    #[inline(always)]
    fn release(&mut self, link: LinkId) {
        if self.shm.carries(link) {
            self.shm.release(link)
        } else {
            self.on(link, move |backend| backend.release(link))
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
