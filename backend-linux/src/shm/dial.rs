//! Making a link from this side.
//!
//! The first greeting carries this side's ring, so messages to an exact address can be written
//! before the peer has run, and survive this process's exit.

use std::io;

use selvedge_core::link::handshake::{Channel, Handshake, Next};
use selvedge_core::transport::{Event, LinkId, LinkTraits, PortId};
use selvedge_core::{Address, Loss};

use super::greeting::{self, Heard, Sent};
use super::link::{Link, Offer, State};
use super::signals::Signal;
use super::{EARLY_TRAITS, Shm, TRAITS, Watched, at, names};
use crate::backend::{NOBODY_LISTENS, NOT_ACCEPTED};
use crate::os::{self, Interest, LocalSocket};
use crate::report;

const FIRST_PAUSE: u64 = 200_000;
pub(super) const LONGEST_PAUSE: u64 = 20_000_000;

pub(super) const TOO_MANY_IN_FLIGHT: &str = "the peer is not at fault, but this user's processes have sent \
    more descriptors than `ulimit -n` to others that have yet to take them: raise `ulimit -n`";

pub(super) struct Dial {
    pub(super) port: PortId,
    pub(super) address: Address,
    /// Present once the greeting has been sent.
    pub(super) handshake: Option<Handshake>,
    gives_up_at: u64,
    retry_at: u64,
    pause: u64,
    /// Why the last attempt failed.
    obstacle: Option<io::Error>,
}

impl Dial {
    /// Its place among the dials that an arrival may cross.
    fn key(&self, id: u32) -> Option<(u32, u64, u32)> {
        Some((self.port.0, self.address.life()?.id, id))
    }
}

impl Link {
    pub(super) fn why_waiting(&self) -> String {
        let obstacle = self.dial.as_ref().and_then(|dial| dial.obstacle.as_ref());
        match obstacle.and_then(io::Error::raw_os_error) {
            Some(libc::ECONNREFUSED | libc::ENOENT) => NOBODY_LISTENS.into(),
            Some(libc::ETOOMANYREFS) => TOO_MANY_IN_FLIGHT.into(),
            Some(libc::EMFILE | libc::ENFILE) => Loss::NoDescriptors.to_string(),
            Some(libc::ENOMEM | libc::ENOBUFS) => Loss::NoMemory.to_string(),
            _ => NOT_ACCEPTED.into(),
        }
    }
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
        // A link must not take the place of what is set aside.
        let made = self.room.descriptors.fill().and_then(|()| self.room.create());
        let (out, file) = made.map_err(|error| os::loss_of(&error))?;
        let gives_up_at = os::now()
            .saturating_add(self.timeouts.connect.as_nanos().try_into().unwrap_or(u64::MAX));
        let dial = Dial {
            port,
            address: *address,
            handshake: None,
            gives_up_at,
            retry_at: 0,
            pause: FIRST_PAUSE,
            obstacle: None,
        };
        self.dialling.extend(dial.key(id));
        self.install(id, Link { dial: Some(Box::new(dial)), ..Link::new(out, file) });
        self.try_dial(id);
        Ok(at(&mut self.links, id).takes_frames().then_some(EARLY_TRAITS))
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
                self.retry_later(id, Some(error))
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
                report!("not connecting to {:?}: {refusal}", dial.address);
                io::Error::from_raw_os_error(libc::EACCES)
            })?;
        self.poller.add(&socket, Watched::Link(id).token(), Interest::Read)?;
        let hello = handshake.reply(&offer).expect("a dialler speaks first");
        let file = link.file.as_ref().expect("the peer has no greeting yet");
        let sent = greeting::send(&socket, &hello, &link.out, file)?;
        (link.socket, dial.handshake, dial.obstacle) = (Some(socket), Some(handshake), None);
        // A well-known name may have to be dialled again, if its holder dies before it answers.
        if dial.address.life().is_some() && sent == Sent::Passed {
            link.file = None;
        }
        Ok(())
    }

    pub(super) fn retry_later(&mut self, id: u32, obstacle: Option<io::Error>) {
        let mut due = os::now() + LONGEST_PAUSE;
        if let Some(dial) = &mut at(&mut self.links, id).dial {
            due = os::now() + dial.pause;
            (dial.retry_at, dial.obstacle) = (due, obstacle);
            dial.pause = (2 * dial.pause).min(LONGEST_PAUSE);
        }
        self.retrying.insert(id);
        (self.next_retry, self.armed) = (self.next_retry.min(due), false);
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
        let loss = match (greeting::hear(socket, &mut self.room), &mut dial.handshake) {
            (Err(error), _) if is_passing(&error) => return,
            // The peer may have sent messages already, so a shortage is waited out.
            (Err(error), _) => match loss_of_greeting(&error) {
                loss @ (Loss::NoDescriptors | Loss::NoMemory)
                    if self.refusals.may_wait(format_args!("{:?}", dial.address), loss) =>
                {
                    self.poller.remove(socket);
                    return self.retry_later(id, Some(error));
                }
                loss => loss,
            },
            (Ok(Heard::Other(_, 0)), _) if dial.address.life().is_none() => {
                self.poller.remove(socket);
                (link.socket, dial.handshake) = (None, None);
                return self.retry_later(id, None);
            }
            (Ok(Heard::Other(_, 0)), _) => Loss::HungUp,
            (Ok(Heard::Other(bytes, len)), _) => match Signal::parse(&bytes[..len]) {
                Some(Signal::Refused(loss)) => loss,
                _ => Loss::Nonsense,
            },
            (Ok(Heard::Greeting(welcome, inbound)), Some(handshake)) => {
                match (handshake.receive(&welcome), socket.credentials()) {
                    (Ok(Next::Open(admitted)), Ok(peer)) => {
                        link.file = None;
                        self.refusals.admitted();
                        let offer = Offer::parse(&admitted.parameters);
                        self.attach(id, *inbound, peer.copy_target(), &offer);
                        return self.opened(id, admitted.life.into());
                    }
                    (Err(refusal), _) => refusal.into(),
                    _ => Loss::Nonsense,
                }
            }
            _ => Loss::Nonsense,
        };
        self.give_up(id, loss);
    }

    /// A dialled link has both halves.
    pub(super) fn opened(&mut self, id: u32, address: Address) {
        self.end_dial(id);
        self.announce(Event::Opened { link: LinkId(id), address, traits: TRAITS });
    }

    pub(super) fn end_dial(&mut self, id: u32) -> Option<Box<Dial>> {
        let dial = at(&mut self.links, id).dial.take()?;
        dial.key(id).map(|key| self.dialling.remove(&key));
        self.retrying.remove(id);
        Some(dial)
    }

    /// Tries again whatever greetings are due, and returns when the next one is.
    pub(super) fn retry(&mut self, now: u64) -> Option<u64> {
        if self.next_retry <= now && !self.retrying.is_empty() {
            self.next_retry = u64::MAX;
            for id in Vec::from(&*self.retrying) {
                self.retry_one(id, now);
            }
            // However many there are, they are walked no more often than one is first retried.
            self.next_retry = self.next_retry.max(now + FIRST_PAUSE);
            let _ = self.room.descriptors.fill();
        }
        (!self.retrying.is_empty()).then_some(self.next_retry)
    }

    fn retry_one(&mut self, id: u32, now: u64) {
        let link = at(&mut self.links, id);
        if let Some(dial) = link.dial.as_ref().filter(|dial| dial.retry_at > now) {
            self.next_retry = self.next_retry.min(dial.retry_at);
            return;
        }
        self.retrying.remove(id);
        match (&link.dial, &link.socket) {
            (Some(_), Some(socket)) => {
                let _ = self.poller.add(socket, Watched::Link(id).token(), Interest::Read);
                self.read_welcome(id);
            }
            (Some(_), None) => self.try_dial(id),
            (None, _) => self.send_welcome(id),
        }
    }
}

/// What it means for a link that its peer's greeting could not be taken.
pub(super) fn loss_of_greeting(error: &io::Error) -> Loss {
    match error.raw_os_error() {
        None | Some(libc::EINVAL) => Loss::Nonsense,
        _ => os::loss_of(error),
    }
}
