//! Finds the outside programs that a check needs, and installs them if the user allows it.
//!
//! What cannot be had here is an [`Unavailable`] error, which says what to do about it.

use std::cell::Cell;
use std::fmt;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use super::{BUILD_LIMIT, Run, cache_dir, cargo, find_program, seconds};

/// This machine lacks something that a check needs.
#[derive(Debug)]
pub struct Unavailable(pub String);

impl fmt::Display for Unavailable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Unavailable {}

/// A set of conda-forge packages with a folder of its own in the cache.
pub struct CondaEnv<'a> {
    /// The folder's name.
    pub name: &'a str,
    /// Each `name` or `name=version`.
    pub packages: &'a [&'a str],
}

/// The fabrics that Selvedge is measured against, and Open MPI.
pub const PEERS: CondaEnv =
    CondaEnv { name: "peers", packages: &["libfabric=2.6", "ucx=1.22", "openmpi=5"] };

/// MPICH, which cannot share a folder with Open MPI.
pub const MPICH: CondaEnv = CondaEnv { name: "mpich", packages: &["mpich=5"] };

/// Fails as [`Unavailable`] unless the user is root. `purpose` completes "needs root to".
pub fn require_root(purpose: &str) -> Result<()> {
    // SAFETY: `geteuid` takes no arguments and cannot fail.
    match unsafe { libc::geteuid() } {
        0 => Ok(()),
        _ => Err(Unavailable(format!("needs root to {purpose}")).into()),
    }
}

/// The way to outside programs.
pub struct Tools {
    install: bool,
    apt_updated: Cell<bool>,
}

impl Tools {
    /// With `install` false, nothing on the machine is changed.
    pub fn new(install: bool) -> Self {
        Self { install, apt_updated: Cell::new(false) }
    }

    /// Fails as [`Unavailable`], naming `what`, unless the user allowed installing.
    pub fn may_install(&self, what: &str) -> Result<()> {
        match self.install {
            true => Ok(()),
            false => Err(Unavailable(format!("needs {what}: run again with --install")).into()),
        }
    }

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

    /// Makes sure of a conda-forge environment, and returns its folder.
    ///
    /// Call its programs by path: activating it would set `FI_PROVIDER`.
    pub fn conda(&self, env: &CondaEnv) -> Result<PathBuf> {
        let prefix = cache_dir().join(env.name);
        let complete = || {
            let records = fs::read_dir(prefix.join("conda-meta")).into_iter().flatten().flatten();
            let names: Vec<_> = records.filter_map(|r| r.file_name().into_string().ok()).collect();
            env.packages.iter().all(|spec| names.iter().any(|name| satisfies(name, spec)))
        };
        if complete() {
            return Ok(prefix);
        }
        let what = format!("conda-forge's {}", env.packages.join(" "));
        let micromamba = find_program("micromamba")
            .ok_or_else(|| Unavailable(format!("needs micromamba on PATH, to install {what}")))?;
        self.may_install(&what)?;
        let _turn = lock_cache()?;
        if !complete() {
            let verb = if prefix.join("conda-meta").is_dir() { "install" } else { "create" };
            Command::new(micromamba)
                .args([verb, "--yes", "--quiet", "--channel", "conda-forge", "--prefix"])
                .arg(&prefix)
                .args(env.packages)
                .run(BUILD_LIMIT)?;
        }
        Ok(prefix)
    }

    /// Makes sure of the toolchain component behind `cargo SUBCOMMAND`.
    pub fn component(&self, name: &str, subcommand: &str) -> Result<()> {
        if cargo(subcommand).arg("--version").read(seconds(60)).is_ok() {
            return Ok(());
        }
        self.rustup_add("component", name)
    }

    pub(super) fn rustup_add(&self, kind: &str, name: &str) -> Result<()> {
        self.may_install(&format!("the Rust {kind} {name}"))?;
        Command::new("rustup").args([kind, "add", name]).run(BUILD_LIMIT).map_err(|error| {
            Unavailable(format!("needs the Rust {kind} {name}, but {error:#}")).into()
        })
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

/// Keeps two checkouts from installing into the cache at once, until the file is dropped.
fn lock_cache() -> Result<File> {
    let cache = cache_dir();
    fs::create_dir_all(&cache).with_context(|| format!("cannot create {}", cache.display()))?;
    let file = File::create(cache.join(".lock"))?;
    // SAFETY: the descriptor is open, and no memory is passed.
    if unsafe { libc::flock(file.as_raw_fd(), libc::LOCK_EX) } != 0 {
        return Err(std::io::Error::last_os_error()).context("cannot lock the cache folder");
    }
    Ok(file)
}

/// Whether conda's record `NAME-VERSION-BUILD.json` is of the package that `spec` asks for.
fn satisfies(record: &str, spec: &str) -> bool {
    let mut fields = record.rsplitn(3, '-').skip(1);
    let (Some(version), Some(name)) = (fields.next(), fields.next()) else { return false };
    match spec.split_once('=') {
        Some((wanted, series)) => {
            name == wanted && format!("{version}.").starts_with(&format!("{series}."))
        }
        None => name == spec,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_match_by_whole_components() {
        assert!(satisfies("libfabric-2.6.0-ha770c72_1.json", "libfabric=2.6"));
        assert!(satisfies("rust-src-1.95.0-unix_0.json", "rust-src=1.95.0"));
        assert!(satisfies("rust-src-1.95.0-unix_0.json", "rust-src"));
        assert!(!satisfies("libfabric-2.60.0-ha770c72_1.json", "libfabric=2.6"));
        assert!(!satisfies("libfabric1-2.6.0-ha770c72_1.json", "libfabric=2.6"));
        assert!(!satisfies("history", "history"));
    }

    #[test]
    fn missing_tools_are_named_and_not_installed_unasked() {
        let tools = Tools::new(false);
        let env = CondaEnv { name: "absent", packages: &["absent-package=1"] };
        let debian = tools.debian(&["absent-package"], "test").unwrap_err();
        for error in [debian, tools.conda(&env).unwrap_err()] {
            assert!(error.is::<Unavailable>());
            assert!(error.to_string().contains("absent-package"), "{error}");
        }
    }
}
