//! `cargo xtask fuzz`: libFuzzer on the core's parsers, under AddressSanitizer.

use anyhow::{Context, Result};

use crate::support::{BUILD_LIMIT, Run, nightly, seconds};

#[derive(clap::Args)]
pub struct Args {
    /// The targets to run; all of them by default
    targets: Vec<String>,
    /// The seconds to spend on each
    #[arg(long, default_value_t = 600)]
    seconds: u32,
}

pub fn run(args: &Args) -> Result<()> {
    let known = nightly("cargo fuzz list").read(seconds(300)).context(
        "fuzzing needs `rustup toolchain install nightly` and `cargo install cargo-fuzz`",
    )?;
    let mut targets: Vec<&str> = args.targets.iter().map(String::as_str).collect();
    if targets.is_empty() {
        targets.extend(known.lines());
    }
    targets.into_iter().try_for_each(|target| {
        let time = format!("-max_total_time={}", args.seconds.max(1));
        nightly("cargo fuzz run")
            .args(["--codegen-units", "16", target, "--", &time, "-timeout=60", "-len_control=5"])
            .run(BUILD_LIMIT + seconds(args.seconds.into()))
    })
}
