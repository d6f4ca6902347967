//! The layout of a datagram: a preamble of eight little-endian words, then a payload. If the
//! payload is sealed, the count that it was sealed under and a tag follow it.

use core::net::{IpAddr, SocketAddr};

use super::Network;
use crate::error::Loss;
use crate::link::handshake::{GREETING_BYTES, PARAMETER_BYTES, Parameters};
pub(crate) use crate::link::precedes;
use crate::link::seal::{Age, Cipher, Keys, Portable, TAG_BYTES};
use crate::memory::Span;
use crate::transport::{HEADER_BYTES, Header, MIN_FRAME_BODY, PortId};

/// The longest datagram. With IPv6 and UDP headers it fits an MTU of 1,450, as in a VXLAN tunnel.
pub const DATAGRAM_BYTES: usize = 1400;
pub const PREAMBLE_BYTES: usize = 32;
/// What precedes a frame's body: the body's length, and the header.
pub const FRAME_OVERHEAD: usize = 2 + HEADER_BYTES;
const TRAILER_BYTES: usize = 4 + TAG_BYTES;
/// The longest datagram before it is sealed.
pub const FILLED_BYTES: usize = DATAGRAM_BYTES - TRAILER_BYTES;
pub const PAYLOAD_BYTES: usize = FILLED_BYTES - PREAMBLE_BYTES;
pub const FRAME_LIMIT: usize = PAYLOAD_BYTES - FRAME_OVERHEAD;
/// The largest window, and so the most bits in a selective acknowledgement.
pub const MAX_WINDOW: u16 = 1024;
/// Slot numbers have 24 bits.
pub const SLOTS: u32 = 1 << 24;

const _: () = assert!(FRAME_LIMIT >= MIN_FRAME_BODY && MAX_WINDOW as usize / 8 <= GREETING_BYTES);

const KIND: u32 = 0x0f;
const URGENT: u32 = 0x10;
const WHOLE: u32 = 0x20;
const SEALED: u32 = 0x40;
const REASONS: [Loss; 5] =
    [Loss::Refused, Loss::HungUp, Loss::Version, Loss::TooManyPeers, Loss::Nonsense];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// The dialler's first greeting.
    Hello,
    /// The dialler's second greeting.
    Proof,
    /// Any greeting of the listener.
    Answer,
    /// The listener will not have this dialler. The payload is the reason.
    Refusal,
    /// The payload is frames.
    Data,
    /// The payload has a bit for each datagram from `ack` on, set if it has arrived.
    Ack,
    /// The sender has no such connection, or is ending it.
    Reset,
}

/// How far one side has got with what the other sent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Receipt {
    /// Every sequence number before this has arrived.
    pub ack: u32,
    /// The latest serial number seen.
    pub echo: u32,
    /// Nothing has arrived beyond what is acknowledged here, so the rest may be judged lost.
    pub whole: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Preamble {
    pub kind: Kind,
    /// The sender wants an answer at once.
    pub urgent: bool,
    pub is_sealed: bool,
    /// The receiver's slot.
    pub to: u32,
    /// The sender's slot.
    pub from: u32,
    /// The connection's number, or during the handshake the attempt's.
    pub number: u32,
    /// The datagram's place in the stream. In an acknowledgement, how many copies have arrived.
    pub sequence: u32,
    /// Counts transmissions, so it differs when a datagram is sent again.
    pub serial: u32,
    pub receipt: Receipt,
}

impl Preamble {
    /// Reads the start of a datagram, without checking it.
    #[inline]
    pub fn parse(datagram: &[u8]) -> Option<Self> {
        use Kind::*;
        let (words, _) = datagram.first_chunk::<PREAMBLE_BYTES>()?.as_chunks::<4>();
        let word = |at: usize| u32::from_le_bytes(words[at]);
        let kinds = [Hello, Proof, Answer, Refusal, Data, Ack, Reset];
        Some(Self {
            kind: *kinds.get((word(1) & KIND) as usize)?,
            urgent: word(1) & URGENT != 0,
            is_sealed: word(1) & SEALED != 0,
            to: word(1) >> 8,
            from: word(2),
            number: word(3),
            sequence: word(4),
            serial: word(5),
            receipt: Receipt { ack: word(6), echo: word(7), whole: word(1) & WHOLE != 0 },
        })
    }

    /// Reads the start of a datagram whose length and checksum are right. That of a sealed one
    /// covers only the preamble.
    #[inline]
    pub fn parse_checked(datagram: &[u8], network: &impl Network) -> Option<Self> {
        let (checksum, rest) = datagram.split_first_chunk()?;
        let preamble = Self::parse(datagram)?;
        let checked = if preamble.is_sealed { &rest[..PREAMBLE_BYTES - 4] } else { rest };
        (datagram.len() <= DATAGRAM_BYTES
            && u32::from_le_bytes(*checksum) == network.checksum(checked))
        .then_some(preamble)
    }

    /// Finishes a datagram whose payload is in place and ends at `len`. Returns its length.
    pub fn emit(
        &self,
        room: &mut [u8],
        len: usize,
        network: &impl Network,
        keys: Option<&mut Keys<impl Cipher>>,
    ) -> usize {
        let Some(keys) = keys else {
            self.emit_start(&mut room[..len], 0, network);
            return len;
        };
        let (datagram, trailer) = room.split_at_mut(len);
        let (start, payload) = datagram.split_at_mut(PREAMBLE_BYTES);
        self.emit_start(start, SEALED, network);
        trailer[..4].copy_from_slice(&keys.next_out().to_le_bytes());
        trailer[4..TRAILER_BYTES].copy_from_slice(&keys.seal(start, payload));
        len + TRAILER_BYTES
    }

    fn emit_start(&self, datagram: &mut [u8], sealed: u32, network: &impl Network) {
        let Receipt { ack, echo, whole } = self.receipt;
        let flags = u32::from(self.urgent) * URGENT + u32::from(whole) * WHOLE;
        let first = self.kind as u32 | flags | sealed | self.to << 8;
        let words = [first, self.from, self.number, self.sequence, self.serial, ack, echo];
        let (checksum, rest) = datagram.split_at_mut(4);
        for (to, word) in rest[..PREAMBLE_BYTES - 4].chunks_exact_mut(4).zip(words) {
            to.copy_from_slice(&word.to_le_bytes());
        }
        checksum.copy_from_slice(&network.checksum(rest).to_le_bytes());
    }
}

/// Decrypts a sealed datagram in place, and returns where its payload ends, unless it is forged.
#[inline]
pub fn open(datagram: &mut [u8], keys: &mut Keys<impl Cipher>) -> Option<(usize, Age)> {
    let (rest, &mut [a, b, c, d, tag @ ..]) = datagram.split_last_chunk_mut::<TRAILER_BYTES>()?;
    let (start, payload) = rest.split_at_mut_checked(PREAMBLE_BYTES)?;
    let age = keys.open(u32::from_le_bytes([a, b, c, d]), start, payload, &tag)?;
    Some((rest.len(), age))
}

/// Everything that addresses a connection's datagrams.
#[derive(Clone, Copy, Debug)]
pub struct Route {
    pub port: PortId,
    pub peer: SocketAddr,
    pub slot: u32,
    pub peer_slot: u32,
    pub number: u32,
}

impl Route {
    /// The way back to whoever sent `preamble`.
    pub fn back(port: PortId, peer: SocketAddr, preamble: &Preamble) -> Self {
        Self { port, peer, slot: preamble.to, peer_slot: preamble.from, number: preamble.number }
    }

    #[inline]
    pub fn preamble(&self, kind: Kind) -> Preamble {
        let (to, from, number) = (self.peer_slot, self.slot, self.number);
        let receipt = Receipt::default();
        let (urgent, is_sealed) = (false, false);
        Preamble { kind, urgent, is_sealed, to, from, number, sequence: 0, serial: 0, receipt }
    }

    /// Sends a datagram that is not kept, with a payload no longer than a greeting.
    pub fn send_with(
        &self,
        network: &mut impl Network,
        preamble: Preamble,
        payload: &[u8],
        keys: Option<&mut Keys<impl Cipher>>,
    ) -> Result<usize, Loss> {
        let mut bytes = [0; PREAMBLE_BYTES + GREETING_BYTES + TRAILER_BYTES];
        bytes[PREAMBLE_BYTES..][..payload.len()].copy_from_slice(payload);
        let len = preamble.emit(&mut bytes, PREAMBLE_BYTES + payload.len(), network, keys);
        network.send(self.port, self.peer, &[&bytes[..len]])
    }

    /// The same, not sealed.
    pub fn send(
        &self,
        network: &mut impl Network,
        preamble: Preamble,
        payload: &[u8],
    ) -> Result<usize, Loss> {
        self.send_with(network, preamble, payload, None::<&mut Keys<Portable>>)
    }

    /// The same route to another address of the peer's.
    pub fn by(&self, ip: IpAddr) -> Self {
        Self { peer: SocketAddr::new(ip, self.peer.port()), ..*self }
    }

    /// Says that this side has no such connection.
    pub fn reset(&self, network: &mut impl Network) {
        let _ = self.send(network, self.preamble(Kind::Reset), &[]);
    }

    pub fn refuse(&self, network: &mut impl Network, loss: Loss) {
        let reason = REASONS.iter().position(|&reason| reason == loss).unwrap_or(0);
        let _ = self.send(network, self.preamble(Kind::Refusal), &[reason as u8]);
    }
}

/// Reads the payload of a [`Kind::Refusal`].
pub fn parse_refusal(payload: &[u8]) -> Loss {
    *payload.first().and_then(|&reason| REASONS.get(usize::from(reason))).unwrap_or(&REASONS[0])
}

/// Writes what precedes a frame's body at the start of `room`, and returns the body's place.
#[inline]
pub fn emit_frame(room: Span, header: Header, body_len: usize) -> Span {
    room.write(&(body_len as u16).to_le_bytes());
    room.skip(2).write(&header.to_bytes());
    room.skip(FRAME_OVERHEAD)
}

/// Takes a frame from the front of `payload`, unless it would pass the end.
#[inline]
pub fn parse_frame(payload: &mut Span) -> Option<(Header, Span)> {
    let mut start = [0; FRAME_OVERHEAD];
    if payload.len() < FRAME_OVERHEAD {
        return None;
    }
    payload.read(&mut start);
    let [low, high, header @ ..] = start;
    let (len, rest) = (u16::from_le_bytes([low, high]).into(), payload.skip(FRAME_OVERHEAD));
    *payload = rest.skip(len);
    (len <= rest.len()).then(|| (Header::from_bytes(&header), rest.take(len)))
}

/// The transport's parameters in a greeting.
#[derive(Clone, Copy, Debug, Default)]
pub struct Terms {
    pub window: u16,
    /// In a proof: the dialler has no link with the listener, so crossed attempts may be joined.
    pub may_join: bool,
    /// In a welcome: the listener's own attempt, which it dropped in favour of this one.
    pub dropped: Option<u32>,
    /// Slots of the listener. A challenge names those that are open to the dialler, and the proof
    /// repeats those that the dialler has given up.
    pub earlier: Earlier,
}

/// A few slots, each as one more than its number, padded with zeroes.
pub type Earlier = [u32; 8];

impl Terms {
    pub fn emit(self) -> Parameters {
        let mut bytes = [0; PARAMETER_BYTES];
        bytes[..2].copy_from_slice(&self.window.to_le_bytes());
        (bytes[2], bytes[3]) = (self.may_join.into(), self.dropped.is_some().into());
        bytes[4..8].copy_from_slice(&self.dropped.unwrap_or(0).to_le_bytes());
        for (to, slot) in bytes[8..].as_chunks_mut().0.iter_mut().zip(self.earlier) {
            *to = slot.to_le_bytes();
        }
        bytes
    }

    pub fn parse(bytes: &Parameters) -> Self {
        let [low, high, may_join, dropped, a, b, c, d, ..] = *bytes;
        Self {
            window: u16::from_le_bytes([low, high]),
            may_join: may_join != 0,
            dropped: (dropped != 0).then_some(u32::from_le_bytes([a, b, c, d])),
            earlier: core::array::from_fn(|nth| u32::from_le_bytes(bytes.as_chunks().0[2 + nth])),
        }
    }
}
