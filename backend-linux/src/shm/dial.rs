//! Making a link from this side.
//!
//! To a process of the same user, the first greeting carries this side's ring, so messages to an
//! exact address can be written before the peer has run, and survive this process's exit. Any other
//! listener must first prove the secret.

use std::io;

use selvedge_core::address::Life;
use selvedge_core::link::connector::{Medium, Setback, Stage};
use selvedge_core::link::handshake::{Channel, Greeting, Handshake, Next, PARAMETER_BYTES};
use selvedge_core::transport::{Event, LinkId, LinkTraits, PortId};
use selvedge_core::{Address, Loss};

use super::greeting::{self, Heard, RETRY, Sent, is_passing, loss_of_greeting};
use super::link::{Link, State};
use super::pending::Attempt;
use super::signals::Signal;
use super::{EARLY_TRAITS, Shm, TRAITS, Watched, at, names};
use crate::dials::Dial;
use crate::os::{self, Interest, LocalSocket};
use crate::report;

impl Shm {
    pub(super) fn dial(
        &mut self,
        id: u32,
        port: PortId,
        address: &Address,
        holder: u64,
    ) -> Result<Option<LinkTraits>, Loss> {
        // A link must not take the place of what is set aside.
        let made = self.room.descriptors.fill().and_then(|()| self.room.create());
        let (out, file) = made.map_err(|error| os::loss_of(&error))?;
        let connector = self.timeouts.connector(Medium::Local, address);
        self.dials.insert(id, port, connector, Attempt { holder, ..Attempt::default() });
        self.install(id, Link::new(out, file));
        self.try_dial(id);
        Ok(at(&mut self.links, id).takes_frames().then_some(EARLY_TRAITS))
    }

    fn try_dial(&mut self, id: u32) {
        if let Err(error) = self.greet(id) {
            self.on_greeting_failed(id, error);
        }
    }

    fn on_greeting_failed(&mut self, id: u32, error: io::Error) {
        let is_referred = self.dials.get(id).is_some_and(|dial| dial.attempt.holder != 0);
        let setback = match error.raw_os_error() {
            Some(libc::ECONNREFUSED | libc::ENOENT) if is_referred => Setback::Fatal(Loss::HungUp),
            Some(libc::ECONNREFUSED | libc::ENOENT) => Setback::Unreachable(Loss::HungUp),
            // The listener is alive, but it dropped a slow stranger or its backlog is full.
            Some(libc::EPIPE | libc::ECONNRESET) => Setback::Busy,
            _ if is_passing(&error) => Setback::Busy,
            _ => Setback::Fatal(os::loss_of(&error)),
        };
        self.fail_attempt(id, setback, Some(error));
    }

    fn greet(&mut self, id: u32) -> io::Result<()> {
        let capabilities = self.capabilities();
        let link = at(&mut self.links, id);
        let Some(dial) = self.dials.get_mut(id) else { return Ok(()) };
        dial.connector.begin(os::now());
        let address = *dial.connector.address();
        let port = self.ports[dial.port.0 as usize].as_ref().ok_or(io::ErrorKind::NotConnected)?;
        let holder = dial.attempt.holder;
        let listener = if holder == 0 { address } else { Life::new(holder, [0; 16]).into() };
        let name = names::socket_name(self.settings.folder.as_deref(), &listener);
        let socket = LocalSocket::connect(&name.ok_or(io::ErrorKind::InvalidInput)?)?;
        let peer = socket.credentials()?;
        let vouched = (peer.same_user && peer.shares_ids()).then(|| std::process::id().into());
        let channel = Channel { vouched, is_foreign: !peer.same_user, holder, ..Channel::LOCAL };
        let mut handshake = Handshake::dial(&port.identity, channel, os::random()?, &address)
            .map_err(|refusal| {
                report!("not connecting to {address:?}: {refusal}");
                io::Error::from_raw_os_error(libc::EACCES)
            })?;
        self.poller.add(&socket, Watched::Link(id).token(), Interest::Read)?;
        let parameters = if vouched.is_some() { capabilities } else { [0; PARAMETER_BYTES] };
        let first = handshake.reply(&parameters).expect("a dialler speaks first");
        let socket = link.socket.insert(socket);
        dial.attempt = Attempt { handshake: Some(handshake), holder, obstacle: None };
        if vouched.is_some() {
            return self.prove(id, &first);
        }
        socket.send(&first, None).map(|()| dial.connector.greeted())
    }

    /// Sends the greeting that admits this side, with its ring.
    fn prove(&mut self, id: u32, proof: &Greeting) -> io::Result<()> {
        let link = at(&mut self.links, id);
        let (Some(dial), Some(socket), Some(file)) =
            (self.dials.get_mut(id), &link.socket, &link.file)
        else {
            return Ok(());
        };
        let sent = greeting::send(socket, proof, &link.out, file)?;
        // A well-known name may have to be dialled again, if its holder dies before it answers. And
        // after a hello, the engine has been told to wait.
        let is_early = dial.connector.stage() == Stage::Connecting && sent == Sent::Passed;
        if is_early && dial.connector.address().life().is_some() {
            link.file = None;
        }
        dial.connector.proved();
        Ok(())
    }

    fn on_challenge(&mut self, id: u32, challenge: &Greeting) {
        let (capabilities, socket) = (self.capabilities(), &at(&mut self.links, id).socket);
        let Some(dial) = self.dials.get_mut(id) else { return };
        let (Some(handshake), Some(socket)) = (&mut dial.attempt.handshake, socket) else { return };
        let is_same_user = || socket.credentials().is_ok_and(|peer| peer.same_user);
        let proof = match handshake.receive(challenge, is_same_user) {
            Ok(Next::Reply(_)) => handshake.reply(&capabilities).ok_or(Loss::Nonsense),
            Ok(_) => Err(Loss::Nonsense),
            Err(refusal) => Err(refusal.into()),
        };
        match proof.map(|proof| self.prove(id, &proof)) {
            Ok(Ok(())) => {}
            Ok(Err(error)) => self.on_greeting_failed(id, error),
            Err(loss) => self.fail_attempt(id, Setback::Fatal(loss), None),
        }
    }

    fn fail_attempt(&mut self, id: u32, setback: Setback, obstacle: Option<io::Error>) {
        let verdict = self.dials.fail(id, setback, os::now());
        let Some(dial) = self.dials.get_mut(id) else { return };
        if let Err(loss) = verdict {
            // The peer may have dialled this side before it went, so look for that first.
            let port = dial.port;
            self.accept_all(port.0);
            return self.hang_up(id, loss);
        }
        (dial.attempt.handshake, dial.attempt.obstacle) = (None, obstacle);
        self.start_timer();
        if let Some(socket) = at(&mut self.links, id).socket.take() {
            self.poller.remove(&socket);
        }
    }

    pub(super) fn retry_welcome_later(&mut self, id: u32) {
        if self.retrying.is_empty() {
            self.next_retry = os::now() + RETRY;
        }
        self.retrying.insert(id);
        self.start_timer();
    }

    /// Reads what has come on the socket of a dial.
    pub(super) fn read_answer(&mut self, id: u32) {
        let link = at(&mut self.links, id);
        let mut first = [0; 24];
        let peeked = link.socket.as_ref().and_then(|socket| socket.glance(&mut first).ok());
        match peeked.and_then(|len| Signal::parse(&first[..len])) {
            // A peer that has joined crossed attempts sends no welcome: its greeting is waiting.
            Some(Signal::Wake | Signal::Share(..) | Signal::Unshare(_)) => {
                link.drain(false);
                if let Some(port) = self.dials.get(id).map(|dial| dial.port) {
                    self.accept_all(port.0);
                }
            }
            _ => self.read_welcome(id),
        }
    }

    /// Reads the answer to this side's greeting, if it has come.
    fn read_welcome(&mut self, id: u32) {
        let link = at(&mut self.links, id);
        let (Some(socket), Some(Dial { connector, attempt, .. }), State::Live) =
            (&link.socket, self.dials.get_mut(id), link.state)
        else {
            return;
        };
        let loss = match (greeting::hear(socket, &mut self.room), &mut attempt.handshake) {
            // The kernel reports a reset ahead of the refusal, and the socket stays readable.
            (Err(error), _)
                if is_passing(&error) || error.kind() == io::ErrorKind::ConnectionReset =>
            {
                return;
            }
            // The peer may have sent messages already, so a shortage is waited out.
            (Err(error), _) => match loss_of_greeting(&error) {
                loss @ (Loss::NoDescriptors | Loss::NoMemory)
                    if self.refusals.may_wait(format_args!("{:?}", connector.address()), loss) =>
                {
                    self.poller.remove(socket);
                    attempt.obstacle = Some(error);
                    return self.retry_welcome_later(id);
                }
                loss => loss,
            },
            // A listener may drop a caller that has proved nothing yet. The next attempt finds a death.
            (Ok(Heard::Other(_, 0)), _) if connector.stage() == Stage::Greeted => {
                return self.fail_attempt(id, Setback::Busy, None);
            }
            (Ok(Heard::Other(_, 0)), _) => {
                return self.fail_attempt(id, Setback::Dropped(Loss::HungUp), None);
            }
            (Ok(Heard::Opening(challenge)), _) => return self.on_challenge(id, &challenge),
            (Ok(Heard::Other(bytes, len)), _) => match Signal::parse(&bytes[..len]) {
                Some(Signal::Refused(loss)) => loss,
                _ => Loss::Nonsense,
            },
            (Ok(Heard::Greeting(welcome, inbound)), Some(handshake)) => {
                match (handshake.receive(&welcome, || false), socket.credentials()) {
                    (Ok(Next::Open(admitted)), Ok(peer)) => {
                        link.file = None;
                        self.refusals.admitted();
                        self.attach(id, *inbound, peer.copy_target(), &admitted.parameters);
                        return self.opened(id, admitted.life.into());
                    }
                    (Err(refusal), _) => refusal.into(),
                    _ => Loss::Nonsense,
                }
            }
            _ => Loss::Nonsense,
        };
        self.fail_attempt(id, Setback::Fatal(loss), None);
    }

    /// A dialled link has both halves.
    pub(super) fn opened(&mut self, id: u32, address: Address) {
        self.dials.remove(id);
        self.retrying.remove(id);
        self.announce(Event::Opened { link: LinkId(id), address, traits: TRAITS });
    }

    /// Tries again whatever greetings are due, and returns when the next one is.
    pub(super) fn retry(&mut self, now: u64) -> Option<u64> {
        if self.next_due()? <= now {
            while let Some(id) = self.dials.pop_due(now) {
                if at(&mut self.links, id).state == State::Live {
                    self.try_dial(id);
                }
            }
            if self.next_retry <= now {
                self.next_retry = now + RETRY;
                Vec::from(&*self.retrying).into_iter().for_each(|id| self.retry_welcome(id));
            }
            let _ = self.room.descriptors.fill();
        }
        self.next_due()
    }

    fn next_due(&self) -> Option<u64> {
        let welcomes = (!self.retrying.is_empty()).then_some(self.next_retry);
        welcomes.into_iter().chain(self.dials.next_due()).min()
    }

    fn retry_welcome(&mut self, id: u32) {
        self.retrying.remove(id);
        match (self.dials.get(id), &at(&mut self.links, id).socket) {
            (Some(_), Some(socket)) => {
                let _ = self.poller.add(socket, Watched::Link(id).token(), Interest::Read);
                self.read_welcome(id);
            }
            _ => self.send_welcome(id),
        }
    }
}
