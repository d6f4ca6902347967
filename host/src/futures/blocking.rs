//! Waiting for an endpoint's futures on the caller's own thread, which then makes the progress.
//!
//! It is for bindings that offer each call both blocking and async. A program that only blocks
//! needs no driver, and so has no second thread that polls.

use std::pin::{Pin, pin};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use super::driver::Driver;
use super::state::Open;
use super::{AsyncEndpoint, Operation};
use crate::system::Bell;
use crate::wait::{self, Turn};
use crate::{Endpoint, OpId, Result};

/// How many nanoseconds a waiter that cannot get a bell sleeps.
const NAP: u64 = 1_000_000;

/// The waker of a thread that blocks. It costs no system call until the thread first sleeps.
#[derive(Default)]
struct Alarm(Mutex<Rest>);

#[derive(Default)]
struct Rest {
    /// The future has been polled, and not woken since.
    is_parked: bool,
    bell: Option<Arc<Bell>>,
}

impl Alarm {
    fn rest(&self) -> MutexGuard<'_, Rest> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// From now on, waking rings this.
    fn bell(&self) -> Option<Arc<Bell>> {
        let known = self.rest().bell.clone();
        let bell = known.or_else(|| Bell::new().ok().map(Arc::new));
        self.rest().bell.clone_from(&bell);
        bell
    }
}

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        let mut rest = self.rest();
        rest.is_parked = false;
        rest.bell.clone().into_iter().for_each(Wake::wake);
    }
}

#[doc(hidden)]
impl AsyncEndpoint {
    /// Gives `endpoint` no driver. Its work moves as a plain endpoint's does, but its futures are
    /// woken only within [`block_on`](Self::block_on), until [`add_thread`](Self::add_thread).
    pub fn on_callers(endpoint: Endpoint) -> Result<Self> {
        Ok(Self { open: Arc::new(Open::new(endpoint)?) })
    }

    /// Starts the thread of [`on_thread`](Self::on_thread), for an endpoint that has no driver.
    pub fn add_thread(&self) -> Result<()> {
        self.drive(Driver::run_on_thread)
    }

    /// Makes progress until `future` ends, or `timeout` has passed. A timeout of zero polls once.
    /// Any number of threads may wait here at once.
    pub fn block_on<F: Future + ?Sized>(
        &self,
        mut future: Pin<&mut F>,
        timeout: Option<Duration>,
    ) -> Option<F::Output> {
        let alarm = Arc::new(Alarm::default());
        let waker = Waker::from(alarm.clone());
        let pacer = self.open.enter(|state| state.endpoint.raw.look().pacer(timeout));
        let outcome = pacer.run(|may_sleep| {
            self.open.0.give_way();
            let turn = self.open.enter(|state| state.turn(false));
            let worked = matches!(turn, Turn::Polled(true));
            // Before the look at the future, so that no later wake is missed.
            let bell = (may_sleep && !worked).then(|| alarm.bell());
            let is_parked = std::mem::replace(&mut alarm.rest().is_parked, true);
            if !is_parked
                && let Poll::Ready(value) = future.as_mut().poll(&mut Context::from_waker(&waker))
            {
                return Turn::Done(value);
            }
            bell.map_or(Turn::Polled(worked), |bell| self.prepare_to_sleep(bell))
        });
        // The future may keep the waker for long.
        alarm.rest().bell = None;
        outcome
    }

    fn prepare_to_sleep<T>(&self, bell: Option<Arc<Bell>>) -> Turn<T> {
        self.open.enter(|state| {
            let Turn::Sleep(mut sleep) = state.turn(true) else { return Turn::Polled(true) };
            state.endpoint.raw.look().owner_waits.set(true);
            bell.iter().for_each(|bell| wait::enlist(&mut state.sleepers.waiters, bell));
            (sleep.at_most, sleep.bell) = (bell.is_none().then_some(NAP), bell);
            Turn::Sleep(sleep)
        })
    }

    /// Drops one of this endpoint's operations and waits until its buffer is free, for callers who
    /// can reach that buffer all the while.
    ///
    /// A send or an access is cancelled. A receive whose message is arriving gets `patience` to take
    /// it whole and hand it on, and is then aborted if it is abortable. Only a send to a peer that
    /// is stopped, or a receive that is not abortable, can still have its buffer after this.
    pub fn withdraw(&self, operation: Operation, patience: Duration) {
        let ticket = operation.ticket.filter(|_| !self.open.is_inherited());
        let posted = ticket.and_then(|ticket| self.open.enter(|state| state.ledger.posted(ticket)));
        drop(operation);
        if let Some((op, is_receive)) = posted
            && !(is_receive && self.ends_within(op, patience))
            && self.with(|endpoint| endpoint.cancel(op)) == Ok(true)
        {
            self.ends_within(op, patience);
        }
    }

    fn ends_within(&self, op: OpId, patience: Duration) -> bool {
        let has_ended = |it: &mut Endpoint| it.raw.look().pending_op(op).is_none().then_some(());
        self.block_on(pin!(self.wait_until(None, has_ended)), Some(patience)).is_some()
    }
}
