//! One measurement, as both sides know it.

use selvedge::Config;
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::cli::{Bench, Conditions, MAX_SIZE, Test, Transport, name_of};

const WINDOW: usize = 64;
/// Long messages get a shorter window, so that one step stays short.
const WINDOW_BYTES: usize = 256 << 20;
const INCAST_SENDERS: usize = 7;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Plan {
    pub test: Test,
    /// Bytes, or for `deep` and `crowd` a count.
    pub size: usize,
    pub seconds: f64,
    pub transport: Option<Transport>,
    pub conditions: Conditions,
}

impl Plan {
    pub fn new(args: &Bench, test: Test, size: Option<usize>) -> Result<Self> {
        let size = size.unwrap_or(match test {
            Test::Deep => 1000,
            Test::Crowd => 256,
            Test::Pages => 64 << 10,
            _ => 8,
        });
        if test == Test::Incast && args.connect.is_some() {
            return Err("`incast` starts its own senders, so it cannot take --connect".into());
        }
        let Bench { seconds, transport, mut conditions, .. } = *args;
        conditions.pages = conditions.pages.or((test == Test::Pages).then_some(500));
        Self { test, size, seconds, transport, conditions }.checked()
    }

    /// Refuses a plan that would not measure what it says.
    pub fn checked(self) -> Result<Self> {
        let Conditions { regions, waiting, busy_tcp, pages, .. } = self.conditions;
        let fault = match self.test {
            _ if self.size > MAX_SIZE => "--size is too large",
            Test::Atomic if self.size != 8 => "`atomic` adds to one word, so --size must be 8",
            _ if regions > 0 && !self.is_one_sided() => {
                "--regions is for `write`, `read` and `atomic`"
            }
            test if waiting > 0 && test != Test::Trigger => "--waiting is for `trigger`",
            test if pages.is_some() != (test == Test::Pages) => "--pages is for `pages`",
            Test::Pages if self.size < 8 => "a page has at least 8 bytes",
            Test::Pages if self.size.saturating_mul(self.per_step()) > MAX_SIZE => {
                "--size times --pages may be at most 1 GiB"
            }
            test if busy_tcp && test != Test::Rate => "--busy-tcp is for `rate`",
            _ => return Ok(self),
        };
        Err(fault.into())
    }

    /// The settings for this plan's endpoints.
    pub fn config(&self, base: &Config) -> Result<Config> {
        let Some(transport) = self.transport else { return Ok(base.clone()) };
        let also = if self.conditions.idle_tcp || self.conditions.busy_tcp { ",tcp" } else { "" };
        Ok(base.clone().with("transports", &(name_of(transport) + also))?)
    }

    pub fn message_size(&self) -> usize {
        if matches!(self.test, Test::Deep | Test::Crowd) { 8 } else { self.size }
    }

    pub fn window(&self) -> usize {
        (WINDOW_BYTES / self.size.max(1)).clamp(1, WINDOW)
    }

    pub fn followers(&self) -> usize {
        if self.test == Test::Incast { INCAST_SENDERS } else { 1 }
    }

    pub fn is_one_sided(&self) -> bool {
        matches!(self.test, Test::Write | Test::Read | Test::Atomic)
    }

    /// Whether its result is a rate, rather than a latency.
    pub fn streams(&self) -> bool {
        matches!(
            self.test,
            Test::Rate | Test::Write | Test::Duplex | Test::Unexpected | Test::Incast | Test::Pages
        )
    }

    /// Whether the leader, or a follower, has payloads to send; the other then receives them.
    pub fn sends(&self, leads: bool) -> bool {
        match self.test {
            Test::Rate | Test::Write | Test::Unexpected => leads,
            Test::Incast | Test::Read => !leads,
            Test::Pages => false,
            _ => true,
        }
    }

    /// The messages, accesses or half round trips in one step.
    pub fn per_step(&self) -> usize {
        match self.test {
            Test::Latency | Test::Deep | Test::Crowd | Test::Trigger => 2,
            Test::Read | Test::Atomic | Test::Wakeup | Test::First => 1,
            Test::Rate | Test::Write | Test::Unexpected => self.window(),
            Test::Pages => self.conditions.pages.unwrap_or(1) as usize,
            Test::Duplex => 2 * self.window(),
            Test::Incast => INCAST_SENDERS * self.window(),
        }
    }
}
