//! Tests on a real verbs device: the one that `SELVEDGE_VERBS_DEVICE` names, or else the first.

mod links;
mod node;
mod opening;
mod receive_queue;

use std::time::{Duration, Instant};

use selvedge_verbs::ibv::Choice;

fn choice() -> Choice {
    let mut choice = Choice::default();
    choice.device = std::env::var("SELVEDGE_VERBS_DEVICE").ok();
    choice
}

/// Repeats `step` until it gives something.
#[track_caller]
fn until<T>(mut step: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = step() {
            return value;
        }
        assert!(start.elapsed() < Duration::from_secs(60), "it never happened");
    }
}

fn is_readable(fd: std::os::fd::BorrowedFd<'_>, wait_ms: i32) -> bool {
    let fd = std::os::fd::AsRawFd::as_raw_fd(&fd);
    // SAFETY: the call gets one valid entry.
    unsafe {
        libc::poll(&mut libc::pollfd { fd, events: libc::POLLIN, revents: 0 }, 1, wait_ms) == 1
    }
}
