//! Telling the user, by default, of whatever fails work or stalls it for seconds.
//!
//! A report names the peer, the cause and the remedy, and its caller makes it once. It needs no
//! logger, since installing one unasked would make the program's own `log::set_logger` fail.

use std::fmt;
use std::fs::File;
use std::io::Write;
use std::mem::ManuallyDrop;
use std::os::fd::FromRawFd;
use std::sync::atomic::{AtomicBool, Ordering};

use log::LevelFilter;

static IS_SILENCED: AtomicBool = AtomicBool::new(false);

/// Makes a report, from the arguments of `format!`.
#[macro_export]
macro_rules! report {
    ($($argument:tt)*) => { $crate::report::make(format_args!($($argument)*)) };
}

/// Logs `text` as an error or, in a process that keeps no log, writes it to standard error.
#[cold]
pub fn make(text: fmt::Arguments<'_>) {
    if log::max_level() != LevelFilter::Off {
        log::error!(target: "selvedge", "{text}");
    } else if !IS_SILENCED.load(Ordering::Relaxed) {
        write_lines(&text.to_string());
    }
}

/// Stops reports from going to standard error, or lets them go there again.
pub fn silence(is_silenced: bool) {
    IS_SILENCED.store(is_silenced, Ordering::Relaxed);
}

/// Writes each line after the process's id, in one call, so that the lines of ranks do not mix.
pub fn write_lines(text: &str) {
    let process = std::process::id();
    // Not through `std`, whose lock a forked child may find held for ever.
    // SAFETY: the descriptor is only written to, and never closed.
    let mut stderr = ManuallyDrop::new(unsafe { File::from_raw_fd(libc::STDERR_FILENO) });
    for line in text.lines() {
        let _ = stderr.write_all(format!("selvedge:{process}: {line}\n").as_bytes());
    }
}
