//! Shared memory as the engine and the host library see it.

use std::io;
use std::io::ErrorKind::{NotADirectory, NotFound, PermissionDenied, ReadOnlyFilesystem};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use selvedge_core::address::Form;
use selvedge_core::link::handshake::Identity;
use selvedge_core::transport::{
    Carry, Connect, CopyJob, CopyStart, Direction, Event, Frame, Header, Invitation, Leased,
    LinkId, LinkTraits, Loan, Outgoing, PortId, Reach, Reached, Touch,
};
use selvedge_core::{Address, Loss, Rights, Span};

use super::half::Outbound;
use super::loans::LOOK_EVERY;
use super::names::{self, Listener};
use super::{Port, Shm, Watched, at};
use crate::backend::NOT_ACCEPTED;
use crate::id_set::IdSet;
use crate::net::BadSetting;
use crate::os::{Interest, Poller, process};
use crate::{Backend, Protection};

impl Shm {
    /// Starts a link to the incarnation `holder`, which has the well-known port `address`.
    pub fn connect_to_holder(
        &mut self,
        link: LinkId,
        port: PortId,
        address: &Address,
        holder: u64,
    ) -> Result<(), Loss> {
        self.dial(link.0, port, address, holder).map(drop)
    }

    #[inline(never)]
    fn find_event(&mut self) -> Option<Event> {
        if self.events.is_empty() && self.paused_until.is_none() {
            let incoming = self.next_arrival();
            if incoming.is_some() {
                return incoming;
            }
        }
        if let Some(event) = self.events.pop_front() {
            if let Event::Opened { link, .. } = event {
                at(&mut self.links, link.0).announced = true;
                self.warm(link.0);
            }
            return Some(event);
        }
        let (links, copier) = (&mut self.links, self.copier);
        if let Some((id, ())) =
            self.blocked.search(|id| at(links, id).may_have_room().then_some(()))
        {
            let link = at(links, id);
            (link.needs_ring, link.needs_lane) = (false, false);
            return Some(Event::Writable(LinkId(id)));
        }
        if let Some((id, ())) = self.revoking.search(|id| at(links, id).is_quiet().then_some(())) {
            return Some(Event::Writable(LinkId(id)));
        }
        if let Some((id, ok)) = self.copying.search(|id| at(links, id).advance_copy(copier)) {
            return Some(Event::Copied { link: LinkId(id), ok });
        }
        if let Some((id, loss)) = self.ending.search(|id| at(links, id).has_ended()) {
            return Some(self.free(id, loss));
        }
        let lists = [&mut self.blocked, &mut self.revoking, &mut self.copying, &mut self.ending];
        self.eventful = lists.iter().any(|list| !list.is_empty());
        lists.into_iter().for_each(IdSet::rewind);
        None
    }
}

// SAFETY: as for `Reach`.
unsafe impl Connect for Shm {
    fn connect(
        &mut self,
        link: LinkId,
        port: PortId,
        address: &Address,
    ) -> Result<Option<LinkTraits>, Loss> {
        self.dial(link.0, port, address, 0)
    }

    fn accept(&mut self, link: Option<LinkId>) {
        self.decide(link.map(|link| link.0));
    }

    fn close(&mut self, link: LinkId) {
        self.drop_link(link.0, Loss::Removed);
    }

    #[inline(always)]
    fn next_event(&mut self) -> Option<Event> {
        if self.eventful { self.find_event() } else { None }
    }

    #[inline(always)]
    fn may_have_events(&self) -> bool {
        self.eventful
    }
}

// SAFETY: spans are kept only in a link's copy job, which ends before `Copied` or `Lost`; a loan
// is written to only while `Lost` is held back; and only destinations are written.
unsafe impl Carry for Shm {
    #[inline(always)]
    fn send(&mut self, link: LinkId, frame: &Outgoing<'_>) -> bool {
        self.write(link.0, frame)
    }

    fn send_segment(&mut self, link: LinkId, header: Header, body: Span) -> usize {
        self.write_segment(link.0, header, body)
    }

    #[inline(always)]
    fn next_frame(&mut self) -> Option<Frame<'_>> {
        self.read()
    }

    #[inline(always)]
    fn release(&mut self, link: LinkId) {
        self.release_frame(link.0);
    }

    #[inline(always)]
    fn offer_run(&mut self, link: LinkId, most: u32, take: impl FnMut(Frame<'_>) -> bool) -> u32 {
        self.read_run(link, most, take)
    }
}

// SAFETY: spans are kept only in a link's copy job, which ends before `Copied` or `Lost`; a loan
// is touched only until `revoke` or `Lost` says otherwise; and only destinations are written.
unsafe impl Reach for Shm {
    fn lend(&mut self, link: LinkId, span: Span, peer_will: Direction) -> Option<Loan> {
        self.lend_span(link.0, span, peer_will)
    }

    fn revoke(&mut self, link: LinkId, loan: Loan) -> bool {
        self.revoke_loan(link.0, loan)
    }

    fn stop_copy(&mut self, link: LinkId) {
        self.give_up_copy(link.0);
    }

    fn start_copy(&mut self, link: LinkId, job: &CopyJob) -> CopyStart {
        self.begin_copy(link.0, job)
    }

    fn help(&mut self, link: LinkId, invitation: Invitation, from: Span) {
        self.push_share(link.0, invitation, from);
    }

    fn lease(&mut self, link: LinkId, _: u32, span: Span, rights: Rights) -> Leased {
        self.lease_span(link.0, span, rights)
    }

    fn end_leases(&mut self, _: u32, span: Span) -> bool {
        self.end_leases_of(span)
    }

    #[inline(always)]
    fn touch(&mut self, link: LinkId, place: Loan, len: usize, touch: Touch) -> Option<u64> {
        self.touch_word(link.0, place, len, touch)
    }

    fn reach(&mut self, link: LinkId, job: &CopyJob) -> Reached {
        self.reach_mapping(link.0, job)
    }
}

impl Backend for Shm {
    fn name(&self) -> &'static str {
        "shm"
    }

    fn open_port(&mut self, port: PortId, identity: &mut Identity) -> io::Result<()> {
        let folder = self.settings.folder.as_deref();
        let blame_folder = |error: io::Error| match (folder, error.kind()) {
            (Some(folder), NotFound | NotADirectory | PermissionDenied | ReadOnlyFilesystem) => {
                io::Error::other(BadSetting(format!(
                    "SELVEDGE_SHM_FOLDER={}: {error}",
                    folder.display()
                )))
            }
            _ => error,
        };
        let host = names::host_hash(folder).map_err(blame_folder)?;
        // Under a limit that allows no link, peers must learn now to use another transport.
        Outbound::create()?;
        self.room.descriptors.fill()?;
        self.room.fill_address_space()?;
        let addresses = [Some(identity.life.into()), identity.well_known].into_iter().flatten();
        let names = addresses.filter_map(|address| names::socket_name(folder, &address));
        let listeners =
            names.map(Listener::open).collect::<io::Result<Vec<_>>>().map_err(blame_folder)?;
        for listener in &listeners {
            self.poller.add(&listener.socket, Watched::Port(port.0).token(), Interest::Read)?;
        }
        identity.life.host = host;
        self.barriers = process::has_barriers();
        if self.ports.len() <= port.0 as usize {
            self.ports.resize_with(port.0 as usize + 1, || None);
        }
        self.ports[port.0 as usize] = Some(Port { identity: *identity, listeners });
        Ok(())
    }

    fn publish(&mut self, port: PortId, identity: &Identity) {
        if let Some(Some(port)) = self.ports.get_mut(port.0 as usize) {
            port.identity = *identity;
        }
    }

    fn close_port(&mut self, port: PortId) {
        for listener in self
            .ports
            .get_mut(port.0 as usize)
            .and_then(Option::take)
            .iter()
            .flat_map(|port| &port.listeners)
        {
            self.poller.remove(&listener.socket);
        }
        self.forget_visitors(port);
    }

    fn reaches(&self, port: PortId, address: &Address) -> Result<(), &'static str> {
        let own = self
            .ports
            .get(port.0 as usize)
            .and_then(Option::as_ref)
            .ok_or("it is not enabled here")?;
        match address.form() {
            Form::Exact(life) if life.host == 0 => Err("the peer has not enabled it"),
            Form::Exact(life) if life.host != own.identity.life.host => {
                Err("the peer is on another host or in another network namespace")
            }
            Form::Exact(_) | Form::Name(_) => Ok(()),
            _ => Err("the port is held by no endpoint that shares memory with this one"),
        }
    }

    fn why_waiting(&self, link: LinkId) -> String {
        self.dials.get(link.0).map_or(NOT_ACCEPTED.into(), |dial| dial.attempt.why_waiting())
    }

    fn protection(&self, _: LinkId) -> Protection {
        Protection::Local
    }

    fn descriptor(&self) -> BorrowedFd<'_> {
        self.poller.as_fd()
    }

    fn join(&mut self, set: &Arc<Poller>, token: u64) -> io::Result<()> {
        self.poller.mirror_in(set, token);
        Ok(())
    }

    fn service(&mut self, now: u64, readable: bool) -> Option<u64> {
        if self.paused_until.is_some_and(|time| time <= now) {
            self.resume();
        }
        for ready in readable.then(|| self.poller.ready()).into_iter().flatten() {
            match Watched::from_token(ready.token) {
                Watched::Link(id) => self.read_signals(id),
                Watched::Port(port) => self.accept_all(port),
                Watched::Stranger(number) => self.hear_stranger(number, true),
            }
        }
        if readable {
            let _ = self.room.descriptors.fill();
        }
        self.sweep(now);
        self.watch_borrowers(now);
        let waits = !(self.ending.is_empty() && self.revoking.is_empty());
        let look = waits.then_some(now + LOOK_EVERY);
        let due = [self.retry(now), self.paused_until, look, self.tidy_due()];
        self.has_new_timer = false;
        due.into_iter().flatten().min()
    }

    fn is_hot(&self) -> bool {
        self.eventful || !self.hot.is_empty()
    }

    fn prepare_sleep(&mut self) -> bool {
        self.arm()
    }
}
