//! The checks of the source itself, and the tests that need only the Rust toolchain.

use std::process::Command;

use anyhow::Result;

use crate::support::{BUILD_LIMIT, LINTERS, Run, Tools, cargo, root, run_tests};

pub fn format(tools: &Tools) -> Result<()> {
    tools.component("rustfmt", "fmt")?;
    cargo("fmt --all --check").run(BUILD_LIMIT)
}

pub fn lint(tools: &Tools) -> Result<()> {
    tools.component("clippy", "clippy")?;
    cargo("clippy --workspace --all-targets --all-features -- -D warnings").run(BUILD_LIMIT)?;
    let Some(python) = tools.optional(tools.python(&LINTERS))? else { return Ok(()) };
    let mypy = "mypy --strict --ignore-missing-imports --cache-dir /dev/null";
    for check in ["ruff check --no-cache", "ruff format --no-cache --check", mypy] {
        let mut command = Command::new(&python);
        command.current_dir(root()).arg("-m").args(check.split(' ')).arg("xtask/clients");
        command.run(BUILD_LIMIT)?;
    }
    Ok(())
}

pub fn tests(_: &Tools) -> Result<()> {
    // Most conformance cases wait for another process, so more threads than cores pay.
    let mut tests = cargo("test --workspace --features selvedge/tokio --no-fail-fast");
    run_tests(tests.env("RUST_TEST_THREADS", "8"), BUILD_LIMIT)
}

pub fn doc(_: &Tools) -> Result<()> {
    cargo("doc --workspace --no-deps --all-features --keep-going")
        .env("RUSTDOCFLAGS", "-D warnings")
        .run(BUILD_LIMIT)
}

/// Each example is several processes, and checks its own results.
pub fn examples(_: &Tools) -> Result<()> {
    for example in ["ping_pong", "collectives", "key_value", "block_server", "page_cache"] {
        for transport in ["shm", "tcp", "udp"] {
            cargo(&format!("run --quiet --features selvedge/tokio --example {example}"))
                .envs([("SELVEDGE_TRANSPORTS", transport), ("SELVEDGE_IFACE", "lo")])
                .run(BUILD_LIMIT)?;
        }
    }
    Ok(())
}
