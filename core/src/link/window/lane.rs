//! One lane, on either side: its state, its two rings, and the other side's pulse.

use super::layout::Part;
use crate::error::Loss;
use crate::link::ring::{self, Reader, Window, Writer};
use crate::memory::Span;
use crate::transport::{Event, Frame, Header, LinkId, LinkTraits, MIN_FRAME_BODY};

const EAGER_LIMIT: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Idle,
    /// The host has called, and has no answer yet.
    Calling,
    Open,
    /// The other side is gone, and what it wrote is still being read.
    Draining(Loss),
    /// Over, but the engine has not been told.
    Ended(Loss),
}

pub(super) struct Lane<W> {
    pub(super) part: Part<W>,
    pub(super) state: State,
    pub(super) link: LinkId,
    /// The call that this side last made or answered.
    pub(super) call: u32,
    reader: Reader<Part<W>>,
    writer: Writer<Part<W>>,
    /// The shortest body that has been refused since the engine was last told of room.
    refused: Option<usize>,
    pulse: u32,
    silent_beats: u64,
}

impl<W: Window + Copy> Lane<W> {
    /// An idle lane that will read the ring numbered `inward`.
    pub(super) fn new(part: Part<W>, inward: usize) -> Self {
        let rings = part.rings();
        Self {
            part,
            state: State::Idle,
            link: LinkId(u32::MAX),
            call: 0,
            reader: Reader::new(rings[inward]),
            writer: Writer::new(rings[1 - inward]),
            refused: None,
            pulse: 0,
            silent_beats: 0,
        }
    }

    pub(super) fn traits(&self) -> LinkTraits {
        // Short frames let the two sides copy at the same time.
        let bytes = self.part.rings()[0].size();
        let frame_limit = (bytes / 8).clamp(MIN_FRAME_BODY, ring::body_limit(bytes));
        LinkTraits {
            arrives_on_send: true,
            gathers: false,
            ..LinkTraits::new(frame_limit, EAGER_LIMIT)
        }
    }

    pub(super) fn write(&mut self, header: Header, len: usize, fill: impl FnOnce(Span)) -> bool {
        let written = self.state == State::Open && self.writer.write(header, 0, len, fill);
        if !written {
            self.refused = Some(self.refused.map_or(len, |other| other.min(len)));
        }
        written
    }

    pub(super) fn read(&mut self) -> Option<Frame<'static>> {
        // The end of a lap is always followed by a frame or by nothing, so twice is enough.
        for _ in 0..2 {
            if !self.has_input() {
                break;
            }
            match self.reader.peek() {
                Ok(Some(slot)) => {
                    let (header, body) = (slot.header, slot.body);
                    return Some(Frame::new(self.link, header, body, 0));
                }
                Ok(None) => self.release(),
                Err(ring::Corrupt) => self.condemn(),
            }
        }
        None
    }

    pub(super) fn has_input(&self) -> bool {
        matches!(self.state, State::Open | State::Draining(_)) && self.reader.has_input()
    }

    pub(super) fn release(&mut self) {
        if self.reader.release() {
            self.reader.report(0);
        }
    }

    fn condemn(&mut self) {
        warn!("dropping link {}: its lane of the window holds nonsense", self.link.0);
        self.state = State::Ended(Loss::Nonsense);
    }

    /// Ends the link because of the other side, once what that side sent has been read.
    pub(super) fn lose(&mut self, loss: Loss) {
        match self.state {
            State::Open => self.state = State::Draining(loss),
            State::Calling => self.state = State::Ended(loss),
            _ => {}
        }
    }

    /// Counts a beat, and returns for how many the other side's pulse has stood still.
    pub(super) fn feel(&mut self, pulse: u32) -> u64 {
        let still = core::mem::replace(&mut self.pulse, pulse) == pulse;
        self.silent_beats = if still { self.silent_beats + 1 } else { 0 };
        self.silent_beats
    }

    pub(super) fn next_event(&mut self) -> Option<Event> {
        if self.state == State::Open && self.writer.is_corrupt() {
            self.condemn();
        }
        match self.state {
            State::Open if self.refused.is_some_and(|len| self.writer.has_room(len)) => {
                self.refused = None;
                Some(Event::Writable(self.link))
            }
            State::Draining(_) if self.has_input() => None,
            State::Draining(loss) | State::Ended(loss) => {
                self.state = State::Idle;
                Some(Event::Lost(self.link, loss))
            }
            _ => None,
        }
    }
}
