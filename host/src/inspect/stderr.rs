//! Writing to standard error, which the ranks of a job often share.

use std::io::Write;
use std::sync::LazyLock;

use log::{LevelFilter, Log, Metadata, Record};

/// Writes each line after the process's id, in one call, so that the lines of ranks do not mix.
pub(super) fn write(text: &str) {
    let process = std::process::id();
    let mut stderr = std::io::stderr().lock();
    for line in text.lines() {
        let _ = stderr.write_all(format!("selvedge:{process}: {line}\n").as_bytes());
    }
}

/// A program's own logger keeps its own level.
pub(crate) fn start_log(level: LevelFilter) {
    static IS_OURS: LazyLock<bool> = LazyLock::new(|| log::set_logger(&Stderr).is_ok());
    if *IS_OURS {
        log::set_max_level(level);
    }
}

struct Stderr;

impl Log for Stderr {
    /// The program's other libraries did not ask for a log.
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target().starts_with("selvedge")
    }

    fn log(&self, record: &Record<'_>) {
        if self.enabled(record.metadata()) {
            write(&record.args().to_string());
        }
    }

    fn flush(&self) {}
}
