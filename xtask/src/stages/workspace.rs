//! The checks that need only the Rust toolchain.

use anyhow::Result;

use crate::support::{BUILD_LIMIT, Run, Tools, cargo};

pub fn format(tools: &Tools) -> Result<()> {
    tools.component("rustfmt", "fmt")?;
    cargo("fmt --all --check").run(BUILD_LIMIT)
}

pub fn lint(tools: &Tools) -> Result<()> {
    tools.component("clippy", "clippy")?;
    cargo("clippy --workspace --all-targets --all-features -- -D warnings").run(BUILD_LIMIT)
}

pub fn tests(_: &Tools) -> Result<()> {
    cargo("test --workspace --no-fail-fast").run(BUILD_LIMIT)
}

pub fn doc(_: &Tools) -> Result<()> {
    cargo("doc --workspace --lib --no-deps --all-features")
        .env("RUSTDOCFLAGS", "-D warnings")
        .run(BUILD_LIMIT)
}
