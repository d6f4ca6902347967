//! The Open MPI components and `selvedge run`, as installed, on Debian's Open MPI 4.1 and 5.0.

mod applications;
mod choices;
mod system;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use self::system::System;
use super::provider::mpi::TWO_HOSTS;
use super::provider::tenant::Tenant;
use super::provider::{expect, on_selvedge};
use crate::packages::{self, Layout};
use crate::support::{Run, Tools, require_namespaces, root, seconds};

const LIMIT: Duration = seconds(300);
const MPIRUN: &str = "mpirun.openmpi --allow-run-as-root --oversubscribe --bind-to none";
/// Open MPI refuses to keep to loopback while another interface exists.
const ALONE: [&str; 5] = ["--net", "sh", "-c", "ip link set lo up && exec \"$@\"", "sh"];

pub fn run(tools: &Tools) -> Result<()> {
    require_namespaces("give MPI's launchers a network of their own")?;
    let systems = [System::own(tools)?, System::other(tools)?];
    let (built, tenant) = (packages::build_release()?, Tenant::new(tools)?);
    let components = systems.each_ref().map(|system| system.components(&built, &built));
    let components: Vec<_> = components.into_iter().collect::<Result<_>>()?;
    let prefix = tenant.home().join("prefix");
    packages::lay_out(
        &built,
        &prefix,
        &Layout { lib: "lib", zsh: "zsh", components: &components },
    )?;
    let selvedge = prefix.join("bin/selvedge");

    for system in &systems {
        let [general, own] = ["provider/tests/mpi", "openmpi/tests"].map(|sources| {
            let program = tenant.home().join(sources.replace('/', "-"));
            system.compile(&root().join(sources).join("check.c"), &program).map(|()| program)
        });
        let (general, own, folder) = (general?, own?, tempfile::tempdir_in(tenant.home())?);
        let passes = |place, program: &Path, mode: &str| -> Result<()> {
            let (mut job, started) = (job(system, place, Some(&selvedge), &tenant), Instant::now());
            job.arg(program).args([mode.as_ref(), folder.path().as_os_str()]);
            expect(&on_components(&mut job, place)?, " correct on ")?;
            println!("{}, {place:?}, {mode}: {:.1?}", system.name, started.elapsed());
            Ok(())
        };
        passes(Place::OneHost(2, "shm"), &general, "absent")?;
        passes(Place::OneHost(2, "tcp"), &general, "absent")?;
        passes(Place::OneHost(4, "shm"), &general, "threads")?;
        passes(Place::TwoHosts, &general, "single")?;
        passes(Place::OneHost(2, "shm"), &own, "spawn")?;
        passes(Place::OneHost(5, "shm"), &own, "single")?;
        passes(Place::OneHost(3, "tcp"), &own, "threads")?;
        passes(Place::TwoHosts, &own, "threads")?;
        if system.root.is_none() {
            passes(Place::Tenant(8), &general, "single")?;
            passes(Place::Tenant(8), &own, "single")?;
            choices::check(tools, &selvedge, &general, &components)?;
        }
    }
    applications::check(
        tools,
        &|selected| job(&systems[0], Place::TwoHosts, selected, &tenant),
        &selvedge,
    )
}

/// Where a job's ranks run.
#[derive(Clone, Copy, Debug)]
enum Place {
    OneHost(usize, &'static str),
    TwoHosts,
    /// As an ordinary user, under limits.
    Tenant(usize),
}

/// A job's command line up to its program: under `selvedge run`, if that is given.
fn job(system: &System, place: Place, selvedge: Option<&Path>, tenant: &Tenant) -> Command {
    let (mut command, ranks) = match place {
        Place::OneHost(ranks, transport) => {
            let mut command = system.command("unshare".as_ref());
            command.args(ALONE).env("SELVEDGE_TRANSPORTS", transport);
            (command, format!("-n {ranks}"))
        }
        Place::TwoHosts => {
            let mut command = system.command("unshare".as_ref());
            let script = root().join("xtask/src/stages/provider/two_hosts.sh");
            command.args(["--net", "--uts", "sh"]).arg(script).arg("only-br-ex");
            (command, TWO_HOSTS.into())
        }
        Place::Tenant(ranks) => {
            (tenant.command("env".as_ref(), "shm", None), format!("-n {ranks}"))
        }
    };
    for name in ["FI_PROVIDER", "FI_PROVIDER_PATH", "FI_SELVEDGE_TRANSPORTS", "FI_SELVEDGE_IFACE"] {
        command.env_remove(name);
    }
    selvedge.map(|selvedge| command.arg(selvedge).args(["run", "--"]));
    command.args(MPIRUN.split(' ')).args(ranks.split(' '));
    command
}

/// Runs a job, checks in its log what carried it, and returns its output.
fn on_components(command: &mut Command, place: Place) -> Result<String> {
    let mut job = command.env("SELVEDGE_LOG", "info").start_captured()?;
    let (status, output, log) = (job.wait(LIMIT)?, job.stdout(), job.stderr());
    let transports = match place {
        Place::OneHost(_, transport) => &[transport][..],
        Place::TwoHosts => &["shm", "tcp"],
        Place::Tenant(_) => &["shm"],
    };
    let uses = |transport| log.lines().any(|line| line.ends_with(&format!(" by {transport}")));
    let is_quiet = !["mca:base:", "--------", "work failed"].iter().any(|it| log.contains(it));
    let is_right =
        log.contains("runs on the components") && transports.iter().all(uses) && is_quiet;
    ensure!(status.success() && is_right, "{command:?} ended with {status}:\n{output}{log}");
    Ok(output)
}

/// The components for this machine's own Open MPI.
pub fn for_debian(tools: &Tools, built: &Path) -> Result<PathBuf> {
    System::own(tools)?.components(built, built)
}

/// Runs the manual's program and command with the packages in `prefix`.
pub fn run_manual(prefix: &Path) -> Result<()> {
    let folder = tempfile::tempdir()?;
    std::fs::write(folder.path().join("sum.c"), super::c_library::program_in("mpi.md")?)?;
    Command::new("mpicc.openmpi").current_dir(&folder).args(["sum.c", "-o", "sum"]).run(LIMIT)?;
    let mut job = on_selvedge("unshare".as_ref(), "shm");
    job.current_dir(&folder).args(ALONE).arg(prefix.join("bin/selvedge")).args(["run", "--"]);
    job.args(MPIRUN.split(' ')).args(["-n", "3", "./sum"]);
    expect(&on_components(&mut job, Place::OneHost(3, "shm"))?, "3 ranks add up to 3")
}
