//! The queues and counters that a wait object stands for, and whether they have news.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use selvedge::{CompletionQueueId, CounterId, Counts, raw};

/// The counts that a program last saw.
#[derive(Default)]
pub struct Seen([AtomicU64; 2]);

impl Seen {
    pub fn set(&self, counts: Counts) {
        self.0[0].store(counts.successes, Relaxed);
        self.0[1].store(counts.errors, Relaxed);
    }

    fn get(&self) -> Counts {
        Counts { successes: self.0[0].load(Relaxed), errors: self.0[1].load(Relaxed) }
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
            Self::Counter(counter, seen) => {
                let (before, now) = (seen.get(), domain.counts(*counter).unwrap_or_default());
                seen.set(now);
                now != before
            }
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
