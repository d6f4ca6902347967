//! Opening an endpoint on every transport, and choosing one for each peer.

use std::fmt::Write;
use std::io;

use selvedge_core::address::Form;
use selvedge_core::link::handshake::Identity;
use selvedge_core::transport::{LinkId, LinkTraits, PortId};
use selvedge_core::{Address, Loss};
use selvedge_linux::{Protection, os};

use super::{Number, SHM, Transports};
use crate::{Error, ErrorKind, Result};

/// Which transport a peer got, why, and how it is protected.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Route {
    /// The transport's name.
    pub transport: &'static str,
    /// Why no more preferred one is used.
    pub reason: String,
    /// What keeps others from reading and altering the traffic.
    pub protection: Protection,
    /// How many network paths carry it now.
    pub rails: usize,
}

/// How one link came by its transport.
#[derive(Clone, Default)]
pub(super) struct Choice {
    pub(super) number: Number,
    /// Where it leads, if this side dialled.
    pub(super) dialled: Option<(PortId, Address)>,
    /// Whether another transport may still be tried: nothing has been sent, and it is wanted.
    pub(super) open_to_change: bool,
    failures: Vec<(Number, Loss)>,
    /// A network has handed it to shared memory, and would only do so again.
    is_referred: bool,
    /// Whether its id is on the list of dials that may stall, and at how many looks it was.
    pub(super) is_watched: bool,
    pub(super) looks: u8,
}

#[derive(Default)]
pub(super) struct Port {
    /// The transports that listen for it.
    open: Vec<Number>,
    /// The others, with the reason.
    closed: Vec<(&'static str, Error)>,
    /// The last address that was reported to be out of their reach.
    unreachable: Option<Address>,
}

impl Transports {
    /// Listens on every transport that can, and completes `identity`.
    pub(crate) fn open_port(&mut self, id: PortId, identity: &mut Identity) -> Result<()> {
        let mut port = Port { closed: self.unavailable.clone(), ..Port::default() };
        let mut failure = None;
        for number in self.preferred.clone() {
            let (name, opened) =
                self.with(number, |backend| (backend.name(), backend.open_port(id, identity)));
            let Err(error) = opened else {
                port.open.push(number);
                continue;
            };
            let action = match identity.well_known {
                Some(address) => format!("cannot listen at {address} on {name}"),
                None => format!("cannot listen on {name}"),
            };
            log::info!("{action}: {error}");
            let reason = Error::system(action, &error);
            // Doing without a transport is no remedy for these.
            let taken = identity.well_known.is_some() && error.kind() == io::ErrorKind::AddrInUse;
            let misconfigured = reason.kind() == ErrorKind::BadSetting;
            if taken || misconfigured || error.raw_os_error() == Some(libc::EMFILE) {
                failure.get_or_insert(reason.clone());
            }
            port.closed.push((name, reason));
        }
        let served = match identity.well_known.as_ref().map(Address::form) {
            Some(Form::Name(_)) => port.open.contains(&SHM),
            Some(_) => port.open.iter().any(|&number| number != SHM),
            None => !port.open.is_empty(),
        };
        if !served {
            let none = || {
                Error::new(
                    ErrorKind::BadSetting,
                    "SELVEDGE_TRANSPORTS has no transport for this endpoint: a name needs shm, and a port needs a network",
                )
            };
            failure
                .get_or_insert(port.closed.last().map_or_else(none, |(_, reason)| reason.clone()));
        }
        port.open
            .iter()
            .for_each(|&number| self.with(number, |backend| backend.publish(id, identity)));
        if self.ports.len() <= id.0 as usize {
            self.ports.resize_with(id.0 as usize + 1, Port::default);
        }
        self.ports[id.0 as usize] = port;
        failure.inspect(|_| self.close_port(id)).map_or(Ok(()), Err)
    }

    pub(crate) fn close_port(&mut self, id: PortId) {
        for number in self.ports.get_mut(id.0 as usize).map(std::mem::take).unwrap_or_default().open
        {
            self.with(number, |backend| backend.close_port(id));
        }
    }

    pub(super) fn backend(&self, number: Number) -> &dyn selvedge_linux::Backend {
        self.others
            .get(usize::from(number).wrapping_sub(1))
            .map_or(&self.shm, |backend| backend.as_ref())
    }

    pub(super) fn choose(&mut self, link: LinkId, choice: Choice) {
        if self.choices.len() <= link.0 as usize {
            self.choices.resize_with(link.0 as usize + 1, Choice::default);
        }
        let place = &mut self.choices[link.0 as usize];
        *place = Choice { is_watched: place.is_watched, ..choice };
        self.armed = false;
    }

    pub(super) fn dial(
        &mut self,
        link: LinkId,
        port: PortId,
        address: &Address,
    ) -> Result<Option<LinkTraits>, Loss> {
        self.choose(link, Choice { dialled: Some((port, *address)), ..Choice::default() });
        let started = match address.form() {
            Form::Host(..) => self.look_up(link, port, address),
            _ => self.dial_next(link),
        };
        match started {
            Ok(None) => self.watch_dial(link),
            Err(_) if self.choices[link.0 as usize].failures.is_empty() => {
                self.report_no_transport(port, address)
            }
            _ => {}
        }
        started
    }

    fn look_up(
        &mut self,
        link: LinkId,
        port: PortId,
        address: &Address,
    ) -> Result<Option<LinkTraits>, Loss> {
        let number = self.lookups().map_err(|error| os::loss_of(&error))?;
        let choice = &mut self.choices[link.0 as usize];
        (choice.number, choice.open_to_change) = (number, true);
        self.with(number, |backend| backend.connect(link, port, address))
    }

    /// A host's name has been looked up. Returns the loss to report, if no transport takes over.
    pub(super) fn dial_found(&mut self, link: LinkId, found: &Address) -> Option<Loss> {
        let choice = &mut self.choices[link.0 as usize];
        let (port, address) = choice.dialled.as_mut()?;
        let port = *port;
        (*address, choice.open_to_change) = (*found, false);
        let loss = self.dial_next(link).err()?;
        if self.choices[link.0 as usize].failures.is_empty() {
            self.report_no_transport(port, found);
        }
        Some(loss)
    }

    /// A network has found its well-known port on this host. Returns the loss to report, if shared
    /// memory does not take over.
    pub(super) fn dial_holder(&mut self, link: LinkId, holder: u64) -> Option<Loss> {
        let choice = &mut self.choices[link.0 as usize];
        let is_wanted = std::mem::take(&mut choice.open_to_change);
        let Some((port, address)) = choice.dialled.filter(|_| is_wanted) else {
            return Some(Loss::Removed);
        };
        let started = self.shm.connect_to_holder(link, port, &address, holder);
        (choice.number, choice.open_to_change, choice.is_referred) = (SHM, started.is_ok(), true);
        self.armed = false;
        started.err()
    }

    /// Says why each transport cannot lead to `address`, unless that was the last thing said.
    fn report_no_transport(&mut self, id: PortId, address: &Address) {
        if self.ports[id.0 as usize].unreachable.replace(*address) != Some(*address) {
            let reasons =
                self.reasons(id, address, &Choice { number: Number::MAX, ..Choice::default() });
            selvedge_linux::report!(
                "no enabled transport leads to {address:?}: {reasons}see SELVEDGE_TRANSPORTS and \
                 SELVEDGE_IFACE on both sides"
            );
        }
    }

    /// Connects by the most preferred transport that has not failed. If none is left, the first
    /// failure is the one reported.
    fn dial_next(&mut self, link: LinkId) -> Result<Option<LinkTraits>, Loss> {
        loop {
            let choice = &self.choices[link.0 as usize];
            let first = choice.failures.first().map_or(Loss::NoRoute, |&(_, loss)| loss);
            let (port, address) = choice.dialled.ok_or(first)?;
            let untried =
                |number: &Number| choice.failures.iter().all(|(failed, _)| failed != number);
            let mut open = self.ports[port.0 as usize].open.iter().copied().filter(untried);
            let number = open
                .find(|&number| self.backend(number).reaches(port, &address).is_ok())
                .ok_or(first)?;
            log::info!("connecting to {address:?} by {}", self.backend(number).name());
            let started = self.with(number, |backend| backend.connect(link, port, &address));
            let choice = &mut self.choices[link.0 as usize];
            (choice.number, choice.open_to_change) = (number, started == Ok(None));
            match started {
                Err(loss) => choice.failures.push((number, loss)),
                started => return started,
            }
        }
    }

    /// A transport has lost a link. Returns the loss to report, unless another takes over.
    pub(super) fn fall_back(&mut self, link: LinkId, loss: Loss) -> Option<Loss> {
        let choice = &mut self.choices[link.0 as usize];
        // On its own host, the kernel has vouched that the peer is gone.
        let may_change = std::mem::take(&mut choice.open_to_change);
        let is_final = choice.is_referred || Some(choice.number) == self.lookups;
        if !may_change || is_final || (choice.number == SHM && loss == Loss::HungUp) {
            return Some(loss);
        }
        log::debug!("link {} could not connect: {loss}", link.0);
        choice.failures.push((choice.number, loss));
        self.dial_next(link).err()
    }

    pub(crate) fn route(&self, link: LinkId) -> Route {
        let choice = &self.choices[link.0 as usize];
        let backend = self.backend(choice.number);
        let reason = match choice.dialled {
            None => "the peer chose it".into(),
            Some(_) if choice.is_referred => "the port is on this host".into(),
            Some(_) if Some(choice.number) == self.lookups => "the host has yet to be found".into(),
            Some((id, address)) => {
                self.reasons(id, &address, choice) + "it is the first choice that reaches the peer"
            }
        };
        let (protection, rails) = (backend.protection(link), backend.rails(link));
        Route { transport: backend.name(), reason, protection, rails }
    }

    /// Why the transports before the chosen one are not used, each with a semicolon after it.
    fn reasons(&self, id: PortId, address: &Address, choice: &Choice) -> String {
        let (port, mut reason) = (&self.ports[id.0 as usize], String::new());
        for &number in port.open.iter().take_while(|&&number| number != choice.number) {
            let backend = self.backend(number);
            let _ = match choice.failures.iter().find(|(failed, _)| *failed == number) {
                Some((_, loss)) => write!(reason, "{} could not connect: {loss}; ", backend.name()),
                None => write!(
                    reason,
                    "not {}: {}; ",
                    backend.name(),
                    backend.reaches(id, address).err().unwrap_or_default()
                ),
            };
        }
        for (_, error) in &port.closed {
            let _ = write!(reason, "{error}; ");
        }
        reason
    }
}
