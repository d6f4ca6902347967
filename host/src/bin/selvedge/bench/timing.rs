//! The course of one measurement, which is the same on every side.

use std::time::{Duration, Instant};

use super::idle;
use super::patterns::Pattern;
use super::side::Side;
use crate::Result;
use crate::cli::Test;

/// The part of a measurement that counts.
pub struct Timed {
    pub steps: u64,
    pub time: Duration,
    /// The messages from the `--busy-tcp` peer in that time.
    pub tcp_messages: u64,
}

/// Warms up, runs the timed steps, and checks what arrived.
pub fn take_part(side: &mut Side) -> Result<Timed> {
    let _idle_peers = idle::connect(side)?;
    let mut pattern = Pattern::prepare(side)?;
    let steps = if side.plan.test == Test::First { 1 } else { warm_up(side, &mut pattern)? };
    side.incoming.clear();
    let earlier = pattern.settle(side)?;
    let steps = side.agree(steps)?;
    let time = pattern.run(side, steps)?;

    side.agree(0)?;
    let tcp_messages = pattern.settle(side)? - earlier;
    side.incoming.check()?;
    // The other side's leaving would fail the parked receives.
    while side.endpoint.cancel_context(0) {}
    side.endpoint.drain(|_, _| {});
    // A follower whose check has failed never answers this.
    side.agree(0)?;
    side.endpoint.cancel_triggers(None)?;
    Ok(Timed { steps, time, tcp_messages })
}

/// Runs ever longer batches, and returns how many steps should fill the time asked for.
fn warm_up(side: &mut Side, pattern: &mut Pattern) -> Result<u64> {
    let (mut next, mut fill) = (1, 1);
    loop {
        let steps = side.agree(next)?;
        if steps == 0 {
            return Ok(fill);
        }
        let start = Instant::now();
        pattern.run(side, steps)?;
        let share = start.elapsed().as_secs_f64() / side.plan.seconds;
        fill = ((steps as f64 / share) as u64).max(1);
        // The first batch also pays for first use, so it predicts nothing.
        next = if share < 0.125 || steps == 1 { steps.saturating_mul(2) } else { 0 };
    }
}
