//! The verbs tests, through the real libibverbs: in a guest with Soft-RoCE, or on an adapter.

mod guest;
mod speed;

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};

use self::guest::Guest;
pub use self::speed::compare;
use super::provider::mpi;
use crate::support::{BUILD_LIMIT, Run, Tools, cargo, root, seconds};

const JOB_LIMIT: Duration = seconds(30 * 60);
/// In one call, so that all of them share one build of the libraries.
const BUILD: &str = "build --message-format=json-render-diagnostics --package selvedge-verbs \
                     --package selvedge-conformance --package selvedge --package selvedge-provider \
                     --features selvedge-verbs/rig,selvedge-conformance/rig \
                     --test device --test soft_roce --test verbs --bin selvedge --lib";
/// The whole suite on a trusted fabric. The topics whose bytes then move differently run again from
/// shareable memory, and encrypted.
const CASES: [&str; 6] = [
    "verbs::",
    "verbs-shareable::messages",
    "verbs-shareable::accesses",
    "verbs-sealed::messages",
    "verbs-sealed::accesses",
    "verbs-sealed::departing",
];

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
                tools.debian(&["libibverbs1", "ibverbs-providers"], "test on libibverbs")?;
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

/// The stage: every test, in the guest.
pub fn run(tools: &Tools) -> Result<()> {
    test(tools, &Place::prepare(tools, None)?)
}

/// Checks the declarations against the header. Then runs the backend's own tests, the conformance
/// suite, the command and an MPI job.
pub fn test(tools: &Tools, place: &Place) -> Result<()> {
    tools.debian(&["gcc", "libibverbs-dev"], "check the verbs declarations")?;
    cargo("test --package selvedge-verbs --features rig --lib layout").run(BUILD_LIMIT)?;
    let built = cargo(BUILD).read(BUILD_LIMIT)?;
    let program = |name| executable(&built, name);
    let suite = program("verbs")?;
    let mut job = vec![program("device")?];
    job.extend(CASES.map(|cases| format!("{suite} {cases} --test-threads 4")));
    job.push(format!("sh hil/verbs/command {}", program("selvedge")?));
    if let Some(paths) = tools.optional(mpi::for_mpich(tools))? {
        job.push(format!("sh hil/verbs/mpi {}", paths.map(quoted).join(" ")));
    }
    if matches!(place, Place::Guest(_)) {
        // These break the guest's network, so they go last and one at a time.
        job.push(format!("{} --test-threads 1", program("soft_roce")?));
    }
    place.run(&job.join("\n")).map(drop)
}

/// The path, for a shell, of the program called `name` in cargo's report of a build.
fn executable(report: &str, name: &str) -> Result<String> {
    let mut messages = report.lines().filter_map(|line| serde_json::from_str(line).ok());
    let program = messages.find_map(|message: serde_json::Value| {
        message["executable"].as_str().filter(|_| message["target"]["name"] == name).map(quoted)
    });
    program.with_context(|| format!("cargo built no `{name}`"))
}

/// One word for a shell.
pub fn quoted(word: impl AsRef<Path>) -> String {
    format!("'{}'", word.as_ref().to_string_lossy().replace('\'', r"'\''"))
}
