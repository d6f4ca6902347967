//! Making a link from this side.
//!
//! The first greeting carries this side's ring, so messages to an exact address can be written
//! before the peer has run, and survive this process's exit.

use std::io;

use selvedge_core::link::handshake::{Channel, GREETING_BYTES, Handshake, Next};
use selvedge_core::transport::{Event, LinkId, LinkTraits, PortId};
use selvedge_core::{Address, Loss};

use super::half::{Inbound, Outbound};
use super::link::{Link, Offer, State};
use super::signals::Signal;
use super::{Shm, TRAITS, Watched, add_once, at, names};
use crate::os::{self, Interest, LocalSocket};

const FIRST_PAUSE: u64 = 200_000;
pub(super) const LONGEST_PAUSE: u64 = 20_000_000;

pub(super) struct Dial {
    pub(super) port: PortId,
    pub(super) address: Address,
    /// Present once the greeting has been sent.
    pub(super) handshake: Option<Handshake>,
    gives_up_at: u64,
    pub(super) retry_at: u64,
    pause: u64,
}

/// Whether a failure to send a greeting means only "not now".
pub(super) fn is_passing(error: &io::Error) -> bool {
    matches!(
        error.raw_os_error(),
        Some(libc::EAGAIN | libc::ETOOMANYREFS | libc::ENOBUFS | libc::EINTR)
    )
}

impl Shm {
    pub(super) fn dial(
        &mut self,
        id: u32,
        port: PortId,
        address: &Address,
    ) -> Result<Option<LinkTraits>, Loss> {
        let (out, file) = Outbound::create().map_err(|error| os::loss_of(&error))?;
        let gives_up_at = os::now()
            .saturating_add(self.timeouts.connect.as_nanos().try_into().unwrap_or(u64::MAX));
        let dial = Dial {
            port,
            address: *address,
            handshake: None,
            gives_up_at,
            retry_at: 0,
            pause: FIRST_PAUSE,
        };
        self.install(id, Link { dial: Some(Box::new(dial)), ..Link::new(out, file) });
        self.dialling.push(id);
        self.try_dial(id);
        let link = at(&mut self.links, id);
        let greeted = link.dial.as_ref().is_some_and(|dial| dial.handshake.is_some());
        Ok((greeted && address.life().is_some()).then_some(TRAITS))
    }

    pub(super) fn try_dial(&mut self, id: u32) {
        let Err(error) = self.greet(id) else { return };
        let dial = at(&mut self.links, id).dial.as_ref().expect("it is being dialled");
        let absent = matches!(error.raw_os_error(), Some(libc::ECONNREFUSED | libc::ENOENT));
        match absent {
            true if dial.address.life().is_some() => self.give_up(id, Loss::HungUp),
            true if os::now() >= dial.gives_up_at => self.give_up(id, Loss::Absent),
            // The listener is alive, but its backlog is full or it dropped a slow stranger.
            _ if absent || is_passing(&error) || os::loss_of(&error) == Loss::HungUp => {
                self.retry_later(id)
            }
            _ => self.give_up(id, os::loss_of(&error)),
        }
    }

    fn greet(&mut self, id: u32) -> io::Result<()> {
        let offer = self.offer();
        let link = at(&mut self.links, id);
        let dial = link.dial.as_mut().expect("it is being dialled");
        let port = self.ports[dial.port.0 as usize].as_ref().ok_or(io::ErrorKind::NotConnected)?;
        let name = names::socket_name(self.settings.folder.as_deref(), &dial.address);
        let socket = LocalSocket::connect(&name.ok_or(io::ErrorKind::InvalidInput)?)?;
        let channel = Channel { private: true, trusted: socket.credentials()?.same_user };
        let mut handshake = Handshake::dial(&port.identity, channel, os::random()?, &dial.address)
            .map_err(|refusal| {
                log::warn!("not connecting to {:?}: {refusal}", dial.address);
                io::Error::from_raw_os_error(libc::EACCES)
            })?;
        self.poller.add(&socket, Watched::Link(id).token(), Interest::Read)?;
        socket
            .send(&handshake.reply(&offer).expect("a dialler speaks first"), link.file.as_ref())?;
        (link.socket, dial.handshake) = (Some(socket), Some(handshake));
        // A well-known name may have to be dialled again, if its holder dies before it answers.
        if dial.address.life().is_some() {
            link.file = None;
        }
        Ok(())
    }

    fn retry_later(&mut self, id: u32) {
        if let Some(dial) = &mut at(&mut self.links, id).dial {
            dial.retry_at = os::now() + dial.pause;
            dial.pause = (2 * dial.pause).min(LONGEST_PAUSE);
        }
        add_once(&mut self.retrying, id);
    }

    /// The peer may have dialled this side before it went, so look for that first.
    pub(super) fn give_up(&mut self, id: u32, loss: Loss) {
        if let Some(port) = at(&mut self.links, id).dial.as_ref().map(|dial| dial.port) {
            self.accept_all(port.0);
        }
        self.hang_up(id, loss);
    }

    /// Reads the answer to this side's greeting, if it has come.
    pub(super) fn read_welcome(&mut self, id: u32) {
        let link = at(&mut self.links, id);
        let (Some(socket), Some(dial), State::Live) = (&link.socket, &mut link.dial, link.state)
        else {
            return;
        };
        let mut greeting = [0; GREETING_BYTES];
        let (len, file) = match socket.receive(&mut greeting, true) {
            Err(error) if error.raw_os_error() == Some(libc::EMFILE) => {
                log::warn!("waiting to connect to {:?}: {}", dial.address, Loss::NoDescriptors);
                self.poller.remove(socket);
                return self.retry_later(id);
            }
            Err(error) if is_passing(&error) => return,
            received => received.unwrap_or_default(),
        };
        socket.skip();
        let loss = match (Signal::parse(&greeting[..len]), file, &mut dial.handshake) {
            (Some(Signal::Refused(loss)), ..) => loss,
            _ if len == 0 && dial.address.life().is_none() => {
                self.poller.remove(socket);
                (link.socket, dial.handshake) = (None, None);
                return self.retry_later(id);
            }
            _ if len == 0 => Loss::HungUp,
            (None, Some(file), Some(handshake)) => {
                match (handshake.receive(&greeting), Inbound::map(&file), socket.credentials()) {
                    (Ok(Next::Open(admitted)), Ok(inbound), Ok(peer)) => {
                        link.file = None;
                        self.attach(
                            id,
                            inbound,
                            peer.copy_target(),
                            &Offer::parse(&admitted.parameters),
                        );
                        return self.opened(id, admitted.life.into());
                    }
                    (Err(refusal), ..) => refusal.into(),
                    (_, Err(error), _) if error.raw_os_error() == Some(libc::ENOMEM) => {
                        Loss::NoMemory
                    }
                    _ => Loss::Nonsense,
                }
            }
            _ => Loss::Nonsense,
        };
        self.give_up(id, loss);
    }

    /// A dialled link has both halves.
    pub(super) fn opened(&mut self, id: u32, address: Address) {
        at(&mut self.links, id).dial = None;
        self.dialling.retain(|&other| other != id);
        self.events.push_back(Event::Opened { link: LinkId(id), address, traits: TRAITS });
        self.eventful = true;
    }

    /// Tries again whatever greetings are due, and returns when the next one is.
    pub(super) fn retry(&mut self, now: u64) -> Option<u64> {
        for id in std::mem::take(&mut self.retrying) {
            let link = at(&mut self.links, id);
            match (&link.dial, &link.socket) {
                (Some(dial), _) if dial.retry_at > now => self.retrying.push(id),
                (Some(_), Some(socket)) => {
                    let _ = self.poller.add(socket, Watched::Link(id).token(), Interest::Read);
                    self.read_welcome(id);
                }
                (Some(_), None) => self.try_dial(id),
                (None, _) => self.send_welcome(id),
            }
        }
        let due = |&id: &u32| Some(self.links[id as usize].as_ref()?.dial.as_ref()?.retry_at);
        self.retrying.iter().map(|id| due(id).unwrap_or(now + LONGEST_PAUSE)).min()
    }
}
