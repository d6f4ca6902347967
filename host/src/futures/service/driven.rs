//! A state machine that a task advances whenever its endpoint changes.
//!
//! The machine is locked only under the endpoint's lock. So it needs no care of its own in a fork,
//! and no waker runs while it is locked.

use std::sync::{Arc, Mutex, PoisonError};
use std::task::Waker;

use selvedge_linux::os::Origin;

use super::task::{Start, Task};
use crate::{AsyncEndpoint, Endpoint, Error, Result, inherited};

/// The steps of each kind in one advance, so that a flood cannot keep the lock.
pub(super) const BUDGET: usize = 256;

pub(super) trait Machine: Send + 'static {
    /// Deals with what has happened, and says whether anything had.
    fn advance(&mut self, endpoint: &mut Endpoint) -> bool;

    /// When it must advance even if nothing happens.
    fn deadline(&self) -> Option<u64> {
        None
    }

    /// The tasks that can go on.
    fn take_woken(&mut self) -> Vec<Waker> {
        Vec::new()
    }

    /// No task advances it any more.
    fn close(&mut self) {}
}

struct Parts<M> {
    endpoint: AsyncEndpoint,
    machine: Mutex<M>,
}

impl<M: Machine> Parts<M> {
    fn lend<T>(&self, action: impl FnOnce(&mut M) -> T) -> (T, Vec<Waker>) {
        let mut machine = self.machine.lock().unwrap_or_else(PoisonError::into_inner);
        (action(&mut machine), machine.take_woken())
    }

    fn enter<T>(&self, action: impl FnOnce(&mut M, &mut Endpoint) -> T) -> T {
        wake(self.endpoint.with(|endpoint| self.lend(|machine| action(machine, endpoint))))
    }

    async fn wait_until<T>(
        &self,
        deadline: Option<u64>,
        mut condition: impl FnMut(&mut M, &mut Endpoint) -> Option<T>,
    ) -> Option<T> {
        let ended = self.endpoint.wait_until(deadline, |endpoint| {
            let (value, woken) = self.lend(|machine| condition(machine, endpoint));
            (value.is_some() || !woken.is_empty()).then_some((value, woken))
        });
        ended.await.and_then(wake)
    }
}

fn wake<T>((value, woken): (T, Vec<Waker>)) -> T {
    woken.into_iter().for_each(Waker::wake);
    value
}

/// The task's hold on the machine.
struct Driver<M: Machine>(Arc<Parts<M>>);

impl<M: Machine> Driver<M> {
    async fn run(self) {
        let mut alarm: Option<u64> = None;
        loop {
            let changed = self.0.wait_until(alarm, |machine, endpoint| {
                let (worked, deadline) = (machine.advance(endpoint), machine.deadline());
                (worked || deadline != alarm).then_some(deadline)
            });
            alarm = changed.await.flatten();
        }
    }
}

impl<M: Machine> Drop for Driver<M> {
    fn drop(&mut self) {
        self.0.enter(|machine, _| machine.close());
    }
}

/// The program's hold on it. Dropping this stops the task.
pub(super) struct Driven<M: Machine> {
    parts: Arc<Parts<M>>,
    task: Arc<Task>,
    origin: Origin,
}

impl<M: Machine> Driven<M> {
    pub(super) fn new(endpoint: AsyncEndpoint, machine: M, start: Start) -> Result<Self> {
        let parts = Arc::new(Parts { endpoint, machine: Mutex::new(machine) });
        let task = Task::start(Box::pin(Driver(parts.clone()).run()), start);
        let task = task.map_err(|error| Error::system("cannot drive the calls", &error))?;
        Ok(Self { parts, task, origin: Origin::here() })
    }

    pub(super) fn endpoint(&self) -> &AsyncEndpoint {
        &self.parts.endpoint
    }

    fn owned(&self) -> Result<()> {
        if self.origin.is_inherited() { Err(inherited::ERROR.into()) } else { Ok(()) }
    }

    /// Lends out the machine. Like the next call, it fails only in a forked child.
    pub(super) fn enter<T>(&self, action: impl FnOnce(&mut M, &mut Endpoint) -> T) -> Result<T> {
        self.owned().map(|()| self.parts.enter(action))
    }

    /// Waits until `condition` gives a value. It must give one if it has changed anything.
    pub(super) async fn wait_until<T>(
        &self,
        mut condition: impl FnMut(&mut M, &mut Endpoint) -> Option<T>,
    ) -> Result<T> {
        loop {
            self.owned()?;
            let ended = self.parts.wait_until(None, |machine, endpoint| {
                self.owned().ok().and_then(|()| condition(machine, endpoint))
            });
            if let Some(value) = ended.await {
                return Ok(value);
            }
        }
    }
}

impl<M: Machine> Drop for Driven<M> {
    fn drop(&mut self) {
        match self.owned() {
            Ok(()) => self.task.stop(),
            // A thread that this process lacks may have been polling it.
            Err(_) => std::mem::forget(self.task.clone()),
        }
    }
}
