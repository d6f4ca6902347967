//! One of the library's futures, which any number of threads and coroutines may wait for.
//!
//! Nothing here touches the interpreter, so all of it runs detached.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::{Arc, Mutex, OnceLock};
use std::task::{Context, Poll, Wake, Waker, ready};
use std::time::Duration;

use selvedge::{AsyncEndpoint, ErrorKind, PeerId};

use crate::detached::lock;
use crate::error::Fault;
use crate::group::Membership;
use crate::handle::Handle;
use crate::service::Asked;

/// How long giving up waits for a peer: to finish a message that is arriving, or to let go of one.
const PATIENCE: Duration = Duration::from_secs(1);

pub enum Value {
    Nothing,
    Word(u64),
    Message { peer: PeerId, tag: u64, size: usize, data: Vec<u8> },
    Bytes(Vec<u8>),
    Question(Arc<Asked>),
}

pub type Outcome = Result<Value, Fault>;
pub type Boxed = Pin<Box<dyn Future<Output = Outcome> + Send>>;

/// What a posted request does, which decides its value and what dropping it means.
#[derive(Clone, Copy, PartialEq)]
pub enum Transfer {
    /// A send or a write.
    Give,
    Read,
    Atomic,
    /// A receive into a vector.
    Receive,
    ReceiveInto,
}

pub enum Job {
    Request(selvedge::Operation, Transfer),
    Collective(Boxed, Arc<Membership>),
    /// A call, or the wait for a question. Dropping it gives it up.
    Service(Boxed),
}

impl Job {
    fn poll(&mut self, context: &mut Context<'_>) -> Poll<Outcome> {
        let (operation, transfer) = match self {
            Self::Request(operation, transfer) => (operation, *transfer),
            Self::Collective(future, _) | Self::Service(future) => {
                return future.as_mut().poll(context);
            }
        };
        let mut done = ready!(Pin::new(operation).poll(context)).checked()?;
        Poll::Ready(Ok(match transfer {
            Transfer::Give | Transfer::Read => Value::Nothing,
            Transfer::Atomic => Value::Word(done.data),
            Transfer::Receive | Transfer::ReceiveInto => {
                let mut data = done.buffer.take().and_then(|it| it.into_vec().ok());
                data.iter_mut().for_each(|data| data.truncate(done.len));
                let data = data.unwrap_or_default();
                Value::Message { peer: done.peer, tag: done.tag, size: done.len, data }
            }
        }))
    }

    /// Ends it, and returns once the caller's buffers are free.
    fn give_up(self, endpoint: &AsyncEndpoint) {
        match self {
            // Nobody else can see its vector, so the message may take as long as it needs.
            Self::Request(_, Transfer::Receive) | Self::Service(_) => {}
            Self::Request(operation, _) => endpoint.withdraw(operation, PATIENCE),
            Self::Collective(mut future, membership) => {
                // One that has ended must not fail its group.
                if endpoint.block_on(future.as_mut(), Some(Duration::ZERO)).is_none() {
                    membership.cancel(endpoint);
                    endpoint.block_on(future.as_mut(), Some(PATIENCE));
                }
            }
        }
    }
}

/// The waker that a job is polled with. It wakes all who wait.
#[derive(Default)]
struct Waiters(Mutex<Vec<Waker>>);

impl Wake for Waiters {
    fn wake(self: Arc<Self>) {
        let woken = std::mem::take(&mut *lock(&self.0));
        woken.into_iter().for_each(Waker::wake);
    }
}

pub struct Task {
    pub handle: Arc<Handle>,
    /// Empty once there is an outcome.
    running: Mutex<Option<(Job, AsyncEndpoint)>>,
    outcome: OnceLock<Outcome>,
    waiters: Arc<Waiters>,
}

impl Task {
    pub fn new(handle: &Arc<Handle>, endpoint: &AsyncEndpoint, job: Job) -> Arc<Self> {
        let (handle, running) = (handle.clone(), Some((job, endpoint.clone())).into());
        Arc::new(Self { handle, running, outcome: OnceLock::new(), waiters: Arc::default() })
    }

    pub fn outcome(&self) -> Option<&Outcome> {
        self.outcome.get()
    }

    /// Whether it has ended. If not, `waker` is woken when it may have.
    pub fn poll(&self, waker: &Waker) -> bool {
        let mut running = lock(&self.running);
        let Some((job, _)) = running.as_mut() else { return true };
        lock(&self.waiters.0).push(waker.clone());
        let all = Waker::from(self.waiters.clone());
        let Poll::Ready(outcome) = job.poll(&mut Context::from_waker(&all)) else { return false };
        self.outcome.get_or_init(|| outcome);
        let _ended = running.take();
        drop(running);
        self.forget(waker);
        all.wake();
        true
    }

    fn forget(&self, waker: &Waker) {
        lock(&self.waiters.0).retain(|other| other.data() != waker.data());
    }

    /// Makes progress until it ends or the time is up, and says whether it has ended.
    pub fn wait(&self, time: Duration) -> bool {
        let Some(endpoint) = lock(&self.running).as_ref().map(|it| it.1.clone()) else {
            return true;
        };
        let mut left: Option<Waker> = None;
        let end = poll_fn(|context| match self.poll(left.insert(context.waker().clone())) {
            true => Poll::Ready(()),
            false => Poll::Pending,
        });
        let has_ended = endpoint.block_on(pin!(end), Some(time)).is_some();
        left.filter(|_| !has_ended).inspect(|waker| self.forget(waker));
        has_ended
    }

    /// Ends it with this error, unless it has ended. Says whether it did.
    pub fn stop(&self, why: ErrorKind) -> bool {
        // Under the lock, so that nobody sees the outcome while the buffers are in use.
        let mut running = lock(&self.running);
        let Some((job, endpoint)) = running.take() else { return false };
        job.give_up(&endpoint);
        self.outcome.get_or_init(|| Err(why.into()));
        drop(running);
        self.waiters.clone().wake();
        true
    }
}

/// Work that others count on goes on. Work that would fill a buffer for nobody is given up.
impl Drop for Task {
    fn drop(&mut self) {
        let running = self.running.get_mut().map_or(None, Option::take);
        if let Some((job @ Job::Request(_, Transfer::Read | Transfer::ReceiveInto), endpoint)) =
            running
        {
            job.give_up(&endpoint);
        }
    }
}
