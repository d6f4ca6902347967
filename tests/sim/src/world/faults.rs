//! Peers that are removed, endpoints that close, processes that die and links that break.

use super::World;
use crate::net::{Network, PLACES};

impl<'a, N: Network<'a>> World<'a, N> {
    pub(super) fn remove_peer(&mut self, number: usize) {
        let Some(peer) = self.choose_peer(number) else { return };
        trace!("process {number} removes {peer:?}");
        self.model.trouble([self.model.hosts[number], peer.place / PLACES]);
        let process = &mut self.processes[number];
        process.domain.remove_peer(&mut process.link, peer.id).unwrap();
    }

    pub(super) fn close(&mut self, life: usize, report: bool) {
        trace!("life {life} closes, reporting: {report}");
        let record = &mut self.model.lives[life];
        (record.ended, record.quiet) = (true, !report);
        let process = &mut self.processes[record.process];
        process.domain.close_endpoint(&mut process.link, self.endpoints[life], report).unwrap();
    }

    /// Kills a process and starts another in its place.
    pub(super) fn kill(&mut self, number: usize) {
        trace!("process {number} dies");
        self.network.kill(&mut self.processes[number].link);
        self.model.dead[number] = true;
        for &life in &self.processes[number].lives {
            self.model.lives[life].ended = true;
        }
        self.model.forget(number, None);
        let host = self.model.hosts[number];
        self.running[host] = self.spawn(host);
    }

    pub(super) fn cut(&mut self, process: usize) {
        let hosts = [self.model.hosts[process], self.dice.below(self.plan.hosts)];
        trace!("hosts {hosts:?} are cut apart");
        self.model.trouble(hosts);
        self.network.cut(hosts);
    }
}
