//! The benchmark's processes: their children, their cores and their limits.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::{fs, mem};

use selvedge::Address;
use selvedge_linux::os::check;

use crate::Result;
use crate::cli::{Transport, name_of};

/// A copy of this program that listens, until it is dropped.
pub struct Child {
    process: std::process::Child,
    pub address: Address,
}

impl Child {
    pub fn start(transport: Option<Transport>) -> Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["bench", "--listen", "--child"]).stdin(Stdio::null()).stdout(Stdio::piped());
        command.args(transport.map(|transport| format!("--transport={}", name_of(transport))));
        let mut process =
            command.spawn().map_err(|error| format!("cannot start a second process: {error}"))?;
        let line = process.stdout.take().and_then(|pipe| BufReader::new(pipe).lines().next()?.ok());
        match line.and_then(|line| line.parse().ok()) {
            Some(address) => Ok(Self { process, address }),
            None => Err(format!("the second process ended at once ({})", process.wait()?).into()),
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// Has the kernel end this process when its parent goes. If that has happened already, the
/// child finds out when it prints its address.
pub fn end_with_parent() -> Result {
    // SAFETY: no memory is passed.
    check(unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong) })?;
    Ok(())
}

/// Raises the soft limit on descriptors, since `crowd` holds both ends of every connection.
pub fn allow_many_files() {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: `limit` is valid for both calls.
    unsafe {
        if libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) == 0 {
            limit.rlim_cur = limit.rlim_max;
            libc::setrlimit(libc::RLIMIT_NOFILE, &limit);
        }
    }
}

/// The first two cores that this process may use, not being threads of one core if it can help it.
#[derive(Clone)]
pub struct Cores(Vec<usize>);

impl Cores {
    pub fn allowed() -> Result<Self> {
        // SAFETY: all zeroes is the empty set.
        let mut set: libc::cpu_set_t = unsafe { mem::zeroed() };
        // SAFETY: the call writes no more than the size given.
        check(unsafe { libc::sched_getaffinity(0, size_of_val(&set), &mut set) })?;
        // SAFETY: the index is within the set.
        let is_allowed = |&cpu: &usize| unsafe { libc::CPU_ISSET(cpu, &set) };
        let mut cpus: Vec<_> = (0..libc::CPU_SETSIZE as usize).filter(is_allowed).collect();

        let threads = |cpu| {
            fs::read(format!("/sys/devices/system/cpu/cpu{cpu}/topology/core_cpus_list")).ok()
        };
        if let Some(apart) = cpus.iter().position(|&cpu| threads(cpu) != threads(cpus[0])) {
            cpus.swap(1, apart);
        }
        cpus.truncate(2);
        Ok(Self(cpus))
    }

    pub fn are_two(&self) -> bool {
        self.0.len() == 2
    }

    /// Confines this thread to one of them, or with `None` to both.
    pub fn pin(&self, place: Option<usize>) -> Result {
        let cpus = place.map_or(&self.0[..], |place| &self.0[place..=place]);
        // SAFETY: all zeroes is the empty set, the indices came from such a set, and the call only reads it.
        check(unsafe {
            let mut set: libc::cpu_set_t = mem::zeroed();
            cpus.iter().for_each(|&cpu| libc::CPU_SET(cpu, &mut set));
            libc::sched_setaffinity(0, size_of_val(&set), &set)
        })?;
        Ok(())
    }
}
