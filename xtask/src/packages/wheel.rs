//! The Python package, built as `pip install ./python` builds it.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};

use crate::support::{BUILD_LIMIT, MATURIN, Run, Tools, outside_cargo, root};

fn pip(tools: &Tools, words: &str) -> Result<Command> {
    let python = tools.python(&MATURIN)?;
    // The build looks for maturin's program there.
    let own = python.parent().map(Path::to_owned);
    let path = env::var_os("PATH").unwrap_or_default();
    let path = env::join_paths(own.into_iter().chain(env::split_paths(&path)))?;
    let mut command = outside_cargo(Command::new(python));
    command.env("PATH", path).args(["-m", "pip"]).args(words.split(' '));
    command.args(["--quiet", "--disable-pip-version-check", "--no-index", "--no-deps"]);
    Ok(command)
}

/// Builds the wheel with one of Cargo's profiles, and returns its file in `output`.
pub fn build(tools: &Tools, profile: &str, output: &Path) -> Result<PathBuf> {
    let folder = tempfile::tempdir()?;
    pip(tools, "wheel --no-build-isolation")?
        .env("MATURIN_PEP517_ARGS", format!("--profile {profile}"))
        .arg("--wheel-dir")
        .args([folder.path(), &root().join("python")])
        .run(BUILD_LIMIT)?;
    let built = fs::read_dir(&folder)?.next().context("pip has built no wheel")??;
    let file = output.join(built.file_name());
    fs::copy(built.path(), &file).with_context(|| format!("cannot write {}", file.display()))?;
    Ok(file)
}

/// Builds the wheel and installs it in `folder`, for `PYTHONPATH`.
pub fn install(tools: &Tools, profile: &str, folder: &Path) -> Result<()> {
    let output = tempfile::tempdir()?;
    let wheel = build(tools, profile, output.path())?;
    let mut install = pip(tools, "install --upgrade --no-compile")?;
    install.env("PIP_ROOT_USER_ACTION", "ignore").arg("--target").args([folder, &wheel]);
    install.run(BUILD_LIMIT)
}
