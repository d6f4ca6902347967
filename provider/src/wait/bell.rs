//! One descriptor for a program to sleep on, standing for any number of queues and counters.

use std::os::fd::{AsRawFd, RawFd};
use std::sync::{Arc, Mutex};

use selvedge::Watcher;
use selvedge_linux::os::{self, Interest, Poller};

use super::Source;
use super::condition::Condition;
use crate::engine::Engine;
use crate::errno::Result;
use crate::objects::event_queue::Events;
use crate::origin::{Check, Origin};
use crate::threads::lock;

pub struct Bell {
    pub origin: Origin,
    pub condition: Option<Arc<Condition>>,
    /// Readable once rung, and when a watcher is, since it is every watcher's set.
    pub(super) poller: Arc<Poller>,
    rung: os::Bell,
    members: Mutex<Members>,
}

#[derive(Default)]
struct Members {
    domains: Vec<Watched>,
    /// An event queue rings for every event.
    events: Vec<Arc<Events>>,
}

struct Watched {
    engine: Arc<Engine>,
    watcher: Watcher,
    sources: Vec<Source>,
}

/// Something that a bell stands for.
pub enum Member<'a> {
    InDomain(&'a Arc<Engine>, Source),
    Events(&'a Arc<Events>),
}

/// What arming found, from the best reason to sleep to the worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outlook {
    Quiet,
    NeedsProgress,
    News,
}

impl Bell {
    pub fn new(with_condition: bool) -> Result<Self> {
        let (poller, rung) = (Arc::new(Poller::new()?), os::Bell::new()?);
        poller.add(&rung, 0, Interest::Read)?;
        let condition = with_condition.then(|| Condition::new(poller.clone())).transpose()?;
        Ok(Self { origin: Origin::here(), condition, poller, rung, members: Mutex::default() })
    }

    pub fn add(&self, member: Member<'_>) -> Result {
        self.origin.check()?;
        let Members { domains, events } = &mut *lock(&self.members);
        match member {
            Member::Events(queue) => events.push(queue.clone()),
            Member::InDomain(engine, source) => {
                match domains.iter_mut().find(|it| Arc::ptr_eq(&it.engine, engine)) {
                    Some(watched) => watched.sources.push(source),
                    None => {
                        engine.control()?.always_lock();
                        let watcher = engine.shared.watcher_in(Some(self.poller.clone()))?;
                        domains.push(Watched {
                            engine: engine.clone(),
                            watcher,
                            sources: vec![source],
                        });
                    }
                }
            }
        }
        // Whoever sleeps has not armed the newcomer.
        self.ring();
        Ok(())
    }

    pub fn remove(&self, member: Member<'_>) {
        let Members { domains, events } = &mut *lock(&self.members);
        match member {
            Member::Events(queue) => events.retain(|other| !Arc::ptr_eq(other, queue)),
            Member::InDomain(engine, source) => domains.retain_mut(|watched| {
                if Arc::ptr_eq(&watched.engine, engine) {
                    watched.sources.retain(|other| !other.is(&source));
                }
                !watched.sources.is_empty()
            }),
        }
    }

    /// Prepares for a sleep, which is safe only if all is quiet.
    pub fn arm(&self) -> Result<Outlook> {
        self.origin.check()?;
        self.rung.clear();
        let Members { domains, events } = &*lock(&self.members);
        let outlook = domains.iter().map(Watched::arm).max().unwrap_or(Outlook::Quiet);
        if !events.iter().all(|events| events.is_empty()) {
            return Ok(Outlook::News);
        }
        self.condition.iter().filter(|_| outlook == Outlook::Quiet).for_each(|it| it.arm());
        Ok(outlook)
    }

    pub fn ring(&self) {
        self.rung.ring();
    }

    pub fn descriptor(&self) -> RawFd {
        self.poller.as_raw_fd()
    }
}

impl Watched {
    fn arm(&self) -> Outlook {
        let mut news = false;
        let mut look = |domain: &mut _| {
            self.engine.tell_losses(domain);
            self.sources.iter().for_each(|source| news |= source.take_news(domain));
            news
        };
        match self.engine.shared.try_wait(&self.watcher, &mut look) {
            true => Outlook::Quiet,
            false if self.engine.poll(look) == Ok(true) => Outlook::News,
            false => Outlook::NeedsProgress,
        }
    }
}
