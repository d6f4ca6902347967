//! The card's end: it takes requests, and keeps its runs going.

use super::outcome::{Loaded, Stop};
use super::plan::{PART, Plan};
use super::run::{Engine, Run};
use super::schedule::{Refusal, Schedule};
use super::team::Team;
use super::wire::{self, REPLY_BYTES, REQUEST_BYTES, REQUEST_TAG, Request};
use crate::completion::Completion;
use crate::domain::{Domain, Peeked};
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

/// Runs up to `N` schedules and groups at once, for whichever hosts its endpoint admits.
pub struct Service<const N: usize> {
    endpoint: EndpointId,
    table: AddressTableId,
    queue: CompletionQueueId,
    inbox: Span,
    listening: bool,
    /// An equal share of this for each run.
    memory: Span,
    runs: [Option<Run>; N],
    /// Each takes the place of a run.
    teams: [Option<Team>; N],
    /// The tags of the last groups to stop, and why they did, for members that come late.
    ended: heapless::HistoryBuf<(u64, Stop), 8>,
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
        let (runs, teams) = ([const { None }; N], [const { None }; N]);
        let (ended, listening) = (heapless::HistoryBuf::new(), false);
        Ok(Self { endpoint, table, queue, inbox, listening, memory, runs, teams, ended, loads: 0 })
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
        let teams = self.teams.iter_mut().flatten().filter_map(|team| team.poll(engine)).min();
        self.reap(engine);
        let has_strays = self.discard_strays(engine);
        if !self.listening {
            let buffers = [self.inbox];
            let mut work = Work::new(Action::Receive, self.endpoint, PeerId::ANY, &buffers);
            (work.flags, work.tag, work.context) = (Flags::TAGGED, REQUEST_TAG, REQUEST);
            self.listening = engine.domain.post(engine.transport, work).is_ok();
        }
        let graces =
            self.runs.iter().flatten().filter_map(|run| run.stopped).filter(|&at| at > now);
        if has_strays || engine.domain.has_completions(self.queue) {
            Some(now)
        } else {
            graces.chain(teams).min()
        }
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
        } else if let Some(Some(team)) = run.and_then(|run| self.teams.get_mut(run)) {
            team.on_done(engine, done);
        }
    }

    fn on_request(&mut self, engine: &mut Engine<'_, '_, impl Transport>, done: &Completion) {
        let mut bytes = [0; REQUEST_BYTES];
        let len = self.inbox.take(done.len).read(&mut bytes);
        let request = done.status.map_err(|_| Refusal::Malformed);
        let outcome = match request.and_then(|()| Request::parse(&bytes[..len])) {
            Ok(Request::Load(schedule)) => self.load(engine, schedule, done.peer),
            Ok(Request::Group(plan)) => self.load_team(engine, &plan, done.peer),
            Ok(Request::Begin(id)) => self.team(id, done.peer).map(|team| {
                team.begin(engine);
                team.loaded
            }),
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

    /// A free place, with its memory and the upper bits of its contexts.
    fn make_room(
        &mut self,
        engine: &mut Engine<'_, '_, impl Transport>,
    ) -> Result<(usize, Span, u64), Refusal> {
        self.reap(engine);
        self.discard_strays(engine);
        let is_free = |&index: &usize| self.runs[index].is_none() && self.teams[index].is_none();
        let (index, share) = ((0..N).find(is_free).ok_or(Refusal::NoRoom)?, self.memory.len() / N);
        self.loads += 1;
        Ok((index, self.memory.skip(index * share).take(share), (index as u64 + 1) << 8))
    }

    fn load_team(
        &mut self,
        engine: &mut Engine<'_, '_, impl Transport>,
        plan: &Plan,
        owner: PeerId,
    ) -> Result<Loaded, Refusal> {
        let (index, memory, context) = self.make_room(engine)?;
        let loaded = Loaded { id: self.loads, ..Loaded::NONE };
        // SAFETY: this share of the memory is the team's for as long as it has the place.
        let team = unsafe { Team::new(plan, (owner, loaded), context, memory) }?;
        let team = self.teams[index].insert(team);
        if let Err(error) = team.open(engine, self.table, plan) {
            warn!("no room for a group: {}", error);
            team.halt(engine, Stop::Unloaded);
            return Err(Refusal::NoRoom);
        }
        info!("group {} is loaded", self.loads);
        Ok(loaded)
    }

    fn team(&mut self, id: u64, owner: PeerId) -> Result<&mut Team, Refusal> {
        let mut teams = self.teams.iter_mut().flatten().filter(|team| team.stopped.is_none());
        teams.find(|team| (team.loaded.id, team.owner) == (id, owner)).ok_or(Refusal::NotLoaded)
    }

    fn load(
        &mut self,
        engine: &mut Engine<'_, '_, impl Transport>,
        schedule: Schedule,
        owner: PeerId,
    ) -> Result<Loaded, Refusal> {
        let (index, memory, context) = self.make_room(engine)?;
        let run = Run::new(schedule, owner, self.loads, context, memory)?;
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
        match run {
            Some(run) => run.stop(engine, Stop::Unloaded),
            None => self.team(id, owner)?.retire(Stop::Unloaded),
        }
        Ok(Loaded::NONE)
    }

    /// A message that nothing awaits would hold its sender's credit, and its connection even after
    /// the sender has gone, or else reach a later schedule. Returns whether some are left.
    fn discard_strays(&self, engine: &mut Engine<'_, '_, impl Transport>) -> bool {
        let mut late = heapless::Vec::<_, 8>::new();
        let mut is_wanted = |domain: &Domain<'_>, is_tagged, it: Peeked| {
            let is_steps = |run: &Run| run.awaits(domain, it.source, it.tag);
            self.teams.iter().flatten().any(|team| team.awaits(domain, is_tagged, &it))
                || is_tagged && (it.tag == REQUEST_TAG || self.runs.iter().flatten().any(is_steps))
                || it.data == Some(PART) && late.push((it.source, it.tag)).is_err()
        };
        let count = engine.domain.drop_strays(engine.transport, self.endpoint, &mut is_wanted);
        let has_more = late.is_full();
        for (member, tag) in late {
            let stopped =
                self.teams.iter().flatten().filter_map(|it| Some((it.tag, it.stopped?.0)));
            let known = stopped.chain(self.ended.iter().copied()).find(|it| it.0 == tag);
            engine.tell(member, tag, known.map_or(Stop::NoGroup, |it| it.1).data(), &[]);
        }
        if count > 0 {
            warn!("dropped messages that no running schedule receives: {}", count);
        }
        has_more
    }

    fn reap(&mut self, engine: &mut Engine<'_, '_, impl Transport>) {
        for index in 0..N {
            if let Some(run) = self.runs[index].take_if(|run| run.wind_up(engine)) {
                self.disown(engine.domain, &run.members);
                info!("schedule {} is freed", run.loaded.id);
            }
            if let Some(team) = self.teams[index].take_if(|team| team.wind_up(engine)) {
                self.ended.extend(team.stopped.map(|(why, _)| (team.tag, why)));
                self.disown(engine.domain, &team.peers);
                info!("group {} is freed", team.loaded.id);
            }
        }
    }

    fn disown(&self, domain: &mut Domain<'_>, peers: &[PeerId]) {
        for peer in peers {
            if !self.runs.iter().flatten().any(|run| run.members.contains(peer))
                && !self.teams.iter().flatten().any(|team| team.peers.contains(peer))
            {
                domain.disown_peer(*peer);
            }
        }
    }
}
