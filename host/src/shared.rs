//! A domain that threads share.
//!
//! No thread sleeps with the lock. Each sleeper watches the domain's descriptor and a bell of its
//! own, which it leaves on a list; whoever then changes the domain rings the bells on the list.
//! Both happen under the lock, so no wake-up is lost, and every waiter gets one.

mod helper;
#[cfg(all(test, loom))]
mod model;
mod watcher;

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::{Arc, PoisonError};
use std::time::Duration;

#[cfg(not(all(test, loom)))]
use {
    selvedge_linux::os::{Bell, sleep, spawn as spawn_thread},
    std::sync::{Mutex, MutexGuard},
    std::thread,
};

#[cfg(all(test, loom))]
use self::model::{Bell, Mutex, MutexGuard, sleep, spawn_thread, thread};
pub use self::watcher::Watcher;
use crate::inherited::{self, Origin};
use crate::wait::sealed::Key;
use crate::wait::{Drive, Pace, Pacer};
use crate::{CounterId, Counts, ErrorKind, Result};

/// How long the progress thread stays away while the program is making calls, and how long a
/// waiter that cannot get a bell sleeps.
const NAP: u64 = 1_000_000;

struct State<D> {
    domain: D,
    /// The bells of waiters that sleep.
    sleepers: Vec<Arc<Bell>>,
    spare_bells: Vec<Arc<Bell>>,
    /// The progress thread's bell, while that sleeps on the descriptor.
    helper: Option<Arc<Bell>>,
    /// The program has used the domain since the progress thread last looked.
    used: bool,
    stopping: bool,
}

impl<D: Drive> State<D> {
    /// Has sleepers look again: all of them if what they wait for may have `changed`, and
    /// otherwise only if the descriptor can no longer be relied on.
    #[inline]
    fn wake(&mut self, changed: bool) {
        if !self.sleepers.is_empty() || self.helper.is_some() {
            let armed = self.domain.raw(Key).is_armed();
            if changed || !armed {
                self.sleepers.drain(..).for_each(|bell| bell.ring());
            }
            self.helper.take_if(|_| !armed).inspect(|bell| bell.ring());
        }
    }

    fn step(&mut self) -> bool {
        let worked = self.domain.step(Key).worked;
        self.wake(worked);
        worked
    }

    /// Arms the descriptor. If that made progress instead, the others must look too.
    fn arm(&mut self) -> bool {
        let armed = self.domain.arm(Key);
        self.wake(!armed);
        armed
    }

    /// Asked anew for each sleep, since the program may have replaced the domain under the lock.
    fn descriptor(&self) -> RawFd {
        self.domain.raw(Key).as_fd().as_raw_fd()
    }

    fn forget(&mut self, bell: &Arc<Bell>) {
        self.sleepers.retain(|other| !Arc::ptr_eq(other, bell));
        bell.clear();
    }
}

fn lock<D>(state: &Mutex<State<D>>) -> MutexGuard<'_, State<D>> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A domain or an endpoint behind a lock. Share it by reference, or in an `Arc`.
pub struct Shared<D: Drive> {
    state: Arc<Mutex<State<D>>>,
    spin: Duration,
    origin: Origin,
    thread: Mutex<Option<thread::JoinHandle<()>>>,
}

/// Exclusive use of a [`Shared`] domain. Dropping it wakes the threads that wait.
pub struct Guard<'a, D: Drive>(MutexGuard<'a, State<D>>);

fn borrow(fd: &RawFd) -> BorrowedFd<'_> {
    // SAFETY: the number is only polled. Its domain outlives every sleep, unless the program
    // replaces the domain under the lock, which rings every sleeper's bell.
    unsafe { BorrowedFd::borrow_raw(*fd) }
}

impl<D: Drive + 'static> Shared<D> {
    /// Shares `domain`. Progress is made by the threads that poll or wait.
    pub fn new(domain: D) -> Self {
        let spin = domain.raw(Key).config().spin;
        let (sleepers, spare_bells) = Default::default();
        let state =
            State { domain, sleepers, spare_bells, helper: None, used: false, stopping: false };
        let state = Arc::new(Mutex::new(state));
        #[cfg(not(all(test, loom)))]
        selvedge_linux::os::delay_forks_for(&state);
        Self { state, spin, origin: Origin::here(), thread: Mutex::new(None) }
    }

    #[inline(always)]
    fn enter(&self) -> MutexGuard<'_, State<D>> {
        match self.origin.is_parent() {
            true => inherited::lock(|| self.state.try_lock()),
            false => lock(&self.state),
        }
    }

    /// Takes the lock. Blocking calls made through the guard keep other threads out: wait with
    /// [`wait_until`](Self::wait_until) instead.
    #[inline]
    pub fn lock(&self) -> Guard<'_, D> {
        Guard(self.enter())
    }

    /// Makes progress once, and lets `look` read the domain and take completions. Unlike
    /// [`lock`](Self::lock), it wakes waiters only if something happened, so `look` must not post.
    #[inline]
    pub fn poll_with<T>(&self, look: impl FnOnce(&mut D) -> T) -> T {
        let mut state = self.enter();
        state.used = true;
        state.step();
        let value = look(&mut state.domain);
        state.wake(false);
        value
    }

    /// Makes progress until `condition` gives a value, or `timeout` has passed; a timeout of zero
    /// polls once. The condition runs under the lock, after every change.
    pub fn wait_until<T>(
        &self,
        timeout: Option<Duration>,
        mut condition: impl FnMut(&mut D) -> Option<T>,
    ) -> Option<T> {
        let mut pacer = Pacer::new(timeout);
        loop {
            let mut state = self.enter();
            state.used = true;
            let worked = state.step();
            if let Some(value) = condition(&mut state.domain) {
                state.wake(true);
                return Some(value);
            }
            state.wake(false);
            match pacer.after_poll(worked, self.spin) {
                Pace::Poll => {}
                // Nothing will ever happen in a forked child.
                _ if state.domain.raw(Key).is_inherited() => return None,
                Pace::Yield => {
                    drop(state);
                    thread::yield_now();
                }
                Pace::Sleep(limit) => self.sleep(state, limit),
                Pace::GiveUp => return None,
            }
        }
    }

    /// As [`Domain::wait_counter`](crate::Domain::wait_counter), for any number of threads at once.
    pub fn wait_counter(
        &self,
        counter: CounterId,
        threshold: u64,
        timeout: Option<Duration>,
    ) -> Result<Counts> {
        let mut errors = Some(self.enter().domain.raw(Key).counts(counter)?.errors);
        let ended = self.wait_until(timeout, |domain| {
            domain.raw(Key).counter_outcome(counter, threshold, &mut errors)
        });
        let why = if self.origin.is_parent() { inherited::ERROR } else { ErrorKind::TimedOut };
        Ok(ended.unwrap_or(Err(why))?)
    }

    fn sleep(&self, mut state: MutexGuard<'_, State<D>>, limit: Option<u64>) {
        if !state.arm() {
            return;
        }
        let descriptor = state.descriptor();
        let Some(bell) = state.spare_bells.pop().or_else(|| Bell::new().ok().map(Arc::new)) else {
            drop(state);
            return sleep([borrow(&descriptor)], Some(limit.map_or(NAP, |limit| limit.min(NAP))));
        };
        state.sleepers.push(bell.clone());
        drop(state);
        sleep([borrow(&descriptor), bell.as_fd()], limit);
        let mut state = self.enter();
        state.forget(&bell);
        state.spare_bells.push(bell);
    }
}

impl<D: Drive> Deref for Guard<'_, D> {
    type Target = D;

    #[inline]
    fn deref(&self) -> &D {
        &self.0.domain
    }
}

impl<D: Drive> DerefMut for Guard<'_, D> {
    #[inline]
    fn deref_mut(&mut self) -> &mut D {
        &mut self.0.domain
    }
}

impl<D: Drive> Drop for Guard<'_, D> {
    #[inline]
    fn drop(&mut self) {
        self.0.used = true;
        self.0.wake(true);
    }
}

impl<D: Drive> fmt::Debug for Shared<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Shared").finish_non_exhaustive()
    }
}

impl<D: Drive + fmt::Debug> fmt::Debug for Guard<'_, D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.domain.fmt(f)
    }
}
