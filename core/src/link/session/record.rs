//! The layout of a record on a stream: a head of four little-endian words, a body, and, unless the
//! network is trusted, a tag.

/// The length of a record's head.
pub const HEAD_BYTES: usize = 16;

/// What a record's body is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Nothing: the record only acknowledges, and has no place in the sequence.
    Ack,
    /// Frames for the engine.
    Frames,
    /// Further IP addresses of the sender.
    Paths,
    /// Nothing: the sender has closed the link.
    Last,
}

const URGENT: u32 = 1 << 31;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Head {
    /// The length of the body.
    pub(super) len: usize,
    pub(super) kind: Kind,
    /// The sender wants an acknowledgement at once.
    pub(super) is_urgent: bool,
    pub(super) sequence: u32,
    /// Every record before this one has been taken.
    pub(super) ack: u32,
    /// The count that it was sealed under.
    pub(super) count: u32,
}

impl Head {
    #[inline]
    pub(super) fn emit(self) -> [u8; HEAD_BYTES] {
        let urgent = if self.is_urgent { URGENT } else { 0 };
        let first = self.len as u32 | (self.kind as u32) << 24 | urgent;
        let words = [first, self.sequence, self.ack, self.count].map(u32::to_le_bytes);
        core::array::from_fn(|at| words.as_flattened()[at])
    }

    #[inline]
    pub(super) fn parse(bytes: &[u8; HEAD_BYTES]) -> Option<Self> {
        let word = |nth: usize| u32::from_le_bytes(bytes.as_chunks().0[nth]);
        let kinds = [Kind::Ack, Kind::Frames, Kind::Paths, Kind::Last];
        Some(Self {
            len: word(0) as usize & 0xff_ffff,
            kind: *kinds.get((word(0) & !URGENT) as usize >> 24)?,
            is_urgent: word(0) & URGENT != 0,
            sequence: word(1),
            ack: word(2),
            count: word(3),
        })
    }
}
