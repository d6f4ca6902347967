//! Processes with real engines, and the steps that a run takes with them.

mod accesses;
mod faults;
mod finale;
mod messages;
mod posting;

use bumpalo::Bump;
use selvedge_core::{
    Address, AddressTableId, Awaited, Binding, Claim, Completion, CompletionQueueId, CounterId,
    Domain, EndpointId, Events, PeerId, ReceiveQueueId, RegionId,
};

use crate::buffers::storage;
use crate::dice::Dice;
use crate::model::{Life, Model, Peer, Role, Tally};
use crate::net::{Network, PLACES, life_at, name_of, place_of, socket_of};
use crate::plan::{Plan, Step};

/// More rounds than any run needs to come to rest.
const ROUNDS: usize = 20_000;

struct Process<'a, T> {
    domain: Domain<'a>,
    link: T,
    table: AddressTableId,
    /// For sends, for receives, and for work that names its own.
    queues: [CompletionQueueId; 3],
    shared: ReceiveQueueId,
    /// By `Role`, with what was added to each by hand.
    counters: [(CounterId, u64); 6],
    /// The lives whose endpoints are not yet gone.
    lives: Vec<usize>,
    /// Each with the life that peeked, and the send.
    claims: Vec<(Claim, usize, usize)>,
    /// Sources of messages, which the program may answer without adding them.
    heard: Vec<PeerId>,
}

pub struct World<'a, N: Network<'a>> {
    arena: &'a Bump,
    plan: &'a Plan,
    network: N,
    dice: Dice,
    model: Model<'a>,
    processes: Vec<Process<'a, N::Link>>,
    /// The process of each host.
    running: Vec<usize>,
    /// By life.
    endpoints: Vec<EndpointId>,
    /// By the model's numbers.
    regions: Vec<RegionId>,
}

impl<'a, N: Network<'a>> World<'a, N> {
    pub fn new(arena: &'a Bump, plan: &'a Plan, network: N, dice: Dice) -> Self {
        let mut model = Model::default();
        (model.shared_receives, model.lying) = (plan.shared_receives, plan.lying());
        model.troubled = [[plan.crowded; 4]; 4];
        let (processes, running, endpoints, regions) = Default::default();
        Self { arena, plan, network, dice, model, processes, running, endpoints, regions }
    }

    pub fn run(mut self) -> Tally {
        self.running = (0..self.plan.hosts).map(|host| self.spawn(host)).collect();
        let total = self.plan.weights.iter().map(|&(_, weight)| weight).sum();
        for _ in 0..self.plan.steps {
            let mut point = self.dice.below(total);
            let chosen = self.plan.weights.iter().find(|&&(_, weight)| {
                point = point.wrapping_sub(weight);
                point > total
            });
            self.step(chosen.map_or(Step::Poll, |&(step, _)| step));
            self.network.drift();
        }
        self.finish()
    }

    fn step(&mut self, step: Step) {
        let process = self.dice.pick(&self.running);
        let lives = self.processes[process].lives.iter().copied();
        let life = self.dice.any(lives.filter(|&life| !self.model.lives[life].ended));
        match (step, life) {
            (Step::Settle, _) => {
                self.settle();
                self.network.set_calm(false);
            }
            (Step::Send, Some(life)) => self.send(life),
            (Step::Receive, Some(life)) => self.receive(life, false),
            (Step::MultiReceive, Some(life)) => self.receive(life, true),
            (Step::Peek, Some(life)) => self.peek(life),
            (Step::TakeClaim, _) => self.take_claim(process),
            (Step::Access, Some(life)) => self.access(life),
            (Step::Count, Some(life)) => self.count(life),
            (Step::OpenGate, _) => self.raise(process, Role::Gate, 2),
            (Step::Cancel, _) => self.cancel(process),
            (Step::Tick, _) => self.tick(process),
            (Step::RemoveRegion, _) => self.remove_a_region(process),
            (Step::RemovePeer, _) => self.remove_peer(process),
            (Step::Close, Some(life)) => {
                let report = self.dice.chance(70);
                self.close(life, report);
            }
            (Step::Kill, _) => self.kill(process),
            (Step::Cut, _) => self.cut(process),
            (Step::Stall, _) => self.network.stall(),
            _ => {
                let budget = self.dice.pick(&[1, 2, 4, 64]);
                self.poll(process, budget);
                if self.dice.chance(70) {
                    self.read(process);
                    self.reopen(process);
                }
            }
        }
    }

    fn spawn(&mut self, host: usize) -> usize {
        let limits = &self.plan.limits;
        let storage = storage(self.arena, limits.storage_bytes());
        let mut domain = Domain::new(storage, limits, self.dice.secret()).unwrap();
        self.processes.push(Process {
            link: self.network.attach(self.arena, host, limits),
            table: domain.open_address_table().unwrap(),
            queues: [(); 3].map(|()| domain.open_completion_queue().unwrap()),
            shared: domain.open_receive_queue().unwrap(),
            counters: Role::ALL.map(|_| (domain.open_counter().unwrap(), 0)),
            lives: Vec::new(),
            claims: Vec::new(),
            heard: Vec::new(),
            domain,
        });
        self.model.hosts.push(host);
        self.model.dead.push(false);
        self.reopen(self.processes.len() - 1);
        self.processes.len() - 1
    }

    /// Opens an endpoint at each of a process's places that has none.
    fn reopen(&mut self, number: usize) {
        let first = self.model.hosts[number] * PLACES;
        for place in first..first + self.plan.endpoints {
            let process = &mut self.processes[number];
            if process.lives.iter().any(|&life| self.model.lives[life].place == place) {
                continue;
            }
            let endpoint = process.domain.open_endpoint().unwrap();
            let remote = Events::REMOTE_READ | Events::REMOTE_WRITE;
            let counter = |role: Role, events| {
                let binding = Binding::Counter(process.counters[role as usize].0, events);
                self.plan.counts_endpoints.then_some(binding)
            };
            let bindings = [
                Some(Binding::Peers(process.table)),
                Some(Binding::SendCompletions(process.queues[0])),
                Some(Binding::ReceiveCompletions(process.queues[1])),
                self.plan.shared_receives.then_some(Binding::Receives(process.shared)),
                counter(Role::Local, !remote),
                counter(Role::Remote, remote),
            ];
            for binding in bindings.into_iter().flatten() {
                process.domain.bind(endpoint, binding).unwrap();
            }
            process.domain.enable(endpoint).unwrap();
            let life = self.endpoints.len();
            trace!("process {number} opens life {life} at place {place}");
            self.network.listen(&mut process.link, endpoint.port(), life_of(place, life));
            process.lives.push(life);
            self.endpoints.push(endpoint);
            self.model.lives.push(Life { place, process: number, ended: false, quiet: false });
        }
    }

    /// Some entry of a process's table: a sender to answer, a well-known address, or one life.
    fn choose_peer(&mut self, number: usize) -> Option<Peer> {
        let process = &mut self.processes[number];
        if self.dice.chance(20)
            && let Some(&id) = self.dice.any(process.heard.iter())
        {
            return describe(&process.domain, id);
        }
        let own = self.model.hosts[number];
        let mut host = self.dice.below(self.plan.hosts);
        if host == own && self.dice.chance(85) {
            host = (host + 1) % self.plan.hosts;
        }
        let place = host * PLACES + self.dice.below(self.plan.endpoints);
        let address: Address = if self.dice.chance(self.plan.well_known) {
            self.model.aliases.push((number, place));
            let named = !self.plan.datagrams && self.dice.chance(30);
            if named { name_of(place) } else { socket_of(place).into() }
        } else {
            let mut lives =
                (0..self.endpoints.len()).filter(|&it| self.model.lives[it].place == place);
            let life = if self.dice.chance(90) { lives.next_back() } else { self.dice.any(lives) };
            life_of(place, life?).into()
        };
        let added = process.domain.add_peer(process.table, &address);
        assert!(added.is_ok() || self.plan.crowded, "{added:?}");
        describe(&process.domain, added.ok()?)
    }

    /// Makes progress once, and says whether that did or left anything.
    fn poll(&mut self, number: usize, budget: u32) -> bool {
        let process = &mut self.processes[number];
        trace!("  process {number} polls");
        self.network.tick(&mut process.link);
        let (mut taken, queue) = (Vec::new(), self.dice.pick(&process.queues));
        let progress = match self.dice.chance(self.plan.in_person)
            && !process.domain.has_completions(queue)
        {
            true => process.domain.drain(&mut process.link, budget, queue, |it| taken.push(*it)),
            false => process.domain.progress(&mut process.link, budget),
        };
        self.network.tick(&mut process.link);
        assert!(progress.more || !process.domain.has_work(), "work is left, and nobody is told");
        taken.iter().for_each(|completion| self.complete(number, completion));
        progress.worked
    }

    /// Reads everything that a process has to tell.
    fn read(&mut self, number: usize) {
        self.read_queues(number);
        self.read_news(number);
    }

    fn read_queues(&mut self, number: usize) {
        for queue in self.processes[number].queues {
            let (domain, mut all) = (&mut self.processes[number].domain, Vec::new());
            if !domain.has_completions(queue) {
                continue;
            }
            match self.dice.below(4) {
                0 => _ = domain.drain_completions(queue, |it| all.push(*it)),
                most => _ = domain.take_successes(queue, most - 1, |_, it| all.push(*it)),
            }
            all.extend(std::iter::from_fn(|| domain.next_completion(queue)));
            all.iter().for_each(|completion| self.complete(number, completion));
        }
    }

    fn read_news(&mut self, number: usize) {
        let process = &mut self.processes[number];
        while let Some(id) = process.domain.next_retired() {
            self.model.retire(number, id);
        }
        while let Some(lost) = process.domain.next_loss() {
            trace!("    process {number}: {lost:?}");
            self.model.lose(number, peer_at(lost.peer, &lost.address), lost.error);
        }
        process.lives.retain(|&life| {
            let endpoint = self.endpoints[life];
            let gone = process.domain.is_gone(endpoint);
            if gone {
                trace!("    life {life} is gone");
                self.model.forget(number, Some(life));
                let life = life_of(self.model.lives[life].place, life);
                self.network.unlisten(&mut process.link, endpoint.port(), life);
            }
            !gone
        });
    }

    fn complete(&mut self, number: usize, completion: &Completion) {
        trace!("    process {number}: {completion:?}");
        let process = &mut self.processes[number];
        let source = describe(&process.domain, completion.peer);
        if source.is_some() && !process.heard.contains(&completion.peer) {
            process.heard.push(completion.peer);
        }
        let counts = |role: Role| process.domain.counts(process.counters[role as usize].0).unwrap();
        self.model.complete(number, completion, source, counts);
        let op = self.model.ops.get(completion.context as usize);
        if let Some(op) = op.filter(|op| op.ended.is_some() && op.id == completion.op) {
            assert!(!self.network.reaches(op.buffers.spans), "a buffer came back while in use");
        }
    }

    /// Stops the faults, and runs until nothing more can happen.
    fn settle(&mut self) {
        self.settle_with(|_, _| false);
    }

    /// As `settle`. After each poll, `program` may post work, and says whether it did.
    fn settle_with(&mut self, mut program: impl FnMut(&mut Self, usize) -> bool) {
        trace!("settling");
        self.network.set_calm(true);
        for round in 0..ROUNDS {
            // The first round may only flush what was posted.
            let mut worked = round == 0;
            for host in 0..self.plan.hosts {
                let number = self.running[host];
                worked |= self.poll(number, 64);
                let lives = self.processes[number].lives.len();
                self.read(number);
                worked |= program(self, number) || lives != self.processes[number].lives.len();
                worked |= self.processes[number].domain.has_work();
            }
            // A liar can keep a conversation going for ever.
            if !self.network.advance(worked) || (self.model.lying && round > ROUNDS / 20) {
                return self.check_triggers();
            }
        }
        panic!("the engines never come to rest");
    }

    /// A trigger that was missed must show now, since the counter's next change would start it.
    fn check_triggers(&self) {
        for pending in self.running.iter().flat_map(|&it| self.processes[it].domain.pending()) {
            if let Awaited::Counter { threshold, count, .. } = pending.waits_for {
                assert!(count < threshold, "a trigger has not fired: {pending:?}");
            }
        }
    }
}

fn life_of(place: usize, life: usize) -> selvedge_core::address::Life {
    life_at(place, life as u64 + 1)
}

fn peer_at(id: PeerId, address: &Address) -> Peer {
    Peer { id, place: place_of(address), life: address.life().map(|life| life.id as usize - 1) }
}

fn describe(domain: &Domain<'_>, id: PeerId) -> Option<Peer> {
    Some(peer_at(id, &domain.peer_address(id).ok()?))
}
