//! The provider under Debian's libfabric, and under conda-forge's newer one.

use std::fs;
use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::tenant::Tenant;
use super::{LIMIT, build, compile, expect, folder, on_selvedge, run_through};
use crate::support::{PEERS, Run, Tools, target_dir};

/// Checks the declarations against the headers, then runs libfabric's programs and our client.
pub fn run(tools: &Tools) -> Result<()> {
    tools.debian(&["gcc", "libfabric-dev", "libfabric-bin", "valgrind"], "test the provider")?;
    let newer = tools.optional(tools.conda(&PEERS))?.map(|prefix| prefix.join("lib"));
    build()?;
    let layout = folder().join("layout.c");
    fs::write(&layout, Command::new(target_dir().join("debug/examples/layout")).read(LIMIT)?)?;
    Command::new("cc").arg("-fsyntax-only").arg(layout).run(LIMIT)?;

    // The client stands in for a function of the C library, so it exports its symbols.
    let client = compile("client", "client", &["-lfabric".into(), "-rdynamic".into()])?;
    let releases = [Some(("", Path::new(""))), newer.as_deref().map(|folder| ("2.6.", folder))];
    for (release, libraries) in releases.into_iter().flatten() {
        let command = |program: &Path, transport| {
            let mut command = on_selvedge(program, transport);
            command.env("LD_LIBRARY_PATH", libraries);
            command
        };
        let info =
            |words: &str| command("fi_info".as_ref(), "shm").args(words.split(' ')).read(LIMIT);
        let versions = info("--version")?;
        print!("{versions}");
        expect(&versions, &format!("libfabric: {release}"))?;
        expect(&info("-p selvedge")?, "provider: selvedge")?;
        expect(&info("-g SELVEDGE")?, "FI_SELVEDGE_TRANSPORTS")?;
        let mut misled = command("fi_info".as_ref(), "pigeon").start_captured()?;
        ensure!(!misled.wait(LIMIT)?.success(), "an unknown transport was accepted");
        expect(&misled.stderr(), "FI_SELVEDGE_TRANSPORTS=pigeon")?;
        for transport in ["shm", "tcp"] {
            ping_pong(|| command("fi_pingpong".as_ref(), transport), transport)?;
        }
        // Some cases listen on a port, so shared memory comes with TCP behind it.
        for transports in ["shm,tcp", "tcp"] {
            let passed = command(&client, transports).read(LIMIT)?;
            print!("{transports}: {passed}");
        }
    }
    if let Some(tenant) = tools.optional(Tenant::with_provider(tools))? {
        let client = tenant.take(&client)?;
        for transports in ["shm,tcp", "tcp"] {
            let passed = tenant.command(&client, transports, None).read(LIMIT)?;
            print!("{transports}, as a user under limits: {passed}");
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

/// Runs both sides of libfabric's `fi_pingpong`, which `command` starts, with its data check on.
pub fn ping_pong(command: impl Fn() -> Command, transport: &str) -> Result<()> {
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
