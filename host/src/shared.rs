//! A domain that threads share, and the thread that can make its progress.
//!
//! No thread sleeps with the lock. Each sleeper watches the domain's descriptor and a bell of its
//! own, which it leaves on a list; whoever then changes the domain rings the bells on the list.
//! Both happen under the lock, so no wake-up is lost, and every waiter gets one.

#[cfg(all(test, loom))]
mod model;

use std::ops::{Deref, DerefMut};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::{Arc, PoisonError};
use std::time::Duration;

use selvedge_linux::os::{Interest, Poller};
#[cfg(not(all(test, loom)))]
use {
    selvedge_linux::os::{Bell, sleep},
    std::sync::{Mutex, MutexGuard},
    std::thread,
};

#[cfg(all(test, loom))]
use self::model::{Bell, Mutex, MutexGuard, sleep, thread};
use crate::wait::sealed::Key;
use crate::wait::{Drive, Pace, Pacer};
use crate::{CounterId, Counts, Error, ErrorKind, Result};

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
    thread: Mutex<Option<thread::JoinHandle<()>>>,
}

/// Exclusive use of a [`Shared`] domain. Dropping it wakes the threads that wait.
pub struct Guard<'a, D: Drive>(MutexGuard<'a, State<D>>);

/// A descriptor for one event loop to sleep on; see [`Shared::watcher`].
pub struct Watcher {
    poller: Poller,
    bell: Arc<Bell>,
}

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
        Self { state: Arc::new(Mutex::new(state)), spin, thread: Mutex::new(None) }
    }

    /// Shares `domain`, with a thread that makes progress while the program does not. The thread
    /// sleeps while nothing happens, and ends when this is dropped.
    pub fn with_progress_thread(domain: D) -> Result<Self> {
        let failed =
            |error: std::io::Error| Error::system("cannot start the progress thread", &error);
        let (mut this, bell) = (Self::new(domain), Arc::new(Bell::new().map_err(failed)?));
        let (state, spin) = (this.state.clone(), this.spin);
        let run = move || make_progress(&state, &bell, spin);
        let thread = thread::Builder::new().name("selvedge".into()).spawn(run).map_err(failed)?;
        this.thread = Mutex::new(Some(thread));
        Ok(this)
    }

    /// Takes the lock. Blocking calls made through the guard keep other threads out: wait with
    /// [`wait_until`](Self::wait_until) instead.
    #[inline]
    pub fn lock(&self) -> Guard<'_, D> {
        Guard(lock(&self.state))
    }

    /// Makes progress once, and lets `look` read the domain and take completions. Unlike
    /// [`lock`](Self::lock), it wakes waiters only if something happened, so `look` must not post.
    #[inline]
    pub fn poll_with<T>(&self, look: impl FnOnce(&mut D) -> T) -> T {
        let mut state = lock(&self.state);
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
            let mut state = lock(&self.state);
            state.used = true;
            let worked = state.step();
            if let Some(value) = condition(&mut state.domain) {
                state.wake(true);
                return Some(value);
            }
            state.wake(false);
            match pacer.after_poll(worked, self.spin) {
                Pace::Poll => {}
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
        let mut errors = Some(lock(&self.state).domain.raw(Key).counts(counter)?.errors);
        let ended = self.wait_until(timeout, |domain| {
            domain.raw(Key).counter_outcome(counter, threshold, &mut errors)
        });
        Ok(ended.unwrap_or(Err(ErrorKind::TimedOut))?)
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
        let mut state = lock(&self.state);
        state.forget(&bell);
        state.spare_bells.push(bell);
    }

    /// A descriptor to poll with others. After a successful [`try_wait`](Self::try_wait), it becomes
    /// readable when progress is needed or another thread has used the domain.
    pub fn watcher(&self) -> Result<Watcher> {
        let made = Poller::new().and_then(|poller| {
            let bell = Arc::new(Bell::new()?);
            poller.add(lock(&self.state).domain.raw(Key), 0, Interest::Read)?;
            poller.add(&*bell, 1, Interest::Read)?;
            Ok(Watcher { poller, bell })
        });
        made.map_err(|error| Error::system("cannot make a descriptor to wait on", &error))
    }

    /// Prepares to sleep on `watcher`. False if there was work to do, or if `ready` holds: then
    /// do not sleep.
    pub fn try_wait(&self, watcher: &Watcher, ready: impl FnOnce(&mut D) -> bool) -> bool {
        let mut state = lock(&self.state);
        state.forget(&watcher.bell);
        let idle = state.arm() && !ready(&mut state.domain);
        if idle {
            state.sleepers.push(watcher.bell.clone());
        }
        idle
    }
}

fn make_progress<D: Drive>(state: &Mutex<State<D>>, bell: &Arc<Bell>, spin: Duration) {
    let mut pacer = Pacer::new(None);
    loop {
        let mut state = lock(state);
        if state.stopping {
            return;
        }
        state.helper = None;
        let pace = pacer.after_poll(state.step(), spin);
        // Competing for the lock would only slow a program that is making calls itself.
        if std::mem::take(&mut state.used) {
            drop(state);
            sleep([], Some(NAP));
        } else if matches!(pace, Pace::Sleep(_)) && state.arm() {
            state.helper = Some(bell.clone());
            let descriptor = state.descriptor();
            drop(state);
            sleep([borrow(&descriptor), bell.as_fd()], None);
            bell.clear();
        } else if !matches!(pace, Pace::Poll) {
            drop(state);
            thread::yield_now();
        }
    }
}

impl<D: Drive> Drop for Shared<D> {
    fn drop(&mut self) {
        self.stop_progress_thread();
    }
}

impl<D: Drive> Shared<D> {
    /// Ends the progress thread, if there is one, and waits for it.
    pub fn stop_progress_thread(&self) {
        let thread = self.thread.lock().unwrap_or_else(PoisonError::into_inner).take();
        let Some(thread) = thread else { return };
        let mut state = lock(&self.state);
        state.stopping = true;
        state.helper.take().inspect(|bell| bell.ring());
        // A forked child has no such thread.
        let inherited = state.domain.raw(Key).is_inherited();
        drop(state);
        if inherited { std::mem::forget(thread) } else { drop(thread.join()) }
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

impl AsFd for Watcher {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.poller.as_fd()
    }
}
