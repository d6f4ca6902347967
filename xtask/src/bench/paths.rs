//! A long path, two rails, a path that reorders, and a crowd. They need networks of their own and
//! take seconds to settle, so they are a program of their own and not rows.

use std::process::Command;

use anyhow::Result;

use crate::support::{BUILD_LIMIT, Run, Tools, cargo, require_namespaces, seconds, target_dir};

/// Measures, and prints the tables.
pub fn run(rounds: u16) -> Result<()> {
    require_namespaces("make the network namespaces that stand in for hosts")?;
    Tools::new(true).debian(&["iproute2"], "set up network namespaces")?;
    // The same packages as other release builds, so that none is built twice.
    cargo("build --release -p selvedge -p selvedge-provider -p selvedge-networks")
        .run(BUILD_LIMIT)?;
    Command::new(target_dir().join("release/selvedge-paths"))
        .arg(rounds.to_string())
        .run(seconds(180 * u64::from(rounds)))
}
