//! Sessions over rails that break.

use selvedge_sim::dice::Dice;
use selvedge_sim::resumption;

#[test]
fn a_thousand_sessions_lose_repeat_and_reorder_nothing() {
    let ordeals = Vec::from_iter((0..1000).map(|seed| resumption::resume(Dice::new(seed))));
    let totals = ordeals.iter().fold([0; 4], |[a, b, c, d], it| {
        [a + it.restarts, b + it.early, c + it.copies, d + it.altered]
    });
    assert!(totals.iter().all(|&count| count > 100), "{totals:?}");
}
