//! Our MPI program, with every other way between ranks switched off.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::{LIMIT, build, compile, expect, on_selvedge, run_through, set_apart};
use crate::support::{MPICH, PEERS, Run, Tools, require_namespaces};

const OPEN_MPI_FLAGS: &str = "--allow-run-as-root --oversubscribe --bind-to none \
    --mca pml cm --mca mtl ofi --mca mtl_ofi_provider_include selvedge \
    --mca osc rdma --mca btl self,ofi --mca coll ^sm,han,ucc";
const MPICH_FLAGS: &str = "-launcher fork -hosts 127.0.0.1 -iface lo \
    -genv MPIR_CVAR_CH4_NETMOD ofi -genv MPIR_CVAR_NOLOCAL 1 -genv MPIR_CVAR_ENABLE_HEAVY_YIELD 1";

/// An MPI library as it is installed.
struct Library {
    launcher: PathBuf,
    /// The C compiler's arguments.
    link: Vec<String>,
}

impl Library {
    fn conda(prefix: &Path) -> Self {
        let at = prefix.display();
        let link =
            [format!("-I{at}/include"), format!("-L{at}/lib"), format!("-Wl,-rpath,{at}/lib")];
        Self { launcher: prefix.join("bin/mpiexec"), link: [&link[..], &["-lmpi".into()]].concat() }
    }

    fn debian_open_mpi(tools: &Tools) -> Result<Self> {
        tools.debian(&["libopenmpi-dev", "openmpi-bin"], "run the MPI program")?;
        let ask = |option| Command::new("mpicc.openmpi").arg(option).read(LIMIT);
        let words = ask("--showme:compile")? + " " + &ask("--showme:link")?;
        let link = words.split_whitespace().map(String::from).collect();
        Ok(Self { launcher: "mpiexec.openmpi".into(), link })
    }
}

/// Runs it under conda-forge's Open MPI and MPICH, or failing those under Debian's Open MPI.
pub fn run(tools: &Tools) -> Result<()> {
    require_namespaces("give MPI's launchers a network of their own")?;
    tools.debian(&["gcc", "iproute2"], "compile and run the MPI program")?;
    let open_mpi =
        match tools.optional(tools.conda(&PEERS).context("Debian's Open MPI stood in"))? {
            Some(prefix) => Library::conda(&prefix),
            None => Library::debian_open_mpi(tools)?,
        };
    let mpich = tools.optional(tools.conda(&MPICH))?;
    build()?;
    check("openmpi", &open_mpi, OPEN_MPI_FLAGS)?;
    mpich.map_or(Ok(()), |prefix| check("mpich", &Library::conda(&prefix), MPICH_FLAGS))
}

/// MPICH's launcher, and the program for it, in one folder with the provider that was last built.
pub fn for_mpich(tools: &Tools) -> Result<[PathBuf; 2]> {
    let library = Library::conda(&tools.conda(&MPICH)?);
    set_apart()?;
    Ok([library.launcher, compile("mpi", "mpich", &library.link)?])
}

fn check(name: &str, library: &Library, flags: &str) -> Result<()> {
    let program = compile("mpi", name, &library.link)?;
    let launcher = |transport, ranks: usize, mode| {
        // Open MPI refuses to keep to loopback while another interface exists.
        let mut launcher = on_selvedge("unshare".as_ref(), transport);
        launcher
            .args(["--net", "sh", "-c", "ip link set lo up && exec \"$@\"", "sh"])
            .arg(&library.launcher);
        launcher
            .args(flags.split_whitespace())
            .args(["-n", &ranks.to_string()])
            .arg(&program)
            .arg(mode);
        launcher
    };
    for (transport, ranks, mode) in
        [("shm", 2, "single"), ("shm", 8, "threads"), ("tcp", 2, "threads"), ("tcp", 8, "single")]
    {
        let started = Instant::now();
        let output = run_through(&mut launcher(transport, ranks, mode), transport, ranks - 1)?;
        expect(&output, &format!("all correct on {ranks} ranks"))?;
        println!("{name}, {ranks} ranks, {transport}, {mode}: {:.1?}", started.elapsed());
    }
    explains_deadlock(&mut launcher("shm", 2, "deadlock"))
}

/// Each rank of a job that never ends must name the message that it has not received.
fn explains_deadlock(launcher: &mut Command) -> Result<()> {
    let mut job = launcher.env("SELVEDGE_DUMP_AFTER", "200ms").start_captured()?;
    let started = Instant::now();
    while job.stderr().matches("unexpected message of 4242 bytes from peer").count() < 2 {
        let is_stuck = started.elapsed() < LIMIT && job.process().try_wait()?.is_none();
        ensure!(is_stuck, "the ranks did not explain their deadlock:\n{}", job.stderr());
        std::thread::sleep(Duration::from_millis(50));
    }
    Ok(())
}
