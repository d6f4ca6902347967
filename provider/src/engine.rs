//! The way into a domain's engine, with a lock only where threads can meet.

use std::cell::RefCell;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::sync::{Arc, OnceLock};
use std::task::Waker;
use std::time::Duration;

use selvedge::{Config, EndpointId, Guard, OpId, PeerId, raw};
use selvedge_linux::os::{Gate, Interruptible, Pass, Users, Visit};

use crate::abi::{FI_EBUSY, FI_EINTR, FI_ETIMEDOUT};
use crate::errno::{Errno, Result};
use crate::origin::{Check, Origin};

/// Hears of a lost peer, and its context.
type Listener = Box<dyn Fn(PeerId, u64)>;

#[derive(Default)]
struct Listeners(RefCell<Vec<(EndpointId, Listener)>>);

// SAFETY: it is used only inside the engine, and so by one thread at a time.
unsafe impl Send for Listeners {}
// SAFETY: as above.
unsafe impl Sync for Listeners {}

impl Listeners {
    #[inline(always)]
    fn tell_losses(&self, domain: &mut raw::Domain) {
        #[cold]
        fn tell(listeners: &Listeners, domain: &mut raw::Domain) {
            while let Some(lost) = domain.next_loss() {
                let Ok(context) = domain.peer_context(lost.peer) else { continue };
                listeners.0.borrow().iter().for_each(|(_, hear)| hear(lost.peer, context));
            }
        }
        if domain.has_losses() {
            tell(self, domain);
        }
    }
}

pub struct Engine {
    /// It is set once there is something to attend, and is dropped first.
    attendance: OnceLock<Option<raw::Attendance>>,
    /// What `shared` guards.
    domain: NonNull<raw::Domain>,
    /// Under `FI_THREAD_DOMAIN`, data calls are its owner and control calls its visitors. It is held
    /// if anyone sleeps outside the provider.
    gate: Arc<Gate<()>>,
    pub courtesy: raw::Courtesy,
    pub origin: Origin,
    pub shared: Arc<raw::Shared>,
    listeners: Arc<Listeners>,
}

// SAFETY: `domain` is used by one thread at a time, as `gate` and the lock see to.
unsafe impl Send for Engine {}
// SAFETY: as above.
unsafe impl Sync for Engine {}

/// Exclusive use of a domain, and of the cells of its objects.
pub struct Entered<'a> {
    engine: &'a Engine,
    domain: raw::Inside<'a>,
    right: Right<'a>,
}

#[expect(dead_code, reason = "each is held until it is dropped")]
enum Right<'a> {
    Passed(Pass<'a>),
    Locked(Guard<'a, raw::Domain>),
    Visiting(Guard<'a, raw::Domain>, Visit<'a>),
}

impl Engine {
    pub fn new(config: &Config, thread_safe: bool) -> Result<Arc<Self>> {
        let gate = Gate::new((), if thread_safe { Users::Many } else { Users::OwnerAndVisitors });
        // SAFETY: nothing in the provider moves the engine out of its domain.
        let shared = Arc::new(raw::Shared::new(unsafe { raw::Domain::new(config) }?));
        let domain = NonNull::from(&mut *shared.lock());
        let (courtesy, origin) = (raw::Courtesy::default(), Origin::here());
        let (attendance, listeners) = Default::default();
        Ok(Arc::new(Self { attendance, domain, gate, courtesy, origin, shared, listeners }))
    }

    #[inline(always)]
    fn entered<'a>(&'a self, right: Right<'a>) -> Entered<'a> {
        // SAFETY: `shared` keeps the domain in place. The right keeps every other thread out, and a
        // forked child gets none.
        let domain = unsafe { raw::Inside::new(&mut *self.domain.as_ptr()) };
        Entered { engine: self, domain, right }
    }

    #[inline(always)]
    fn lock(&self) -> Result<Guard<'_, raw::Domain>> {
        self.origin.check().map(|()| self.shared.lock())
    }

    /// Enters for a data call without the domain's lock, unless the gate is held.
    #[inline(always)]
    fn enter_as_owner(&self) -> Option<Entered<'_>> {
        let (pass, is_inside) = self.gate.enter();
        is_inside.then(|| self.entered(Right::Passed(pass)))
    }

    /// Enters for a data call, if that takes no lock. No caller enters twice at once.
    #[inline(always)]
    pub fn enter_unlocked(&self) -> Option<Entered<'_>> {
        Some(self.entered(Right::Passed(self.gate.pass()?)))
    }

    /// Enters for a data call, which the threading level may keep apart from other data calls.
    #[inline(always)]
    pub fn enter(&self) -> Result<Entered<'_>> {
        match self.enter_as_owner() {
            Some(entered) => Ok(entered),
            None => Ok(self.entered(Right::Locked(self.lock()?))),
        }
    }

    /// Enters for a control call, which any thread may make at any time.
    pub fn control(&self) -> Result<Entered<'_>> {
        Ok(self.entered(Right::Visiting(self.lock()?, self.gate.visit())))
    }

    /// A data call that makes progress once, and lets `look` read the domain and take completions.
    #[inline(always)]
    pub fn poll<T>(&self, look: impl FnOnce(&mut raw::Domain) -> T) -> Result<T> {
        let Some(mut entered) = self.enter_as_owner() else { return self.poll_locked(look) };
        entered.progress();
        self.tell_losses(&mut entered);
        Ok(look(&mut entered))
    }

    #[inline(never)]
    fn poll_locked<T>(&self, look: impl FnOnce(&mut raw::Domain) -> T) -> Result<T> {
        self.origin.check()?;
        Ok(self.shared.poll_with(|domain| {
            self.tell_losses(domain);
            look(domain)
        }))
    }

    /// A data call that blocks. It fails with `FI_ETIMEDOUT`, or with `FI_EINTR` once a signal
    /// handler has run on this thread.
    pub fn wait_until<T>(
        &self,
        timeout: Option<Duration>,
        mut condition: impl FnMut(&mut raw::Domain) -> Option<T>,
    ) -> Result<T> {
        self.origin.check()?;
        let mut wait = Interruptible::begin();
        let ended = self.shared.wait_until(timeout, |domain| {
            self.tell_losses(domain);
            let value = condition(domain).map(Ok);
            value.or_else(|| wait.is_interrupted().then_some(Err(Errno(FI_EINTR))))
        });
        ended.unwrap_or(Err(Errno(FI_ETIMEDOUT)))
    }

    /// Discards an endpoint's unfinished work, and waits only for injects, which the program cannot
    /// wait for itself. If a peer breaks the protocol to keep a buffer, it fails with `FI_EBUSY`.
    pub fn close(&self, endpoint: EndpointId) -> Result {
        let entered = self.control()?;
        self.listeners.0.borrow_mut().retain(|&(owner, _)| owner != endpoint);
        let (linger, patience) = (entered.config().timeouts.linger, entered.close_patience());
        // Other threads go on between this one's polls, with the lock.
        entered.always_lock();
        drop(entered);
        self.shared.wait_until(Some(linger), |it| it.is_drained(endpoint).then_some(()));
        // A second call finds it closed already.
        let _ = self.shared.lock().abort_endpoint(endpoint, false);
        let wait = |limit| self.shared.wait_until(limit, |it| it.is_gone(endpoint).then_some(()));
        // Links that hold no buffer end within their own time limits.
        let released = wait(Some(patience)).or_else(|| {
            let is_released = self.shared.lock().is_released(endpoint);
            is_released.then(|| wait(None))?
        });
        self.gate.release();
        released.ok_or_else(|| {
            log::error!("cannot close an endpoint: a faulty peer has kept one of its buffers");
            Errno(FI_EBUSY)
        })
    }

    /// Call it inside the engine.
    #[inline(always)]
    pub fn tell_losses(&self, domain: &mut raw::Domain) {
        self.listeners.tell_losses(domain);
    }
}

/// The progress thread comes as a control call does, unless the program has just been there.
struct Ward(Arc<Gate<()>>, Arc<raw::Shared>, Arc<Listeners>);

impl raw::Ward for Ward {
    fn lend(&self, insists: bool, note: &Waker, attend: &mut dyn FnMut(&mut raw::Domain)) {
        let Self(gate, shared, listeners) = self;
        let may_visit = gate.is_left_alone() || insists;
        shared.lend(insists, note, &mut |domain| {
            if may_visit && let Some(_visit) = gate.try_visit(note) {
                attend(domain);
                listeners.tell_losses(domain);
            }
        });
    }
}

impl Entered<'_> {
    /// Has the progress thread attend the domain from now on, and says whether it does.
    pub fn attend(&self) -> bool {
        let Engine { attendance, gate, shared, listeners, .. } = self.engine;
        let begin =
            || raw::Attendance::begin(self, Ward(gate.clone(), shared.clone(), listeners.clone()));
        attendance.get_or_init(|| self.config().progress_thread.then(begin).flatten()).is_some()
    }

    /// Whether an inject that has been posted may stand. Its return is its completion, so with no
    /// progress thread one that has not left is taken back.
    #[inline(always)]
    pub fn keeps_inject(&mut self, op: OpId) -> bool {
        op == OpId::NONE
            || matches!(self.engine.attendance.get(), Some(Some(_)))
            || !self.retract(op)
    }

    /// In a control call: has every later call take the lock, since leaving it wakes those who sleep.
    pub fn always_lock(&self) {
        let Right::Visiting(_, visit) = &self.right else { unreachable!("it is a data call") };
        visit.hold();
    }

    /// Calls `listener` for each peer that is lost, until the endpoint is closed.
    pub fn listen(&mut self, endpoint: EndpointId, listener: impl Fn(PeerId, u64) + 'static) {
        self.engine.listeners.0.borrow_mut().push((endpoint, Box::new(listener)));
    }
}

impl<'a> Deref for Entered<'a> {
    type Target = raw::Inside<'a>;

    #[inline(always)]
    fn deref(&self) -> &Self::Target {
        &self.domain
    }
}

impl DerefMut for Entered<'_> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.domain
    }
}
