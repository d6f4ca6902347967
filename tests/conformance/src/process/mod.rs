//! Agents as Linux processes. This file is the suite's side; the others run in the agent.

mod allocator;
mod confine;
mod memory;
mod requests;
mod serve;

use std::cell::RefCell;
use std::io::{self, Write};
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Child, Command};

use selvedge_agent::structs;
use selvedge_core::Limits;

pub(crate) use allocator::allocations;
pub(crate) use confine::may_isolate;
pub(crate) use memory::{FOLD_BYTES, WINDOW_BYTES};
pub(crate) use requests::Request;
pub(crate) use serve::{config, is_first_ready, millis_until, serve};

/// Tells a process that it is an agent, and of which configuration.
pub(crate) const CONFIGURATION_VARIABLE: &str = "CONFORMANCE_AGENT";

structs! {
    /// How a process differs from the usual one. It is the first record that it reads.
    #[derive(Default)]
    Setup {
        /// How many processes the case started before it.
        number: u32,
        /// Its domain's limits.
        limits: Option<Limits>,
        /// How long it retries a well-known address.
        connect_millis: Option<u32>,
        /// How long closing waits for its sends.
        linger_millis: Option<u32>,
        /// The length of its memory.
        memory: Option<u64>,
        /// Whether most of that memory is the same pages again and again.
        folded: bool,
        /// The size of the stack that it runs the engine on.
        stack: Option<u32>,
        /// Its limit of descriptors. It gives up root too, which would be excused some limits.
        descriptors: Option<u32>,
        /// Its limit of address space.
        address_space: Option<u64>,
        /// Whether it is process 1 of its own user, process and mount namespaces, with a
        /// `/dev/shm` that is full.
        isolated: bool,
    }
}

impl Setup {
    /// For a side that closes with work that will never end.
    pub(crate) fn brief_linger() -> Self {
        Self { linger_millis: Some(100), ..Self::default() }
    }
}

/// Where the rings and segment buffers of links lie, given a process's `maps` file. Shareable
/// buffers have the same name, but the suite's are longer.
pub(crate) fn link_memory(maps: &str) -> Vec<Range<usize>> {
    let shared = maps.lines().filter(|line| line.contains("/memfd:selvedge"));
    let ranges = shared.filter_map(|line| {
        let mut edges = line.split(['-', ' ']).map(|edge| usize::from_str_radix(edge, 16).ok());
        Some(edges.next()??..edges.next()??)
    });
    ranges.filter(|range| range.len() < 8 << 20).collect()
}

/// A running agent. It is killed when this is dropped.
pub(crate) struct Process(RefCell<Child>);

impl Process {
    pub(crate) fn start(
        configuration: &str,
        setup: &Setup,
        environment: &[(String, String)],
    ) -> (Self, UnixStream) {
        let start = || -> io::Result<_> {
            let (mut channel, far_end) = UnixStream::pair()?;
            channel.write_all(&selvedge_agent::encode(setup))?;
            let child = this_program()?
                .env(CONFIGURATION_VARIABLE, configuration)
                .envs(environment.iter().cloned())
                .stdin(OwnedFd::from(far_end))
                .spawn()?;
            Ok((Self(RefCell::new(child)), channel))
        };
        start().expect("the agent's process should start")
    }

    pub(crate) fn kill(&self) {
        let mut child = self.0.borrow_mut();
        child.kill().and_then(|()| child.wait()).expect("the agent should end");
    }

    /// Suspends it, and returns once it has stopped.
    pub(crate) fn stop(&self) {
        let pid = self.signal(libc::SIGSTOP);
        // SAFETY: the status may be null, and the pid is a child's.
        assert_eq!(unsafe { libc::waitpid(pid, std::ptr::null_mut(), libc::WUNTRACED) }, pid);
    }

    pub(crate) fn go_on(&self) {
        self.signal(libc::SIGCONT);
    }

    fn signal(&self, signal: i32) -> i32 {
        let mut child = self.0.borrow_mut();
        assert!(matches!(child.try_wait(), Ok(None)), "the agent has ended");
        let pid = child.id() as i32;
        // SAFETY: the child has not been reaped, so the pid is still its own.
        assert_eq!(unsafe { libc::kill(pid, signal) }, 0);
        pid
    }

    /// One of its files in `/proc`.
    pub(crate) fn proc_path(&self, file: &str) -> String {
        format!("/proc/{}/{file}", self.0.borrow().id())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// The kernel cannot start a program for another processor, so a rig names an emulator for it.
fn this_program() -> io::Result<Command> {
    let program = std::env::current_exe()?;
    let Some(runner) = std::env::var_os("CONFORMANCE_RUNNER") else {
        return Ok(Command::new(program));
    };
    let mut command = Command::new(runner);
    command.arg(program);
    Ok(command)
}

/// The result of a system call that sets the agent up.
#[track_caller]
fn checked(result: i32) -> i32 {
    assert!(result >= 0, "{}", io::Error::last_os_error());
    result
}
