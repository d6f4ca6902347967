//! How fast a link sends: its measured round trip and its congestion window.

use super::wire::precedes;

const FIRST_WINDOW: u32 = 32;
const LEAST_WINDOW: u32 = 4;
const FIRST_TIMEOUT: u32 = 10_000_000;
/// Covers a delayed acknowledgement and a late tick.
const LEAST_MARGIN: u32 = 1_000_000;
const LONGEST_SAMPLE: u32 = 500_000_000;

/// The transmission that is being timed.
struct Stopwatch {
    serial: u32,
    /// The first tick after it left.
    started: Option<u64>,
    /// The first probe since. An answer to that says nothing about this one.
    probe: Option<u32>,
}

/// The smoothed round trip and its variation, in nanoseconds.
#[derive(Default)]
pub struct RoundTrip {
    estimate: Option<(u32, u32)>,
    stopwatch: Option<Stopwatch>,
}

impl RoundTrip {
    /// How long an acknowledgement may take before a probe is due.
    pub fn timeout(&self) -> u32 {
        let timeout = |(mean, spread): (u32, u32)| mean + (4 * spread).max(LEAST_MARGIN);
        self.estimate.map_or(FIRST_TIMEOUT, timeout)
    }

    pub fn sent(&mut self, serial: u32) {
        self.stopwatch.get_or_insert(Stopwatch { serial, started: None, probe: None });
    }

    pub fn probing(&mut self, serial: u32) {
        if let Some(stopwatch) = &mut self.stopwatch {
            stopwatch.probe.get_or_insert(serial);
        }
    }

    pub fn tick(&mut self, now: u64) {
        if let Some(stopwatch) = &mut self.stopwatch {
            stopwatch.started.get_or_insert(now);
        }
    }

    pub fn echoed(&mut self, echo: u32, now: u64) {
        let Some(watch) = self.stopwatch.take_if(|watch| !precedes(echo, watch.serial)) else {
            return;
        };
        if watch.probe.is_some_and(|probe| !precedes(echo, probe)) {
            return;
        }
        // A peer that was busy for a second must not slow recovery for long afterwards.
        let most = self.timeout().saturating_mul(4).min(LONGEST_SAMPLE);
        let sample = now.saturating_sub(watch.started.unwrap_or(now)).min(most.into()) as u32;
        self.estimate = Some(match self.estimate {
            None => (sample, sample / 2),
            Some((mean, spread)) => {
                (mean - mean / 8 + sample / 8, spread - spread / 4 + mean.abs_diff(sample) / 4)
            }
        });
    }
}

/// How many datagrams may be in flight. It doubles each round trip until the first loss, then
/// grows by one each round trip, and shrinks by three tenths in each that has a loss.
pub struct Congestion {
    pub window: u32,
    threshold: u32,
    /// Acknowledgements since the window last grew.
    credit: u32,
    /// The last transmission before the window shrank. Losses up to it are old news.
    recovery: Option<u32>,
    /// The window and the threshold before the last cut.
    uncut: Option<(u32, u32)>,
}

impl Congestion {
    pub const fn new() -> Self {
        Self { window: FIRST_WINDOW, threshold: u32::MAX, credit: 0, recovery: None, uncut: None }
    }

    /// `count` of `outstanding` datagrams have arrived, and `echo` is the latest transmission seen.
    pub fn delivered(&mut self, count: u32, outstanding: u32, echo: u32) {
        self.recovery.take_if(|end| precedes(*end, echo));
        // A window that is not being used has not been shown to be safe.
        if self.recovery.is_some() || outstanding * 2 < self.window {
            return;
        }
        if self.window < self.threshold {
            self.window += count;
        } else {
            self.credit += count;
            if self.credit >= self.window {
                self.credit -= self.window;
                self.window += 1;
            }
        }
    }

    /// Transmission `serial` was lost, and `latest` is the last one made. Returns whether that
    /// cuts the window.
    pub fn lost(&mut self, serial: u32, latest: u32) -> bool {
        let is_news = self.recovery.is_none_or(|end| precedes(end, serial));
        if is_news {
            self.uncut = Some((self.window, self.threshold));
            self.threshold = (self.window * 7 / 10).max(LEAST_WINDOW);
            (self.window, self.credit, self.recovery) = (self.threshold, 0, Some(latest));
        }
        is_news
    }

    /// Takes the last cut back, and returns whether there was one to take.
    pub fn undo(&mut self) -> bool {
        let Some((window, threshold)) = self.uncut.take() else { return false };
        (self.window, self.threshold, self.recovery) = (self.window.max(window), threshold, None);
        true
    }

    /// The path was dead for a while, so nothing is known of it.
    pub fn restart(&mut self) {
        (self.window, self.uncut) = (LEAST_WINDOW, None);
    }
}
