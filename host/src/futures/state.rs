//! What the tasks of one endpoint share.
//!
//! Every use of the lock ends in the same way: completions go to their futures, whoever can now go
//! on is woken, and so is the driver if its sleep is no longer safe. So no wake-up is lost. Wakers
//! run, and buffers are dropped, after the lock is released, since either may use the endpoint.
//!
//! The ledger must know of every completion, and of every match between two of its calls. So each
//! use also keeps the progress thread out, and starts by collecting what that thread has ended.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::task::{Context, Poll, Waker};

use super::ledger::Ledger;
use crate::inherited::Lock;
use crate::raw::sealed::{Engine, Key};
use crate::wait::{Sleepers, Turn};
use crate::{CounterId, Endpoint, Result};

/// What a task waits for, other than the end of an operation.
#[derive(Clone, Copy)]
pub(super) enum Event {
    Counter {
        counter: CounterId,
        threshold: u64,
        errors: Option<u64>,
    },
    Completion,
    /// The end of the collective with this number.
    Collective(u64),
    Loss,
    /// Anything that may have freed a slot or ended a send.
    Change,
}

pub(super) struct State {
    pub(super) endpoint: Endpoint,
    pub(super) ledger: Ledger,
    waiters: BTreeMap<u64, (Event, Waker)>,
    next_waiter: u64,
    /// Something has happened since the waiters were last looked at.
    pub(super) changed: bool,
    /// When a long list that found its pool full may next be posted again.
    pub(super) next_retry: u64,
    /// Only the driver sleeps on the descriptor.
    pub(super) sleepers: Sleepers,
    /// The driver has gone with its runtime, so tasks must make progress themselves.
    pub(super) undriven: bool,
    /// The numbers of the collectives that go on though their futures were dropped.
    pub(super) forgotten: Vec<u64>,
}

impl State {
    /// Makes progress once, or prepares to sleep.
    pub(super) fn turn(&mut self, may_sleep: bool) -> Turn<()> {
        let turn = self.endpoint.turn(Key, may_sleep);
        self.changed |= matches!(turn, Turn::Polled(true));
        self.collect();
        if self.endpoint.raw.enter().take_reminder() {
            self.wake_all();
        }
        turn
    }

    fn collect(&mut self) {
        self.changed |= self.ledger.collect(&mut self.endpoint);
        if self.endpoint.raw.look().has_collectives() {
            self.endpoint.read_collectives();
            self.changed = true;
        }
        self.forgotten.retain(|&number| {
            let ended = self.endpoint.take_buffers(number);
            ended.map(|(_, buffers)| self.ledger.unwanted.extend(buffers)).is_none()
        });
    }

    /// Has every task look again.
    pub(super) fn wake_all(&mut self) {
        self.ledger.wake_all();
        self.ledger
            .woken
            .extend(std::mem::take(&mut self.waiters).into_values().map(|each| each.1));
    }

    fn settle(&mut self) {
        self.collect();
        let (endpoint, woken) = (&self.endpoint, &mut self.ledger.woken);
        if std::mem::take(&mut self.changed) {
            self.waiters.retain(|_, (event, waker)| {
                let happened = event.has_happened(endpoint);
                woken.extend(happened.then(|| std::mem::replace(waker, Waker::noop().clone())));
                !happened
            });
        }
        self.sleepers.rouse(false, || endpoint.raw.look().is_armed(), |waker| woken.push(waker));
    }
}

impl Event {
    fn has_happened(self, endpoint: &Endpoint) -> bool {
        match self {
            Self::Counter { counter, threshold, mut errors } => {
                endpoint.raw.look().counter_outcome(counter, threshold, &mut errors).is_some()
            }
            Self::Completion => endpoint.has_completions(endpoint.queue()),
            Self::Collective(number) => endpoint.has_collective_ended(number),
            Self::Loss => endpoint.raw.look().has_losses(),
            Self::Change => true,
        }
    }
}

/// The state behind its lock. It is empty once the endpoint has closed.
#[derive(Clone)]
pub(super) struct Locked {
    lock: Lock<Option<State>>,
    /// How many threads wait for the lock.
    queued: Arc<AtomicU32>,
}

/// How often a thread that polls yields for those that are queued, before it goes on regardless.
const COURTESIES: u32 = 1000;

impl Locked {
    /// Lets queued threads go first. The lock is not fair, so one that polls would keep them out.
    pub(super) fn give_way(&self) {
        let is_wanted = |_: &u32| self.queued.load(Ordering::Relaxed) > 0;
        (0..COURTESIES).take_while(is_wanted).for_each(|_| std::thread::yield_now());
    }

    pub(super) fn enter<T>(&self, action: impl FnOnce(&mut State) -> T) -> Option<T> {
        let mut guard = self.lock.try_lock().unwrap_or_else(|| {
            self.queued.fetch_add(1, Ordering::Relaxed);
            let guard = self.lock.lock();
            self.queued.fetch_sub(1, Ordering::Relaxed);
            guard
        });
        let state = guard.as_mut()?;
        if self.lock.origin.is_inherited() {
            // Every waker is of a task or a thread of the parent's.
            return Some(action(state));
        }
        state.endpoint.raw.enter().is_reserved = true;
        state.collect();
        let value = action(state);
        state.settle();
        state.endpoint.raw.enter().is_reserved = false;
        let Ledger { woken, unwanted, .. } = &mut state.ledger;
        let (woken, _unwanted) = (std::mem::take(woken), std::mem::take(unwanted));
        drop(guard);
        woken.into_iter().for_each(Waker::wake);
        Some(value)
    }
}

/// Keeps the endpoint open. The driver does not, so closing never happens behind the program's back.
pub(super) struct Open(pub(super) Locked);

impl Open {
    pub(super) fn new(mut endpoint: Endpoint) -> Result<Self> {
        let state = State {
            ledger: Ledger::new(endpoint.open_completion_queue()?),
            endpoint,
            waiters: BTreeMap::new(),
            next_waiter: 0,
            changed: false,
            next_retry: 0,
            sleepers: Sleepers::default(),
            undriven: false,
            forgotten: Vec::new(),
        };
        Ok(Self(Locked { lock: Lock::new(Some(state)), queued: Arc::default() }))
    }

    /// Whether this process is a fork of the one that drives it, so that no future may wait.
    pub(super) fn is_inherited(&self) -> bool {
        self.0.lock.origin.is_inherited()
    }

    pub(super) fn enter<T>(&self, action: impl FnOnce(&mut State) -> T) -> T {
        self.0.enter(action).expect("the endpoint is open")
    }

    /// Polls a future: `look` gives its value, or `park` keeps its waker and returns the last one.
    pub(super) fn poll<T>(
        &self,
        context: &mut Context<'_>,
        mut look: impl FnMut(&mut State) -> Option<T>,
        park: impl FnOnce(&mut State, Waker) -> Option<Waker>,
    ) -> Poll<T> {
        // A task whose futures are always ready must not keep its thread for ever.
        #[cfg(feature = "tokio")]
        let turn = std::task::ready!(tokio::task::coop::poll_proceed(context));
        let mut replaced = None;
        let found = self.enter(|state| {
            let found = look(state).or_else(|| {
                state.turn(false);
                look(state)
            });
            match found {
                None if state.undriven => state.ledger.woken.push(context.waker().clone()),
                None => replaced = park(state, context.waker().clone()),
                Some(_) => {}
            }
            found
        });
        #[cfg(feature = "tokio")]
        if found.is_some() {
            turn.made_progress();
        }
        found.map_or(Poll::Pending, Poll::Ready)
    }

    /// Waits until `look` gives a value. It looks again each time that `event` has happened.
    pub(super) async fn until<T>(
        &self,
        event: Event,
        mut look: impl FnMut(&mut State) -> Option<T>,
    ) -> T {
        let mut waiter = Waiter { open: self, id: None };
        let mut park = |state: &mut State, waker| {
            let id = *waiter.id.get_or_insert_with(|| {
                state.next_waiter += 1;
                state.next_waiter
            });
            // What has changed so far, this waiter has seen.
            state.settle();
            state.waiters.insert(id, (event, waker)).map(|(_, replaced)| replaced)
        };
        std::future::poll_fn(|context| self.poll(context, &mut look, &mut park)).await
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        if self.is_inherited() {
            return std::mem::forget(self.0.clone());
        }
        let state = self.0.lock.lock().take();
        if let Some(driver) = state.and_then(|state| state.sleepers.driver) {
            driver.wake();
        }
    }
}

/// A place among the waiters, given up when its future ends or is dropped.
struct Waiter<'a> {
    open: &'a Open,
    id: Option<u64>,
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        let id = self.id.filter(|_| !self.open.is_inherited());
        id.and_then(|id| self.open.enter(|state| state.waiters.remove(&id)));
    }
}
