//! Passing the engine's notices to the user, at a rate that a busy server's log can bear.

use std::sync::{Mutex, PoisonError};

use selvedge_core::Notice;
use selvedge_linux::{os, report};

use crate::Address;

/// At most this many of each kind are written in one period.
const BURST: u32 = 16;
const PERIOD: u64 = 60_000_000_000;

#[derive(Clone, Copy)]
struct Tally {
    period_ends: u64,
    count: u32,
}

pub(crate) fn tell(peer: &Address, notice: Notice) {
    static TALLIES: Mutex<[Tally; 3]> = Mutex::new([Tally { period_ends: 0, count: 0 }; 3]);
    // A storm of lost peers must not hide a dropped message.
    let kind = match notice {
        Notice::Failed(_) => 0,
        Notice::Refused(_) => 1,
        _ => 2,
    };
    let (now, mut tallies) = (os::now(), TALLIES.lock().unwrap_or_else(PoisonError::into_inner));
    let tally = &mut tallies[kind];
    if now >= tally.period_ends {
        *tally = Tally { period_ends: now + PERIOD, count: 0 };
    }
    tally.count = tally.count.saturating_add(1);
    let count = tally.count;
    drop(tallies);
    match count {
        ..=BURST => report!("{peer:?}: {notice}"),
        _ if count.is_power_of_two() || count == BURST + 1 => report!(
            "{peer:?}: {notice} (that makes {count} in a minute; `SELVEDGE_LOG=info` shows each)"
        ),
        _ => log::info!("{peer:?}: {notice}"),
    }
}
