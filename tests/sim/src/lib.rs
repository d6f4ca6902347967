//! A deterministic simulator. From one seed, real engines with tiny pools run a random mix of
//! every operation over a faulty network, and a plain model checks how each one ends.
//!
//! A failed check is a panic. `docs/guarantees.md` lists the checks.

/// Prints a line when a run is replayed.
macro_rules! trace {
    ($($words:tt)*) => {
        if $crate::TRACING.get() {
            println!($($words)*);
        }
    };
}

pub mod buffers;
pub mod card;
pub mod dice;
mod model;
pub mod net;
mod plan;
pub mod resumption;
pub mod rig;
pub mod targets;
mod watchdog;
mod world;

use std::cell::Cell;

use bumpalo::Bump;

use dice::Dice;
pub use model::Tally;
use net::{Lossy, Pipes};
use plan::Plan;
pub use watchdog::Watchdog;
use world::World;

thread_local! {
    /// Whether this thread prints every step.
    pub static TRACING: Cell<bool> = const { Cell::new(false) };
}

/// Runs one simulation in `arena`, which it resets first, and says what happened in it.
pub fn simulate(arena: &mut Bump, mut dice: Dice) -> Tally {
    let plan = Plan::draw(&mut dice);
    let weather = dice.fork();
    follow(arena, &plan, dice, weather)
}

/// Runs a plan. `dice` make the program's choices, and `weather` the network's.
fn follow(arena: &mut Bump, plan: &Plan, dice: Dice, weather: Dice) -> Tally {
    arena.reset();
    trace!("{plan:?}");
    if plan.datagrams {
        World::new(arena, plan, Lossy::new(plan.pipes.lies, weather), dice).run()
    } else {
        let pipes = Pipes::new(plan.pipes, weather);
        let tally = World::new(arena, plan, pipes.clone(), dice).run();
        let [credit_returned, stalls_reported] = pipes.reports();
        Tally { credit_returned, stalls_reported, copies_leased: pipes.reached(), ..tally }
    }
}
