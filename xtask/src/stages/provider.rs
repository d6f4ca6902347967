//! The libfabric provider, under two releases of libfabric and two of MPI.

use std::fs;
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::support::{
    BUILD_LIMIT, MPICH, PEERS, Run, Tools, cargo, require_root, root, seconds, target_dir,
};

const LIMIT: Duration = seconds(300);
const TRANSPORTS: [&str; 2] = ["shm", "tcp"];

/// Checks the declarations against the headers, then runs libfabric's programs and our client.
pub fn libfabric(tools: &Tools) -> Result<()> {
    tools.debian(&["gcc", "libfabric-dev", "libfabric-bin", "valgrind"], "test the provider")?;
    let newer = tools.conda(&PEERS)?.join("lib");
    build()?;
    let layout = folder().join("layout.c");
    fs::write(&layout, Command::new(target_dir().join("debug/examples/layout")).read(LIMIT)?)?;
    Command::new("cc").arg("-fsyntax-only").arg(layout).run(LIMIT)?;

    let client = compile("client", "client", &["-lfabric".into()])?;
    for (release, libraries) in [("1.17", Path::new("")), ("2.6", &newer)] {
        let command = |program: &Path, transport| {
            let mut command = on_selvedge(program, transport);
            command.env("LD_LIBRARY_PATH", libraries);
            command
        };
        let info =
            |words: &str| command("fi_info".as_ref(), "shm").args(words.split(' ')).read(LIMIT);
        expect(&info("--version")?, &format!("libfabric: {release}."))?;
        expect(&info("-p selvedge")?, "provider: selvedge")?;
        expect(&info("-g SELVEDGE")?, "FI_SELVEDGE_TRANSPORTS")?;
        let mut misled = command("fi_info".as_ref(), "pigeon").start_captured()?;
        ensure!(!misled.wait(LIMIT)?.success(), "an unknown transport was accepted");
        expect(&misled.stderr(), "FI_SELVEDGE_TRANSPORTS=pigeon")?;
        for transport in TRANSPORTS {
            ping_pong(|| command("fi_pingpong".as_ref(), transport), transport)?;
        }
        // Some cases listen on a port, so shared memory comes with TCP behind it.
        for transports in ["shm,tcp", "tcp"] {
            let passed = command(&client, transports).read(LIMIT)?;
            print!("{transports}: {passed}");
        }
    }
    let flags = "--quiet --error-exitcode=9 --leak-check=full --fair-sched=yes";
    let passed = on_selvedge("valgrind".as_ref(), "shm,tcp")
        .args(flags.split(' '))
        .arg(client)
        .read(LIMIT)?;
    print!("valgrind: {passed}");
    Ok(())
}

/// Runs our MPI program, with every other way between ranks switched off.
pub fn mpi(tools: &Tools) -> Result<()> {
    tools.debian(&["gcc", "iproute2"], "compile and run the MPI program")?;
    require_root("give MPI's launchers a network of their own")?;
    build()?;
    let open_mpi = "--allow-run-as-root --oversubscribe --bind-to none --mca pml cm --mca mtl ofi \
                    --mca mtl_ofi_provider_include selvedge --mca osc rdma --mca btl self,ofi \
                    --mca coll ^sm,han,ucc";
    let mpich = "-launcher fork -hosts 127.0.0.1 -iface lo -genv MPIR_CVAR_CH4_NETMOD ofi \
                 -genv MPIR_CVAR_NOLOCAL 1 -genv MPIR_CVAR_ENABLE_HEAVY_YIELD 1";
    for (name, packages, flags) in [("openmpi", &PEERS, open_mpi), ("mpich", &MPICH, mpich)] {
        let prefix = tools.conda(packages)?;
        let at = prefix.display();
        let link = [
            format!("-I{at}/include"),
            format!("-L{at}/lib"),
            format!("-Wl,-rpath,{at}/lib"),
            "-lmpi".into(),
        ];
        let program = compile("mpi", name, &link)?;
        for (transport, ranks, mode) in [
            ("shm", 2, "single"),
            ("shm", 8, "threads"),
            ("tcp", 2, "threads"),
            ("tcp", 8, "single"),
        ] {
            let started = Instant::now();
            // Open MPI refuses to keep to loopback while another interface exists.
            let mut launcher = on_selvedge("unshare".as_ref(), transport);
            launcher
                .args(["--net", "sh", "-c", "ip link set lo up && exec \"$@\"", "sh"])
                .arg(prefix.join("bin/mpiexec"));
            launcher
                .args(flags.split_whitespace())
                .args(["-n", &ranks.to_string()])
                .arg(&program)
                .arg(mode);
            let output = run_through(&mut launcher, transport, ranks - 1)?;
            expect(&output, &format!("all correct on {ranks} ranks"))?;
            println!("{name}, {ranks} ranks, {transport}, {mode}: {:.1?}", started.elapsed());
        }
    }
    Ok(())
}

fn folder() -> PathBuf {
    target_dir().join("provider")
}

/// The library gets a folder of its own, since libfabric loads whatever it finds there.
fn build() -> Result<()> {
    cargo("build --package selvedge-provider --lib --example layout").run(BUILD_LIMIT)?;
    fs::create_dir_all(folder())?;
    let name = "libselvedge_fi.so";
    fs::copy(target_dir().join("debug").join(name), folder().join(name))?;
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
fn on_selvedge(program: &Path, transports: &str) -> Command {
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

fn ping_pong(command: impl Fn() -> Command, transport: &str) -> Result<()> {
    let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port();
    let side = |words: String| {
        let mut command = command();
        command.args("-p selvedge -e rdm -c -I 5".split(' ')).args(words.split(' '));
        command
    };
    let mut server = side(format!("-B {port}")).start_captured()?;
    // The client does not retry, and a trial connection would use up the server's only one.
    let started = Instant::now();
    while !fs::read_to_string("/proc/net/tcp")?.contains(&format!(":{port:04X} 00000000:0000 0A")) {
        let waiting = started.elapsed() < LIMIT && server.process().try_wait()?.is_none();
        ensure!(waiting, "fi_pingpong did not listen: {}", server.stderr());
        std::thread::sleep(Duration::from_millis(10));
    }
    expect(&run_through(&mut side(format!("-P {port} 127.0.0.1")), transport, 1)?, "\n1m ")?;
    server.finish(LIMIT).map(drop)
}

fn expect(output: &str, wanted: &str) -> Result<()> {
    output.contains(wanted).then_some(()).with_context(|| format!("no `{wanted}` in:\n{output}"))
}
