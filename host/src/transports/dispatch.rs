//! Passing the engine's calls to the transport that carries each link.

use selvedge_core::transport::{
    Carry, Connect, CopyJob, CopyStart, Direction, Event, Frame, Header, Invitation, Leased,
    LinkId, LinkTraits, Loan, Outgoing, PortId, Reach, Reached, Touch,
};
use selvedge_core::{Address, Loss, Rights, Span};
use selvedge_linux::Backend;

use super::routing::Choice;
use super::{Number, SHM, Transports};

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

    #[cold]
    #[inline(never)]
    fn send_any(&mut self, link: LinkId, frame: &Outgoing<'_>) -> bool {
        match self.shm.carries(link) {
            true => self.shm.send(link, frame),
            false => self.busy(self.choices[link.0 as usize].number).send(link, frame),
        }
    }

    #[cold]
    fn release_by_other(&mut self, link: LinkId) {
        self.busy(self.choices[link.0 as usize].number).release(link);
    }

    fn frame_of(&mut self, number: Number) -> Option<Frame<'static>> {
        // SAFETY: `next_frame` ties the frame to the transports again.
        self.busy(number).next_frame().map(|frame| unsafe { frame.unbound() })
    }

    /// Shared memory goes first, but not for ever, and the others take turns at going next.
    #[cold]
    #[inline(never)]
    fn next_frame_of_any(&mut self) -> Option<Frame<'static>> {
        if let Some(talker) = self.turns.talker() {
            return self.frame_of(talker).or_else(|| self.turns.end_streak());
        }
        if self.turns.is_local_first()
            && let Some(frame) = self.frame_of(SHM)
        {
            return Some(frame);
        }
        let later = self.hot & self.turns.after_talker();
        for number in numbers_in(later).chain(numbers_in(self.hot & !later)) {
            if let Some(frame) = self.frame_of(number) {
                self.turns.start_streak(number);
                return Some(frame);
            }
        }
        self.turns.note_silence();
        self.frame_of(SHM)
    }

    #[inline(never)]
    fn next_event_of_any(&mut self) -> Option<Event> {
        loop {
            let mut numbers = [SHM].into_iter().chain(numbers_in(self.hot));
            let found = numbers.find_map(|number| {
                Some((number, self.with(number, |backend| backend.next_event())?))
            });
            let Some((number, event)) = found else {
                self.turns.end_round();
                return None;
            };
            let (link, loss) = match event {
                Event::Opened { link, address, .. } if Some(number) == self.lookups => {
                    (link, self.dial_found(link, &address))
                }
                Event::Referred { link, holder } => (link, self.dial_holder(link, holder)),
                Event::Lost(link, loss) => (link, self.fall_back(link, loss)),
                Event::Opened { link, .. } => {
                    self.choices[link.0 as usize].open_to_change = false;
                    return Some(event);
                }
                Event::Incoming { .. } => {
                    self.offering = number;
                    return Some(event);
                }
                _ => return Some(event),
            };
            if let Some(loss) = loss {
                return Some(Event::Lost(link, loss));
            }
        }
    }

    #[cold]
    #[inline(never)]
    fn flush_others(&mut self) {
        numbers_in(self.unflushed).for_each(|number| self.with(number, |backend| backend.flush()));
        self.unflushed = 0;
    }
}

// SAFETY: as for `Reach`.
unsafe impl Connect for Transports {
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
    fn next_event(&mut self) -> Option<Event> {
        self.next_event_of_any()
    }

    #[inline(always)]
    fn may_have_events(&self) -> bool {
        self.hot & self.turns.polled() != 0 || self.shm.may_have_events()
    }
}

// SAFETY: every call goes to a transport that keeps the contract.
unsafe impl Carry for Transports {
    #[inline(always)]
    fn send(&mut self, link: LinkId, frame: &Outgoing<'_>) -> bool {
        let body = match *frame.spans {
            // Most answers are only a header, and then most of the tests fold away.
            [] if frame.prefix.is_empty()
                && self.shm.send_line(link, frame.header, &[], Span::EMPTY) =>
            {
                return true;
            }
            [] => Span::EMPTY,
            [body] => body,
            _ => return self.send_any(link, frame),
        };
        // Built anew, so that the frame is in memory only where it is passed on.
        self.shm.send_line(link, frame.header, frame.prefix, body)
            || self.send_any(link, &Outgoing { spans: &[body], ..*frame })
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
    fn next_frame(&mut self) -> Option<Frame<'_>> {
        if self.hot & self.turns.polled() == 0 {
            self.shm.next_frame()
        } else {
            // Built anew, so that a frame of shared memory need not pass through memory as this does.
            // SAFETY: it borrows the transports again.
            Some(unsafe { self.next_frame_of_any()?.unbound() })
        }
    }

    fn read_rest(&mut self, link: LinkId, to: Span) -> usize {
        self.on(link, |backend| backend.read_rest(link, to))
    }

    #[inline(always)]
    fn release(&mut self, link: LinkId) {
        if self.shm.carries(link) { self.shm.release(link) } else { self.release_by_other(link) }
    }

    #[inline(always)]
    fn offer_run(&mut self, link: LinkId, most: u32, take: impl FnMut(Frame<'_>) -> bool) -> u32 {
        self.shm.offer_run(link, most, take)
    }

    fn retransmissions(&self, link: LinkId) -> u64 {
        self.backend(self.choices[link.0 as usize].number).retransmissions(link)
    }
}

// SAFETY: every call goes to a transport that keeps the contract.
unsafe impl Reach for Transports {
    fn lend(&mut self, link: LinkId, span: Span, peer_will: Direction) -> Option<Loan> {
        self.on(link, |backend| backend.lend(link, span, peer_will))
    }

    fn reclaim(&mut self, link: LinkId, loan: Loan) {
        self.on(link, |backend| backend.reclaim(link, loan));
    }

    fn revoke(&mut self, link: LinkId, loan: Loan) -> bool {
        self.on(link, |backend| backend.revoke(link, loan))
    }

    fn stop_copy(&mut self, link: LinkId) {
        self.on(link, |backend| backend.stop_copy(link));
    }

    fn start_copy(&mut self, link: LinkId, job: &CopyJob) -> CopyStart {
        self.on(link, |backend| backend.start_copy(link, job))
    }

    fn help(&mut self, link: LinkId, invitation: Invitation, from: Span) {
        self.on(link, |backend| backend.help(link, invitation, from));
    }

    fn lease(&mut self, link: LinkId, region: u32, span: Span, rights: Rights) -> Leased {
        self.on(link, |backend| backend.lease(link, region, span, rights))
    }

    fn end_leases(&mut self, region: u32, span: Span) -> bool {
        let ends =
            self.numbers().map(|it| self.with(it, |backend| backend.end_leases(region, span)));
        ends.filter(|has_ended| !has_ended).count() == 0
    }

    #[inline(always)]
    fn touch(&mut self, link: LinkId, place: Loan, len: usize, touch: Touch) -> Option<u64> {
        match self.shm.carries(link) {
            true => self.shm.touch(link, place, len, touch),
            false => self.on(link, move |backend| backend.touch(link, place, len, touch)),
        }
    }

    fn reach(&mut self, link: LinkId, job: &CopyJob) -> Reached {
        self.on(link, |backend| backend.reach(link, job))
    }

    fn stop_reaching(&mut self, link: LinkId) {
        self.on(link, |backend| backend.stop_reaching(link));
    }
}
