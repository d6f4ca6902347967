//! Cancelling and deadlines of messages, which act only before the match.

use super::*;

cases! {
    Pair: cancelled_receive_keeps_its_context_and_flags,
        cancelling_by_context_stops_only_that_operation,
        unmatched_send_is_withdrawn_from_the_receiver,
        withdrawal_loses_to_a_receive_that_came_first,
        send_that_has_not_left_is_cancelled_without_the_receiver,
        matched_receive_outlives_cancel_and_deadline,
        receive_times_out_and_takes_nothing_afterwards,
        unmatched_send_times_out,
        deadline_that_is_met_has_no_effect;
}

fn cancelled_receive_keeps_its_context_and_flags(scene: &Scene) {
    let (a, b) = scene.pair();
    let room = b.buffer(8);
    for flags in [Flags::TAGGED, Flags::empty(), Flags::TAGGED | Flags::SILENT] {
        let receive = b.receive(room).with(flags).post();
        assert!(receive.cancel());
        assert!(!receive.cancel());
        let done = receive.fails(Error::Cancelled);
        assert_eq!((done.kind, done.flags, done.len), (Kind::Receive, flags, 0));
    }
    a.send(a.buffer(8)).with(Flags::DELIVERED).run();
    room.assert_untouched();
    b.assert_no_completions();
}

fn cancelling_by_context_stops_only_that_operation(scene: &Scene) {
    let (a, b) = scene.pair();
    let receives = [(); 3].map(|()| b.receive(b.buffer(8)).post());
    let cancel = || b.get::<bool>(Command::CancelContext(b.endpoint, receives[1].context));
    assert_eq!((cancel(), cancel()), (true, false));
    receives[1].fails(Error::Cancelled);
    a.send(a.buffer(8)).times(2).post();
    receives[0].succeeds();
    receives[2].succeeds();
}

fn unmatched_send_is_withdrawn_from_the_receiver(scene: &Scene) {
    let (a, b) = scene.pair();
    for len in [8, 3000, scene.large()] {
        let send = a.send(a.buffer(len)).tag(1).with(Flags::MATCHED).post();
        await_unexpected(scene, &b, 1);
        assert!(send.cancel());
        assert_eq!(send.fails(Error::Cancelled).flags, Flags::TAGGED | Flags::MATCHED);
        assert_eq!(b.peek(1, false), None);
    }
    a.greet(&b);
}

fn withdrawal_loses_to_a_receive_that_came_first(scene: &Scene) {
    let (a, b) = scene.pair();
    for len in [8, scene.large()] {
        let (out, room) = (a.buffer(len), b.buffer(len));
        let send = a.send(out).tag(1).with(Flags::MATCHED).post();
        await_unexpected(scene, &b, 1);
        b.pause();
        send.cancel();
        a.poll();
        send.assert_pending();
        b.receive(room).tag(1).run();
        b.resume();
        send.succeeds();
        room.assert_holds(out);
    }
}

fn send_that_has_not_left_is_cancelled_without_the_receiver(scene: &Scene) {
    let (a, b) = scene.pair();
    let out = a.buffer(8);
    let first = a.send(out).tag(1).with(Flags::MATCHED).post();
    await_unexpected(scene, &b, 1);
    b.pause();
    let [cancelled, timed] =
        [a.send(out), a.send(out).within(10)].map(|send| send.tag(2).with(Flags::FENCE).post());
    assert!(cancelled.cancel());
    cancelled.fails(Error::Cancelled);
    timed.fails(Error::TimedOut);
    b.resume();
    b.receive(b.buffer(8)).tag(1).run();
    first.succeeds();
    a.greet(&b);
    assert_eq!(b.peek(2, false), None);
}

fn matched_receive_outlives_cancel_and_deadline(scene: &Scene) {
    let (a, b) = scene.pair();
    let (out, room) = (a.buffer(scene.large()), b.buffer(scene.large()));
    // A list cannot be copied directly, so the payload waits for its paused sender.
    let send = a.draft(Verb::Send, &out.cut(&[5]), &[]).tag(1).post();
    await_unexpected(scene, &b, 1);
    a.pause();
    let receive = b.receive(room).tag(1).within(1).post();
    assert!(!receive.cancel());
    b.receive(b.buffer(0)).within(5).post().fails(Error::TimedOut);
    receive.assert_pending();
    a.resume();
    receive.succeeds();
    send.succeeds();
    room.assert_holds(out);
}

fn receive_times_out_and_takes_nothing_afterwards(scene: &Scene) {
    let (a, b) = scene.pair();
    let (room, start) = (b.buffer(8), std::time::Instant::now());
    let patient = b.receive(room).tag(2).within(3_600_000).post();
    let done = b.receive(room).tag(1).within(50).post().fails(Error::TimedOut);
    assert!(start.elapsed() >= Duration::from_millis(45), "the deadline came early");
    assert_eq!(done.flags, Flags::TAGGED);
    a.send(a.buffer(8)).tag(1).run();
    await_unexpected(scene, &b, 1);
    patient.assert_pending();
    room.assert_untouched();
}

fn unmatched_send_times_out(scene: &Scene) {
    let (a, b) = scene.pair();
    for len in [8, scene.large()] {
        let send = a.send(a.buffer(len)).tag(1).with(Flags::MATCHED).within(20);
        send.post().fails(Error::TimedOut);
        a.greet(&b);
        assert_eq!(b.peek(1, false), None);
    }
}

fn deadline_that_is_met_has_no_effect(scene: &Scene) {
    let (a, b) = scene.pair();
    let room = b.buffer(8);
    a.send(a.buffer(8)).with(Flags::DELIVERED).run();
    b.receive(room).within(5).run();
    // This one has the slot of the last, and must not inherit its deadline.
    let next = b.receive(room).post();
    b.receive(room).tag(1).within(10).post().fails(Error::TimedOut);
    next.assert_pending();
    assert_eq!(b.usage().nodes, 0);
}
