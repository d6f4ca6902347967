//! Waiting: poll for a moment, give way to other processes, and then sleep.

use std::cell::Cell;
use std::ops::Range;
use std::os::fd::AsFd;
use std::time::Duration;

use selvedge_linux::os;

use self::sealed::Key;

/// Something that makes progress: a [`Domain`](crate::Domain), an [`Endpoint`](crate::Endpoint)
/// or a [`raw::Domain`](crate::raw::Domain).
pub trait Drive: sealed::Engine + Send {}

pub(crate) mod sealed {
    /// Only this crate can make one, so only it can call the methods below.
    #[derive(Clone, Copy)]
    pub struct Key;

    pub trait Engine {
        fn raw(&self, key: Key) -> &crate::raw::Domain;
        fn step(&mut self, key: Key) -> crate::Progress;
        fn arm(&mut self, key: Key) -> bool;
    }
}

/// Idle polls between looks at the clock.
const POLLS_PER_LOOK: u32 = if cfg!(loom) { 1 } else { 128 };

/// A yield that lasts this many nanoseconds ran something that soon gave the core back.
const TURN: Range<u64> = 1_500..200_000;

thread_local! {
    /// Whether this thread's last yield was such a one. Polling then only keeps the others waiting.
    static TAKES_TURNS: Cell<bool> = const { Cell::new(false) };
}

/// Lets another thread have the core, if one wants it, and says whether that took a turn.
fn give_way() -> bool {
    let start = os::now();
    std::thread::yield_now();
    TAKES_TURNS.set(TURN.contains(&(os::now() - start)));
    TAKES_TURNS.get()
}

pub(crate) fn nanoseconds(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}

/// What a waiter does next.
pub(crate) enum Pace {
    Poll,
    /// Let another process have the core, if one wants it.
    Yield,
    /// Sleep, for at most this many nanoseconds.
    Sleep(Option<u64>),
    GiveUp,
}

/// Paces one wait. A wait that ends quickly never reads the clock.
pub(crate) struct Pacer {
    timeout: Option<Duration>,
    polls: u32,
    ends_at: Option<u64>,
    idle_since: Option<u64>,
    busy: bool,
    takes_turns: bool,
}

impl Pacer {
    #[inline(always)]
    pub(crate) fn new(timeout: Option<Duration>) -> Self {
        let polls = if timeout == Some(Duration::ZERO) { 0 } else { POLLS_PER_LOOK };
        Self { timeout, polls, ends_at: None, idle_since: None, busy: false, takes_turns: false }
    }

    /// A waiter that takes turns on its core yields after every empty poll.
    #[inline(always)]
    fn take_turns(&mut self, takes_turns: bool) {
        self.takes_turns = takes_turns;
        self.polls = self.polls.min(self.polls_per_look());
    }

    #[inline(always)]
    fn polls_per_look(&self) -> u32 {
        if self.takes_turns { 1 } else { POLLS_PER_LOOK }
    }

    #[inline(always)]
    pub(crate) fn after_poll(&mut self, worked: bool, spin: Duration) -> Pace {
        self.busy |= worked;
        // A poll that worked may have taken long, so it counts for more.
        self.polls = self.polls.saturating_sub(if worked { POLLS_PER_LOOK / 8 } else { 1 });
        if self.polls > 0 { Pace::Poll } else { self.look(spin) }
    }

    #[inline(never)]
    fn look(&mut self, spin: Duration) -> Pace {
        let now = os::now();
        let ends_at = self
            .timeout
            .map(|timeout| *self.ends_at.get_or_insert(now.saturating_add(nanoseconds(timeout))));
        if ends_at.is_some_and(|end| end <= now) {
            return Pace::GiveUp;
        }
        if std::mem::take(&mut self.busy) {
            (self.idle_since, self.polls) = (None, self.polls_per_look());
            return Pace::Poll;
        }
        let idle = now - *self.idle_since.get_or_insert(now);
        if idle >= nanoseconds(spin) {
            return Pace::Sleep(ends_at.map(|end| end - now));
        }
        self.polls = self.polls_per_look();
        if idle == 0 && !self.takes_turns { Pace::Poll } else { Pace::Yield }
    }
}

/// Makes progress until `condition` gives a value, or `timeout` has passed. A timeout of zero
/// makes progress once. The condition always has the last word.
#[inline]
pub(crate) fn until<D: Drive, T>(
    driver: &mut D,
    timeout: Option<Duration>,
    mut condition: impl FnMut(&mut D) -> Option<T>,
) -> Option<T> {
    let (mut pacer, spin) = (Pacer::new(timeout), driver.raw(Key).config().spin);
    let mut pace = Pace::Poll;
    pacer.take_turns(TAKES_TURNS.get());
    loop {
        if let Some(value) = condition(driver) {
            return Some(value);
        }
        match pace {
            Pace::Poll => {}
            // Nothing will ever happen in a forked child.
            _ if driver.raw(Key).is_inherited() => return None,
            Pace::Yield => pacer.take_turns(give_way()),
            Pace::Sleep(limit) if driver.arm(Key) => os::sleep([driver.raw(Key).as_fd()], limit),
            Pace::Sleep(_) => pacer.busy = true,
            Pace::GiveUp => return None,
        }
        pace = pacer.after_poll(driver.step(Key).worked, spin);
    }
}
