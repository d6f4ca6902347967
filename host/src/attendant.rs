//! The progress thread. It takes a domain over while its owner stays out of the library.
//!
//! Nothing announces that a polling owner has left: its rings are unarmed, and its gathered sends
//! raise no event. So while the owner makes calls, the thread only looks for their marks, on a
//! timer. Once it has taken over, it sleeps on the domain's descriptor, and the owner's next call
//! starts the timer again. An owner whose calls make no progress is interrupted at each look.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Barrier, Mutex, MutexGuard, PoisonError, Weak};
use std::task::{Wake, Waker};
use std::thread::JoinHandle;

use selvedge_linux::os::{self, Bell, Global, Interest, Origin, Poller, Timer};
use selvedge_linux::report;

use crate::raw::{self, Outlook};

/// Nanoseconds between looks at an owner who makes calls. Each look that finds one doubles it. In a
/// virtual machine, a look takes some 20 µs from a program on the same core.
const FIRST_PAUSE: u64 = 1_000_000;
const LONGEST_PAUSE: u64 = 4_000_000;
/// The timer runs on for this many looks at an owner who sleeps in a wait, since starting it again
/// would delay that owner's next wake-up.
const PATIENCE: u32 = 8;
/// How long the thread polls after it has worked. It never yields meanwhile, since a program that
/// computes on the same core would keep it for a whole time slice.
const LINGER: u64 = 20_000;
/// The token of the bell that ends the thread.
const STOP: u64 = 0;

/// A thread opens sockets in the network namespace that it started in, so each namespace has one.
static THREADS: Global<Vec<(u64, Weak<Thread>)>> = Global::new(Vec::new());

/// A domain, behind whatever keeps its owner and the thread apart.
pub trait Ward: Send + Sync {
    /// Lends the domain to `attend` if its owner has made no call since this was last asked; or, if
    /// the thread `insists`, is in none now. The owner's next call then wakes `note`.
    fn lend(&self, insists: bool, note: &Waker, attend: &mut dyn FnMut(&mut raw::Domain));
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

struct Clock {
    timer: Timer,
    /// The timer is not set for a look. It is raised only while the owner is kept out.
    is_stopped: AtomicBool,
}

impl Wake for Clock {
    fn wake(self: Arc<Self>) {
        if self.is_stopped.swap(false, Ordering::Relaxed) {
            self.timer.set(Some(os::now() + FIRST_PAUSE));
        }
    }
}

/// What the thread keeps for one domain.
struct Post {
    ward: Box<dyn Ward>,
    descriptor: Arc<Poller>,
    clock: Arc<Clock>,
    owner_has_polled: Arc<AtomicBool>,
    /// The last turn did not get the domain.
    was_kept_out: bool,
    is_watched: bool,
    pause: u64,
    next_look: u64,
    polls_until: u64,
    patience: u32,
}

/// A post is empty once its domain is closing. Forks wait for its lock, so that a child finds the
/// domain whole.
type Place = Arc<Mutex<Option<Post>>>;

impl Post {
    fn look_later(&mut self, now: u64) {
        self.next_look = now + self.pause;
        self.pause = LONGEST_PAUSE.min(2 * self.pause);
        self.clock.timer.set(Some(self.next_look));
    }

    /// Returns whether it needs another turn at once.
    fn turn(&mut self, poller: &Poller, token: u64) -> bool {
        let (now, mut found) = (os::now(), None);
        if now < self.next_look {
            self.clock.timer.set(Some(self.next_look));
            return false;
        }
        let may_sleep = now >= self.polls_until;
        // Never twice in a row, so that an owner who waits at the gate gets in.
        let insists = !self.owner_has_polled.swap(false, Ordering::Relaxed) && self.was_kept_out;
        self.ward.lend(insists, &self.clock.clone().into(), &mut |domain| {
            let deadline = match *found.insert(domain.attend(may_sleep)) {
                Outlook::Armed(deadline) => deadline,
                Outlook::OwnerWaits if self.patience == 0 => None,
                _ => return,
            };
            // Before the owner can come back, and set it too.
            self.clock.is_stopped.store(true, Ordering::Relaxed);
            deadline.inspect(|_| self.clock.timer.set(deadline));
            self.pause = FIRST_PAUSE;
        });
        self.was_kept_out = found.is_none();
        match found {
            Some(Outlook::Worked) => {
                self.polls_until = os::now() + LINGER;
                return true;
            }
            Some(Outlook::Idle) => return true,
            Some(Outlook::OwnerWaits) if self.patience > 0 => {
                self.patience -= 1;
                self.look_later(now);
            }
            None => {
                self.patience = PATIENCE;
                self.look_later(now);
            }
            Some(_) => {}
        }
        let is_needed = matches!(found, Some(Outlook::Armed(_)));
        if std::mem::replace(&mut self.is_watched, is_needed) != is_needed {
            let interest = if is_needed { Interest::Edges } else { Interest::Nothing };
            poller.modify(&self.descriptor, token, interest).expect("the descriptor is in the set");
        }
        false
    }
}

/// What the thread shares with those who start and stop it.
struct Desk {
    poller: Poller,
    stop: Bell,
    places: Mutex<BTreeMap<u64, Place>>,
}

impl Desk {
    fn run(&self) {
        os::ask_for_short_turns();
        let mut due = Vec::new();
        loop {
            due.extend(self.poller.wait(due.is_empty()).map(|ready| ready.token));
            due.sort_unstable();
            due.dedup();
            if due.first() == Some(&STOP) {
                return;
            }
            due.retain(|&token| self.turn(token));
        }
    }

    fn turn(&self, token: u64) -> bool {
        let Some(place) = lock(&self.places).get(&token).cloned() else { return false };
        let mut post = lock(&place);
        let turn = || post.as_mut().is_some_and(|post| post.turn(&self.poller, token));
        // A logger or a transport of the program's own has panicked. Other domains go on.
        catch_unwind(AssertUnwindSafe(turn)).unwrap_or(false)
    }
}

struct Thread {
    origin: Origin,
    desk: Arc<Desk>,
    handle: Mutex<Option<JoinHandle<()>>>,
}

impl Thread {
    /// The one that runs, or else a new one.
    fn get() -> io::Result<Arc<Self>> {
        let network = std::fs::metadata("/proc/thread-self/ns/net").map_or(0, |file| file.ino());
        THREADS.with(|threads| {
            threads.retain(|(_, thread)| thread.strong_count() > 0);
            let mut running =
                threads.iter().filter(|it| it.0 == network).flat_map(|it| it.1.upgrade());
            if let Some(thread) = running.find(|thread| !thread.origin.is_inherited()) {
                return Ok(thread);
            }
            let desk =
                Desk { poller: Poller::new()?, stop: Bell::new()?, places: Mutex::default() };
            desk.poller.add(&desk.stop, STOP, Interest::Read)?;
            let desk = Arc::new(desk);
            let theirs = desk.clone();
            let has_started = Arc::new(Barrier::new(2));
            let started = has_started.clone();
            let run = move || {
                // A thread's first allocation maps a heap, which a later `ulimit -v` could refuse.
                drop(std::hint::black_box(Box::new(0)));
                started.wait();
                theirs.run();
            };
            let handle = Some(os::spawn("selvedge-move", run)?).into();
            has_started.wait();
            let thread = Arc::new(Self { origin: Origin::here(), desk, handle });
            threads.push((network, Arc::downgrade(&thread)));
            Ok(thread)
        })
    }

    fn stop(&self) {
        if !self.origin.is_inherited() {
            self.desk.stop.ring();
            lock(&self.handle).take().map(JoinHandle::join);
        }
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        self.stop();
        // A forked child has the handle, and not the thread.
        std::mem::forget(self.handle.get_mut().map(Option::take));
    }
}

/// Ends the thread and waits for it, before the library is unloaded.
pub(crate) fn stop_threads() {
    let threads = THREADS.with(std::mem::take);
    threads.iter().filter_map(|(_, thread)| thread.upgrade()).for_each(|thread| thread.stop());
}

/// The thread attends a domain until this is dropped. It ends with the last one.
pub struct Attendance {
    place: Place,
    thread: Arc<Thread>,
}

fn token(place: &Place) -> u64 {
    Arc::as_ptr(place).addr() as u64
}

impl Attendance {
    /// `domain` is the one behind `ward`. A failure is reported, once.
    pub fn begin(domain: &raw::Domain, ward: impl Ward + 'static) -> Option<Self> {
        static IS_TOLD: AtomicBool = AtomicBool::new(false);
        let begun = Self::try_begin(domain, Box::new(ward));
        if let Err(error) = &begun
            && !IS_TOLD.swap(true, Ordering::Relaxed)
        {
            report!(
                "work moves only while the program makes calls, since the progress thread cannot \
                 start: {error}. Check `ulimit -u`, `-n` and `-v`, or set \
                 SELVEDGE_PROGRESS_THREAD=off"
            );
        }
        begun.ok()
    }

    fn try_begin(domain: &raw::Domain, ward: Box<dyn Ward>) -> io::Result<Self> {
        let descriptor = domain.poller().clone();
        let (thread, clock) =
            (Thread::get()?, Arc::new(Clock { timer: Timer::new()?, is_stopped: true.into() }));
        let this = Self { place: Place::default(), thread };
        let (Desk { poller, places, .. }, token) = (&*this.thread.desk, token(&this.place));
        os::delay_forks_for(&this.place);
        poller.add(clock.timer.as_fd(), token, Interest::Edges)?;
        poller.add(&descriptor, token, Interest::Nothing)?;
        *lock(&this.place) = Some(Post {
            ward,
            descriptor,
            clock: clock.clone(),
            owner_has_polled: domain.owner_has_polled.clone(),
            was_kept_out: false,
            is_watched: false,
            pause: FIRST_PAUSE,
            next_look: 0,
            polls_until: 0,
            patience: PATIENCE,
        });
        lock(places).insert(token, this.place.clone());
        clock.wake();
        Ok(this)
    }
}

impl Drop for Attendance {
    fn drop(&mut self) {
        if self.thread.origin.is_inherited() {
            return drop(self.place.try_lock().map(|mut post| post.take()));
        }
        let Desk { poller, places, .. } = &*self.thread.desk;
        lock(places).remove(&token(&self.place));
        if let Some(Post { descriptor, clock, .. }) = lock(&self.place).take() {
            poller.remove(descriptor);
            poller.remove(clock.timer.as_fd());
        }
    }
}
