//! Remote atomics.

#[path = "../../../../core/tests/models/arithmetic.rs"]
mod arithmetic;

use selvedge_core::ATOMIC_BYTES;

use super::*;

cases! {
    Pair: every_operation_on_every_type_agrees_with_the_model,
        longest_array_is_applied_and_fetched,
        small_fetch_with_no_room_comes_back_as_data,
        lists_of_operands_and_targets_pair_up_in_order,
        misaligned_target_is_an_error_and_nothing_changes;
    Processes: several_processes_fetch_and_add_every_value_once,
        endpoints_of_two_domains_agree_on_compare_and_swap;
    Heavy: eight_processes_fetch_and_add_100_000_times_each;
}

fn every_operation_on_every_type_agrees_with_the_model(scene: &Scene) {
    let (a, b) = scene.pair();
    let (ours, target, mut random) = (a.buffer(3 * 64), b.buffer(64), fastrand::Rng::with_seed(1));
    let region = target.expose();
    for atomic in arithmetic::every_atomic() {
        let Some(trial) = arithmetic::Trial::new(atomic, 32, &mut random) else {
            let refused = a.atomic(atomic, ours.take(16), region.at(0, 16)).refusal();
            assert_eq!(refused, Error::Unsupported, "{atomic:?}");
            continue;
        };
        target.store(&trial.old);
        ours.store(&trial.inputs);
        let (inputs, fetched) = (trial.inputs.len() as u64, if atomic.fetch { 32 } else { 0 });
        a.atomic(atomic, ours.take(inputs + fetched), region.at(0, 32)).run();
        trial.assert_left(&target.take(32).load());
        if atomic.fetch {
            assert_eq!(ours.slice(inputs, 32).load(), trial.old, "{atomic:?}");
        }
    }
    target.skip(32).assert_untouched();
}

fn longest_array_is_applied_and_fetched(scene: &Scene) {
    let (a, b) = scene.pair();
    let (len, count) = (ATOMIC_BYTES as u64, ATOMIC_BYTES as u64 / 8);
    let old: Vec<u64> = (0..count + 1).collect();
    let target = b.words(&old);
    let region = target.expose();
    // Every other comparison holds.
    let (new, compare) = ((0..count).map(|n| n + 1000), (0..count).map(|n| n & !1));
    let ours = a.words(&new.chain(compare).chain(0..count).collect::<Vec<_>>());
    ours.skip(2 * len).fill();
    a.atomic(COMPARE_AND_SWAP, ours, region.at(0, len)).run();
    assert_eq!(ours.skip(2 * len).load_words(), old[..count as usize]);
    let swapped = old.iter().map(|&n| if n % 2 == 0 && n < count { n + 1000 } else { n });
    assert_eq!(target.load_words(), swapped.collect::<Vec<_>>());
    let too_long = a.atomic(ADD, ours.take(len + 8), region.whole());
    assert_eq!(too_long.refusal(), Error::Exceeds(Limit::AtomicBytes));
}

fn small_fetch_with_no_room_comes_back_as_data(scene: &Scene) {
    let (a, b) = scene.pair();
    let (target, operand) = (b.words(&[u64::MAX - 1]), a.words(&[3, 55]));
    let done = a.atomic(FETCH_ADD, operand.take(8), target.expose().whole()).run();
    assert_eq!((done.kind, done.data), (Kind::Fetch, u64::MAX - 1));
    assert_eq!((target.load_words(), operand.load_words()), (vec![1], vec![3, 55]));
}

fn lists_of_operands_and_targets_pair_up_in_order(scene: &Scene) {
    let (a, b) = scene.pair();
    let (first, second) = (b.words(&[10, 20, 30]), b.words(&[40]));
    let (region, old) = (first.expose(), a.words(&[0; 3]));
    let buffers = [a.words(&[1, 2]), a.words(&[3]), old.skip(16), old.take(16)];
    let ranges = [second.expose().whole(), region.at(8, 16)];
    a.draft(Verb::Atomic(FETCH_ADD), &buffers, &ranges).run();
    assert_eq!((first.load_words(), second.load_words()), (vec![10, 22, 33], vec![41]));
    assert_eq!(old.load_words(), [20, 30, 40]);
}

fn misaligned_target_is_an_error_and_nothing_changes(scene: &Scene) {
    let (a, b) = scene.pair();
    let (ours, target) = (a.buffer(128), b.buffer(128));
    let (region, odd) = (target.expose(), target.skip(1).expose());
    for &datatype in Datatype::ALL.iter().filter(|datatype| datatype.size() > 1) {
        let (size, atomic) = (datatype.size() as u64, Atomic { datatype, ..FETCH_ADD });
        let off = datatype.align() as u64 / 2;
        for ranges in [&[odd.at(0, size)][..], &[region.at(0, 32), region.at(32 + off, size)]] {
            let len: u64 = ranges.iter().map(|range| range.len).sum();
            let op = a.draft(Verb::Atomic(atomic), &[ours.take(2 * len)], ranges).post();
            op.fails(Error::Misaligned);
        }
    }
    target.assert_untouched();
    a.atomic(ADD, ours.take(8), odd.at(7, 8)).run();
}

fn fetch_and_add(scene: &Scene, processes: u32, each: u32) {
    let hub = scene.process();
    let sides: Vec<Side> = (0..processes).map(|_| scene.neighbour(&hub)).collect();
    let (word, total) = (hub.words(&[0]), u64::from(processes * each));
    let range = word.expose().whole();
    // An operand of one, and room for the old value, for each.
    let slots = sides.iter().map(|side| side.unfilled(16 * u64::from(each))).collect::<Vec<_>>();
    hub.pause();
    for (side, &slots) in sides.iter().zip(&slots) {
        slots.tile(&1u128.to_le_bytes());
        side.atomic(FETCH_ADD, slots, range).in_pieces(each).post();
    }
    hub.resume();
    sides.iter().for_each(|side| _ = side.collect(side.sends, each));
    let mut seen = Vec::new();
    for slots in slots {
        let values: Vec<u64> = slots.load_words().into_iter().skip(1).step_by(2).collect();
        assert!(values.is_sorted(), "one process's adds took effect out of order");
        seen.extend(values);
    }
    seen.sort_unstable();
    assert!(seen.into_iter().eq(0..total), "a value was missed or came back twice");
    assert_eq!(word.load_words(), [total]);
}

fn several_processes_fetch_and_add_every_value_once(scene: &Scene) {
    fetch_and_add(scene, 3, 500);
}

fn eight_processes_fetch_and_add_100_000_times_each(scene: &Scene) {
    scene.allow_minutes();
    fetch_and_add(scene, 8, scene.heavy(100_000));
}

fn endpoints_of_two_domains_agree_on_compare_and_swap(scene: &Scene) {
    let (a, hub) = scene.pair();
    let (b, lock) = (scene.neighbour(&hub), hub.words(&[0]));
    let range = lock.expose().whole();
    hub.pause();
    let tries = [(&a, 1), (&b, 2)]
        .map(|(side, name)| side.atomic(COMPARE_AND_SWAP, side.words(&[name, 0]), range).post());
    hub.resume();
    let found = tries.map(|attempt| attempt.succeeds().data);
    assert!([([0, 1], 1), ([2, 0], 2)].contains(&(found, lock.load_words()[0])), "{found:?}");
}
