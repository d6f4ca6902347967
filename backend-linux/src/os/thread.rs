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

/// Asks for this thread's time in short slices. From Linux 6.12 on, it then runs as soon as it
/// wakes, though another computes on its core. Its share stays the same, and a refusal does no harm.
pub fn ask_for_short_turns() {
    const SIZE: usize = size_of::<libc::sched_attr>();
    // SAFETY: the structure is plain numbers, and both calls are given its size.
    unsafe {
        let mut attributes: libc::sched_attr = std::mem::zeroed();
        if libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attributes, SIZE, 0) == 0
            && attributes.sched_policy == libc::SCHED_OTHER as u32
        {
            attributes.sched_runtime = 100_000;
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0);
        }
    }
}
