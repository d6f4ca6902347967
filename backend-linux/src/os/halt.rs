//! Seeing, through `/proc`, that a thread of another process has been stopped.

use std::cell::Cell;
use std::ffi::CStr;
use std::fmt;
use std::io::{self, Write};
use std::os::fd::AsRawFd;

use super::{Descriptor, check, forks};

/// Where the kernel parks the threads of a frozen cgroup. Their state is that of any sleeper.
const FREEZERS: [&[u8]; 3] = [b"do_freezer_trap", b"get_signal", b"__refrigerator"];

/// The calling thread's id.
#[inline(always)]
pub(crate) fn thread_id() -> u32 {
    thread_local! {
        /// With the count of forks when it was learnt.
        static KNOWN: Cell<(u32, u32)> = const { Cell::new((u32::MAX, 0)) };
    }
    #[cold]
    fn learn() -> u32 {
        // SAFETY: the call touches no memory.
        let id = unsafe { libc::syscall(libc::SYS_gettid) } as u32;
        KNOWN.set((forks(), id));
        id
    }
    let (at, id) = KNOWN.get();
    if at == forks() { id } else { learn() }
}

fn with_path<T>(path: fmt::Arguments<'_>, action: impl FnOnce(&CStr) -> T) -> T {
    let mut bytes = [0; 64];
    let _ = (&mut bytes[..63]).write_fmt(path);
    action(CStr::from_bytes_until_nul(&bytes).unwrap_or_default())
}

/// Whether `/proc` shows the threads of `pid`, under the ids that this process knows them by.
pub(crate) fn can_watch(pid: i32) -> bool {
    let mut own = [0u8; 16];
    // SAFETY: the path is a C string, and `own` has room for its length.
    let len = unsafe { libc::readlink(c"/proc/self".as_ptr(), own.as_mut_ptr().cast(), own.len()) };
    let own = check(len).ok().and_then(|len| str::from_utf8(&own[..len as usize]).ok());
    // SAFETY: the path is a C string.
    let is_readable = |path: &CStr| unsafe { libc::access(path.as_ptr(), libc::R_OK) } == 0;
    own.and_then(|it| it.parse().ok()) == Some(std::process::id())
        && with_path(format_args!("/proc/{pid}/task/{pid}/stat"), is_readable)
}

fn read<'a>(pid: i32, thread: u32, name: &str, room: &'a mut [u8]) -> io::Result<&'a [u8]> {
    let file = with_path(format_args!("/proc/{pid}/task/{thread}/{name}"), |path| {
        // SAFETY: the path is a C string, and the call returns a new descriptor.
        unsafe { Descriptor::open(|| libc::open(path.as_ptr(), libc::O_RDONLY | libc::O_CLOEXEC)) }
    })?;
    // SAFETY: `room` is writable for its length.
    let len = check(unsafe { libc::read(file.as_raw_fd(), room.as_mut_ptr().cast(), room.len()) })?;
    Ok(&room[..len as usize])
}

/// Whether a thread is stopped, traced, frozen or gone. It is then inside no system call that
/// copies memory, since the kernel halts a thread only on its way out of one.
pub(crate) fn is_halted(pid: i32, thread: u32) -> io::Result<bool> {
    let mut room = [0; 128];
    let status = match read(pid, thread, "stat", &mut room) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(can_watch(pid)),
        status => status?,
    };
    // The state follows the thread's name, which is in brackets and may hold any byte.
    Ok(match status.rsplit(|&byte| byte == b')').next().and_then(|rest| rest.get(1)) {
        Some(b'T' | b't' | b'Z' | b'X') => true,
        Some(b'S' | b'D') => FREEZERS.contains(&read(pid, thread, "wchan", &mut room)?),
        _ => false,
    })
}

#[cfg(test)]
mod tests {
    use std::process::Command;
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_thread_is_halted_while_it_is_stopped_and_not_while_it_runs_or_sleeps() {
        let own = std::process::id() as i32;
        assert!(can_watch(own) && !can_watch(0));
        assert!(!is_halted(own, thread_id()).unwrap());
        assert!(is_halted(own, u32::MAX).unwrap(), "there is no such thread");

        let mut child = Command::new("sleep").arg("60").spawn().unwrap();
        let pid = child.id() as i32;
        let seen = [(libc::SIGSTOP, true), (libc::SIGCONT, false)].map(|(signal, halted)| {
            // SAFETY: no memory is passed, and the child is not yet reaped.
            unsafe { libc::kill(pid, signal) };
            (0..10_000).any(|_| {
                std::thread::sleep(Duration::from_millis(2));
                is_halted(pid, pid as u32).unwrap() == halted
            })
        });
        child.kill().and_then(|()| child.wait()).unwrap();
        assert_eq!(seen, [true; 2]);
        assert!(!is_halted(pid, pid as u32).unwrap(), "a process that is hidden looks the same");
    }
}
