//! Making progress while no task does: poll for a moment after any activity, and then sleep on the
//! domain's descriptor. The driver is a thread, or a task of Tokio's.

use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::task::{Wake, Waker};

use selvedge_linux::os::{self, Bell, Descriptor};

use super::state::Locked;
use crate::wait::{Pace, Pacer};

enum Next {
    Poll,
    /// Let another process have the core, if one wants it.
    Yield,
    /// Sleep until the descriptor is readable, or the waker is woken.
    Sleep,
}

pub(super) struct Driver {
    state: Locked,
    pacer: Pacer,
}

impl Driver {
    pub(super) fn new(state: Locked) -> Self {
        Self { state, pacer: Pacer::new(None) }
    }

    /// None once the endpoint has closed.
    fn turn(&mut self, waker: &Waker) -> Option<Next> {
        self.state.enter(|state| {
            state.sleeper = None;
            let spin = state.endpoint.raw.config().spin;
            match self.pacer.after_poll(state.step(), spin) {
                Pace::Poll => Next::Poll,
                Pace::Sleep(_) if crate::Domain::try_wait(&mut state.endpoint) => {
                    state.sleeper = Some(waker.clone());
                    Next::Sleep
                }
                Pace::Sleep(_) => {
                    state.changed = true;
                    self.pacer = Pacer::new(None);
                    Next::Poll
                }
                Pace::Yield | Pace::GiveUp => Next::Yield,
            }
        })
    }

    pub(super) fn run_on_thread(mut self, descriptor: Descriptor) -> io::Result<()> {
        let bell = Arc::new(Alert(Bell::new()?));
        let waker = Waker::from(bell.clone());
        let run = move || {
            while let Some(next) = self.turn(&waker) {
                if let Next::Sleep = next {
                    os::sleep([descriptor.as_fd(), bell.0.as_fd()], None);
                    bell.0.clear();
                } else {
                    // Even between polls, so that tasks can get the lock.
                    std::thread::yield_now();
                }
            }
        };
        os::spawn("selvedge", run).map(drop)
    }

    #[cfg(feature = "tokio")]
    pub(super) fn run_on_tokio(mut self, descriptor: Descriptor) -> io::Result<()> {
        use std::task::{Poll, ready};

        use tokio::io::Interest;
        use tokio::io::unix::AsyncFd;

        let runtime = tokio::runtime::Handle::try_current().map_err(io::Error::other)?;
        // SAFETY: it owns the descriptor, which stays open and the same in this process. A forked
        // child cannot use its parent's runtime.
        let descriptor =
            unsafe { AsyncFd::register_with_interest(descriptor, Interest::READABLE) }?;
        runtime.spawn(std::future::poll_fn(move |context| {
            match self.turn(context.waker()) {
                None => return Poll::Ready(()),
                Some(Next::Poll) => {}
                Some(Next::Yield) => std::thread::yield_now(),
                // Tokio hears only of edges, and a descriptor that stays readable has no new one.
                Some(Next::Sleep) if descriptor.get_ref().is_readable() => {}
                Some(Next::Sleep) => match ready!(descriptor.poll_read_ready(context)) {
                    Ok(mut readiness) => readiness.clear_ready(),
                    Err(_) => return Poll::Ready(()),
                },
            }
            context.waker().wake_by_ref();
            Poll::Pending
        }));
        Ok(())
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.state.enter(|state| {
            state.undriven = true;
            state.wake_all();
        });
    }
}

struct Alert(Bell);

impl Wake for Alert {
    fn wake(self: Arc<Self>) {
        self.0.ring();
    }
}
