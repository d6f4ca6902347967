//! Names the seed that never ends.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

/// Seconds on the CPU, so that a run which is stopped or starved does not seem to hang.
const PATIENCE: libc::time_t = 10;

/// Ends the process if the thread that made it stays with one seed for too long.
pub struct Watchdog(Arc<AtomicU64>);

impl Watchdog {
    /// Watches this thread until it is dropped.
    pub fn start() -> Self {
        let (current, mut clock) = (Arc::new(AtomicU64::new(0)), 0);
        // SAFETY: `clock` is a valid place for the result.
        assert_eq!(unsafe { libc::pthread_getcpuclockid(libc::pthread_self(), &mut clock) }, 0);
        let watched = Arc::downgrade(&current);
        std::thread::spawn(move || {
            let (mut last, mut since) = (None, 0);
            while let Some(seed) = watched.upgrade().map(|seed| seed.load(Relaxed)) {
                let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
                // SAFETY: `now` is a valid place for the result.
                unsafe { libc::clock_gettime(clock, &mut now) };
                if last.replace(seed) != Some(seed) {
                    since = now.tv_sec;
                } else if now.tv_sec > since + PATIENCE {
                    // Not `eprintln`, whose text a test would keep to itself.
                    let advice = format!("replay it with `cargo xtask sim --seed {seed}`");
                    let _ = writeln!(std::io::stderr(), "seed {seed} never ends: {advice}");
                    std::process::exit(1);
                }
                std::thread::sleep(Duration::from_secs(1));
            }
        });
        Self(current)
    }

    /// Notes that `seed` starts.
    pub fn begin(&self, seed: u64) {
        self.0.store(seed, Relaxed);
    }
}
