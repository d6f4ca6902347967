//! The queues and counters that a wait object stands for, and whether they have news.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use selvedge::{CompletionQueueId, CounterId, Counts, raw};

/// The counts that a program last saw.
#[derive(Default)]
pub struct Seen([AtomicU64; 2]);

impl Seen {
    /// A counter's values, and whether they have changed since they were last seen.
    pub fn update(&self, domain: &raw::Domain, counter: CounterId) -> (Counts, bool) {
        let before = Counts { successes: self.0[0].load(Relaxed), errors: self.0[1].load(Relaxed) };
        let now = domain.counts(counter).unwrap_or_default();
        self.0[0].store(now.successes, Relaxed);
        self.0[1].store(now.errors, Relaxed);
        (now, now != before)
    }
}

/// Something in a domain that can have news.
pub enum Source {
    Queue(CompletionQueueId),
    Counter(CounterId, Arc<Seen>),
}

impl Source {
    /// A counter's change is news only once.
    pub(super) fn take_news(&self, domain: &raw::Domain) -> bool {
        match self {
            Self::Queue(queue) => domain.has_completions(*queue),
            Self::Counter(counter, seen) => seen.update(domain, *counter).1,
        }
    }

    pub(super) fn is(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Queue(one), Self::Queue(other)) => one == other,
            (Self::Counter(one, _), Self::Counter(other, _)) => one == other,
            _ => false,
        }
    }
}
