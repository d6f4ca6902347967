//! The card's end: it takes requests, and keeps its runs going.

use super::outcome::{Loaded, Stop};
use super::run::{Engine, Run};
use super::schedule::{Refusal, Schedule};
use super::wire::{self, REPLY_BYTES, REQUEST_BYTES, REQUEST_TAG, Request};
use crate::completion::Completion;
use crate::domain::Domain;
use crate::endpoint::Binding;
use crate::error::{Error, Limit};
use crate::handle::{AddressTableId, CompletionQueueId, EndpointId, PeerId};
use crate::memory::Span;
use crate::transport::Transport;
use crate::work::{Action, Flags, Work};

/// The context of the receive for requests. A step's is its run's index and its own, a byte each.
const REQUEST: u64 = u64::MAX - 1;
/// Completions taken in one poll, so that a schedule that never rests starves nothing.
const BUDGET: usize = 64;

/// Runs up to `N` schedules at once, for whichever hosts its endpoint admits.
pub struct Service<const N: usize> {
    endpoint: EndpointId,
    table: AddressTableId,
    queue: CompletionQueueId,
    inbox: Span,
    listening: bool,
    /// An equal share of this for each run.
    memory: Span,
    runs: [Option<Run>; N],
    loads: u64,
}

impl<const N: usize> Service<N> {
    /// Opens and enables an endpoint of the service's own, which the caller then makes reachable.
    /// Of `memory`, [`REQUEST_BYTES`] hold requests, and the rest is for schedules' regions.
    pub fn new(domain: &mut Domain<'_>, memory: &'static mut [u8]) -> Result<Self, Error> {
        if memory.len() < REQUEST_BYTES {
            return Err(Error::Exceeds(Limit::Storage));
        }
        if (domain.limits().inject_bytes as usize) < REPLY_BYTES {
            return Err(Error::Exceeds(Limit::InjectBytes));
        }
        let endpoint = domain.open_endpoint()?;
        let (table, queue) = (domain.open_address_table()?, domain.open_completion_queue()?);
        domain.bind(endpoint, Binding::Peers(table))?;
        domain.bind(endpoint, Binding::SendCompletions(queue))?;
        domain.bind(endpoint, Binding::ReceiveCompletions(queue))?;
        domain.enable(endpoint)?;
        // SAFETY: the bytes are static, and their only reference is given up here.
        let memory = unsafe { Span::new(memory.as_mut_ptr(), memory.len()) };
        let (inbox, memory) = (memory.take(REQUEST_BYTES), memory.skip(REQUEST_BYTES));
        let runs = [const { None }; N];
        Ok(Self { endpoint, table, queue, inbox, listening: false, memory, runs, loads: 0 })
    }

    /// The endpoint that hosts send requests to.
    pub fn endpoint(&self) -> EndpointId {
        self.endpoint
    }

    /// Does a bounded amount of work. Call it after each [`Domain::progress`] that worked, and by
    /// the time that it returns, which is `now` if work remains. Times are in nanoseconds.
    pub fn poll(
        &mut self,
        domain: &mut Domain<'_>,
        transport: &mut impl Transport,
        now: u64,
    ) -> Option<u64> {
        let engine = &mut Engine { domain, transport, endpoint: self.endpoint, now };
        for _ in 0..BUDGET {
            let Some(completion) = engine.domain.next_completion(self.queue) else { break };
            self.on_completion(engine, &completion);
        }
        self.runs.iter_mut().flatten().for_each(|run| run.watch(engine));
        self.reap(engine);
        self.discard_strays(engine);
        if !self.listening {
            let buffers = [self.inbox];
            let mut work = Work::new(Action::Receive, self.endpoint, PeerId::ANY, &buffers);
            (work.flags, work.tag, work.context) = (Flags::TAGGED, REQUEST_TAG, REQUEST);
            self.listening = engine.domain.post(engine.transport, work).is_ok();
        }
        let graces =
            self.runs.iter().flatten().filter_map(|run| run.stopped).filter(|&at| at > now);
        if engine.domain.has_completions(self.queue) { Some(now) } else { graces.min() }
    }

    fn on_completion(&mut self, engine: &mut Engine<'_, '_, impl Transport>, done: &Completion) {
        if done.context == REQUEST {
            self.listening = false;
            return self.on_request(engine, done);
        }
        // Anything else is a reply or notice that failed, or a peer's write with remote data.
        let run = usize::try_from(done.context >> 8).ok().and_then(|at| at.checked_sub(1));
        if let Some(Some(run)) = run.and_then(|run| self.runs.get_mut(run)) {
            run.on_step(engine, done.context as u8, done.status);
        }
    }

    fn on_request(&mut self, engine: &mut Engine<'_, '_, impl Transport>, done: &Completion) {
        let mut bytes = [0; REQUEST_BYTES];
        let len = self.inbox.take(done.len).read(&mut bytes);
        let request = done.status.map_err(|_| Refusal::Malformed);
        let outcome = match request.and_then(|()| Request::parse(&bytes[..len])) {
            Ok(Request::Load(schedule)) => self.load(engine, schedule, done.peer),
            Ok(Request::Unload(id)) => self.unload(engine, id, done.peer),
            Err(refusal) => Err(refusal),
        };
        if let Err(refusal) = outcome {
            warn!("refused an offload request: {}", refusal);
        }
        // A host that cannot be told must not be left waiting, or holding a schedule.
        if !engine.tell(done.peer, done.data, 0, &wire::reply(outcome)) {
            engine.domain.disconnect(engine.transport, self.endpoint, done.peer);
        }
    }

    fn load(
        &mut self,
        engine: &mut Engine<'_, '_, impl Transport>,
        schedule: Schedule,
        owner: PeerId,
    ) -> Result<Loaded, Refusal> {
        self.reap(engine);
        self.discard_strays(engine);
        let index = self.runs.iter().position(Option::is_none).ok_or(Refusal::NoRoom)?;
        let share = self.memory.len() / N;
        let (memory, context) = (self.memory.skip(index * share).take(share), (index + 1) << 8);
        self.loads += 1;
        let run = Run::new(schedule, owner, self.loads, context as u64, memory)?;
        let run = self.runs[index].insert(run);
        if let Err(error) = run.start(engine, self.table) {
            warn!("no room for a schedule: {}", error);
            run.halt(engine);
            return Err(Refusal::NoRoom);
        }
        info!("schedule {} is loaded", self.loads);
        Ok(run.loaded)
    }

    fn unload(
        &mut self,
        engine: &mut Engine<'_, '_, impl Transport>,
        id: u64,
        owner: PeerId,
    ) -> Result<Loaded, Refusal> {
        let mut runs = self.runs.iter_mut().flatten().filter(|run| run.stopped.is_none());
        let run = runs.find(|run| (run.loaded.id, run.owner) == (id, owner));
        run.ok_or(Refusal::NotLoaded)?.stop(engine, Stop::Unloaded);
        Ok(Loaded::NONE)
    }

    /// A message that nothing awaits would hold its sender's credit, and its connection even after
    /// the sender has gone, or else reach a later schedule.
    fn discard_strays(&self, engine: &mut Engine<'_, '_, impl Transport>) {
        let is_wanted = |domain: &Domain<'_>, source, tag| {
            tag == REQUEST_TAG
                || self.runs.iter().flatten().any(|run| run.awaits(domain, source, tag))
        };
        let count = engine.domain.discard_strays(engine.transport, self.endpoint, is_wanted);
        if count > 0 {
            warn!("dropped messages that no running schedule receives: {}", count);
        }
    }

    fn reap(&mut self, engine: &mut Engine<'_, '_, impl Transport>) {
        for index in 0..N {
            let Some(run) = self.runs[index].take_if(|run| run.wind_up(engine)) else { continue };
            for peer in run.members {
                if !self.runs.iter().flatten().any(|other| other.members.contains(&peer)) {
                    engine.domain.disown_peer(peer);
                }
            }
            info!("schedule {} is freed", run.loaded.id);
        }
    }
}
