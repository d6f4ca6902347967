//! Noticing that a domain is stuck, by comparing it with itself now and then. So the data path
//! records nothing for this.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use selvedge_linux::report::write_lines;

use crate::wait::nanoseconds;
use crate::{PeerId, raw};

/// Looks in a row that must find no change. One would not do: a program that comes back from a long
/// computation has had no chance to make progress.
const LOOKS: u32 = 4;
/// The shortest time between looks, in nanoseconds.
const SHORTEST: u64 = 1_000_000;

/// Writes the dump once each time that a domain gets stuck.
#[derive(Clone, Copy)]
pub(crate) struct Watchdog {
    patience: Duration,
    next_look: u64,
    fingerprint: Option<u64>,
    unchanged: u32,
}

impl Watchdog {
    pub(crate) fn new(patience: Duration) -> Self {
        Self { patience, next_look: 0, fingerprint: None, unchanged: 0 }
    }

    /// Returns when it is next due.
    pub(crate) fn look(&mut self, domain: &raw::Domain, now: u64) -> u64 {
        if now >= self.next_look {
            let before = std::mem::replace(&mut self.fingerprint, fingerprint(domain));
            let is_stuck = before.is_some() && before == self.fingerprint;
            self.unchanged = if is_stuck { self.unchanged.saturating_add(1) } else { 0 };
            if self.unchanged == LOOKS {
                let (patience, dump) = (self.patience, domain.dump());
                write_lines(&format!("no operation has begun or ended for {patience:?}\n{dump}"));
            }
            self.next_look = now.saturating_add(nanoseconds(self.patience / LOOKS).max(SHORTEST));
        }
        self.next_look
    }
}

/// A value that changes when an operation begins or ends; none if nothing is pending.
fn fingerprint(domain: &raw::Domain) -> Option<u64> {
    let mut hasher = DefaultHasher::new();
    let pending = domain.pending().inspect(|pending| pending.op.hash(&mut hasher)).count();
    for figures in domain.enabled().flat_map(|(id, _)| domain.statistics(id, PeerId::ANY)) {
        (figures.outgoing.total().count, figures.incoming.total().count).hash(&mut hasher);
    }
    (pending > 0).then(|| hasher.finish())
}
