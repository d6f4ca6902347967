//! The way into a domain's engine, with a lock only where threads can meet.

use std::cell::RefCell;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use selvedge::{Config, EndpointId, Guard, PeerId, raw};

use crate::abi::FI_EBUSY;
use crate::errno::{Errno, Result};
use crate::threads::{self, Threaded};

/// Hears of a lost peer, and its context.
type Listener = Box<dyn Fn(PeerId, u64)>;

pub struct Engine {
    /// What `shared` guards.
    domain: NonNull<raw::Domain>,
    /// False only while the program lets one thread in at a time, the provider has no thread of
    /// its own, and nobody sleeps outside the provider.
    locked: AtomicBool,
    pub shared: raw::Shared,
    listeners: RefCell<Vec<(EndpointId, Listener)>>,
}

// SAFETY: `domain` and `listeners` are used under the lock, or by one thread at a time.
unsafe impl Send for Engine {}
// SAFETY: as above.
unsafe impl Sync for Engine {}

/// Exclusive use of a domain, and of the cells of its objects.
pub struct Entered<'a> {
    engine: &'a Engine,
    domain: NonNull<raw::Domain>,
    _guard: Option<Guard<'a, raw::Domain>>,
}

impl Engine {
    pub fn new(config: &Config, thread_safe: bool, automatic: bool) -> Result<Arc<Self>> {
        // SAFETY: nothing in the provider moves the engine out of its domain.
        let domain = unsafe { raw::Domain::new(config) }?;
        let shared = match automatic {
            true => raw::Shared::with_progress_thread(domain)?,
            false => raw::Shared::new(domain),
        };
        let domain = NonNull::from(&mut *shared.lock());
        let locked = AtomicBool::new(thread_safe || automatic);
        let engine = Arc::new(Self { domain, locked, shared, listeners: RefCell::default() });
        if automatic {
            threads::record(&engine);
        }
        Ok(engine)
    }

    /// Takes the lock from now on, because leaving it is what wakes those who sleep.
    pub fn always_lock(&self) {
        self.locked.store(true, Relaxed);
    }

    /// Enters if that takes no lock. No caller enters twice at once.
    #[inline(always)]
    pub fn enter_unlocked(&self) -> Option<Entered<'_>> {
        let entered = || Entered { engine: self, domain: self.domain, _guard: None };
        (!self.locked.load(Relaxed)).then(entered)
    }

    #[inline(always)]
    pub fn enter(&self) -> Entered<'_> {
        let locked =
            || Entered { engine: self, domain: self.domain, _guard: Some(self.shared.lock()) };
        self.enter_unlocked().unwrap_or_else(locked)
    }

    /// Makes progress once, and lets `look` read the domain and take completions.
    #[inline(always)]
    pub fn poll<T>(&self, look: impl FnOnce(&mut raw::Domain) -> T) -> T {
        let Some(mut entered) = self.enter_unlocked() else { return self.poll_locked(look) };
        entered.progress();
        self.tell_losses(&mut entered);
        look(&mut entered)
    }

    #[inline(never)]
    fn poll_locked<T>(&self, look: impl FnOnce(&mut raw::Domain) -> T) -> T {
        self.shared.poll_with(|domain| {
            self.tell_losses(domain);
            look(domain)
        })
    }

    pub fn wait_until<T>(
        &self,
        timeout: Option<Duration>,
        mut condition: impl FnMut(&mut raw::Domain) -> Option<T>,
    ) -> Option<T> {
        self.shared.wait_until(timeout, |domain| {
            self.tell_losses(domain);
            condition(domain)
        })
    }

    /// Discards an endpoint's unfinished work, and waits only for injects, which the program cannot
    /// wait for itself. While a stopped peer may still write to a buffer, it fails with
    /// `FI_EBUSY`, and can be called again.
    pub fn close(&self, endpoint: EndpointId) -> Result {
        let entered = self.enter();
        self.listeners.borrow_mut().retain(|&(owner, _)| owner != endpoint);
        let (linger, patience) = (entered.config().timeouts.linger, entered.close_patience());
        drop(entered);
        self.wait_until(Some(linger), |it| {
            (it.is_inherited() || it.is_drained(endpoint)).then_some(())
        });
        // A second call finds it closed already.
        let _ = self.enter().abort_endpoint(endpoint, false);
        let released = self.wait_until(Some(patience), |it| it.is_released(endpoint).then_some(()));
        released.ok_or_else(|| {
            log::error!("cannot close an endpoint: a stopped peer may still write to its buffers");
            Errno(FI_EBUSY)
        })
    }

    /// Call it inside the engine.
    #[inline(always)]
    pub fn tell_losses(&self, domain: &mut raw::Domain) {
        #[cold]
        fn tell(engine: &Engine, domain: &mut raw::Domain) {
            while let Some(lost) = domain.next_loss() {
                let Ok(context) = domain.peer_context(lost.peer) else { continue };
                engine.listeners.borrow().iter().for_each(|(_, hear)| hear(lost.peer, context));
            }
        }
        if domain.has_losses() {
            tell(self, domain);
        }
    }
}

impl Threaded for Engine {
    fn stop(&self) {
        self.shared.stop_progress_thread();
    }
}

impl Entered<'_> {
    /// Calls `listener` for each peer that is lost, until the endpoint is closed.
    pub fn listen(&mut self, endpoint: EndpointId, listener: impl Fn(PeerId, u64) + 'static) {
        self.engine.listeners.borrow_mut().push((endpoint, Box::new(listener)));
    }
}

impl Deref for Entered<'_> {
    type Target = raw::Domain;

    #[inline(always)]
    fn deref(&self) -> &raw::Domain {
        // SAFETY: the engine keeps the domain in place, and the lock or the program's threading
        // level keeps every other thread out.
        unsafe { self.domain.as_ref() }
    }
}

impl DerefMut for Entered<'_> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut raw::Domain {
        // SAFETY: as above.
        unsafe { self.domain.as_mut() }
    }
}
