//! Our MPI program, with every other way between ranks switched off.

use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::tenant::Tenant;
use super::{LIMIT, build, compile, expect, on_selvedge, run_through, set_apart};
use crate::support::{MPICH, PEERS, Run, Tools, require_namespaces, root, seconds};

const OPEN_MPI_FLAGS: &str = "--allow-run-as-root --oversubscribe --bind-to none \
    --mca pml cm --mca mtl ofi --mca mtl_ofi_provider_include selvedge \
    --mca osc sm,rdma --mca btl self,ofi --mca coll ^sm,han,ucc";
const MPICH_FLAGS: &str = "-launcher fork -hosts 127.0.0.1 -iface lo \
    -genv MPIR_CVAR_CH4_NETMOD ofi -genv MPIR_CVAR_NOLOCAL 1 -genv MPIR_CVAR_ENABLE_HEAVY_YIELD 1";

/// The launcher's options for two ranks on each host of `two_hosts.sh`.
pub const TWO_HOSTS: &str = "--host 10.0.1.1:2,10.0.1.2:2 -n 4";
/// What that script can make.
const LAYOUTS: [&str; 2] = ["only-br-ex", "same-private-address"];

/// An MPI library as it is installed.
struct Library {
    launcher: PathBuf,
    /// Where it is, unless it is the system's.
    prefix: Option<PathBuf>,
    /// The C compiler's arguments.
    link: Vec<String>,
}

impl Library {
    fn conda(prefix: PathBuf) -> Self {
        let at = prefix.display();
        let link =
            [format!("-I{at}/include"), format!("-L{at}/lib"), format!("-Wl,-rpath,{at}/lib")];
        let link = [&link[..], &["-lmpi".into()]].concat();
        Self { launcher: prefix.join("bin/mpiexec"), prefix: Some(prefix), link }
    }

    fn debian_open_mpi(tools: &Tools) -> Result<Self> {
        tools.debian(&["libopenmpi-dev", "openmpi-bin"], "run the MPI program")?;
        let ask = |option| Command::new("mpicc.openmpi").arg(option).read(LIMIT);
        let words = ask("--showme:compile")? + " " + &ask("--showme:link")?;
        let link = words.split_whitespace().map(String::from).collect();
        Ok(Self { launcher: "mpiexec.openmpi".into(), prefix: None, link })
    }
}

/// Runs it under Debian's Open MPI, and under conda-forge's Open MPI and MPICH.
pub fn run(tools: &Tools) -> Result<()> {
    require_namespaces("give MPI's launchers a network of their own")?;
    tools.debian(&["gcc", "iproute2"], "compile and run the MPI program")?;
    let debian = Library::debian_open_mpi(tools)?;
    let open_mpi = tools.optional(tools.conda(&PEERS))?.map(Library::conda);
    let mpich = tools.optional(tools.conda(&MPICH))?.map(Library::conda);
    build()?;
    let tenant = Tenant::with_provider(tools)?;

    let job = Job::new("openmpi-debian", &debian, OPEN_MPI_FLAGS, &tenant)?;
    job.passes(User::Root, "tcp", 2, "threads")?;
    let is_old = Command::new(&debian.launcher).arg("--version").read(LIMIT)?.contains(") 4.");
    let flags = OPEN_MPI_FLAGS.replace("sm,rdma", if is_old { "sm,pt2pt" } else { "sm,rdma" });
    Job { flags: &flags, ..job }.passes(User::Tenant, "shm", 4, "single")?;
    if let Some(library) = &open_mpi {
        let job = Job::new("openmpi", library, OPEN_MPI_FLAGS, &tenant)?;
        LAYOUTS.into_iter().try_for_each(|layout| job.passes_on_two_hosts(layout))?;
    }
    let others = [("openmpi", open_mpi, OPEN_MPI_FLAGS), ("mpich", mpich, MPICH_FLAGS)];
    for (name, library, flags) in others {
        library.map(|library| check(&Job::new(name, &library, flags, &tenant)?)).transpose()?;
    }
    Ok(())
}

/// MPICH's launcher, and the program for it, in one folder with the provider that was last built.
pub fn for_mpich(tools: &Tools) -> Result<[PathBuf; 2]> {
    let library = Library::conda(tools.conda(&MPICH)?);
    set_apart()?;
    Ok([library.launcher, compile("mpi", "mpich", &library.link)?])
}

fn check(job: &Job<'_>) -> Result<()> {
    job.passes(User::Root, "shm", 2, "single")?;
    job.passes(User::Tenant, "shm", 8, "threads")?;
    job.passes(User::Tenant, "tcp", 2, "threads")?;
    job.passes(User::Root, "tcp", 8, "single")?;

    for transport in ["shm", "tcp"] {
        for (mode, thread) in [("absent", ""), ("returned", "off")] {
            let (mut launcher, folder) =
                (job.launcher(User::Root, transport, 2, mode), tempfile::tempdir()?);
            launcher.arg(folder.path()).env("SELVEDGE_PROGRESS_THREAD", thread);
            expect(&run_through(&mut launcher, transport, 1)?, &format!("{mode} correct"))?;
        }
    }

    let mut deadlock = job.launcher(User::Root, "shm", 2, "deadlock");
    deadlock.env("SELVEDGE_DUMP_AFTER", "200ms");
    let both = |log: &str| log.matches("unexpected message of 4242 bytes from peer").count() >= 2;
    ensure!(finish_or_explain(&mut deadlock, both)?.is_none(), "a deadlock ended");

    let flood = |pool| {
        let mut launcher = job.launcher(User::Tenant, "shm", 2, "flood");
        let names_limit = |log: &str| log.contains("raise SELVEDGE_UNEXPECTED");
        finish_or_explain(launcher.env("SELVEDGE_UNEXPECTED", pool), names_limit)
    };
    ensure!(flood("1000")?.is_none(), "5,000 unexpected messages fitted a pool of 1,000");
    expect(&flood("6000")?.context("raising the limit did not help")?, "flood correct")?;

    let mut short = job.launcher(User::Tenant, "shm", 8, "descriptors");
    let output = finish_or_explain(&mut short, |log| log.contains("ulimit -n"))?;
    output.map_or(Ok(()), |output| expect(&output, "descriptors correct"))
}

#[derive(Clone, Copy, Debug)]
enum User {
    Root,
    Tenant,
}

/// The program, compiled for one library.
struct Job<'a> {
    name: &'a str,
    library: &'a Library,
    flags: &'a str,
    program: PathBuf,
    tenant: &'a Tenant,
}

impl<'a> Job<'a> {
    fn new(
        name: &'a str,
        library: &'a Library,
        flags: &'a str,
        tenant: &'a Tenant,
    ) -> Result<Self> {
        let program = tenant.take(&compile("mpi", name, &library.link)?)?;
        Ok(Self { name, library, flags, program, tenant })
    }

    fn launcher(&self, user: User, transport: &str, ranks: usize, mode: &str) -> Command {
        // MPI asks for a provider that can reach other hosts.
        let transports = if transport == "shm" { "shm,tcp" } else { transport };
        let Library { launcher, prefix, .. } = self.library;
        // Open MPI refuses to keep to loopback while another interface exists.
        let mut command = match user {
            User::Tenant => self.tenant.command(launcher, transports, prefix.as_deref()),
            User::Root => {
                let mut command = on_selvedge("unshare".as_ref(), transports);
                command.args(["--net", "sh", "-c", "ip link set lo up && exec \"$@\"", "sh"]);
                command.arg(launcher);
                command
            }
        };
        command.args(self.flags.split_whitespace()).args(["-n", &ranks.to_string()]);
        command.arg(&self.program).arg(mode);
        command
    }

    /// Two ranks on each, with no setting that names an interface.
    fn passes_on_two_hosts(&self, layout: &str) -> Result<()> {
        let (mut command, started) = (on_selvedge("unshare".as_ref(), "shm,tcp"), Instant::now());
        command.env_remove("FI_SELVEDGE_IFACE").env("FI_LOG_LEVEL", "info");
        command.current_dir(root().join("xtask/src/stages/provider"));
        command.args(["--net", "--uts", "sh", "two_hosts.sh", layout]).arg(&self.library.launcher);
        command.args(TWO_HOSTS.split(' ')).args(self.flags.split_whitespace());
        command.arg(&self.program).arg("single");
        let mut job = command.start_captured()?;
        let (status, log) = (job.wait(LIMIT)?, job.stderr());
        let log = Vec::from_iter(log.lines().filter(|line| !line.starts_with("libfabric:")));
        let uses = |transport| log.iter().any(|line| line.ends_with(transport));
        ensure!(
            status.success() && uses(" by tcp") && uses(" by shm"),
            "{layout}:\n{}",
            log.join("\n")
        );
        println!("{}, two hosts, {layout}: {:.1?}", self.name, started.elapsed());
        expect(&job.stdout(), "all correct on 4 ranks")
    }

    fn passes(&self, user: User, transport: &str, ranks: usize, mode: &str) -> Result<()> {
        let (started, name) = (Instant::now(), self.name);
        let mut launcher = self.launcher(user, transport, ranks, mode);
        let output = run_through(&mut launcher, transport, ranks - 1)?;
        expect(&output, &format!("all correct on {ranks} ranks"))?;
        println!("{name}, {user:?}, {ranks} ranks, {transport}, {mode}: {:.1?}", started.elapsed());
        Ok(())
    }
}

/// The output of a job that succeeds, or nothing once its log `explains` why it does not.
fn finish_or_explain(launcher: &mut Command, explains: fn(&str) -> bool) -> Result<Option<String>> {
    let (mut job, started) = (launcher.start_captured()?, Instant::now());
    loop {
        let (status, log) = (job.process().try_wait()?, job.stderr());
        if status.is_some_and(|status| status.success()) {
            return Ok(Some(job.stdout()));
        }
        if explains(&log) {
            return Ok(None);
        }
        let is_running = status.is_none() && started.elapsed() < seconds(60);
        ensure!(is_running, "{launcher:?} neither finished nor said why:\n{log}");
        std::thread::sleep(Duration::from_millis(50));
    }
}
