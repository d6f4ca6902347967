//! The two cores that every contender gets.

use std::{fs, io, mem};

use anyhow::{Context, Result};

/// Confines this thread, and so its children, to two separate cores.
pub(super) fn claim() -> Result<[usize; 2]> {
    // SAFETY: all zeroes is the empty set.
    let mut allowed: libc::cpu_set_t = unsafe { mem::zeroed() };
    // SAFETY: the call writes no more than the size given.
    check(unsafe { libc::sched_getaffinity(0, size_of_val(&allowed), &mut allowed) })?;
    let cpus: Vec<usize> = (0..libc::CPU_SETSIZE as usize)
        // SAFETY: the index is within the set.
        .filter(|&cpu| unsafe { libc::CPU_ISSET(cpu, &allowed) })
        .collect();

    let siblings =
        |cpu| fs::read(format!("/sys/devices/system/cpu/cpu{cpu}/topology/core_cpus_list")).ok();
    let apart = cpus.iter().find(|&&cpu| siblings(cpu) != siblings(cpus[0]));
    let second = apart.or(cpus.get(1)).context("the benchmarks need two cores")?;
    let cores = [cpus[0], *second];
    confine(&cores).map(|()| cores)
}

/// Confines this thread to `cpus`.
pub(super) fn confine(cpus: &[usize]) -> Result<()> {
    // SAFETY: all zeroes is the empty set, `CPU_SET` checks its index, and the call only reads.
    check(unsafe {
        let mut set: libc::cpu_set_t = mem::zeroed();
        cpus.iter().for_each(|&cpu| libc::CPU_SET(cpu, &mut set));
        libc::sched_setaffinity(0, size_of_val(&set), &set)
    })
}

fn check(status: libc::c_int) -> Result<()> {
    match status {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()).context("cannot choose the cores"),
    }
}
