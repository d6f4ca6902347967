//! Reads and writes that the owner's adapter serves, with no help from its process.
//!
//! The two sides make the queue pairs for them by a question and an answer on the link's socket.

use selvedge_core::transport::{CopyJob, Direction, Event, LinkId, Reached};
use selvedge_core::{Loss, Span};
use selvedge_linux::os;

use super::copies::GRACE;
use super::reach::{BOUNCE_BUFFERS, BOUNCE_BYTES, Local, Outward, REACH_DEPTH};
use super::verbs::Verbs;
use crate::ibv::abi::*;
use crate::ibv::{Access, Contact, Error, QueuePair};
use crate::srq::Piece;

/// What starts a message on the socket. The most reads at once follow, or zero to refuse, and then a
/// contact.
pub(super) const QUESTION: u8 = b'Q';
pub(super) const ANSWER: u8 = b'A';
pub(super) const MESSAGE_BYTES: usize = 2 + Contact::BYTES;

impl Verbs {
    pub(super) fn start_access(&mut self, link: LinkId, job: &CopyJob) -> Reached {
        let number = self.connections.open_in_clear(link);
        let Some(number) = number.filter(|&it| !self.connections[it].reach.is_refused) else {
            return Reached::NotNow;
        };
        if self.connections[number].reach.outward.is_none()
            && let Err(error) = self.ask_for_pair(number)
        {
            log::warn!("accesses go in frames, since they can have no queue pair: {error}");
            self.connections[number].reach.is_refused = true;
        }
        let Some(outward) = &mut self.connections[number].reach.outward else {
            return Reached::NotNow;
        };
        let (local, is_read) = (job.local, job.direction == Direction::Pull);
        let is_short = local.len() <= BOUNCE_BYTES;
        // A read that is made again must not find what a later write has stored.
        let must_wait = !is_read && outward.under_way.back().is_some_and(|&(_, is_read)| is_read);
        if !outward.is_connected
            || must_wait
            || outward.under_way.len() == REACH_DEPTH as usize
            || (is_short && outward.buffers.is_empty())
        {
            return Reached::NoRoom;
        }
        let (span, lkey, held) = match outward.buffers.pop_if(|_| is_short) {
            Some(buffer) => {
                // An adapter checks no key for an empty access.
                let span = buffer.span().take(local.len().max(1));
                span.copy_from(if is_read { Span::EMPTY } else { local });
                let to = if is_read { local } else { Span::EMPTY };
                (span, buffer.local_key(), Local::Bounced(buffer, to))
            }
            None => {
                let access = if is_read { Access::LocalWrite } else { Access::LocalRead };
                let Some(made) = self.registrar.local(local, access) else {
                    return Reached::NotNow;
                };
                (local, made.local_key, Local::Registered(made))
            }
        };
        let piece = Piece { addr: span.as_ptr() as u64, length: span.len() as u32, lkey };
        let mut request = ibv_send_wr {
            wr_id: u64::from(number) << 32,
            sg_list: &piece,
            num_sge: 1,
            opcode: if is_read { IBV_WR_RDMA_READ } else { IBV_WR_RDMA_WRITE },
            send_flags: IBV_SEND_SIGNALED,
            remote_addr: job.remote.address,
            rkey: job.remote.key as u32,
            ..Default::default()
        };
        outward.under_way.push_back((held, is_read));
        self.asleep = false;
        // SAFETY: the memory is held until the request completes or the queue pair is gone, and
        // connection numbers leave an id's top bit clear.
        if unsafe { outward.pair.post(&mut request) }.is_err() {
            self.give_up_accesses(number);
        }
        Reached::Started
    }

    fn new_pair(&mut self, depth: u32) -> Result<QueuePair, Error> {
        self.completions.reserve(self.completions_needed(0) + depth as usize)?;
        QueuePair::new(self.inbox.queue(), &self.completions, depth)
    }

    fn ask_for_pair(&mut self, number: u32) -> Result<(), Error> {
        let pair = self.new_pair(REACH_DEPTH)?;
        let (buffers, contact) =
            (self.device.buffers(BOUNCE_BUFFERS, BOUNCE_BYTES)?, pair.contact());
        let under_way = std::collections::VecDeque::with_capacity(REACH_DEPTH as usize);
        self.connections[number].reach.outward =
            Some(Outward { pair, is_connected: false, under_way, buffers, stopping: None });
        self.tell(number, QUESTION, self.device.most_reads(), contact);
        Ok(())
    }

    fn tell(&mut self, number: u32, kind: u8, reads: u8, contact: Contact) {
        let message = [&[kind, reads][..], &contact.to_bytes()].concat();
        let socket = self.connections[number].socket.as_ref();
        if socket.is_some_and(|it| it.send(&message).ok() != Some(message.len())) {
            self.stop(number, Loss::HungUp);
        }
    }

    /// Takes a whole message from the socket.
    pub(super) fn on_message(&mut self, number: u32, message: &[u8]) {
        let (connection, patience) = (&mut self.connections[number], self.timeouts.peer);
        let (Some(contact), None) = (Contact::from_bytes(&message[2..]), &connection.keys) else {
            return self.stop(number, Loss::Nonsense);
        };
        let reads = message[1].min(self.device.most_reads());
        if message[0] == QUESTION {
            let (own, is_open) = (connection.pair.contact(), connection.takes_accesses());
            connection.reach.inward = None;
            let pair = is_open.then(|| self.new_pair(1).ok()).flatten().and_then(|mut pair| {
                pair.connect_for_reads(&contact, patience, reads).ok().map(|()| pair)
            });
            let (reads, contact) = pair.as_ref().map_or((0, own), |pair| (reads, pair.contact()));
            self.connections[number].reach.inward = pair;
            return self.tell(number, ANSWER, reads, contact);
        }
        let reach = &mut connection.reach;
        if let Some(outward) = reach.outward.as_mut().filter(|it| !it.is_connected) {
            outward.is_connected = true;
            if reads == 0 || outward.pair.connect_for_reads(&contact, patience, reads).is_err() {
                (reach.outward, reach.is_refused) = (None, true);
            }
            self.report(number, Event::Writable);
        }
    }

    /// Takes a completion if it is an access's, and says whether it was.
    #[inline]
    pub(super) fn on_access_ended(&mut self, number: u32, pair: u32, is_ok: bool) -> bool {
        let outward = self.connections.get_mut(number).and_then(|it| it.reach.outward.as_mut());
        let Some(outward) = outward.filter(|it| it.pair.number() == pair) else { return false };
        if !is_ok {
            self.give_up_accesses(number);
            return true;
        }
        if let Some((Local::Bounced(buffer, to), _)) = outward.under_way.pop_front() {
            to.copy_from(buffer.span());
            outward.buffers.push(buffer);
        }
        outward.stopping = outward.stopping.filter(|it| it.0 > 1).map(|(left, by)| (left - 1, by));
        match self.events.back_mut() {
            Some((Event::Reached { count, .. }, of)) if *of == number => *count += 1,
            _ => self.report(number, |link| Event::Reached { link, count: 1 }),
        }
        true
    }

    /// Destroys the queue pair, so that the engine has every buffer back.
    pub(super) fn give_up_accesses(&mut self, number: u32) {
        if self.connections[number].reach.outward.take().is_some() {
            self.report(number, Event::Unreached);
        }
    }

    pub(super) fn stop_accesses(&mut self, link: LinkId) {
        let Some(number) = self.connections.open(link) else { return };
        let Some(outward) = &mut self.connections[number].reach.outward else { return };
        if !outward.under_way.is_empty() {
            let by = outward.stopping.map_or(os::now() + GRACE.as_nanos() as u64, |it| it.1);
            outward.stopping = Some((outward.under_way.len(), by));
            self.wake_at(by);
        }
    }
}
