//! Sleeping on a shared domain from an event loop, as one more sleeper with a bell.

use std::fmt;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use selvedge_linux::os::{Interest, Poller};

use super::{Bell, Shared};
use crate::wait::Drive;
use crate::wait::sealed::Key;
use crate::{Error, Result};

/// A descriptor for one event loop to sleep on; see [`Shared::watcher`].
pub struct Watcher {
    poller: Poller,
    bell: Arc<Bell>,
}

impl<D: Drive + 'static> Shared<D> {
    /// A descriptor to poll with others. After a successful [`try_wait`](Self::try_wait), it becomes
    /// readable when progress is needed or another thread has used the domain. This call takes the
    /// lock, so drop any [`Guard`](super::Guard) first.
    ///
    /// A watcher keeps the descriptor of the domain that it was made on, so make a new one after
    /// replacing the domain: the new domain's traffic never wakes the old watcher.
    pub fn watcher(&self) -> Result<Watcher> {
        let made = Poller::new().and_then(|poller| {
            let bell = Arc::new(Bell::new()?);
            poller.add(self.enter().domain.raw(Key), 0, Interest::Read)?;
            poller.add(&*bell, 1, Interest::Read)?;
            Ok(Watcher { poller, bell })
        });
        made.map_err(|error| Error::system("cannot make a descriptor to wait on", &error))
    }

    /// Prepares to sleep on `watcher`. False if there was work to do, or if `ready` holds: then
    /// do not sleep.
    pub fn try_wait(&self, watcher: &Watcher, ready: impl FnOnce(&mut D) -> bool) -> bool {
        let mut state = self.enter();
        state.forget(&watcher.bell);
        let idle = state.arm() && !ready(&mut state.domain);
        if idle {
            state.sleepers.push(watcher.bell.clone());
        }
        idle
    }
}

impl AsFd for Watcher {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.poller.as_fd()
    }
}

impl fmt::Debug for Watcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Watcher").finish_non_exhaustive()
    }
}
