//! The lines of text between the supervisor and a worker.

use std::fs::File;
use std::io::Read;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use anyhow::{Result, ensure};

/// Waits for one of `fds` to be readable, and says whether one is.
pub fn wait<const N: usize>(fds: [BorrowedFd<'_>; N], limit: Duration) -> bool {
    let mut fds =
        fds.map(|fd| libc::pollfd { fd: fd.as_raw_fd(), events: libc::POLLIN, revents: 0 });
    // SAFETY: the entries outlive the call.
    unsafe { libc::poll(fds.as_mut_ptr(), N as _, limit.as_millis() as _) > 0 }
}

pub struct Lines {
    pub pipe: File,
    text: String,
}

impl Lines {
    pub fn new(pipe: impl Into<OwnedFd>) -> Self {
        Self { pipe: pipe.into().into(), text: String::new() }
    }

    /// The words of the next line, if it comes within `limit`.
    pub fn next(&mut self, limit: Duration) -> Result<Option<Vec<String>>> {
        loop {
            if let Some(end) = self.text.find('\n') {
                let line: String = self.text.drain(..=end).collect();
                return Ok(Some(line.split_whitespace().map(String::from).collect()));
            }
            if !wait([self.pipe.as_fd()], limit) {
                return Ok(None);
            }
            let mut bytes = [0; 4096];
            let len = self.pipe.read(&mut bytes)?;
            ensure!(len > 0, "the other process has ended");
            self.text += std::str::from_utf8(&bytes[..len])?;
        }
    }
}
