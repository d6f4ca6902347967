//! A domain at a fixed address, whose owner marks where it enters and leaves.
//!
//! There is no way to the domain but through its gate, so no call can miss its mark. The gate's one
//! test is also the test for a forked child.

use std::cell::Cell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use selvedge_linux::os::{Gate, Pass, Users};

use super::domain::{Domain, Inside};
use crate::{ErrorKind, inherited};

/// The owner's handle. Like the domain, it is for one thread at a time.
pub(crate) struct Home(Arc<Gate<Domain>>, PhantomData<Cell<()>>);

/// The owner's use of the domain. It must end before the next begins.
pub(crate) struct Entered<'a, D> {
    domain: D,
    is_owned: bool,
    _pass: Pass<'a>,
}

impl Home {
    pub(crate) fn new(domain: Domain) -> Self {
        Self(Gate::new(domain, Users::Owner), PhantomData)
    }

    #[inline(always)]
    pub(crate) fn enter(&mut self) -> Entered<'_, &mut Domain> {
        let (_pass, is_owned) = self.0.enter();
        // SAFETY: this is the only handle, and the mark keeps visitors out.
        Entered { domain: unsafe { &mut *self.0.get() }, is_owned, _pass }
    }

    #[inline(always)]
    pub(crate) fn look(&self) -> Entered<'_, &Domain> {
        let (_pass, is_owned) = self.0.enter();
        // SAFETY: as above.
        Entered { domain: unsafe { &*self.0.get() }, is_owned, _pass }
    }
}

impl Entered<'_, &mut Domain> {
    /// The message path, unless this is a forked child.
    #[inline(always)]
    pub(crate) fn inside(&mut self) -> Result<Inside<'_>, ErrorKind> {
        // SAFETY: the gate refuses a forked child.
        if self.is_owned { Ok(unsafe { Inside::new(self.domain) }) } else { Err(inherited::ERROR) }
    }

    /// Leaves, having sent what transports hold back: a send that is reported must be on its way.
    #[inline(always)]
    pub(crate) fn leave_flushed(mut self) {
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
