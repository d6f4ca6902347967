//! When a send completes.

use super::*;

cases! {
    Pair: reusable_send_needs_no_call_from_the_receiver,
        arrived_send_needs_no_receive,
        delivered_send_waits_for_the_peers_engine_and_not_for_a_receive,
        delivered_sends_complete_on_both_sides_before_either_receives,
        matched_send_waits_for_its_receive,
        buffer_may_be_overwritten_once_its_send_completes;
}

fn reusable_send_needs_no_call_from_the_receiver(scene: &Scene) {
    let (a, b) = scene.pair();
    a.settle();
    b.pause();
    let (out, room) = (a.buffer(64), b.buffer(64));
    a.send(out).run();
    b.receive(room).run();
    room.assert_holds(out);
}

fn arrived_send_needs_no_receive(scene: &Scene) {
    let (a, b) = scene.pair();
    let (out, room) = (a.buffer(64), b.buffer(64));
    a.pause();
    a.send(out).with(Flags::ARRIVED).run();
    b.receive(room).run();
    room.assert_holds(out);
}

fn delivered_send_waits_for_the_peers_engine_and_not_for_a_receive(scene: &Scene) {
    let (a, b) = scene.pair();
    b.pause();
    let send = a.send(a.buffer(64)).tag(1).with(Flags::DELIVERED).post();
    std::thread::sleep(Duration::from_millis(20));
    send.assert_pending();
    b.resume();
    send.succeeds();
    assert!(b.peek(1, false).is_some());
}

fn delivered_sends_complete_on_both_sides_before_either_receives(scene: &Scene) {
    let (a, b) = scene.pair();
    let outs = [&a, &b].map(|side| side.buffer(200));
    let sends =
        [(&a, 0), (&b, 1)].map(|(side, n)| side.send(outs[n]).with(Flags::DELIVERED).post());
    sends.into_iter().for_each(|send| _ = send.succeeds());
    for (side, out) in [(&b, outs[0]), (&a, outs[1])] {
        let room = side.buffer(200);
        side.receive(room).run();
        room.assert_holds(out);
    }
}

fn matched_send_waits_for_its_receive(scene: &Scene) {
    let (a, b) = scene.pair();
    for len in [0, 8, 3000, scene.large()] {
        let (out, room) = (a.buffer(len), b.buffer(len));
        let send = a.send(out).tag(1).with(Flags::MATCHED).post();
        await_unexpected(scene, &b, 1);
        a.settle();
        send.assert_pending();
        b.receive(room).tag(1).run();
        send.succeeds();
        room.assert_holds(out);
    }
}

fn buffer_may_be_overwritten_once_its_send_completes(scene: &Scene) {
    let (a, b) = scene.pair();
    for len in scene.sizes() {
        let (out, room) = (a.buffer(len), b.buffer(len));
        b.pause();
        let (receive, send) = (b.receive(room).post(), a.send(out).post());
        // The receiver gets no more progress than the send needs.
        scene.eventually("the send completes", || {
            let done = a.look::<Done>(Awaited::Op(send.id));
            done.inspect(|done| assert_eq!(done.status, Ok(()))).is_some() || {
                b.poll();
                false
            }
        });
        out.refill();
        receive.succeeds();
        room.assert_holds(out);
    }
}
