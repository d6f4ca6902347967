//! The `selvedge` command. It uses the library's safe public API, as any program would.

mod bench;
mod cli;
mod info;
mod ping;

use std::io::{self, Write};
use std::net::ToSocketAddrs;
use std::process::ExitCode;

use clap::Parser;
use selvedge::{Address, Config, units};

use crate::cli::{Cli, Transport, name_of};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

fn main() -> ExitCode {
    let result = match Cli::parse() {
        Cli::Bench(args) => bench::run(&args),
        Cli::Info(args) => info::run(&args),
        Cli::Ping(args) => ping::run(&args),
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

/// An address in its text form, or `HOST:PORT`.
fn resolve(text: &str) -> Result<Address> {
    let malformed = match text.parse() {
        Ok(address) => return Ok(address),
        Err(error) => error,
    };
    match text.trim().split_once(':') {
        Some((host, port)) if port.parse::<u16>().is_ok() && !host.eq_ignore_ascii_case("sv1") => {
            let mut found =
                text.trim().to_socket_addrs().map_err(|error| format!("{host}: {error}"))?;
            Ok(found.next().ok_or_else(|| format!("{host} has no IP address"))?.into())
        }
        _ => Err(malformed.into()),
    }
}
