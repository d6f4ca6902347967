//! Remote reads and writes.

use super::*;

cases! {
    Pair: writes_of_every_size_change_exactly_their_range,
        reads_of_every_size_fill_exactly_their_buffer,
        empty_accesses_complete,
        lists_on_both_sides_are_cut_at_different_places,
        write_with_data_is_reported_after_its_bytes,
        injected_write_lets_go_of_its_buffer_at_once,
        accesses_take_effect_in_posting_order,
        message_is_seen_after_the_write_before_it,
        fenced_access_waits_for_earlier_messages,
        many_accesses_in_both_directions_all_complete;
}

fn writes_of_every_size_change_exactly_their_range(scene: &Scene) {
    let (a, b) = scene.pair();
    for len in scene.sizes() {
        let (out, target) = (a.buffer(len), b.buffer(len + 67));
        let region = target.expose();
        let done = a.write(out, region.at(3, len)).run();
        assert_eq!((done.kind, done.len), (Kind::Write, len));
        target.take(3).assert_untouched();
        target.skip(3).assert_holds(out);
        region.remove();
    }
    b.assert_no_completions();
}

fn reads_of_every_size_fill_exactly_their_buffer(scene: &Scene) {
    let (a, b) = scene.pair();
    let source = b.buffer(scene.large() + 5);
    let region = source.expose();
    for len in scene.sizes() {
        let room = a.buffer(len + 64);
        let done = a.read(room.take(len), region.at(5, len)).run();
        assert_eq!((done.kind, done.len), (Kind::Read, len));
        room.assert_holds(source.slice(5, len));
    }
    source.assert_untouched();
}

fn empty_accesses_complete(scene: &Scene) {
    let (a, b) = scene.pair();
    let (region, nothing) = (b.buffer(8).expose(), a.buffer(0));
    for verb in [Verb::Write, Verb::Read, Verb::Atomic(ADD), Verb::Atomic(FETCH_ADD)] {
        let ends = [region.at(0, 0), region.at(8, 0)];
        for (buffers, ranges) in [(0, 0), (1, 1), (0, 1), (2, 2)] {
            assert_eq!(a.draft(verb, &[nothing; 2][..buffers], &ends[..ranges]).run().len, 0);
        }
    }
    a.write(nothing, region.at(0, 0)).data(5).run();
    assert_eq!(b.next(b.receives).data, 5);
}

fn lists_on_both_sides_are_cut_at_different_places(scene: &Scene) {
    let (a, b) = scene.pair();
    for len in [16, 160, 16_000, scene.large()] {
        let (out, back) = (a.buffer(len), a.buffer(len));
        let halves = [(); 2].map(|()| b.buffer(len / 2 + 8));
        let [first, second] = halves.map(Buffer::expose);
        let ranges =
            [second.at(0, 3), second.at(3, 0), second.at(3, len / 2 - 3), first.at(0, len / 2)];
        a.draft(Verb::Write, &out.cut(&[1, 2, 2, 5, 7, len / 2 + 1, len - 1]), &ranges).run();
        halves[1].assert_holds(out.take(len / 2));
        halves[0].assert_holds(out.skip(len / 2));
        a.draft(Verb::Read, &back.cut(&[len / 4, len - 3]), &ranges).run();
        back.assert_holds(out);
        // One buffer, which can be copied directly, against the same list.
        let (out, back) = (out.refill(), back.refill());
        a.draft(Verb::Write, &[out], &ranges).run();
        a.draft(Verb::Read, &[back], &ranges).run();
        back.assert_holds(out);
        for region in [first, second] {
            region.remove();
        }
    }
}

fn write_with_data_is_reported_after_its_bytes(scene: &Scene) {
    let (a, b) = scene.pair();
    let (target, mut how) = (b.buffer(scene.large()), Registration::new(Rights::WRITE));
    how.context = 77;
    let region = b.register(&[target], how);
    let receive = b.receive(b.buffer(8)).post();
    b.pause();
    for len in [8, 5000, scene.large()] {
        let out = a.buffer(len);
        a.write(out, region.at(0, len)).data(!len).post();
        let done = b.next(b.receives);
        assert_eq!((done.kind, done.status, done.context), (Kind::RemoteWrite, Ok(()), 77));
        assert_eq!((done.data, done.len, done.peer), (!len, len, b.peer.get()));
        assert!(done.flags.contains(Flags::DATA));
        target.assert_holds(out);
    }
    receive.assert_pending();
}

fn injected_write_lets_go_of_its_buffer_at_once(scene: &Scene) {
    let (a, b) = scene.pair();
    let len = a.about().limits.inject_bytes.into();
    let (out, target) = (a.buffer(len), b.buffer(len));
    let range = target.expose().whole();
    b.pause();
    a.read(a.buffer(len), range).post();
    let write = a.write(out, range).with(Flags::INJECT | Flags::FENCE).post();
    out.refill();
    b.resume();
    write.succeeds();
    target.assert_holds(out);
}

fn accesses_take_effect_in_posting_order(scene: &Scene) {
    let (a, b) = scene.pair();
    for len in [16, 5000, scene.large()] {
        let target = b.buffer(len);
        let region = target.expose();
        let (whole, last) = (region.whole(), region.at(len - 8, 8));
        let [before, first, between, second] = [(); 4].map(|()| a.buffer(len));
        let (word, one, fetched) = (a.words(&[40]), a.words(&[2]), a.words(&[0]));
        a.pause();
        a.read(before, whole).post();
        a.write(first, whole).post();
        a.read(between, whole).post();
        a.write(second, whole).post();
        a.write(word, last).post();
        a.atomic(ADD, one, last).post();
        a.read(fetched, last).post();
        a.collect(a.sends, 7);
        before.assert_holds(target);
        between.assert_holds(first);
        target.take(len - 8).assert_holds(second.take(len - 8));
        assert_eq!(fetched.load_words(), [42]);
        region.remove();
    }
}

fn message_is_seen_after_the_write_before_it(scene: &Scene) {
    let (a, b) = scene.pair();
    let (target, note) = (b.buffer(scene.long()), a.buffer(8));
    let region = target.expose();
    // It stops at the completion, so that nothing lands between that and the check.
    b.pause();
    for len in [8, 5000, scene.long()] {
        let (out, receive) = (a.buffer(len), b.receive(b.buffer(8)).post());
        a.write(out, region.at(0, len)).post();
        a.send(note).post();
        receive.succeeds();
        target.take(len).assert_holds(out);
    }
}

fn fenced_access_waits_for_earlier_messages(scene: &Scene) {
    let (a, b) = scene.pair();
    let (out, target) = (a.buffer(8), b.buffer(16));
    let region = target.expose();
    let send = a.send(a.buffer(scene.large())).tag(1).post();
    a.write(out, region.at(0, 8)).run();
    let fenced = a.write(out, region.at(8, 8)).with(Flags::FENCE).post();
    let behind = a.send(out).tag(2).post();
    b.settle();
    target.assert_holds(out);
    assert_eq!(b.peek(2, false), None);
    b.receive(b.buffer(scene.large())).tag(1).run();
    for op in [send, fenced, behind] {
        op.succeeds();
    }
    target.skip(8).assert_holds(out);
}

fn many_accesses_in_both_directions_all_complete(scene: &Scene) {
    let (a, b) = scene.pair();
    let count = scene.many(&a).min(scene.many(&b)) / 2;
    for len in [8, 2000, scene.large()] {
        let count = if len > 2000 { count.min(8) } else { count };
        let sides = [(&a, &b), (&b, &a)].map(|(side, other)| {
            let (out, back, target) = (side.buffer(len), side.buffer(len), other.buffer(len));
            (side, out, back, target.expose())
        });
        for (side, out, back, region) in sides {
            side.write(out, region.whole()).times(count).post();
            side.read(back, region.whole()).times(count).post();
        }
        for (side, out, back, region) in sides {
            side.collect(side.sends, 2 * count);
            back.assert_holds(out);
            region.remove();
        }
    }
}
