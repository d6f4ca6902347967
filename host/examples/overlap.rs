//! Measures what moves while programs make no calls, and what that costs them. Each of two
//! processes is bound to one core with all its threads, as an MPI rank is.

mod job;

use std::time::Duration;

use job::{Job, Result};
use selvedge::raw::now;
use selvedge::{Endpoint, Key, Memory, Registration, Request, Rights};

const LONG: usize = 16 << 20;
/// A transfer has ended when every piece of this length has its last word.
const PIECE: usize = 8 << 10;
const TRANSFERS: u64 = 21;
const ATOMICS: u64 = 500;
/// Long enough for a target to fall asleep between two atomics.
const GAP: u64 = 2_000_000;

/// How a program passes the time.
#[derive(Clone, Copy, Debug)]
enum Pastime {
    Waits,
    Sleeps,
    Spins,
}

impl Pastime {
    /// Lasts until `is_over`. Returns the nanoseconds for which a spinning program did not run.
    fn until(self, endpoint: &mut Endpoint, mut is_over: impl FnMut() -> bool) -> u64 {
        let (mut lost, mut last) = (0, now());
        while !is_over() {
            match self {
                Self::Waits => _ = endpoint.wait_until(None, |_| is_over().then_some(())),
                Self::Sleeps => std::thread::sleep(Duration::from_micros(200)),
                Self::Spins => {
                    let gap = now() - std::mem::replace(&mut last, now());
                    lost += if gap > 2_000 { gap } else { 0 };
                }
            }
        }
        lost
    }
}

fn bind_to_core(rank: usize) -> Result {
    // SAFETY: all zeroes is the empty set, and each call is given the set's size.
    unsafe {
        let [mut allowed, mut own]: [libc::cpu_set_t; 2] = std::mem::zeroed();
        libc::sched_getaffinity(0, size_of_val(&allowed), &mut allowed);
        let mut cores = (0..libc::CPU_SETSIZE as usize).filter(|&it| libc::CPU_ISSET(it, &allowed));
        libc::CPU_SET(cores.nth(rank).ok_or("this needs two cores")?, &mut own);
        for thread in std::fs::read_dir("/proc/self/task")? {
            let id = thread?.file_name().to_string_lossy().parse()?;
            libc::sched_setaffinity(id, size_of_val(&own), &own);
        }
    }
    Ok(())
}

fn microseconds(samples: &mut [u64], percent: usize) -> u64 {
    samples.sort_unstable();
    samples[samples.len() * percent / 100] / 1000
}

/// Both sides post, and pass the time. The sender stops when the receiver has set its flag.
fn transfers(job: &Job, endpoint: &mut Endpoint, own: &Memory, key: Key, how: Pastime) -> Result {
    let (memory, peer) = (Memory::new(LONG)?, job.peers[1 - job.rank]);
    let (mut delays, mut losses) = (Vec::new(), [Vec::new(), Vec::new()]);
    let last_words = || (PIECE - 8..LONG).step_by(PIECE);
    for round in 1..=TRANSFERS {
        own.write_u64(0, 0);
        last_words().for_each(|at| memory.write_u64(at, round * job.rank as u64));
        job.gather(endpoint, 0)?;
        let (began, mut missing) = (now(), last_words().peekable());
        let (op, lost);
        if job.rank == 0 {
            op = endpoint.post(Request::receive(peer, memory.clone()).tag(1))?;
            lost = how.until(endpoint, || {
                missing.next_if(|&at| memory.read_u64(at) == round);
                while !matches!(how, Pastime::Spins)
                    && missing.next_if(|&at| memory.read_u64(at) == round).is_some()
                {
                }
                missing.peek().is_none()
            });
            delays.push(now() - began);
            endpoint.fetch_add(peer, key, 0, 1)?;
        } else {
            op = endpoint.post(Request::send(peer, memory.clone()).tag(1))?;
            lost = how.until(endpoint, || own.read_u64(0) > 0);
        }
        endpoint.wait_for(op)?.result()?;
        losses.iter_mut().zip(job.gather(endpoint, lost)?).for_each(|(all, lost)| all.push(lost));
    }
    if job.rank == 0 {
        let [receiver, sender] = losses.map(|mut all| microseconds(&mut all, 50));
        print!("16 MiB, each side {how:?}: {} µs", microseconds(&mut delays, 50));
        match how {
            Pastime::Spins => println!("; the sender loses {sender} µs, the receiver {receiver}"),
            _ => println!(),
        }
    }
    Ok(())
}

fn atomics(job: &Job, endpoint: &mut Endpoint, own: &Memory, key: Key, how: Pastime) -> Result {
    own.write_u64(0, 0);
    job.gather(endpoint, 0)?;
    let (mut delays, mut lost) = (Vec::new(), 0);
    if job.rank == 1 {
        lost = match how {
            // It looks seldom, so that its own timer does not keep its core awake.
            Pastime::Sleeps => how.until(endpoint, || {
                std::thread::sleep(Duration::from_millis(100));
                own.read_u64(0) == ATOMICS
            }),
            _ => how.until(endpoint, || own.read_u64(0) == ATOMICS),
        };
    }
    for _ in (0..ATOMICS).filter(|_| job.rank == 0) {
        let began = now() + GAP;
        while now() < began {
            endpoint.progress();
        }
        endpoint.fetch_add(job.peers[1], key, 0, 1)?;
        delays.push(now() - began);
    }
    let lost = job.gather(endpoint, lost)?[1] / ATOMICS / 1000;
    if job.rank == 0 {
        let [usual, slow] = [50, 99].map(|percent| microseconds(&mut delays, percent));
        print!("An atomic, the target {how:?}: {usual} µs, and 99% within {slow}");
        match how {
            Pastime::Spins => println!("; the target loses {lost} µs"),
            _ => println!(),
        }
    }
    Ok(())
}

fn main() -> Result {
    let (mut endpoint, own) = (Endpoint::open()?, Memory::new(8)?);
    let job = Job::start(&mut endpoint, 2)?;
    bind_to_core(job.rank)?;
    let (_, key) =
        endpoint.register(own.clone(), Registration::new(Rights::READ | Rights::WRITE))?;
    let key = Key(job.gather(&mut endpoint, key.0)?[1]);
    for measure in [transfers, atomics] {
        for how in [Pastime::Waits, Pastime::Sleeps, Pastime::Spins] {
            measure(&job, &mut endpoint, &own, key, how)?;
        }
    }
    job.finish()
}
