//! One buffer that takes several messages.

use super::*;

cases! {
    Pair: buffer_takes_messages_until_less_than_its_minimum_is_left,
        message_longer_than_what_is_left_is_cut_off,
        release_waits_for_a_large_message_that_is_still_landing,
        cancelled_buffer_is_released_once,
        silent_buffer_still_reports_its_release;
}

fn buffer_takes_messages_until_less_than_its_minimum_is_left(scene: &Scene) {
    let (a, b) = scene.pair();
    for unexpected in [false, true] {
        let (out, room) = (a.buffer(1001), b.buffer(1000));
        let post = || b.receive(room).tag(1).until_less_than(100).post();
        let early = (!unexpected).then(post);
        // The third leaves exactly the minimum, and the fourth one byte less.
        let pieces = out.cut(&[400, 400, 900, 901]);
        pieces.iter().for_each(|&piece| _ = a.send(piece).tag(1).post());
        a.settle();
        let receive = early.unwrap_or_else(post);
        for (offset, len) in [(0, 400), (400, 0), (400, 500), (900, 1)] {
            let done = b.next(b.receives);
            assert_eq!((done.kind, done.status), (Kind::Receive, Ok(())));
            assert_eq!((done.context, done.offset, done.len), (receive.context, offset, len));
        }
        assert_eq!(receive.succeeds().kind, Kind::Release);
        room.assert_holds(out.take(901));
        assert_eq!(b.receive(b.buffer(100)).tag(1).run().len, 100);
        a.collect(a.sends, 5);
        b.assert_no_completions();
    }
}

fn message_longer_than_what_is_left_is_cut_off(scene: &Scene) {
    let (a, b) = scene.pair();
    let (out, room) = (a.buffer(160), b.buffer(160));
    let receive = b.receive(room.take(100)).until_less_than(1).post();
    a.send(out).in_pieces(2).post();
    let [first, second, release] = [(); 3].map(|()| b.next(b.receives));
    assert_eq!((first.status, second.status), (Ok(()), Err(Error::Truncated)));
    assert_eq!((second.offset, second.len, second.cut_off), (80, 20, 60));
    assert_eq!((release.kind, release.context), (Kind::Release, receive.context));
    room.assert_holds(out.take(100));
}

fn release_waits_for_a_large_message_that_is_still_landing(scene: &Scene) {
    let (a, b) = scene.pair();
    let large = scene.large();
    let (out, room) = (a.buffer(large + 8), b.buffer(large + 8));
    // A list cannot be copied directly, so the payload waits for its paused sender.
    a.draft(Verb::Send, &out.take(large).cut(&[5]), &[]).tag(1).post();
    a.send(out.skip(large)).tag(2).post();
    await_unexpected(scene, &b, 2);
    a.pause();
    let receive = b.receive(room).tag(0).ignoring(3).until_less_than(1).post();
    assert_eq!(b.next(b.receives).tag, 2);
    b.poll();
    b.assert_no_completions();
    a.resume();
    assert_eq!(b.next(b.receives).len, large);
    assert_eq!(receive.succeeds().kind, Kind::Release);
    room.assert_holds(out);
    b.settle();
    b.assert_no_completions();
}

fn cancelled_buffer_is_released_once(scene: &Scene) {
    let (a, b) = scene.pair();
    let (out, room) = (a.buffer(10), b.buffer(100));
    let receive = b.receive(room).until_less_than(1).post();
    a.send(out).run();
    assert_eq!(b.next(b.receives).kind, Kind::Receive);
    assert!(receive.cancel());
    assert_eq!(receive.fails(Error::Cancelled).kind, Kind::Release);
    a.send(out).with(Flags::DELIVERED).run();
    b.assert_no_completions();
    room.assert_holds(out);
}

fn silent_buffer_still_reports_its_release(scene: &Scene) {
    let (a, b) = scene.pair();
    let (out, room) = (a.buffer(96), b.buffer(96));
    b.receive(room).until_less_than(1).with(Flags::SILENT).post();
    a.send(out).in_pieces(3).post();
    let done = b.next(b.receives);
    assert_eq!((done.kind, done.status), (Kind::Release, Ok(())));
    room.assert_holds(out);
    b.assert_no_completions();
}
