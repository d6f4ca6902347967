//! The record of the provider's threads. libfabric unloads the library at exit, whether or not the
//! program has closed its objects, and no thread may still be running its code.

use std::process;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

/// Something with a thread, which also ends when it is dropped.
pub trait Threaded: Send + Sync + 'static {
    /// Ends the thread, and waits for it.
    fn stop(&self);
}

/// Each with the process that started it: a forked child has the record, but not the thread.
static RUNNING: Mutex<Vec<(u32, Weak<dyn Threaded>)>> = Mutex::new(Vec::new());

/// No lock here guards anything that a panic could leave half done, since a panic aborts.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn record(owner: &Arc<impl Threaded>) {
    let mut running = lock(&RUNNING);
    running.retain(|(_, owner)| owner.strong_count() > 0);
    running.push((process::id(), Arc::downgrade(owner) as _));
}

/// The provider's `cleanup`.
pub extern "C" fn stop_all() {
    let running = std::mem::take(&mut *lock(&RUNNING));
    let ours = running.iter().filter(|(process, _)| *process == process::id());
    ours.filter_map(|(_, owner)| owner.upgrade()).for_each(|owner| owner.stop());
}
