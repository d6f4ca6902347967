//! The `selvedge` command. It uses the library's safe public API, as any program would.

mod bench;
mod cli;
mod info;
mod keygen;
mod ping;
mod run;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;
use selvedge::{Config, units};

use crate::cli::{Cli, Transport, name_of};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

fn main() -> ExitCode {
    let result = match Cli::parse() {
        Cli::Bench(args) => bench::run(&args),
        Cli::Info(args) => info::run(&args),
        Cli::Keygen(args) => keygen::run(&args),
        Cli::Ping(args) => ping::run(&args),
        Cli::Run(args) => run::run(&args),
    };
    let Err(error) = result else { return ExitCode::SUCCESS };
    // Whoever closed our output, as `head` does, wants no complaint.
    if error.downcast_ref().map(io::Error::kind) != Some(io::ErrorKind::BrokenPipe) {
        eprintln!("error: {error}");
    }
    ExitCode::FAILURE
}

/// Prints a line. Unlike `println!`, it does not panic when nobody is reading.
fn say(line: impl std::fmt::Display) -> Result {
    Ok(writeln!(io::stdout(), "{line}")?)
}

/// The settings in the environment, narrowed to one transport if the user named one.
fn config_for(transport: Option<Transport>) -> Result<Config> {
    let config = Config::from_env()?;
    match transport {
        Some(transport) => Ok(config.with("transports", &name_of(transport))?),
        None => Ok(config),
    }
}
