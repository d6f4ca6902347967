//! One card's share of a group that does barriers and allreduces.

use heapless::Vec;

use super::schedule::Refusal;
use crate::address::Address;
use crate::collective::Reduction;

/// The most cards in a group, and the most members on each.
pub const MAX_CARDS: usize = 32;
/// The most members on all cards together.
pub const MAX_GROUP: usize = 256;
/// The remote data of a member's part, by which a card knows one whose group has ended.
pub const PART: u64 = u64::from_le_bytes(*b"SVO1part");
/// The remote data of the empty part by which a member leaves.
pub const LEAVE: u64 = u64::from_le_bytes(*b"SVO1left");

/// What a card must know of a group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Plan {
    /// The tag of parts, results and notices. It is random.
    pub(super) tag: u64,
    pub(super) reduction: Reduction,
    /// The elements in an allreduce.
    pub(super) count: u32,
    /// This card's place among the cards, and the rank of its first member.
    pub(super) place: [u8; 2],
    pub(super) cards: Vec<Address, MAX_CARDS>,
    pub(super) members: Vec<Address, MAX_CARDS>,
}

impl Plan {
    /// The plan for `cards[card]`, whose `members` have the ranks from `first` on.
    pub fn new(
        tag: u64,
        (reduction, count): (Reduction, u32),
        (card, cards): (usize, &[Address]),
        (first, members): (usize, &[Address]),
    ) -> Result<Self, Refusal> {
        let (Ok(all), Ok(own), true) =
            (Vec::from_slice(cards), Vec::from_slice(members), first + members.len() <= MAX_GROUP)
        else {
            return Err(Refusal::TooMany);
        };
        let repeats = |list: &[Address]| (1..list.len()).any(|at| list[..at].contains(&list[at]));
        let is_whole = card < cards.len() && !members.is_empty() && count > 0;
        if !is_whole || !reduction.is_supported() || repeats(cards) || repeats(members) {
            return Err(Refusal::BadGroup);
        }
        let place = [card as u8, first as u8];
        Ok(Self { tag, reduction, count, place, cards: all, members: own })
    }
}
