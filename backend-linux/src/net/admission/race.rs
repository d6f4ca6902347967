//! One attempt to connect, by each of the peer's addresses in turn until one proves to be the peer.
//!
//! An address may lead nowhere, or to a stranger that has the same private address. So the winner
//! is the first to answer the hello with the secret, and the attempt fails only when all have.

use std::net::SocketAddr;

use selvedge_core::Loss;
use selvedge_core::link::connector::Setback;
use selvedge_core::link::handshake::{Admitted, Next, Parameters};

use super::exchange::{Broken, Exchange};
use crate::Timeouts;
use crate::os::{Interest, Poller};

const MILLI: u64 = 1_000_000;
/// The head start of one address over the next, while it has yet to connect and once it has.
const HEAD_START: u64 = 20 * MILLI;
const LONG_HEAD_START: u64 = 1000 * MILLI;
/// Once a host has said that the peer is not there, the others get time for one lost packet.
const LAST_CHANCE: u64 = 1500 * MILLI;

pub(super) enum Progress {
    Waiting,
    /// The winner's proof has left.
    Proved,
    Open(Box<(Exchange, Admitted)>),
    Referred(u64),
}

#[derive(Default)]
pub(super) struct Race {
    /// Each with whether its hello has left.
    runners: Vec<(Exchange, bool)>,
    /// How many addresses have been tried, and when the last one was.
    started: usize,
    started_at: u64,
    /// When to give up on those that have not connected.
    cutoff: Option<u64>,
    /// The one runner that is left has answered with the secret.
    is_won: bool,
    /// The failure that says most about the peer.
    failure: Option<Broken>,
}

/// What a race needs of its dial.
pub(super) struct Course<'a, S> {
    pub(super) places: &'a [SocketAddr],
    /// One bit for each place whose refusal is taken for a stranger's.
    pub(super) unproved: u32,
    pub(super) parameters: &'a Parameters,
    pub(super) timeouts: &'a Timeouts,
    pub(super) watch: (&'a Poller, u64),
    pub(super) start: S,
}

impl<S> Course<'_, S> {
    fn is_unproved(&self, place: SocketAddr) -> bool {
        self.places
            .iter()
            .zip(0..u32::BITS)
            .any(|(&it, nth)| it == place && self.unproved >> nth & 1 != 0)
    }
}

impl Race {
    pub(super) fn has_greeted(&self) -> bool {
        self.runners.iter().any(|&(_, has_greeted)| has_greeted)
    }

    /// When it must be advanced even if no socket is ready.
    pub(super) fn due(&self, places: usize) -> Option<u64> {
        let head_start = if self.has_greeted() { LONG_HEAD_START } else { HEAD_START };
        let next = (self.started < places).then_some(self.started_at + head_start);
        next.into_iter().chain(self.cutoff).min()
    }

    /// Goes as far as it can now. After an error, every socket is closed.
    pub(super) fn advance(
        &mut self,
        course: &Course<'_, impl Fn(SocketAddr) -> Result<Exchange, Broken>>,
        now: u64,
    ) -> Result<Progress, Broken> {
        loop {
            let mut nth = 0;
            while nth < self.runners.len() {
                match self.step(nth, course) {
                    Ok(Progress::Waiting) => nth += 1,
                    Ok(progress) => return Ok(progress),
                    Err(broken) => {
                        let place = self.runners.remove(nth).0.peer;
                        self.note(broken, course.is_unproved(place), now);
                    }
                }
            }
            let is_late = self.cutoff.take_if(|cutoff| *cutoff <= now).is_some();
            self.runners.retain(|&(_, has_greeted)| has_greeted || !is_late);
            let is_due = self.due(course.places.len()).is_some_and(|due| due <= now);
            match course.places.get(self.started) {
                Some(&place) if is_due || self.runners.is_empty() => self.enter(place, course, now),
                None if self.runners.is_empty() => {
                    return Err(self.failure.take().unwrap_or(Broken::TurnedAway(Loss::NoRoute)));
                }
                _ => return Ok(Progress::Waiting),
            }
        }
    }

    fn enter(
        &mut self,
        place: SocketAddr,
        course: &Course<'_, impl Fn(SocketAddr) -> Result<Exchange, Broken>>,
        now: u64,
    ) {
        (self.started, self.started_at) = (self.started + 1, now);
        let (poller, token) = course.watch;
        let entered = (course.start)(place).and_then(|exchange| {
            poller.add(&exchange.socket, token, Interest::ReadWrite)?;
            self.runners.push((exchange, false));
            Ok(())
        });
        entered.unwrap_or_else(|broken| self.note(broken, course.is_unproved(place), now));
    }

    fn step<S>(&mut self, nth: usize, course: &Course<'_, S>) -> Result<Progress, Broken> {
        let ((exchange, has_greeted), (poller, token)) = (&mut self.runners[nth], course.watch);
        if !*has_greeted {
            if exchange.is_connected()? {
                exchange.configure(course.timeouts.peer)?;
                poller.modify(&exchange.socket, token, Interest::Read)?;
                exchange.reply(course.parameters)?;
                *has_greeted = true;
            }
            return Ok(Progress::Waiting);
        }
        match exchange.hear()? {
            None => Ok(Progress::Waiting),
            Some(Next::Reply(_)) => {
                exchange.reply(course.parameters)?;
                let runners = vec![self.runners.swap_remove(nth)];
                *self =
                    Self { runners, started: course.places.len(), is_won: true, ..Self::default() };
                Ok(Progress::Proved)
            }
            Some(Next::Open(peer)) => {
                poller.remove(&exchange.socket);
                Ok(Progress::Open(Box::new((self.runners.swap_remove(nth).0, peer))))
            }
            Some(Next::Referred(holder)) => Ok(Progress::Referred(holder)),
            Some(_) => Err(Broken::Yielded),
        }
    }

    fn note(&mut self, mut broken: Broken, is_unproved: bool, now: u64) {
        if is_unproved
            && !self.is_won
            && !matches!(broken.loss(), Loss::NoDescriptors | Loss::NoMemory)
        {
            broken = std::io::Error::from_raw_os_error(libc::EHOSTUNREACH).into();
        }
        let weight = |broken: &Broken| match broken.setback() {
            Setback::Busy | Setback::Yielded | Setback::Dropped(_) => 5,
            Setback::Fatal(Loss::Nonsense) => 0,
            Setback::Fatal(Loss::HungUp) | Setback::Unreachable(Loss::HungUp) => 3,
            Setback::Fatal(_) => 4,
            Setback::Unreachable(Loss::NoRoute) => 1,
            Setback::Unreachable(_) | Setback::Obstructed(_) => 2,
        };
        if weight(&broken) >= 3 {
            self.cutoff.get_or_insert(now + LAST_CHANCE);
        }
        if self.failure.as_ref().is_none_or(|known| weight(known) < weight(&broken)) {
            self.failure = Some(broken);
        }
    }
}
