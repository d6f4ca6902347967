//! What counters count. Waiting for one is in `waiting`.

use super::*;

cases! {
    Pair: both_counts_hold_64_bits,
        each_kind_of_work_raises_its_own_counter,
        failures_raise_the_error_count,
        silent_work_is_counted_and_uncounted_work_is_not,
        region_counts_the_accesses_that_change_it,
        counter_in_use_refuses_to_close;
}

fn both_counts_hold_64_bits(scene: &Scene) {
    let (a, b) = scene.pair_to_bind();
    let counter = a.counter();
    a.bind(Binding::Counter(counter, Events::SEND));
    scene.connect(&a, &b);
    assert_eq!(a.counts(counter), (0, 0));
    a.change(counter, Change::Set(u32::MAX.into()));
    a.change(counter, Change::SetErrors(1 << 40));
    a.send(a.buffer(8)).run();
    assert_eq!(a.counts(counter), (1 << 32, 1 << 40));
    a.change(counter, Change::Add(1 << 63));
    a.change(counter, Change::AddErrors(1 << 33));
    assert_eq!(a.counts(counter), (1 << 63 | 1 << 32, 1 << 40 | 1 << 33));
}

fn each_kind_of_work_raises_its_own_counter(scene: &Scene) {
    let (a, b) = scene.pair_to_bind();
    let bound = [
        (&a, Events::SEND),
        (&b, Events::RECEIVE),
        (&a, Events::READ),
        (&a, Events::WRITE),
        (&b, Events::REMOTE_READ),
        (&b, Events::REMOTE_WRITE),
    ];
    let counters = bound.map(|(side, events)| {
        let counter = side.counter();
        side.bind(Binding::Counter(counter, events));
        (side, counter)
    });
    scene.connect(&a, &b);
    let (ours, theirs) = (a.buffer(scene.large()), b.buffer(scene.large()));
    let region = theirs.expose();
    let mut expected = [0; 6];
    let mut expect = |raised: [usize; 2]| {
        raised.into_iter().for_each(|nth| expected[nth] += 1);
        assert_eq!(counters.map(|(side, counter)| side.counts(counter)), expected.map(|n| (n, 0)));
    };
    for len in [0, 8, scene.large()] {
        let receive = b.receive(theirs).post();
        a.send(ours.take(len)).run();
        receive.succeeds();
        expect([0, 1]);
        a.read(ours.take(len), region.at(0, len)).run();
        expect([2, 4]);
        a.write(ours.take(len), region.at(0, len)).run();
        expect([3, 5]);
    }
    a.atomic(FETCH_ADD, ours.take(16), region.at(0, 8)).run();
    expect([2, 4]);
    a.atomic(ADD, ours.take(8), region.at(0, 8)).run();
    expect([3, 5]);
}

fn failures_raise_the_error_count(scene: &Scene) {
    let (a, b) = scene.pair_to_bind();
    let [ours, theirs] = [&a, &b].map(|side| {
        let counter = side.counter();
        side.bind(Binding::Counter(counter, Events::all()));
        counter
    });
    scene.connect(&a, &b);
    let region = b.buffer(8).expose();
    a.write(a.buffer(8), region.at(1, 8)).post().fails(Error::AccessDenied);
    assert_eq!((a.counts(ours), b.counts(theirs)), ((0, 1), (0, 0)));
    let short = b.receive(b.buffer(4)).post();
    a.send(a.buffer(8)).run();
    short.fails(Error::Truncated);
    b.receive(b.buffer(4)).post().cancel();
    assert_eq!((a.counts(ours), b.counts(theirs)), ((1, 1), (0, 2)));
}

fn silent_work_is_counted_and_uncounted_work_is_not(scene: &Scene) {
    let (a, b) = scene.pair_to_bind();
    let (sent, received, own) = (a.counter(), b.counter(), a.counter());
    a.bind(Binding::Counter(sent, Events::SEND));
    b.bind(Binding::Counter(received, Events::RECEIVE));
    scene.connect(&a, &b);
    let (out, room) = (a.buffer(8), b.buffer(8));
    b.receive(room).with(Flags::SILENT).times(6).post();
    a.send(out).with(Flags::SILENT).times(3).post();
    a.send(out).with(Flags::SILENT | Flags::INJECT).post();
    a.send(out).with(Flags::SILENT).raising(own).post();
    a.send(out).with(Flags::UNCOUNTED).raising(own).run();
    b.await_counts(received, 6, 0);
    assert_eq!((a.counts(sent), a.counts(own)), ((5, 0), (2, 0)));
    [&a, &b].into_iter().for_each(Side::assert_no_completions);
}

fn region_counts_the_accesses_that_change_it(scene: &Scene) {
    let (a, b) = scene.pair();
    let (large, counter) = (scene.large(), b.counter());
    let (counted, other, ours) = (b.buffer(large).expose(), b.buffer(8).expose(), a.buffer(large));
    b.tell(Command::CountRegion(counted.id, counter));
    a.write(ours, counted.whole()).run();
    a.draft(Verb::Write, &[ours.take(16)], &[counted.at(0, 8), counted.at(32, 8)]).run();
    a.atomic(ADD, ours.take(8), counted.at(0, 8)).run();
    a.atomic(FETCH_ADD, ours.take(16), counted.at(0, 8)).run();
    assert_eq!(b.counts(counter), (4, 0));
    a.read(ours, counted.whole()).run();
    a.write(ours.take(8), other.whole()).run();
    a.write(ours, counted.at(1, large)).post().fails(Error::AccessDenied);
    assert_eq!(b.counts(counter), (4, 0));
}

fn counter_in_use_refuses_to_close(scene: &Scene) {
    let (a, b) = scene.pair_to_bind();
    let (bound, counter, gate) = (a.counter(), a.counter(), a.counter());
    a.bind(Binding::Counter(bound, Events::SEND));
    scene.connect(&a, &b);
    let close = |id: selvedge_core::CounterId| a.ask(Command::Close(Object::Counter, id.to_bits()));
    let busy = Err(Error::Busy(Object::Counter));
    assert_eq!(close(bound), busy);

    let region = a.buffer(8).expose();
    a.tell(Command::CountRegion(region.id, counter));
    assert_eq!(close(counter), busy);
    region.remove();
    for work in [
        a.send(a.buffer(8)).when(Trigger::at(counter, 9)),
        a.receive(a.buffer(8)).raising(counter),
        a.add_to(counter, 1).when(Trigger::at(gate, 9)),
    ] {
        let op = work.post();
        assert_eq!(close(counter), busy);
        assert!(op.cancel());
    }
    assert_eq!((close(counter), close(gate)), (Ok(()), Ok(())));
    assert_eq!(a.refusal(Command::Counts(counter)), Error::StaleHandle(Object::Counter));
}
