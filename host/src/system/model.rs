//! Loom's threads and locks in place of the system's.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::Arc;
use std::task::Wake;

use loom::sync::Condvar;
pub use loom::sync::{Mutex, MutexGuard};
use loom::thread;
pub use loom::thread::JoinHandle;

loom::lazy_static! {
    /// Descriptors are real. Going through this makes each use of one a step that loom can move.
    static ref KERNEL: (Mutex<()>, Condvar) = Default::default();
}

pub struct Bell(selvedge_linux::os::Bell);

impl Bell {
    pub fn new() -> io::Result<Self> {
        selvedge_linux::os::Bell::new().map(Self)
    }

    pub fn clear(&self) {
        let _step = KERNEL.0.lock();
        self.0.clear();
    }
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        let _step = KERNEL.0.lock();
        self.0.ring();
        KERNEL.1.notify_all();
    }
}

impl AsFd for Bell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

pub fn sleep<'a>(fds: impl IntoIterator<Item = BorrowedFd<'a>>, limit: Option<u64>) {
    if limit.is_some() {
        return thread::yield_now();
    }
    let watch =
        |fd: BorrowedFd<'_>| libc::pollfd { fd: fd.as_raw_fd(), events: libc::POLLIN, revents: 0 };
    let mut fds: Vec<_> = fds.into_iter().map(watch).collect();
    let mut step = KERNEL.0.lock().unwrap();
    // SAFETY: the entries outlive the call.
    while unsafe { libc::poll(fds.as_mut_ptr(), fds.len() as _, 0) } == 0 {
        step = KERNEL.1.wait(step).unwrap();
    }
}

pub fn spawn(_: &str, run: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    thread::Builder::new().stack_size(1 << 16).spawn(run)
}

pub fn delay_forks_for<T>(_: &Arc<Mutex<T>>) {}
