//! The mutex and condition of `FI_WAIT_MUTEX_COND`. A program that sleeps on them watches no
//! descriptor, so a thread watches the bell's for it, and broadcasts.

use std::cell::UnsafeCell;
use std::io;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, SyncSender};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use selvedge_linux::os::{self, Poller};

use crate::abi::fi_mutex_cond;
use crate::threads::{self, Threaded, lock};

pub struct Condition {
    parts: Arc<Parts>,
    /// The thread watches once for each message.
    thread: Mutex<Option<(SyncSender<()>, JoinHandle<()>)>>,
}

struct Parts {
    mutex: UnsafeCell<libc::pthread_mutex_t>,
    cond: UnsafeCell<libc::pthread_cond_t>,
    stopping: AtomicBool,
    stop: os::Bell,
}

// SAFETY: the cells are made for many threads, and are touched only through pthread calls.
unsafe impl Sync for Parts {}

impl Parts {
    /// The program may hold the mutex while it closes the object, so never wait for it for ever.
    fn broadcast(&self) {
        // SAFETY: both are initialised, and their `Arc` keeps them in place.
        unsafe {
            while libc::pthread_mutex_trylock(self.mutex.get()) != 0 {
                if self.stopping.load(Ordering::Relaxed) {
                    return;
                }
                os::sleep([self.stop.as_fd()], Some(100_000));
            }
            libc::pthread_cond_broadcast(self.cond.get());
            libc::pthread_mutex_unlock(self.mutex.get());
        }
    }
}

impl Condition {
    pub fn new(watched: Arc<Poller>) -> io::Result<Arc<Self>> {
        let (mutex, cond) =
            (libc::PTHREAD_MUTEX_INITIALIZER.into(), libc::PTHREAD_COND_INITIALIZER.into());
        let parts = Arc::new(Parts { mutex, cond, stop: os::Bell::new()?, stopping: false.into() });
        let ((sender, requests), theirs) = (mpsc::sync_channel(1), parts.clone());
        let thread = os::spawn("selvedge-wait", move || {
            for () in requests {
                os::sleep([watched.as_fd(), theirs.stop.as_fd()], None);
                theirs.broadcast();
            }
        })?;
        let condition = Arc::new(Self { parts, thread: Mutex::new(Some((sender, thread))) });
        threads::record(&condition);
        Ok(condition)
    }

    pub fn pointers(&self) -> fi_mutex_cond {
        let Parts { mutex, cond, .. } = &*self.parts;
        fi_mutex_cond {
            mutex: mutex.get().expose_provenance(),
            cond: cond.get().expose_provenance(),
        }
    }

    /// Asks for one broadcast, when the descriptor is next readable.
    pub fn arm(&self) {
        // If the channel is full, that is asked for already.
        lock(&self.thread).as_ref().map(|(sender, _)| sender.try_send(()));
    }
}

impl Threaded for Condition {
    fn stop(&self) {
        let Some((sender, thread)) = lock(&self.thread).take() else { return };
        self.parts.stopping.store(true, Ordering::Relaxed);
        self.parts.stop.ring();
        drop(sender);
        let _ = thread.join();
    }
}

impl Drop for Condition {
    fn drop(&mut self) {
        self.stop();
    }
}
