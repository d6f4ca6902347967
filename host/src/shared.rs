//! A domain that threads share.

#[cfg(all(test, loom))]
mod model;

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use selvedge_linux::os::Poller;

use crate::context::Watch;
use crate::inherited::{self, Lock};
use crate::raw::sealed::Key;
use crate::system::{self, Bell, JoinHandle, MutexGuard};
use crate::wait::{self, Pacer, Sleep, Sleepers, Turn};
use crate::{CounterId, Counts, Drive, Error, ErrorKind, Result, raw};

/// How long the progress thread stays away while the program is making calls, and how long a
/// waiter that cannot get a bell sleeps.
const NAP: u64 = 1_000_000;

struct State<D> {
    domain: D,
    sleepers: Sleepers,
    spare_bells: Vec<Arc<Bell>>,
    /// The program has used the domain since the progress thread last looked.
    used: bool,
    /// For the program's next call to wake.
    note: Option<Waker>,
    /// The progress thread. It ends when it finds none here.
    thread: Option<JoinHandle<()>>,
}

impl<D: Drive> State<D> {
    #[inline]
    fn note_call(&mut self) {
        self.used = true;
        self.note.take().inspect(|note| note.wake_by_ref());
    }

    #[inline]
    fn wake(&mut self, changed: bool) {
        self.sleepers.rouse(changed, || self.domain.raw(Key).is_armed(), Waker::wake);
    }

    /// Makes progress, or arms the descriptor. If that made progress instead, the others must
    /// look too.
    #[inline]
    fn turn<T>(&mut self, may_sleep: bool) -> Turn<T> {
        let turn = self.domain.turn(Key, may_sleep);
        self.wake(matches!(turn, Turn::Polled(true)));
        turn
    }
}

/// A domain or an endpoint behind a lock. Share it by reference, or in an `Arc`.
pub struct Shared<D: Drive> {
    state: Lock<State<D>>,
    spin: Duration,
}

/// Exclusive use of a [`Shared`] domain. Dropping it wakes the threads that wait.
pub struct Guard<'a, D: Drive>(MutexGuard<'a, State<D>>);

/// A descriptor for one event loop to sleep on; see [`Shared::watcher`].
pub struct Watcher(Watch);

impl<D: Drive + 'static> Shared<D> {
    /// Shares `domain`. Progress is made by the threads that poll or wait.
    pub fn new(domain: D) -> Self {
        let spin = domain.raw(Key).config().spin;
        let (sleepers, spare_bells, used, note, thread) = Default::default();
        Self { state: Lock::new(State { domain, sleepers, spare_bells, used, note, thread }), spin }
    }

    /// Shares `domain`, with a thread of its own that makes progress while the program does not.
    /// It polls for longer than the process's thread does, and so answers sooner at the cost of a
    /// core. It sleeps while nothing happens, and ends when this is dropped.
    pub fn with_progress_thread(domain: D) -> Result<Self> {
        let failed = |error| Error::system("cannot start the progress thread", &error);
        let (this, bell) = (Self::new(domain), Arc::new(Bell::new().map_err(failed)?));
        let (state, pacer) = (this.state.clone(), this.pacer(None));
        let turn = move |may_sleep| {
            let mut state = state.lock();
            if state.thread.is_none() {
                return Turn::Done(());
            }
            state.sleepers.driver = None;
            let used = std::mem::take(&mut state.used);
            match state.turn(may_sleep && !used) {
                // Competing for the lock would only slow a program that is making calls itself.
                _ if used => Turn::Sleep(Sleep { at_most: Some(NAP), ..Sleep::default() }),
                Turn::Sleep(sleep) => {
                    state.domain.raw(Key).owner_waits.set(true);
                    state.sleepers.driver = Some(bell.clone().into());
                    Turn::Sleep(Sleep { bell: Some(bell.clone()), ..sleep })
                }
                polled => polled,
            }
        };
        let mut state = this.state.lock();
        state.thread = Some(system::spawn("selvedge", || _ = pacer.run(turn)).map_err(failed)?);
        drop(state);
        Ok(this)
    }

    fn pacer(&self, timeout: Option<Duration>) -> Pacer {
        Pacer::new(self.state.origin, self.spin, timeout)
    }

    /// Takes the lock. Blocking calls made through the guard keep other threads out: wait with
    /// [`wait_until`](Self::wait_until) instead.
    #[inline]
    pub fn lock(&self) -> Guard<'_, D> {
        Guard(self.state.lock())
    }

    /// Makes progress once, and lets `look` read the domain and take completions. Unlike
    /// [`lock`](Self::lock), it wakes waiters only if something happened, so `look` must not post.
    #[inline]
    pub fn poll_with<T>(&self, look: impl FnOnce(&mut D) -> T) -> T {
        let mut state = self.state.lock();
        state.note_call();
        state.turn::<()>(false);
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
        let mut bell: Option<Arc<Bell>> = None;
        self.pacer(timeout).run(|may_sleep| {
            let mut state = self.state.lock();
            state.note_call();
            if let Some(bell) = bell.take() {
                wait::withdraw(&mut state.sleepers.waiters, &bell);
                state.spare_bells.push(bell);
            }
            let mut turn = state.turn(false);
            let value = condition(&mut state.domain);
            state.wake(value.is_some());
            if let Some(value) = value {
                return Turn::Done(value);
            }
            if may_sleep && matches!(turn, Turn::Polled(false)) {
                turn = state.turn(true);
            }
            if let Turn::Sleep(sleep) = &mut turn {
                state.domain.raw(Key).owner_waits.set(true);
                bell = state.spare_bells.pop().or_else(|| Bell::new().ok().map(Arc::new));
                bell.iter().for_each(|bell| wait::enlist(&mut state.sleepers.waiters, bell));
                (sleep.bell, sleep.at_most) = (bell.clone(), bell.is_none().then_some(NAP));
            }
            turn
        })
    }

    /// As [`Domain::wait_counter`](crate::Domain::wait_counter), for any number of threads at once.
    pub fn wait_counter(
        &self,
        counter: CounterId,
        threshold: u64,
        timeout: Option<Duration>,
    ) -> Result<Counts> {
        // Now, since the wait may make progress before it first looks.
        let mut errors = None;
        self.state.lock().domain.raw(Key).counter_outcome(counter, threshold, &mut errors);
        let ended = self.wait_until(timeout, |domain| {
            domain.raw(Key).counter_outcome(counter, threshold, &mut errors)
        });
        let why =
            if self.state.origin.is_inherited() { inherited::ERROR } else { ErrorKind::TimedOut };
        Ok(ended.unwrap_or(Err(why))?)
    }

    /// A descriptor to poll with others. After a successful [`try_wait`](Self::try_wait), it becomes
    /// readable when progress is needed or another thread has used the domain. This call takes the
    /// lock, so drop any [`Guard`] first.
    ///
    /// A watcher keeps the descriptor of the domain that it was made on, so make a new one after
    /// replacing the domain: the new domain's traffic never wakes the old watcher.
    pub fn watcher(&self) -> Result<Watcher> {
        self.watcher_in(None)
    }

    /// As [`watcher`](Self::watcher), in a set that may stand for other domains too.
    #[doc(hidden)]
    pub fn watcher_in(&self, set: Option<Arc<Poller>>) -> Result<Watcher> {
        let domain = self.state.lock().domain.raw(Key).poller().clone();
        let set = set.map_or_else(|| Poller::new().map(Arc::new), Ok);
        let watch = set.and_then(|set| Watch::new(set, domain));
        watch.map(Watcher).map_err(|it| Error::system("cannot make a descriptor to wait on", &it))
    }

    /// Prepares to sleep on `watcher`. False if there was work to do, or if `ready` holds: then
    /// do not sleep.
    pub fn try_wait(&self, watcher: &Watcher, ready: impl FnOnce(&mut D) -> bool) -> bool {
        let (watch, mut state) = (&watcher.0, self.state.lock());
        state.note_call();
        wait::withdraw(&mut state.sleepers.waiters, &watch.bell);
        watch.bell.clear();
        let idle = matches!(state.turn::<()>(true), Turn::Sleep(_)) && !ready(&mut state.domain);
        state.sleepers.waiters.extend(idle.then(|| watch.bell.clone()));
        drop(state);
        idle && watch.arm()
    }
}

impl<D: Drive> Shared<D> {
    /// Ends the progress thread, if there is one, and waits for it.
    pub fn stop_progress_thread(&self) {
        // A forked child has no such thread.
        if !self.state.origin.is_inherited() {
            let mut state = self.state.lock();
            state.domain.raw(Key).owner_waits.set(false);
            let (thread, asleep) = (state.thread.take(), state.sleepers.driver.take());
            drop(state);
            asleep.into_iter().for_each(Waker::wake);
            thread.map(JoinHandle::join);
        }
    }
}

impl raw::Ward for raw::Shared {
    fn lend(&self, insists: bool, note: &Waker, attend: &mut dyn FnMut(&mut raw::Domain)) {
        if let Some(mut state) = self.state.try_lock()
            && (!std::mem::take(&mut state.used) || insists)
        {
            state.note = Some(note.clone());
            attend(&mut state.domain);
        }
    }
}

impl<D: Drive> Drop for Shared<D> {
    fn drop(&mut self) {
        self.stop_progress_thread();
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
        self.0.note_call();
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

impl AsFd for Watcher {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.set.as_fd()
    }
}

impl fmt::Debug for Watcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Watcher").finish_non_exhaustive()
    }
}
