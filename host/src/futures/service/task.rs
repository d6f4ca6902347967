//! A future that runs in the background, on a thread or on Tokio.
//!
//! Stopping it drops the future there and then, and not when its executor next looks. The future
//! keeps an endpoint open, and closing must not happen behind the program's back.

use std::cell::Cell;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Wake, Waker};
use std::{io, ptr, thread};

use crate::system;

pub(super) type Job = Pin<Box<dyn Future<Output = ()> + Send>>;

/// Starts a task, on one kind of executor.
pub(super) type Start = fn(Running) -> io::Result<()>;

thread_local! {
    /// The task that this thread is polling. A waker that it calls may stop it.
    static POLLED: Cell<*const Task> = const { Cell::new(ptr::null()) };
}

pub(super) struct Task {
    job: Mutex<Option<(Job, Waker)>>,
    is_stopped: AtomicBool,
}

/// The executor's hold on a task. An executor that shuts down drops this, and so the job.
pub(super) struct Running(Arc<Task>);

impl Task {
    pub(super) fn start(job: Job, start: Start) -> io::Result<Arc<Self>> {
        let job = Mutex::new(Some((job, Waker::noop().clone())));
        let task = Arc::new(Self { job, is_stopped: AtomicBool::new(false) });
        start(Running(task.clone())).map(|()| task)
    }

    fn job(&self) -> MutexGuard<'_, Option<(Job, Waker)>> {
        self.job.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn stop(&self) {
        self.is_stopped.store(true, Ordering::Relaxed);
        if POLLED.get() != self {
            let job = self.job().take();
            job.into_iter().for_each(|(_job, executor)| executor.wake());
        }
    }
}

impl Future for Running {
    type Output = ();

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        let mut job = self.0.job();
        let Some((future, executor)) = job.as_mut() else { return Poll::Ready(()) };
        executor.clone_from(context.waker());
        POLLED.set(&*self.0);
        let polled = future.as_mut().poll(context);
        POLLED.set(ptr::null());
        if self.0.is_stopped.load(Ordering::Relaxed) { Poll::Ready(()) } else { polled }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let job = self.0.job().take();
        drop(job);
    }
}

struct Unpark(thread::Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

pub(super) fn on_thread(mut task: Running) -> io::Result<()> {
    let run = move || {
        let waker = Waker::from(Arc::new(Unpark(thread::current())));
        while Pin::new(&mut task).poll(&mut Context::from_waker(&waker)).is_pending() {
            thread::park();
        }
    };
    system::spawn("selvedge-calls", run).map(drop)
}

#[cfg(feature = "tokio")]
pub(super) fn on_tokio(task: Running) -> io::Result<()> {
    tokio::runtime::Handle::try_current().map_err(io::Error::other)?.spawn(task);
    Ok(())
}
