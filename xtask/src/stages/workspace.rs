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
    // Most conformance cases wait for another process, so more threads than cores pay.
    cargo("test --workspace --features selvedge/tokio --no-fail-fast")
        .env("RUST_TEST_THREADS", "8")
        .run(BUILD_LIMIT)
}

pub fn doc(_: &Tools) -> Result<()> {
    cargo("doc --workspace --no-deps --all-features --keep-going")
        .env("RUSTDOCFLAGS", "-D warnings")
        .run(BUILD_LIMIT)
}

/// Each example is several processes, and checks its own results.
pub fn examples(_: &Tools) -> Result<()> {
    for example in ["ping_pong", "collectives", "key_value", "block_server"] {
        for transport in ["shm", "tcp", "udp"] {
            cargo(&format!("run --quiet --features selvedge/tokio --example {example}"))
                .envs([("SELVEDGE_TRANSPORTS", transport), ("SELVEDGE_IFACE", "lo")])
                .run(BUILD_LIMIT)?;
        }
    }
    Ok(())
}
