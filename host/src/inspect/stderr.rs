//! The log that goes to standard error, for programs that have no logger of their own.

use std::sync::LazyLock;

use log::{LevelFilter, Log, Metadata, Record};
use selvedge_linux::report;

/// A program's own logger keeps its own level.
pub(crate) fn start_log(level: LevelFilter) {
    static IS_OURS: LazyLock<bool> = LazyLock::new(|| log::set_logger(&Stderr).is_ok());
    report::silence(level == LevelFilter::Off);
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
            report::write_lines(&record.args().to_string());
        }
    }

    fn flush(&self) {}
}
