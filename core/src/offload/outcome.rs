//! What a host learns of its schedule: that it is loaded, and why it stopped.

use core::fmt;

use super::schedule::{MAX_REGIONS, Region};
use crate::key::Key;

/// A schedule that a card has taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Loaded {
    pub(super) id: u64,
    pub(super) keys: [Key; MAX_REGIONS],
}

impl Loaded {
    pub(super) const NONE: Self = Self { id: 0, keys: [Key(0); MAX_REGIONS] };

    /// The key by which peers reach one of its regions.
    pub fn key(&self, region: Region) -> Key {
        self.keys[usize::from(region.0)]
    }
}

/// Why a schedule stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Stop {
    /// The host that loaded it unloaded it.
    Unloaded,
    /// That host is gone.
    OwnerLost,
    /// This member is gone. Members are numbered from zero, in the order that they were added.
    MemberLost(u8),
    /// This step failed. The card's log has the error.
    StepFailed(u8),
    /// This card of a group is gone. Cards are numbered as members are.
    CardLost(u8),
    /// The members of a group have made different calls.
    Mismatch,
    /// The card has no such group, or does not serve this member of it.
    NoGroup,
}

impl Stop {
    /// Reads a notice's remote data.
    pub fn from_data(data: u64) -> Self {
        match data.to_le_bytes() {
            [0, ..] => Self::Unloaded,
            [1, ..] => Self::OwnerLost,
            [2, member, ..] => Self::MemberLost(member),
            [4, card, ..] => Self::CardLost(card),
            [5, ..] => Self::Mismatch,
            [6, ..] => Self::NoGroup,
            [_, step, ..] => Self::StepFailed(step),
        }
    }

    pub(super) fn data(self) -> u64 {
        match self {
            Self::Unloaded => 0,
            Self::OwnerLost => 1,
            Self::MemberLost(member) => 2 | u64::from(member) << 8,
            Self::StepFailed(step) => 3 | u64::from(step) << 8,
            Self::CardLost(card) => 4 | u64::from(card) << 8,
            Self::Mismatch => 5,
            Self::NoGroup => 6,
        }
    }
}

impl fmt::Display for Stop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unloaded => f.write_str("its host unloaded it"),
            Self::OwnerLost => f.write_str("the host that loaded it is gone"),
            Self::MemberLost(member) => write!(f, "member {member} is gone"),
            Self::StepFailed(step) => write!(f, "step {step} failed: the card's log has the cause"),
            Self::CardLost(card) => write!(f, "card {card} is gone"),
            Self::Mismatch => f.write_str("its members have not made the same calls"),
            Self::NoGroup => f.write_str("the card has no such group with this member"),
        }
    }
}
