//! The thread that makes a shared domain's progress while the program does not.

use std::os::fd::AsFd;
use std::sync::{Arc, PoisonError};
use std::time::Duration;

use super::{Bell, Mutex, NAP, Shared, State, borrow, lock, sleep, spawn_thread, thread};
use crate::wait::{Drive, Pace, Pacer};
use crate::{Error, Result};

impl<D: Drive + 'static> Shared<D> {
    /// Shares `domain`, with a thread that makes progress while the program does not. The thread
    /// sleeps while nothing happens, and ends when this is dropped.
    pub fn with_progress_thread(domain: D) -> Result<Self> {
        let failed =
            |error: std::io::Error| Error::system("cannot start the progress thread", &error);
        let (mut this, bell) = (Self::new(domain), Arc::new(Bell::new().map_err(failed)?));
        let (state, spin) = (this.state.clone(), this.spin);
        let run = move || make_progress(&state, &bell, spin);
        let thread = spawn_thread("selvedge", run).map_err(failed)?;
        this.thread = Mutex::new(Some(thread));
        Ok(this)
    }
}

fn make_progress<D: Drive>(state: &Mutex<State<D>>, bell: &Arc<Bell>, spin: Duration) {
    let mut pacer = Pacer::new(None);
    loop {
        let mut state = lock(state);
        if state.stopping {
            return;
        }
        state.helper = None;
        let pace = pacer.after_poll(state.step(), spin);
        // Competing for the lock would only slow a program that is making calls itself.
        if std::mem::take(&mut state.used) {
            drop(state);
            sleep([], Some(NAP));
        } else if matches!(pace, Pace::Sleep(_)) && state.arm() {
            state.helper = Some(bell.clone());
            let descriptor = state.descriptor();
            drop(state);
            sleep([borrow(&descriptor), bell.as_fd()], None);
            bell.clear();
        } else if !matches!(pace, Pace::Poll) {
            drop(state);
            thread::yield_now();
        }
    }
}

impl<D: Drive> Drop for Shared<D> {
    fn drop(&mut self) {
        self.stop_progress_thread();
        // A thread that this process lacks may have been changing it at the fork.
        if self.origin.is_parent() && self.state.try_lock().is_err() {
            std::mem::forget(self.state.clone());
        }
    }
}

impl<D: Drive> Shared<D> {
    /// Ends the progress thread, if there is one, and waits for it.
    pub fn stop_progress_thread(&self) {
        // A forked child has no such thread.
        if self.origin.is_parent() {
            return std::mem::forget(self.thread.try_lock().map(|mut thread| thread.take()).ok());
        }
        let thread = self.thread.lock().unwrap_or_else(PoisonError::into_inner).take();
        let Some(thread) = thread else { return };
        let mut state = lock(&self.state);
        state.stopping = true;
        state.helper.take().inspect(|bell| bell.ring());
        drop(state);
        drop(thread.join());
    }
}
