//! An endpoint whose calls are futures.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::{fmt, io};

use super::Operation;
use super::driver::Driver;
use super::state::{Event, Open, State};
use crate::{
    Address, Buffer, Completion, CounterId, Counts, Endpoint, Error, Key, Payload, PeerId,
    PeerLost, Range, Rejected, Report, Request, Result, inherited, raw,
};

/// An [`Endpoint`] for async programs. Clones share it, between tasks on any threads, and it makes
/// progress by itself.
///
/// It closes when its last clone and last [`Operation`] are dropped. That blocks while sends are
/// under way, for at most the setting `linger`, so [`flush`](Self::flush) first.
///
/// In a forked child, every future ends at once, with
/// [`Misuse::Inherited`](crate::Misuse::Inherited) where it has room for an error.
#[derive(Clone)]
pub struct AsyncEndpoint {
    pub(super) open: Arc<Open>,
}

impl AsyncEndpoint {
    /// Drives `endpoint` with a thread of its own, so that its futures work under any executor.
    pub fn on_thread(endpoint: Endpoint) -> Result<Self> {
        Self::start(endpoint, Driver::run_on_thread)
    }

    /// Drives `endpoint` with a task of the current Tokio runtime, and no thread. If the runtime
    /// shuts down first, the futures still end, but by polling without pause.
    ///
    /// # Panics
    /// If the runtime has no I/O driver.
    #[cfg(feature = "tokio")]
    pub fn on_tokio(endpoint: Endpoint) -> Result<Self> {
        Self::start(endpoint, Driver::run_on_tokio)
    }

    fn start(endpoint: Endpoint, run: fn(Driver) -> io::Result<()>) -> Result<Self> {
        let this = Self { open: Arc::new(Open::new(endpoint)?) };
        this.drive(run).map(|()| this)
    }

    pub(super) fn drive(&self, run: fn(Driver) -> io::Result<()>) -> Result<()> {
        let started = run(Driver(self.open.0.clone()));
        started.map_err(|error| Error::system("cannot drive the endpoint", &error))
    }

    /// Lends out the endpoint, for regions, counters, statistics and every other call that does
    /// not wait. Other tasks are kept out meanwhile, so `action` must not use this endpoint's
    /// clones or futures. Nor may it replace the endpoint.
    pub fn with<T>(&self, action: impl FnOnce(&mut Endpoint) -> T) -> T {
        let outcome = self.open.enter(|state| {
            state.changed = true;
            // What it did before a panic must still reach the other tasks.
            catch_unwind(AssertUnwindSafe(|| action(&mut state.endpoint)))
        });
        outcome.unwrap_or_else(|panic| resume_unwind(panic))
    }

    /// Waits until `condition` gives a value, or `deadline` has passed. The condition runs after
    /// every change, as [`with`](Self::with) would run it. If it changes anything, as by making
    /// progress, it must give a value: only then do other tasks hear of that.
    pub(super) async fn wait_until<T>(
        &self,
        deadline: Option<u64>,
        mut condition: impl FnMut(&mut Endpoint) -> Option<T>,
    ) -> Option<T> {
        let ended = self.open.until(Event::Change, |state| {
            let value = condition(&mut state.endpoint);
            state.changed |= value.is_some();
            let has_ended = value.is_some()
                || self.open.is_inherited()
                || deadline.is_some_and(|time| state.endpoint.raw.enter().is_past_or_remind(time));
            has_ended.then_some(value)
        });
        ended.await
    }

    /// Its exact address, to pass to peers. Whoever has it can connect.
    pub fn address(&self) -> Address {
        self.open.enter(|state| state.endpoint.address())
    }

    /// Adds a peer, at no cost: the connection is made on first use.
    pub fn add_peer(&self, address: &Address) -> Result<PeerId> {
        self.open.enter(|state| state.endpoint.add_peer(address))
    }

    /// Fails a peer's work, drops its messages that no receive has taken, and frees its entry.
    pub fn remove_peer(&self, peer: PeerId) -> Result<()> {
        self.open.enter(|state| {
            state.changed = true;
            state.ledger.drop_messages_from(peer);
            state.endpoint.remove_peer(peer)
        })
    }

    /// Posts an operation now, so operations take effect in the order of these calls.
    ///
    /// A future has exactly one completion, so `silent` and `report_to` are ignored. A receive must
    /// be able to hand its message on, so one that is multiple, claimed, triggered, on a shared
    /// queue or raises a counter is refused.
    ///
    /// The completion has the request's context, but until then the engine knows the operation by
    /// a ticket above 2⁶³. Keep the contexts of work posted through [`with`](Self::with) below that.
    pub fn post(&self, request: Request<'_>) -> Result<Operation, Rejected> {
        let if_inherited = Report::failed(&request.work, inherited::ERROR);
        let ticket = self.open.enter(|state| state.ledger.post(&mut state.endpoint, request))?;
        Ok(Operation { open: self.open.clone(), ticket: Some(ticket), if_inherited })
    }

    /// Posts an operation when first polled, or as soon as a full pool has room, and waits for it.
    /// The completion may still tell of a failure. Calls that are pending together keep no order:
    /// [`post`](Self::post) does.
    ///
    /// If the request's [`timeout`](Request::timeout) passes while the pool is still full, it is
    /// refused with [`TryAgain`](crate::ErrorKind::TryAgain), which names the pool.
    pub async fn call(&self, request: Request<'_>) -> Result<Completion, Rejected> {
        let if_inherited = Report::failed(&request.work, inherited::ERROR);
        let (deadline, is_long) = (request.work.deadline, request.is_long_list());
        let (mut waiting, mut must_pause) = (Some(request), false);
        let posted = self.open.until(Event::Change, |state| {
            let is_past =
                |state: &mut State, time| state.endpoint.raw.enter().is_past_or_remind(time);
            let is_late = |state: &mut State| deadline.is_some_and(|time| is_past(state, time));
            if must_pause && !is_late(state) && !is_past(state, state.next_retry) {
                return None;
            }
            let (request, began) = (waiting.take()?, is_long.then(raw::now));
            let retry = request.retrier();
            match state.ledger.post(&mut state.endpoint, request) {
                Err(rejected) if rejected.is_try_again() => {
                    // Each try walks the list, so all of them together get a tenth of the time.
                    if let Some((began, now)) = began.map(|began| (began, raw::now())) {
                        (state.next_retry, must_pause) = (now + 9 * (now - began), true);
                    }
                    if is_late(state) {
                        return Some(Err(rejected));
                    }
                    waiting = Some(retry(rejected));
                }
                posted => return Some(posted),
            }
            None
        });
        let ticket = posted.await?;
        Ok(Operation { open: self.open.clone(), ticket: Some(ticket), if_inherited }.await)
    }

    /// Sends a tagged message. A long one waits for its receive.
    pub async fn send<'a>(
        &self,
        to: PeerId,
        tag: u64,
        payload: impl Into<Payload<'a>>,
    ) -> Result<Completion> {
        self.call(Request::send(to, payload).tag(tag)).await?.checked()
    }

    /// Receives a message with this tag from one peer, or from [`PeerId::ANY`]. A message that does
    /// not fit is an error.
    pub async fn receive(
        &self,
        from: PeerId,
        tag: u64,
        buffer: impl Into<Buffer>,
    ) -> Result<Completion> {
        self.call(Request::receive(from, buffer).tag(tag)).await?.checked()
    }

    /// Writes into a peer's region, and ends when the bytes are there.
    pub async fn write<'a>(
        &self,
        to: PeerId,
        key: Key,
        address: u64,
        payload: impl Into<Payload<'a>>,
    ) -> Result<Completion> {
        let payload = payload.into();
        let ranges = [Range { key, address, len: payload.len() as u64 }];
        self.call(Request::write(to, &ranges, payload)).await?.checked()
    }

    /// Fills `buffer` from a peer's region.
    pub async fn read(
        &self,
        from: PeerId,
        key: Key,
        address: u64,
        buffer: impl Into<Buffer>,
    ) -> Result<Completion> {
        let buffer = buffer.into();
        let ranges = [Range { key, address, len: buffer.len() as u64 }];
        self.call(Request::read(from, &ranges, buffer)).await?.checked()
    }

    /// Waits until a counter's successes reach `threshold`. It fails with
    /// [`CounterErrors`](crate::ErrorKind::CounterErrors) if the error count changes first.
    pub async fn wait_counter(&self, counter: CounterId, threshold: u64) -> Result<Counts> {
        let mut errors = Some(self.open.enter(|state| state.endpoint.counts(counter))?.errors);
        let event = Event::Counter { counter, threshold, errors };
        let ended = self.open.until(event, |state| {
            let outcome =
                state.endpoint.raw.look().counter_outcome(counter, threshold, &mut errors);
            outcome.or_else(|| self.open.is_inherited().then_some(Err(inherited::ERROR)))
        });
        Ok(ended.await?)
    }

    /// The next completion that belongs to no future: of a peer's write with remote data, or of
    /// work that was posted through [`with`](Self::with).
    pub async fn next_completion(&self) -> Completion {
        let next = self.open.until(Event::Completion, |state| {
            if self.open.is_inherited() {
                let nothing = Request::receive(PeerId::ANY, Vec::<u8>::new());
                return Some(Completion::bare(Report::failed(&nothing.work, inherited::ERROR)));
            }
            let queue = state.endpoint.queue();
            state.endpoint.next_completion(queue).inspect(|_| state.changed = true)
        });
        next.await
    }

    /// The next peer that is lost. Each loss is reported once.
    pub async fn next_loss(&self) -> PeerLost {
        let next = self.open.until(Event::Loss, |state| match self.open.is_inherited() {
            true => Some(PeerLost::of_all(state.endpoint.address(), inherited::ERROR)),
            false => state.endpoint.next_loss(),
        });
        next.await
    }

    /// Waits until no send or access is under way, those of dropped futures included.
    pub async fn flush(&self) {
        let flushed = self.open.until(Event::Change, |state| {
            (self.open.is_inherited() || state.endpoint.raw.look().is_flushed(state.endpoint.id()))
                .then_some(())
        });
        flushed.await
    }
}

impl fmt::Debug for AsyncEndpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AsyncEndpoint").finish_non_exhaustive()
    }
}
