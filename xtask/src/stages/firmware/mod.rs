//! What runs with no operating system: its lints, its sizes, and its tests on emulated boards.

pub mod c_library;
mod c_programs;
mod figures;
pub mod guide;
mod instructions;
pub mod rig;
mod sizes;

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use crate::support::{BUILD_LIMIT, Run, Tools, cargo, find_program, root, seconds, target_dir};

const RISC_V: &str = "riscv64imac-unknown-none-elf";
const CORTEX_M: &str = "thumbv7em-none-eabi";
const AARCH64: &str = "aarch64-unknown-none";

/// The two workspaces that stand outside the main one.
const IMAGES: &str = "hil/firmware";
const C_LIBRARY: &str = "core/c";

/// The stage `firmware`.
pub fn run(tools: &Tools) -> Result<()> {
    lint(tools)?;
    measure(tools, false)?;
    unit_tests(tools)?;
    guide::follow(tools, &root().join("docs/porting.md"), None)
}

/// Measures sizes, instructions and stack, and holds them to the manual's or `rewrites` those.
pub fn measure(tools: &Tools, rewrites: bool) -> Result<()> {
    let rows = [sizes::measure(tools)?, instructions::measure(tools)?, c_programs::run(tools)?];
    figures::hold(&rows.concat(), rewrites)
}

fn output_dir() -> PathBuf {
    target_dir().join("firmware")
}

/// Cargo in one of those workspaces, so that its own configuration applies.
fn cargo_in(
    tools: &Tools,
    workspace: impl AsRef<Path>,
    subcommand: &str,
    target: &str,
) -> Result<Command> {
    let mut command = tools.bare_metal_cargo(subcommand, target)?;
    command.current_dir(root().join(workspace)).env("CARGO_TARGET_DIR", output_dir());
    // These would replace the workspace's own flags.
    command.env_remove("RUSTFLAGS").env_remove("DEFMT_LOG");
    Ok(command)
}

/// Makes sure of a program, which Debian has in `package`.
fn program(tools: &Tools, name: &str, package: &str, purpose: &str) -> Result<()> {
    find_program(name).map_or_else(|| tools.debian(&[package], purpose), |_| Ok(()))
}

fn words(source: &str) -> impl Iterator<Item = &str> {
    source.split(|it: char| !it.is_alphanumeric() && it != '_')
}

fn lint(tools: &Tools) -> Result<()> {
    tools.component("rustfmt", "fmt")?;
    tools.component("clippy", "clippy")?;
    for workspace in [IMAGES, C_LIBRARY] {
        cargo("fmt --all --check").current_dir(root().join(workspace)).run(BUILD_LIMIT)?;
    }
    for (workspace, target, packages) in [
        (IMAGES, RISC_V, "-p selvedge-card"),
        (IMAGES, AARCH64, "-p selvedge-card --features=hosting"),
        (IMAGES, CORTEX_M, "-p selvedge-costs -p selvedge-footprint -p selvedge-unit"),
        (C_LIBRARY, CORTEX_M, "--no-default-features"),
        (C_LIBRARY, AARCH64, "--features=take-back"),
    ] {
        let mut clippy = cargo_in(tools, workspace, "clippy", target)?;
        clippy.args(packages.split(' ')).args(["--", "-D", "warnings"]).run(BUILD_LIMIT)?;
    }
    Ok(())
}

fn cortex_m_emulator(tools: &Tools) -> Result<()> {
    program(tools, "qemu-system-arm", "qemu-system-arm", "emulate a Cortex-M4")
}

/// Runs an image on an emulated Cortex-M4, and returns what it printed.
fn on_cortex_m(tools: &Tools, image: &Path, more: &[&str]) -> Result<String> {
    cortex_m_emulator(tools)?;
    let options = "-machine mps2-an386 -nic none -display none -semihosting -kernel";
    let mut board = Command::new("qemu-system-arm");
    board.args(more).args(options.split(' ')).arg(image).read(seconds(300))
}

/// The core's unit tests, on a 32-bit board.
fn unit_tests(tools: &Tools) -> Result<()> {
    cargo_in(tools, IMAGES, "build", CORTEX_M)?.args(["-p", "selvedge-unit"]).run(BUILD_LIMIT)?;
    let printed =
        on_cortex_m(tools, &output_dir().join(CORTEX_M).join("debug/selvedge-unit"), &[])?;
    print!("{printed}");
    for module in ["wire", "region", "matching"] {
        let prefix = format!("test selvedge_core::{module}::");
        ensure!(printed.contains(&prefix), "no test of `{module}` ran on the board");
    }
    Ok(())
}
