//! The wire format: the only module that knows what a frame's header and prefix mean.
//!
//! The first header word is `kind: u8, flags: u8, code: u16, id: u32`. An id is the index of an
//! operation on the side that will look it up, and is checked there. Nothing here is a pointer.

mod direct;

pub(crate) use direct::Direct;

use crate::atomic::Atomic;
use crate::credit::{ADAPTS, Credit, Grant, Recall};
use crate::error::Error;
use crate::hint::BULK;
use crate::key::{Key, Range};
use crate::limits::MAX_BUFFERS;
use crate::memory::Span;
use crate::transport::{Header, Invitation, Loan};
use crate::work::{Flags, Kind};

const MESSAGE: u8 = 1;
const START: u8 = 2;
const REQUEST_TO_SEND: u8 = 3;
const PART: u8 = 4;
const SEGMENT: u8 = 5;
const CLEAR_TO_SEND: u8 = 6;
const DONE: u8 = 7;
const HELP: u8 = 8;
const WITHDRAW: u8 = 9;
const CREDIT: u8 = 10;
const WANT: u8 = 11;
const WRITE: u8 = 12;
const READ: u8 = 13;
const ATOMIC: u8 = 14;
const REPORT: u8 = 15;

/// The flags that a message carries. They have the same bits on the wire.
pub(crate) const MESSAGE_FLAGS: Flags =
    Flags::TAGGED.union(Flags::DATA).union(Flags::DELIVERED).union(Flags::MATCHED);
const HAS_DATA: u8 = Flags::DATA.bits() as u8;
const HAS_LOAN: u8 = 1 << 4;
const ROLE_SHIFT: u8 = 5;
const ANSWERS_WANT: u8 = 1;
const DRY: u8 = 1 << 1;
const RECALLS: u8 = 1 << 2;
const RAN_OUT: u8 = 1;

/// How a transfer ended, by its code in a `Done` frame.
const OUTCOMES: [Result<(), Error>; 7] = [
    Ok(()),
    Err(Error::Cancelled),
    Err(Error::UnknownKey),
    Err(Error::AccessDenied),
    Err(Error::Misaligned),
    Err(Error::Unsupported),
    Err(Error::Abandoned),
];

/// How the peer broke the protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub(crate) enum ProtocolError {
    /// A frame is too short for its kind, or has a field that means nothing.
    Malformed,
    /// It sent more than it had credit for.
    Overspent,
    /// A frame came that nothing here waits for.
    OutOfTurn,
    /// It sent or asked for other bytes than were announced.
    WrongLength,
}

/// What a receive is matched against.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Envelope {
    pub(crate) flags: Flags,
    pub(crate) id: u32,
    pub(crate) tag: u64,
    pub(crate) data: u64,
}

/// How a message's payload travels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Payload {
    /// In this frame.
    Whole,
    /// In the `Part` frames that follow, this long in all.
    Parts(u64),
    /// At the sender until after the match: this long, and perhaps lent for a direct copy.
    Held(u64, Option<Loan>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verb {
    Write,
    Read,
    /// The code of an [`Atomic`], which may be one that this side does not know.
    Atomic(u16),
}

/// The part that an access plays in a long list. On the wire its bits say what is left undone:
/// 1 the endpoint's count, 2 the region's, and 4 the moving of bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Role(u8);

#[expect(non_upper_case_globals, reason = "they are used as an enum's variants")]
impl Role {
    /// An access of its own.
    pub(crate) const Whole: Self = Self(0);
    /// It moves its bytes, and counts nothing.
    pub(crate) const Piece: Self = Self(3);
    /// It is only checked.
    pub(crate) const Check: Self = Self(7);
    /// It raises its region's counter.
    pub(crate) const Mark: Self = Self(5);
    /// It is counted and reported for the whole list. Its length is the list's, and is not checked.
    pub(crate) const End: Self = Self(4);

    pub(crate) fn counts_at_endpoint(self) -> bool {
        self.0 & 1 == 0
    }

    pub(crate) fn counts_at_region(self) -> bool {
        self.0 & 2 == 0
    }

    pub(crate) fn moves(self) -> bool {
        self.0 & 4 == 0
    }
}

/// An access, apart from its ranges.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Access {
    pub(crate) verb: Verb,
    pub(crate) role: Role,
    pub(crate) id: u32,
    pub(crate) data: Option<u64>,
    pub(crate) loan: Option<Loan>,
}

pub(crate) type Ranges = heapless::Vec<Range, MAX_BUFFERS>;

/// Every frame but an access.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Packet {
    Message(Envelope, Payload),
    /// More of the eager message or write that came last.
    Part,
    /// More of a transfer that operation `id` asked for.
    Segment {
        id: u32,
    },
    /// Asks operation `id` for its first `len` bytes, as segments for `receiver`.
    ClearToSend {
        id: u32,
        receiver: u32,
        len: u64,
    },
    /// Ends operation `id`. Up to 16 fetched bytes are in `value`; more came as segments.
    Done {
        id: u32,
        outcome: Result<(), Error>,
        value: u128,
    },
    /// Invites the send `id` to write some of its `len` bytes at `offset`.
    Help {
        id: u32,
        offset: u64,
        len: u64,
        invitation: Invitation,
    },
    /// Asks for the message of send `id` to be dropped, if it has not matched; or says that access
    /// `id` moves no more bytes.
    Withdraw {
        id: u32,
    },
    Credit(Grant),
    /// Asks for credit back. A side that does not adapt reads it as a grant of nothing.
    Recall(Credit, Recall),
    /// Answers a `Recall` with this much.
    Return(Credit, u32),
    /// The sender has run out of credit that a grant had it watch.
    Stall(Credit),
    /// The sender's next message needs this many chunks.
    Want {
        chunks: u32,
    },
}

/// The fields that start a body: at most a length, seven more ranges, data and a loan.
pub(crate) struct Prefix(heapless::Vec<[u8; 8], { 3 * MAX_BUFFERS + 1 }>);

impl Prefix {
    pub(crate) const LONGEST: usize = 8 * (3 * MAX_BUFFERS + 1);

    #[inline(always)]
    pub(crate) fn new() -> Self {
        Self(heapless::Vec::new())
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn put(&mut self, words: &[u64]) {
        self.0.extend(words.iter().map(|word| word.to_le_bytes()));
    }

    #[inline(always)]
    pub(crate) fn bytes(&self) -> &[u8] {
        self.0.as_flattened()
    }
}

#[cfg_attr(not(target_os = "none"), inline(always))]
fn header(kind: u8, flags: u8, code: u16, id: u32, a: u64, b: u64) -> Header {
    let low = u32::from(kind) | u32::from(flags) << 8 | u32::from(code) << 16;
    Header([u64::from(low) | u64::from(id) << 32, a, b])
}

/// Takes the next word off the front of `body`.
#[cfg_attr(not(target_os = "none"), inline(always))]
fn word(body: &mut Span) -> Result<u64, ProtocolError> {
    let mut bytes = [0; 8];
    if body.len() < 8 {
        return Err(ProtocolError::Malformed);
    }
    body.take(8).read(&mut bytes);
    *body = body.skip(8);
    Ok(u64::from_le_bytes(bytes))
}

fn code_of(outcome: Result<(), Error>) -> u16 {
    OUTCOMES.iter().position(|&known| known == outcome).unwrap_or(3) as u16
}

fn loan(flags: u8, body: &mut Span) -> Result<Option<Loan>, ProtocolError> {
    match flags & HAS_LOAN {
        0 => Ok(None),
        _ => Ok(Some(Loan { address: word(body)?, key: word(body)? })),
    }
}

impl Envelope {
    /// The header of a message that is whole in its frame.
    #[inline(always)]
    pub(crate) fn whole(&self) -> Header {
        self.emit(MESSAGE, 0)
    }

    /// The flags of a whole message that asks for no answer, if `header` is one's.
    #[inline(always)]
    pub(crate) fn plain_flags(header: &Header) -> Option<Flags> {
        const EITHER: Flags = Flags::TAGGED.union(Flags::DATA);
        let is_plain = header.0[0] as u16 & !(EITHER.bits() << 8) == MESSAGE.into();
        is_plain.then_some(Flags::from_bits_retain(header.0[0] as u16 >> 8) & EITHER)
    }

    /// Whether two headers have the same kind and flags.
    #[inline(always)]
    pub(crate) fn are_alike(one: &Header, other: &Header) -> bool {
        one.0[0] as u16 == other.0[0] as u16
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn emit(&self, kind: u8, more: u8) -> Header {
        let flags = (self.flags & MESSAGE_FLAGS).bits() as u8 | more;
        header(kind, flags, 0, self.id, self.tag, self.data)
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn parse(&Header([first, tag, data]): &Header) -> Self {
        let flags = Flags::from_bits_retain(first as u16 >> 8) & MESSAGE_FLAGS;
        Self { flags, id: (first >> 32) as u32, tag, data }
    }
}

impl Packet {
    /// Whether a frame is a part or a segment, and so may arrive in pieces.
    pub(crate) fn is_segment(header: &Header) -> bool {
        matches!(header.0[0] as u8, PART | SEGMENT)
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(crate) fn emit(&self, prefix: &mut Prefix) -> Header {
        match *self {
            Self::Message(envelope, Payload::Whole) => envelope.whole(),
            Self::Message(envelope, Payload::Parts(len)) => {
                prefix.put(&[len]);
                envelope.emit(START, 0)
            }
            Self::Message(envelope, Payload::Held(len, loan)) => {
                prefix.put(&[len]);
                if let Some(loan) = loan {
                    prefix.put(&[loan.address, loan.key]);
                }
                envelope.emit(REQUEST_TO_SEND, loan.map_or(0, |_| HAS_LOAN))
            }
            Self::Part => header(PART, 0, 0, 0, 0, 0),
            Self::Segment { id } => header(SEGMENT, 0, 0, id, 0, 0),
            Self::ClearToSend { id, receiver, len } => {
                header(CLEAR_TO_SEND, 0, 0, id, receiver.into(), len)
            }
            Self::Done { id, outcome, value } => {
                let code = if outcome.is_ok() { 0 } else { code_of(outcome) };
                header(DONE, 0, code, id, value as u64, (value >> 64) as u64)
            }
            Self::Help { id, offset, len, invitation: Invitation { loan, ticket } } => {
                prefix.put(&[loan.address, loan.key, ticket.into()]);
                header(HELP, 0, 0, id, offset, len)
            }
            Self::Withdraw { id } => header(WITHDRAW, 0, 0, id, 0, 0),
            Self::Credit(Grant { amounts: [envelopes, chunks, replies], dry, watched }) => {
                let flags =
                    dry.map_or(0, |dry| if dry { ANSWERS_WANT | DRY } else { ANSWERS_WANT });
                let code = if ADAPTS { watched.into() } else { 0 };
                header(CREDIT, flags, code, envelopes, chunks.into(), replies.into())
            }
            // Such a side never sends these, and has no flash for them.
            Self::Recall(..) | Self::Return(..) | Self::Stall(_) if !ADAPTS => unreachable!(),
            Self::Recall(credit, Recall { unspent, share }) => {
                let [a, b] = [unspent, share].map(|amount| u64::from(amount) << 32);
                header(CREDIT, RECALLS, credit as u16, 0, a, b)
            }
            Self::Return(credit, count) => header(REPORT, 0, credit as u16, count, 0, 0),
            Self::Stall(credit) => header(REPORT, RAN_OUT, credit as u16, 0, 0, 0),
            Self::Want { chunks } => header(WANT, 0, 0, chunks, 0, 0),
        }
    }

    /// The header of a `Done` that brings no value.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(crate) fn done(id: u32, outcome: Result<(), Error>) -> Header {
        Self::Done { id, outcome, value: 0 }.header()
    }

    /// The header of a packet that has no prefix.
    #[inline(always)]
    pub(crate) fn header(&self) -> Header {
        self.emit(&mut Prefix::new())
    }

    /// The id and the value of a `Done` that tells of success, if `header` is one's.
    #[inline(always)]
    pub(crate) fn parse_success(&Header([first, a, b]): &Header) -> Option<(u32, u128)> {
        (first as u32 == DONE.into())
            .then_some(((first >> 32) as u32, u128::from(a) | u128::from(b) << 64))
    }

    /// Reads a frame, and leaves in `body` what follows its prefix.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(crate) fn parse(header: &Header, body: &mut Span) -> Result<Self, ProtocolError> {
        let Header([first, a, b]) = *header;
        let (flags, code, id) = ((first >> 8) as u8, (first >> 16) as u16, (first >> 32) as u32);
        let message = |payload: Payload| Self::Message(Envelope::parse(header), payload);
        let credit = || Credit::ALL.get(usize::from(code)).copied().ok_or(ProtocolError::Malformed);
        Ok(match first as u8 {
            MESSAGE => message(Payload::Whole),
            START => message(Payload::Parts(word(body)?)),
            REQUEST_TO_SEND => message(Payload::Held(word(body)?, loan(flags, body)?)),
            PART => Self::Part,
            SEGMENT => Self::Segment { id },
            CLEAR_TO_SEND => Self::ClearToSend { id, receiver: a as u32, len: b },
            DONE => {
                let outcome = *OUTCOMES.get(usize::from(code)).ok_or(ProtocolError::Malformed)?;
                Self::Done { id, outcome, value: u128::from(a) | u128::from(b) << 64 }
            }
            HELP => {
                let loan = Loan { address: word(body)?, key: word(body)? };
                let invitation = Invitation { loan, ticket: word(body)? as u32 };
                Self::Help { id, offset: a, len: b, invitation }
            }
            WITHDRAW => Self::Withdraw { id },
            CREDIT if ADAPTS && flags & RECALLS != 0 => Self::Recall(
                credit()?,
                Recall { unspent: (a >> 32) as u32, share: (b >> 32) as u32 },
            ),
            CREDIT => {
                let dry = (flags & ANSWERS_WANT != 0).then_some(flags & DRY != 0);
                Self::Credit(Grant { amounts: [id, a as u32, b as u32], dry, watched: code as u8 })
            }
            REPORT if ADAPTS && flags & RAN_OUT != 0 => Self::Stall(credit()?),
            REPORT if ADAPTS => Self::Return(credit()?, id),
            WANT => Self::Want { chunks: id },
            _ => return Err(ProtocolError::Malformed),
        })
    }
}

impl Access {
    /// The header and the prefix of one with one range, and no data or loan.
    #[inline(always)]
    pub(crate) fn emit_plain(verb: Verb, id: u32, range: &Range) -> (Header, [u8; 8]) {
        (verb.emit(0, 1, id, range), range.len.to_le_bytes())
    }

    /// Reads such an access, if `header` is one's.
    #[inline(always)]
    pub(crate) fn parse_plain(header: &Header, body: &mut Span) -> Option<(Verb, u32, Range)> {
        let Header([first, key, address]) = *header;
        (Self::is_one(header) && first >> 8 & 0xfff == 1 << 8).then_some(())?;
        Some((
            Verb::parse(first),
            (first >> 32) as u32,
            Range { key: Key(key), address, len: word(body).ok()? },
        ))
    }

    #[inline(always)]
    pub(crate) fn is_one(header: &Header) -> bool {
        matches!(header.0[0] as u8, WRITE | READ | ATOMIC)
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(crate) fn emit(&self, ranges: &[Range], prefix: &mut Prefix) -> Header {
        let first = ranges.first().copied().unwrap_or_default();
        prefix.put(&[first.len]);
        for range in ranges.iter().skip(1) {
            prefix.put(&[range.key.0, range.address, range.len]);
        }
        let mut flags = if BULK { self.role.0 << ROLE_SHIFT } else { 0 };
        if let Some(data) = self.data {
            prefix.put(&[data]);
            flags |= HAS_DATA;
        }
        if let Some(loan) = self.loan {
            prefix.put(&[loan.address, loan.key]);
            flags |= HAS_LOAN;
        }
        self.verb.emit(flags, ranges.len(), self.id, &first)
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(crate) fn parse(
        header: &Header,
        body: &mut Span,
        ranges: &mut Ranges,
    ) -> Result<Self, ProtocolError> {
        let Header([first, key, address]) = *header;
        let (flags, code) = ((first >> 8) as u8, (first >> 16) as u16);
        let mut range = Range { key: Key(key), address, len: word(body)? };
        for nth in 0..code & 15 {
            if nth > 0 {
                range = Range { key: Key(word(body)?), address: word(body)?, len: word(body)? };
            }
            ranges.push(range).map_err(|_| ProtocolError::Malformed)?;
        }
        let verb = Verb::parse(first);
        let data = if flags & HAS_DATA != 0 { Some(word(body)?) } else { None };
        let role = Role(flags >> ROLE_SHIFT);
        Ok(Self { verb, role, id: (first >> 32) as u32, data, loan: loan(flags, body)? })
    }
}

impl Verb {
    #[inline(always)]
    pub(crate) fn of(kind: Kind, atomic: Option<Atomic>) -> Self {
        let plain = if kind == Kind::Read { Self::Read } else { Self::Write };
        atomic.map_or(plain, |atomic| Self::Atomic(atomic.code()))
    }

    #[inline(always)]
    fn emit(self, flags: u8, ranges: usize, id: u32, first: &Range) -> Header {
        let (kind, code) = match self {
            Self::Write => (WRITE, 0),
            Self::Read => (READ, 0),
            Self::Atomic(code) => (ATOMIC, code),
        };
        header(kind, flags, code << 4 | ranges as u16, id, first.key.0, first.address)
    }

    #[inline(always)]
    fn parse(first_word: u64) -> Self {
        match first_word as u8 {
            WRITE => Self::Write,
            READ => Self::Read,
            _ => Self::Atomic((first_word >> 20) as u16 & 0xfff),
        }
    }

    #[inline]
    pub(crate) fn atomic(self) -> Option<Atomic> {
        match self {
            Self::Atomic(code) => Atomic::from_code(code),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    use crate::memory::with_span;

    const LOAN: Loan = Loan { address: u64::MAX - 1, key: 1 << 40 };

    #[test]
    fn every_packet_comes_back_and_a_cut_one_is_refused() {
        let envelope = Envelope { flags: MESSAGE_FLAGS, id: 7, tag: u64::MAX, data: 1 << 63 };
        let invitation = Invitation { loan: LOAN, ticket: 9 };
        let mut packets = vec![
            Packet::Message(envelope, Payload::Whole),
            Packet::Message(envelope, Payload::Parts(5 << 30)),
            Packet::Message(envelope, Payload::Held(5 << 30, None)),
            Packet::Message(envelope, Payload::Held(1, Some(LOAN))),
            Packet::Part,
            Packet::Segment { id: u32::MAX },
            Packet::ClearToSend { id: 1, receiver: 2, len: 5 << 30 },
            Packet::Help { id: 1, offset: 2, len: 3, invitation },
            Packet::Withdraw { id: 4 },
            Packet::Want { chunks: 5 },
        ];
        packets.extend(
            [None, Some(false), Some(true)].map(|dry| {
                Packet::Credit(Grant { amounts: [1, 2, 3], dry, watched: ADAPTS.into() })
            }),
        );
        for credit in Credit::ALL.into_iter().filter(|_| ADAPTS) {
            let recall = Packet::Recall(credit, Recall { unspent: u32::MAX, share: 7 });
            packets.extend([recall, Packet::Return(credit, u32::MAX), Packet::Stall(credit)]);
        }
        packets.extend(OUTCOMES.map(|outcome| Packet::Done {
            id: 3,
            outcome,
            value: u128::MAX - 1,
        }));
        for packet in packets {
            let mut prefix = Prefix::new();
            let header = packet.emit(&mut prefix);
            let parse = |bytes| with_span(bytes, |mut body| Packet::parse(&header, &mut body));
            assert_eq!(parse(prefix.bytes()), Ok(packet));
            assert!((0..prefix.bytes().len()).all(|len| parse(&prefix.bytes()[..len]).is_err()));
        }
    }

    #[test]
    fn a_recall_grants_nothing_to_a_side_that_ignores_its_flag() {
        let mut header = header(CREDIT, RECALLS, 0, 0, u64::MAX << 32, u64::MAX << 32);
        if ADAPTS {
            let recall = Recall { unspent: u32::MAX, share: u32::MAX };
            assert_eq!(Packet::Recall(Credit::Envelopes, recall).header().0, header.0);
            header.0[0] &= !(u64::from(RECALLS) << 8);
        }
        let nothing = Packet::Credit(Grant { amounts: [0; 3], dry: None, watched: 0 });
        assert_eq!(with_span(&[], |mut body| Packet::parse(&header, &mut body)), Ok(nothing));
    }

    #[test]
    fn an_access_with_any_number_of_ranges_comes_back() {
        for count in 0..=MAX_BUFFERS as u64 {
            let ranges: Ranges =
                (0..count).map(|n| Range { key: Key(!n), address: n << 60, len: n }).collect();
            let access = Access {
                verb: Verb::Atomic(1023),
                role: if BULK { Role::Mark } else { Role::Whole },
                id: 1,
                data: Some(2),
                loan: Some(LOAN),
            };
            let mut prefix = Prefix::new();
            let (header, mut parsed) = (access.emit(&ranges, &mut prefix), Ranges::new());
            let parse = |mut body| Access::parse(&header, &mut body, &mut parsed);
            assert_eq!(with_span(prefix.bytes(), parse), Ok(access));
            assert_eq!(parsed, ranges);
            assert!(
                with_span(prefix.bytes(), |mut it| Access::parse_plain(&header, &mut it)).is_none()
            );
        }
    }

    #[test]
    fn a_plain_access_has_the_format_of_any_other() {
        let range = Range { key: Key(1), address: 2, len: 3 };
        for verb in [Verb::Write, Verb::Read, Verb::Atomic(1023)] {
            let (mut prefix, access) =
                (Prefix::new(), Access { verb, role: Role::Whole, id: 4, data: None, loan: None });
            let (header, len) = Access::emit_plain(verb, 4, &range);
            assert_eq!((access.emit(&[range], &mut prefix), prefix.bytes()), (header, &len[..]));
            let parsed = with_span(&len, |mut body| Access::parse_plain(&header, &mut body));
            assert_eq!(parsed, Some((verb, 4, range)));
        }
    }

    #[test]
    fn the_bytes_of_a_message_header_are_fixed() {
        let envelope =
            Envelope { flags: Flags::TAGGED | Flags::SILENT, id: 0x0403, tag: 5, data: 6 };
        let bytes = envelope.whole().to_bytes();
        assert_eq!(bytes, [1, 1, 0, 0, 3, 4, 0, 0, 5, 0, 0, 0, 0, 0, 0, 0, 6, 0, 0, 0, 0, 0, 0, 0]);
    }
}
