//! What `selvedge run` does where the components do not fit, and what they do on another Open MPI.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use super::{ALONE, LIMIT, MPIRUN, Place, on_components};
use crate::stages::provider::{expect, on_selvedge};
use crate::support::{MPICH, PEERS, Run, Tools, root};

fn alone(program: &Path) -> Command {
    let mut command = on_selvedge("unshare".as_ref(), "shm,tcp");
    command.env_remove("FI_PROVIDER").env_remove("FI_PROVIDER_PATH").args(ALONE).arg(program);
    command
}

/// Whether it succeeded, and what it wrote to each output.
fn outcome(command: &mut Command) -> Result<(bool, String, String)> {
    let mut job = command.start_captured()?;
    Ok((job.wait(LIMIT)?.success(), job.stdout(), job.stderr()))
}

fn is_refused(command: &mut Command, why: &str) -> Result<()> {
    let (has_succeeded, output, log) = outcome(command)?;
    ensure!(!has_succeeded && !output.contains("correct"), "{command:?} ran:\n{output}{log}");
    expect(&log, why)
}

/// `program` is the provider's MPI program, for this system's Open MPI.
pub fn check(tools: &Tools, selvedge: &Path, program: &Path, components: &[PathBuf]) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let run = || {
        let mut command = alone(selvedge);
        command.args(["run", "--"]);
        command
    };
    let launches = [(PEERS, "--allow-run-as-root --oversubscribe"), (MPICH, "-launcher fork")];
    for (env, options) in launches {
        let Some(prefix) = tools.optional(tools.conda(&env))? else { continue };
        let (own, lib) = (folder.path().join(env.name), prefix.join("lib"));
        let mut compile = Command::new("cc");
        compile.arg(root().join("provider/tests/mpi/check.c")).arg("-o").arg(&own);
        compile.arg("-I").arg(prefix.join("include")).arg("-L").arg(&lib);
        compile
            .arg(format!("-Wl,-rpath,{}", lib.display()))
            .args(["-lmpi", "-pthread"])
            .read(LIMIT)?;
        let job = |mut command: Command| {
            command.args(options.split(' ')).args(["-n", "2"]).arg(&own).arg("ping-pong");
            command
        };
        let (mut under_run, launcher) = (run(), prefix.join("bin/mpiexec"));
        under_run.arg(&launcher).env("FI_LOG_LEVEL", "info");
        let (_, output, log) = outcome(&mut job(under_run))?;
        expect(&log, "runs on the provider").and(expect(&log, " by shm"))?;
        ensure!(output == "ping_pong\nping-pong correct on 2 ranks\n", "it printed:\n{output}");

        // They have the same interface as this Open MPI 5, but are for another patch release.
        let is_for_5 = |it: &&PathBuf| it.to_string_lossy().contains("openmpi-5.");
        if let Some(components) =
            components.iter().find(is_for_5).filter(|_| env.name == PEERS.name)
        {
            let mut forced = alone(&launcher);
            forced
                .env("OMPI_MCA_opal_mca_base_component_path", components)
                .env("OMPI_MCA_pml", "selvedge");
            is_refused(&mut job(forced), "these components were built for")?;
        }
    }

    let other_pml = "mpirun.openmpi --mca pml ob1 -n 2";
    is_refused(run().args(other_pml.split(' ')).arg(program), "with `--mca pml ob1`")?;
    for (words, why) in [
        ("mpirun.openmpi -x OMPI_MCA_pml=ob1 -n 2", "with `-x OMPI_MCA_pml=ob1`"),
        ("env OMPI_MCA_pml=ob1 mpirun.openmpi -n 2", "with `OMPI_MCA_pml=ob1`"),
    ] {
        is_refused(run().args(words.split(' ')).arg(program), why)?;
    }
    let mut harmless = run();
    harmless
        .args(MPIRUN.split(' '))
        .args("--mca pml ^ucx --mca mca_base_env_list HOME -n 2".split(' '));
    harmless.arg(program).arg("ping-pong").env("SELVEDGE_TRANSPORTS", "shm");
    on_components(&mut harmless, Place::OneHost(2, "shm"))?;
    let script = format!("{MPIRUN} --mca pml ob1 -n 2 \"$0\" ping-pong");
    expect(
        &outcome(run().args(["sh", "-c", &script]).arg(program))?.2,
        "does not run on Selvedge",
    )?;
    is_refused(run().arg(program).env("SELVEDGE_SPIN", "soon"), "SELVEDGE_SPIN")?;
    is_refused(run().arg("no-such-launcher"), "no such program")?;
    let bin = folder.path().join("bin");
    fs::create_dir(&bin)?;
    for (name, words) in
        [("mpiexec", "HYDRA build details:"), ("mpichversion", "MPICH Device: ch4:ucx")]
    {
        fs::write(bin.join(name), format!("#!/bin/sh\necho '{words}'\n"))?;
        fs::set_permissions(bin.join(name), Permissions::from_mode(0o755))?;
    }
    is_refused(run().arg(bin.join("mpiexec")).arg("true"), "built without libfabric, for `ch4:ucx`")
}
