//! This side's attempts to connect: the steps of each on its socket, and what its failure means.

use std::net::SocketAddr;
use std::time::Duration;

use selvedge_core::link::connector::{Medium, Setback, Stage};
use selvedge_core::link::handshake::{Next, Parameters};
use selvedge_core::transport::{LinkId, PortId};
use selvedge_core::{Address, Loss};

use super::exchange::{Broken, Exchange};
use super::{Admission, DIAL, Outcome};
use crate::backend::{NOBODY_LISTENS, NOT_ACCEPTED};
use crate::dials::Dial;
use crate::net::destination;
use crate::os::{self, Interest};

/// The least time that an attempt gets, so that one made late is still a fair try.
const LEAST_PATIENCE: Duration = Duration::from_secs(1);

pub(super) struct Attempt {
    to: SocketAddr,
    pub(super) parameters: Parameters,
    /// Absent during a pause.
    exchange: Option<Exchange>,
    /// Why the last one failed.
    setback: Option<Setback>,
}

impl Admission {
    /// Starts to connect `link`, which ends in [`Outcome::Open`] or [`Outcome::Failed`].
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
        let to = destination(self.role, address).map_err(|_| Loss::NoRoute)?;
        let attempt = Attempt { to, parameters, exchange: None, setback: None };
        self.dials.insert(link.0, port, self.timeouts.connector(Medium::Stream, address), attempt);
        self.advance_dial(link, os::now());
        Ok(())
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
        Some(format!("at {}, {why}", attempt.to))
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
        let (port, address, to) = (dial.port, *dial.connector.address(), dial.attempt.to);
        let setback = match broken.setback() {
            // The way from the peer may be open although the way to it is not.
            Setback::Unreachable(loss)
                if address.life().is_some_and(|peer| self.has_guest(port, peer.id, now)) =>
            {
                Setback::Obstructed(loss)
            }
            setback => setback,
        };
        if let Some(dial) = self.dials.get_mut(link.0) {
            dial.attempt.setback = Some(setback);
        }
        match self.dials.fail(link.0, setback, now) {
            Ok(time) => self.wake_at(time),
            Err(loss) => {
                log::info!("cannot connect to {address:?} by {to}: {broken}");
                self.dials.remove(link.0);
                self.outcomes.push_back(Outcome::Failed(link, loss));
            }
        }
    }

    /// Takes an attempt as far as it can go now. An error has closed its socket.
    fn step(&mut self, link: LinkId, now: u64) -> Result<(), Broken> {
        let Some(dial) = self.dials.get_mut(link.0) else { return Ok(()) };
        let (port, Dial { connector, attempt, .. }) = (dial.port, dial);
        let token = DIAL | u64::from(link.0);
        let mut exchange = match attempt.exchange.take() {
            Some(exchange) => exchange,
            None => {
                let own = &self.ports.get(&port.0).ok_or(Broken::TurnedAway(Loss::NoRoute))?;
                let patience = Duration::from_nanos(connector.begin(now)).max(LEAST_PATIENCE);
                // If this process came back to the last attempt too late, it would be as late again.
                let prompt = matches!(attempt.setback, Some(Setback::Busy | Setback::Dropped(_)));
                let address = connector.address();
                let exchange =
                    Exchange::dial(&own.identity, address, attempt.to, patience, prompt)?;
                self.poller.add(&exchange.socket, token, Interest::ReadWrite)?;
                exchange
            }
        };
        if connector.stage() != Stage::Connecting {
            match exchange.hear()? {
                None => {}
                Some(Next::Reply) => {
                    exchange.reply(&attempt.parameters)?;
                    connector.proved();
                }
                Some(Next::Open(peer)) => {
                    self.poller.remove(&exchange.socket);
                    let socket = exchange.finish()?;
                    self.dials.remove(link.0);
                    self.outcomes.push_back(Outcome::Open { link, port, socket, peer });
                    return Ok(());
                }
                Some(_) => return Err(Broken::Yielded),
            }
        } else if exchange.is_connected()? {
            exchange.configure(self.timeouts.peer)?;
            self.poller.modify(&exchange.socket, token, Interest::Read)?;
            exchange.reply(&attempt.parameters)?;
            connector.greeted();
        }
        attempt.exchange = Some(exchange);
        Ok(())
    }
}
