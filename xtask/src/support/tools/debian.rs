//! Debian's packages, which only root can install.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use super::conda::lock_cache;
use super::{Tools, Unavailable, require_root};
use crate::support::{BUILD_LIMIT, Run, cache_dir, find_program, seconds};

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

    /// Makes sure of a system of another Debian release in the cache, and returns its root.
    pub fn debian_root(&self, release: &str, packages: &[&str], purpose: &str) -> Result<PathBuf> {
        let (root, list) = (cache_dir().join(release), packages.join(" "));
        let is_whole = || fs::read(root.join("installed")).is_ok_and(|it| it == list.as_bytes());
        if is_whole() {
            return Ok(root);
        }
        self.debian(&["debootstrap"], purpose)?;
        require_root(purpose)?;
        self.may_install(&format!("a system of Debian {release}, to {purpose}"))?;
        let _turn = lock_cache()?;
        if !root.join("etc/debian_version").exists() || root.join("debootstrap").exists() {
            let _ = fs::remove_dir_all(&root);
            // Its mounts end with it, even if it is stopped.
            let mut bootstrap = Command::new("unshare");
            bootstrap.args(["--mount", "debootstrap", "--variant=minbase", release]).arg(&root);
            bootstrap.read(BUILD_LIMIT)?;
        }
        let mut install = Command::new("chroot");
        install.arg(&root).args("apt-get --yes -qq install --no-install-recommends".split(' '));
        install.env("DEBIAN_FRONTEND", "noninteractive").args(packages).read(BUILD_LIMIT)?;
        fs::write(root.join("installed"), list)?;
        Ok(root)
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
