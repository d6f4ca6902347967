//! `cargo xtask`: checks, benchmarks and packages.

use std::process::ExitCode;

use clap::Parser;
use xtask::commands::Task;

fn main() -> ExitCode {
    match Task::parse().run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
