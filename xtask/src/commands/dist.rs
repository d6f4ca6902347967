//! `cargo xtask dist`: builds the packages, and prints their paths.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::packages;
use crate::support::{Tools, Unavailable, target_dir};

#[derive(clap::Args)]
pub struct Args {
    /// The folder for the packages [default: target/dist]
    #[arg(long, value_name = "FOLDER")]
    output: Option<PathBuf>,
    /// The compiler wrapper of an Open MPI to pack components for [default: mpicc, if it fits]
    #[arg(long, value_name = "PROGRAM")]
    mpicc: Vec<PathBuf>,
    /// Install Debian's packaging tools and maturin if they are missing
    #[arg(long)]
    install: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let output = args.output.clone().unwrap_or_else(|| target_dir().join("dist"));
    fs::create_dir_all(&output).with_context(|| format!("cannot create {}", output.display()))?;
    let built = packages::build_release()?;
    let build =
        |mpicc: &PathBuf| packages::components(mpicc, &|it| Command::new(it), &built, &built);
    let mut components: Vec<_> = args.mpicc.iter().map(build).collect::<Result<_>>()?;
    if components.is_empty() {
        match build(&"mpicc".into()) {
            Err(error) if error.is::<Unavailable>() => {
                eprintln!("no Open MPI components: it {error}")
            }
            folder => components.push(folder?),
        }
    }
    println!("{}", packages::tarball(&built, &components, &output)?.display());
    let tools = Tools::new(args.install);
    println!("{}", packages::deb(&tools, &built, &components, &output)?.display());
    match packages::wheel::build(&tools, "release", &output) {
        Err(error) if error.is::<Unavailable>() => eprintln!("no wheel: it {error}"),
        wheel => println!("{}", wheel?.display()),
    }
    Ok(())
}
