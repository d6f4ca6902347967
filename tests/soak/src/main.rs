//! `selvedge-soak TRANSPORT SECONDS` runs workers with checked traffic over loopback, and kills,
//! closes, stops and restarts them at random. One worker is never ended, so that its leaks add up.

mod lines;
mod probes;
mod supervisor;
mod traffic;
mod worker;

use std::time::Duration;

use anyhow::{Result, bail};

/// Workers at once. A worker's life number, divided by this, leaves its slot.
const SLOTS: u64 = 4;
/// Whatever takes longer has hung, even on a busy machine.
const PATIENCE: Duration = Duration::from_secs(90);

fn main() -> Result<()> {
    let words: Vec<String> = std::env::args().skip(1).collect();
    match words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["worker", transport, life] => worker::run(transport, life.parse()?),
        [transport, seconds] => supervisor::run(transport, Duration::from_secs(seconds.parse()?)),
        _ => bail!("usage: selvedge-soak TRANSPORT SECONDS"),
    }
}
