//! The subcommands, one to a module.

mod bench;
mod test;

use anyhow::Result;

/// Selvedge's checks, benchmarks and packaging.
#[derive(clap::Parser)]
#[command(bin_name = "cargo xtask")]
pub enum Task {
    /// Run every check, or only the named stages
    Test(test::Args),
    /// Install the peers, and measure Selvedge beside them
    Bench(bench::Args),
}

impl Task {
    /// Carries out the command.
    pub fn run(self) -> Result<()> {
        match self {
            Task::Test(args) => test::run(&args),
            Task::Bench(args) => bench::run(&args),
        }
    }
}
