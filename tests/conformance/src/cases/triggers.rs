//! Operations that wait for a counter.

use super::*;

cases! {
    Pair: sends_and_receives_wait_for_their_threshold,
        accesses_and_counter_operations_wait_for_their_threshold,
        triggers_start_by_threshold_and_then_by_posting,
        reached_threshold_starts_at_once,
        thresholds_hold_64_bits,
        buffer_is_read_when_the_operation_starts,
        only_deferred_work_counts_errors,
        deferred_transfer_raises_its_counter_silently,
        queued_work_is_cancelled_singly_by_counter_or_all_at_once,
        failed_trigger_reports_its_error,
        trigger_may_raise_its_own_counter,
        trigger_that_cannot_leave_yet_needs_no_further_increment,
        armed_side_answers_with_no_call_from_its_program;
    Processes: trigger_reserves_its_slot_when_it_is_queued,
        stalled_trigger_delays_no_other,
        trigger_starts_work_on_another_endpoint,
        chain_of_60_000_runs_on_a_64_kib_stack,
        long_chain_lets_other_work_through;
    Heavy: increments_do_not_scan_the_waiting_triggers;
}

fn sends_and_receives_wait_for_their_threshold(scene: &Scene) {
    let (a, b) = scene.pair();
    let (sending, receiving) = (a.counter(), b.counter());
    for (flags, len) in [(Flags::empty(), 8), (Flags::TAGGED, scene.large())] {
        let (out, room) = (a.buffer(len), b.buffer(len));
        a.change(sending, Change::Set(1));
        b.change(receiving, Change::Set(1));
        let send = a.send(out).with(flags).when(Trigger::at(sending, 2)).post();
        let receive = b.receive(room).with(flags).when(Trigger::at(receiving, 2)).post();
        a.settle();
        assert_eq!(b.usage().unexpected, 0);
        a.change(sending, Change::Add(1));
        scene.eventually("the message arrives", || b.usage().unexpected == 1);
        receive.assert_pending();
        b.change(receiving, Change::Add(1));
        receive.succeeds();
        send.succeeds();
        room.assert_holds(out);
    }
}

fn accesses_and_counter_operations_wait_for_their_threshold(scene: &Scene) {
    let (a, b) = scene.pair();
    let (gate, other, target) = (a.counter(), a.counter(), b.words(&[1]));
    let range = target.expose().whole();
    let (read, fetch, swap) = (a.words(&[0]), a.words(&[5, 0]), a.words(&[99, 35, 0]));
    // Each with the target's word and the other counter after it.
    let steps = [
        (a.write(a.words(&[10]), range), Kind::Write, 10, 0),
        (a.read(read, range), Kind::Read, 10, 0),
        (a.atomic(ADD, a.words(&[20]), range), Kind::Atomic, 30, 0),
        (a.atomic(FETCH_ADD, fetch, range), Kind::Fetch, 35, 0),
        (a.atomic(COMPARE_AND_SWAP, swap, range), Kind::Fetch, 99, 0),
        (a.set_to(other, 7), Kind::CounterSet, 99, 7),
        (a.add_to(other, 2), Kind::CounterAdd, 99, 9),
    ];
    let armed = (1..).zip(steps).map(|(threshold, (work, kind, word, count))| {
        (work.when(Trigger::at(gate, threshold)).post(), kind, word, count)
    });
    for (op, kind, word, count) in armed.collect::<Vec<_>>() {
        a.settle();
        op.assert_pending();
        a.change(gate, Change::Add(1));
        assert_eq!(op.succeeds().kind, kind);
        assert_eq!((target.load_words()[0], a.counts(other).0), (word, count));
    }
    assert_eq!([read, fetch.skip(8), swap.skip(16)].map(|old| old.load_words()[0]), [10, 30, 35]);
}

fn triggers_start_by_threshold_and_then_by_posting(scene: &Scene) {
    let (a, b) = scene.pair();
    let (counter, out, room) = (a.counter(), a.buffer(8), b.buffer(8));
    for (nth, threshold) in (0..).zip([5, 3, 9, 3, 1, 5, 3]) {
        let kind = if nth % 2 == 0 { Trigger::at } else { Trigger::deferred };
        a.send(out).data(nth).when(kind(counter, threshold)).post();
    }
    a.change(counter, Change::Add(8));
    assert_eq!([(); 6].map(|()| b.receive(room).run().data), [4, 1, 3, 6, 0, 5]);
    a.settle();
    assert_eq!(b.usage().unexpected, 0);
    a.change(counter, Change::Set(9));
    assert_eq!(b.receive(room).run().data, 2);
}

fn reached_threshold_starts_at_once(scene: &Scene) {
    let (a, _b) = scene.pair();
    let (gate, other) = (a.counter(), a.counter());
    a.pause();
    a.add_to(other, 1).when(Trigger::at(gate, 0)).post();
    a.change(gate, Change::Set(5));
    a.add_to(other, 1).when(Trigger::at(gate, 5)).post();
    a.add_to(other, 1).when(Trigger::deferred(gate, 4)).post();
    assert_eq!(a.counts(other), (3, 0));
}

fn thresholds_hold_64_bits(scene: &Scene) {
    let (a, _b) = scene.pair();
    let (gate, other) = (a.counter(), a.counter());
    for threshold in [(1 << 32) + 1, 1 << 63, u64::MAX] {
        let op = a.set_to(other, threshold).when(Trigger::at(gate, threshold)).post();
        a.change(gate, Change::Set(threshold - 1));
        a.poll();
        op.assert_pending();
        a.change(gate, Change::Add(1));
        op.succeeds();
        assert_eq!(a.counts(other).0, threshold);
    }
}

fn buffer_is_read_when_the_operation_starts(scene: &Scene) {
    let (a, b) = scene.pair();
    let (gate, out, room, target) = (a.counter(), a.buffer(8), b.buffer(8), b.words(&[0, 0]));
    let (region, trigger) = (target.expose(), Trigger::at(gate, 1));
    a.send(out).when(trigger).post();
    a.write(out, region.at(0, 8)).when(trigger).post();
    a.atomic(ADD, out, region.at(8, 8)).when(trigger).post();
    let out = out.refill();
    a.change(gate, Change::Add(1));
    b.receive(room).run();
    a.collect(a.sends, 3);
    for copy in [room, target.take(8), target.skip(8)] {
        copy.assert_holds(out);
    }
}

fn only_deferred_work_counts_errors(scene: &Scene) {
    let (a, _b) = scene.pair();
    let (gate, other) = (a.counter(), a.counter());
    // The plain one is first in line, and must not hold the deferred one back.
    let plain = a.add_to(other, 1).when(Trigger::at(gate, 2)).post();
    let deferred = a.add_to(other, 10).when(Trigger::deferred(gate, 3)).post();
    a.change(gate, Change::Add(1));
    a.change(gate, Change::AddErrors(1));
    assert_eq!(a.counts(other).0, 0);
    // Withdrawn work starts nothing, and work that fails does.
    a.receive(a.buffer(8)).raising(gate).post().cancel();
    deferred.assert_pending();
    a.receive(a.buffer(8)).raising(gate).within(1).post().fails(Error::TimedOut);
    deferred.succeeds();
    plain.assert_pending();
    a.change(gate, Change::Add(1));
    plain.succeeds();
    assert_eq!(a.counts(other).0, 11);
}

fn deferred_transfer_raises_its_counter_silently(scene: &Scene) {
    let (a, b) = scene.pair();
    let (gate, ended) = (a.counter(), a.counter());
    let (out, target) = (a.buffer(scene.large()), b.buffer(scene.large()));
    let write = a.write(out, target.expose().whole()).with(Flags::SILENT);
    write.when(Trigger::deferred(gate, 1)).raising(ended).post();
    a.change(gate, Change::Add(1));
    a.await_counts(ended, 1, 0);
    target.assert_holds(out);
    a.assert_no_completions();
}

fn queued_work_is_cancelled_singly_by_counter_or_all_at_once(scene: &Scene) {
    let (a, b) = scene.pair();
    let (first, second, out) = (a.counter(), a.counter(), a.buffer(8));
    let triggers = [Trigger::at, Trigger::at, Trigger::deferred];
    let [ones, twos] =
        [first, second].map(|gate| triggers.map(|kind| a.send(out).when(kind(gate, 1)).post()));
    assert!(ones[1].cancel());
    ones[1].fails(Error::Cancelled);
    ones[0].assert_pending();
    a.tell(Command::CancelTriggers(Some(first)));
    for op in [ones[0], ones[2]] {
        op.fails(Error::Cancelled);
    }
    for op in twos {
        op.assert_pending();
    }
    a.tell(Command::CancelTriggers(None));
    for op in twos {
        op.fails(Error::Cancelled);
    }
    for gate in [first, second] {
        a.change(gate, Change::Add(1));
    }
    a.settle();
    assert_eq!((b.usage().unexpected, a.usage().nodes), (0, 0));
}

fn failed_trigger_reports_its_error(scene: &Scene) {
    let (a, b) = scene.pair();
    let (gate, ended, out) = (a.counter(), a.counter(), a.buffer(8));
    let region = b.buffer(8).expose();
    let arm = |work: crate::side::Draft<'_>, threshold| {
        work.with(Flags::SILENT).when(Trigger::deferred(gate, threshold)).raising(ended).post().id
    };
    let (write, send) = (arm(a.write(out, region.whole()), 1), arm(a.send(out), 2));
    region.remove();
    a.change(gate, Change::Add(1));
    assert_eq!(a.wait::<Done>(Awaited::Op(write)).status, Err(Error::UnknownKey));
    a.tell(Command::RemovePeer(a.peer.get()));
    a.change(gate, Change::Add(1));
    assert!(a.wait::<Done>(Awaited::Op(send)).status.is_err());
    assert_eq!(a.counts(ended), (0, 2));
}

fn trigger_may_raise_its_own_counter(scene: &Scene) {
    let (a, b) = scene.pair();
    let (counter, out, room) = (a.counter(), a.buffer(24), b.buffer(24));
    a.send(out)
        .in_pieces(3)
        .when(Trigger::at(counter, 1))
        .stepping_threshold(1)
        .raising(counter)
        .post();
    a.add_to(counter, 10).when(Trigger::at(counter, 4)).post();
    a.change(counter, Change::Add(1));
    a.await_counts(counter, 14, 0);
    b.receive(room).in_pieces(3).post().succeeds();
    room.assert_holds(out);
}

fn trigger_that_cannot_leave_yet_needs_no_further_increment(scene: &Scene) {
    let (a, b) = scene.pair();
    let count = scene.many(&a).min(scene.many(&b)).min(a.about().limits.triggers);
    let (gate, total) = (a.counter(), 100 * u64::from(count));
    let (out, room) = (a.buffer(total), b.buffer(total));
    a.send(out).in_pieces(count).when(Trigger::at(gate, 1)).post();
    b.pause();
    a.change(gate, Change::Add(1));
    a.poll();
    b.resume();
    b.receive(room).in_pieces(count).post();
    b.collect(b.receives, count);
    room.assert_holds(out);
}

fn armed_side_answers_with_no_call_from_its_program(scene: &Scene) {
    let (a, b) = scene.pair();
    let (arrivals, sum) = (b.counter(), b.words(&[0]));
    let region = sum.expose();
    b.tell(Command::CountRegion(region.id, arrivals));
    b.send(sum).with(Flags::SILENT).when(Trigger::at(arrivals, 3)).post();
    let answer = a.words(&[0]);
    let receive = a.receive(answer).post();
    for term in [100, 20, 3] {
        a.atomic(ADD, a.words(&[term]), region.whole()).post();
    }
    receive.succeeds();
    assert_eq!(answer.load_words(), [123]);
}

fn trigger_reserves_its_slot_when_it_is_queued(scene: &Scene) {
    let (a, b) = (scene.start(limited(|limits| limits.sends = 8)), scene.process());
    scene.connect(&a, &b);
    let (gate, out) = (a.counter(), a.buffer(8));
    let queued = a.send(out).when(Trigger::at(gate, 1)).times(9).attempt();
    assert_eq!((queued.count, queued.last), (8, Err(Error::TryAgain(Limit::Sends))));
    assert_eq!(a.send(out).refusal(), Error::TryAgain(Limit::Sends));
    a.change(gate, Change::Add(1));
    a.collect(a.sends, 8);
}

fn stalled_trigger_delays_no_other(scene: &Scene) {
    let (a, slow) = scene.pair();
    let other = scene.neighbour(&a);
    let (gate, out, backlog) = (a.counter(), a.buffer(1000), scene.many(&a).max(1024));
    slow.pause();
    let stalled = a.send(out).times(backlog).when(Trigger::at(gate, 1)).post();
    a.send(out).to(a.handle(&other)).when(Trigger::at(gate, 2)).post();
    a.change(gate, Change::Add(2));
    other.receive(other.buffer(1000)).run();
    stalled.assert_pending();
}

fn trigger_starts_work_on_another_endpoint(scene: &Scene) {
    let (a, inlet) = scene.pair_to_bind();
    let (outlet, received) = (inlet.sibling(), inlet.counter());
    inlet.bind(Binding::Counter(received, Events::RECEIVE));
    let (out, relay, room) =
        (a.buffer(scene.large()), inlet.buffer(scene.large()), a.buffer(scene.large()));
    outlet.add(&a);
    inlet.receive(relay).post();
    outlet.send(relay).when(Trigger::at(received, 1)).post();
    a.add(&inlet);
    a.send(out).run();
    assert_eq!(a.receive(room).run().peer, a.handle(&outlet));
    room.assert_holds(out);
}

/// Each link adds one to the counter that the next waits for. They are queued last first.
fn arm_chain(side: &Side, links: u32) -> selvedge_core::CounterId {
    let counter = side.counter();
    let link = side.add_to(counter, 1).with(Flags::SILENT).times(links);
    link.when(Trigger::at(counter, links.into())).stepping_threshold(-1).post();
    counter
}

fn chain_of_60_000_runs_on_a_64_kib_stack(scene: &Scene) {
    let a = scene.start(Setup { stack: Some(64 << 10), ..Setup::default() });
    let counter = arm_chain(&a, 60_000);
    a.change(counter, Change::Add(1));
    a.await_counts(counter, 60_001, 0);
}

fn long_chain_lets_other_work_through(scene: &Scene) {
    let (a, b) = scene.pair();
    let (counter, room) = (arm_chain(&a, 60_000), a.buffer(8));
    a.pause();
    let receive = a.receive(room).post();
    b.send(b.buffer(8)).run();
    b.poll();
    std::thread::sleep(Duration::from_millis(20) * scene.configuration.slowness);
    a.change(counter, Change::Add(1));
    receive.succeeds();
    assert!(a.counts(counter).0 < 60_000, "the message waited for the whole chain");
    a.await_counts(counter, 60_001, 0);
}

/// With a scan this would take 2^36 steps, far beyond the suite's patience.
fn increments_do_not_scan_the_waiting_triggers(scene: &Scene) {
    let a = scene.process();
    let counter = a.counter();
    let waiting = a.add_to(counter, 1).times(1 << 16).when(Trigger::at(counter, 1 << 40));
    waiting.stepping_threshold(-1).post();
    let count = scene.heavy(1 << 20);
    a.add_to(counter, 1).with(Flags::SILENT).times(count).post();
    assert_eq!((a.counts(counter), a.usage().nodes), ((count.into(), 0), 1 << 16));
}
