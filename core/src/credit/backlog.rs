//! Comparing the backlogs of the peers that are sending, with no list of them.
//!
//! Time is the pool's count of grants, and a peer is known by the tick of its last grant.

/// The ticks after which a peer with no further grant no longer counts as sending.
const LATELY: u32 = 256;

#[derive(Clone, Copy, Debug)]
pub(super) struct Backlogs {
    /// The shortest lately, and the tick of its peer.
    shortest: Option<(u32, u32)>,
    /// When two peers last had backlogs.
    crowded_at: Option<u32>,
}

impl Backlogs {
    pub(super) const NONE: Self = Self { shortest: None, crowded_at: None };

    /// Notes the backlog of a peer that is about to have the tick after `now`. If others have
    /// backlogs too, returns how much longer it is than the shortest.
    pub(super) fn lead(&mut self, backlog: u32, granted_at: u32, now: u32) -> Option<u32> {
        let is_recent = |tick: u32| now.wrapping_sub(tick) < LATELY;
        let other = self.shortest.filter(|&(_, tick)| tick != granted_at && is_recent(tick));
        self.crowded_at = other.map(|_| now).or(self.crowded_at.filter(|&tick| is_recent(tick)));
        let shorter = other.filter(|&(other, _)| other < backlog);
        self.shortest = shorter.or(Some((backlog, now.wrapping_add(1))));
        self.crowded_at.map(|_| shorter.map_or(0, |(other, _)| backlog - other))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peer_leads_only_others_that_are_still_sending() {
        let mut backlogs = Backlogs::NONE;
        assert_eq!([backlogs.lead(100, 0, 0), backlogs.lead(900, 1, 1)], [None; 2]);
        assert_eq!([backlogs.lead(50, 0, 2), backlogs.lead(950, 2, 3)], [Some(0), Some(900)]);
        assert_eq!(backlogs.lead(1000, 4, 3 + LATELY), None);
    }
}
