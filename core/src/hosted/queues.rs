//! The two queues between a host and its card, from either end.
//!
//! Each lies in its reader's memory, so that only writes cross the bus. Counts run freely and wrap,
//! and no offset is ever read from a queue. Each 64-byte line is written by one side only.

use super::command::{Answer, Command};
use super::record::{Field, RECORD_BYTES, decode, encode};
use crate::error::CardFault;
use crate::link::ring::{RawWindow, Window};
use crate::memory::Span;
use crate::work::{Flags, Kind};

/// The bytes of the card's memory that each host maps.
pub const QUEUE_BYTES: usize = 16 << 10;
/// The bytes at the start of a host's memory that hold the card's answers.
pub const ANSWER_BYTES: usize = 16 << 10;

/// The entries of either queue.
pub(super) const DEPTH: u32 = 64;
const ENTRIES: usize = 128;
/// The most completions that peers can cause and the program has not read. Then they wait in the
/// engine, where they hold their senders' credit.
const MOST_UNASKED: u32 = 1024;
const THIS_FORMAT: u32 = u32::from_le_bytes(*b"SVH1");

// In the card's memory, as the card writes it.
const MAGIC: usize = 0;
/// The session that the card serves, or zero.
const WELCOME: usize = 4;
/// Why the last session ended: one more than its place among `VERDICTS`, or zero.
const VERDICT: usize = 8;
const TAKEN: usize = 12;
const ECHO: usize = 16;
// There too, as the host writes it.
/// A number that the host has picked, or zero once it has left.
const SESSION: usize = 64;
const POSTED: usize = 68;
const READ: usize = 72;
/// Changes whenever the host wants one interrupt.
const ARMED: usize = 76;
const PING: usize = 80;
const UNASKED_READ: usize = 84;
// In the host's memory, as the card writes it.
const GIVEN: usize = 0;

const VERDICTS: [CardFault; 2] = [CardFault::Nonsense, CardFault::Dma];

/// Whether peers decide how many such completions there are.
pub fn is_unasked(kind: Kind, flags: Flags) -> bool {
    kind == Kind::RemoteWrite || flags.contains(Flags::MULTI)
}

fn entry(window: RawWindow, count: u32) -> Span {
    window.span(ENTRIES + (count % DEPTH) as usize * RECORD_BYTES, RECORD_BYTES)
}

/// Parses a private copy, since the other side may still be writing.
fn take<T: Field>(window: RawWindow, count: u32) -> Result<T, CardFault> {
    let mut record = [0; RECORD_BYTES];
    entry(window, count).read(&mut record);
    decode(&record).ok_or(CardFault::Nonsense)
}

/// How far `ahead` is, which a queue's depth bounds.
fn distance(ahead: u32, behind: u32) -> Result<u32, CardFault> {
    Some(ahead.wrapping_sub(behind)).filter(|&it| it <= DEPTH).ok_or(CardFault::Nonsense)
}

pub(super) struct CardEnd {
    bar: RawWindow,
    answers: RawWindow,
    taken: u32,
    given: u32,
    unasked: u32,
    /// The last arming that was answered.
    fired: u32,
}

impl CardEnd {
    /// Takes over a queue, whatever it holds. It touches nothing of the host's memory.
    pub(super) fn new(queue: Span, memory: Span) -> Self {
        let (bar, answers) = (RawWindow::new(queue), RawWindow::new(memory));
        let this = Self { bar, answers, taken: 0, given: 0, unasked: 0, fired: 0 };
        this.dismiss(None);
        this
    }

    pub(super) fn session(&self) -> u32 {
        self.bar.load(SESSION)
    }

    /// Starts a session, with both queues empty.
    pub(super) fn welcome(&mut self, session: u32) {
        [self.taken, self.given, self.unasked, self.fired] =
            [POSTED, READ, UNASKED_READ, ARMED].map(|at| self.bar.load(at));
        self.answers.store(GIVEN, self.given);
        for (at, word) in [(TAKEN, self.taken), (VERDICT, 0), (WELCOME, session)] {
            self.bar.store(at, word);
        }
    }

    /// Ends the session. The card touches the host's memory no more, and leaves none of its keys
    /// for the next host.
    pub(super) fn dismiss(&self, fault: Option<CardFault>) {
        (0..DEPTH).for_each(|nth| _ = entry(self.bar, nth).write(&[0; RECORD_BYTES]));
        let verdict = VERDICTS.iter().position(|&it| Some(it) == fault).map_or(0, |at| at + 1);
        for (at, word) in [(VERDICT, verdict as u32), (WELCOME, 0), (MAGIC, THIS_FORMAT)] {
            self.bar.store(at, word);
        }
    }

    /// Shows that the card is alive, and mends what a stray write of the last host has spoilt.
    pub(super) fn echo(&self) {
        self.bar.store(ECHO, self.bar.load(PING));
        self.bar.store(MAGIC, THIS_FORMAT);
    }

    /// The next command, which stays until [`pass`](Self::pass).
    pub(super) fn peek(&self) -> Result<Option<Command>, CardFault> {
        let waiting = distance(self.bar.load(POSTED), self.taken)?;
        (waiting > 0).then(|| take(self.bar, self.taken)).transpose()
    }

    pub(super) fn pass(&mut self) {
        self.taken = self.taken.wrapping_add(1);
        self.bar.store(TAKEN, self.taken);
    }

    fn unread(&self) -> Result<u32, CardFault> {
        distance(self.given, self.bar.load(READ))
    }

    pub(super) fn has_room(&self) -> Result<bool, CardFault> {
        Ok(self.unread()? < DEPTH)
    }

    pub(super) fn takes_unasked(&self) -> bool {
        self.unasked.wrapping_sub(self.bar.load(UNASKED_READ)) < MOST_UNASKED
    }

    /// There must be room.
    pub(super) fn give(&mut self, answer: &Answer) {
        entry(self.answers, self.given).write(&encode(answer));
        self.given = self.given.wrapping_add(1);
        self.answers.store(GIVEN, self.given);
        if let Answer::Done(_, done) = answer {
            self.unasked = self.unasked.wrapping_add(is_unasked(done.kind, done.flags).into());
        }
    }

    /// Whether the host is owed an interrupt, which it then is no longer.
    pub(super) fn owes_interrupt(&mut self) -> bool {
        let armed = self.bar.load(ARMED);
        self.unread() != Ok(0) && core::mem::replace(&mut self.fired, armed) != armed
    }
}

/// A host's end. A method that returns true, or says so, needs the doorbell rung afterwards.
pub struct HostEnd {
    bar: RawWindow,
    answers: RawWindow,
    session: u32,
    posted: u32,
    /// As it was last read, which takes a trip over the bus.
    taken: u32,
    read: u32,
    unasked: u32,
    armed: u32,
    ping: u32,
}

impl HostEnd {
    /// Asks for a session, whose number must be new and not zero. Ring, and await the welcome.
    /// Panics unless the spans have [`QUEUE_BYTES`] and [`ANSWER_BYTES`].
    pub fn knock(queue: Span, memory: Span, session: u32) -> Self {
        assert!(queue.len() >= QUEUE_BYTES && memory.len() >= ANSWER_BYTES, "too short a mapping");
        let (bar, answers) = (RawWindow::new(queue), RawWindow::new(memory));
        let [posted, read, unasked, armed, ping] =
            [POSTED, READ, UNASKED_READ, ARMED, PING].map(|at| bar.load(at));
        bar.store(SESSION, session);
        Self { bar, answers, session, posted, taken: posted, read, unasked, armed, ping }
    }

    /// Whether the firmware has laid the queue out as this side does.
    pub fn is_known(&self) -> bool {
        self.bar.load(MAGIC) == THIS_FORMAT
    }

    /// Why the card does not serve this session, unless it does.
    pub fn fault(&self) -> Option<CardFault> {
        (self.bar.load(WELCOME) != self.session).then(|| {
            let verdict = VERDICTS.get(self.bar.load(VERDICT).wrapping_sub(1) as usize);
            *verdict.unwrap_or(&CardFault::Reset)
        })
    }

    /// Ends the session. Ring: the card has let go of all memory once there is a fault.
    pub fn leave(&self) {
        self.bar.store(SESSION, 0);
    }

    /// Whether so many commands fit.
    pub fn has_room(&mut self, count: usize) -> bool {
        let fits =
            |taken| distance(self.posted, taken).is_ok_and(|it| count <= (DEPTH - it) as usize);
        if !fits(self.taken) {
            self.taken = self.bar.load(TAKEN);
        }
        fits(self.taken)
    }

    /// Adds a command, for which there must be room. Ring after the last.
    pub fn push(&mut self, command: &Command) {
        entry(self.bar, self.posted).write(&encode(command));
        self.posted = self.posted.wrapping_add(1);
        self.bar.store(POSTED, self.posted);
    }

    /// The next answer, and whether the card may be waiting for the room that this has made.
    pub fn pop(&mut self) -> Result<Option<(Answer, bool)>, CardFault> {
        if distance(self.answers.load(GIVEN), self.read)? == 0 {
            return Ok(None);
        }
        let answer = take(self.answers, self.read)?;
        self.read = self.read.wrapping_add(1);
        self.bar.store(READ, self.read);
        Ok(Some((answer, self.read.is_multiple_of(DEPTH / 2))))
    }

    /// The program has read a completion that [`is_unasked`].
    pub fn note_unasked(&mut self) -> bool {
        self.unasked = self.unasked.wrapping_add(1);
        self.bar.store(UNASKED_READ, self.unasked);
        self.unasked.is_multiple_of(MOST_UNASKED / 2)
    }

    /// Asks for one interrupt, as soon as an answer is unread. Ring, so that the card looks again.
    pub fn arm(&mut self) {
        self.armed = self.armed.wrapping_add(1);
        self.bar.store(ARMED, self.armed);
    }

    /// Asks for a sign of life, and says whether the last one came. Ring.
    pub fn ping(&mut self) -> bool {
        let has_come = self.bar.load(ECHO) == self.ping;
        self.ping = self.ping.wrapping_add(has_come.into());
        self.bar.store(PING, self.ping);
        has_come
    }
}
