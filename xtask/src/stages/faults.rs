//! The searches for races and leaks that plain `cargo test` cannot make.

use anyhow::Result;

use crate::support::{BUILD_LIMIT, Run, Tools, cargo, seconds};

/// The transports that the soak covers.
pub const SOAKED: [&str; 3] = ["shm", "tcp", "udp"];

/// Soaks every transport briefly.
pub fn run(_: &Tools) -> Result<()> {
    SOAKED.into_iter().try_for_each(|transport| soak_for(transport, 5))
}

/// Soaks one transport for `time` seconds.
pub fn soak_for(transport: &str, time: u32) -> Result<()> {
    cargo(&format!("run --quiet --package selvedge-soak -- {transport} {time}"))
        .run(BUILD_LIMIT + seconds(time.into()))
}
