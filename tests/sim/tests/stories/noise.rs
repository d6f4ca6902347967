//! The fuzz targets on fixed noise, so that they run wherever the tests do.

use selvedge_sim::targets;

#[test]
fn no_target_is_upset_by_noise() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..300 {
        // Small bytes name real things more often.
        let mask = if random.bool() { 0xff } else { 0xf3 };
        let input: Vec<u8> = (0..random.usize(..300)).map(|_| random.u8(..) & mask).collect();
        targets::ALL.iter().for_each(|target| target(&input));
    }
}
