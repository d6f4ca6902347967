//! A worker follows its supervisor's orders, and sleeps on its descriptor whenever it can.

use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use selvedge::{Config, Endpoint};

use crate::PATIENCE;
use crate::lines::{Lines, wait};
use crate::traffic::Traffic;

/// The operations that each pair must finish in a check.
const PROOF: u32 = 20;

/// What the worker is to report next.
#[derive(Clone, Copy, PartialEq)]
enum Goal {
    Nothing,
    /// That it has no work left.
    Idle,
    /// That it holds no more than it did before it had peers.
    Alone,
    /// That it has closed its endpoint.
    Closed,
}

pub fn run(transport: &str, life: u64) -> Result<()> {
    let config = Config::default().with("transports", transport)?.with("iface", "lo")?;
    let config = config.with("cross_memory", if life % 5 == 1 { "off" } else { "on" })?;
    let endpoint = Endpoint::with_config(&config.with("linger", "1s")?)?;
    let mut orders = Lines::new(std::io::stdin().as_fd().try_clone_to_owned()?);
    let mut traffic = Traffic::new(endpoint, life)?;
    let (at_first, mut goal, mut since) = (holdings(&traffic)?, Goal::Nothing, Instant::now());
    // Only now, since peers are served as soon as they call.
    println!("{}", traffic.endpoint.address());
    while goal != Goal::Closed {
        let completions = Vec::from_iter(std::iter::from_fn(|| traffic.endpoint.poll()).take(64));
        // A fault is announced before it happens, so its news is here before its effects are judged.
        while let Some(order) = orders.next(Duration::ZERO)? {
            match order.iter().map(String::as_str).collect::<Vec<_>>()[..] {
                ["peer", life, address] => traffic.meet(life.parse()?, &address.parse()?)?,
                ["doomed", life] => traffic.doom(life.parse()?),
                ["check"] => (goal, ()) = (Goal::Idle, traffic.allow(PROOF)),
                ["resume"] => traffic.allow(u32::MAX),
                ["alone"] => goal = Goal::Alone,
                ["close"] => goal = Goal::Closed,
                _ => bail!("unknown order {order:?}"),
            }
            since = Instant::now();
        }
        let busy = !completions.is_empty();
        completions.into_iter().try_for_each(|done| traffic.judge(done)).context(life)?;
        traffic.top_up().context(life)?;
        let asleep = !busy && goal != Goal::Closed && traffic.endpoint.try_wait();
        let reached = match goal {
            Goal::Idle => traffic.is_idle(),
            Goal::Alone => traffic.is_idle() && holdings(&traffic)? == at_first,
            Goal::Nothing | Goal::Closed => false,
        };
        if reached {
            goal = Goal::Nothing;
            traffic.probes.check_region().context(life)?;
            let [checked, timeouts] =
                [&mut traffic.checked, &mut traffic.probes.timeouts].map(std::mem::take);
            println!("{checked} {} {timeouts}", private_memory()?);
        }
        // An order is the only nudge that a sleeper gets, so a lost wake-up fails a check.
        let woken = !asleep || wait([traffic.endpoint.as_fd(), orders.pipe.as_fd()], PATIENCE);
        let stuck = goal != Goal::Nothing && (!woken || since.elapsed() > PATIENCE);
        ensure!(
            !stuck,
            "{life} hangs or leaks: {traffic:?} {:?}, from {at_first:?}",
            holdings(&traffic)?
        );
    }
    let checked = traffic.checked;
    drop(traffic);
    println!("{checked} 0 0");
    Ok(())
}

/// Its descriptors, its shared mappings, and the engine's slots and connections.
fn holdings(traffic: &Traffic) -> Result<[usize; 4]> {
    let descriptors = std::fs::read_dir("/proc/self/fd")?.count();
    let mappings = std::fs::read_to_string("/proc/self/maps")?.matches("memfd:").count();
    let usage = traffic.endpoint.usage();
    Ok([descriptors, mappings, usage.slots as usize, usage.connections as usize])
}

fn private_memory() -> Result<u64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:"));
    Ok(line.context("no RssAnon")?.trim_end_matches("kB").trim().parse()?)
}
