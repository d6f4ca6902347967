//! A domain's groups. Each is a task, which whoever makes progress polls while it has work.

mod task;
mod vectors;

use std::cell::Cell;
use std::collections::{HashMap, HashSet, VecDeque};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Waker};

use selvedge_core::Span;
use selvedge_core::collective::{Call, Collective, Element, Failure, Mail, Patience};
use selvedge_core::transport::Carry;
use selvedge_linux::os::Mapping;

use self::task::Desk;
use crate::raw::BUDGET;
use crate::transports::Transports;
use crate::{
    CompletionQueueId, EndpointId, Error, ErrorKind, Limit, Misuse, Object, PeerId, Result,
};

/// How many nanoseconds a member that polls waits for another, before it connects to it in order
/// to learn of its death.
const WATCH_AFTER: u64 = 10_000_000;
/// Marks the context of the receive that wakes an endpoint. The rest is the endpoint's index.
const WAKE: u64 = 1 << 63;

/// The context of a call that is the library's own.
const UNREPORTED: u64 = u64::MAX;

/// A group, as one of its members names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct GroupId(u64);

impl GroupId {
    /// The handle as an integer that is not zero, to pass through C.
    pub const fn to_bits(self) -> u64 {
        self.0
    }

    /// The handle that [`to_bits`](Self::to_bits) gave this integer for.
    pub const fn from_bits(bits: u64) -> Self {
        Self(bits)
    }

    fn index(self) -> usize {
        self.0 as u32 as usize
    }
}

/// How a collective has ended.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Ended {
    /// The context that it was started with.
    pub context: u64,
    /// Whether it succeeded.
    pub status: Result<(), Failure>,
    /// The peer of the member that a failure names, or else [`PeerId::ANY`].
    pub peer: PeerId,
}

/// What carries the groups' messages.
pub(crate) struct Carrier<'a> {
    pub(crate) engine: &'a mut selvedge_core::Domain<'static>,
    pub(crate) transports: &'a mut Transports,
}

struct Entry {
    handle: GroupId,
    name: (EndpointId, u32),
    desk: Rc<Desk>,
    task: Pin<Box<dyn Future<Output = ()>>>,
    /// The context of the call that the task has, and the calls behind it.
    running: Option<u64>,
    waiting: VecDeque<(Call, u64)>,
    /// Since when it has got no further.
    still_since: Option<u64>,
}

impl Entry {
    fn is_active(&self) -> bool {
        self.running.is_some() || self.desk.is_forming.get()
    }

    #[inline(always)]
    fn poll(&mut self) -> Option<Result<(), Failure>> {
        let _ = self.task.as_mut().poll(&mut Context::from_waker(Waker::noop()));
        self.desk.outcome.take()
    }

    fn ended(&self, context: u64, status: Result<(), Failure>) -> Ended {
        let culprit = status.err().and_then(|it| self.desk.peers.get(it.member as usize));
        Ended { context, status, peer: culprit.copied().unwrap_or(PeerId::ANY) }
    }

    /// Polls the task until it waits. Returns whether it got any further.
    fn run(&mut self, ended: &mut VecDeque<Ended>) -> bool {
        let before = ended.len();
        while let Some(status) = self.poll() {
            let reported = self.running.filter(|&context| context != UNREPORTED);
            ended.extend(reported.map(|context| self.ended(context, status)));
            let (call, context) = self.waiting.pop_front().unzip();
            self.desk.call.set(call);
            self.running = context;
        }
        self.desk.mail.has_moved.take() || ended.len() > before
    }
}

#[derive(Default)]
pub(crate) struct Groups {
    /// The indexes of those that have work.
    active: Vec<usize>,
    ended: VecDeque<Ended>,
    /// Each active one will be woken when it can go on.
    is_armed: bool,
    /// One that is closed keeps its place, with no handle, until the engine has let go of it.
    entries: Vec<Option<Entry>>,
    closed: Vec<usize>,
    free: Vec<usize>,
    opened: u32,
    /// The names of open groups, and of failed ones, whose messages may still come.
    taken: HashSet<(EndpointId, u32)>,
    queue: Option<CompletionQueueId>,
    /// By index, each endpoint whose receive for a wake-up is posted.
    wakeable: HashMap<u32, EndpointId>,
}

// SAFETY: every clone of a desk's `Rc` is in here, so they change threads together.
unsafe impl Send for Groups {}

const CLOSED: GroupId = GroupId(0);
const STALE: ErrorKind = ErrorKind::StaleHandle(Object::Group);

impl Groups {
    #[inline(always)]
    pub(crate) fn is_active(&self) -> bool {
        !self.active.is_empty()
    }

    /// Whether a sleep on the domain's descriptor misses nothing.
    pub(crate) fn is_armed(&self, engine: &selvedge_core::Domain<'_>) -> bool {
        !self.is_active()
            || self.is_armed && !self.queue.is_some_and(|it| engine.has_completions(it))
    }

    #[inline(always)]
    pub(crate) fn next_ended(&mut self) -> Option<Ended> {
        self.ended.pop_front()
    }

    #[inline(always)]
    fn entry(&mut self, group: GroupId) -> Result<&mut Entry, ErrorKind> {
        let entry = self.entries.get_mut(group.index()).and_then(Option::as_mut);
        entry.filter(|it| it.handle == group && group != CLOSED).ok_or(STALE)
    }

    #[inline(always)]
    pub(crate) fn has_ended(&self) -> bool {
        !self.ended.is_empty()
    }

    fn desk(&self, group: GroupId) -> Option<&Desk> {
        let entry = self.entries.get(group.index())?.as_ref()?;
        (entry.handle == group && group != CLOSED).then_some(&entry.desk)
    }

    pub(crate) fn size(&self, group: GroupId) -> Result<usize, ErrorKind> {
        self.desk(group).map(|desk| desk.peers.len()).ok_or(STALE)
    }

    pub(crate) fn failure(&self, group: GroupId) -> Option<Failure> {
        self.desk(group)?.mail.failure()
    }

    pub(crate) fn open(
        &mut self,
        carrier: &mut Carrier<'_>,
        name @ (endpoint, id): (EndpointId, u32),
        (rank, peers): (u32, &[PeerId]),
        neighbourhood: Option<u64>,
    ) -> Result<GroupId> {
        if peers.len() > task::MOST_MEMBERS {
            return Err(Error::new(
                ErrorKind::Exceeds(Limit::Peers),
                "a group has at most 1,048,576",
            ));
        } else if rank as usize >= peers.len() {
            return Err(ErrorKind::Invalid(Misuse::Rank).into());
        } else if self.taken.contains(&name) {
            let why = format_args!("the id {id} is that of an open or a failed group: use another");
            return Err(Error::new(ErrorKind::Busy(Object::Group), why));
        }
        let mut seen = HashSet::new();
        for (&peer, _) in peers.iter().zip(0..).filter(|&(_, other)| other != rank) {
            if !seen.insert(carrier.engine.peer_source(peer)?) {
                return Err(Error::new(
                    ErrorKind::Invalid(Misuse::Rank),
                    "a member is listed twice",
                ));
            }
        }
        let queue = self.queue.map_or_else(|| carrier.engine.open_completion_queue(), Ok)?;
        self.queue = Some(queue);
        self.tidy(carrier);
        self.expect_wake(carrier, endpoint)?;
        let scratch = Mapping::private(task::SCRATCH)
            .map_err(|error| Error::system("cannot map a group's scratch memory", &error))?;
        scratch.avoid_huge_pages();

        let index = self.free.pop().unwrap_or(self.entries.len());
        self.entries.resize_with(self.entries.len().max(index + 1), || None);
        self.opened = self.opened.wrapping_add(1).max(1);
        let handle = GroupId(u64::from(self.opened) << 32 | index as u64);
        let desk = Rc::new(Desk {
            mail: Mail::new(endpoint, queue, id, (index as u64 + 1) * Mail::CONTEXTS),
            rank,
            peers: peers.into(),
            is_forming: Cell::new(true),
            call: Cell::new(None),
            outcome: Cell::new(None),
        });
        let own = desk.clone();
        let task = Box::pin(async move { task::run(&own, neighbourhood, scratch).await });
        let (running, waiting, still_since) = Default::default();
        self.entries[index] =
            Some(Entry { handle, name, desk, task, running, waiting, still_since });
        self.taken.insert(name);
        self.active.push(index);
        self.advance(carrier, 0, false);
        Ok(handle)
    }

    fn expect_wake(&mut self, carrier: &mut Carrier<'_>, endpoint: EndpointId) -> Result<()> {
        if let Some(queue) = self.queue
            && self.wakeable.get(&endpoint.index()) != Some(&endpoint)
        {
            let context = WAKE | u64::from(endpoint.index());
            Mail::expect_wake(carrier.engine, carrier.transports, (endpoint, queue), context)?;
            self.wakeable.insert(endpoint.index(), endpoint);
        }
        Ok(())
    }

    /// Starts the call that `make` gives for a rank and a size, and says whether it has succeeded.
    #[inline(always)]
    pub(crate) fn start(
        &mut self,
        carrier: &mut Carrier<'_>,
        group: GroupId,
        context: u64,
        make: impl FnOnce([u32; 2]) -> Result<Call, ErrorKind>,
    ) -> Result<bool, ErrorKind> {
        let entry = self.entry(group)?;
        let call = make([entry.desk.rank, entry.desk.peers.len() as u32])?;
        if entry.running.is_some() {
            entry.waiting.push_back((call, context));
            return Ok(false);
        }
        entry.desk.call.set(Some(call));
        entry.desk.mail.patience.set(Patience::Polling);
        let (was_active, outcome) = (entry.is_active(), entry.poll());
        if outcome == Some(Ok(())) && !was_active {
            return Ok(true);
        }
        entry.desk.outcome.set(outcome);
        (entry.running, entry.still_since) = (Some(context), None);
        let has_work = outcome.is_some() || entry.desk.mail.has_orders();
        self.is_armed = false;
        if !was_active {
            self.active.push(group.index());
        }
        if has_work {
            self.advance(carrier, 0, false);
        }
        Ok(false)
    }

    /// Takes every group with work as far as it goes, and says whether anything happened. With
    /// `may_sleep`, and if nothing did, a message will come when one can go on. `now` may be zero.
    pub(crate) fn advance(&mut self, carrier: &mut Carrier<'_>, now: u64, may_sleep: bool) -> bool {
        let mut has_worked = false;
        // Each turn moves a little, so one that never has to wait does not keep its caller.
        for _ in 0..8 {
            if !self.is_active() {
                break;
            }
            has_worked |= self.read_completions(carrier);
            let (mut has_posted, mut is_short) = (false, false);
            for nth in (0..self.active.len()).rev() {
                let entry = self.entries[self.active[nth]].as_mut().expect("it is open");
                let since = *entry.still_since.get_or_insert(now);
                entry.desk.mail.patience.set(match now.saturating_sub(since) {
                    _ if may_sleep => Patience::Sleeping,
                    WATCH_AFTER.. if since != 0 => Patience::Watching,
                    _ => Patience::Polling,
                });
                let has_moved = entry.run(&mut self.ended);
                entry.still_since.take_if(|_| has_moved || since == 0);
                has_worked |= has_moved;
                let mail = &entry.desk.mail;
                has_posted |= mail.has_orders() && mail.carry(carrier.engine, carrier.transports);
                is_short |= mail.has_orders();
                let (endpoint, is_active) = (entry.name.0, entry.is_active());
                if !is_active {
                    self.active.swap_remove(nth);
                } else if may_sleep {
                    is_short |= self.expect_wake(carrier, endpoint).is_err();
                }
            }
            // A pool that is full for now empties with no word to anybody.
            has_worked |= has_posted || (is_short && may_sleep);
            if !has_posted {
                break;
            }
            // What was posted may need credit that has come.
            carrier.engine.progress(carrier.transports, BUDGET);
        }
        self.is_armed = may_sleep && !has_worked;
        has_worked
    }

    fn read_completions(&mut self, carrier: &mut Carrier<'_>) -> bool {
        let Some(queue) = self.queue.filter(|&it| carrier.engine.has_completions(it)) else {
            return false;
        };
        // A send that is reported must be on its way.
        carrier.transports.flush();
        while let Some(done) = carrier.engine.next_completion(queue) {
            if done.context & WAKE != 0 {
                self.wakeable.remove(&(done.context as u32));
            } else if let Some(index) = (done.context / Mail::CONTEXTS).checked_sub(1) {
                self.entries[index as usize].iter().for_each(|it| it.desk.mail.complete(&done));
            }
        }
        true
    }

    /// Fails a group's collectives, here and on the other members.
    pub(crate) fn cancel(&mut self, carrier: &mut Carrier<'_>, group: GroupId) -> Result<()> {
        let entry = self.entry(group)?;
        let is_news = entry.desk.mail.failure().is_none();
        entry.desk.mail.give_up(entry.desk.rank);
        // The others are told by a call that fails.
        if is_news && entry.running.is_none() {
            let barrier = |it| Call::new(Collective::Barrier, Element::U8, None, Span::EMPTY, it);
            self.start(carrier, group, UNREPORTED, barrier)?;
        }
        self.advance(carrier, 0, false);
        Ok(())
    }

    pub(crate) fn close(&mut self, carrier: &mut Carrier<'_>, group: GroupId) -> Result<()> {
        if self.entry(group)?.is_active() {
            self.cancel(carrier, group)?;
        }
        // Telling many members takes more than one look. A full pool leaves the rest untold.
        while self.entry(group)?.is_active() && self.advance(carrier, 0, false) {}
        let entry = self.entries[group.index()].as_mut().expect("it is open");
        if !entry.desk.mail.has_failed() && !entry.is_active() {
            self.taken.remove(&entry.name);
        }
        let waiting = std::mem::take(&mut entry.waiting).into_iter().map(|(_, context)| context);
        for context in
            entry.running.take().into_iter().chain(waiting).filter(|&it| it != UNREPORTED)
        {
            self.ended.push_back(entry.ended(context, Err(Failure::cancelled(entry.desk.rank))));
        }
        entry.handle = CLOSED;
        entry.desk.mail.shut();
        entry.desk.mail.carry(carrier.engine, carrier.transports);
        self.active.retain(|&index| index != group.index());
        self.closed.push(group.index());
        self.tidy(carrier);
        Ok(())
    }

    pub(crate) fn close_endpoint(&mut self, carrier: &mut Carrier<'_>, endpoint: EndpointId) {
        let its = self.entries.iter().flatten().filter(|entry| entry.name.0 == endpoint);
        for group in Vec::from_iter(its.map(|entry| entry.handle)) {
            let _ = self.close(carrier, group);
        }
        self.taken.retain(|name| name.0 != endpoint);
    }

    /// Frees the closed groups that the engine has let go of.
    fn tidy(&mut self, carrier: &mut Carrier<'_>) {
        if self.read_completions(carrier) {
            self.is_armed = false;
        }
        self.closed.retain(|&index| {
            let is_done =
                |it: &mut Entry| it.desk.mail.is_quiet() || carrier.engine.is_gone(it.name.0);
            let Some(entry) = self.entries[index].take_if(is_done) else { return true };
            if entry.desk.mail.has_failed() {
                entry.desk.mail.discard_strays(carrier.engine, carrier.transports);
            }
            self.free.push(index);
            false
        });
    }
}
