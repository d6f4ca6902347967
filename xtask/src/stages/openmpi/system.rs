//! A Debian system with its Open MPI: this machine, or another release in a root of its own.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use super::LIMIT;
use crate::packages;
use crate::stages::provider::on_selvedge;
use crate::support::{Run, Tools, root, target_dir};

const PACKAGES: [&str; 6] =
    ["libopenmpi-dev", "openmpi-bin", "gcc", "libc6-dev", "pkgconf", "iproute2"];

/// Shows the root `$1` the folders up to `--`, and runs the rest there. The mounts end with it.
const ENTER: &str = r#"set -e
    root=$1
    while shift && [ "$1" != -- ]; do mount --rbind -o X-mount.mkdir "$1" "$root$1"; done
    shift
    mount --rbind "$root" "$root"
    exec chroot "$root" env --chdir="$PWD" "$@""#;

pub struct System {
    pub name: &'static str,
    pub root: Option<PathBuf>,
}

impl System {
    pub fn own(tools: &Tools) -> Result<Self> {
        tools.debian(&PACKAGES, "build and run the Open MPI components")?;
        Ok(Self { name: "this system", root: None })
    }

    /// Debian 13 has Open MPI 5.0, and Debian 12 has 4.1.
    pub fn other(tools: &Tools) -> Result<Self> {
        let is_13 = fs::read_to_string("/etc/debian_version")?.starts_with("13");
        let name = if is_13 { "bookworm" } else { "trixie" };
        Ok(Self { name, root: Some(tools.debian_root(name, &PACKAGES, "test its Open MPI")?) })
    }

    /// A program of this system's, with none of the user's settings.
    pub fn command(&self, program: &Path) -> Command {
        let Some(inside) = &self.root else { return on_selvedge(program, "") };
        let mut command = on_selvedge("unshare".as_ref(), "");
        command.args(["--mount", "sh", "-c", ENTER, "sh"]).arg(inside);
        command.args(["/proc", "/sys", "/dev", "/tmp"]);
        command.args([&std::env::temp_dir(), root(), &target_dir()]);
        command.arg("--").arg(program).current_dir(root());
        command
    }

    pub fn components(&self, built: &Path, output: &Path) -> Result<PathBuf> {
        packages::components("mpicc.openmpi".as_ref(), &|it| self.command(it), built, output)
    }

    pub fn compile(&self, source: &Path, program: &Path) -> Result<()> {
        let mut compile = self.command("mpicc.openmpi".as_ref());
        compile.args("-g -O1 -Wall -Wextra -Werror -pthread -o".split(' ')).args([program, source]);
        compile.run(LIMIT)
    }
}
