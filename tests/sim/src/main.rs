//! `selvedge-sim FIRST COUNT` runs seeds, and `selvedge-sim SEED` replays one with a trace.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::ExitCode;

use bumpalo::Bump;
use selvedge_sim::dice::Dice;
use selvedge_sim::{TRACING, Tally, Watchdog, resumption, simulate};

/// A run stops after this many failures.
const ENOUGH: u32 = 12;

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
    let watchdog = Watchdog::start();
    let (mut arena, mut tally, mut passed, mut failed) = (Bump::new(), Tally::default(), 0, 0);
    for seed in (0..count).map(|nth| first.wrapping_add(nth)) {
        watchdog.begin(seed);
        let run = || {
            if seed.is_multiple_of(8) {
                resumption::resume(Dice::new(seed));
            }
            simulate(&mut arena, Dice::new(seed))
        };
        match catch_unwind(AssertUnwindSafe(run)) {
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
