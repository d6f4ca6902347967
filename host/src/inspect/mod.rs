//! What a domain tells a person: its log, its reports, its dump, and the watchdog that writes the
//! dump unasked.

mod dump;
mod notices;
mod stalls;
mod stderr;
mod watchdog;

pub(crate) use notices::tell;
pub(crate) use stalls::Stalls;
pub(crate) use stderr::start_log;
pub(crate) use watchdog::Watchdog;
