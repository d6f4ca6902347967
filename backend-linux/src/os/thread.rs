//! Starting a thread that takes none of the program's signals.

use std::io;
use std::thread::{Builder, JoinHandle};

/// A thread raises these itself, and dies if it has blocked them, whatever handler is installed.
const FAULTS: [i32; 6] =
    [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGTRAP, libc::SIGSYS];

/// Starts a thread with signals blocked from its birth. Otherwise it would be the one thread to
/// take a signal that the program blocks later, in order to collect it with `sigwait`.
pub fn spawn(name: &str, run: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    // SAFETY: all zeroes is a valid set, and both sets outlive the calls.
    unsafe {
        let (mut blocked, mut before) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sigfillset(&mut blocked);
        FAULTS.iter().for_each(|&fault| _ = libc::sigdelset(&mut blocked, fault));
        libc::pthread_sigmask(libc::SIG_BLOCK, &blocked, &mut before);
        let thread = Builder::new().name(name.into()).spawn(run);
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
        thread
    }
}
