//! `cargo xtask firmware`: builds for processors with no operating system, and prints the costs.

use anyhow::Result;

use crate::stages::firmware::{self, c_library};
use crate::support::Tools;

#[derive(clap::Args)]
pub struct Args {
    /// Generate the C library's header again, instead
    #[arg(long)]
    write_header: bool,
    /// Write what is measured into docs/firmware-costs.md, and do not hold it to what is there
    #[arg(long)]
    write_figures: bool,
    /// Install missing tools, from Debian, conda-forge and rustup
    #[arg(long)]
    install: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let tools = Tools::new(args.install);
    if args.write_header {
        c_library::write_header(&tools)
    } else {
        firmware::measure(&tools, args.write_figures)
    }
}
