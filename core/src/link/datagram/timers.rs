//! Everything that happens because time has passed.
//!
//! Only connections with a running timer are visited at a tick. The others cost one visit a beat.

use super::connection::{State, Timer};
use super::{Datagrams, Discard, Network};
use crate::error::Loss;
use crate::link::connector::Setback;
use crate::link::seal::Cipher;

/// The longest wait between two greetings.
const LONGEST_REDIAL: u32 = 250_000_000;
/// How often a reset is repeated. A peer that misses all learns from its next keep-alive.
const RESET_RETRIES: u8 = 2;
/// After this many unanswered probes, the peer's other addresses are tried too.
const SEEK_AFTER: u8 = 6;

impl<N: Network, C: Cipher> Datagrams<'_, N, C> {
    /// Runs the timers, and returns when to call again at the latest. `now` is in nanoseconds on
    /// any clock that does not go back.
    ///
    /// Timers start and round trips are measured at ticks, so call this every 100 µs or so while
    /// polling, after the last poll before a sleep, and on waking.
    pub fn tick(&mut self, now: u64) -> Option<u64> {
        self.now = now;
        if self.links + self.strangers == 0 {
            return None;
        }
        if now >= self.next_beat {
            self.next_beat = now.saturating_add(self.beat.into());
            (0..self.connections.len()).for_each(|slot| self.beat(slot));
        }
        let mut next = self.next_beat;
        for _ in 0..self.timed.len() {
            let Some(slot) = self.timed.pop() else { break };
            let deadline = self.run_timers(slot);
            if deadline != u64::MAX {
                self.timed.push(slot);
            }
            next = next.min(deadline);
        }
        Some(next)
    }

    /// Sends the acknowledgements that are waiting for data to carry them. Calling this before a
    /// sleep saves waking for them.
    pub fn settle(&mut self) {
        for _ in 0..self.timed.len() {
            let Some(slot) = self.timed.pop() else { break };
            let connection = &mut self.connections[slot];
            if connection.state.carries_frames() && connection.ack != Timer::Off {
                connection.acknowledge(&self.pool, &mut self.network, false);
            }
            self.timed.push(slot);
        }
    }

    /// One beat counts once however late it is, so this side's own pauses are held against nobody.
    fn beat(&mut self, slot: u32) {
        let port = self.port(self.connections[slot].route.port);
        let liveness = port.map_or(self.config.liveness, |it| it.liveness);
        let connection = &mut self.connections[slot];
        match connection.state {
            state if state.is_over() => return,
            // Nobody need hold a well-known address yet.
            _ if connection.is_calling() && connection.life == 0 => return,
            _ if connection.silence < liveness => {}
            State::Stranger => return self.dismiss(slot),
            _ => return self.abort(slot, Loss::Silent),
        }
        if connection.silence > 0 && connection.state.carries_frames() {
            connection.acknowledge(&self.pool, &mut self.network, true);
            if connection.silence > self.beat.into() {
                connection.seek(&mut self.network);
            }
        }
        connection.silence += u64::from(self.beat);
    }

    /// Drops a stranger. If it was only slow, its proof will be reset and it will dial again.
    pub(super) fn dismiss(&mut self, slot: u32) {
        self.network.discarded(self.connections[slot].route.peer, Discard::Unfinished);
        self.lose(slot, Loss::Silent);
    }

    /// Returns the connection's next deadline.
    fn run_timers(&mut self, slot: u32) -> u64 {
        let (now, connection) = (self.now, &mut self.connections[slot]);
        let is_calling = connection.is_calling();
        let patience = match (connection.state, &mut connection.connector) {
            (State::Vacant | State::Stranger | State::Lost(_) | State::Referred, _) => {
                return u64::MAX;
            }
            (State::Draining, _) => connection.linger.deadline(now),
            (_, Some(connector)) if is_calling => connector.deadline(now),
            _ => u64::MAX,
        };
        if patience <= now {
            if is_calling {
                self.fail_attempt(slot, Setback::Unreachable(Loss::Silent));
            } else {
                self.network.discarded(connection.route.peer, Discard::Undelivered);
                self.abort(slot, Loss::Removed);
            }
            return u64::MAX;
        }
        if connection.retry.deadline(now) <= now {
            connection.retry = Timer::Off;
            connection.retries = connection.retries.saturating_add(1);
            self.repeat(slot);
        }
        let connection = &mut self.connections[slot];
        if connection.ack.deadline(now) <= now {
            connection.acknowledge(&self.pool, &mut self.network, false);
        }
        if connection.doubt.timer.deadline(now) <= now {
            connection.doubt.timer = Timer::Off;
            connection.acknowledge(&self.pool, &mut self.network, true);
            connection.seek(&mut self.network);
        }
        connection.sender.round_trip.tick(now);
        let timers = [&mut connection.retry, &mut connection.ack, &mut connection.doubt.timer];
        timers.into_iter().fold(patience, |least, timer| least.min(timer.deadline(now)))
    }

    /// Sends whatever the connection wants answered, and waits for the answer.
    pub(super) fn repeat(&mut self, slot: u32) {
        let (connection, mut longest) = (&mut self.connections[slot], self.beat);
        match connection.state {
            State::Dialling => {
                longest = longest.min(LONGEST_REDIAL);
                if let Err(loss) = connection.greet(&mut self.network) {
                    self.fail_attempt(slot, Setback::Unreachable(loss));
                }
            }
            State::Open | State::Draining => {
                connection.sender.probe(&mut self.pool);
                connection.transmit(&mut self.pool, &mut self.network, true);
                if connection.retries >= SEEK_AFTER {
                    connection.seek(&mut self.network);
                }
            }
            State::Closing if connection.retries <= RESET_RETRIES => {
                connection.reset(&mut self.network, true);
            }
            _ => return self.lose(slot, Loss::Removed),
        }
        self.connections[slot].await_answer(longest);
    }
}
