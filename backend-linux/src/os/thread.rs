//! Starting a thread that takes none of the program's signals.

use std::io;
use std::thread::{Builder, JoinHandle};

use super::interruption::{block_signals, restore_signals};

/// Starts a thread with signals blocked from its birth. Otherwise it would be the one thread to
/// take a signal that the program blocks later, in order to collect it with `sigwait`.
pub fn spawn(name: &str, run: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    let before = block_signals();
    let thread = Builder::new().name(name.into()).spawn(run);
    restore_signals(&before);
    thread
}
