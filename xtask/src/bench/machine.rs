//! The two cores that every contender gets, and a description of the machine.

use std::process::Command;
use std::{fs, io, mem};

use anyhow::{Context, Result};

use super::results::Machine;
use crate::support::{Run, root, seconds};

/// Confines this thread, and so its children, to two separate cores.
pub fn claim() -> Result<Machine> {
    // SAFETY: all zeroes is the empty set.
    let (mut allowed, mut chosen): (libc::cpu_set_t, libc::cpu_set_t) = unsafe { mem::zeroed() };
    // SAFETY: the call writes no more than the size given.
    check(unsafe { libc::sched_getaffinity(0, size_of_val(&allowed), &mut allowed) })?;
    let cpus: Vec<usize> = (0..libc::CPU_SETSIZE as usize)
        // SAFETY: the index is within the set.
        .filter(|&cpu| unsafe { libc::CPU_ISSET(cpu, &allowed) })
        .collect();

    let siblings = |cpu| text(&format!("/sys/devices/system/cpu/cpu{cpu}/topology/core_cpus_list"));
    let apart = cpus.iter().find(|&&cpu| siblings(cpu) != siblings(cpus[0]));
    let second = apart.or(cpus.get(1)).context("the benchmarks need two cores")?;
    let cores = [cpus[0], *second];
    // SAFETY: both indices came from a set of the same size, and the call only reads it.
    check(unsafe {
        cores.iter().for_each(|&cpu| libc::CPU_SET(cpu, &mut chosen));
        libc::sched_setaffinity(0, size_of_val(&chosen), &chosen)
    })?;

    let describe = ["describe", "--always", "--dirty"];
    let commit = Command::new("git").current_dir(root()).args(describe).read(seconds(60));
    Ok(Machine {
        cpu: cpu_name(),
        cores,
        kernel: text("/proc/sys/kernel/osrelease"),
        commit: commit.as_deref().unwrap_or(env!("CARGO_PKG_VERSION")).trim().into(),
    })
}

/// Virtual machines often give a vague name, so the family and model follow it.
fn cpu_name() -> String {
    let info = text("/proc/cpuinfo");
    let field = |name| {
        let mut fields = info.lines().filter_map(|line| line.split_once(':'));
        fields.find(|(key, _)| key.trim() == name).map(|(_, value)| value.trim())
    };
    match (field("model name"), field("cpu family"), field("model")) {
        (Some(name), Some(family), Some(model)) => {
            format!("{name} (family {family}, model {model})")
        }
        _ => std::env::consts::ARCH.into(),
    }
}

fn text(path: &str) -> String {
    fs::read_to_string(path).unwrap_or_default().trim().into()
}

fn check(status: libc::c_int) -> Result<()> {
    match status {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()).context("cannot choose the cores"),
    }
}
