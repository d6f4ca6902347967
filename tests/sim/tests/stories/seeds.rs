//! Fixed seeds of the simulator.

use std::panic::{AssertUnwindSafe, catch_unwind};

use bumpalo::Bump;
use selvedge_sim::dice::Dice;
use selvedge_sim::{Tally, Watchdog, simulate};

fn run(seeds: std::ops::Range<u64>) -> Tally {
    let (mut arena, mut tally) = (Bump::new(), Tally::default());
    let watchdog = Watchdog::start();
    for seed in seeds {
        watchdog.begin(seed);
        tally += catch_unwind(AssertUnwindSafe(|| simulate(&mut arena, Dice::new(seed))))
            .unwrap_or_else(|_| panic!("replay it with `cargo xtask sim --seed {seed}`"));
    }
    tally
}

#[test]
fn a_thousand_seeds_pass_and_give_every_check_work() {
    let tally = run(0..1000);
    let least = [
        tally.messages_received,
        tally.accesses_checked,
        tally.accesses_refused,
        tally.triggers_fired,
        tally.cancelled,
        tally.peers_lost,
        tally.stalls_reported,
    ];
    assert!(least.iter().all(|&count| count > 500) && tally.credit_returned > 100, "{tally:?}");
    assert!(tally.copies_leased > 200 && tally.long_lists_checked > 25, "{tally:?}");
    assert!(tally.accesses_cut_short > 100 && tally.receives_cut_short > 5, "{tally:?}");
}

#[test]
fn a_seed_always_runs_the_same_way() {
    assert_eq!(run(0..50), run(0..50));
}

#[test]
fn an_empty_list_that_was_counted_is_not_said_to_have_had_no_effect() {
    assert!(run(18_472..18_473).operations > 0);
}

#[test]
fn a_run_ends_though_a_liar_has_stalled_a_closed_endpoints_receive() {
    assert!(run(370_577..370_578).operations > 0);
}

/// A refusal that crosses a cancellation, and unread messages of a departed peer that fill a pool.
#[test]
fn rare_seeds_pass() {
    for seed in [397_830, 619_537, 500_576] {
        assert!(run(seed..seed + 1).operations > 0);
    }
}
