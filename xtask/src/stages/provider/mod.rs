//! The libfabric provider: building it, and running programs that can use nothing else.

pub mod libfabric;
pub mod mpi;
pub mod tenant;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::packages::PROVIDER;
use crate::support::{BUILD_LIMIT, Run, cargo, root, seconds, target_dir};

const LIMIT: Duration = seconds(300);

fn folder() -> PathBuf {
    target_dir().join("provider")
}

fn build() -> Result<()> {
    cargo("build --package selvedge-provider --lib --example layout").run(BUILD_LIMIT)?;
    set_apart()
}

/// The library gets a folder of its own, since libfabric loads whatever it finds there.
fn set_apart() -> Result<()> {
    fs::create_dir_all(folder())?;
    fs::copy(target_dir().join("debug").join(PROVIDER), folder().join(PROVIDER))?;
    Ok(())
}

fn compile(sources: &str, name: &str, link: &[String]) -> Result<PathBuf> {
    let files = fs::read_dir(root().join("provider/tests").join(sources))?
        .flatten()
        .map(|file| file.path());
    let program = folder().join(name);
    Command::new("cc")
        .args("-g -O1 -Wall -Wextra -Werror -pthread -o".split(' '))
        .arg(&program)
        .args(files.filter(|path| path.extension().is_some_and(|extension| extension == "c")))
        .args(link)
        .run(LIMIT)?;
    Ok(program)
}

/// A program that can find no other provider, and whose fabric stays on loopback.
pub(super) fn on_selvedge(program: &Path, transports: &str) -> Command {
    let mut command = Command::new(program);
    for (name, _) in std::env::vars_os() {
        if ["SELVEDGE_", "FI_", "OMPI_", "MPIR_"]
            .iter()
            .any(|prefix| name.to_string_lossy().starts_with(prefix))
        {
            command.env_remove(name);
        }
    }
    command.env("FI_PROVIDER_PATH", folder()).envs([
        ("FI_PROVIDER", "selvedge"),
        ("FI_SELVEDGE_TRANSPORTS", transports),
        ("FI_SELVEDGE_IFACE", "lo"),
    ]);
    command
}

/// Runs a job, and checks in the provider's log that it made at least this many connections, all
/// by `transport`. Connections are made only when there is something to carry.
fn run_through(command: &mut Command, transport: &str, least: usize) -> Result<String> {
    let mut job = command.env("FI_LOG_LEVEL", "info").start_captured()?;
    let status = job.wait(LIMIT)?;
    let (output, log) = (job.stdout(), job.stderr());
    let log: Vec<_> = log.lines().filter(|line| !line.starts_with("libfabric:")).collect();
    ensure!(status.success(), "{command:?} failed ({status}):\n{output}{}", log.join("\n"));
    let connections: Vec<_> = log.iter().filter(|line| line.contains(": connecting to ")).collect();
    let right =
        connections.iter().filter(|line| line.ends_with(&format!(" by {transport}"))).count();
    ensure!(
        right >= least && right == connections.len(),
        "{command:?} did not use Selvedge on {transport}:\n{}",
        log.join("\n")
    );
    Ok(output)
}

pub(super) fn expect(output: &str, wanted: &str) -> Result<()> {
    output.contains(wanted).then_some(()).with_context(|| format!("no `{wanted}` in:\n{output}"))
}
