//! What a domain tells a person: its log, its dump, and the watchdog that writes the dump unasked.

mod dump;
mod stderr;
mod watchdog;

pub(crate) use stderr::start_log;
pub(crate) use watchdog::Watchdog;
