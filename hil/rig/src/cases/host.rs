//! A host of the card, in the test's process or in one of its own.

use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{ChildStdout, Stdio};

use anyhow::{Context, Result};
use selvedge::offload::{self, Group, Loaded, Schedule};
use selvedge::{Address, AtomicOp, Config, Endpoint, Key, PeerId};

use crate::bench::{Bench, Link, Owned};

/// How many schedules the firmware runs at once.
pub const SCHEDULES: usize = 4;
/// How many hosts it is connected to at once.
pub const CONNECTIONS: usize = 24;

pub struct Host {
    pub endpoint: Endpoint,
    pub card: PeerId,
}

impl Host {
    pub fn new(bench: &Bench, link: Link) -> Result<Self> {
        Self::with(bench, link, &bench.card(), &[])
    }

    /// A host with further settings, which knows the card as `card`.
    pub fn with(bench: &Bench, link: Link, card: &Address, more: &[(&str, &str)]) -> Result<Self> {
        let mut config = Config::default();
        bench.configure(&mut config, link);
        more.iter().try_for_each(|(name, value)| config.set(name, value))?;
        let mut endpoint = Endpoint::with_config(&config)?;
        Ok(Self { card: endpoint.add_peer(card)?, endpoint })
    }

    pub fn load(&mut self, schedule: &Schedule) -> Result<Loaded, offload::Error> {
        offload::load(&mut self.endpoint, self.card, schedule)
    }

    /// Has the card open a region, and returns its key.
    pub fn region(&mut self, len: u32) -> Result<Key, offload::Error> {
        let mut schedule = Schedule::new(0);
        let region = schedule.region(len, 0, None)?;
        Ok(self.load(&schedule)?.key(region))
    }

    /// Checks that the card still loads, runs and unloads a schedule.
    pub fn check_card(&mut self) -> Result<()> {
        let (endpoint, card) = (&mut self.endpoint, self.card);
        let group = Group::create(endpoint, card, &[endpoint.address()], AtomicOp::Max, 2)?;
        assert_eq!(group.allreduce(endpoint, &[-5, 7])?, [-5, 7]);
        Ok(group.close(endpoint)?)
    }
}

/// A host in another process, spoken to in lines. It is killed when dropped.
pub struct Remote {
    process: Owned,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Remote {
    pub fn start(bench: &Bench, role: &str, link: Link) -> Result<Self> {
        let mut command = bench.child(role)?;
        command.arg(link.name()).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut process = Owned(command.spawn()?);
        let lines = BufReader::new(process.0.stdout.take().expect("it is piped")).lines();
        Ok(Self { process, lines })
    }

    pub fn say(&mut self, line: &str) -> Result<()> {
        Ok(writeln!(self.process.0.stdin.as_mut().expect("it is piped"), "{line}")?)
    }

    pub fn hear(&mut self) -> Result<String> {
        Ok(self.lines.next().context("the host has exited")??)
    }

    /// Suspends it, and returns once it has stopped.
    pub fn stop(&mut self) {
        let pid = self.signal(libc::SIGSTOP);
        // SAFETY: the status may be null, and the pid is a child's.
        assert_eq!(unsafe { libc::waitpid(pid, std::ptr::null_mut(), libc::WUNTRACED) }, pid);
    }

    pub fn go_on(&mut self) {
        self.signal(libc::SIGCONT);
    }

    fn signal(&mut self, signal: i32) -> i32 {
        assert!(matches!(self.process.0.try_wait(), Ok(None)), "the host has ended");
        let pid = self.process.0.id() as i32;
        // SAFETY: the child has not been reaped, so the pid is still its own.
        assert_eq!(unsafe { libc::kill(pid, signal) }, 0);
        pid
    }
}

/// In such a process: the test's next line.
pub fn hear() -> Result<String> {
    Ok(std::io::stdin().lines().next().context("the test has gone")??)
}

pub fn pattern(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}
