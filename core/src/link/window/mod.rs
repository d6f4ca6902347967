//! Links between a card and its host, through memory that both reach: a PCIe BAR.
//!
//! The window has a header, in which the card lists its endpoints, and up to eight lanes. A lane
//! is a pair of [rings](super::ring) and carries one link. The host calls, and the card empties
//! the rings and answers. Both sides poll, and neither trusts what it reads. Each keeps a pulse
//! going, since nothing else tells of the other's death.

mod card;
mod host;
mod lane;
mod layout;
#[cfg(test)]
mod tests;

pub use card::Card;
pub use host::Host;
use lane::{Lane, State};
use layout::Part;
pub use layout::{MAX_LANES, MIN_WINDOW_BYTES};
use side::Side;

use crate::address::Address;
use crate::error::Loss;
use crate::link::handshake::{Channel, Random};
use crate::link::ring::Window;
use crate::memory::Span;
use crate::transport::{
    Carry, Connect, Event, Frame, Header, LinkId, LinkTraits, Outgoing, PortId, Reach,
};

/// The period of the pulse, in nanoseconds.
const BEAT: u64 = 100_000_000;
/// Whoever can map the window can also write all of it, so the handshake guards no more than that.
const CHANNEL: Channel = Channel { vouched: Some(0), ..Channel::UNKNOWN };

mod side {
    use super::*;

    /// What the card and the host do differently.
    pub trait Side: Sized {
        /// The number of the ring that this side reads.
        const INWARD: usize;
        /// Follows the other side's calls or answers in one lane.
        fn watch<W: Window + Copy>(lanes: &mut Lanes<W, Self>, lane: usize) -> Option<Event>;
        fn accept<W: Window + Copy>(_: &mut Lanes<W, Self>, _: Option<LinkId>) {}
        /// Tells the other side that a lane's link is over.
        fn hang_up<W: Window + Copy>(lanes: &mut Lanes<W, Self>, lane: usize, loss: Loss);
        /// Shows this side's pulse, and feels the other's.
        fn beat<W: Window + Copy>(lanes: &mut Lanes<W, Self>);
    }
}

/// One side of a window, [`Card`] or [`Host`], as a whole [`Transport`](crate::transport::Transport).
pub struct Lanes<W, S> {
    header: Part<W>,
    size: usize,
    lanes: heapless::Vec<Lane<W>, MAX_LANES>,
    side: S,
    /// The lane that gave the last frame.
    turn: usize,
    /// How many beats of silence are borne.
    patience: u64,
    beats: u64,
    next_beat: u64,
    random: Random,
}

impl<W: Window + Copy, S: Side> Lanes<W, S> {
    fn new(window: W, side: S, liveness: u64, seed: [u8; 16]) -> Self {
        let lanes = 0..layout::lanes_in(window.size());
        Self {
            header: Part::header(window),
            size: window.size(),
            lanes: lanes.map(|lane| Lane::new(Part::lane(window, lane), S::INWARD)).collect(),
            side,
            turn: 0,
            patience: (liveness / BEAT).max(3),
            beats: 0,
            next_beat: 0,
            random: Random::new(seed),
        }
    }

    /// How many lanes the window has: none, if it is below [`MIN_WINDOW_BYTES`].
    pub fn count(&self) -> usize {
        self.lanes.len()
    }

    /// Whether any lane is in use, and so should be polled often.
    pub fn is_in_use(&self) -> bool {
        self.lanes.iter().any(|lane| lane.state != State::Idle)
    }

    /// Whether a frame or the end of a link is waiting for the engine.
    pub fn has_work(&self) -> bool {
        let ending = |lane: &Lane<W>| matches!(lane.state, State::Draining(_) | State::Ended(_));
        self.lanes.iter().any(|lane| lane.has_input() || ending(lane))
    }

    /// Keeps the pulse, and returns when to call again at the latest. `now` is in nanoseconds. A
    /// beat counts once however late it is, so this side's own pauses are held against nobody.
    pub fn tick(&mut self, now: u64) -> u64 {
        if now >= self.next_beat {
            (self.beats, self.next_beat) = (self.beats + 1, now.saturating_add(BEAT));
            S::beat(self);
        }
        self.next_beat
    }

    /// Starts a lane afresh for `link`.
    fn occupy(&mut self, lane: usize, link: LinkId, state: State) {
        let lane = &mut self.lanes[lane];
        let call = lane.call;
        *lane = Lane::new(lane.part, S::INWARD);
        (lane.link, lane.state, lane.call) = (link, state, call);
    }

    fn lane_of(&mut self, link: LinkId) -> Option<&mut Lane<W>> {
        self.lanes.iter_mut().find(|lane| lane.link == link && lane.state != State::Idle)
    }

    /// A random word that is not zero.
    fn fresh_word(&mut self) -> u32 {
        self.random.word().max(1)
    }
}

// SAFETY: it keeps no memory that an event could give back.
unsafe impl<W: Window + Copy, S: Side> Connect for Lanes<W, S> {
    /// A card never calls, and a host must choose a lane: see [`Lanes::call`].
    fn connect(&mut self, _: LinkId, _: PortId, _: &Address) -> Result<Option<LinkTraits>, Loss> {
        Err(Loss::NoRoute)
    }

    fn accept(&mut self, link: Option<LinkId>) {
        S::accept(self, link);
    }

    fn close(&mut self, link: LinkId) {
        if let Some(lane) = self.lane_of(link) {
            lane.state = State::Ended(Loss::Removed);
        }
    }

    fn next_event(&mut self) -> Option<Event> {
        (0..self.lanes.len()).find_map(|lane| {
            let event = S::watch(self, lane).or_else(|| self.lanes[lane].next_event())?;
            if let Event::Lost(_, loss) = event {
                S::hang_up(self, lane, loss);
            }
            Some(event)
        })
    }
}

// SAFETY: spans are only read, and only during the call that passes them.
unsafe impl<W: Window + Copy, S: Side> Carry for Lanes<W, S> {
    fn send(&mut self, link: LinkId, frame: &Outgoing<'_>) -> bool {
        self.lane_of(link).is_some_and(|lane| {
            lane.write(frame.header, frame.body_len(), |to| frame.write_body(to, Span::copy_from))
        })
    }

    fn send_segment(&mut self, link: LinkId, header: Header, body: Span) -> usize {
        let Some(lane) = self.lane_of(link) else { return 0 };
        let len = body.len().min(lane.traits().frame_limit);
        if lane.write(header, len, |to| _ = to.copy_from(body)) { len } else { 0 }
    }

    fn next_frame(&mut self) -> Option<Frame<'_>> {
        (0..self.lanes.len()).find_map(|_| {
            self.turn = (self.turn + 1) % self.lanes.len();
            self.lanes[self.turn].read()
        })
    }

    fn release(&mut self, _: LinkId) {
        self.lanes[self.turn].release();
    }
}

// SAFETY: it has no methods.
unsafe impl<W: Window + Copy, S: Side> Reach for Lanes<W, S> {}
