//! The one way to wait: poll for a moment, give way to other processes, and then sleep.
//!
//! Whatever waits gives a [`Pacer`] a function that takes one [`Turn`]. Where threads share a
//! domain, none sleeps with its lock. It leaves a bell or a waker among the [`Sleepers`] and
//! watches the domain's descriptor, and whoever then changes the domain wakes it. Both happen under
//! the lock, so no wake-up is lost.

use std::cell::Cell;
use std::ops::{ControlFlow, Range};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use selvedge_linux::os::{self, Origin};

use crate::system::{self, Bell};

/// Idle polls between looks at the clock.
const POLLS_PER_LOOK: u32 = if cfg!(loom) { 1 } else { 128 };

/// A yield that lasts this many nanoseconds ran something that soon gave the core back.
const BRIEF: Range<u64> = 1_500..200_000;

thread_local! {
    /// Whether this thread's last yield was such a one. Polling then only keeps the others waiting,
    /// so it yields after every empty poll.
    static SHARES_CORE: Cell<bool> = const { Cell::new(false) };
}

#[inline(always)]
fn polls_per_look() -> u32 {
    if SHARES_CORE.get() { 1 } else { POLLS_PER_LOOK }
}

pub(crate) fn nanoseconds(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}

/// How one turn of a wait has gone.
pub enum Turn<T> {
    /// The wait is over.
    Done(T),
    /// It has polled, and says whether anything happened.
    Polled(bool),
    /// It has arranged to be woken.
    Sleep(Sleep),
}

/// What ends a sleep, beside the wait's timeout and a signal.
#[derive(Default)]
pub struct Sleep {
    /// A descriptor that becomes readable.
    pub on: Option<Arc<dyn AsFd + Send + Sync>>,
    /// The sleeper's own bell. It is cleared afterwards.
    pub bell: Option<Arc<Bell>>,
    /// Nanoseconds.
    pub at_most: Option<u64>,
}

/// Paces one wait. A wait that ends quickly never reads the clock.
pub struct Pacer {
    origin: Origin,
    spin: Duration,
    timeout: Option<Duration>,
    polls: u32,
    ends_at: Option<u64>,
    idle_since: Option<u64>,
    busy: bool,
    may_sleep: bool,
    is_over: bool,
}

impl Pacer {
    /// For a wait on something of `origin`, which sleeps once it has been idle for `spin`. A
    /// timeout of zero polls once.
    #[inline(always)]
    pub fn new(origin: Origin, spin: Duration, timeout: Option<Duration>) -> Self {
        let polls = if timeout == Some(Duration::ZERO) { 0 } else { polls_per_look() };
        let (ends_at, idle_since, busy, may_sleep, is_over) = Default::default();
        Self { origin, spin, timeout, polls, ends_at, idle_since, busy, may_sleep, is_over }
    }

    /// Takes turns until one gives a value or the time is up, so a turn has the last word. Each is
    /// told whether it is time to arrange a sleep.
    #[inline(always)]
    pub fn run<T>(mut self, mut turn: impl FnMut(bool) -> Turn<T>) -> Option<T> {
        loop {
            match self.take(&mut turn) {
                ControlFlow::Break(outcome) => return outcome,
                ControlFlow::Continue(None) => {}
                ControlFlow::Continue(Some(_)) if self.is_over => return None,
                ControlFlow::Continue(Some(sleep)) => self.sleep(sleep),
            }
        }
    }

    /// Takes one turn. An executor's task calls this itself, since it sleeps in its own way.
    #[inline(always)]
    pub(crate) fn take<T>(
        &mut self,
        turn: impl FnOnce(bool) -> Turn<T>,
    ) -> ControlFlow<Option<T>, Option<Sleep>> {
        match turn(std::mem::take(&mut self.may_sleep)) {
            Turn::Done(value) => ControlFlow::Break(Some(value)),
            Turn::Sleep(sleep) => ControlFlow::Continue(Some(sleep)),
            Turn::Polled(worked) => {
                self.busy |= worked;
                // A poll that worked may have taken long, so it counts for more.
                self.polls = self.polls.saturating_sub(if worked { POLLS_PER_LOOK / 8 } else { 1 });
                let goes_on = self.polls > 0 || self.look().is_some();
                if goes_on { ControlFlow::Continue(None) } else { ControlFlow::Break(None) }
            }
        }
    }

    /// The time, unless the wait is over. Nothing will ever happen in a forked child.
    fn now(&mut self) -> Option<u64> {
        let now = os::now();
        let end = self.timeout.map(|timeout| now.saturating_add(nanoseconds(timeout)));
        self.ends_at = self.ends_at.or(end);
        (self.ends_at.is_none_or(|end| now < end) && !self.origin.is_inherited()).then_some(now)
    }

    #[inline(never)]
    fn look(&mut self) -> Option<()> {
        let now = self.now()?;
        if std::mem::take(&mut self.busy) {
            self.idle_since = None;
        } else {
            let idle = now - *self.idle_since.get_or_insert(now);
            self.may_sleep = idle >= nanoseconds(self.spin);
            if !self.may_sleep && (idle > 0 || SHARES_CORE.get()) {
                std::thread::yield_now();
                SHARES_CORE.set(BRIEF.contains(&(os::now() - now)));
            }
        }
        self.polls = if self.may_sleep { 0 } else { polls_per_look() };
        Some(())
    }

    /// Even if the time is up, one more turn follows: the progress thread counts on that.
    #[inline(never)]
    fn sleep(&mut self, Sleep { on, bell, at_most }: Sleep) {
        let Some(now) = self.now() else { return (self.polls, self.is_over) = (0, true) };
        let limit = self.ends_at.map(|end| end - now).into_iter().chain(at_most).min();
        let bells = bell.iter().map(|bell| bell.as_fd());
        system::sleep(on.iter().map(|on| on.as_fd()).chain(bells), limit);
        bell.inspect(|bell| bell.clear());
    }
}

/// Those who sleep on a domain's descriptor. It lives under the domain's lock.
#[derive(Default)]
pub(crate) struct Sleepers {
    /// Those who wait for something of their own.
    pub(crate) waiters: Vec<Arc<Bell>>,
    /// The thread or task that only makes progress.
    pub(crate) driver: Option<Waker>,
}

impl Sleepers {
    /// Ends every use of the lock. It passes on the waiters if what they wait for may have
    /// `changed`, and everyone if the descriptor can no longer be relied on.
    #[inline]
    pub(crate) fn rouse(
        &mut self,
        changed: bool,
        is_armed: impl FnOnce() -> bool,
        mut wake: impl FnMut(Waker),
    ) {
        if !self.waiters.is_empty() || self.driver.is_some() {
            let is_armed = is_armed();
            if changed || !is_armed {
                self.waiters.drain(..).map(Waker::from).for_each(&mut wake);
            }
            self.driver.take_if(|_| !is_armed).into_iter().for_each(wake);
        }
    }
}

/// Takes a bell off a list, and with it those whose sleepers have gone, since each is a descriptor.
pub(crate) fn withdraw(bells: &mut Vec<Arc<Bell>>, bell: &Arc<Bell>) {
    bells.retain(|other| !Arc::ptr_eq(other, bell) && Arc::strong_count(other) > 1);
}

/// Puts a bell on a list, once.
pub(crate) fn enlist(bells: &mut Vec<Arc<Bell>>, bell: &Arc<Bell>) {
    withdraw(bells, bell);
    bells.push(bell.clone());
}
