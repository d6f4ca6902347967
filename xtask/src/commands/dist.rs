//! `cargo xtask dist`: builds the packages, and prints their paths.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::packages;
use crate::support::{Tools, target_dir};

#[derive(clap::Args)]
pub struct Args {
    /// The folder for the packages [default: target/dist]
    #[arg(long, value_name = "FOLDER")]
    output: Option<PathBuf>,
    /// Install Debian's packaging tools if they are missing
    #[arg(long)]
    install: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let output = args.output.clone().unwrap_or_else(|| target_dir().join("dist"));
    fs::create_dir_all(&output).with_context(|| format!("cannot create {}", output.display()))?;
    let built = packages::build_release()?;
    println!("{}", packages::tarball(&built, &output)?.display());
    println!("{}", packages::deb(&Tools::new(args.install), &built, &output)?.display());
    Ok(())
}
