//! A measurement's result, for people and for programs.

use serde_json::json;

use super::plan::Plan;
use super::timing::Timed;
use crate::cli::{Test, name_of};

pub struct Figures {
    plan: Plan,
    transport: &'static str,
    /// Messages, accesses or half round trips.
    count: u64,
    seconds: f64,
    tcp_messages: u64,
}

impl Figures {
    pub fn new(plan: Plan, transport: &'static str, timed: Timed) -> Self {
        let Timed { steps, time, tcp_messages } = timed;
        let (count, seconds) = (steps * plan.per_step() as u64, time.as_secs_f64());
        Self { plan, transport, count, seconds, tcp_messages }
    }

    fn latency_us(&self) -> f64 {
        1e6 / self.messages_per_s()
    }

    fn messages_per_s(&self) -> f64 {
        self.count as f64 / self.seconds
    }

    fn bytes_per_s(&self) -> f64 {
        self.messages_per_s() * self.plan.message_size() as f64
    }

    pub fn json(&self) -> String {
        let mut object = json!({
            "test": self.plan.test,
            "transport": self.transport,
            "size": self.plan.size,
            "conditions": self.plan.conditions,
            "count": self.count,
            "seconds": self.seconds,
        });
        if self.plan.streams() {
            object["messages_per_s"] = self.messages_per_s().into();
            object["bytes_per_s"] = self.bytes_per_s().into();
        } else {
            object["latency_us"] = self.latency_us().into();
        }
        if self.plan.conditions.busy_tcp {
            object["tcp_messages"] = self.tcp_messages.into();
        }
        object.to_string()
    }

    pub fn sentence(&self) -> String {
        let size = match self.plan.test {
            Test::Deep => format!("{} receives", self.plan.size),
            Test::Crowd => format!("{} idle peers", self.plan.size),
            Test::Pages => format!("{} × {}", self.plan.per_step(), bytes(self.plan.size)),
            _ => bytes(self.plan.size),
        };
        let result = match self.plan.streams() {
            true => format!("{}, {}", self.rate(), self.bandwidth()),
            false => self.latency(),
        };
        format!("{} over {}, {size}: {result}", name_of(self.plan.test), self.transport)
    }

    /// What goes above the rows of the table.
    pub fn heading(&self) -> String {
        let warning =
            if cfg!(debug_assertions) { " This is a debug build: use --release." } else { "" };
        let sides = if self.plan.conditions.threads { "threads" } else { "processes" };
        let names = columns(["Size", "Latency", "Rate", "Bandwidth"].map(String::from));
        format!("Tagged messages between two {sides}, over {}.{warning}\n\n{names}", self.transport)
    }

    fn latency(&self) -> String {
        three_digits(self.latency_us()) + " µs"
    }

    fn rate(&self) -> String {
        scaled(self.messages_per_s(), "/s")
    }

    fn bandwidth(&self) -> String {
        scaled(self.bytes_per_s(), "B/s")
    }
}

/// One size's row of the table.
pub fn row(latency: &Figures, rate: &Figures) -> String {
    columns([bytes(latency.plan.size), latency.latency(), rate.rate(), rate.bandwidth()])
}

fn columns([size, latency, rate, bandwidth]: [String; 4]) -> String {
    format!("{size:>9} {latency:>12} {rate:>14} {bandwidth:>12}")
}

fn bytes(size: usize) -> String {
    let units = [(30, "GiB"), (20, "MiB"), (10, "KiB")];
    let whole = units.into_iter().find(|&(shift, _)| size > 0 && size.trailing_zeros() >= shift);
    let (shift, unit) = whole.unwrap_or((0, "B"));
    format!("{} {unit}", size >> shift)
}

fn scaled(value: f64, unit: &str) -> String {
    let prefixes = [(1e9, "G"), (1e6, "M"), (1e3, "k")];
    let (scale, prefix) =
        prefixes.into_iter().find(|&(scale, _)| value >= scale).unwrap_or((1.0, ""));
    format!("{} {prefix}{unit}", three_digits(value / scale))
}

fn three_digits(value: f64) -> String {
    let decimals = (2.0 - value.log10().floor()).clamp(0.0, 3.0) as usize;
    format!("{value:.decimals$}")
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn one_second_of(test: Test, size: usize, steps: u64) -> String {
        let plan =
            Plan { test, size, seconds: 1.0, transport: None, conditions: Default::default() };
        let timed = Timed { steps, time: Duration::from_secs(1), tcp_messages: 0 };
        Figures::new(plan, "shm", timed).sentence()
    }

    #[test]
    fn ping_pong_reports_half_a_round_trip_and_a_read_the_whole() {
        assert_eq!(one_second_of(Test::Latency, 8, 1_000_000), "latency over shm, 8 B: 0.500 µs");
        assert_eq!(one_second_of(Test::Read, 1500, 1_000_000), "read over shm, 1500 B: 1.00 µs");
    }

    #[test]
    fn rate_counts_every_message_of_a_window() {
        assert_eq!(
            one_second_of(Test::Rate, 4096, 10_000),
            "rate over shm, 4 KiB: 640 k/s, 2.62 GB/s"
        );
    }
}
