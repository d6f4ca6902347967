//! Passing the engine's notices to the user, at a rate that a busy server's log can bear.

use selvedge_core::Notice;
use selvedge_linux::report;

use crate::{Address, context};

/// At most this many of each kind are written in one period.
const BURST: u32 = 16;
const PERIOD: u64 = 60_000_000_000;

pub(crate) fn tell(peer: &Address, notice: Notice) {
    // A storm of lost peers must not hide a dropped message.
    let kind = match notice {
        Notice::Failed(_) => 0,
        Notice::Refused(_) => 1,
        _ => 2,
    };
    let count = context::count_notice(kind, PERIOD);
    match count {
        ..=BURST => report!("{peer:?}: {notice}"),
        _ if count.is_power_of_two() || count == BURST + 1 => report!(
            "{peer:?}: {notice} (that makes {count} in a minute; `SELVEDGE_LOG=info` shows each)"
        ),
        _ => log::info!("{peer:?}: {notice}"),
    }
}
