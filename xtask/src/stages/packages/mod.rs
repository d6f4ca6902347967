//! What is shipped, unpacked outside the checkout and put to work.

mod binaries;
mod crates;

use anyhow::Result;

use crate::support::Tools;

pub fn run(tools: &Tools) -> Result<()> {
    if tools.optional(tools.cargo_since(90, "package crates that need each other"))?.is_some() {
        crates::check()?;
    }
    binaries::check(tools)
}
