//! What is shipped, unpacked outside the checkout and put to work.

mod binaries;
mod crates;

use anyhow::Result;

use crate::support::Tools;

pub fn run(tools: &Tools) -> Result<()> {
    crates::check()?;
    binaries::check(tools)
}
