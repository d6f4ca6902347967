//! A domain: the engine, its transports, and the clock and descriptors that drive them.

use std::cell::Cell;
use std::ops::{Deref, DerefMut};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use selvedge_core::address::{Life, SHORT_ID};
use selvedge_core::link::handshake::Identity;
use selvedge_core::transport::Carry;
use selvedge_core::{Completion, CompletionQueueId, Started, Work};
use selvedge_linux::Backend;
use selvedge_linux::os::{self, Origin, Poller};

use super::storage::Engine;
use crate::groups::{Carrier, Groups};
use crate::inspect::{self, Stalls, Watchdog};
use crate::transports::{Caller, Transports, where_to_listen};
use crate::wait::Pacer;
use crate::{
    Address, Change, Claim, Config, CounterId, EndpointId, Error, ErrorKind, Misuse, Object, OpId,
    PeerId, Progress, Result, Route, Statistics, inherited,
};

/// Frames handled in one call of `progress`.
pub(crate) const BUDGET: u32 = 64;
/// How often descriptors and timers are looked at while the program polls, in nanoseconds.
const SERVICE_INTERVAL: u64 = 50_000;
/// Where system calls are slow, as under an emulator, it is this many times as long as one look.
const INTERVAL_PER_SERVICE: u64 = 128;
/// A program that polls in a tight loop reads the clock once in this many polls.
const POLLS_PER_CLOCK: u32 = 16;

struct Named {
    id: EndpointId,
    well_known: Option<Address>,
    /// Known once it is enabled.
    address: Option<Address>,
}

/// What the progress thread finds in a domain.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Outlook {
    Worked,
    Idle,
    /// The descriptor will tell of anything new. Timers need a turn at this time.
    Armed(Option<u64>),
    /// The owner sleeps in one of the library's waits, and will see to everything.
    OwnerWaits,
}

/// The engine with Linux's transports, for one thread at a time. It dereferences to the engine
/// for every call that needs no transport.
///
/// Dropping it closes its endpoints, as [`close_endpoint`](Self::close_endpoint) does.
#[repr(C)]
pub struct Domain {
    polls_to_clock: u32,
    engine: Engine,
    transports: Transports,
    /// Grows by one with each quick look at the clock, so only a long spin makes it long.
    stride: u32,
    has_slept: bool,
    /// The progress thread has changed something that the owner has yet to hear of.
    has_news: bool,
    /// The sleep that was last prepared is in one of the library's waits.
    pub(crate) owner_waits: Cell<bool>,
    /// The owner is making calls between which nothing may change, so the thread keeps out.
    pub(crate) is_reserved: bool,
    clock_read_at: u64,
    next_service: u64,
    service_interval: u64,
    endpoints: Vec<Named>,
    /// A closed endpoint may still have a buffer lent to a peer.
    lingering: Vec<EndpointId>,
    origin: Origin,
    watchdog: Option<Watchdog>,
    stalls: Stalls,
    /// When a sleep must end, for a deadline that the engine does not keep.
    reminder: Option<u64>,
    /// Raised with each look at the clock, and lowered by the progress thread.
    pub(crate) owner_has_polled: Arc<AtomicBool>,
    config: Config,
    pub(super) groups: Groups,
}

impl Domain {
    /// Opens a domain.
    ///
    /// # Safety
    /// The engine that this dereferences to lives in the domain's storage, so it must not be
    /// moved out, as by `mem::swap`.
    pub unsafe fn new(config: &Config) -> Result<Self> {
        config.start_log();
        let mut engine = Engine::new(config)?;
        engine.domain.set_reporter(inspect::tell);
        let config = Config { limits: *engine.domain.limits(), ..config.clone() };
        let mut transports = Transports::new(&config)?;
        let service_interval = service_interval(&mut transports);
        let (endpoints, lingering) = Default::default();
        Ok(Self {
            polls_to_clock: 0,
            engine,
            transports,
            stride: 0,
            has_slept: false,
            has_news: false,
            owner_waits: false.into(),
            is_reserved: false,
            clock_read_at: 0,
            next_service: 0,
            service_interval,
            endpoints,
            lingering,
            origin: Origin::here(),
            watchdog: config.dump_after.map(Watchdog::new),
            stalls: Stalls::default(),
            reminder: None,
            owner_has_polled: Arc::default(),
            config,
            groups: Groups::default(),
        })
    }

    /// Its configuration, with the limits that it really has.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// The engine and its transports apart, for code that is written against the core alone.
    /// Endpoints are still opened, enabled and closed here.
    #[doc(hidden)]
    pub fn parts(&mut self) -> (&mut selvedge_core::Domain<'static>, &mut Transports) {
        (&mut self.engine.domain, &mut self.transports)
    }

    /// Lends `action` the groups with the engine. While any is at work, every poll looks at them.
    #[inline(always)]
    pub(super) fn with_groups<T>(
        &mut self,
        action: impl FnOnce(&mut Groups, &mut Carrier<'_>) -> T,
    ) -> T {
        let (engine, transports) = (&mut self.engine.domain, &mut self.transports);
        let value = action(&mut self.groups, &mut Carrier { engine, transports });
        if self.groups.is_active() {
            self.polls_to_clock = 0;
        }
        value
    }

    /// Adds a transport of the caller's own, as the least preferred, for endpoints that are
    /// enabled from now on.
    pub fn add_transport(&mut self, backend: Box<dyn Backend>) -> Result<()> {
        self.owned()?;
        self.transports.add(backend)
    }

    /// Opens an endpoint, to be bound and then enabled.
    pub fn open_endpoint(&mut self) -> Result<EndpointId, ErrorKind> {
        self.owned()?;
        let id = self.engine.domain.open_endpoint()?;
        self.endpoints.push(Named { id, well_known: None, address: None });
        Ok(id)
    }

    fn place(&self, endpoint: EndpointId) -> Result<usize, ErrorKind> {
        self.endpoints
            .iter()
            .position(|named| named.id == endpoint)
            .ok_or(ErrorKind::StaleHandle(Object::Endpoint))
    }

    /// Gives an endpoint that is not enabled yet a well-known name or port to answer to.
    pub fn set_name(&mut self, endpoint: EndpointId, name: &Address) -> Result<(), ErrorKind> {
        let place = self.place(endpoint)?;
        match &mut self.endpoints[place] {
            Named { address: Some(_), .. } => Err(ErrorKind::Invalid(Misuse::Enabled)),
            _ if name.life().is_some() => Err(ErrorKind::BadAddress),
            named => {
                named.well_known = Some(*name);
                Ok(())
            }
        }
    }

    /// The well-known name or port that an endpoint was given.
    pub fn name(&self, endpoint: EndpointId) -> Result<Option<Address>, ErrorKind> {
        Ok(self.endpoints[self.place(endpoint)?].well_known)
    }

    /// Starts listening, and lets the endpoint work. A name that a live endpoint holds is refused.
    pub fn enable(&mut self, endpoint: EndpointId) -> Result<()> {
        self.owned()?;
        let place = self.place(endpoint)?;
        let Named { well_known, address: None, .. } = self.endpoints[place] else {
            return Err(ErrorKind::Invalid(Misuse::Enabled).into());
        };
        let random = os::random::<16>()
            .and_then(|token| Ok(Life::new(u64::from_ne_bytes(os::random()?) & SHORT_ID, token)));
        let life = random.map_err(|error| Error::system("cannot get random bytes", &error))?;
        let well_known = well_known.as_ref().map(where_to_listen).transpose()?;
        let mut identity = Identity { life, well_known, job_key: self.config.key };
        self.transports.open_port(endpoint.port(), &mut identity)?;
        self.engine
            .domain
            .enable(endpoint)
            .inspect_err(|_| self.transports.close_port(endpoint.port()))?;
        self.endpoints[place].address = Some(identity.life.into());
        Ok(())
    }

    /// The exact address of an enabled endpoint. Whoever has it can connect.
    pub fn address(&self, endpoint: EndpointId) -> Result<Address, ErrorKind> {
        self.endpoints[self.place(endpoint)?].address.ok_or(ErrorKind::Invalid(Misuse::NotEnabled))
    }

    pub(super) fn set_linger(&mut self, linger: Duration) {
        self.transports.set_linger(linger);
    }

    /// The transport that carries an endpoint's work to a peer, once there has been some.
    pub fn route(&self, endpoint: EndpointId, peer: PeerId) -> Option<Route> {
        self.peer_link(endpoint, peer).map(|link| self.transports.route(link))
    }

    /// What keeps the connection to a peer from opening, if work waits for that.
    pub(crate) fn why_waiting(&self, endpoint: EndpointId, peer: PeerId) -> Option<String> {
        self.transports.why_waiting(self.peer_link(endpoint, peer)?)
    }

    /// An endpoint's figures for its present connection to one peer; or, with [`PeerId::ANY`], for
    /// every connection that it has had. It walks the pools, so it is not for the data path.
    pub fn statistics(&self, endpoint: EndpointId, peer: PeerId) -> Result<Statistics, ErrorKind> {
        self.owned()?;
        self.engine.domain.statistics(&self.transports, endpoint, peer)
    }

    /// The enabled endpoints, with their addresses.
    pub(crate) fn enabled(&self) -> impl Iterator<Item = (EndpointId, &Address)> {
        self.endpoints.iter().filter_map(|named| Some((named.id, named.address.as_ref()?)))
    }

    /// Closes an endpoint without waiting. Its buffers stay in use until
    /// [`is_released`](Self::is_released).
    pub fn abort_endpoint(&mut self, endpoint: EndpointId, report: bool) -> Result<(), ErrorKind> {
        self.endpoints.swap_remove(self.place(endpoint)?);
        // A forked child must not touch its parent's links.
        if !self.is_inherited() {
            self.with_groups(|groups, carrier| groups.close_endpoint(carrier, endpoint));
            self.engine.domain.close_endpoint(&mut self.transports, endpoint, report)?;
            self.transports.close_port(endpoint.port());
            self.lingering.retain(|&other| !self.engine.domain.is_gone(other));
            self.lingering.push(endpoint);
        }
        Ok(())
    }

    /// Whether no peer can touch the buffers of a closed endpoint any more.
    pub fn is_released(&self, endpoint: EndpointId) -> bool {
        self.is_inherited() || self.engine.domain.is_released(endpoint)
    }

    /// How long a closed endpoint's links may take to deliver what they have taken.
    pub fn close_patience(&self) -> Duration {
        self.config.timeouts.linger + Duration::from_millis(100)
    }

    /// Whether this process is a fork of the one that opened the domain. Then it can only be closed.
    #[inline(always)]
    pub fn is_inherited(&self) -> bool {
        self.origin.is_inherited()
    }

    #[inline(always)]
    pub(crate) fn owned(&self) -> Result<(), ErrorKind> {
        if self.is_inherited() { Err(inherited::ERROR) } else { Ok(()) }
    }

    /// The message path, unless this is a forked child.
    #[doc(hidden)]
    #[inline(always)]
    pub fn inside(&mut self) -> Result<Inside<'_>, ErrorKind> {
        self.owned().map(|()| Inside(self))
    }

    #[inline(always)]
    pub(crate) fn pacer(&self, timeout: Option<Duration>) -> Pacer {
        Pacer::new(self.origin, self.config.spin, timeout)
    }

    pub(crate) fn poller(&self) -> &Arc<Poller> {
        self.transports.poller()
    }

    /// Closes every endpoint, and says whether peers have let go of every buffer.
    pub(crate) fn close_all(&mut self) -> bool {
        while let Some(endpoint) = self.endpoints.last().map(|named| named.id) {
            let _ = self.close_endpoint(endpoint, false);
        }
        self.lingering.iter().all(|&endpoint| self.is_released(endpoint))
    }

    /// Posts an operation; see [`Work`] for its parts, and [`Span::new`](super::Span::new) for
    /// what its buffers must promise. Deadlines are times of [`now`](super::now).
    #[inline(always)]
    pub fn post(&mut self, work: Work<'_>) -> Result<OpId, ErrorKind> {
        self.inside()?.post(work)
    }

    /// As [`post`](Self::post), but if the operation ends at once, `done` gets its completion
    /// before this returns.
    #[inline(always)]
    pub fn start(
        &mut self,
        work: Work<'_>,
        done: impl FnMut(&Completion),
    ) -> Result<Started, ErrorKind> {
        self.inside()?.start(work, done)
    }

    /// Moves everything that can move without waiting.
    #[inline]
    pub fn progress(&mut self) -> Progress {
        self.inside().map_or(Progress::NONE, |mut inside| inside.progress())
    }

    /// Hands every completion of `queue` to `take`, after making progress if there is none.
    #[inline(always)]
    pub fn drain(&mut self, queue: CompletionQueueId, take: impl FnMut(&Completion)) -> Progress {
        let Ok(mut inside) = self.inside() else { return Progress::NONE };
        inside.drain(queue, take)
    }

    #[inline(always)]
    fn polling(
        &mut self,
        poll: impl FnOnce(&mut selvedge_core::Domain<'static>, &mut Transports) -> Progress,
    ) -> Progress {
        let (left, due) = self.polls_to_clock.overflowing_sub(1);
        self.polls_to_clock = left;
        let serviced = due && self.read_clock();
        let mut progress = poll(&mut self.engine.domain, &mut self.transports);
        progress.worked |= serviced;
        progress
    }

    /// Has the next [`progress`](Self::progress) read the clock, for callers that make only one.
    pub(crate) fn mind_clock(&mut self) {
        (self.polls_to_clock, self.has_slept) = (0, false);
    }

    /// Returns whether a deadline passed, or the progress thread has worked.
    #[cold]
    #[inline(never)]
    fn read_clock(&mut self) -> bool {
        self.owner_waits.set(false);
        self.owner_has_polled.store(true, Ordering::Relaxed);
        // A frame that ended a sleep is handed over before the system calls that tidy up after it.
        if std::mem::take(&mut self.has_slept) && self.transports.has_local_input() {
            self.polls_to_clock = 0;
            return false;
        }
        let (then, is_active) = (self.clock_read_at, self.groups.is_active());
        let has_moved =
            is_active && self.with_groups(|it, carrier| it.advance(carrier, then, false));
        // The end of a collective does not wait for the clock.
        if is_active && !self.groups.is_active() {
            self.polls_to_clock = 0;
            return true;
        }
        let now = os::now();
        // A program that polls seldom must not wait many polls for a timer or a new peer.
        let slow = now - std::mem::replace(&mut self.clock_read_at, now) > self.service_interval;
        self.stride = if slow { 0 } else { (self.stride + 1).min(POLLS_PER_CLOCK - 1) };
        self.polls_to_clock = if is_active { 0 } else { self.stride };
        let expired = self.next_deadline().is_some_and(|deadline| deadline <= now);
        if now >= self.next_service || expired {
            self.service(now, Caller::Owner);
        }
        self.transports.share_polls(now);
        expired | has_moved | self.take_news()
    }

    fn take_news(&mut self) -> bool {
        self.engine.domain.note_seen();
        std::mem::take(&mut self.has_news)
    }

    /// Returns when it is next due, even if nothing happens.
    fn service(&mut self, now: u64, caller: Caller) -> Option<u64> {
        self.next_service = now + self.service_interval;
        // A program that computes is not stuck.
        let is_owner = caller == Caller::Owner;
        let look = self.watchdog.filter(|_| is_owner).map(|mut watchdog| {
            let due = watchdog.look(self, now);
            self.watchdog = Some(watchdog);
            due
        });
        let stall = is_owner.then(|| self.stalls.look(&self.engine.domain, now)).flatten();
        let due = [
            self.transports.service(now, caller),
            self.engine.domain.tick(now),
            look,
            stall,
            self.reminder.filter(|_| is_owner),
        ];
        due.into_iter().flatten().min()
    }

    /// Sends what transports hold back to gather. Do this, or make progress, before acting on
    /// the completion of a send.
    #[inline(always)]
    pub fn flush(&mut self) {
        if !self.is_inherited() {
            self.transports.flush();
        }
    }

    /// Prepares to sleep on the domain's descriptor. If this is true, nothing has changed during
    /// the call, and the descriptor becomes readable when progress is next needed. If it is
    /// false, look at queues and counters again, and call this again.
    pub fn try_wait(&mut self) -> bool {
        if self.is_inherited() {
            return false;
        }
        self.owner_waits.set(false);
        let (worked, deadline) = self.survey(Caller::Owner, true);
        let idle = !self.take_news() && !worked && self.transports.arm(deadline);
        if idle {
            // Whatever ends the sleep is for `service`.
            (self.polls_to_clock, self.next_service, self.has_slept) = (0, 0, true);
        }
        idle
    }

    /// Makes progress on everything at once. Returns whether anything happened, and when timers are due.
    fn survey(&mut self, caller: Caller, may_sleep: bool) -> (bool, Option<u64>) {
        let now = os::now();
        let expired = self.next_deadline().is_some_and(|deadline| deadline <= now);
        let deadline = self.service(now, caller);
        self.transports.poll_all();
        let worked = self.engine.domain.progress(&mut self.transports, BUDGET).worked;
        let has_moved = self.with_groups(|groups, carrier| groups.advance(carrier, now, may_sleep));
        (worked || has_moved || expired, deadline)
    }

    /// One turn of the progress thread's.
    pub(crate) fn attend(&mut self, may_sleep: bool) -> Outlook {
        if self.is_armed() {
            if self.owner_waits.get() {
                return Outlook::OwnerWaits;
            } else if !self.poller().is_readable() {
                return Outlook::Armed(None);
            }
        }
        self.transports.take_over();
        self.engine.domain.set_in_background(true);
        let (worked, deadline) = self.survey(Caller::Thread, may_sleep);
        self.engine.domain.set_in_background(false);
        (self.polls_to_clock, self.next_service) = (0, 0);
        self.has_news |= worked;
        match worked {
            true => Outlook::Worked,
            false if may_sleep && self.transports.arm_edges() => Outlook::Armed(deadline),
            false => Outlook::Idle,
        }
    }

    /// Whether threads that sleep since the last successful [`try_wait`](Self::try_wait) may go on.
    pub(crate) fn is_armed(&self) -> bool {
        let deadline = self.next_deadline().into_iter().chain(self.reminder).min();
        !self.has_work() && self.groups.is_armed(self) && self.transports.is_armed(deadline)
    }

    /// Whether `deadline` has passed. If not, no sleep lasts beyond it, and the caller must ask
    /// again after [`take_reminder`](Self::take_reminder), which keeps only the earliest.
    pub(crate) fn is_past_or_remind(&mut self, deadline: u64) -> bool {
        let is_past = deadline <= os::now();
        if !is_past {
            self.reminder = Some(self.reminder.map_or(deadline, |other| other.min(deadline)));
        }
        is_past
    }

    /// Whether the reminder is due, which ends it.
    pub(crate) fn take_reminder(&mut self) -> bool {
        self.reminder.take_if(|time| *time <= os::now()).is_some()
    }

    /// Changes a counter, and starts the operations whose threshold that reaches.
    #[inline]
    pub fn change_counter(&mut self, counter: CounterId, change: Change) -> Result<(), ErrorKind> {
        self.owned()?;
        self.engine.domain.change_counter(&mut self.transports, counter, change)
    }

    /// Fails a peer's work, drops its unexpected messages, and frees its entry.
    pub fn remove_peer(&mut self, peer: PeerId) -> Result<(), ErrorKind> {
        self.owned()?;
        self.engine.domain.remove_peer(&mut self.transports, peer)
    }

    /// Takes a peer out of its table and loses no message; see
    /// [`forget_peer`](selvedge_core::Domain::forget_peer).
    pub fn forget_peer(&mut self, peer: PeerId) -> Result<(), ErrorKind> {
        self.owned()?;
        self.engine.domain.forget_peer(&mut self.transports, peer)
    }

    /// From now on, work that a peer's leaving fails is not reported, as when a job is ending.
    pub fn expect_losses(&mut self) {
        self.engine.domain.set_reporter(|peer, notice| {
            if !matches!(notice, selvedge_core::Notice::Failed(ErrorKind::PeerLost(_))) {
                inspect::tell(peer, notice);
            }
        });
    }

    /// Throws a claimed message away.
    pub fn discard(&mut self, claim: Claim) -> Result<(), ErrorKind> {
        self.owned()?;
        self.engine.domain.discard(&mut self.transports, claim)
    }
}

/// A domain that is known to be this process's own, so that its message path need not ask.
#[doc(hidden)]
pub struct Inside<'a>(&'a mut Domain);

/// Each call is the [`Domain`]'s of that name.
impl<'a> Inside<'a> {
    /// # Safety
    /// The domain must not be [inherited](Domain::is_inherited).
    #[inline(always)]
    pub unsafe fn new(domain: &'a mut Domain) -> Self {
        Self(domain)
    }

    #[inline(always)]
    pub fn post(&mut self, work: Work<'_>) -> Result<OpId, ErrorKind> {
        let Domain { engine, transports, stalls, .. } = self.0;
        engine.domain.post(transports, work).inspect_err(|&error| stalls.note_refusal(error))
    }

    #[inline(always)]
    pub fn start(
        &mut self,
        work: Work<'_>,
        done: impl FnMut(&Completion),
    ) -> Result<Started, ErrorKind> {
        let Domain { engine, transports, stalls, .. } = self.0;
        engine.domain.start(transports, work, done).inspect_err(|&error| stalls.note_refusal(error))
    }

    #[inline(always)]
    pub fn send_at_once(&mut self, work: &Work<'_>) -> bool {
        self.0.engine.domain.send_at_once(&mut self.0.transports, work)
    }

    #[inline]
    pub fn progress(&mut self) -> Progress {
        self.0.polling(
            #[inline(always)]
            |engine, transports| engine.progress(transports, BUDGET),
        )
    }

    #[inline(always)]
    pub fn drain(&mut self, queue: CompletionQueueId, take: impl FnMut(&Completion)) -> Progress {
        self.0.polling(
            #[inline(always)]
            |engine, transports| engine.drain(transports, BUDGET, queue, take),
        )
    }

    #[inline(always)]
    pub fn flush(&mut self) {
        self.0.transports.flush();
    }
}

impl Deref for Inside<'_> {
    type Target = Domain;

    #[inline(always)]
    fn deref(&self) -> &Domain {
        self.0
    }
}

impl DerefMut for Inside<'_> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Domain {
        self.0
    }
}

fn service_interval(transports: &mut Transports) -> u64 {
    let costs = (0..4).map(|_| {
        let start = os::now();
        transports.service(start, Caller::Owner);
        os::now() - start
    });
    let cost = costs.min().unwrap_or(0);
    (cost * INTERVAL_PER_SERVICE).clamp(SERVICE_INTERVAL, 20 * SERVICE_INTERVAL)
}

impl Deref for Domain {
    type Target = selvedge_core::Domain<'static>;

    #[inline(always)]
    fn deref(&self) -> &Self::Target {
        &self.engine.domain
    }
}

impl DerefMut for Domain {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.engine.domain
    }
}

/// The descriptor to sleep on after [`Domain::try_wait`].
impl AsFd for Domain {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.poller().as_fd()
    }
}

impl Drop for Domain {
    fn drop(&mut self) {
        if !self.close_all() {
            // A faulty peer may still write their scratch memory.
            std::mem::forget(std::mem::take(&mut self.groups));
        }
    }
}
