//! The steps that the leaders of hosts take together, by messages. Other members pass over them.
//!
//! Leaders stand at the corners of a hypercube. Where there are more hosts than corners, the first
//! ones go in pairs, and the second of a pair stands for both. So a corner stands for a run of
//! hosts, and a leader needs only as many connections as the logarithm of their number.

use core::ops::Range;

use super::local::{Outcome, part};
use super::mail::{Mail, Notice};
use super::reduction::{Combine, Reduction};
use super::roster::Roster;
use crate::memory::Span;

/// A longer array is halved at each step of a reduction, and put together again afterwards.
const WHOLE: usize = 32 << 10;

pub(super) struct Leaders<'a> {
    mail: &'a Mail,
    roster: Roster<'a>,
    dimensions: u32,
    pairs: usize,
}

impl<'a> Leaders<'a> {
    pub(super) fn new(mail: &'a Mail, roster: Roster<'a>) -> Self {
        let dimensions = roster.hosts().ilog2();
        Self { mail, roster, dimensions, pairs: roster.hosts() - (1 << dimensions) }
    }

    fn corner_of(&self, host: usize) -> usize {
        if host < 2 * self.pairs { host / 2 } else { host - self.pairs }
    }

    /// The first host that a corner stands for.
    fn first_at(&self, corner: usize) -> usize {
        corner + corner.min(self.pairs)
    }

    /// The other host of this leader's pair.
    fn mate(&self) -> Option<usize> {
        (self.roster.place == 0 && self.roster.host < 2 * self.pairs)
            .then_some(self.roster.host ^ 1)
    }

    fn is_at_corner(&self) -> bool {
        self.roster.place == 0 && self.mate().is_none_or(|mate| mate < self.roster.host)
    }

    /// The dimensions in which this member has a neighbour.
    fn edges(&self) -> Range<u32> {
        0..if self.is_at_corner() { self.dimensions } else { 0 }
    }

    fn neighbour(&self, dimension: u32) -> usize {
        self.first_at((self.corner_of(self.roster.host) ^ 1 << dimension) + 1) - 1
    }

    pub(super) async fn exchange(
        &self,
        host: usize,
        given: Option<Span>,
        taken: Option<Span>,
    ) -> Outcome {
        let (rank, peer) = self.roster.member(host, 0);
        self.mail.exchange([self.roster.rank, rank], peer, given, taken).await
    }

    /// Moves bytes within a pair, towards the corner or away from it.
    async fn pass(&self, is_inward: bool, given: Span, taken: Span) -> Outcome {
        let Some(mate) = self.mate() else { return Ok(()) };
        let gives = is_inward != self.is_at_corner();
        self.exchange(mate, gives.then_some(given), (!gives).then_some(taken)).await
    }

    /// Leaves the combination of the leaders' `data` in each one's. `spare` is at least as long.
    pub(super) async fn allreduce(
        &self,
        (reduction, combine): (Reduction, Combine),
        data: Span,
        spare: Span,
    ) -> Outcome {
        self.pass(true, data, spare.take(data.len())).await?;
        if self.mate().is_some() && self.is_at_corner() {
            combine(reduction, &[data, spare, data]);
        }
        let (corner, halves) = (self.corner_of(self.roster.host), data.len() > WHOLE);
        // What this leader keeps in a dimension, and what its neighbour does.
        let shares = |dimension: u32| {
            (0..=dimension).filter(|_| halves).fold([data; 2], |[whole, _], dimension| {
                let middle = (whole.len() / 2) & !7;
                let (low, high) = (whole.take(middle), whole.skip(middle));
                if corner >> dimension & 1 == 0 { [low, high] } else { [high, low] }
            })
        };
        for dimension in self.edges() {
            let (host, [kept, given]) = (self.neighbour(dimension), shares(dimension));
            self.exchange(host, Some(given), Some(spare.take(kept.len()))).await?;
            // The earlier hosts' part comes first on both sides, so both get the same bits.
            let spans =
                if host > self.roster.host { [kept, kept, spare] } else { [kept, spare, kept] };
            combine(reduction, &spans);
        }
        for dimension in self.edges().rev().filter(|_| halves) {
            let [kept, given] = shares(dimension);
            self.exchange(self.neighbour(dimension), Some(kept), Some(given)).await?;
        }
        self.pass(false, data, data).await
    }

    /// `data` has `len` bytes for each seat. Each leader has its own host's, and gets them all.
    pub(super) async fn allgather(&self, data: Span, len: usize) -> Outcome {
        let of_hosts = |hosts| {
            let seats = self.roster.seats(hosts);
            part(data, &(seats.start * len..seats.end * len))
        };
        let first = self.roster.host & !1;
        self.pass(true, of_hosts(first..first + 1), of_hosts(first..first + 1)).await?;
        for dimension in self.edges() {
            let known_to = |host| {
                let corner = self.corner_of(host) >> dimension << dimension;
                Some(of_hosts(self.first_at(corner)..self.first_at(corner + (1 << dimension))))
            };
            let host = self.neighbour(dimension);
            self.exchange(host, known_to(self.roster.host), known_to(host)).await?;
        }
        self.pass(false, data, data).await
    }

    /// Gives every leader the `data` of host `source`.
    pub(super) async fn broadcast(&self, source: usize, data: Span) -> Outcome {
        let is_outside = source < 2 * self.pairs && source.is_multiple_of(2);
        let has_source = is_outside && source == self.roster.host & !1;
        if has_source {
            self.pass(true, data, data).await?;
        }
        let distance = self.corner_of(self.roster.host) ^ self.corner_of(source);
        for dimension in self.edges().filter(|dimension| distance >> dimension <= 1) {
            let gives = distance >> dimension == 0;
            let host = self.neighbour(dimension);
            self.exchange(host, gives.then_some(data), (!gives).then_some(data)).await?;
        }
        if has_source { Ok(()) } else { self.pass(false, data, data).await }
    }

    /// Tells every leader that may be waiting for this one: its neighbours, or `everybody`.
    pub(super) async fn tell(&self, notice: Notice, everybody: bool) {
        let all = 0..if everybody && self.roster.place == 0 { self.roster.hosts() } else { 0 };
        let near = self.edges().map(|dimension| self.neighbour(dimension)).chain(self.mate());
        for host in all.chain(near.filter(|_| !everybody)) {
            if host != self.roster.host {
                self.mail.tell(self.roster.member(host, 0).1, notice).await;
            }
        }
    }
}
