//! Calling back credit that a peer is not using.
//!
//! Only the peer can give credit up, since whatever it holds may be spent at any time. The receiver
//! says how much it believes to be unspent. What the peer has less than that, it has spent in the
//! last round trip; so a busy peer keeps its window, and a quiet one keeps its share.

/// The round trips' worth of spending that a peer keeps.
const HEADROOM: u32 = 4;

/// A request for one kind of credit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Recall {
    /// What the receiver had granted, and not seen spent.
    pub(crate) unspent: u32,
    /// What even a quiet peer keeps.
    pub(crate) share: u32,
}

impl Recall {
    /// What a peer that `has` so much gives back.
    pub(super) fn surplus(self, has: u32) -> u32 {
        let used = self.unspent.saturating_sub(has);
        has.saturating_sub(self.share.saturating_add(used.saturating_mul(HEADROOM)))
    }
}

/// Where the receiver stands. A peer is asked one thing at a time, so one that never answers costs
/// one frame.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Recalling {
    #[default]
    No,
    Due,
    /// With what would be unspent if the peer had spent nothing since.
    Asked(u32),
    /// The peer neither spends nor gives back, so it is not asked before its next grant.
    Refused,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peer_keeps_its_share_and_four_times_what_it_spent() {
        let recall = Recall { unspent: 1000, share: 16 };
        assert_eq!([1000, 990, 800, 0].map(|has| recall.surplus(has)), [984, 934, 0, 0]);
        assert_eq!(Recall { unspent: u32::MAX, share: u32::MAX }.surplus(5), 0);
    }
}
