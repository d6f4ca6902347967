//! The verbs tests, through the real libibverbs: in a guest with Soft-RoCE, or on an adapter.

mod guest;
mod speed;

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};

use self::guest::Guest;
pub use self::speed::compare;
use crate::support::{BUILD_LIMIT, Run, Tools, cargo, root, seconds};

const JOB_LIMIT: Duration = seconds(20 * 60);

/// Where a job runs.
pub enum Place {
    /// In the guest.
    Guest(Guest),
    /// On this machine's adapter of this name.
    Adapter(String),
}

impl Place {
    /// Makes sure of what it takes to run on `device`, or else in the guest.
    pub fn prepare(tools: &Tools, device: Option<&str>) -> Result<Self> {
        match device {
            Some(name) => Ok(Self::Adapter(name.into())),
            None => {
                tools.debian(&["libibverbs-dev", "ibverbs-providers"], "test on libibverbs")?;
                Guest::prepare(tools).map(Self::Guest)
            }
        }
    }

    /// Runs shell commands at the top of the checkout until one fails, and returns their output.
    pub fn run(&self, commands: &str) -> Result<String> {
        let script = |device: &str| {
            let (root, device) = (quoted(root()), quoted(device));
            format!(
                "set -e\ncd {root}\nexport SELVEDGE_IFACE=lo SELVEDGE_VERBS_DEVICE={device}\n{commands}\n"
            )
        };
        match self {
            Self::Guest(guest) => guest.run(&script("rxe0"), JOB_LIMIT),
            Self::Adapter(name) => {
                let output = Command::new("sh").args(["-c", &script(name)]).read(JOB_LIMIT)?;
                eprint!("{output}");
                Ok(output)
            }
        }
    }
}

/// The stage: the backend's own tests, in the guest.
pub fn run(tools: &Tools) -> Result<()> {
    let place = Place::prepare(tools, None)?;
    place.run(&backend_job(&place)?.join("\n")).map(drop)
}

/// Runs the backend's own tests, and then the conformance suite.
pub fn test(place: &Place) -> Result<()> {
    let mut job = backend_job(place)?;
    let suite = test_program("--package selvedge-conformance --features rig --test verbs")?;
    job.push(format!("{suite} verbs:: --test-threads 4"));
    job.push(format!("{suite} verbs-shareable::accesses --test-threads 4"));
    place.run(&job.join("\n")).map(drop)
}

/// Checks the declarations against the header, and builds the tests that need a device.
fn backend_job(place: &Place) -> Result<Vec<String>> {
    cargo("test --package selvedge-verbs --features rig --lib layout").run(BUILD_LIMIT)?;
    let mut job = vec![test_program("--package selvedge-verbs --features rig --test device")?];
    if matches!(place, Place::Guest(_)) {
        job.push(test_program("--package selvedge-verbs --features rig --test soft_roce")?);
    }
    Ok(job)
}

/// Builds the one test program that `selection` picks, and returns its path for a shell.
fn test_program(selection: &str) -> Result<String> {
    let report = cargo("test --no-run --message-format=json-render-diagnostics")
        .args(selection.split(' '))
        .read(BUILD_LIMIT)?;
    let mut messages = report.lines().filter_map(|line| serde_json::from_str(line).ok());
    let program = messages.find_map(|message: serde_json::Value| {
        message["executable"].as_str().filter(|_| message["profile"]["test"] == true).map(quoted)
    });
    program.with_context(|| format!("`cargo test {selection}` built no test"))
}

/// One word for a shell.
pub fn quoted(word: impl AsRef<Path>) -> String {
    format!("'{}'", word.as_ref().to_string_lossy().replace('\'', r"'\''"))
}
