//! Parts of the Rust toolchain: components, and targets for other processors.
//!
//! An installed rustup target is used as it is. Otherwise its standard library is built
//! from source: the toolchain's own, or conda-forge's `rust-src` of the same version.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::{CondaEnv, Tools, Unavailable};
use crate::support::{BUILD_LIMIT, Run, cargo, root, seconds};

const SOURCES: &str = "lib/rustlib/src/rust/library";

impl Tools {
    /// Makes sure of the toolchain component behind `cargo SUBCOMMAND`.
    pub fn component(&self, name: &str, subcommand: &str) -> Result<()> {
        if cargo(subcommand).arg("--version").read(seconds(60)).is_ok() {
            return Ok(());
        }
        self.rustup_add("component", name)
    }

    /// Makes sure of Cargo 1.`minor` or later. `purpose` completes "needs it to".
    pub fn cargo_since(&self, minor: u32, purpose: &str) -> Result<()> {
        let banner = cargo("--version").read(seconds(60))?;
        let found = banner.split('.').nth(1).and_then(|found| found.parse::<u32>().ok());
        match found.context("`cargo --version` gave no version")? >= minor {
            true => Ok(()),
            false => Err(Unavailable(format!("needs Rust 1.{minor} to {purpose}")).into()),
        }
    }

    fn rustup_add(&self, kind: &str, name: &str) -> Result<()> {
        self.may_install(&format!("the Rust {kind} {name}"))?;
        Command::new("rustup").args([kind, "add", name]).run(BUILD_LIMIT).map_err(|error| {
            Unavailable(format!("needs the Rust {kind} {name}, but {error:#}")).into()
        })
    }

    /// `cargo SUBCOMMAND --target TARGET`, ready for more arguments.
    pub fn bare_metal_cargo(&self, subcommand: &str, target: &str) -> Result<Command> {
        self.cross_cargo(subcommand, target, "core,alloc")
    }

    /// The same, for a target with `std`.
    pub fn linux_cargo(&self, subcommand: &str, target: &str) -> Result<Command> {
        // With `test` named, programs and tests share one build of their dependencies.
        self.cross_cargo(subcommand, target, "std,test")
    }

    fn cross_cargo(&self, subcommand: &str, target: &str, crates: &str) -> Result<Command> {
        let mut command = cargo(subcommand);
        command.args(["--target", target]);
        let sysroot = PathBuf::from(rustc("--print=sysroot")?.trim());
        if sysroot.join("lib/rustlib").join(target).is_dir() {
            return Ok(command);
        }
        match self.rust_sources(&sysroot) {
            // Cargo's own override of where the sources are. Copying them into
            // the sysroot instead would break a later `rustup component add`.
            Ok(sources) => {
                command.env("__CARGO_TESTS_ONLY_SRC_ROOT", sources);
                command.env("RUSTC_BOOTSTRAP", "1").arg(format!("-Zbuild-std={crates}"));
            }
            Err(error) => {
                if !error.is::<Unavailable>() {
                    eprintln!("warning: {error:#}; trying rustup");
                }
                self.rustup_add("target", target)?;
            }
        }
        Ok(command)
    }

    fn rust_sources(&self, sysroot: &Path) -> Result<PathBuf> {
        if sysroot.join(SOURCES).is_dir() {
            return Ok(sysroot.join(SOURCES));
        }
        let banner = rustc("--version")?;
        let version = banner.split(' ').nth(1).context("`rustc --version` gave no version")?;
        let (name, package) = (format!("rust-src-{version}"), format!("rust-src={version}"));
        Ok(self.conda(&CondaEnv { name: &name, packages: &[&package] })?.join(SOURCES))
    }
}

fn rustc(argument: &str) -> Result<String> {
    Command::new("rustc").current_dir(root()).arg(argument).read(seconds(60))
}
