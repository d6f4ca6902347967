//! Debian's packages, which only root can install.

use std::process::Command;

use anyhow::Result;

use super::{Tools, Unavailable, require_root};
use crate::support::{BUILD_LIMIT, Run, find_program, seconds};

impl Tools {
    /// Makes sure of Debian packages. `purpose` completes "needs these to".
    pub fn debian(&self, packages: &[&str], purpose: &str) -> Result<()> {
        let missing: Vec<_> = packages.iter().copied().filter(|name| !has_package(name)).collect();
        if missing.is_empty() {
            return Ok(());
        }
        let list = missing.join(" ");
        if find_program("apt-get").is_none() {
            let why = format!("needs Debian's {list} to {purpose}, and this system has no apt-get");
            return Err(Unavailable(why).into());
        }
        require_root(&format!(
            "install what it takes to {purpose}: run `sudo apt-get install {list}`, then this again"
        ))?;
        self.may_install(&format!("Debian's {list} to {purpose}"))?;
        self.apt_update()?;
        apt_get().args(["install", "--no-install-recommends"]).args(missing).run(BUILD_LIMIT)
    }

    /// Refreshes Debian's package lists, once. Call it before `apt-get download`.
    pub fn apt_update(&self) -> Result<()> {
        if !self.apt_updated.replace(true) && require_root("refresh the package lists").is_ok() {
            apt_get().arg("update").run(BUILD_LIMIT)?;
        }
        Ok(())
    }
}

fn has_package(name: &str) -> bool {
    Command::new("dpkg-query")
        .args(["--show", "--showformat=${db:Status-Status}\n", name])
        .read(seconds(60))
        .is_ok_and(|states| states.lines().any(|state| state == "installed"))
}

fn apt_get() -> Command {
    let mut command = Command::new("apt-get");
    command.env("DEBIAN_FRONTEND", "noninteractive");
    command.args(["--yes", "-qq", "-o", "DPkg::Lock::Timeout=300"]);
    command
}
