//! This side's dials: one [race](super::race) after another, and what each one's failure means.

use std::net::SocketAddr;
use std::time::Duration;

use selvedge_core::link::connector::{Medium, Setback, Stage};
use selvedge_core::link::handshake::{Channel, Identity, Parameters};
use selvedge_core::transport::{LinkId, PortId};
use selvedge_core::{Address, Loss};

use super::exchange::{Broken, Exchange};
use super::race::{Course, Progress, Race};
use super::{Admission, DIAL, Outcome};
use crate::Timeouts;
use crate::backend::{NOBODY_LISTENS, NOT_ACCEPTED};
use crate::dials::Dial;
use crate::net::{destinations, worth_dialling};
use crate::os;

/// The least time that an attempt gets, so that one made late is still a fair try.
const LEAST_PATIENCE: Duration = Duration::from_secs(1);
/// The most that one for a rail gets, so that the kernel's back-off does not sleep through a repair.
const RAIL_PATIENCE: Duration = Duration::from_secs(2);

/// A dial for a further connection of a link that is open.
#[derive(Clone, Copy)]
pub(crate) struct Rail {
    /// Who this side is. A closed endpoint's links may still need rails to deliver by.
    pub(crate) own: Identity,
    /// One bit for each place at which a closed port need not be the peer's.
    pub(crate) unproved: u32,
    /// How long to go on while no host answers.
    pub(crate) patience: Duration,
    /// Before this time, a closed port is taken for a fault of the network, and not for a death.
    pub(crate) doubts_until: u64,
}

pub(super) struct Attempt {
    places: Vec<SocketAddr>,
    pub(super) parameters: Parameters,
    pub(super) rail: Option<Rail>,
    race: Race,
    /// Why the last one failed.
    setback: Option<Setback>,
}

impl Admission {
    /// Starts to connect `link`, which ends in an [`Outcome`].
    ///
    /// A well-known port is tried until the connect timeout. An exact address that refuses has
    /// died, and one that does not answer is given the peer timeout. A peer whose host has
    /// accepted the connection is waited for as long as that host answers.
    pub fn dial(
        &mut self,
        link: LinkId,
        port: PortId,
        address: &Address,
        parameters: Parameters,
    ) -> Result<(), Loss> {
        let places = destinations(self.role, address).map_err(|_| Loss::NoRoute)?;
        let places = worth_dialling(places, &self.settings.trusted);
        self.begin(link, port, address, (places, parameters), None);
        Ok(())
    }

    /// As [`dial`](Self::dial), for a rail to an exact address, by any of `places`.
    pub(crate) fn dial_rail(
        &mut self,
        id: LinkId,
        port: PortId,
        address: &Address,
        plan: (Vec<SocketAddr>, Parameters),
        rail: Rail,
    ) {
        self.begin(id, port, address, plan, Some(rail));
    }

    fn begin(
        &mut self,
        link: LinkId,
        port: PortId,
        address: &Address,
        (places, parameters): (Vec<SocketAddr>, Parameters),
        rail: Option<Rail>,
    ) {
        let attempt = Attempt { places, parameters, rail, race: Race::default(), setback: None };
        let peer = rail.map_or(self.timeouts.peer, |rail| rail.patience);
        let connector = Timeouts { peer, ..self.timeouts }.connector(Medium::Stream, address);
        self.dials.insert(link.0, port, connector, attempt);
        self.advance_dial(link, os::now());
    }

    /// As [`Backend::why_waiting`](crate::Backend::why_waiting), if `link` is being dialled.
    pub fn why_waiting(&self, link: LinkId) -> Option<String> {
        use Setback::{Obstructed, Unreachable};
        let Dial { connector, attempt, .. } = self.dials.get(link.0)?;
        let obstacle = match attempt.setback {
            Some(Unreachable(loss) | Obstructed(loss)) => Some(loss),
            _ => None,
        };
        let why = match (connector.stage(), obstacle) {
            (Stage::Greeted | Stage::Committed, _) => NOT_ACCEPTED.into(),
            (_, Some(Loss::HungUp)) => NOBODY_LISTENS.into(),
            (_, Some(loss @ Loss::NoRoute)) => loss.to_string(),
            _ => "its host does not answer: check the host, the network and firewalls".into(),
        };
        let places = Vec::from_iter(attempt.places.iter().map(SocketAddr::to_string));
        Some(format!("at {}, {why}", places.join(" or ")))
    }

    pub(super) fn run_dial_timers(&mut self, now: u64) {
        while let Some(link) = self.dials.pop_due(now) {
            self.advance_dial(LinkId(link), now);
        }
        if let Some(time) = self.dials.next_due() {
            self.wake_at(time);
        }
    }

    /// Lets the guests that were held for a dial's answer be decided on again.
    pub(super) fn release_held(&mut self, link: LinkId) {
        while let Some(&key) = self.held.range((link.0, 0)..=(link.0, u64::MAX)).next() {
            self.held.remove(&key);
            self.proved.push_back(key.1);
        }
    }

    pub(super) fn advance_dial(&mut self, link: LinkId, now: u64) {
        self.release_held(link);
        let Err(broken) = self.step(link, now) else { return };
        let Some(dial) = self.dials.get(link.0) else { return };
        let (port, address, rail) = (dial.port, *dial.connector.address(), dial.attempt.rail);
        let may_mend = |loss| rail.is_some_and(|it| loss != Loss::HungUp || now < it.doubts_until);
        let setback = match broken.setback() {
            Setback::Unreachable(loss) if may_mend(loss) => Setback::Obstructed(loss),
            // The way from the peer may be open although the way to it is not.
            Setback::Unreachable(loss)
                if address.life().is_some_and(|peer| self.has_guest(port, peer.id, now)) =>
            {
                Setback::Obstructed(loss)
            }
            setback => setback,
        };
        if let Some(dial) = self.dials.get_mut(link.0) {
            (dial.attempt.setback, dial.attempt.race) = (Some(setback), Race::default());
        }
        match self.dials.fail(link.0, setback, now) {
            Ok(time) => self.wake_at(time),
            Err(loss) => {
                log::info!("cannot connect to {address:?}: {broken}");
                if let Broken::Refused(refusal) = broken {
                    self.refusals.not_trusted(&address, refusal);
                }
                self.dials.remove(link.0);
                self.outcomes.push_back(Outcome::Failed(link, loss));
            }
        }
    }

    /// Takes an attempt as far as it can go now.
    fn step(&mut self, link: LinkId, now: u64) -> Result<(), Broken> {
        let Some(dial) = self.dials.get_mut(link.0) else { return Ok(()) };
        let (port, Dial { connector, attempt, .. }) = (dial.port, dial);
        let own = match &attempt.rail {
            Some(rail) => Some((&rail.own, 0)),
            None => self.ports.get(&port.0).map(|it| (&it.identity, it.host)),
        };
        let (identity, host) = own.ok_or(Broken::TurnedAway(Loss::NoRoute))?;
        if connector.stage() == Stage::Paused {
            connector.begin(now);
        }
        let left = Duration::from_nanos(connector.deadline(now).saturating_sub(now));
        let most = attempt.rail.map_or(Duration::MAX, |_| RAIL_PATIENCE);
        let (address, patience) = (*connector.address(), left.clamp(LEAST_PATIENCE, most));
        // If this process came back to the last attempt too late, it would be as late again.
        let prompt = matches!(attempt.setback, Some(Setback::Busy | Setback::Dropped(_)));
        let channel = Channel { is_rail: attempt.rail.is_some(), host, ..Channel::UNKNOWN };
        let side = (identity, channel, &self.settings.trusted);
        let course = Course {
            places: &attempt.places,
            unproved: attempt.rail.map_or(0, |rail| rail.unproved),
            parameters: &attempt.parameters,
            timeouts: &self.timeouts,
            watch: (&self.poller, DIAL | u64::from(link.0)),
            start: |to| Exchange::dial(side, &address, to, patience, prompt),
        };
        let outcome = match attempt.race.advance(&course, now)? {
            Progress::Waiting => {
                if connector.stage() == Stage::Connecting && attempt.race.has_greeted() {
                    connector.greeted();
                }
                if let Some(time) = attempt.race.due(attempt.places.len()) {
                    self.dials.remind(link.0, time);
                    self.wake_at(time);
                }
                return Ok(());
            }
            Progress::Proved => {
                connector.proved();
                return Ok(());
            }
            Progress::Open(won) => {
                Outcome::Open { link, port, socket: won.0.finish()?, peer: won.1 }
            }
            Progress::Referred(holder) => Outcome::Referred(link, holder),
        };
        self.dials.remove(link.0);
        self.outcomes.push_back(outcome);
        Ok(())
    }
}
