//! What all the domains of a process share. No message passes through here.
//!
//! Linux bounds the ways by which nested `epoll` sets lead to one file, to as few as ten. So only a
//! domain's first watchers hold its descriptor. For the others the context's poller does, and its
//! thread rings their bells. That thread runs only while there are such watchers.

use std::collections::BTreeMap;
use std::io;
use std::ops::ControlFlow::{self, Break, Continue};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::task::Wake;
use std::thread::JoinHandle;

use selvedge_linux::os::{self, Global, Interest, Origin, Poller};

use crate::system::Bell;
use crate::wait::{enlist, withdraw};

/// Enough for an endpoint's two queues and two counters.
const DIRECT_WATCHERS: usize = 4;
/// The token of the bell that ends the relay. A domain's is the address of its poller.
const STOP: u64 = 0;

static CONTEXT: Global<Context> = Global::new(Context {
    domains: 0,
    notices: [(0, 0); 3],
    watched: BTreeMap::new(),
    relay: None,
});

struct Context {
    domains: u64,
    /// For each kind, when its period ends and how many have come in it.
    notices: [(u64, u32); 3],
    watched: BTreeMap<u64, Watchers>,
    relay: Option<Relay>,
}

#[derive(Default)]
struct Watchers {
    direct: usize,
    relayed: usize,
    asleep: Vec<Arc<Bell>>,
}

impl Context {
    /// Has `set` or the relay watch `domain`, and gives the relay's poller if it does. Asks to be
    /// called again if it needs a `fresh` relay.
    fn watch(
        &mut self,
        set: &Poller,
        domain: &Arc<Poller>,
        fresh: &mut Option<Relay>,
    ) -> io::Result<ControlFlow<Option<Arc<Poller>>>> {
        let watchers = self.watched.entry(token(domain)).or_default();
        if watchers.direct < DIRECT_WATCHERS {
            set.add(domain, 0, Interest::Read)?;
            watchers.direct += 1;
            return Ok(Break(None));
        }
        self.relay =
            self.relay.take().filter(|it| !it.origin.is_inherited()).or_else(|| fresh.take());
        let Some(Relay { poller, .. }) = &self.relay else { return Ok(Continue(())) };
        if watchers.relayed == 0 {
            poller.add(domain, token(domain), Interest::ReadOnce)?;
        }
        watchers.relayed += 1;
        Ok(Break(Some(poller.clone())))
    }
}

/// Counts a domain among the live ones, until this is dropped.
pub(crate) struct Place {
    /// One more than were alive when it was opened.
    pub(crate) nth: u64,
}

impl Place {
    pub(crate) fn take() -> Self {
        CONTEXT.with(|context| {
            context.domains += 1;
            Self { nth: context.domains }
        })
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        CONTEXT.with(|context| context.domains -= 1);
    }
}

/// Counts a notice, and returns how many of its kind have come in this `period` of nanoseconds.
pub(crate) fn count_notice(kind: usize, period: u64) -> u32 {
    CONTEXT.with(|context| {
        let (now, (ends, count)) = (os::now(), &mut context.notices[kind]);
        if now >= *ends {
            (*ends, *count) = (now + period, 0);
        }
        *count = count.saturating_add(1);
        *count
    })
}

/// Ends the library's threads and waits for them, before it is unloaded.
pub fn stop_thread() {
    crate::attendant::stop_threads();
    crate::transports::join_lookups();
    drop(CONTEXT.with(|context| context.relay.take()));
}

struct Relay {
    origin: Origin,
    poller: Arc<Poller>,
    stop: os::Bell,
    thread: Option<JoinHandle<()>>,
}

impl Relay {
    fn start() -> io::Result<Self> {
        let (poller, stop) = (Arc::new(Poller::new()?), os::Bell::new()?);
        poller.add(&stop, STOP, Interest::Read)?;
        let theirs = poller.clone();
        let thread = os::spawn("selvedge-relay", move || {
            loop {
                os::sleep([theirs.as_fd()], None);
                for ready in theirs.ready() {
                    if ready.token == STOP {
                        return;
                    }
                    CONTEXT.with(|context| {
                        let watchers = context.watched.get_mut(&ready.token);
                        watchers.map(|it| it.asleep.drain(..).for_each(Wake::wake))
                    });
                }
            }
        })?;
        Ok(Self { origin: Origin::here(), poller, stop, thread: Some(thread) })
    }
}

/// Its thread takes the context's lock, so it is dropped outside that.
impl Drop for Relay {
    fn drop(&mut self) {
        self.stop.ring();
        match self.thread.take() {
            Some(thread) if !self.origin.is_inherited() => drop(thread.join()),
            absent => std::mem::forget(absent),
        }
    }
}

/// A set that is readable when its bell is rung, and after [`arm`](Self::arm) when a domain's is.
pub(crate) struct Watch {
    pub(crate) set: Arc<Poller>,
    pub(crate) bell: Arc<Bell>,
    domain: Arc<Poller>,
    /// The context's poller, unless `set` holds the domain's descriptor itself.
    relay: Option<Arc<Poller>>,
}

fn token(domain: &Arc<Poller>) -> u64 {
    Arc::as_ptr(domain).addr() as u64
}

impl Watch {
    pub(crate) fn new(set: Arc<Poller>, domain: Arc<Poller>) -> io::Result<Self> {
        let bell = Arc::new(Bell::new()?);
        set.add(&bell, 0, Interest::Read)?;
        // Opening a descriptor may log, so a relay starts outside the context's lock.
        let mut fresh = None;
        loop {
            match CONTEXT.with(|context| context.watch(&set, &domain, &mut fresh))? {
                Break(relay) => return Ok(Self { set, bell, domain, relay }),
                Continue(()) => fresh = Some(Relay::start()?),
            }
        }
    }

    /// Call it once the domain is armed, and without its lock, for which a fork waits first.
    pub(crate) fn arm(&self) -> bool {
        self.relay.as_ref().is_none_or(|relay| {
            CONTEXT.with(|context| {
                let asleep = &mut context.watched.entry(token(&self.domain)).or_default().asleep;
                enlist(asleep, &self.bell);
            });
            relay.modify(&self.domain, token(&self.domain), Interest::ReadOnce).is_ok()
        })
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.set.remove(&self.bell);
        let unused = CONTEXT.with(|Context { watched, relay, .. }| {
            let watchers = watched.get_mut(&token(&self.domain))?;
            withdraw(&mut watchers.asleep, &self.bell);
            match &self.relay {
                None => {
                    watchers.direct -= 1;
                    self.set.remove(&self.domain);
                }
                Some(relay) => {
                    watchers.relayed -= 1;
                    if watchers.relayed == 0 {
                        relay.remove(&self.domain);
                    }
                }
            }
            watched.retain(|_, watchers| watchers.direct + watchers.relayed > 0);
            relay.take_if(|_| watched.values().all(|watchers| watchers.relayed == 0))
        });
        drop(unused);
    }
}
