//! `cargo xtask sim`: many seeds of the simulator, or one with a trace.

use anyhow::Result;

use crate::support::{BUILD_LIMIT, Run, cargo, seconds};

#[derive(clap::Args)]
pub struct Args {
    /// Replay this seed, and print every step
    #[arg(long, conflicts_with_all = ["first", "seeds"])]
    seed: Option<u64>,
    /// The first seed to run
    #[arg(long, default_value_t = 0)]
    first: u64,
    /// How many seeds to run
    #[arg(long, default_value_t = 100_000)]
    seeds: u64,
}

pub fn run(&Args { seed, first, seeds }: &Args) -> Result<()> {
    let numbers = seed.map_or(format!("{first} {seeds}"), |seed| seed.to_string());
    cargo(&format!("run --quiet --profile sim --package selvedge-sim -- {numbers}"))
        .run(BUILD_LIMIT + seconds(seeds / 10))
}
