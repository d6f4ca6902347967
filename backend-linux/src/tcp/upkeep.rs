//! Opening links, watching over them, and ending them.

use std::io;

use selvedge_core::link::handshake::{Admitted, PARAMETER_BYTES};
use selvedge_core::transport::{Event, LinkId, PortId};
use selvedge_core::{Address, Loss};

use super::history::History;
use super::link::{Ends, Link, State};
use super::{TRAITS, Tcp};
use crate::net::{Outcome, Socket, liveness};
use crate::os;

/// How often closing links are asked whether everything has been acknowledged.
const LINGER_PERIOD: u64 = 2_000_000;
/// How many times within the peer timeout unconfirmed links are checked.
const AUDITS: u64 = 8;
/// How long after a burst its buffers are given back.
const TRIM_DELAY: u64 = 1_000_000_000;

impl Tcp {
    pub(super) fn dial(&mut self, id: LinkId, port: PortId, address: &Address) -> Result<(), Loss> {
        let candidates = match address.life() {
            Some(life) => &self.links.between(port, life.id),
            None => &*self.closing,
        };
        for &earlier in candidates {
            if let Some(link) = self.links.get(LinkId(earlier))
                && matches!(link.state, State::Closing { .. })
                && link.ends.may_be(port, address)
            {
                link.successors.push(id);
                self.deferred.insert(id.0, (port, *address));
                return Ok(());
            }
        }
        self.admission.dial(id, port, address, self.history.parameters(port, address))
    }

    pub(super) fn next_admitted(&mut self) -> Option<Event> {
        loop {
            match self.admission.next_outcome()? {
                Outcome::Failed(link, loss) => return Some(Event::Lost(link, loss)),
                Outcome::Open { link, port, socket, peer } => {
                    let ends = Ends::new(port, &peer.life, peer.connection);
                    return Some(match self.add(link, socket, ends) {
                        Ok(()) => Event::Opened { link, address: peer.life.into(), traits: TRAITS },
                        Err(error) => Event::Lost(link, os::loss_of(&error)),
                    });
                }
                Outcome::Knock { port, peer } if self.retire_links(port, &peer) => {
                    self.admission.put_off()
                }
                Outcome::Knock { port, peer } => {
                    self.knocking = Some(Ends::new(port, &peer.life, peer.connection));
                    return Some(Event::Incoming {
                        port,
                        address: peer.life.into(),
                        traits: TRAITS,
                    });
                }
            }
        }
    }

    /// Severs the links that `peer` says it has given up. True if any is still to be read.
    fn retire_links(&mut self, port: PortId, peer: &Admitted) -> bool {
        if peer.parameters == [0; PARAMETER_BYTES] {
            return false;
        }
        let is_dead = |link: &mut Link| History::names(&peer.parameters, link.ends.connection);
        let dead = self.links.between(port, peer.life.id).into_iter().map(LinkId);
        let dead: Vec<_> = dead.filter(|&id| self.links.get(id).is_some_and(is_dead)).collect();
        dead.iter().for_each(|&id| self.sever(id, Loss::HungUp));
        !dead.is_empty()
    }

    pub(super) fn answer_knock(&mut self, link: Option<LinkId>) {
        let Some(ends) = self.knocking.take() else { return };
        let Some(id) = link else { return self.admission.refuse(Loss::TooManyPeers) };
        let added = match self.admission.welcome(&[0; PARAMETER_BYTES]) {
            Some(socket) => self.add(id, socket, ends).map_err(|error| os::loss_of(&error)),
            None => Err(Loss::HungUp),
        };
        if let Err(loss) = added {
            self.events.push_back(Event::Lost(id, loss));
        }
    }

    /// Makes every allocation that the link's traffic will need.
    fn add(&mut self, id: LinkId, socket: Socket, ends: Ends) -> io::Result<()> {
        let count = self.links.count + 1;
        self.pools.reserve_for(count)?;
        self.ready.reserve(count - self.ready.len());
        self.dirty.reserve(count - self.dirty.len());
        self.events.reserve(2 * count);
        let mut link = Link::new(socket, ends);
        link.watch(&self.poller, id)?;
        self.links.insert(id, link);
        Ok(())
    }

    /// Closing ends when the peer's host has every byte. A reset after that discards nothing,
    /// and a peer that is busy does not hold this side up.
    pub(super) fn start_closing(&mut self, id: LinkId) {
        let is_dialling = self.links.get(id).is_none();
        if is_dialling && (self.deferred.remove(&id.0).is_some() || self.admission.cancel(id)) {
            return self.events.push_back(Event::Lost(id, Loss::Removed));
        }
        let Some(link) = self.links.get(id) else { return };
        let now = os::now();
        link.state =
            State::Closing { until: now.saturating_add(self.timeouts.linger.as_nanos() as u64) };
        link.has_refused = false;
        self.closing.insert(id.0);
        self.linger_at = Some(now);
        self.write(id, |link, pools| {
            link.writer.flush(&link.socket, pools).map(|()| link.finish_closing())
        });
    }

    /// Breaks a link, which is reported lost once what has arrived is read.
    #[cold]
    pub(super) fn sever(&mut self, id: LinkId, loss: Loss) {
        if let Some(link) = self.links.get(id) {
            link.sever(&mut self.pools, loss);
            self.mark_ready(id);
        }
    }

    /// Drops a link, and reports `loss` unless an earlier cause is known.
    #[cold]
    pub(super) fn end(&mut self, id: LinkId, loss: Loss) {
        let Some(mut link) = self.links.remove(id) else { return };
        link.reader.discard(&mut self.pools);
        link.writer.discard(&mut self.pools);
        self.poller.remove(&link.socket);
        self.heat.forget(id);
        self.reading.take_if(|reading| *reading == id);
        if link.is_ready {
            self.ready.retain(|&other| other != id);
        }
        if link.is_dirty {
            self.dirty.retain(|&other| other != id);
        }
        self.closing.remove(id.0);
        self.history.record(link.ends);
        let loss = match link.state {
            State::Open => loss,
            State::Broken(first) => first,
            State::Closing { .. } => Loss::Removed,
        };
        self.events.push_back(Event::Lost(id, loss));
        for id in link.successors {
            if let Some((port, address)) = self.deferred.remove(&id.0)
                && let Err(loss) = self.dial(id, port, &address)
            {
                self.events.push_back(Event::Lost(id, loss));
            }
        }
    }

    pub(super) fn run_timers(&mut self, now: u64) -> Option<u64> {
        let is_due = |timer: &mut Option<u64>| timer.take_if(|at| *at <= now).is_some();
        if is_due(&mut self.linger_at) {
            self.end_lingering(now);
            self.linger_at = (!self.closing.is_empty()).then_some(now + LINGER_PERIOD);
        }
        if is_due(&mut self.audit_at) {
            self.audit();
        }
        if self.needs_audit && self.audit_at.is_none() {
            self.audit_at = Some(now + self.timeouts.peer.as_nanos() as u64 / AUDITS);
        }
        if is_due(&mut self.trim_at) {
            self.pools.small.trim();
        } else if self.trim_at.is_none() && self.pools.small.has_surplus() {
            self.trim_at = Some(now + TRIM_DELAY);
        }
        [self.linger_at, self.audit_at, self.trim_at].into_iter().flatten().min()
    }

    fn end_lingering(&mut self, now: u64) {
        for index in (0..self.closing.len()).rev() {
            let id = LinkId(self.closing[index]);
            let Some(link) = self.links.get(id) else { continue };
            // The end of the stream may go unacknowledged.
            let is_delivered = link.writer.is_empty() && link.socket.unacknowledged() <= 1;
            let is_late = matches!(link.state, State::Closing { until } if until <= now);
            if is_late && !is_delivered {
                let peer = link.ends.peer;
                self.admission.refusals.undelivered(format_args!("endpoint {peer:016x}"));
            }
            if is_late || is_delivered {
                self.end(id, Loss::Removed);
            }
        }
    }

    /// Finds the hosts that ignore output. Keep-alive finds those of idle links.
    fn audit(&mut self) {
        let (mut silent, mut needs_audit) = (Vec::new(), false);
        for (id, link) in self.links.iter().filter(|(_, link)| link.is_unconfirmed) {
            link.is_unconfirmed =
                link.is_dirty || !link.writer.is_empty() || link.socket.unacknowledged() > 0;
            needs_audit |= link.is_unconfirmed;
            if link.is_unconfirmed && liveness::is_silent(&link.socket, self.timeouts.peer) {
                // A reset in place of an orderly close, so that the kernel stops trying too.
                link.socket.reset_on_close();
                silent.push(id);
            }
        }
        self.needs_audit = needs_audit;
        silent.into_iter().for_each(|id| self.sever(id, Loss::Silent));
    }
}
