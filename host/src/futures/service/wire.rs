//! A call is two tagged messages. A tag is a [`Head`], and a question's remote data is its timeout
//! in nanoseconds.

use crate::{Claim, Endpoint, Peek, Peeked, PeerId};

/// The most bytes in a question, and in a reply: 16 MiB.
pub const MAX_CALL_BYTES: usize = 16 << 20;

/// The most questions that a client sends before an answer comes.
pub(super) const WINDOW: usize = 64;

const NUMBER_BITS: u32 = 48;
pub(super) const LAST_NUMBER: u64 = (1 << NUMBER_BITS) - 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verb {
    Question = 0xc0,
    Reply,
    /// The other answers have no bytes.
    Unanswered,
    Expired,
    ReplyTooLong,
    /// Never sent. A client's receive of it ends when the connection does.
    Watch,
}

#[derive(Clone, Copy)]
pub(super) struct Head {
    pub(super) verb: Verb,
    /// Counts the client's connections.
    pub(super) connection: u8,
    /// The call's.
    pub(super) number: u64,
}

impl Head {
    pub(super) fn tag(self) -> u64 {
        u64::from(u16::from_be_bytes([self.verb as u8, self.connection])) << NUMBER_BITS
            | self.number
    }

    fn parse(tag: u64) -> Option<Self> {
        let [verb, connection, ..] = tag.to_be_bytes();
        let sent =
            [Verb::Question, Verb::Reply, Verb::Unanswered, Verb::Expired, Verb::ReplyTooLong];
        let verb = sent.into_iter().find(|&known| known as u8 == verb)?;
        Some(Self { verb, connection, number: tag & LAST_NUMBER })
    }
}

/// A message that is claimed, and so must be received or discarded.
pub(super) struct Arrival {
    pub(super) claim: Claim,
    pub(super) source: PeerId,
    /// None if it is malformed.
    pub(super) head: Option<Head>,
    pub(super) data: Option<u64>,
    pub(super) len: usize,
}

impl Arrival {
    /// Claims any message at all, so that none piles up.
    pub(super) fn next(endpoint: &mut Endpoint) -> Option<Self> {
        let (id, untagged) = (endpoint.id(), Peek::new(PeerId::ANY).claim());
        [untagged, untagged.ignore(u64::MAX)].into_iter().find_map(|peek| {
            let Peeked { source, tag, data, len, claim, .. } =
                (**endpoint).peek(id, peek).ok()??;
            let is_sound = peek.tag.is_some() && len <= MAX_CALL_BYTES as u64;
            let head = Head::parse(tag).filter(|_| is_sound);
            Some(Self { claim: claim?, source, head, data, len: len as usize })
        })
    }
}
