//! Python environments from PyPI, kept in the cache folder.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use super::conda::lock_cache;
use super::{Tools, Unavailable};
use crate::support::{BUILD_LIMIT, Run, cache_dir, find_program};

/// A virtual environment, and the arguments of `pip install` that fill it.
pub struct PythonEnv {
    name: &'static str,
    install: &'static str,
}

/// Without their dependencies, which are for GPUs.
pub const PAGE_PEERS: PythonEnv = PythonEnv {
    name: "page-peers",
    install: "--no-deps numpy nixl-cu12==1.5.2 mooncake-transfer-engine-non-cuda==0.3.13.post1",
};

/// What checks the Python sources.
pub const LINTERS: PythonEnv = PythonEnv { name: "linters", install: "mypy==2.5.0 ruff==0.17.8" };

/// What builds the wheel.
pub const MATURIN: PythonEnv = PythonEnv { name: "maturin", install: "maturin==1.17.3" };

impl Tools {
    /// Makes sure of an environment, and returns its interpreter.
    pub fn python(&self, env: &PythonEnv) -> Result<PathBuf> {
        let prefix = cache_dir().join(env.name);
        let (python, stamp) = (prefix.join("bin/python"), prefix.join("installed"));
        let complete =
            || python.exists() && fs::read(&stamp).is_ok_and(|it| it == env.install.as_bytes());
        if complete() {
            return Ok(python);
        }
        let what = format!("PyPI's {}", env.install.trim_start_matches("--no-deps "));
        let system = find_program("python3")
            .ok_or_else(|| Unavailable(format!("needs python3 on PATH, to install {what}")))?;
        self.may_install(&what)?;
        let _turn = lock_cache()?;
        if !complete() {
            Command::new(system).args(["-m", "venv", "--clear"]).arg(&prefix).run(BUILD_LIMIT)?;
            let pip = ["-m", "pip", "install", "--quiet", "--disable-pip-version-check"];
            Command::new(&python).args(pip).args(env.install.split(' ')).run(BUILD_LIMIT)?;
            fs::write(&stamp, env.install)?;
        }
        Ok(python)
    }
}
