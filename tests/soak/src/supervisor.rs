//! Starts the workers, harms them, and from time to time has them prove that all is well.

use std::io::Write;
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::lines::Lines;
use crate::{PATIENCE, SLOTS};

/// Faults between two checks.
const FAULTS: u32 = 12;
/// What the survivor's private memory may grow by in the second half of a run, in KiB.
const DRIFT: u64 = 1024;

struct Worker {
    life: u64,
    child: Child,
    answers: Lines,
    address: String,
}

impl Worker {
    fn start(transport: &str, life: u64) -> Result<Self> {
        let mut child = Command::new(std::env::current_exe()?)
            .args(["worker", transport, &life.to_string()])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let answers = Lines::new(child.stdout.take().context("no pipe")?);
        let mut this = Self { life, child, answers, address: String::new() };
        this.address = this.answer()?.concat();
        Ok(this)
    }

    fn tell(&mut self, line: &str) -> Result<()> {
        let pipe = self.child.stdin.as_mut().context("no pipe")?;
        let written = pipe.write_all(format!("{line}\n").as_bytes());
        written.with_context(|| format!("worker {} has failed", self.life))
    }

    fn answer(&mut self) -> Result<Vec<String>> {
        let answer = self.answers.next(2 * PATIENCE);
        let answer = answer.with_context(|| format!("worker {} has failed", self.life))?;
        answer.with_context(|| format!("worker {} hangs", self.life))
    }

    /// Reads the operations checked since the last report, the private memory in KiB, and the
    /// accesses that have timed out under way.
    fn report(&mut self) -> Result<[u64; 3]> {
        let numbers =
            self.answer()?.iter().map(|word| word.parse()).collect::<Result<Vec<_>, _>>()?;
        numbers.try_into().ok().context("a malformed report")
    }

    fn signal(&self, signal: i32) {
        // SAFETY: no memory is passed. The child is not yet reaped, so the id is still its own.
        unsafe { libc::kill(self.child.id() as libc::pid_t, signal) };
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

#[derive(Debug, Default)]
struct Tally {
    kills: u32,
    closes: u32,
    stops: u32,
    operations: u64,
    timeouts: u64,
}

struct Job<'a> {
    transport: &'a str,
    /// The first is the survivor.
    workers: Vec<Worker>,
    tally: Tally,
}

impl Job<'_> {
    fn start(&mut self, life: u64) -> Result<()> {
        let mut new = Worker::start(self.transport, life)?;
        // Each side has been told of the other before either sends anything.
        for old in &mut self.workers {
            new.tell(&format!("peer {} {}", old.life, old.address))?;
            old.tell(&format!("peer {life} {}", new.address))?;
        }
        new.tell("resume")?;
        self.workers.push(new);
        Ok(())
    }

    /// Ends a worker, and returns its life. Only then may the others' work with it fail.
    fn end(&mut self, nth: usize, gently: bool) -> Result<u64> {
        let mut victim = self.workers.remove(nth);
        self.workers.iter_mut().try_for_each(|it| it.tell(&format!("doomed {}", victim.life)))?;
        if gently {
            victim.tell("close")?;
            self.tally.operations += victim.report()?[0];
            self.tally.closes += 1;
        } else {
            ensure!(victim.child.try_wait()?.is_none(), "worker {} has failed", victim.life);
            self.tally.kills += 1;
        }
        Ok(victim.life)
    }

    fn harm(&mut self) -> Result<()> {
        let pause = || sleep(Duration::from_micros(fastrand::u64(..100_000) >> fastrand::u32(..6)));
        pause();
        let nth = fastrand::usize(..self.workers.len());
        let stopped = nth == 0 || fastrand::u8(..4) == 0;
        if stopped {
            self.workers[nth].signal(libc::SIGSTOP);
            self.tally.stops += 1;
            pause();
            if nth == 0 || fastrand::bool() {
                self.workers[nth].signal(libc::SIGCONT);
                return Ok(());
            }
        }
        let life = self.end(nth, !stopped && fastrand::u8(..5) == 0)?;
        self.start(life + SLOTS)
    }

    /// With no faults, every pair finishes new work and all old work ends. Returns the survivor's
    /// private memory.
    fn check(&mut self) -> Result<u64> {
        self.workers.iter_mut().try_for_each(|worker| worker.tell("check"))?;
        let reports = self.workers.iter_mut().map(Worker::report).collect::<Result<Vec<_>>>()?;
        self.tally.operations += reports.iter().map(|[operations, ..]| operations).sum::<u64>();
        self.tally.timeouts += reports.iter().map(|[.., timeouts]| timeouts).sum::<u64>();
        self.workers.iter_mut().try_for_each(|worker| worker.tell("resume"))?;
        Ok(reports[0][1])
    }
}

pub fn run(transport: &str, time: Duration) -> Result<()> {
    let mut job = Job { transport, workers: Vec::new(), tally: Tally::default() };
    (0..SLOTS).try_for_each(|life| job.start(life))?;
    let (started, mut memory) = (Instant::now(), vec![job.check()?]);
    while started.elapsed() < time || memory.len() < 3 {
        (0..FAULTS).try_for_each(|_| job.harm())?;
        memory.push(job.check()?);
    }
    while job.workers.len() > 1 {
        job.end(1, false)?;
    }
    job.workers[0].tell("alone")?;
    job.workers[0].report()?;
    let (early, late) = memory.split_at(memory.len().div_ceil(2));
    let [early, late] = [early, late].map(|half| half.iter().copied().max().unwrap_or(0));
    println!(
        "{transport}: {:?} in {:.0?}; the survivor's memory peaked at {early} KiB, then {late} KiB",
        job.tally,
        started.elapsed()
    );
    ensure!(late <= early + DRIFT, "the survivor's memory grows");
    ensure!(job.tally.timeouts > 0, "no access timed out, so no guard was checked");
    Ok(())
}
