//! What all kinds of work share: buffers, options, posting, cancelling and counters.

use selvedge_core::{
    Action, Awaited, Change, EndpointId, Error, Flags, Limit, Object, OpId, PeerId, Started,
    Trigger, Work,
};

use super::World;
use crate::buffers::{BLANK, Buffers};
use crate::model::{Op, Peer, Role, Wait, What};
use crate::net::Network;

impl<'a, N: Network<'a>> World<'a, N> {
    /// A length, often next to one at which the engine changes its ways.
    pub(super) fn length(&mut self) -> usize {
        let len = match self.dice.below(4) {
            0 => self.dice.below(40),
            1 => self.dice.pick(&[1, 16, 64, 256, 1024, 1080, 1280, 4096]) + self.dice.below(3) - 1,
            _ => self.dice.below(self.plan.longest),
        };
        len % (self.plan.longest + 1)
    }

    /// Splits `len` into one or more parts, in whole units.
    pub(super) fn split(&mut self, len: usize, unit: usize) -> Vec<usize> {
        let parts =
            if self.dice.chance(self.plan.lists) { self.dice.pick(&[0, 2, 3, 8]) } else { 1 };
        self.split_into(parts, len, unit)
    }

    /// The same where a list may be long.
    pub(super) fn split_finely(&mut self, len: usize) -> Vec<usize> {
        if !(self.dice.chance(self.plan.lists) && self.dice.chance(self.plan.long_lists)) {
            return self.split(len, 1);
        }
        let mut cuts =
            Vec::from_iter((0..self.dice.pick(&[8, 31, 70])).map(|_| self.dice.below(len + 1)));
        cuts.extend([0, len]);
        cuts.sort();
        cuts.windows(2).map(|it| it[1] - it[0]).collect()
    }

    fn split_into(&mut self, parts: usize, len: usize, unit: usize) -> Vec<usize> {
        let mut left = len / unit;
        let mut lens: Vec<usize> = (1..parts)
            .map(|_| {
                let part = self.dice.below(left + 1);
                left -= part;
                part * unit
            })
            .collect();
        lens.extend((parts > 0 || len > 0).then_some(left * unit));
        lens
    }

    pub(super) fn buffers(&mut self, len: usize) -> Buffers<'a> {
        Buffers::new(self.arena, &self.split_finely(len))
    }

    /// An operation with no options.
    pub(super) fn plain(&mut self, life: usize, what: What, buffers: Buffers<'a>) -> Op<'a> {
        let posted = self.model.stamp();
        Op {
            process: self.model.lives[life].process,
            life: Some(life),
            peer: None,
            what,
            flags: Flags::empty(),
            id: OpId::NONE,
            buffers,
            wait: None,
            deadline: None,
            own_queue: false,
            raises_chain: false,
            posted,
            started: Some(posted),
            cancelled: None,
            ended: None,
            reported: false,
            taken: None,
            fetched: Vec::new(),
            data: None,
            effect: None,
            discarded: None,
            pieces: [0; 2],
            announced: 0,
            overtaken: false,
        }
    }

    /// Gives an operation some of the options that any can have.
    pub(super) fn decorate(&mut self, op: &mut Op<'a>, triggered: bool) {
        let (plan, dice) = (self.plan, &mut self.dice);
        op.flags.set(Flags::SILENT, dice.chance(plan.silent));
        let must_hear = op.has(Flags::SILENT) && !matches!(op.what, What::Send(_));
        op.flags.set(Flags::TRACKED, must_hear || dice.chance(30));
        op.flags.set(Flags::UNCOUNTED, dice.chance(plan.options));
        (op.own_queue, op.raises_chain) = (dice.chance(plan.options), dice.chance(plan.options));
        op.deadline = dice.chance(plan.deadlines).then(|| self.model.now + dice.below(4) as u64);
        if triggered {
            let role = dice.pick(&[Role::Gate, Role::Gate, Role::Chain, Role::Local, Role::Remote]);
            let process = &self.processes[op.process];
            let counts = process.domain.counts(process.counters[role as usize].0).unwrap();
            let levels = [counts.successes, counts.successes + counts.errors];
            let threshold = levels[0] + dice.below(5) as u64;
            op.wait = Some(Wait { role, threshold, counts_errors: dice.chance(30), levels });
            op.started = op.started.filter(|_| threshold == levels[0]);
        }
    }

    /// Adds the options of work that goes to a peer, which is sent `inputs` bytes.
    pub(super) fn aim(&mut self, op: &mut Op<'a>, peer: Peer, inputs: Option<usize>) {
        op.peer = Some(peer);
        if self.dice.chance(self.plan.levels) {
            op.flags |= self.dice.pick(&[Flags::ARRIVED, Flags::DELIVERED, Flags::MATCHED]);
        }
        op.flags.set(Flags::FENCE, self.dice.chance(self.plan.fences));
        let fits = inputs.is_some_and(|len| len <= self.plan.limits.inject_bytes as usize);
        op.flags.set(Flags::INJECT, fits && self.dice.chance(self.plan.injects));
    }

    /// Posts an operation, and says whether it was accepted.
    pub(super) fn post(&mut self, mut op: Op<'a>, action: Action<'_>) -> bool {
        let (number, process) = (self.model.ops.len(), &mut self.processes[op.process]);
        let endpoint = op.life.map_or(EndpointId::NONE, |life| self.endpoints[life]);
        let peer = op.peer.map_or(PeerId::ANY, |peer| peer.id);
        let mut work = Work::new(action, endpoint, peer, op.buffers.spans);
        (work.flags, work.context, work.deadline) = (op.flags, number as u64, op.deadline);
        // Fields that do not apply must be ignored.
        (work.tag, work.ignore, work.data) = (0xbad, 0xbad0, number as u64);
        match op.what {
            What::Send(envelope) => work.tag = envelope.tag.unwrap_or(work.tag),
            What::Receive(filter) => {
                (work.tag, work.ignore) = filter.tag.unwrap_or((work.tag, work.ignore));
                work.minimum = filter.minimum.unwrap_or(0);
            }
            What::Add(value) | What::Set(value) => work.data = value,
            _ => {}
        }
        let counter = |role: Role| process.counters[role as usize].0;
        work.completions = op.own_queue.then_some(process.queues[2]);
        work.counter = op.raises_chain.then(|| counter(Role::Chain));
        work.trigger = op.wait.map(|wait| match wait.counts_errors {
            true => Trigger::deferred(counter(wait.role), wait.threshold),
            false => Trigger::at(counter(wait.role), wait.threshold),
        });
        if op.has(Flags::INJECT) || !op.waits_for_gate() {
            op.buffers.write(op.inputs(number));
        }
        let room_at = match &op.what {
            What::Access(access) if access.fetches() => access.inputs.len(),
            _ => op.buffers.total(),
        };
        let mut bytes = op.buffers.read();
        bytes[room_at..].fill(BLANK);
        op.buffers.write(&bytes);
        trace!(
            "op {number}: process {} life {:?} {} {:?} {:?} {:?} deadline {:?} lens {:?}",
            op.process,
            op.life,
            match &op.what {
                What::Access(it) => format!("{:?}", (it.verb, it.region, &it.ranges, it.refusal)),
                what => format!("{what:?}"),
            },
            op.peer,
            op.flags,
            op.wait,
            op.deadline,
            op.buffers.spans.iter().map(|span| span.len()).collect::<Vec<_>>()
        );
        let (mut done, owner) = (None, op.process);
        let posted = match !op.has(Flags::SILENT) && self.dice.chance(self.plan.in_person) {
            true => process.domain.start(&mut process.link, work, |it| done = Some(*it)).map(
                |started| match (started, done) {
                    (Started::Done, Some(completion)) => completion.op,
                    (Started::Pending(id), None) => id,
                    other => panic!("{other:?}"),
                },
            ),
            false => process.domain.post(&mut process.link, work),
        };
        if op.has(Flags::INJECT) {
            let fetched = op.buffers.read().split_off(room_at);
            op.take_back(number, true);
            op.buffers.write(&[&op.buffers.read()[..room_at], &fetched].concat());
        }
        let limits = &self.plan.limits;
        match posted {
            Ok(id) => op.id = id,
            Err(Error::TryAgain(Limit::Sends)) => {
                let is_long = op.buffers.spans.len() > 8
                    || matches!(&op.what, What::Access(it) if it.ranges.len() > 8);
                let needed = process.domain.usage().sends + u32::from(is_long);
                assert!(needed >= limits.sends, "slots were taken");
            }
            Err(Error::TryAgain(Limit::Receives)) => {
                assert_eq!(process.domain.usage().receives, limits.receives, "slots were taken");
            }
            Err(Error::TryAgain(_) | Error::StaleHandle(Object::Claim)) => {}
            Err(error) => panic!("op {number} was refused: {error:?}"),
        }
        match posted {
            Ok(_) => self.model.ops.push(op),
            Err(error) => trace!("    refused: {error:?}"),
        }
        if let Some(completion) = done {
            // The model hears of completions in the order in which they happened.
            self.read_queues(owner);
            self.complete(owner, &completion);
        }
        posted.is_ok()
    }

    pub(super) fn count(&mut self, life: usize) {
        let counters = self.processes[self.model.lives[life].process].counters;
        let (what, action) = match self.dice.chance(50) {
            true => (What::Add(2), Action::CounterAdd(counters[Role::Chain as usize].0)),
            false => {
                let value = self.dice.word() >> 1;
                (What::Set(value), Action::CounterSet(counters[Role::Scratch as usize].0))
            }
        };
        let mut op = self.plain(life, what, Buffers::new(self.arena, &[]));
        let triggered = self.dice.chance(80);
        self.decorate(&mut op, triggered);
        self.post(op, action);
    }

    /// Adds to a counter by hand. Buffers that wait for the gate are filled only now.
    pub(super) fn raise(&mut self, number: usize, role: Role, by: u64) {
        trace!("process {number} raises {role:?} by {by}");
        let (now, process) = (self.model.stamp(), &mut self.processes[number]);
        let (counter, by_hand) = &mut process.counters[role as usize];
        *by_hand += by;
        for (index, op) in self.model.ops.iter_mut().enumerate().filter(|_| role == Role::Gate) {
            let due = op.wait.is_some_and(|wait| wait.threshold <= *by_hand);
            if op.process == number && op.ended.is_none() && op.waits_for_gate() && due {
                op.started = Some(now);
                if !op.has(Flags::INJECT) {
                    op.buffers.write(op.inputs(index));
                }
            }
        }
        process.domain.change_counter(&mut process.link, *counter, Change::Add(by)).unwrap();
    }

    pub(super) fn cancel(&mut self, number: usize) {
        let open = (0..self.model.ops.len()).filter(|&op| {
            self.model.ops[op].process == number && self.model.ops[op].ended.is_none()
        });
        // Little work is under way at any one time, so it is looked for.
        let is_under_way = |&op: &usize| {
            let pending = self.processes[number].domain.pending_op(self.model.ops[op].id);
            use Awaited::{Answer, Copy, Payload, Room};
            pending.is_some_and(|it| matches!(it.waits_for, Answer | Copy | Payload | Room))
        };
        let moving =
            self.dice.any(open.clone().filter(is_under_way)).filter(|_| self.dice.chance(60));
        let Some(op) = moving.or_else(|| self.dice.any(open)) else { return };
        let (id, process) = (self.model.ops[op].id, &mut self.processes[number]);
        match self.dice.below(12) {
            0 => {
                trace!("process {number} cancels the triggers of its gate");
                let now = self.model.stamp();
                let own = self.model.ops.iter_mut().filter(|op| op.process == number);
                for op in own.filter(|op| op.waits_for_gate()) {
                    op.cancelled.get_or_insert(now);
                }
                let gate = process.counters[Role::Gate as usize].0;
                process.domain.cancel_triggers(Some(gate)).unwrap();
            }
            // Taken out of turn, it would spoil the order that the model goes by.
            1 | 2 if matches!(self.model.ops[op].what, What::Receive(it) if it.minimum.is_none()) => {
                if let Ok(Some(completion)) = process.domain.take_completion(id) {
                    self.complete(number, &completion);
                }
            }
            3 | 4 if matches!(&self.model.ops[op].what, What::Access(it) if it.fetches()) => {
                trace!("op {op} discards what it fetches");
                if process.domain.discard_fetched(id) {
                    let op = &mut self.model.ops[op];
                    op.discarded = op.discarded.take().or(Some(op.room()));
                }
            }
            _ => {
                let is_receive = !matches!(self.model.ops[op].what, What::Access(_));
                let comes_back =
                    is_receive || self.plan.datagrams || self.plan.pipes.traits.revokes;
                if self.cancel_op(op) && comes_back {
                    self.end_alone(number, &[op]);
                }
            }
        }
    }

    /// Sometimes checks that stopped work ends while no other process runs. Only sends may wait.
    fn end_alone(&mut self, number: usize, stopped: &[usize]) {
        let must_end = |op: &Op<'_>| op.is_abortable() && op.ended.is_none();
        if !stopped.iter().any(|&op| must_end(&self.model.ops[op])) || self.dice.chance(60) {
            return;
        }
        self.network.set_calm(true);
        for _ in 0..1000 {
            if !self.poll(number, 64) {
                break;
            }
        }
        self.network.set_calm(false);
        self.read(number);
        for &op in stopped {
            let waits = must_end(&self.model.ops[op]) && !self.model.may_go_unheard(op);
            let is_silent = self.model.ops[op].has(Flags::SILENT);
            assert!(!waits || is_silent, "op {op} was stopped, and waits for its peer");
        }
    }

    pub(super) fn cancel_op(&mut self, number: usize) -> bool {
        let (now, op) = (self.model.stamp(), &mut self.model.ops[number]);
        let domain = &mut self.processes[op.process].domain;
        let possible = match op.life.filter(|_| self.dice.chance(30)) {
            Some(life) => domain.cancel_context(self.endpoints[life], number as u64),
            None => domain.cancel(op.id).unwrap_or(false),
        };
        trace!("op {number} is cancelled: {possible}");
        if possible {
            op.cancelled.get_or_insert(now);
        }
        possible
    }

    pub(super) fn tick(&mut self, process: usize) {
        self.model.now += 1;
        trace!("process {process} ticks at {}", self.model.now);
        let next = self.processes[process].domain.tick(self.model.now);
        assert!(next.is_none_or(|next| next > self.model.now));
        let (now, ops) = (self.model.now, &self.model.ops);
        let is_late = |op: &Op<'_>| op.deadline.is_some_and(|deadline| deadline <= now);
        let late = (0..ops.len()).filter(|&op| ops[op].process == process && is_late(&ops[op]));
        self.end_alone(process, &Vec::from_iter(late));
    }
}
