//! Tests on a real verbs device: the one that `SELVEDGE_VERBS_DEVICE` names, or else the first.

mod leases;
mod links;
mod node;
mod opening;
mod receive_queue;

use node::{choice, until};

fn is_readable(fd: std::os::fd::BorrowedFd<'_>, wait_ms: i32) -> bool {
    let fd = std::os::fd::AsRawFd::as_raw_fd(&fd);
    // SAFETY: the call gets one valid entry.
    unsafe {
        libc::poll(&mut libc::pollfd { fd, events: libc::POLLIN, revents: 0 }, 1, wait_ms) == 1
    }
}
