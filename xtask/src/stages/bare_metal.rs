//! Builds the core and the shared receive queue for processors with no operating system and no heap.

use anyhow::Result;

use crate::support::{BUILD_LIMIT, Run, Tools};

const TARGETS: [&str; 2] = ["riscv64imac-unknown-none-elf", "thumbv7em-none-eabi"];

pub fn run(tools: &Tools) -> Result<()> {
    for target in TARGETS {
        tools
            .bare_metal_cargo("build", target)?
            .args(["--package", "selvedge-core", "--features", "defmt,spin"])
            .args(["--package", "selvedge-verbs", "--no-default-features"])
            .run(BUILD_LIMIT)?;
    }
    Ok(())
}
