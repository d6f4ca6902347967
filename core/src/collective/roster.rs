//! Who is in a group, and on which host.
//!
//! Hosts are numbered in the order of their leaders' ranks. A member's *seat* is its place in the
//! list of all members by host, and by rank within a host.

use core::ops::Range;

use crate::handle::PeerId;

/// The members of a group, as one of them sees them.
#[derive(Clone, Copy)]
pub struct Roster<'a> {
    peers: &'a [PeerId],
    /// The rank in each seat.
    ranks: &'a [u32],
    /// Each host's first seat, and then the number of members.
    starts: &'a [u32],
    pub(super) rank: u32,
    pub(super) host: usize,
    /// This member's place on its host. The leader's is zero.
    pub(super) place: usize,
    /// How many members this host has, and the fullest one.
    pub(super) locals: usize,
    pub(super) most_locals: usize,
}

impl<'a> Roster<'a> {
    /// How many words of room a roster of `size` members needs.
    pub const fn room(size: usize) -> usize {
        2 * size + 1
    }

    /// Members for whom `leader` gives the same number share a board. All must agree on that
    /// function. The entry of `peers` at `rank` is not used.
    pub fn new(
        rank: u32,
        peers: &'a [PeerId],
        leader: impl Fn(u32) -> u32,
        room: &'a mut [u32],
    ) -> Self {
        let (ranks, starts) = room.split_at_mut(peers.len());
        ranks.iter_mut().zip(0..).for_each(|(seat, rank)| *seat = rank);
        ranks.sort_unstable_by_key(|&rank| (leader(rank), rank));
        let (mut hosts, mut most_locals, mut own) = (0, 0, (0, 0, 0));
        starts[0] = 0;
        for locals in ranks.chunk_by(|&one, &other| leader(one) == leader(other)) {
            if let Ok(place) = locals.binary_search(&rank) {
                own = (hosts, place, locals.len());
            }
            starts[hosts + 1] = starts[hosts] + locals.len() as u32;
            (hosts, most_locals) = (hosts + 1, most_locals.max(locals.len()));
        }
        let (host, place, locals) = own;
        Self { peers, ranks, starts: &starts[..=hosts], rank, host, place, locals, most_locals }
    }

    /// How many members there are.
    #[inline]
    pub fn size(&self) -> usize {
        self.ranks.len()
    }

    #[inline]
    pub(super) fn hosts(&self) -> usize {
        self.starts.len() - 1
    }

    /// The seats of these hosts.
    pub(super) fn seats(&self, hosts: Range<usize>) -> Range<usize> {
        self.starts[hosts.start] as usize..self.starts[hosts.end] as usize
    }

    pub(super) fn rank_in(&self, seat: usize) -> u32 {
        self.ranks[seat]
    }

    /// The ranks on a host, by place.
    #[inline]
    pub(super) fn ranks_on(&self, host: usize) -> &'a [u32] {
        &self.ranks[self.seats(host..host + 1)]
    }

    /// The host and the place of a rank.
    pub(super) fn find(&self, rank: u32) -> (usize, usize) {
        let on = |host| Some((host, self.ranks_on(host).binary_search(&rank).ok()?));
        (0..self.hosts()).find_map(on).expect("every rank has a seat")
    }

    /// A member's rank, with its peer.
    pub(super) fn member(&self, host: usize, place: usize) -> (u32, PeerId) {
        let rank = self.ranks_on(host)[place];
        (rank, self.peers[rank as usize])
    }
}
