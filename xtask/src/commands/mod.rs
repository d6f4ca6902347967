//! The subcommands, one to a module.

mod bench;
mod dist;
mod firmware;
mod fuzz;
mod hil;
mod openmpi;
mod sanitize;
mod sim;
mod soak;
mod test;

use anyhow::Result;

/// Selvedge's checks, benchmarks and packaging.
#[derive(clap::Parser)]
#[command(bin_name = "cargo xtask")]
pub enum Task {
    /// Run every check, or only the named stages
    Test(test::Args),
    /// Build for processors with no operating system, and print the sizes
    Firmware(firmware::Args),
    /// Test the card's firmware, or verbs, on hardware or an emulator
    Hil(hil::Args),
    /// Run seeds of the simulator, or replay one
    Sim(sim::Args),
    /// Fuzz the parsers
    Fuzz(fuzz::Args),
    /// Run the tests under AddressSanitizer
    Sanitize(sanitize::Args),
    /// Kill, stop and restart processes under checked traffic
    Soak(soak::Args),
    /// Install the peers, and measure Selvedge beside them
    Bench(bench::Args),
    /// Build the components for an installed Open MPI
    Openmpi(openmpi::Args),
    /// Build a Debian package and a tarball
    Dist(dist::Args),
}

impl Task {
    /// Carries out the command.
    pub fn run(self) -> Result<()> {
        match self {
            Task::Firmware(args) => firmware::run(&args),
            Task::Hil(args) => hil::run(&args),
            Task::Sim(args) => sim::run(&args),
            Task::Fuzz(args) => fuzz::run(&args),
            Task::Sanitize(args) => sanitize::run(&args),
            Task::Soak(args) => soak::run(&args),
            Task::Test(args) => test::run(&args),
            Task::Bench(args) => bench::run(&args),
            Task::Openmpi(args) => openmpi::run(&args),
            Task::Dist(args) => dist::run(&args),
        }
    }
}
