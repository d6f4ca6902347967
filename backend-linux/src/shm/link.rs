//! One link: its two halves, its socket, and how it ends.

use std::sync::atomic::{Ordering, fence};

use selvedge_core::Loss;
use selvedge_core::link::handshake::{Greeting, PARAMETER_BYTES, Parameters};
use selvedge_core::transport::{Event, LinkId};

use super::choice::Helper;
use super::direct::{Job, WRITING};
use super::distance::Distance;
use super::half::{Inbound, Outbound, Word};
use super::sharing::Sharing;
use super::{Shm, at};
use crate::os::{Descriptor, LocalSocket, process};
use crate::report;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    /// Being set up, or open.
    Live,
    /// The peer has let go. What it had written is still offered.
    HungUp(Loss),
    /// This side has let go, and waits only until the peer has stopped writing to its loans.
    Closed(Loss),
}

#[repr(C)]
pub(super) struct Link {
    pub(super) state: State,
    /// It is on the list of rings that are polled.
    pub(super) hot: bool,
    /// What it is waiting for room in.
    pub(super) needs_ring: bool,
    pub(super) needs_lane: bool,
    /// What the reader had reported when the lane last refused.
    pub(super) lane_refused_at: u32,
    /// Short frames read since this side last wrote, and its writer's position then.
    pub(super) unanswered: u32,
    pub(super) answered_at: u32,
    /// The writer's position when it last prepared for a burst.
    pub(super) prepared_at: u32,
    pub(super) out: Outbound,
    pub(super) inbound: Option<Inbound>,
    pub(super) socket: Option<LocalSocket>,
    /// After crossed attempts, the socket that the peer is about to give up.
    pub(super) spare: Option<LocalSocket>,
    /// The file of `out`, until the peer has it.
    pub(super) file: Option<Descriptor>,
    /// The welcome, until it has been sent.
    pub(super) welcome: Option<Box<Greeting>>,
    /// The engine knows that it is open.
    pub(super) announced: bool,
    /// The peer's process, if this side can copy to and from it.
    pub(super) pid: Option<i32>,
    /// Both sides can force barriers on each other.
    pub(super) barriers: bool,
    /// The reader's position at the last sweep, and at the last time that it parked.
    pub(super) swept_at: u32,
    pub(super) parked_at: u32,
    /// The peer has been given an address to write to.
    pub(super) exposed: bool,
    pub(super) job: Option<Job>,
    pub(super) ticket: u16,
    pub(super) helper: Helper,
    pub(super) distance: Distance,
    pub(super) sharing: Sharing,
}

impl Link {
    pub(super) fn new(out: Outbound, file: Descriptor) -> Self {
        Self {
            state: State::Live,
            hot: false,
            needs_ring: false,
            needs_lane: false,
            lane_refused_at: 0,
            unanswered: 0,
            answered_at: 0,
            prepared_at: 0,
            out,
            inbound: None,
            socket: None,
            spare: None,
            file: Some(file),
            welcome: None,
            announced: false,
            pid: None,
            barriers: false,
            swept_at: 0,
            parked_at: 0,
            exposed: false,
            job: None,
            ticket: 0,
            helper: Helper::default(),
            distance: Distance::default(),
            sharing: Sharing::default(),
        }
    }

    /// One of the control words that the peer's file holds; zero before it has come.
    pub(super) fn peer_word(&self, word: Word) -> u32 {
        self.inbound.as_ref().map_or(0, |inbound| inbound.word(word).load(Ordering::Acquire))
    }

    #[inline(always)]
    pub(super) fn has_input(&self) -> bool {
        self.inbound.as_ref().is_some_and(|inbound| inbound.ring.has_input())
    }

    /// Why it ended, once it can be freed.
    pub(super) fn has_ended(&self) -> Option<Loss> {
        match self.state {
            State::HungUp(loss) if !self.has_input() => Some(loss),
            State::Closed(loss) if self.is_quiet() => Some(loss),
            _ => None,
        }
    }

    /// Whether the peer is certain not to write into this side's buffers again.
    fn is_quiet(&self) -> bool {
        !self.exposed || self.socket.is_none() || self.peer_word(Word::Writing) != WRITING
    }
}

/// What each side tells the other in its greeting.
pub(super) struct Offer {
    beacon_at: u64,
    beacon: u64,
    barriers: bool,
}

impl Offer {
    pub(super) fn parse(parameters: &Parameters) -> Self {
        let word = |nth: usize| u64::from_le_bytes(parameters.as_chunks().0[nth]);
        Self { beacon_at: word(0), beacon: word(1), barriers: word(2) != 0 }
    }
}

impl Shm {
    pub(super) fn offer(&self) -> Parameters {
        let beacon_at =
            if self.settings.cross_memory { (&raw const *self.beacon).addr() } else { 0 };
        let mut parameters = [0; PARAMETER_BYTES];
        let words = [beacon_at as u64, *self.beacon, self.barriers.into()].map(u64::to_le_bytes);
        parameters[..24].copy_from_slice(words.as_flattened());
        parameters
    }

    /// Gives a link the peer's half, and finds out what the two processes can do for each other.
    pub(super) fn attach(&mut self, id: u32, inbound: Inbound, pid: Option<i32>, offer: &Offer) {
        let link = at(&mut self.links, id);
        link.inbound = Some(inbound);
        link.barriers = self.barriers && offer.barriers;
        if link.barriers {
            link.out.ring.allow_relaxing();
        }
        // Reading the peer's random word proves both the right and the process.
        if let Some(pid) = pid.filter(|_| self.settings.cross_memory && offer.beacon_at != 0) {
            match process::read_word(pid, offer.beacon_at) {
                Ok(word) => link.pid = (word == offer.beacon).then_some(pid),
                Err(error) => {
                    log::info!("no cross-memory attach to process {pid}, using segments: {error}")
                }
            }
        }
        link.out.word(Word::Attaches).store(link.pid.is_some().into(), Ordering::Release);
        if link
            .inbound
            .as_ref()
            .is_some_and(|it| it.word(Word::Named).swap(0, Ordering::AcqRel) != 0)
        {
            link.wake_peer();
        }
    }

    /// Lets an open link take frames, if the peer has its file by now.
    pub(super) fn hand_over(&mut self, id: u32) {
        let link = at(&mut self.links, id);
        if link.file.is_some()
            && (self.dials.get(id).is_none() && link.welcome.is_none())
            && link.out.word(Word::Named).load(Ordering::Acquire) == 0
        {
            link.file = None;
            self.announce(Event::Writable(LinkId(id)));
        }
    }

    /// The peer's socket has closed, or could not be reached.
    pub(super) fn hang_up(&mut self, id: u32, loss: Loss) {
        let link = at(&mut self.links, id);
        for socket in [link.socket.take(), link.spare.take()].into_iter().flatten() {
            self.poller.remove(&socket);
        }
        if link.state == State::Live {
            // Its ring will never be taken now, and the descriptor may be needed.
            (link.state, link.file) = (State::HungUp(loss), None);
            self.warm(id);
            self.end(id);
        }
    }

    /// Lets go of a link from this side.
    pub(super) fn abort(&mut self, id: u32, loss: Loss) {
        let link = at(&mut self.links, id);
        if !matches!(link.state, State::Closed(_)) {
            link.state = State::Closed(loss);
            link.out.word(Word::Closed).store(1, Ordering::Release);
            // Pairs with the fence of a peer that is about to write: one of the two sees the other.
            fence(Ordering::SeqCst);
            self.end(id);
        }
    }

    fn end(&mut self, id: u32) {
        at(&mut self.links, id).out.ring.forget_room();
        self.ending.insert(id);
        self.retrying.remove(id);
        self.stir();
    }

    /// Frees a link that has ended, and returns the event that says so.
    pub(super) fn bury(&mut self, id: u32, loss: Loss) -> Event {
        self.hang_up(id, loss);
        self.lists().into_iter().for_each(|list| list.remove(id));
        let dial = self.dials.remove(id);
        let link = at(&mut self.links, id);
        if let (Some(dial), State::HungUp(_), 1..) = (dial, link.state, link.out.ring.position()) {
            report!(
                "{:?} never admitted this process, so messages whose sends have completed may \
                 be lost: {loss}",
                dial.connector.address()
            );
        }
        self.lanes -= usize::from(link.out.has_lane());
        self.links[id as usize] = None;
        let _ = self.room.fill_address_space();
        Event::Lost(LinkId(id), loss)
    }
}
