//! Regions that a peer reaches by itself, through a mapping or an adapter.

use super::*;

cases! {
    Leases: stopped_target_is_read_and_written,
        lease_gives_no_right_and_no_byte_that_the_region_does_not,
        removal_revokes_from_a_stopped_peer_and_spares_the_neighbour,
        counter_that_is_bound_late_misses_nothing,
        additions_of_owner_and_peers_all_count;
}

/// The owner offers a lease with its answers to the first accesses.
fn lease(side: &Side, range: Range) {
    let word = side.buffer(8);
    for _ in 0..8 {
        side.read(word, Range { len: 8, ..range }).run();
    }
}

fn stopped_target_is_read_and_written(scene: &Scene) {
    let (a, b) = scene.pair();
    let target = b.buffer(scene.large());
    let region = target.expose();
    lease(&a, region.whole());
    b.process().stop();
    let outs = [1, 8, 5000, scene.large()].map(|len| {
        let (out, back) = (a.buffer(len), a.buffer(len));
        let write = a.write(out, region.at(0, len)).post();
        a.read(back, region.at(0, len)).run();
        write.succeeds();
        back.assert_holds(out);
        out
    });
    let ranges: Vec<_> = (0..9).map(|nth| region.at(200 * nth, 100)).collect();
    let pages = a.buffer(900);
    a.draft(Verb::Read, &[pages], &ranges).run();
    pages.skip(800).assert_holds(outs[3].slice(1600, 100));
    b.process().go_on();
    target.assert_holds(outs[3]);
}

fn lease_gives_no_right_and_no_byte_that_the_region_does_not(scene: &Scene) {
    let (a, b) = scene.pair();
    let (memory, ours) = (b.buffer(192), a.buffer(16));
    let region = b.register(&[memory.slice(64, 64)], Registration::new(Rights::READ));
    lease(&a, region.whole());
    a.write(ours.take(8), region.at(0, 8)).post().fails(Error::AccessDenied);
    a.atomic(FETCH_ADD, ours, region.at(0, 8)).post().fails(Error::AccessDenied);
    for address in [57, 64, u64::MAX - 7] {
        a.read(ours.take(8), region.at(address, 8)).post().fails(Error::AccessDenied);
    }
    ours.assert_untouched();
    memory.assert_untouched();
    a.read(ours, region.at(48, 16)).run();
    ours.assert_holds(memory.slice(112, 16));
}

fn removal_revokes_from_a_stopped_peer_and_spares_the_neighbour(scene: &Scene) {
    let (a, hub) = scene.pair();
    let (other, words) = (scene.neighbour(&hub), hub.words(&[0, 0]));
    let (kept, one) = (words.skip(8).expose(), other.words(&[1]));
    lease(&other, kept.whole());
    let count = scene.many(&other).min(500);
    for round in 1..=4 {
        let gone = words.take(8).expose();
        lease(&a, gone.whole());
        a.process().stop();
        other.atomic(ADD, one, kept.whole()).times(count).post();
        gone.remove();
        a.process().go_on();
        let writes = [(); 3].map(|()| a.write(a.buffer(8), gone.whole()).post());
        writes.into_iter().for_each(|write| _ = write.fails(Error::UnknownKey));
        other.tally(other.sends, count);
        assert_eq!(words.load_words(), [0, round * u64::from(count)]);
    }
    a.greet(&hub);
}

fn counter_that_is_bound_late_misses_nothing(scene: &Scene) {
    let (a, b) = scene.pair();
    let (ours, of_region, of_endpoint) = (a.buffer(8), b.counter(), b.counter());
    let regions = [(); 2].map(|()| b.buffer(8).expose());
    regions.iter().for_each(|region| lease(&a, region.whole()));
    b.tell(Command::CountRegion(regions[0].id, of_region));
    b.settle();
    (0..5).for_each(|_| _ = a.write(ours, regions[0].whole()).run());
    assert_eq!(b.counts(of_region), (5, 0));

    // This list's steps all follow others in frames, so none of them finds that the lease is void.
    let (framed, late, of_late) = (b.buffer(8).expose(), b.buffer(8).expose(), b.counter());
    b.tell(Command::CountRegion(framed.id, b.counter()));
    lease(&a, late.whole());
    b.tell(Command::CountRegion(late.id, of_late));
    b.settle();
    let ranges: Vec<_> = (0..8).map(|nth| framed.at(nth, 1)).chain([late.at(0, 1)]).collect();
    a.draft(Verb::Write, &[a.buffer(9)], &ranges).run();
    assert_eq!(b.counts(of_late), (1, 0));

    lease(&a, regions[1].whole());
    b.bind(Binding::Counter(of_endpoint, Events::REMOTE_READ));
    b.settle();
    (0..5).for_each(|_| _ = a.read(ours, regions[1].whole()).run());
    assert_eq!(b.counts(of_endpoint), (5, 0));
}

fn additions_of_owner_and_peers_all_count(scene: &Scene) {
    let (a, hub) = scene.pair();
    let (other, word) = (scene.neighbour(&hub), hub.words(&[0]));
    let range = word.expose().whole();
    hub.add(&hub);
    let (sides, count) = ([&a, &other, &hub], scene.many(&a).min(1000));
    for side in sides {
        side.atomic(ADD, side.words(&[1]), range).to(side.handle(&hub)).times(count).post();
    }
    sides.into_iter().for_each(|side| _ = side.tally(side.sends, count));
    assert_eq!(word.load_words(), [3 * u64::from(count)]);
}
