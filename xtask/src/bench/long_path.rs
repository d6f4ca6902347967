//! Streams over a path with a long round trip. They need their own network and take seconds to
//! settle, so they are a program of their own and not rows.

use std::process::Command;

use anyhow::Result;

use crate::support::{BUILD_LIMIT, Run, Tools, cargo, require_namespaces, seconds, target_dir};

/// Measures, and prints the table.
pub fn run(rounds: u16) -> Result<()> {
    require_namespaces("make the network namespaces that stand in for hosts")?;
    Tools::new(true).debian(&["iproute2"], "set up network namespaces")?;
    cargo("build --release --package selvedge-networks --bin selvedge-long-path")
        .run(BUILD_LIMIT)?;
    Command::new(target_dir().join("release/selvedge-long-path"))
        .arg(rounds.to_string())
        .run(seconds(120 * u64::from(rounds)))
}
