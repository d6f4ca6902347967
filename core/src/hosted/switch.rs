//! One network under the domains of all hosts, with DMA between its datagrams and their memory.
//!
//! An engine never believes that bytes have moved before they have. A segment that arrives is
//! offered with no body, and the engine's `read_rest` starts its copy; one that leaves is refused
//! until DMA has filled its datagram. So order, keys and cancelling need no word about DMA.

use super::board::{Cache, Dma, Piece, Way};
use super::command::Figures;
use super::mover::{MOST_PIECES, Mover};
use super::post::Area;
use crate::address::Address;
use crate::error::Loss;
use crate::link::datagram::{Datagrams, Network};
use crate::link::seal::Cipher;
use crate::memory::Span;
use crate::transport::{
    Carry, Connect, Event, Frame, Header, LinkId, LinkTraits, Outgoing, PortId, Reach,
};
use crate::wire::Packet;

/// The frame at the head of the network, which waits for its host's turn or for DMA.
struct Held {
    link: LinkId,
    header: Header,
    /// What the engine has yet to take.
    body: Span,
    /// The engine had no place for the body, so it gets the bytes themselves.
    is_declined: bool,
    /// Where DMA has been putting the start of the body.
    landing: Option<Span>,
}

/// Segments that DMA is putting, or has put, into spare datagrams.
struct Fetch {
    host: usize,
    /// `None` once the link is lost.
    link: Option<LinkId>,
    header: Header,
    spares: heapless::Deque<(u32, Piece), MOST_PIECES>,
}

pub(super) struct Switch<'s, N, B, C> {
    pub(super) datagrams: Datagrams<'s, N, C>,
    pub(super) mover: Mover<B>,
    links_each: u32,
    held: Option<Held>,
    /// An event that waits for its host's turn.
    event: Option<Event>,
    fetch: Option<Fetch>,
    /// The host whose fetch has taken time. It starts no other in the turn that sends that one, so
    /// that other hosts, and its own commands, get theirs.
    resting: Option<usize>,
    /// A bit for each link that exists, that waits for the fetch to go, and that may try again.
    open: u128,
    waiting: u128,
    writable: u128,
}

const fn bit(link: LinkId) -> u128 {
    1 << link.0
}

impl<'s, N: Network, B: Dma + Cache, C: Cipher> Switch<'s, N, B, C> {
    pub(super) fn new(datagrams: Datagrams<'s, N, C>, board: B, links_each: u32) -> Self {
        let (mover, held, event, fetch) = (Mover::new(board), None, None, None);
        Self {
            datagrams,
            mover,
            links_each,
            held,
            event,
            fetch,
            resting: None,
            open: 0,
            waiting: 0,
            writable: 0,
        }
    }

    fn host_of(&self, link: LinkId) -> usize {
        (link.0 / self.links_each) as usize
    }

    fn links_of(&self, host: usize) -> u128 {
        u128::MAX >> (128 - self.links_each) << (host as u32 * self.links_each)
    }

    /// Whether a host still has links, which may be delivering what they have taken.
    pub(super) fn has_links(&self, host: usize) -> bool {
        self.open & self.links_of(host) != 0
    }

    /// Learns of the lists that have ended.
    pub(super) fn poll_dma(&mut self) {
        self.mover.poll(Way::ToHost);
        if self.mover.poll(Way::FromHost) {
            self.resting = self.fetch.as_ref().map(|fetch| fetch.host);
            self.writable |= self.fetch.as_ref().and_then(|it| it.link).map_or(0, bit);
        }
    }

    /// Whether a host has bytes on their way into datagrams. Until they are sent or dropped, it
    /// takes no frame and no command, either of which could make them stale.
    pub(super) fn is_fetching(&self, host: usize) -> bool {
        self.fetch.as_ref().is_some_and(|fetch| fetch.host == host)
    }

    /// Drops what was fetched for a host and has not been sent, unless DMA is still at it.
    fn end_fetch(&mut self, host: usize) {
        let is_idle = !self.mover.is_running(Way::FromHost);
        if let Some(fetch) = self.fetch.take_if(|fetch| fetch.host == host && is_idle) {
            fetch.spares.iter().for_each(|&(index, _)| self.datagrams.give_spare(index));
            self.writable |= core::mem::take(&mut self.waiting);
        }
    }

    /// A host's turn is over.
    pub(super) fn end_turn(&mut self, host: usize) {
        self.end_fetch(host);
        self.resting.take_if(|resting| *resting == host);
    }

    /// Whether another round would get further. If DMA holds it up, its end wakes the card.
    pub(super) fn has_work(&self) -> bool {
        let is_running = [Way::ToHost, Way::FromHost].map(|way| self.mover.is_running(way));
        is_running == [false; 2]
            && (self.held.is_some()
                || self.event.is_some()
                || self.fetch.is_some()
                || self.writable != 0
                || self.datagrams.has_work())
    }
}

/// The transport of one host's domain.
pub(super) struct View<'a, 's, N, B, C> {
    pub(super) switch: &'a mut Switch<'s, N, B, C>,
    pub(super) host: usize,
    pub(super) window: Span,
    pub(super) figures: &'a mut Figures,
}

impl<N: Network, B: Dma + Cache, C: Cipher> View<'_, '_, N, B, C> {
    pub(super) fn port(&self) -> PortId {
        PortId(self.host as u32)
    }

    fn outer(&self, link: LinkId) -> LinkId {
        LinkId(self.host as u32 * self.switch.links_each + link.0)
    }

    fn inner(&self, link: LinkId) -> LinkId {
        LinkId(link.0 % self.switch.links_each)
    }

    /// The last check before DMA: it touches nothing but the host's own window.
    fn is_for_dma(&self, bytes: Span) -> bool {
        !self.switch.mover.is_short(bytes.len()) && Area::of(bytes, self.window).is_some()
    }

    /// Throws away what comes for a host that has no domain. Returns whether anything did.
    pub(super) fn discard(&mut self, budget: u32) -> bool {
        let mut discard_one = || match self.next_frame().map(|frame| frame.link) {
            Some(link) => {
                self.release(link);
                true
            }
            None => self.next_event().is_some(),
        };
        (0..budget).take_while(|_| discard_one()).count() > 0
    }

    fn start_fetch(&mut self, link: LinkId, header: Header, mut body: Span) {
        let Switch { datagrams, mover, fetch, .. } = &mut *self.switch;
        let mut spares = heapless::Deque::new();
        for _ in 0..(datagrams.room(link) as usize).min(mover.most_pieces()) {
            let Some((index, room)) = (!body.is_empty()).then(|| datagrams.take_spare()).flatten()
            else {
                break;
            };
            // Whole lines, so that a stream keeps the alignment that it starts with.
            let from =
                body.take(if body.len() > room.len() { room.len() & !63 } else { usize::MAX });
            let _ = spares.push_back((index, Piece { to: room.take(from.len()), from }));
            body = body.skip(from.len());
        }
        if !spares.is_empty() {
            mover.start(Way::FromHost, self.host, spares.iter().map(|&(_, piece)| piece));
            *fetch = Some(Fetch { host: self.host, link: Some(link), header, spares });
        }
    }
}

// SAFETY: it lends no memory. The card runs no engine while DMA touches that engine's host.
unsafe impl<N: Network, B: Dma + Cache, C: Cipher> Connect for View<'_, '_, N, B, C> {
    fn connect(
        &mut self,
        link: LinkId,
        _: PortId,
        to: &Address,
    ) -> Result<Option<LinkTraits>, Loss> {
        let (link, port) = (self.outer(link), self.port());
        self.switch.datagrams.connect(link, port, to).inspect(|_| self.switch.open |= bit(link))
    }

    fn accept(&mut self, link: Option<LinkId>) {
        let link = link.map(|link| self.outer(link));
        self.switch.open |= link.map_or(0, bit);
        self.switch.datagrams.accept(link);
    }

    fn close(&mut self, link: LinkId) {
        let link = self.outer(link);
        self.switch.datagrams.close(link);
    }

    fn next_event(&mut self) -> Option<Event> {
        let (port, switch) = (self.port(), &mut *self.switch);
        let writable = switch.writable & switch.links_of(self.host);
        let mut event = if writable != 0 {
            switch.writable &= !(1 << writable.trailing_zeros());
            Event::Writable(LinkId(writable.trailing_zeros()))
        } else {
            let event = switch.event.take().or_else(|| switch.datagrams.next_notice());
            event.or_else(|| switch.datagrams.announce_to(port))?
        };
        let (whole, is_over) = (event, matches!(event, Event::Lost(..) | Event::Referred { .. }));
        match &mut event {
            Event::Incoming { port, .. } => *port = PortId(0),
            Event::Opened { link, .. }
            | Event::Referred { link, .. }
            | Event::Writable(link)
            | Event::Lost(link, _) => {
                if switch.host_of(*link) != self.host {
                    switch.event = Some(whole);
                    return None;
                }
                if is_over {
                    for links in [&mut switch.open, &mut switch.waiting, &mut switch.writable] {
                        *links &= !bit(*link);
                    }
                    switch.fetch.iter_mut().for_each(|it| _ = it.link.take_if(|it| it == link));
                }
                *link = self.inner(*link);
            }
            _ => {}
        }
        Some(event)
    }
}

// SAFETY: DMA uses a span after the call that passed it, but only a span of the host's window,
// which is always there. The host is told nothing until that has ended.
unsafe impl<N: Network, B: Dma + Cache, C: Cipher> Carry for View<'_, '_, N, B, C> {
    fn send(&mut self, link: LinkId, frame: &Outgoing<'_>) -> bool {
        let link = self.outer(link);
        self.switch.datagrams.send(link, frame)
    }

    fn send_segment(&mut self, link: LinkId, header: Header, body: Span) -> usize {
        let link = self.outer(link);
        let is_next = |fetch: &Fetch| {
            let is_same = |(_, piece): &(u32, Piece)| piece.from.as_ptr() == body.as_ptr();
            (fetch.link, fetch.header) == (Some(link), header)
                && fetch.spares.front().is_some_and(is_same)
        };
        if !self.switch.fetch.as_ref().is_some_and(is_next) && !self.is_for_dma(body) {
            return self.switch.datagrams.send_segment(link, header, body);
        }
        match self.switch.fetch {
            None if self.switch.resting == Some(self.host) => self.switch.writable |= bit(link),
            None => self.start_fetch(link, header, body),
            Some(_) => {}
        }
        let Switch { datagrams, mover, fetch: Some(fetch), waiting, .. } = &mut *self.switch else {
            return 0;
        };
        let is_ready = !mover.is_running(Way::FromHost) && !mover.has_failed(self.host);
        let Some((index, piece)) =
            (is_ready && is_next(fetch)).then(|| fetch.spares.pop_front()).flatten()
        else {
            *waiting |= bit(link);
            return 0;
        };
        let len = piece.from.len().min(body.len());
        let is_sent = datagrams.send_spare(link, header, index, len);
        self.figures.dma_from_host +=
            if is_sent { mover.split(piece).1.min(len) as u64 } else { 0 };
        if !is_sent || fetch.spares.is_empty() {
            self.switch.end_fetch(self.host);
        }
        if is_sent { len } else { 0 }
    }

    fn flush(&mut self) {
        self.switch.datagrams.flush();
    }

    fn next_frame(&mut self) -> Option<Frame<'_>> {
        let switch = &mut *self.switch;
        if switch.is_fetching(self.host)
            || switch.mover.is_touching(self.host)
            || switch.mover.has_failed(self.host)
        {
            return None;
        }
        if switch.held.is_none() {
            let frame = switch.datagrams.next_frame()?;
            let (link, header, body) = (frame.link, frame.header, frame.body().span);
            switch.held = Some(Held { link, header, body, is_declined: false, landing: None });
        }
        let (host, links_each) = (self.host as u32, switch.links_each);
        let held = switch.held.as_mut().filter(|held| held.link.0 / links_each == host)?;
        let link = LinkId(held.link.0 % links_each);
        let is_long = Packet::is_segment(&held.header) && !switch.mover.is_short(held.body.len());
        Some(match is_long && !core::mem::replace(&mut held.is_declined, true) {
            true => Frame::new(link, held.header, Span::EMPTY, held.body.len()),
            false => Frame::new(link, held.header, core::mem::take(&mut held.body), 0),
        })
    }

    fn read_rest(&mut self, _: LinkId, to: Span) -> usize {
        let is_for_dma = self.is_for_dma(to);
        let Switch { held: Some(held), mover, .. } = &mut *self.switch else { return 0 };
        let piece = Piece { to, from: held.body.take(to.len()) };
        let is_there = |landed: Span| (landed.as_ptr(), landed.len()) == (to.as_ptr(), to.len());
        held.is_declined = false;
        if !is_for_dma {
            to.copy_from(piece.from);
        } else if held.landing.is_some_and(is_there)
            || mover.start(Way::ToHost, self.host, [piece].into_iter())
        {
            self.figures.dma_to_host += mover.split(piece).1 as u64;
        } else {
            held.landing = Some(to);
            return 0;
        }
        (held.body, held.landing) = (held.body.skip(to.len()), None);
        to.len()
    }

    fn release(&mut self, _: LinkId) {
        if let Some(held) = self.switch.held.take_if(|held| held.body.is_empty()) {
            self.switch.datagrams.release(held.link);
        }
    }
}

// SAFETY: it has no methods.
unsafe impl<N: Network, B: Dma + Cache, C: Cipher> Reach for View<'_, '_, N, B, C> {}
