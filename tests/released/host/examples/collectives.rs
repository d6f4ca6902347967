//! A barrier and then a sum-allreduce among five processes, armed once as chains of triggered
//! operations. After raising one counter, each program only watches its own memory: the progress
//! thread runs the chains.

mod job;

use std::time::{Duration, Instant};

use job::{Job, Result};
use selvedge::{
    Atomic, AtomicOp, Change, CounterId, Datatype, Endpoint, Inject, Key, Memory, PeerId, Range,
    Registration, Request, Rights, Shared, Trigger,
};

const RANKS: usize = 5;
const WORDS: usize = 32;
const BYTES: u64 = 8 * WORDS as u64;

/// Memory that the other ranks write, and the count of their writes.
struct Target {
    memory: Memory,
    writes: CounterId,
    /// Every rank's key to its own.
    keys: Vec<u64>,
}

impl Target {
    fn open(endpoint: &mut Endpoint, job: &Job) -> Result<Self> {
        let (memory, writes) = (Memory::new(BYTES as usize)?, endpoint.open_counter()?);
        let (region, key) = endpoint.register(memory.clone(), Registration::new(Rights::WRITE))?;
        endpoint.count_region(region, writes)?;
        Ok(Self { memory, writes, keys: job.gather(endpoint, key.0)? })
    }

    fn at(&self, rank: usize, len: u64) -> [Range; 1] {
        [Range { key: Key(self.keys[rank]), address: 0, len }]
    }

    /// Waits for the first word to be written, with no call into the library.
    fn watch(&self) -> Result {
        let deadline = Instant::now() + Duration::from_secs(60);
        while self.memory.read_u64(0) == 0 {
            if Instant::now() > deadline {
                return Err("the chain did not finish".into());
            }
            std::thread::sleep(Duration::from_micros(100));
        }
        Ok(())
    }
}

/// A dissemination barrier. Each round's counter waits for the round before and for one message.
fn arm_barrier(endpoint: &mut Endpoint, job: &Job, mut after: Trigger) -> Result<Trigger> {
    for distance in (0..RANKS.next_power_of_two().ilog2()).map(|round| 1 << round) {
        let (to, from) = (
            job.peers[(job.rank + distance) % RANKS],
            job.peers[(job.rank + RANKS - distance) % RANKS],
        );
        let (round, tag) = (endpoint.open_counter()?, distance as u64);
        endpoint.post(Request::receive(from, Vec::<u8>::new()).tag(tag).raise(round).silent())?;
        endpoint
            .post(Request::send(to, Inject(&[])).tag(tag).after(after).raise(round).silent())?;
        after = Trigger::at(round, 2);
    }
    Ok(after)
}

/// Sums `sum` up a binary tree, and writes the total back down into `total`.
fn arm_allreduce(
    endpoint: &mut Endpoint,
    job: &Job,
    after: Trigger,
    sum: &Target,
    total: &Target,
) -> Result {
    let children: Vec<usize> =
        (2 * job.rank + 1..=2 * job.rank + 2).filter(|&rank| rank < RANKS).collect();
    endpoint.post(Request::counter_add(sum.writes, 1).after(after).silent())?;
    let summed = Trigger::at(sum.writes, children.len() as u64 + 1);
    let add = Atomic { op: AtomicOp::Sum, datatype: Datatype::U64, fetch: false };
    let parent = job.rank.saturating_sub(1) / 2;
    let ranges = if job.rank == 0 { total.at(0, BYTES) } else { sum.at(parent, BYTES) };
    endpoint.post(
        Request::atomic(job.peers[parent], add, &ranges, sum.memory.clone()).after(summed).silent(),
    )?;
    for child in children {
        let ranges = total.at(child, BYTES);
        let write = Request::write(job.peers[child], &ranges, total.memory.clone());
        endpoint.post(write.after(Trigger::at(total.writes, 1)).silent())?;
    }
    Ok(())
}

/// Has the chain raise a flag in this rank's own memory.
fn arm_flag(endpoint: &mut Endpoint, own: PeerId, flag: &[Range], after: Trigger) -> Result {
    endpoint.post(Request::write(own, flag, Inject(&1u64.to_le_bytes())).after(after).silent())?;
    Ok(())
}

fn main() -> Result {
    let mut endpoint = Endpoint::open()?;
    let job = Job::start(&mut endpoint, RANKS)?;
    let mut open = || Target::open(&mut endpoint, &job);
    let [sum, total, passed, reduced] = [open()?, open()?, open()?, open()?];
    (0..WORDS).for_each(|word| sum.memory.write_u64(8 * word, (job.rank * 1000 + word) as u64));
    job.gather(&mut endpoint, 0)?;

    let (start, own) = (endpoint.open_counter()?, job.peers[job.rank]);
    let all_there = arm_barrier(&mut endpoint, &job, Trigger::at(start, 1))?;
    arm_flag(&mut endpoint, own, &passed.at(job.rank, 8), all_there)?;
    arm_allreduce(&mut endpoint, &job, all_there, &sum, &total)?;
    arm_flag(&mut endpoint, own, &reduced.at(job.rank, 8), Trigger::at(total.writes, 1))?;

    let shared = Shared::with_progress_thread(endpoint)?;
    std::thread::sleep(Duration::from_millis(20) * job.rank as u32);
    let entered = selvedge::raw::now();
    shared.lock().change_counter(start, Change::Add(1))?;
    passed.watch()?;
    let left = selvedge::raw::now();
    reduced.watch()?;

    for word in 0..WORDS {
        let expected: usize = (0..RANKS).map(|rank| rank * 1000 + word).sum();
        assert_eq!(total.memory.read_u64(8 * word), expected as u64);
    }
    let entries = job.gather(&mut shared.lock(), entered)?;
    assert!(entries.iter().all(|&entry| entry <= left), "a rank left the barrier early");
    println!("rank {}: the barrier held and the sums are right", job.rank);
    job.finish()
}
