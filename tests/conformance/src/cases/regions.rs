//! Keys, rights and bounds, and removal.

use std::collections::HashSet;

use selvedge_core::RegionId;

use super::*;

cases! {
    Pair: own_key_is_refused_while_it_is_taken,
        picked_keys_follow_no_pattern_and_never_come_back,
        wrong_key_is_unknown_and_the_pair_goes_on,
        each_access_needs_its_own_right,
        region_with_no_rights_is_refused,
        range_outside_the_region_is_denied,
        every_range_is_checked_before_any_byte_moves,
        virtual_addresses_name_the_bytes_and_offsets_do_not,
        region_of_several_buffers_is_one_run_of_bytes,
        removed_region_is_unknown,
        removal_stops_a_write_under_way,
        removal_stops_a_read_under_way;
    Processes: region_may_span_the_whole_address_space, limit_of_regions_is_reached_and_named;
    Heavy: removal_stops_a_write_of_one_gibibyte;
}

fn keyed(key: u64, context: u64) -> Registration {
    let mut how = Registration::new(Rights::all());
    (how.key, how.context) = (Some(Key(key)), context);
    how
}

fn by_virtual_address() -> Registration {
    let mut how = Registration::new(Rights::all());
    how.virtual_addresses = true;
    how
}

fn own_key_is_refused_while_it_is_taken(scene: &Scene) {
    let (a, b) = scene.pair();
    let find = |key| b.get::<Option<(RegionId, u64)>>(Command::FindRegion(Key(key)));
    // These differ only above bit 31.
    let (low, high, targets) = (7, 7 | 1 << 63, [b.buffer(8), b.buffer(8)]);
    let first = b.register(&targets[..1], keyed(low, 11));
    let second = b.register(&targets[1..], keyed(high, 22));
    assert_eq!((first.key, second.key), (Key(low), Key(high)));
    assert_eq!(b.refusal(Command::Register(keyed(high, 33))), Error::KeyTaken);
    assert_eq!(
        (find(low), find(high), find(8)),
        (Some((first.id, 11)), Some((second.id, 22)), None)
    );
    let out = a.buffer(8);
    a.write(out, second.whole()).run();
    targets[0].assert_untouched();
    targets[1].assert_holds(out);
    second.remove();
    assert_eq!(find(high), None);
    b.register(&targets[1..], keyed(high, 33));
}

fn picked_keys_follow_no_pattern_and_never_come_back(scene: &Scene) {
    let (a, b) = scene.pair();
    let pick = |side: &Side| {
        let region = side.buffer(0).expose();
        region.remove();
        region.key.0
    };
    let keys: Vec<u64> = (0..64).map(|_| pick(&a)).chain([pick(&b)]).collect();
    assert_eq!(keys.iter().collect::<HashSet<_>>().len(), keys.len());
    let steps: HashSet<u64> = keys.windows(2).map(|pair| pair[1].wrapping_sub(pair[0])).collect();
    assert_eq!(steps.len(), keys.len() - 1);
    let (any, all) = keys.iter().fold((0, u64::MAX), |(any, all), key| (any | key, all & key));
    assert_eq!((any, all), (u64::MAX, 0), "some bit never varies");
}

/// Tries every kind of access to `range`. Each must fail and leave the local buffer alone.
#[track_caller]
fn assert_refused(side: &Side, range: Range, error: Error) {
    let ours = side.buffer(range.len.max(24));
    side.write(ours.take(range.len), range).data(1).post().fails(error);
    side.read(ours.take(range.len), range).post().fails(error);
    if range.len == 8 {
        side.atomic(ADD, ours.take(8), range).post().fails(error);
        side.atomic(COMPARE_AND_SWAP, ours, range).post().fails(error);
    }
    ours.assert_untouched();
    side.recycle();
}

fn wrong_key_is_unknown_and_the_pair_goes_on(scene: &Scene) {
    let (a, b) = scene.pair();
    let target = b.buffer(scene.large());
    let region = target.expose();
    for (bit, len) in [(0, 0), (31, 8), (32, 5000), (63, scene.large())] {
        let key = Key(region.key.0 ^ 1 << bit);
        assert_refused(&a, Range { key, address: 0, len }, Error::UnknownKey);
    }
    target.assert_untouched();
    b.assert_no_completions();
    let out = a.buffer(scene.large());
    a.write(out, region.whole()).run();
    target.assert_holds(out);
}

fn each_access_needs_its_own_right(scene: &Scene) {
    let (a, b) = scene.pair();
    let (large, look) = (scene.large(), Atomic { op: AtomicOp::Read, ..FETCH_ADD });
    for rights in [Rights::READ, Rights::WRITE] {
        let (ours, target) = (a.buffer(large), b.buffer(large));
        let region = b.register(&[target], Registration::new(rights));
        let word = region.at(0, 8);
        let accesses = [
            (Rights::READ, a.read(ours.take(8), word)),
            (Rights::READ, a.read(ours, region.whole())),
            (Rights::READ, a.atomic(look, ours.take(8), word)),
            (Rights::WRITE, a.write(ours.take(8), word)),
            (Rights::WRITE, a.write(ours, region.whole())),
            (Rights::WRITE, a.atomic(ADD, ours.take(8), word)),
            (Rights::all(), a.atomic(FETCH_ADD, ours.take(16), word)),
            (Rights::all(), a.atomic(COMPARE_AND_SWAP, ours.take(24), word)),
        ];
        let (allowed, denied): (Vec<_>, _) =
            accesses.into_iter().partition(|(needs, _)| *needs == rights);
        denied.into_iter().for_each(|(_, access)| _ = access.post().fails(Error::AccessDenied));
        target.assert_untouched();
        ours.assert_untouched();
        allowed.into_iter().for_each(|(_, access)| _ = access.run());
    }
}

fn region_with_no_rights_is_refused(scene: &Scene) {
    let (a, _b) = scene.pair();
    a.tell(Command::ListBuffer(a.buffer(8).area));
    let register = Command::Register(Registration::new(Rights::empty()));
    assert_eq!(a.refusal(register), Error::Invalid(Misuse::NoRights));
}

fn range_outside_the_region_is_denied(scene: &Scene) {
    let (a, b) = scene.pair();
    let (large, memory) = (scene.large(), b.buffer(scene.large() + 128));
    let inside = memory.slice(64, large);
    for (how, base) in [(keyed(1, 0), 0), (by_virtual_address(), inside.address())] {
        let region = b.register(&[inside], how);
        let beside = [(large, 8), (large - 7, 8), (large + 1, 0), (1, large), (0, large + 1)];
        // Just before it, and where a machine that keeps 32 bits would find it.
        let far = [(u64::MAX - 7, 8), (u64::MAX - 7, 16), (1 << 32, 8), (1 << 63, large)];
        for (offset, len) in beside.into_iter().chain(far) {
            assert_refused(&a, region.at(base.wrapping_add(offset), len), Error::AccessDenied);
        }
        for (address, len) in [(u64::MAX, 8), (u64::MAX - 7, 8), (large.wrapping_neg() + 8, large)]
        {
            assert_refused(&a, region.at(address, len), Error::AccessDenied);
        }
        a.read(a.buffer(8), region.at(base + large - 8, 8)).run();
    }
    memory.assert_untouched();
}

fn every_range_is_checked_before_any_byte_moves(scene: &Scene) {
    let (a, b) = scene.pair();
    let target = b.buffer(scene.large());
    let (region, read_only) = (target.expose(), Registration::new(Rights::READ));
    let bad = [
        (region.at(scene.large(), 8), Error::AccessDenied),
        (b.register(&[target], read_only).at(0, 8), Error::AccessDenied),
        (Range { key: Key(1), address: 0, len: 8 }, Error::UnknownKey),
    ];
    for len in [8, scene.large()] {
        let out = a.buffer(len + 16);
        for (last, error) in bad {
            let ranges = [region.at(0, len), region.at(8, 8), last];
            a.draft(Verb::Write, &[out], &ranges).post().fails(error);
            if len == 8 {
                a.draft(Verb::Atomic(ADD), &[out], &ranges).post().fails(error);
            }
        }
        let ranges = [region.at(0, len), region.at(8, 8), bad[0].0];
        a.draft(Verb::Read, &[out], &ranges).post().fails(Error::AccessDenied);
        out.assert_untouched();
    }
    target.assert_untouched();
}

fn virtual_addresses_name_the_bytes_and_offsets_do_not(scene: &Scene) {
    let (a, b) = scene.pair();
    let (out, target) = (a.buffer(16), b.buffer(64));
    let region = b.register(&[target], by_virtual_address());
    a.write(out, region.at(8, 16)).post().fails(Error::AccessDenied);
    a.write(out, region.at(target.address() + 8, 16)).run();
    target.take(8).assert_untouched();
    target.skip(8).assert_holds(out);
}

fn region_of_several_buffers_is_one_run_of_bytes(scene: &Scene) {
    let (a, b) = scene.pair();
    for len in [3, 500, scene.large() / 2] {
        let memory = b.buffer(3 * len + 16);
        let [gap, late, other_gap, early] = memory.cut(&[8, len + 8, len + 16])[..] else {
            unreachable!("three cuts make four pieces")
        };
        let region = b.register(&[early, memory.take(0), late], Registration::new(Rights::all()));
        let (out, back) = (a.buffer(3 * len - 1), a.buffer(3 * len - 1));
        a.write(out, region.at(1, out.len())).run();
        a.read(back, region.at(1, out.len())).run();
        a.write(out, region.at(2, out.len())).post().fails(Error::AccessDenied);
        back.assert_holds(out);
        early.skip(1).assert_holds(out.take(2 * len - 1));
        late.assert_holds(out.skip(2 * len - 1));
        [gap, other_gap, early.take(1)].into_iter().for_each(Buffer::assert_untouched);
        region.remove();
    }
}

fn removed_region_is_unknown(scene: &Scene) {
    let (a, b) = scene.pair();
    let target = b.buffer(8);
    let region = target.expose();
    b.pause();
    let on_its_way = a.write(a.buffer(8), region.whole()).post();
    a.poll();
    region.remove();
    // The next region has its slot, and must not answer to its key or its handle.
    target.expose();
    b.resume();
    on_its_way.fails(Error::UnknownKey);
    assert_refused(&a, region.whole(), Error::UnknownKey);
    let again = Command::Close(Object::Region, region.id.to_bits());
    assert_eq!(b.refusal(again), Error::StaleHandle(Object::Region));
    target.assert_untouched();
}

fn remove_in_mid_write(scene: &Scene, a: &Side, b: &Side, out: Buffer<'_>) {
    let target = b.unfilled(out.len());
    let region = target.expose();
    [a, b].into_iter().for_each(Side::pause);
    let write = a.write(out, region.whole()).post();
    run_until_begun(scene, [a, b], out, target);
    a.resume();
    region.remove();
    let at_removal = target.digest();
    b.resume();
    write.fails(Error::UnknownKey);
    a.greet(b);
    assert_eq!(target.digest(), at_removal, "a byte changed after removal");
}

fn removal_stops_a_write_under_way(scene: &Scene) {
    let (a, b) = scene.pair();
    remove_in_mid_write(scene, &a, &b, a.buffer(scene.long()));
}

fn removal_stops_a_write_of_one_gibibyte(scene: &Scene) {
    scene.allow_minutes();
    let len = u64::from(scene.heavy(1 << 30));
    let setup = Setup { memory: Some(len + (1 << 20)), ..Setup::default() };
    let (a, b) = (scene.start(Setup { folded: true, ..setup }), scene.start(setup));
    scene.connect(&a, &b);
    let out = a.unfilled(len);
    // This fills the pages that the rest repeats, so that no stretch of the source is zeros.
    out.take(3 * crate::process::WINDOW_BYTES).fill();
    remove_in_mid_write(scene, &a, &b, out);
}

fn removal_stops_a_read_under_way(scene: &Scene) {
    let (a, b) = scene.pair();
    let (room, source) = (a.unfilled(scene.long()), long_buffer(scene, &b));
    let region = source.expose();
    [&a, &b].into_iter().for_each(Side::pause);
    let read = a.read(room, region.whole()).post();
    run_until_begun(scene, [&a, &b], source, room);
    a.resume();
    region.remove();
    let secret = source.refill();
    b.resume();
    read.fails(Error::UnknownKey);
    a.greet(&b);
    for at in (0..64).map(|nth| nth * (room.len() / 64)) {
        let leaked = room.slice(at, 16).difference(secret.pattern.skip(at)).is_none();
        assert!(!leaked, "bytes written after removal were read at {at}");
    }
}

fn region_may_span_the_whole_address_space(scene: &Scene) {
    let (a, b) = scene.pair();
    b.tell(Command::ListEverything);
    let region = b.register(&[], by_virtual_address());
    for len in [8, scene.large()] {
        let (out, target) = (a.buffer(len), b.buffer(len + 8));
        a.write(out, region.at(target.address(), len)).run();
        target.assert_holds(out);
    }
    assert_refused(&a, region.at(u64::MAX - 3, 8), Error::AccessDenied);
}

fn limit_of_regions_is_reached_and_named(scene: &Scene) {
    let a = scene.start(limited(|limits| limits.regions = 5));
    let regions = [(); 5].map(|()| a.buffer(8).expose());
    assert_eq!(a.refusal(Command::Register(keyed(1, 0))), Error::Exceeds(Limit::Regions));
    regions[2].remove();
    a.buffer(8).expose();
}
