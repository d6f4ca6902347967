//! A domain at a fixed address, whose owner marks where it enters and leaves.
//!
//! There is no way to the domain but through its gate, so no call can miss its mark. The gate's one
//! test is also the test for a forked child.

use std::cell::Cell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use selvedge_linux::os::{Gate, Pass, Users};

use super::domain::{Domain, Inside};
use super::sealed;
use crate::attendant::{Attendance, Ward};
use crate::{Drive, ErrorKind, Progress, inherited};

/// The owner's handle. Like the domain, it is for one thread at a time.
pub struct Home {
    attendance: Option<Attendance>,
    gate: Arc<Gate<Domain>>,
    _unshared: PhantomData<Cell<()>>,
}

/// The owner's use of the domain. It must end before the next begins.
pub struct Entered<'a, D> {
    domain: D,
    is_owned: bool,
    _pass: Pass<'a>,
}

impl Home {
    /// Moves a domain to where it stays.
    pub fn new(domain: Domain) -> Self {
        let has_thread = domain.config().progress_thread;
        let gate =
            Gate::new(domain, if has_thread { Users::OwnerAndVisitors } else { Users::Owner });
        Self { attendance: None, gate, _unshared: PhantomData }
    }

    /// Has the progress thread attend it from now on, unless that is turned off.
    pub fn attend(&mut self) {
        if self.attendance.is_none() && self.look().config().progress_thread {
            let attendance = Attendance::begin(&self.look(), self.gate.clone());
            self.attendance = attendance;
        }
    }

    /// Enters the domain, to change it.
    #[inline(always)]
    pub fn enter(&mut self) -> Entered<'_, &mut Domain> {
        let gate = &*self.gate;
        let (_pass, is_owned) = gate.enter();
        // SAFETY: this is the only handle, and the mark keeps visitors out.
        Entered { domain: unsafe { &mut *gate.get() }, is_owned, _pass }
    }

    /// Enters it to read. Two such uses must not overlap.
    #[inline(always)]
    pub(crate) fn look(&self) -> Entered<'_, &Domain> {
        let gate = &*self.gate;
        let (_pass, is_owned) = gate.enter();
        // SAFETY: as above.
        Entered { domain: unsafe { &*gate.get() }, is_owned, _pass }
    }

    /// As [`Domain::wait_until`](crate::Domain::wait_until).
    #[inline]
    pub fn wait_until<T>(
        &mut self,
        timeout: Option<Duration>,
        condition: impl FnMut(&mut Self) -> Option<T>,
    ) -> Option<T> {
        super::until(self, timeout, condition)
    }
}

impl Drive for Home {}

impl sealed::Engine for Home {
    #[inline(always)]
    fn raw(&self, _: sealed::Key) -> impl Deref<Target = Domain> {
        self.look()
    }

    #[inline(always)]
    fn step(&mut self, _: sealed::Key) -> Progress {
        self.enter().progress()
    }

    fn arm(&mut self, _: sealed::Key) -> bool {
        self.enter().try_wait()
    }
}

impl Ward for Arc<Gate<Domain>> {
    fn lend(&self, insists: bool, note: &Waker, attend: &mut dyn FnMut(&mut Domain)) {
        if (self.is_left_alone() || insists)
            && let Some(_visit) = self.try_visit(note)
        {
            // SAFETY: the visit keeps the owner out.
            let domain = unsafe { &mut *self.get() };
            if !domain.is_reserved {
                attend(domain);
            }
        }
    }
}

impl Entered<'_, &mut Domain> {
    /// The message path, unless this is a forked child.
    #[inline(always)]
    pub fn inside(&mut self) -> Result<Inside<'_>, ErrorKind> {
        // SAFETY: the gate refuses a forked child.
        if self.is_owned { Ok(unsafe { Inside::new(self.domain) }) } else { Err(inherited::ERROR) }
    }

    /// Leaves, having sent what transports hold back: a send that is reported must be on its way.
    #[inline(always)]
    pub fn leave_flushed(mut self) {
        if let Ok(mut inside) = self.inside() {
            inside.flush();
        }
    }
}

impl<D: Deref<Target = Domain>> Deref for Entered<'_, D> {
    type Target = Domain;

    #[inline(always)]
    fn deref(&self) -> &Domain {
        &self.domain
    }
}

impl DerefMut for Entered<'_, &mut Domain> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Domain {
        self.domain
    }
}
