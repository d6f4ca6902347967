//! The subcommands, one to a module.

mod test;

use anyhow::Result;

/// Selvedge's checks, benchmarks and packaging.
#[derive(clap::Parser)]
#[command(bin_name = "cargo xtask")]
pub enum Task {
    /// Run every check, or only the named stages
    Test(test::Args),
}

impl Task {
    /// Carries out the command.
    pub fn run(self) -> Result<()> {
        match self {
            Task::Test(args) => test::run(&args),
        }
    }
}
