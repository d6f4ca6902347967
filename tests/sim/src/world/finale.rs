//! The end of a run: faults stop, all work must finish, and every pool must be whole.

use selvedge_core::{Action, Domain, Flags, Limits, Registration, Rights, Usage};

use super::{World, describe};
use crate::buffers::Buffers;
use crate::model::{Filter, Role, Tally, What};
use crate::net::Network;

impl<'a, N: Network<'a>> World<'a, N> {
    pub(super) fn finish(mut self) -> Tally {
        self.settle();
        for number in self.running.clone() {
            for role in [Role::Gate, Role::Chain, Role::Local, Role::Remote] {
                self.raise(number, role, 1 << 32);
            }
            while !self.processes[number].claims.is_empty() {
                self.take_claim(number);
            }
        }
        self.settle();
        self.check_recall();
        self.model.rested = Some(self.model.stamp());
        let mut sweepers = Vec::new();
        self.settle_with(|world, number| world.sweep(number, &mut sweepers));
        // A liar may leave work waiting for ever. Closing must end it all the same.
        if !self.model.lying {
            self.model.check_rest();
            for op in 0..self.model.ops.len() {
                if self.model.ops[op].ended.is_none() {
                    let receives = matches!(self.model.ops[op].what, What::Receive(_));
                    assert_eq!(self.cancel_op(op), receives, "op {op} hangs");
                }
            }
            self.settle();
            self.running.clone().into_iter().for_each(|number| self.check_idle(number));
            self.check_credit();
            self.remove_all_regions();
            self.model.review();
        }
        self.close_all();
        if self.model.lying {
            self.model.review();
        }
        self.model.tally
    }

    /// Keeps a receive for any message posted on each queue, so that no send has cause to wait.
    fn sweep(&mut self, number: usize, sweepers: &mut Vec<usize>) -> bool {
        sweepers.retain(|&op| self.model.ops[op].ended.is_none());
        let mut posted = false;
        for life in self.processes[number].lives.clone() {
            // A transfer that a liar has stalled keeps its closed endpoint from going.
            if self.model.lying && self.model.lives[life].ended {
                continue;
            }
            for tag in [None, Some((0, u64::MAX))] {
                let covers = |&op: &usize| {
                    let op = &self.model.ops[op];
                    op.life == Some(life) && op.has(Flags::TAGGED) == tag.is_some()
                };
                if sweepers.iter().any(covers) {
                    continue;
                }
                let buffers = Buffers::new(self.arena, &[self.plan.longest]);
                let mut op =
                    self.plain(life, What::Receive(Filter { tag, minimum: None }), buffers);
                op.flags.set(Flags::TAGGED, tag.is_some());
                if self.post(op, Action::Receive) {
                    sweepers.push(self.model.ops.len() - 1);
                    posted = true;
                    continue;
                }
                // The pool is full of receives that wait for nothing, so one has to go.
                posted |= (0..self.model.ops.len()).any(|op| {
                    let found = &self.model.ops[op];
                    (found.process == number && found.ended.is_none() && !sweepers.contains(&op))
                        && matches!(found.what, What::Receive(_))
                        && self.cancel_op(op)
                });
            }
        }
        posted
    }

    /// With its links still open and no work left, an engine holds nothing, and has counted all.
    fn check_idle(&mut self, number: usize) {
        let process = &self.processes[number];
        let mut usage = process.domain.usage();
        trace!("process {number}: {usage:?}");
        let regions = self.model.regions.iter().filter(|it| it.process == number);
        let lists = regions.filter(|it| it.remains.is_none() && it.buffers.spans.len() > 1).count();
        usage.blocks -= lists as u32;
        (usage.peers, usage.connections, usage.credit_lent) = (0, 0, 0);
        assert_eq!(usage, Usage::default(), "process {number} is idle");
        self.model.forget(number, None);
        for (role, (counter, by_hand)) in Role::ALL.into_iter().zip(process.counters) {
            if self.plan.counts_endpoints || !matches!(role, Role::Local | Role::Remote) {
                let counts = process.domain.counts(counter).unwrap();
                self.model.check_counter(number, role, counts, by_hand);
            }
        }
    }

    /// At rest, no peer goes without envelopes while another has more than its share unspent.
    fn check_recall(&self) {
        for domain in self.running.iter().map(|&number| &self.processes[number].domain) {
            if domain.is_flooded() && domain.starved_peers().next().is_some() && !self.model.lying {
                let share = domain.limits().share_unexpected;
                for (.., peer, _, [envelopes, ..]) in domain.link_credit() {
                    assert!(envelopes <= share, "{peer:?} strands {envelopes} envelopes");
                }
            }
        }
    }

    /// With no frame on its way, each end of a link may spend just what the other has left it.
    fn check_credit(&self) {
        let mut ends = Vec::new();
        for process in self.running.iter().map(|&number| &self.processes[number]) {
            for (endpoint, peer, credit, unspent) in process.domain.link_credit() {
                let life = process.lives.iter().find(|&&life| self.endpoints[life] == endpoint);
                let here = self.model.lives[*life.expect("a link has an endpoint")].place;
                let there = describe(&process.domain, peer).expect("a link has a peer").place;
                ends.push((here, there, credit, unspent));
            }
        }
        // Two places may have several links, so each end needs a mirror image of its own.
        while let Some(end @ (here, there, credit, unspent)) = ends.pop() {
            let other = ends.iter().position(|&it| it == (there, here, unspent, credit));
            let Some(other) = other else { panic!("credit is not whole: {end:?} among {ends:?}") };
            ends.swap_remove(other);
        }
    }

    /// Leases end in the progress between the two tries.
    fn remove_all_regions(&mut self) {
        for _ in 0..2 {
            (0..self.regions.len()).for_each(|region| self.remove_region(region));
            self.settle();
        }
    }

    fn close_all(&mut self) {
        for life in 0..self.endpoints.len() {
            if !self.model.lives[life].ended {
                self.close(life, true);
            }
        }
        self.settle();
        self.remove_all_regions();
        for number in self.running.clone() {
            let process = &mut self.processes[number];
            assert_eq!(process.lives, [], "endpoints never finish closing");
            process.domain.close_receive_queue(process.shared).unwrap();
            self.read(number);
            self.poll(number, 64);
            self.model.forget(number, None);
            let process = &mut self.processes[number];
            process.domain.close_address_table(process.table).unwrap();
            for queue in process.queues {
                process.domain.close_completion_queue(queue).unwrap();
            }
            for (counter, _) in process.counters {
                process.domain.close_counter(counter).unwrap();
            }
            assert_eq!(process.domain.usage(), Usage::default(), "process {number} is closed");
            refill(&mut process.domain);
        }
    }
}

/// `Usage` does not count objects, so only opening them all again shows that none has leaked.
fn refill(domain: &mut Domain<'_>) {
    let Limits { objects, counters, regions, .. } = *domain.limits();
    let mut check = |pool: &str, limit: u32, open: fn(&mut Domain<'_>) -> bool| {
        let opened = (0..=limit).take_while(|_| open(domain)).count();
        assert_eq!(opened, limit as usize, "the pool of {pool} is not whole");
    };
    check("regions", regions, |it| it.register(&[], &Registration::new(Rights::READ)).is_ok());
    check("counters", counters, |it| it.open_counter().is_ok());
    check("endpoints", objects, |it| it.open_endpoint().is_ok());
    check("completion queues", 2 * objects, |it| it.open_completion_queue().is_ok());
    check("receive queues", objects, |it| it.open_receive_queue().is_ok());
    check("address tables", objects, |it| it.open_address_table().is_ok());
}
