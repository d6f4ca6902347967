//! The Python package: its sources, and its wheel at work outside the checkout.

use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::packages::wheel;
use crate::support::{
    BUILD_LIMIT, LINTERS, PYTORCH, Run, Tools, cargo, require_namespaces, root, seconds,
};

pub fn run(tools: &Tools) -> Result<()> {
    let (linters, python) = (tools.python(&LINTERS)?, tools.conda(&PYTORCH)?.join("bin/python"));
    let outside = tempfile::tempdir()?;
    let site = outside.path().join("site");
    let module = |python: &Path, folder: &Path, words: &str| {
        let mut command = Command::new(python);
        command.current_dir(folder).arg("-m").args(words.split(' '));
        command.env("PYTHONPATH", &site);
        command
    };

    tools.component("rustfmt", "fmt")?;
    tools.component("clippy", "clippy")?;
    cargo("fmt --package selvedge-python --check").run(BUILD_LIMIT)?;
    cargo("clippy --package selvedge-python -- -D warnings").run(BUILD_LIMIT)?;
    for check in ["ruff check --no-cache", "ruff format --no-cache --check"] {
        module(&linters, root(), check).run(BUILD_LIMIT)?;
    }
    module(&linters, &root().join("python"), "mypy --cache-dir /dev/null").run(BUILD_LIMIT)?;

    wheel::install(tools, "dev", &site)?;
    // Python 3.11 has the buffer protocol, but no method that shows it.
    std::fs::write(outside.path().join("allowed"), "(selvedge._native.Memory.__buffer__)?\n")?;
    let stubs = "mypy.stubtest --allowlist allowed selvedge._native";
    module(&linters, outside.path(), stubs).run(BUILD_LIMIT)?;

    let namespaces = require_namespaces("make the network namespaces that stand in for hosts")
        .and_then(|()| tools.debian(&["iproute2"], "join network namespaces"));
    let mut tests = module(&python, outside.path(), "pytest -q -rP -p no:cacheprovider");
    if tools.optional(namespaces)?.is_none() {
        tests.args(["-k", "not two_hosts"]);
    }
    tests.arg(root().join("python/tests")).run(seconds(600))
}
