//! conda-forge's packages, for releases that Debian lacks. They go in the cache, and need no root.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use super::{Tools, Unavailable};
use crate::support::{BUILD_LIMIT, Run, cache_dir, find_program};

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

/// PyTorch for the CPU, with Gloo. Without MKL it is a third smaller.
pub const PYTORCH: CondaEnv = CondaEnv {
    name: "pytorch",
    packages: &["pytorch=2.13", "nomkl", "python=3.12", "numpy", "pytest"],
};

impl Tools {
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
}

/// Keeps two checkouts from installing into the cache at once, until the file is dropped.
pub(super) fn lock_cache() -> Result<File> {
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
}
