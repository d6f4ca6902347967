//! One loaded schedule: what it holds in the domain, from loading until all is given back.

use heapless::Vec;

use super::outcome::{Loaded, Stop};
use super::schedule::*;
use crate::atomic::Atomic;
use crate::counter::Change;
use crate::domain::Domain;
use crate::error::Error;
use crate::handle::{AddressTableId, CounterId, EndpointId, OpId, PeerId, RegionId};
use crate::key::{Range, Rights};
use crate::memory::Span;
use crate::region::Registration;
use crate::transport::Transport;
use crate::work::{Action, Flags, Trigger, Work};

/// How long transfers that have started may go on after their schedule has stopped.
pub(super) const GRACE: u64 = 5_000_000_000;

/// The engine, as a run sees it.
pub(super) struct Engine<'a, 's, T> {
    pub(super) domain: &'a mut Domain<'s>,
    pub(super) transport: &'a mut T,
    pub(super) endpoint: EndpointId,
    pub(super) now: u64,
}

impl<T: Transport> Engine<'_, '_, T> {
    pub(super) fn is_connected(&self, peer: PeerId) -> bool {
        self.domain.peer_link(self.endpoint, peer).is_some()
    }

    /// Sends a short message to a peer that is connected, and forgets it.
    pub(super) fn tell(&mut self, peer: PeerId, tag: u64, data: u64, bytes: &[u8]) -> bool {
        // SAFETY: an inject only reads the bytes, and only during the call.
        let buffers = [unsafe { Span::new(bytes.as_ptr().cast_mut(), bytes.len()) }];
        let mut work = Work::new(Action::Send, self.endpoint, peer, &buffers);
        work.flags = Flags::TAGGED | Flags::DATA | Flags::SILENT;
        work.flags.set(Flags::INJECT, !bytes.is_empty());
        (work.tag, work.data, work.context) = (tag, data, u64::MAX);
        self.is_connected(peer) && self.domain.post(self.transport, work).is_ok()
    }
}

pub(super) struct Run {
    /// Its own copy, whose thresholds move on as steps repeat.
    schedule: Schedule,
    /// The upper bits of its steps' contexts.
    context: u64,
    pub(super) owner: PeerId,
    pub(super) loaded: Loaded,
    pub(super) members: Vec<PeerId, MAX_MEMBERS>,
    /// Which members have been seen connected.
    met: [bool; MAX_MEMBERS],
    counters: Vec<CounterId, MAX_COUNTERS>,
    regions: Vec<RegionId, MAX_REGIONS>,
    memory: [Span; MAX_REGIONS],
    /// Each step's operation, until its completion has been read.
    ops: [OpId; MAX_STEPS],
    /// Once it has stopped: when to cancel what is left.
    pub(super) stopped: Option<u64>,
}

fn fill(mut span: Span, word: u64) {
    while !span.is_empty() {
        span = span.skip(span.write(&word.to_le_bytes()));
    }
}

impl Run {
    /// Lays a checked schedule out in `memory`. It holds nothing in the domain yet.
    pub(super) fn new(
        schedule: Schedule,
        owner: PeerId,
        id: u64,
        context: u64,
        mut memory: Span,
    ) -> Result<Self, Refusal> {
        let mut spans = [Span::EMPTY; MAX_REGIONS];
        for (span, layout) in spans.iter_mut().zip(&schedule.regions) {
            memory = memory.skip(memory.as_ptr().addr().wrapping_neg() % 8);
            (*span, memory) = (memory.take(layout.len as usize), memory.skip(layout.len as usize));
            if span.len() < layout.len as usize {
                return Err(Refusal::TooLarge);
            }
            fill(*span, layout.fill);
        }
        Ok(Self {
            schedule,
            context,
            owner,
            loaded: Loaded { id, ..Loaded::NONE },
            members: Vec::new(),
            met: [false; MAX_MEMBERS],
            counters: Vec::new(),
            regions: Vec::new(),
            memory: spans,
            ops: [OpId::NONE; MAX_STEPS],
            stopped: None,
        })
    }

    /// Opens what the schedule names, and arms its steps. After an error it must be halted.
    pub(super) fn start(
        &mut self,
        engine: &mut Engine<'_, '_, impl Transport>,
        table: AddressTableId,
    ) -> Result<(), Error> {
        let domain = &mut *engine.domain;
        for address in &self.schedule.members {
            self.members.extend([domain.add_peer(table, address)?]);
        }
        for _ in 0..self.schedule.counters {
            self.counters.extend([domain.open_counter()?]);
        }
        for (nth, layout) in self.schedule.regions.iter().enumerate() {
            let (region, key) =
                domain.register(&[self.memory[nth]], &Registration::new(Rights::all()))?;
            self.regions.extend([region]);
            self.loaded.keys[nth] = key;
            if let Some(counter) = layout.counter {
                domain.count_region(region, self.counter(counter))?;
            }
        }
        // Those that start at once come last, so that a lack of room is unlikely to find them begun.
        for at_once in [false, true] {
            for nth in 0..self.schedule.steps.len() {
                if (self.schedule.steps[nth].threshold == 0) == at_once {
                    self.arm(engine, nth)?;
                }
            }
        }
        Ok(())
    }

    fn counter(&self, counter: Counter) -> CounterId {
        self.counters[usize::from(counter.0)]
    }

    fn span(&self, slice: Slice) -> Span {
        self.memory[usize::from(slice.region.0)]
            .skip(slice.offset as usize)
            .take(slice.len as usize)
    }

    fn arm(
        &mut self,
        engine: &mut Engine<'_, '_, impl Transport>,
        nth: usize,
    ) -> Result<(), Error> {
        let Step { task, after, threshold, .. } = self.schedule.steps[nth];
        let ([slice, _], member) = task.operands();
        let buffers = [slice.map_or(Span::EMPTY, |slice| self.span(slice))];
        let ranges = match task {
            Task::Write(.., key, address)
            | Task::Read(.., key, address)
            | Task::Atomic(.., key, address, _, _) => {
                [Range { key, address, len: buffers[0].len() as u64 }]
            }
            _ => Default::default(),
        };
        let (action, tag) = match task {
            Task::Send(.., tag) => (Action::Send, Some(tag)),
            Task::Receive(.., tag) => (Action::Receive, Some(tag)),
            Task::Write(..) => (Action::Write(&ranges), None),
            Task::Read(..) => (Action::Read(&ranges), None),
            Task::Atomic(.., op, datatype) => {
                (Action::Atomic(Atomic { op, datatype, fetch: false }, &ranges), None)
            }
            // A local task waits as an addition of nothing, and is done when that completes.
            _ => (Action::CounterAdd(self.counter(after)), None),
        };
        let peer = member.map_or(PeerId::ANY, |member| self.members[usize::from(member.0)]);
        let mut work = Work::new(action, engine.endpoint, peer, &buffers);
        work.flags.set(Flags::TAGGED, tag.is_some());
        (work.tag, work.context) = (tag.unwrap_or(0), self.context | nth as u64);
        work.trigger = Some(Trigger::at(self.counter(after), threshold));
        self.ops[nth] = engine.domain.post(engine.transport, work)?;
        Ok(())
    }

    /// Takes a step's completion.
    pub(super) fn on_step(
        &mut self,
        engine: &mut Engine<'_, '_, impl Transport>,
        nth: u8,
        status: Result<(), Error>,
    ) {
        self.ops[usize::from(nth)] = OpId::NONE;
        if self.stopped.is_none()
            && let Err(error) = status.and_then(|()| self.go_on(engine, nth.into()))
        {
            warn!("step {} of schedule {} failed: {}", nth, self.loaded.id, error);
            let member = self.schedule.steps[usize::from(nth)].task.operands().1;
            let lost = member.filter(|_| matches!(error, Error::PeerLost(_)));
            self.stop(engine, lost.map_or(Stop::StepFailed(nth), |it| Stop::MemberLost(it.0)));
        }
    }

    fn go_on(
        &mut self,
        engine: &mut Engine<'_, '_, impl Transport>,
        nth: usize,
    ) -> Result<(), Error> {
        let step = self.schedule.steps[nth];
        let mut added = None;
        match step.task {
            Task::Copy(from, to) => _ = self.span(to).copy_from(self.span(from)),
            Task::Fill(slice, word) => fill(self.span(slice), word),
            Task::Add(counter, count) => added = Some((counter, count)),
            _ => {}
        }
        for (counter, count) in added.into_iter().chain(step.then.map(|counter| (counter, 1))) {
            let counter = self.counter(counter);
            engine.domain.change_counter(engine.transport, counter, Change::Add(count))?;
        }
        if let Some(next) = step.threshold.checked_add(step.every).filter(|_| step.every != 0) {
            self.schedule.steps[nth].threshold = next;
            self.arm(engine, nth)?;
        }
        Ok(())
    }

    /// Whether a step has yet to receive a message like this one.
    pub(super) fn awaits(&self, domain: &Domain<'_>, source: PeerId, tag: u64) -> bool {
        let mut armed = self.schedule.steps.iter().zip(self.ops).filter(|it| it.1 != OpId::NONE);
        self.stopped.is_none()
            && armed.any(|(step, _)| match step.task {
                Task::Receive(_, member, wanted) => {
                    wanted == tag && domain.may_be(self.members[usize::from(member.0)], source)
                }
                _ => false,
            })
    }

    /// Stops if the owner is gone, or a member that had been connected.
    pub(super) fn watch(&mut self, engine: &mut Engine<'_, '_, impl Transport>) {
        for (nth, peer) in (0..).zip(self.members.clone()) {
            let connected = engine.is_connected(peer);
            if core::mem::replace(&mut self.met[usize::from(nth)], connected) && !connected {
                self.stop(engine, Stop::MemberLost(nth));
            }
        }
        if !engine.is_connected(self.owner) {
            self.stop(engine, Stop::OwnerLost);
        }
    }

    /// Halts, and tells the members. The notice follows whatever has been sent to them already.
    pub(super) fn stop(&mut self, engine: &mut Engine<'_, '_, impl Transport>, why: Stop) {
        if self.stopped.is_none() {
            info!("schedule {} stops: {}", self.loaded.id, why);
            self.halt(engine);
            for &peer in &self.members {
                engine.tell(peer, self.schedule.notice, why.data(), &[]);
            }
        }
    }

    /// Starts no more steps, and shuts peers out.
    pub(super) fn halt(&mut self, engine: &mut Engine<'_, '_, impl Transport>) {
        self.stopped = Some(engine.now.saturating_add(GRACE));
        for &counter in &self.counters {
            let _ = engine.domain.cancel_triggers(Some(counter));
        }
        self.wind_up(engine);
    }

    /// Gives back what a halted run can. True once it holds nothing but its members' entries.
    pub(super) fn wind_up(&mut self, engine: &mut Engine<'_, '_, impl Transport>) -> bool {
        let Some(deadline) = self.stopped else { return false };
        let domain = &mut *engine.domain;
        for (step, &op) in self.schedule.steps.iter().zip(&self.ops) {
            if engine.now >= deadline || matches!(step.task, Task::Receive(..)) {
                let _ = domain.cancel(op);
            }
        }
        self.regions.retain(|&region| domain.remove_region(region).is_err());
        self.counters.retain(|&counter| domain.close_counter(counter).is_err());
        self.regions.is_empty() && self.counters.is_empty() && self.ops == [OpId::NONE; MAX_STEPS]
    }
}
