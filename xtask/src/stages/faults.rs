//! The searches for races and leaks that plain `cargo test` cannot make.

use anyhow::Result;

use crate::support::{BUILD_LIMIT, Run, Tools, cargo, seconds, target_dir};

/// The transports that the soak covers.
pub const SOAKED: [&str; 3] = ["shm", "tcp", "udp"];

/// Runs the host library's loom models, and soaks every transport briefly.
pub fn run(_: &Tools) -> Result<()> {
    // Loom replaces the library's locks, so it gets a build of its own.
    cargo("test -p selvedge -p selvedge-linux --no-default-features --lib ::model::")
        .env("RUSTFLAGS", "--cfg loom")
        .env("CARGO_TARGET_DIR", target_dir().join("loom"))
        .env("CARGO_PROFILE_DEV_OPT_LEVEL", "0")
        .run(BUILD_LIMIT)?;
    SOAKED.into_iter().try_for_each(|transport| soak_for(transport, 5))
}

/// Soaks one transport for `time` seconds.
pub fn soak_for(transport: &str, time: u32) -> Result<()> {
    cargo(&format!("run --quiet --package selvedge-soak -- {transport} {time}"))
        .run(BUILD_LIMIT + seconds(time.into()))
}
