//! `selvedge-sim FIRST COUNT` runs seeds, and `selvedge-sim SEED` replays one with a trace.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::ExitCode;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use bumpalo::Bump;
use selvedge_sim::dice::Dice;
use selvedge_sim::{TRACING, Tally, simulate};

/// A run stops after this many failures.
const ENOUGH: u32 = 12;

static SEED: AtomicU64 = AtomicU64::new(0);

fn main() -> ExitCode {
    let numbers: Result<Vec<u64>, _> = std::env::args().skip(1).map(|word| word.parse()).collect();
    let (first, count) = match numbers.as_deref() {
        Ok(&[first, count]) => (first, count),
        Ok(&[seed]) => {
            TRACING.set(true);
            (seed, 1)
        }
        _ => {
            eprintln!("usage: selvedge-sim FIRST COUNT, or selvedge-sim SEED");
            return ExitCode::FAILURE;
        }
    };
    std::thread::spawn(watch_for_endless_loops);
    let (mut arena, mut tally, mut passed, mut failed) = (Bump::new(), Tally::default(), 0, 0);
    for seed in (0..count).map(|nth| first.wrapping_add(nth)) {
        SEED.store(seed, Relaxed);
        match catch_unwind(AssertUnwindSafe(|| simulate(&mut arena, Dice::new(seed)))) {
            Ok(more) => {
                tally += more;
                passed += 1;
            }
            Err(_) => {
                eprintln!("seed {seed} failed: replay it with `cargo xtask sim --seed {seed}`");
                failed += 1;
            }
        }
        if failed == ENOUGH {
            break;
        }
    }
    println!("{passed} seeds passed and {failed} failed. {tally:?}");
    if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Time on the CPU, so that a run which is stopped or starved does not seem to hang.
fn seconds_worked() -> libc::time_t {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is a valid place for the result.
    unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) };
    time.tv_sec
}

fn watch_for_endless_loops() {
    loop {
        let (seed, since) = (SEED.load(Relaxed), seconds_worked());
        while seconds_worked() < since + 30 {
            std::thread::sleep(Duration::from_secs(1));
        }
        if seed == SEED.load(Relaxed) {
            eprintln!("seed {seed} never ends: replay it with `cargo xtask sim --seed {seed}`");
            std::process::exit(1);
        }
    }
}
