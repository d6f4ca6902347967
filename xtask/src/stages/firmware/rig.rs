//! Builds the card's images, and hands them to the rig.

use std::path::PathBuf;

use anyhow::Result;

use super::{IMAGES, RISC_V, cargo_in, output_dir, program};
use crate::support::{BUILD_LIMIT, Run, Tools, cargo, root, target_dir};

/// What to run, and on which board.
#[derive(clap::Args, Default)]
pub struct Options {
    /// The rig file of the board to test [default: the emulated board]
    #[arg(long, value_name = "FILE")]
    rig: Option<PathBuf>,
    /// Only check the rig file, and print what it says
    #[arg(long)]
    check: bool,
    /// Write a JUnit report here
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Arguments as for `cargo test`, such as a filter, --skip or --list
    #[arg(last = true)]
    test: Vec<String>,
}

pub(super) fn emulator(tools: &Tools) -> Result<()> {
    program(tools, "qemu-system-riscv64", "qemu-system-misc", "emulate a RISC-V board")
}

/// The stage `hil`.
pub fn run(tools: &Tools) -> Result<()> {
    run_with(tools, &Options::default())
}

/// Runs the card's tests.
pub fn run_with(tools: &Tools, options: &Options) -> Result<()> {
    let file = options.rig.clone().unwrap_or(root().join("hil/rigs/qemu-virt.toml"));
    let mut rig = cargo("run --quiet --package selvedge-hil -- --rig");
    rig.arg(std::path::absolute(file)?);
    if options.check {
        return rig.arg("--check").run(BUILD_LIMIT);
    }
    if options.rig.is_none() {
        emulator(tools)?;
        program(tools, "ip", "iproute2", "give the board a network")?;
    }
    cargo_in(tools, IMAGES, "build", RISC_V)?.args(["-p", "selvedge-card"]).run(BUILD_LIMIT)?;
    rig.arg("--images").arg(output_dir().join(RISC_V).join("debug"));
    rig.arg("--logs").arg(target_dir().join("hil-logs"));
    if let Some(junit) = &options.junit {
        rig.arg("--junit").arg(std::path::absolute(junit)?);
    }
    rig.arg("--").args(&options.test).run(BUILD_LIMIT)
}
