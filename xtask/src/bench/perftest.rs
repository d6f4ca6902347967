//! UCX's own benchmark, so that UCX is never judged by our client alone.
//!
//! Its `tag_bw` streams with no acknowledgements, which is less work than
//! `rate`. It counts all the same when it is the best.

use std::fs;
use std::net::{Ipv4Addr, TcpListener};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::rows::Work;
use crate::support::Run;

/// `ucx_perftest` runs for a count, not a time. This guesses one for about `seconds`.
fn iterations(work: Work, over_tcp: bool, seconds: f64) -> u64 {
    let (fixed, per_byte) = match (over_tcp, work.test) {
        (true, _) => (10e-6, 0.5e-9),
        (false, "latency") => (0.6e-6, 0.7e-9),
        (false, _) => (0.07e-6, 0.15e-9),
    };
    (seconds / (fixed + per_byte * work.size as f64)) as u64 + 64
}

/// Runs a server and a client, each from `command`, and returns a result like any other client's.
pub fn measure(
    command: impl Fn() -> Command,
    work: Work,
    cores: [usize; 2],
    seconds: f64,
    limit: Duration,
) -> Result<Value> {
    let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port();
    let side = |core: usize| {
        let mut command = command();
        command.args(["-p", &port.to_string(), "-c", &core.to_string()]);
        command
    };
    let mut server = side(cores[1]).start_captured()?;
    let deadline = Instant::now() + limit;
    while !is_listening(port) {
        let running = server.process().try_wait()?.is_none();
        ensure!(running && Instant::now() < deadline, "no server: {}", server.stderr());
        std::thread::sleep(Duration::from_millis(2));
    }

    let mut client = side(cores[0]);
    let over_tcp = client.get_envs().any(|(_, value)| value.is_some_and(|value| value == "tcp"));
    let count = iterations(work, over_tcp, seconds);
    let test = if work.test == "latency" { "tag_lat" } else { "tag_bw" };
    let options = format!("127.0.0.1 -f -v -t {test} -s {} -n {count} -w {}", work.size, count / 8);
    let output = client.args(options.split(' ')).read(limit)?;
    server.finish(limit)?;
    parse(&output, work.size).with_context(|| format!("no figures in {output:?}"))
}

/// A trial connection would be taken for the client, so this asks the kernel.
fn is_listening(port: u16) -> bool {
    let sockets = fs::read_to_string("/proc/net/tcp").unwrap_or_default();
    sockets.contains(&format!(":{port:04X} 00000000:0000 0A"))
}

/// The last column is the overall rate.
fn parse(output: &str, size: usize) -> Option<Value> {
    let mut columns = output.lines().rev().filter_map(|line| line.rsplit_once(','));
    let rate: f64 = columns.find_map(|(_, last)| last.trim().parse().ok())?;
    Some(json!({
        "latency_us": 1e6 / rate,
        "messages_per_s": rate,
        "bytes_per_s": rate * size as f64,
    }))
}
