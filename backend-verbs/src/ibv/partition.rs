//! Which partition a link uses.
//!
//! A P_Key names a partition in its low 15 bits, and its top bit marks a full member. Two ports can
//! talk if both are in the partition and at least one is a full member.

const FULL: u16 = 0x8000;

/// The P_Keys that a port offers its peers, the best first. Zero stands for none.
pub(super) type Keys = [u16; 4];

/// A port's offer, and where each key is in its table.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Partitions {
    pub keys: Keys,
    indexes: [u16; 4],
}

impl Partitions {
    /// Takes full memberships before limited ones, each in the order of the table.
    pub fn of(table: impl Iterator<Item = u16>) -> Self {
        let mut valid: Vec<_> =
            table.zip(0..=u16::MAX).filter(|(key, _)| key & !FULL != 0).collect();
        valid.sort_by_key(|(key, _)| key & FULL == 0);
        let nth = |n: usize| valid.get(n).copied().unwrap_or_default();
        Self { keys: std::array::from_fn(|n| nth(n).0), indexes: std::array::from_fn(|n| nth(n).1) }
    }

    /// The index in this port's table for a link to a port that offers `theirs`. The two sides
    /// choose the same partition. Where either offers none, it is the table's first.
    pub fn index_for(&self, theirs: &Keys) -> Option<u16> {
        if self.keys[0] == 0 || theirs[0] == 0 {
            return Some(0);
        }
        let places = 0..self.keys.len();
        let pairs = places.clone().flat_map(|ours| places.clone().map(move |their| (ours, their)));
        let usable = pairs.filter(|&(ours, their)| {
            let (ours, their) = (self.keys[ours], theirs[their]);
            (ours ^ their) & !FULL == 0 && (ours | their) & FULL != 0
        });
        let best = usable.min_by_key(|&(ours, their)| (ours + their, self.keys[ours] & !FULL));
        best.map(|(ours, _)| self.indexes[ours])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The key that each side ends up with.
    fn agreed(tables: [&[u16]; 2]) -> [Option<u16>; 2] {
        let sides = tables.map(|table| Partitions::of(table.iter().copied()));
        [0, 1].map(|side| {
            Some(tables[side][usize::from(sides[side].index_for(&sides[1 - side].keys)?)])
        })
    }

    #[test]
    fn limited_members_of_the_default_partition_meet_in_their_own() {
        assert_eq!(agreed([&[0x7fff, 0x8005], &[0x7fff, 0, 0x8000, 0x8005]]), [Some(0x8005); 2]);
    }

    #[test]
    fn a_limited_member_still_reaches_a_full_one() {
        assert_eq!(agreed([&[0x7fff, 0x8005], &[0xffff]]), [Some(0x7fff), Some(0xffff)]);
    }

    #[test]
    fn both_sides_choose_one_partition_whatever_the_order_of_their_tables() {
        assert_eq!(agreed([&[0x8002, 0x8001], &[0x8001, 0x8002]]), [Some(0x8001); 2]);
        assert_eq!(agreed([&[0xffff, 0x8001], &[0xffff, 0x8001]]), [Some(0xffff); 2]);
    }

    #[test]
    fn ports_that_cannot_talk_get_no_partition() {
        assert_eq!(agreed([&[0x7fff, 0x8001], &[0x7fff, 0x8002]]), [None; 2]);
    }
}
