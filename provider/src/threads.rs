//! The record of the provider's threads. libfabric unloads the library at exit, whether or not the
//! program has closed its objects, and no thread may still be running its code.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use selvedge_linux::os::{Global, Origin};

/// Something with a thread, which also ends when it is dropped.
pub trait Threaded: Send + Sync + 'static {
    /// Ends the thread, and waits for it.
    fn stop(&self);
}

/// Each with the process that started it: a forked child has the record, but not the thread.
static RUNNING: Global<Vec<(Origin, Weak<dyn Threaded>)>> = Global::new(Vec::new());

/// No lock here guards anything that a panic could leave half done, since a panic aborts.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn record(owner: &Arc<impl Threaded>) {
    RUNNING.with(|running| {
        running.retain(|(_, owner)| owner.strong_count() > 0);
        running.push((Origin::here(), Arc::downgrade(owner) as _));
    });
}

/// The provider's `cleanup`.
pub extern "C" fn stop_all() {
    let running = RUNNING.with(std::mem::take);
    let ours = running.iter().filter(|(origin, _)| !origin.is_inherited());
    ours.filter_map(|(_, owner)| owner.upgrade()).for_each(|owner| owner.stop());
    selvedge::raw::stop_thread();
}
