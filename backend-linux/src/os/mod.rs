//! Thin, safe wrappers round the system calls that transports share.

mod descriptor;
pub(crate) mod fork;
mod gate;
pub(crate) mod halt;
mod interruption;
mod local;
mod mapping;
mod poller;
pub(crate) mod process;
mod record;
mod reserve;
mod thread;
mod unmapping;
mod vacancy;
mod wake;

use std::io;

pub use descriptor::Descriptor;
pub use fork::{Global, delay_forks_for};
pub use gate::{Gate, Pass, Users, Visit};
pub use interruption::Interruptible;
pub(crate) use local::LocalSocket;
pub use mapping::Mapping;
pub(crate) use mapping::sealed_file;
pub use poller::{Interest, Poller, Ready};
pub use process::Resource;
pub use record::{Origin, forks};
pub(crate) use reserve::Reserve;
use selvedge_core::Loss;
pub use thread::{ask_for_short_turns, spawn};
pub use unmapping::{Watch, Watcher};
pub(crate) use vacancy::once_vacant;
pub use wake::{Alarm, Bell, Timer, sleep};

/// Turns a system call's negative result into the error in `errno`.
pub fn check<T: Default + PartialOrd>(result: T) -> io::Result<T> {
    if result < T::default() { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// Nanoseconds on the monotonic clock.
#[inline]
pub fn now() -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is a valid place for the result.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// Bytes from the kernel's random source.
pub fn random<const N: usize>() -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    let mut filled = 0;
    while filled < N {
        let rest = &mut bytes[filled..];
        // SAFETY: `rest` is writable for its length.
        match check(unsafe { libc::getrandom(rest.as_mut_ptr().cast(), rest.len(), 0) }) {
            Ok(count) => filled += count as usize,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(bytes)
}

/// What a failed system call means for the link that needed it.
pub fn loss_of(error: &io::Error) -> Loss {
    match error.raw_os_error() {
        Some(libc::EMFILE | libc::ENFILE) => Loss::NoDescriptors,
        Some(libc::ENOMEM | libc::ENOBUFS) => Loss::NoMemory,
        Some(libc::EPIPE | libc::ECONNRESET | libc::ECONNREFUSED | libc::ENOENT) => Loss::HungUp,
        // What a socket says once its reset has been reported, or before anybody has used it.
        Some(libc::ENOTCONN | libc::ECONNABORTED) => Loss::HungUp,
        Some(libc::ETIMEDOUT) => Loss::Silent,
        Some(libc::ENETUNREACH | libc::EHOSTUNREACH) => Loss::NoRoute,
        Some(libc::EACCES | libc::EPERM) => Loss::Refused,
        _ => {
            crate::report!("a system call failed for a link: {error}");
            Loss::Failed
        }
    }
}
