//! The paths on which a probe has failed, so that later links need not wait for another.

use std::collections::HashMap;

use crate::ibv::{Path, Port};

/// How long a path that has failed is passed over, in nanoseconds. It doubles with each failure.
const FIRST_REST: u64 = 30_000_000_000;
const MOST_DOUBLINGS: u32 = 7;
const MOST_PATHS: usize = 1 << 16;

/// The paths from this side's port that have failed.
#[derive(Default)]
pub(super) struct BadPaths {
    from: Port,
    /// How often each has failed, and when it may be tried again.
    paths: HashMap<Path, (u32, u64)>,
}

impl BadPaths {
    /// Notes a failure. True for the path's first.
    pub fn add(&mut self, from: &Port, path: Path, now: u64) -> bool {
        if self.from != *from || self.paths.len() >= MOST_PATHS {
            *self = Self { from: *from, ..Self::default() };
        }
        let (failures, until) = self.paths.entry(path).or_default();
        // Links that were probing together count as one.
        if now < *until {
            return false;
        }
        *until = now.saturating_add(FIRST_REST << (*failures).min(MOST_DOUBLINGS));
        *failures += 1;
        *failures == 1
    }

    pub fn has(&self, from: &Port, path: &Path, now: u64) -> bool {
        self.from == *from && self.paths.get(path).is_some_and(|&(_, until)| now < until)
    }

    pub fn forget(&mut self, path: &Path) {
        self.paths.remove(path);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_rests_for_longer_after_each_failure_and_is_news_once() {
        let (mut bad, port, path) = (BadPaths::default(), Port::default(), Path::default());
        assert!(bad.add(&port, path, 0) && !bad.add(&port, path, 1));
        assert!(bad.has(&port, &path, FIRST_REST - 1) && !bad.has(&port, &path, FIRST_REST));
        assert!(!bad.add(&port, path, FIRST_REST));
        assert!(
            bad.has(&port, &path, 3 * FIRST_REST - 1) && !bad.has(&port, &path, 3 * FIRST_REST)
        );
    }

    #[test]
    fn a_change_at_either_end_is_a_new_path() {
        let (mut bad, port, path) = (BadPaths::default(), Port::default(), Path::default());
        bad.add(&port, path, 0);
        let (mut moved, mut narrower) = (port, path);
        (moved.lid, narrower.packet_bytes) = (9, 1024);
        assert!(!bad.has(&moved, &path, 0) && !bad.has(&port, &narrower, 0));
    }
}
