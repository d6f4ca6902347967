//! A link that outlives its connections: numbered, sealed records over streams that may break.
//!
//! Each connection is a *rail*. Any record may go by any rail, in rising order on each, so the
//! receiver needs no buffer to put them in order: it leaves a rail unread while its first record
//! is early. The sender keeps a record until it is acknowledged.
//!
//! When one rail breaks, both sides drop them all and begin a new *generation*, in which whatever
//! is unacknowledged goes again. That keeps every rail in order. A [`Session`] does no I/O: its
//! owner makes the rails, and gives each new one's [`Standing`] to both ends.

mod log;
mod record;

use core::ops::{DerefMut, Range};

use log::Log;
pub use log::{MOST_PIECES, RUN, Store};
use record::Head;
pub use record::{HEAD_BYTES, Kind};

use super::handshake::{Admitted, PARAMETER_BYTES, Parameters};
use super::precedes;
use super::seal::{Cipher, Keys, TAG_BYTES};

/// An acknowledgement is asked for once in this many pieces, unless traffic brings one sooner.
const ASK_EVERY: usize = 16;

/// Why a rail's bytes were refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The peer did not send them. The rail is of no more use, but the link is whole.
    Altered,
    /// The peer has acknowledged what was never sent.
    Impossible,
}

/// What stands at the start of a rail's input.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Intake {
    /// Less than the next record, which is at least this long.
    Short(usize),
    /// An authentic record.
    Whole(Record),
}

/// A record that has been opened where it lies.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    /// What it holds.
    pub kind: Kind,
    /// Where its body is.
    pub body: Range<usize>,
    /// Its whole length.
    pub len: usize,
    sequence: u32,
    is_urgent: bool,
}

/// What to do with a [`Record`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Turn {
    /// Act on it.
    Now,
    /// Keep it, and ask again when another rail has brought one.
    Early,
    /// Drop it: it is a copy, or holds nothing.
    Past,
}

/// How far one side has got, as it tells the other in the handshake of a rail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Standing {
    /// The secret that names the session.
    pub name: [u8; 16],
    generation: u32,
    ack: u32,
    /// This side has no other rail.
    pub is_bare: bool,
}

impl Standing {
    /// As a greeting's parameters.
    pub fn emit(self) -> Parameters {
        let words = [self.generation, self.ack, self.is_bare.into()].map(u32::to_le_bytes);
        let mut parameters = [0; PARAMETER_BYTES];
        parameters[..16].copy_from_slice(&self.name);
        parameters[16..28].copy_from_slice(words.as_flattened());
        parameters
    }

    /// From a greeting's parameters.
    pub fn parse(parameters: &Parameters) -> Self {
        let word = |nth: usize| u32::from_le_bytes(parameters.as_chunks().0[nth]);
        let name = parameters.as_chunks().0[0];
        Self { name, generation: word(4), ack: word(5), is_bare: word(6) != 0 }
    }
}

/// One side of a link.
pub struct Session<P, C> {
    /// How much body the record that is being filled has.
    filled: usize,
    /// The number of that record, and of the oldest that is unacknowledged.
    next: u32,
    acked: u32,
    /// The number of the next record to take.
    expected: u32,
    /// Records have been taken that the peer has not been told of, and it is waiting to hear.
    owes_ack: bool,
    is_awaited: bool,
    /// This side is waiting to hear, and has not said so.
    must_ask: bool,
    unasked_pieces: usize,
    /// An acknowledgement on its way out, and which of its bytes are left.
    note: [u8; HEAD_BYTES + TAG_BYTES],
    note_left: Range<usize>,
    generation: u32,
    name: [u8; 16],
    keys: Option<Keys<C>>,
    log: Log<P>,
}

impl<P: DerefMut<Target = [u8]>, C: Cipher> Session<P, C> {
    /// The session that a link's first handshake begins.
    pub fn new(peer: &Admitted) -> Self {
        Self {
            filled: 0,
            next: peer.connection,
            acked: peer.connection,
            expected: peer.connection,
            owes_ack: false,
            is_awaited: false,
            must_ask: false,
            unasked_pieces: 0,
            note: [0; HEAD_BYTES + TAG_BYTES],
            note_left: 0..0,
            generation: 0,
            name: peer.secrets.name,
            keys: (!peer.is_trusted).then(|| Keys::new(&peer.secrets)),
            log: Log::new(),
        }
    }

    /// Whether its records are encrypted. If not, it must use trusted rails only.
    pub fn is_sealed(&self) -> bool {
        self.keys.is_some()
    }

    #[inline(always)]
    fn tag_bytes(&self) -> usize {
        if self.keys.is_some() { TAG_BYTES } else { 0 }
    }

    /// The room in the record that is being filled. It stays valid until the next call but
    /// [`fill`](Self::fill).
    #[inline(always)]
    pub fn room(&mut self) -> &mut [u8] {
        let (start, tail) = (HEAD_BYTES + self.filled, self.log.tail());
        let end = tail.len().saturating_sub(TAG_BYTES);
        tail.get_mut(start..end).unwrap_or_default()
    }

    /// Counts `len` bytes that were put at the start of the [`room`](Self::room).
    #[inline(always)]
    pub fn fill(&mut self, len: usize) {
        self.filled += len;
    }

    /// Makes sure of `len` bytes of room, which must not be zero. If the log is full, the peer is
    /// asked to acknowledge.
    #[inline]
    pub fn reserve(&mut self, len: usize, store: &mut impl Store<Piece = P>) -> bool {
        if self.room().len() >= len {
            return true;
        }
        self.unasked_pieces += 1;
        self.must_ask |= self.unasked_pieces >= ASK_EVERY && self.log.pieces() >= ASK_EVERY / 2;
        self.seal();
        self.trim(store);
        let has_grown = self.log.grow(store, self.next).is_some();
        self.must_ask |= !has_grown;
        has_grown
    }

    /// Ends the record of frames that is being filled.
    #[inline]
    pub fn seal(&mut self) {
        if self.filled > 0 {
            self.seal_as(Kind::Frames);
        }
    }

    /// Adds a record of another kind, unless the log is full.
    pub fn add(&mut self, kind: Kind, body: &[u8], store: &mut impl Store<Piece = P>) -> bool {
        self.seal();
        let fits = self.reserve(body.len() + 1, store);
        if fits {
            self.room()[..body.len()].copy_from_slice(body);
            self.filled = body.len();
            self.seal_as(kind);
        }
        fits
    }

    #[inline]
    fn seal_as(&mut self, kind: Kind) {
        let len = core::mem::take(&mut self.filled);
        let head = self.head(kind, len);
        let len = finish(self.keys.as_mut(), head, self.log.tail());
        self.log.append(len);
        self.next = self.next.wrapping_add(1);
    }

    #[inline]
    fn head(&mut self, kind: Kind, len: usize) -> Head {
        let is_urgent = core::mem::take(&mut self.must_ask);
        if is_urgent {
            self.unasked_pieces = 0;
        }
        (self.owes_ack, self.is_awaited) = (false, false);
        let count = self.keys.as_ref().map_or(0, Keys::next_out);
        Head { len, kind, is_urgent, sequence: self.next, ack: self.expected, count }
    }

    /// How many bytes wait to be written, in the record that is being filled too.
    #[inline]
    pub fn backlog(&self) -> usize {
        self.filled + self.log.unwritten() + self.note_left.len()
    }

    /// Whether [`output`](Self::output) has anything, after a [`seal`](Self::seal).
    #[inline]
    pub fn has_output(&self) -> bool {
        self.backlog() > 0 || self.is_awaited || self.must_ask
    }

    /// The next bytes to write, in parts. Tell [`wrote`](Self::wrote) how many went.
    #[inline]
    pub fn output(&mut self) -> [&[u8]; RUN] {
        // A question follows the records that it is about.
        let is_due = self.is_awaited || (self.must_ask && self.log.unwritten() == 0);
        if is_due && !self.is_torn() {
            let later = self.log.unwritten() > 0 && core::mem::take(&mut self.must_ask);
            let head = self.head(Kind::Ack, 0);
            self.note_left = 0..finish(self.keys.as_mut(), head, &mut self.note);
            self.must_ask = later;
        }
        if self.note_left.is_empty() {
            return self.log.run();
        }
        core::array::from_fn(|nth| if nth == 0 { &self.note[self.note_left.clone()] } else { &[] })
    }

    /// The first `len` bytes of the [`output`](Self::output) have been written.
    #[inline]
    pub fn wrote(&mut self, len: usize, store: &mut impl Store<Piece = P>) {
        match self.note_left.is_empty() {
            true => self.log.advance(len),
            false => self.note_left.start += len,
        }
        self.trim(store);
    }

    /// Whether the next output must go by the same rail as the last.
    #[inline]
    pub fn is_torn(&self) -> bool {
        self.log.is_torn() || !self.note_left.is_empty()
    }

    /// Has the next output acknowledge what has been taken, if the peer has not been told.
    pub fn settle(&mut self) {
        self.is_awaited |= self.owes_ack;
    }

    /// Whether the peer has records that it has not been told were taken.
    #[inline]
    pub fn owes_ack(&self) -> bool {
        self.owes_ack
    }

    /// The number of the oldest record that the peer has not acknowledged, if there is one.
    pub fn outstanding(&self) -> Option<u32> {
        (self.acked != self.next).then_some(self.acked)
    }

    /// How many records the peer has not acknowledged, with the one that is being filled.
    pub fn unacknowledged(&self) -> u32 {
        self.next.wrapping_sub(self.acked) + u32::from(self.filled > 0)
    }

    /// How many pieces the log holds.
    #[inline]
    pub fn pieces(&self) -> usize {
        self.log.pieces()
    }

    /// Opens the record at the start of a rail's `input`, which can hold `most` bytes.
    #[inline]
    pub fn open(
        &mut self,
        input: &mut [u8],
        most: usize,
        store: &mut impl Store<Piece = P>,
    ) -> Result<Intake, Fault> {
        let Some((start, rest)) = input.split_first_chunk_mut() else {
            return Ok(Intake::Short(HEAD_BYTES));
        };
        let head = Head::parse(start).ok_or(Fault::Altered)?;
        let len = HEAD_BYTES + head.len + self.tag_bytes();
        let Some(rest) = rest.get_mut(..len - HEAD_BYTES) else {
            return if len <= most { Ok(Intake::Short(len)) } else { Err(Fault::Altered) };
        };
        if let (Some(keys), Some((body, tag))) = (&mut self.keys, rest.split_last_chunk_mut()) {
            keys.open(head.count, start, body, tag).ok_or(Fault::Altered)?;
        }
        self.acknowledge(head.ack, store)?;
        let (Head { kind, sequence, is_urgent, .. }, body) =
            (head, HEAD_BYTES..HEAD_BYTES + head.len);
        Ok(Intake::Whole(Record { kind, body, len, sequence, is_urgent }))
    }

    /// Says whether a record is the next, and if so counts it as taken.
    #[inline]
    pub fn take(&mut self, record: &Record) -> Turn {
        // A question waits for its turn too, since the answer should cover all that it follows.
        let is_in_line = record.kind != Kind::Ack || record.is_urgent;
        if is_in_line && precedes(self.expected, record.sequence) {
            return Turn::Early;
        }
        self.is_awaited |= record.is_urgent;
        if record.kind == Kind::Ack {
            return Turn::Past;
        }
        self.owes_ack = true;
        if record.sequence != self.expected {
            return Turn::Past;
        }
        self.expected = self.expected.wrapping_add(1);
        Turn::Now
    }

    #[inline]
    fn acknowledge(&mut self, ack: u32, store: &mut impl Store<Piece = P>) -> Result<(), Fault> {
        if precedes(self.next, ack) {
            return Err(Fault::Impossible);
        }
        if precedes(self.acked, ack) {
            self.acked = ack;
            self.trim(store);
        }
        Ok(())
    }

    #[inline]
    fn trim(&mut self, store: &mut impl Store<Piece = P>) {
        self.log.trim(self.acked, self.filled > 0, store);
    }

    /// What to tell the peer in a further rail's handshake. It `is_bare` if this side has no other.
    pub fn standing(&self, is_bare: bool) -> Standing {
        Standing { name: self.name, generation: self.generation, ack: self.expected, is_bare }
    }

    /// A rail has broken. The owner drops the others, and dials a new one.
    pub fn restart(&mut self) {
        self.begin(self.generation.wrapping_add(1));
    }

    /// Takes the peer's standing, for a rail that is about to be added. Returns whether a new
    /// generation has begun, so that the owner must first drop its other rails.
    pub fn meet(
        &mut self,
        peer: Standing,
        is_bare: bool,
        store: &mut impl Store<Piece = P>,
    ) -> Result<bool, Fault> {
        let is_behind = precedes(self.generation, peer.generation);
        // The peer has lost a rail that this side still believes in.
        let is_deluded = peer.is_bare && !is_bare;
        if is_behind {
            self.begin(peer.generation);
        } else if is_deluded {
            self.restart();
        }
        self.acknowledge(peer.ack, store)?;
        self.trim(store);
        Ok(is_behind || is_deluded)
    }

    fn begin(&mut self, generation: u32) {
        self.seal();
        self.log.rewind();
        // An acknowledgement or a question may have been lost with the rails.
        (self.generation, self.note_left, self.is_awaited) = (generation, 0..0, true);
        self.must_ask = self.outstanding().is_some();
    }

    /// Gives back every piece. The session is of no more use.
    pub fn discard(&mut self, store: &mut impl Store<Piece = P>) {
        (self.filled, self.note_left, self.is_awaited, self.must_ask) = (0, 0..0, false, false);
        self.log.clear(store);
    }
}

/// Writes a record's head and tag round its body, and returns its whole length.
#[inline]
fn finish(keys: Option<&mut Keys<impl Cipher>>, head: Head, place: &mut [u8]) -> usize {
    let (start, rest) = place.split_at_mut(HEAD_BYTES);
    start.copy_from_slice(&head.emit());
    let Some(keys) = keys else { return HEAD_BYTES + head.len };
    let (body, rest) = rest.split_at_mut(head.len);
    rest[..TAG_BYTES].copy_from_slice(&keys.seal(start, body));
    HEAD_BYTES + head.len + TAG_BYTES
}
