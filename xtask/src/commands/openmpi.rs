//! `cargo xtask openmpi`: builds the Open MPI components where `selvedge run` finds them.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::packages;

#[derive(clap::Args)]
pub struct Args {
    /// The compiler wrapper of the Open MPI to build for
    #[arg(long, value_name = "PROGRAM", default_value = "mpicc")]
    mpicc: PathBuf,
}

pub fn run(args: &Args) -> Result<()> {
    let built = packages::build_release()?;
    let folder =
        packages::components(&args.mpicc, &|program| Command::new(program), &built, &built)?;
    println!("{}", folder.display());
    Ok(())
}
