//! `cargo xtask sanitize`: the tests of the core, the Linux backend and the library, under
//! AddressSanitizer. The verbs backend, the provider and the C library are left out.

use anyhow::{Context, Result};

use crate::support::{BUILD_LIMIT, Run, nightly, seconds, target_dir};

const PACKAGES: [&str; 5] =
    ["selvedge-core", "selvedge-linux", "selvedge", "selvedge-conformance", "selvedge-networks"];

/// Tests that measure memory or address space, which the sanitizer itself takes.
const MEASURING: [&str; 6] = [
    "memory_and_address_space",
    "fit_the_address_space",
    "flat_memory",
    "bounded_memory",
    "kib_each",
    "little_memory",
];

#[derive(clap::Args)]
pub struct Args {
    /// Run only the tests whose names contain one of these
    filters: Vec<String>,
}

pub fn run(args: &Args) -> Result<()> {
    let host = nightly("rustc --print host-tuple")
        .read(seconds(300))
        .context("the sanitizer needs `rustup toolchain install nightly`")?;
    // With a target named, build scripts and macros are built without the sanitizer.
    nightly("cargo test --tests --no-default-features --no-fail-fast --target")
        .arg(host.trim())
        .args(PACKAGES.iter().flat_map(|package| ["--package", package]))
        // Cargo skips the futures' tests without it, and says nothing.
        .args(["--features", "selvedge/tokio"])
        .args(["--", "--test-threads", "4"])
        .args(MEASURING.iter().flat_map(|test| ["--skip", test]))
        .args(&args.filters)
        .env("RUSTFLAGS", "-Zsanitizer=address")
        .env("CARGO_TARGET_DIR", target_dir().join("sanitize"))
        // Tests leak storage on purpose, and the engine's own pools are checked by the simulator.
        .env("ASAN_OPTIONS", "detect_leaks=0")
        .run(2 * BUILD_LIMIT)
}
