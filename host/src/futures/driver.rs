//! Making progress while no task does: poll for a moment after any activity, and then sleep on the
//! domain's descriptor. The driver is a thread, or a task of Tokio's.

use std::io;
use std::sync::Arc;
use std::task::Waker;

use super::state::Locked;
use crate::system::{self, Bell};
use crate::wait::{Pacer, Sleep, Turn};

pub(super) struct Driver(pub(super) Locked);

impl Driver {
    fn pacer(&self) -> Pacer {
        self.0.enter(|state| state.endpoint.raw.look().pacer(None)).expect("the endpoint is open")
    }

    /// It is done once the endpoint has closed. Unlike a thread, a task may be kept waiting.
    fn turn(&self, may_sleep: bool, waker: &Waker, is_thread: bool) -> Turn<()> {
        let turn = self.0.enter(|state| {
            let turn = state.turn(may_sleep);
            state.sleepers.driver = matches!(turn, Turn::Sleep(_)).then(|| waker.clone());
            state.endpoint.raw.look().owner_waits.set(is_thread && state.sleepers.driver.is_some());
            turn
        });
        turn.unwrap_or(Turn::Done(()))
    }

    pub(super) fn run_on_thread(self) -> io::Result<()> {
        let (bell, pacer) = (Arc::new(Bell::new()?), self.pacer());
        let waker = Waker::from(bell.clone());
        let turn = move |may_sleep| match self.turn(may_sleep, &waker, true) {
            Turn::Sleep(sleep) => Turn::Sleep(Sleep { bell: Some(bell.clone()), ..sleep }),
            other => {
                // Even between polls, so that tasks can get the lock.
                std::thread::yield_now();
                other
            }
        };
        system::spawn("selvedge", || _ = pacer.run(turn)).map(drop)
    }

    #[cfg(feature = "tokio")]
    pub(super) fn run_on_tokio(self) -> io::Result<()> {
        use std::ops::ControlFlow::{Break, Continue};
        use std::task::{Poll, ready};

        use tokio::io::Interest;
        use tokio::io::unix::AsyncFd;

        let runtime = tokio::runtime::Handle::try_current().map_err(io::Error::other)?;
        let poller = self.0.enter(|state| state.endpoint.raw.look().poller().clone());
        let (poller, mut pacer) = (poller.expect("the endpoint is open"), self.pacer());
        // SAFETY: it shares the descriptor, which stays open and the same in this process. A forked
        // child cannot use its parent's runtime.
        let descriptor = unsafe { AsyncFd::register_with_interest(poller, Interest::READABLE) }?;
        runtime.spawn(std::future::poll_fn(move |context| {
            match pacer.take(|may_sleep| self.turn(may_sleep, context.waker(), false)) {
                Break(_) => return Poll::Ready(()),
                Continue(None) => {}
                // Tokio hears only of edges, and a descriptor that stays readable has no new one.
                Continue(Some(_)) if descriptor.get_ref().is_readable() => {}
                Continue(Some(_)) => match ready!(descriptor.poll_read_ready(context)) {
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
        self.0.enter(|state| {
            state.undriven = true;
            state.wake_all();
        });
    }
}
