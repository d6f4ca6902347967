//! How a connection goes through its stages.
//!
//! A link is announced only once a packet has crossed the fabric, so that the caller can still
//! fall back to another transport. A queue pair is destroyed only once every receive that it took
//! has come out of the completion queue, so that no frame is lost and no buffer leaks.

use std::io::ErrorKind;
use std::time::Duration;

use selvedge_core::link::handshake::{Admitted, PARAMETER_BYTES, Parameters};
use selvedge_core::link::seal::Keys;
use selvedge_core::transport::{Event, LinkId, PortId};
use selvedge_core::{Address, Loss};
use selvedge_linux::net::{Outcome, Socket};
use selvedge_linux::os::{self, Interest};
use selvedge_linux::report;

use super::connection::{Connection, Stage};
use super::outbox::SEND_DEPTH;
use super::probe::{NO_PATH, TOO_NARROW};
use super::reaching::{ANSWER, MESSAGE_BYTES, QUESTION};
use super::verbs::Verbs;
use super::window::Window;
use crate::ibv::{Contact, Error, QueuePair};

/// What each side writes to the socket: "my queue pair is connected".
const READY: u8 = b'R';
/// Where the pad's key is in the handshake's parameters, after the number, window and contact.
const PAD_KEY: usize = 5 + Contact::BYTES;
/// How long a stopped queue pair may take over each step of draining.
const DRAIN_LIMIT: Duration = Duration::from_secs(1);
/// Soft-RoCE has no last-WQE event. It lets go in a task that stopping has scheduled already.
const SOFTWARE_DRAIN: Duration = Duration::from_millis(2);

impl Verbs {
    pub(super) fn dial(
        &mut self,
        link: LinkId,
        port: PortId,
        address: &Address,
    ) -> Result<(), Loss> {
        let number = self.add_connection(port, *address)?;
        match self.admission.dial(link, port, address, self.parameters(number)) {
            Ok(()) => {
                self.connections.bind(number, link);
                Ok(())
            }
            Err(loss) => {
                self.finish(number, loss);
                Err(loss)
            }
        }
    }

    /// Acts on the handshakes that have ended.
    pub(super) fn admit(&mut self) {
        while let Some(outcome) = self.admission.next_outcome() {
            match outcome {
                Outcome::Knock { port, peer } => self.answer_knock(port, &peer),
                Outcome::Open { link, socket, peer, .. } => {
                    let Some(number) = self.connections.of_link(link) else { continue };
                    match self.join(number, &peer) {
                        Ok(()) => self.greet(number, socket),
                        Err(loss) => self.finish(number, loss),
                    }
                }
                Outcome::Referred(link, holder) => {
                    if let Some(number) = self.connections.of_link(link) {
                        self.remove(number, |link| Event::Referred { link, holder });
                    }
                }
                Outcome::Failed(link, loss) => {
                    if let Some(number) = self.connections.of_link(link) {
                        self.finish(number, loss);
                    }
                }
            }
        }
    }

    fn answer_knock(&mut self, port: PortId, peer: &Admitted) {
        let number = match self.add_connection(port, peer.life.into()) {
            Ok(number) => number,
            Err(loss) => return self.admission.refuse(loss),
        };
        if let Err(loss) = self.join(number, peer) {
            self.admission.refuse(loss);
            return self.finish(number, loss);
        }
        match self.admission.welcome(&self.parameters(number)) {
            Some(socket) => self.greet(number, socket),
            None => self.finish(number, Loss::HungUp),
        }
    }

    /// Makes a queue pair, and room for all that it can cause.
    fn add_connection(&mut self, port: PortId, address: Address) -> Result<u32, Loss> {
        if self.broken {
            return Err(Loss::Failed);
        }
        if self.device.is_down() {
            return Err(Loss::NoRoute);
        }
        self.asleep = false;
        let count = self.connections.len() + 1;
        self.completions.reserve(self.completions_needed(1)).map_err(|error| {
            self.report_shortage(&address, count, &error);
            Loss::TooManyPeers
        })?;
        self.events.reserve(4 * count);
        let reserved = self.outbox.reserve(&self.device, count);
        let pair = reserved
            .and_then(|()| QueuePair::new(self.inbox.queue(), &self.completions, SEND_DEPTH))
            .map_err(|error| {
                self.report_shortage(&address, count, &error);
                if matches!(error, Error::LockedMemory { .. }) {
                    Loss::NoMemory
                } else {
                    Loss::Failed
                }
            })?;
        let window = Window::new(self.inbox.depth());
        Ok(self.connections.insert(Connection::new(pair, port, address, window)))
    }

    fn report_shortage(&mut self, peer: &Address, count: usize, error: &Error) {
        if !std::mem::replace(&mut self.has_reported_shortage, true) {
            report!(
                "{} has no room for link {count}, so {peer:?} and later peers get the next \
                 transport, if there is one: {error}",
                self.device.name()
            );
        }
    }

    fn parameters(&self, number: u32) -> Parameters {
        let mut parameters = [0; PARAMETER_BYTES];
        parameters[..4].copy_from_slice(&number.to_le_bytes());
        let Connection { pair, window, .. } = &self.connections[number];
        parameters[4] = window.size;
        parameters[5..][..Contact::BYTES].copy_from_slice(&pair.contact().to_bytes());
        parameters[PAD_KEY..][..4].copy_from_slice(&self.pad.registration.remote_key.to_le_bytes());
        parameters
    }

    fn join(&mut self, number: u32, peer: &Admitted) -> Result<(), Loss> {
        let [a, b, c, 0, size @ 1..=u8::MAX, contact @ ..] = peer.parameters else {
            return Err(Loss::Nonsense);
        };
        let connection = &mut self.connections[number];
        connection.window.open(u32::from_le_bytes([a, b, c, 0]), size);
        connection.address = peer.life.into();
        connection.keys = (!peer.is_trusted).then(|| Box::new(Keys::new(&peer.secrets)));
        let contact = Contact::from_bytes(&contact).ok_or(Loss::Nonsense)?;
        let (port, now) = (*connection.pair.port(), os::now());
        connection.path = contact.path(&port);
        connection.pad_key =
            u32::from_le_bytes(std::array::from_fn(|at| peer.parameters[PAD_KEY + at]));
        if self.bad_paths.has(&port, &connection.path, now) {
            return Err(Loss::NoRoute);
        }
        connection.pair.connect_with_patience(&contact, self.timeouts.peer).map_err(|error| {
            if self.bad_paths.add(&port, connection.path, now) {
                report!(
                    "there is no RDMA path from {} to {:?}, so links to its port get the next \
                     transport, if there is one: {error}",
                    self.device,
                    connection.address
                );
            }
            Loss::NoRoute
        })
    }

    fn greet(&mut self, number: u32, socket: Socket) {
        let watched = self.poller.add(&socket, number.into(), Interest::Read);
        let greeted = watched.and_then(|()| socket.send(&[READY]));
        self.connections[number].socket = Some(socket);
        self.enter(number, Stage::Greeting, None);
        if let Err(error) = greeted {
            self.stop(number, os::loss_of(&error));
        }
    }

    pub(super) fn read_socket(&mut self, number: u32) {
        let Some(Connection { socket: Some(socket), stage, reach, .. }) =
            self.connections.get_mut(number)
        else {
            return;
        };
        let mut bytes = [0; MESSAGE_BYTES];
        let is_within = !reach.message.is_empty();
        let bytes = &mut bytes[..if is_within { MESSAGE_BYTES - reach.message.len() } else { 1 }];
        match socket.receive(bytes).map(|len| &bytes[..len]) {
            Ok(part @ [first, ..]) if is_within || matches!(*first, QUESTION | ANSWER) => {
                reach.message.extend(part);
                if reach.message.len() == MESSAGE_BYTES {
                    let message = std::mem::take(&mut reach.message);
                    self.on_message(number, &message);
                }
            }
            Ok([READY]) if *stage == Stage::Greeting => self.start_probe(number),
            Ok(&[verdict @ (NO_PATH | TOO_NARROW)]) => self.give_up_path(number, verdict),
            // The peer's first frame overtook it.
            Ok([READY]) => {}
            Ok([]) => self.stop(number, Loss::HungUp),
            Ok(_) => self.stop(number, Loss::Nonsense),
            Err(error)
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
            Err(error) => self.stop(number, os::loss_of(&error)),
        }
    }

    /// The fabric joins the two sides: the probe has come back, or a frame has come.
    pub(super) fn announce(&mut self, number: u32) {
        self.enter(number, Stage::Open, None);
        let (traits, connection) = (self.traits(number), &mut self.connections[number]);
        let Connection { port, address, link, .. } = *connection;
        connection.announced = true;
        self.bad_paths.forget(&connection.path);
        let event = match link {
            Some(link) => Event::Opened { link, address, traits },
            None => Event::Incoming { port, address, traits },
        };
        self.events.push_back((event, number));
        self.announcements += 1;
    }

    /// Everything that the connection has posted has completed.
    pub(super) fn on_idle(&mut self, number: u32) {
        match self.connections[number].stage {
            Stage::Probing(_) => self.announce(number),
            Stage::Closing => self.stop(number, Loss::Removed),
            Stage::Draining(loss) => self.finish(number, loss),
            _ => {}
        }
    }

    /// Ends a connection once the frames that it has taken have left.
    pub(super) fn wind_down(&mut self, number: u32) {
        if self.connections[number].stage != Stage::Open {
            return self.stop(number, Loss::Removed);
        }
        let Connection { reach, copies, .. } = &mut self.connections[number];
        // The engine has the buffers of accesses back only with the link.
        let was_reaching = reach.outward.take().is_some_and(|it| !it.under_way.is_empty());
        reach.inward = None;
        let linger = copies.linger(self.timeouts.linger, was_reaching);
        self.enter(number, Stage::Closing, Some(linger));
        self.post_marker(number);
    }

    /// Ends a connection now. Frames that have arrived are still offered.
    pub(super) fn stop(&mut self, number: u32, loss: Loss) {
        let connection = &mut self.connections[number];
        match connection.stage {
            Stage::Stopping(_) | Stage::Draining(_) => return,
            Stage::Dialling => {
                connection.link.map(|link| self.admission.cancel(link));
                return self.finish(number, loss);
            }
            _ => {}
        }
        (connection.reach.outward, connection.reach.inward) = (None, None);
        if let Err(error) = connection.pair.stop() {
            log::warn!("cannot stop the queue pair to {:?}: {error}", connection.address);
        }
        if let Some(socket) = connection.socket.take() {
            self.poller.remove(&socket);
        }
        let drained = connection.pair.saw_last_receive();
        let limit = if self.device.is_software() { SOFTWARE_DRAIN } else { DRAIN_LIMIT };
        self.enter(number, Stage::Stopping(loss), Some(limit));
        if drained {
            self.drain(number, loss);
        }
    }

    fn drain(&mut self, number: u32, loss: Loss) {
        self.enter(number, Stage::Draining(loss), Some(DRAIN_LIMIT));
        self.post_marker(number);
    }

    fn finish(&mut self, number: u32, loss: Loss) {
        self.remove(number, |link| Event::Lost(link, loss));
    }

    /// Destroys the queue pair, and only then lets go of the memory that it could reach.
    fn remove(&mut self, number: u32, event: impl FnOnce(LinkId) -> Event) {
        self.report(number, event);
        if let Some(Connection { pair, mut sends, .. }) = self.connections.remove(number) {
            drop(pair);
            self.outbox.forget(number, &mut sends);
        }
    }

    /// Acts on the device's asynchronous events.
    pub(super) fn heed_device(&mut self) {
        self.device.take_events();
        if self.device.is_broken() {
            return self.break_down();
        }
        let port = self.device.port();
        for number in self.connections.numbers() {
            let Some(connection) = self.connections.get(number) else { continue };
            match connection.stage {
                Stage::Stopping(loss) if connection.pair.saw_last_receive() => {
                    self.drain(number, loss)
                }
                Stage::Stopping(_) | Stage::Draining(_) => {}
                Stage::Probing(_) if connection.pair.has_failed() => self.fail_probe(number),
                _ if connection.pair.has_failed() => {
                    self.report_failure(number, &"the device stopped its queue pair");
                    self.stop(number, Loss::Failed);
                }
                _ if connection.pair.port().is_lost_in(&port) => self.stop(number, Loss::Failed),
                _ => {}
            }
        }
    }

    /// Gives the cause of a link's failure, which its `Loss` has no room for.
    pub(super) fn report_failure(&self, number: u32, cause: &dyn std::fmt::Display) {
        report!(
            "the RDMA link to {:?} has failed ({cause}): check both ports with `ibv_devinfo`, and \
             `dmesg` on both hosts",
            self.connections[number].address
        );
    }

    /// What all links share has failed.
    pub(super) fn break_down(&mut self) {
        self.broken = true;
        self.poller.remove(self.device.descriptor());
        self.stop_all(Loss::Failed, |_| true);
    }

    pub(super) fn stop_all(&mut self, loss: Loss, which: impl Fn(&Connection) -> bool) {
        for number in self.connections.numbers() {
            if self.connections.get(number).is_some_and(&which) {
                self.stop(number, loss);
            }
        }
    }

    pub(super) fn run_timers(&mut self, now: u64) {
        self.alarm = None;
        // A process that was suspended must first read what has completed meanwhile.
        let settled =
            self.arrival.is_none() && self.announcements == 0 && self.completions.is_empty();
        for number in self.connections.numbers() {
            match self.connections.get(number).and_then(|it| it.reach.outward.as_ref()?.stopping) {
                Some((_, by)) if now < by => self.wake_at(by),
                Some(_) => self.give_up_accesses(number),
                None => {}
            }
            let Some(&Connection { stage, deadline: Some(deadline), .. }) =
                self.connections.get(number)
            else {
                continue;
            };
            match stage {
                _ if now < deadline => self.wake_at(deadline),
                Stage::Closing => self.stop(number, Loss::Removed),
                Stage::Stopping(loss) => self.drain(number, loss),
                _ if !settled => self.wake_at(now),
                Stage::Draining(loss) => self.finish(number, loss),
                Stage::Probing(nudges) => self.nudge(number, nudges + 1),
                // A loan's grace has passed, so the engine should ask for it again.
                Stage::Open => {
                    self.enter(number, stage, None);
                    self.report(number, Event::Writable);
                }
                Stage::Dialling | Stage::Greeting => {}
            }
        }
    }

    pub(super) fn enter(&mut self, number: u32, stage: Stage, limit: Option<Duration>) {
        let nanos = |limit: Duration| limit.as_nanos().try_into().unwrap_or(u64::MAX);
        let deadline = limit.map(|limit| os::now().saturating_add(nanos(limit)));
        let connection = &mut self.connections[number];
        (connection.stage, connection.deadline) = (stage, deadline);
        if let Some(deadline) = deadline {
            self.wake_at(deadline);
        }
    }

    pub(super) fn wake_at(&mut self, time: u64) {
        self.alarm_is_news = true;
        self.alarm = Some(self.alarm.map_or(time, |alarm| alarm.min(time)));
    }
}
