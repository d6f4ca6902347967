//! What a case can ask of an agent's process, beside calls of the engine.

use std::fs;
use std::io::Read;
use std::os::fd::{AsFd, OwnedFd};

use selvedge_core::Error;

use super::{allocations, checked, confine, link_memory};

macro_rules! requests {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        #[derive(Clone, Copy)]
        pub(crate) enum Request {
            $($(#[$doc])* $name,)*
        }

        const REQUESTS: &[Request] = &[$(Request::$name,)*];
    };
}

requests! {
    /// How often the agent's thread has allocated.
    Allocations,
    /// How often the agent has made progress.
    Polls,
    /// Resident bytes gained since before the domain was opened, code aside.
    Resident,
    /// Address space gained since then.
    AddressSpace,
    /// The signals whose handling has changed since then, as a mask.
    Signals,
    /// Opens descriptors until no more can be.
    UseUpDescriptors,
    /// Closes those.
    FreeDescriptors,
    /// Forks a child that runs its exit handlers at once.
    ForkAndExit,
    /// Forks a child that stays until the case is over, and gives its pid.
    ForkAndStay,
    /// Makes cross-memory attach fail. Gives one if the reason that `selvedge info` would print
    /// is then the right one.
    ForbidAttach,
    /// Overwrites the shared memory of its links with a seeded mess, and gives the bytes written.
    Scribble,
}

/// Figures from `/proc/self/status`.
#[derive(Clone, Copy)]
struct Status {
    resident: u64,
    address_space: u64,
    signals: u64,
}

impl Status {
    fn read() -> Self {
        let text = fs::read_to_string("/proc/self/status").expect("/proc should be mounted");
        let field = |name: &str, radix: u32| {
            let line = text.lines().find_map(|line| line.strip_prefix(name));
            let digits = line.and_then(|line| line.split_whitespace().next());
            digits.and_then(|digits| u64::from_str_radix(digits, radix).ok()).expect(name)
        };
        Self {
            resident: 1024 * (field("RssAnon:", 10) + field("RssShmem:", 10)),
            address_space: 1024 * field("VmSize:", 10),
            signals: field("SigCgt:", 16) | field("SigIgn:", 16) | field("SigBlk:", 16),
        }
    }
}

pub(super) struct Requests {
    before: Status,
    hoard: Vec<OwnedFd>,
    pub(super) polls: u64,
}

impl Requests {
    /// Call it before the domain is opened.
    pub(super) fn new() -> Self {
        Self { before: Status::read(), hoard: Vec::new(), polls: 0 }
    }

    pub(super) fn answer(&mut self, request: u8, argument: u64) -> Result<u64, Error> {
        Ok(match REQUESTS.get(usize::from(request)).ok_or(Error::Unsupported)? {
            Request::Allocations => allocations(),
            Request::Polls => self.polls,
            Request::Resident => Status::read().resident.saturating_sub(self.before.resident),
            Request::AddressSpace => Status::read().address_space - self.before.address_space,
            Request::Signals => Status::read().signals ^ self.before.signals,
            Request::UseUpDescriptors => {
                confine::limit(libc::RLIMIT_NOFILE as i32, 256);
                let another = || std::io::stderr().as_fd().try_clone_to_owned().ok();
                self.hoard.extend(std::iter::from_fn(another));
                self.hoard.len() as u64
            }
            Request::FreeDescriptors => self.hoard.drain(..).count() as u64,
            Request::ForkAndExit => fork_and_exit(),
            Request::ForkAndStay => fork_and_stay(),
            Request::ForbidAttach => {
                confine::forbid_attach();
                let status = selvedge_linux::shm::cross_memory_status(&Default::default());
                status.is_err_and(|reason| reason.contains("seccomp")).into()
            }
            Request::Scribble => scribble(argument),
        })
    }
}

/// Gives the child's status.
fn fork_and_exit() -> u64 {
    let mut status = 0;
    // SAFETY: the process has one thread, and the status is valid for the call.
    unsafe {
        let child = checked(libc::fork());
        if child == 0 {
            libc::exit(0);
        }
        checked(libc::waitpid(child, &mut status, 0));
    }
    status as u64
}

fn fork_and_stay() -> u64 {
    let (mut started, starting) = std::io::pipe().expect("a pipe should open");
    // SAFETY: the process has one thread.
    let child = checked(unsafe { libc::fork() });
    drop(starting);
    if child == 0 {
        // With no event asked for, this returns when the suite hangs up the side channel.
        let mut channel = libc::pollfd { fd: 0, events: 0, revents: 0 };
        // SAFETY: the entry is valid for the call.
        unsafe {
            libc::poll(&mut channel, 1, -1);
            libc::_exit(0);
        }
    }
    started.read_to_end(&mut Vec::new()).expect("the child should start");
    child as u64
}

fn scribble(seed: u64) -> u64 {
    let maps = fs::read_to_string("/proc/self/maps").expect("/proc should be mounted");
    let (mut random, mut written) = (fastrand::Rng::with_seed(seed), 0);
    for at in link_memory(&maps).into_iter().flat_map(|range| range.step_by(4)) {
        // A ring's reader sees only words that carry its lap in their upper half, and takes the
        // lower half for a length. Seed 0 gives the first lap and a length that cannot be.
        let (lap, len) = (random.u32(1..=1 + seed as u32 / 4), random.u32(..1 << 16));
        let word = lap << 16 | if seed == 0 { 0xffff } else { len >> (seed % 4 * 4) };
        // SAFETY: the mapping is this process's own, and the library treats it as untrusted.
        unsafe { std::ptr::with_exposed_provenance_mut::<u32>(at).write_volatile(word) };
        written += 4;
    }
    written
}
