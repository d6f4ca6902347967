//! A host's groups, whose collectives the card runs on arrays in that host's memory.

use core::mem::MaybeUninit;

use super::command::Answer;
use super::config::MOST_GROUPS;
use crate::collective::{Failure, Runner};
use crate::transport::Transport;
use crate::{Domain, EndpointId, Error, Limit, Object, PeerId, Span};

pub(super) struct Groups<'s> {
    runners: heapless::Vec<Runner<'s>, MOST_GROUPS>,
    /// Outcomes that the host has yet to be told.
    ended: [Option<Result<(), Failure>>; MOST_GROUPS],
}

impl<'s> Groups<'s> {
    /// As many as `storage` has room for.
    pub(super) fn new(storage: &'s mut [MaybeUninit<u8>], members: u32) -> Self {
        let runners = storage.chunks_exact_mut(Runner::storage_bytes(members)).map(Runner::new);
        Self { runners: runners.take(MOST_GROUPS).collect(), ended: [None; MOST_GROUPS] }
    }

    /// `peers` holds the members' handles, as little-endian words.
    pub(super) fn open(
        &mut self,
        domain: &mut Domain<'_>,
        name: (EndpointId, u32),
        rank: u32,
        peers: Span,
    ) -> Result<u8, Error> {
        let number = self.runners.iter().position(Runner::is_vacant);
        let may_pass = self.runners.iter().any(Runner::is_closing);
        let number =
            number.ok_or(if may_pass { Error::TryAgain } else { Error::Exceeds }(Limit::Groups))?;
        let peer = |nth: usize| PeerId::from_bits(peers.skip(8 * nth).take(8).bits() as u64);
        self.runners[number].open(domain, name, rank, (0..peers.len() / 8).map(peer))?;
        Ok(number as u8)
    }

    pub(super) fn get(&mut self, number: u8) -> Result<&mut Runner<'s>, Error> {
        self.runners.get_mut(usize::from(number)).ok_or(Error::StaleHandle(Object::Group))
    }

    /// Takes each group a step further, and says whether anything happened.
    pub(super) fn poll(&mut self, domain: &mut Domain<'_>, transport: &mut impl Transport) -> bool {
        let mut has_worked = false;
        for (runner, ended) in self.runners.iter_mut().zip(&mut self.ended) {
            let (has_moved, outcome) = runner.poll(domain, transport);
            (has_worked, *ended) = (has_worked | has_moved, outcome.or(*ended));
        }
        has_worked
    }

    pub(super) fn next_answer(&mut self) -> Option<Answer> {
        (0..)
            .zip(&mut self.ended)
            .find_map(|(nth, ended)| Some(Answer::Collected(nth, ended.take()?)))
    }
}
