//! Where the two cores are. A hypervisor may move them at any time, and the same code then runs
//! three times faster or slower, so only samples from one placement are compared.

use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::cores;

/// A line crosses in 0.06 to 0.1 µs between EPYC cores that share a cache, and else in 0.22 to 0.35.
const NEAR_US: f64 = 0.16;
/// Any slower, and the two were not running at the same time.
const FAR_US: f64 = 2.0;

const BATCHES: usize = 101;
const ROUND_TRIPS: u32 = 16;
const TIME_LIMIT: Duration = Duration::from_millis(50);
const STOP: u64 = u64::MAX;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Placement {
    Near,
    Far,
    /// The sample is from a stored run that timed no line.
    Unknown,
}

impl Placement {
    pub const ALL: [Self; 3] = [Self::Near, Self::Far, Self::Unknown];

    /// The placement in which a line takes this long to cross.
    pub fn of(line_us: f64) -> Option<Self> {
        match line_us {
            ..NEAR_US => Some(Self::Near),
            ..FAR_US => Some(Self::Far),
            _ => None,
        }
    }

    /// The placement of a sample, from the line's time before and after it. None if it changed.
    pub fn throughout([before, after]: [f64; 2]) -> Option<Self> {
        Self::of(before).filter(|&placement| Self::of(after) == Some(placement))
    }
}

/// Alone in its line, and in the pair of lines that a processor may fetch together.
#[repr(align(128))]
struct Line(AtomicU64);

/// How many µs one cache line takes to go from one of the cores to the other.
pub(super) fn time_line([first, second]: [usize; 2]) -> Result<f64> {
    let Line(turn) = &Line(AtomicU64::new(0));
    // Each plays its part even if it could not be pinned, so that the other ends.
    thread::scope(|scope| {
        let echo = scope.spawn(|| (cores::confine(&[second]), echo(turn)).0);
        let serve = scope.spawn(|| (cores::confine(&[first]), serve(turn)));
        let (pinned, line_us) = serve.join().expect("it does not panic");
        pinned.and(echo.join().expect("it does not panic")).map(|()| line_us)
    })
}

/// Takes the median batch, since an interrupt makes one long.
fn serve(turn: &AtomicU64) -> f64 {
    let (start, mut batches, mut next) = (Instant::now(), Vec::with_capacity(BATCHES), 1);
    // The first batches also wait for the other thread to start.
    while batches.len() < 3 || batches.len() < BATCHES && start.elapsed() < TIME_LIMIT {
        let batch = Instant::now();
        for _ in 0..ROUND_TRIPS {
            turn.store(next, Ordering::Relaxed);
            while turn.load(Ordering::Relaxed) == next {}
            next += 2;
        }
        batches.push(batch.elapsed());
    }
    turn.store(STOP, Ordering::Relaxed);
    batches.sort();
    batches[batches.len() / 2].as_secs_f64() * 1e6 / f64::from(2 * ROUND_TRIPS)
}

fn echo(turn: &AtomicU64) {
    loop {
        match turn.load(Ordering::Relaxed) {
            STOP => return,
            served if served & 1 == 1 => turn.store(served + 1, Ordering::Relaxed),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sample_has_a_placement_only_if_the_line_agrees_before_and_after() {
        let lines = [[0.09, 0.12], [0.35, 0.22], [0.09, 0.35], [0.35, 0.09], [900.0, 900.0]];
        let expected = [Some(Placement::Near), Some(Placement::Far), None, None, None];
        assert_eq!(lines.map(Placement::throughout), expected);
    }

    #[test]
    fn a_core_that_is_not_there_is_an_error_and_not_a_hang() {
        let error = time_line([1022, 1023]).unwrap_err();
        assert_eq!(error.to_string(), "cannot choose the cores");
    }
}
