//! A link from its opening to its end: attaching the peer's half, signals, and hanging up.

use std::sync::atomic::Ordering;

use selvedge_core::Loss;
use selvedge_core::link::handshake::Parameters;
use selvedge_core::transport::{Event, LinkId};

use super::greeting::Capabilities;
use super::half::{CAN, CANNOT, Inbound, Word};
use super::link::{Link, State};
use super::signals::Signal;
use super::{Shm, at, restart};
use crate::os::process;
use crate::report;

impl Shm {
    pub(super) fn capabilities(&self) -> Parameters {
        let beacon_at =
            if self.settings.cross_memory { (&raw const *self.beacon).addr() } else { 0 };
        Capabilities { beacon_at: beacon_at as u64, beacon: *self.beacon, barriers: self.barriers }
            .emit()
    }

    /// Gives a link the peer's half, and finds out what the two processes can do for each other.
    pub(super) fn attach(
        &mut self,
        id: u32,
        inbound: Inbound,
        pid: Option<i32>,
        peer: &Parameters,
    ) {
        let peer = Capabilities::parse(peer);
        let link = at(&mut self.links, id);
        link.inbound = Some(inbound);
        link.barriers = self.barriers && peer.barriers;
        if link.barriers {
            link.out.ring.allow_relaxing();
        }
        // Reading the peer's random word proves both the right and the process.
        if let Some(pid) = pid.filter(|_| self.settings.cross_memory && peer.beacon_at != 0) {
            match process::read_word(pid, peer.beacon_at) {
                Ok(word) => link.pid = (word == peer.beacon).then_some(pid),
                Err(error) => {
                    log::info!("no cross-memory attach to process {pid}, using segments: {error}")
                }
            }
        }
        link.is_same_user = pid.is_some();
        link.sees_peer = pid.is_some_and(|pid| pid != 0);
        let restarts = link.sees_peer && restart::is_available();
        link.out.word(Word::Restarts).store(if restarts { CAN } else { CANNOT }, Ordering::Release);
        link.out.word(Word::Attaches).store(link.pid.is_some().into(), Ordering::Release);
        if link
            .inbound
            .as_ref()
            .is_some_and(|it| it.word(Word::Named).swap(0, Ordering::AcqRel) != 0)
        {
            link.wake_peer();
        }
    }

    /// Lets an open link take frames, if the peer has its file by now.
    pub(super) fn hand_over(&mut self, id: u32) {
        let link = at(&mut self.links, id);
        if link.file.is_some()
            && (self.dials.get(id).is_none() && link.welcome.is_none())
            && link.out.word(Word::Named).load(Ordering::Acquire) == 0
        {
            link.file = None;
            self.announce(Event::Writable(LinkId(id)));
        }
    }

    /// Reads whatever has come on a link's sockets.
    pub(super) fn read_signals(&mut self, id: u32) {
        let Some(Some(link)) = self.links.get_mut(id as usize) else { return };
        // A wake-up that a sleeper relies on may be among them.
        self.armed = false;
        if self.dials.get(id).is_some() {
            return self.read_answer(id);
        }
        let spare_ended = !link.drain(true);
        if let Some(spare) = link.spare.take_if(|_| spare_ended) {
            self.poller.remove(&spare);
        }
        // The peer may have closed its attempt rather than joined it to this side's.
        if !link.drain(false) || (spare_ended && link.peer_word(Word::Closed) != 0) {
            self.hang_up(id, Loss::HungUp);
        }
        self.hand_over(id);
        self.warm(id);
    }

    /// The peer's socket has closed, or could not be reached.
    pub(super) fn hang_up(&mut self, id: u32, mut loss: Loss) {
        let link = at(&mut self.links, id);
        if loss == Loss::HungUp && link.inbound.is_some() {
            link.drain(false);
            link.drain(true);
            loss = link.parting.unwrap_or(loss);
        }
        for socket in [link.socket.take(), link.spare.take()].into_iter().flatten() {
            // The peer may have opened its side, and would take a hang-up for this process's death.
            if let Loss::NoDescriptors | Loss::NoMemory = loss {
                let _ = Signal::Refused(loss.for_peer()).send(&socket, None);
            }
            self.poller.remove(&socket);
        }
        if link.state == State::Live {
            // Its ring will never be taken now, and the descriptor may be needed.
            (link.state, link.file) = (State::HungUp(loss), None);
            self.warm(id);
            self.end(id);
        }
    }

    /// Lets go of a link from this side.
    pub(super) fn abort(&mut self, id: u32, loss: Loss) {
        let link = at(&mut self.links, id);
        if !matches!(link.state, State::Closed(_)) {
            link.state = State::Closed(loss);
            link.out.word(Word::Closed).store(1, Ordering::Release);
            link.lender.revoke_all(&link.out);
            self.end(id);
        }
    }

    /// Whether a link's revoked loans are back. If not, an event says when they are.
    pub(super) fn is_revoked(&mut self, id: u32) -> bool {
        let is_quiet = at(&mut self.links, id).is_quiet();
        if !is_quiet {
            self.revoking.insert(id);
            self.stir();
        }
        is_quiet
    }

    /// Looks at the peers that have yet to let go of revoked loans.
    pub(super) fn watch_borrowers(&mut self, now: u64) {
        for &id in self.revoking.iter().chain(self.ending.iter()) {
            let Link { lender, out, .. } = at(&mut self.links, id);
            // One that cannot be seen now is looked at again.
            let _ = self.room.descriptors.spend(|| lender.look(out, now));
        }
        if !(self.revoking.is_empty() && self.ending.is_empty()) {
            let _ = self.room.descriptors.fill();
        }
    }

    fn end(&mut self, id: u32) {
        at(&mut self.links, id).out.ring.forget_room();
        self.ending.insert(id);
        self.retrying.remove(id);
        self.stir();
    }

    /// Frees a link that has ended, and returns the event that says so.
    pub(super) fn free(&mut self, id: u32, loss: Loss) -> Event {
        self.hang_up(id, loss);
        self.lists().into_iter().for_each(|list| list.remove(id));
        let dial = self.dials.remove(id);
        let link = at(&mut self.links, id);
        if let (Some(dial), State::HungUp(_), 1..) = (dial, link.state, link.out.ring.position()) {
            report!(
                "{:?} never admitted this process, so messages whose sends have completed may \
                 be lost: {loss}",
                dial.connector.address()
            );
        }
        self.lanes -= usize::from(link.out.has_lane());
        self.links[id as usize] = None;
        let _ = self.room.fill_address_space();
        Event::Lost(LinkId(id), loss)
    }
}
