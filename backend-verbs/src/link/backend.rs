//! The host library's side of the transport: listening, timers and sleep.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use selvedge_core::link::handshake::Identity;
use selvedge_core::transport::{LinkId, PortId};
use selvedge_core::{Address, Loss};
use selvedge_linux::os::{Interest, Poller};
use selvedge_linux::{Backend, Protection};

use super::verbs::{ADMISSION, COMPLETIONS, DEVICE, UNMAPPED, Verbs};

impl Verbs {
    fn has_work(&self) -> bool {
        !self.events.is_empty()
            || self.alarm_is_news
            || self.admission.is_hot()
            || self.outbox.is_holding()
            || self.arrival.is_some()
    }
}

impl Backend for Verbs {
    fn name(&self) -> &'static str {
        "verbs"
    }

    fn open_port(&mut self, port: PortId, identity: &mut Identity) -> io::Result<()> {
        self.admission.open_port(port, identity)
    }

    fn publish(&mut self, port: PortId, identity: &Identity) {
        self.admission.publish(port, identity);
    }

    fn close_port(&mut self, port: PortId) {
        self.admission.close_port(port);
        self.stop_all(Loss::Removed, |connection| {
            connection.port == port && connection.link.is_none()
        });
    }

    fn reaches(&self, port: PortId, address: &Address) -> Result<(), &'static str> {
        if self.broken {
            return Err("the RDMA device has failed");
        }
        if self.device.is_down() {
            return Err("the RDMA port is down");
        }
        self.admission.reaches(port, address)
    }

    fn set_linger(&mut self, linger: std::time::Duration) {
        self.timeouts.linger = linger;
    }

    fn protection(&self, link: LinkId) -> Protection {
        Protection::of_network(
            self.connections.open(link).map(|it| self.connections[it].keys.is_some()),
        )
    }

    fn descriptor(&self) -> BorrowedFd<'_> {
        self.poller.as_fd()
    }

    fn join(&mut self, set: &Arc<Poller>, token: u64) -> io::Result<()> {
        self.poller.mirror_in(set, token);
        self.admission.mirror_in(set, token);
        set.add(self.completions.descriptor(), token, Interest::Read)?;
        set.add(&*self.registrar.cache.bell, token, Interest::Read)?;
        set.add(self.device.descriptor(), token, Interest::Read)
    }

    fn service(&mut self, now: u64, readable: bool) -> Option<u64> {
        let mut knocked = false;
        self.asleep &= !readable;
        for ready in readable.then(|| self.poller.ready()).into_iter().flatten() {
            match ready.token {
                ADMISSION => knocked = true,
                COMPLETIONS => self.completions.take_wakeup(),
                DEVICE => self.heed_device(),
                UNMAPPED => self.registrar.cache.sweep(),
                number => self.read_socket(number as u32),
            }
        }
        if self.alarm.is_some_and(|alarm| alarm <= now) {
            self.run_timers(now);
        }
        self.alarm_is_news = false;
        self.admission.service(now, knocked).into_iter().chain(self.alarm).min()
    }

    fn is_hot(&self) -> bool {
        (!self.asleep && self.connections.len() > 0) || self.has_work()
    }

    fn prepare_sleep(&mut self) -> bool {
        self.asleep =
            !self.has_work() && (self.connections.len() == 0 || self.completions.prepare_sleep());
        self.asleep
    }
}
