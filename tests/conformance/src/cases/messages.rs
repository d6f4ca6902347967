//! Sending and receiving: every size, every shape of buffer.

use super::*;
use crate::process::{FOLD_BYTES, WINDOW_BYTES};

cases! {
    Pair: every_size_lands_whole_in_a_posted_receive,
        every_size_lands_whole_after_waiting_unexpected,
        completions_report_context_length_tag_data_and_source,
        lists_are_gathered_and_scattered_at_different_boundaries,
        short_receive_reports_the_bytes_cut_off,
        small_and_large_messages_match_in_the_order_sent,
        inject_lets_go_of_its_buffer_at_once,
        silent_work_reports_only_its_errors,
        unread_completions_pile_up_and_none_is_lost,
        streams_both_ways_at_once_keep_every_byte;
    Processes: endpoint_sends_to_itself, endpoints_of_one_domain_talk_to_each_other;
    Heavy: message_of_five_gibibytes_arrives_whole;
}

fn every_size_lands_whole_in_a_posted_receive(scene: &Scene) {
    let (a, b) = scene.pair();
    for len in scene.sizes() {
        let (out, room) = (a.buffer(len + 1).skip(1), b.buffer(len + 67));
        let receive = b.receive(room.skip(3)).post();
        assert_eq!(a.send(out).run().len, len);
        assert_eq!(receive.succeeds().len, len);
        room.take(3).assert_untouched();
        room.skip(3).assert_holds(out);
    }
}

fn every_size_lands_whole_after_waiting_unexpected(scene: &Scene) {
    let (a, b) = scene.pair();
    for len in scene.sizes() {
        let (out, room) = (a.buffer(len), b.buffer(len + 64));
        let send = a.send(out).tag(len).post();
        await_unexpected(scene, &b, len);
        assert_eq!(b.receive(room).tag(len).run().len, len);
        send.succeeds();
        room.assert_holds(out);
    }
}

fn completions_report_context_length_tag_data_and_source(scene: &Scene) {
    let (a, b) = scene.pair();
    let (tag, data) = (0xfedc_ba98_7654_3210, 0x8899_aabb_ccdd_eeff);
    for len in [0, 8, 3000, scene.large()] {
        let (out, room) = (a.buffer(len), b.buffer(len + 8));
        let receive = b.receive(room).tag(0).ignoring(u64::MAX).post();
        let sent = a.send(out).tag(tag).data(data).run();
        assert_eq!((sent.kind, sent.len, sent.peer), (Kind::Send, len, a.peer.get()));
        let done = receive.succeeds();
        assert_eq!((done.kind, done.flags), (Kind::Receive, Flags::TAGGED | Flags::DATA));
        assert_eq!((done.len, done.tag, done.data, done.peer), (len, tag, data, b.peer.get()));

        let receive = b.receive(room).post();
        a.send(out).run();
        let done = receive.succeeds();
        assert_eq!((done.flags, done.tag, done.data), (Flags::empty(), 0, 0));
    }
}

fn lists_are_gathered_and_scattered_at_different_boundaries(scene: &Scene) {
    let (a, b) = scene.pair();
    for len in [16, 100, 5000, scene.large()] {
        for unexpected in [false, true] {
            let (out, room) = (a.buffer(len), b.buffer(len + 64));
            let pieces = out.cut(&[0, 1, 3, 3, 7, len / 2, len - 1]);
            // The same memory in another order, so that a plain copy would not pass.
            let (front, back) = (room.skip(len / 3 + 64), room.take(len / 3 + 32));
            let receive = b.draft(Verb::Receive, &[front, room.take(0), back], &[]).tag(1);
            let send = a.draft(Verb::Send, &pieces, &[]).tag(1);
            let (send, receive) = if unexpected {
                let send = send.post();
                await_unexpected(scene, &b, 1);
                (send, receive.post())
            } else {
                let receive = receive.post();
                (send.post(), receive)
            };
            assert_eq!((send.succeeds().len, receive.succeeds().len), (len, len));
            front.assert_holds(out.take(front.len()));
            room.take(len / 3 + 64).assert_holds(out.skip(front.len()));
            [&a, &b].into_iter().for_each(Side::recycle);
        }
    }
}

fn short_receive_reports_the_bytes_cut_off(scene: &Scene) {
    let (a, b) = scene.pair();
    for len in scene.sizes().into_iter().filter(|&len| len > 0) {
        let out = a.buffer(len);
        for (fits, unexpected) in [(len - 1, false), (len / 2, true), (0, false), (0, true)] {
            let room = b.buffer(len);
            let early = (!unexpected).then(|| b.receive(room.take(fits)).tag(1).post());
            let send = a.send(out).tag(1).post();
            let receive = early.unwrap_or_else(|| {
                await_unexpected(scene, &b, 1);
                b.receive(room.take(fits)).tag(1).post()
            });
            let done = receive.fails(Error::Truncated);
            assert_eq!((done.len, done.cut_off, done.tag), (fits, len - fits, 1));
            send.succeeds();
            room.assert_holds(out.take(fits));
            b.recycle();
        }
    }
    a.greet(&b);
    b.greet(&a);
}

fn small_and_large_messages_match_in_the_order_sent(scene: &Scene) {
    let (a, b) = scene.pair();
    let large = scene.large();
    for unexpected in [false, true] {
        let outs = [large, 8, 5000, 0, large, 40].map(|len| a.buffer(len));
        let rooms = outs.map(|out| b.buffer(out.len()));
        let post_receives = || rooms.map(|room| b.receive(room).post());
        let early = (!unexpected).then(post_receives);
        let sends = outs.map(|out| a.send(out).post());
        a.settle();
        for (nth, receive) in early.unwrap_or_else(post_receives).into_iter().enumerate() {
            assert_eq!(receive.succeeds().len, outs[nth].len());
            sends[nth].succeeds();
            rooms[nth].assert_holds(outs[nth]);
        }
    }
}

fn inject_lets_go_of_its_buffer_at_once(scene: &Scene) {
    let (a, b) = scene.pair();
    let (longest, many) =
        (a.about().limits.inject_bytes.into(), scene.many(&a).min(scene.many(&b)));
    // The second time it has to wait behind a backlog.
    for backlog in [1, many] {
        let (out, room) = (a.buffer(longest), b.buffer(longest));
        b.pause();
        a.send(a.buffer(8)).times(backlog).post();
        let send = a.send(out).tag(1).with(Flags::INJECT).post();
        out.refill();
        b.resume();
        b.receive(b.buffer(8)).times(backlog).post();
        b.receive(room).tag(1).run();
        send.succeeds();
        room.assert_holds(out);
        a.collect(a.sends, backlog);
        b.collect(b.receives, backlog);
    }
    let too_long = a.send(a.buffer(longest + 1)).with(Flags::INJECT);
    assert_eq!(too_long.refusal(), Error::Exceeds(Limit::InjectBytes));
}

fn silent_work_reports_only_its_errors(scene: &Scene) {
    let (a, b) = scene.pair();
    for len in [8, scene.large()] {
        let (out, room) = (a.buffer(len), b.buffer(len));
        b.receive(room).with(Flags::SILENT).post();
        let short = b.receive(b.buffer(4)).with(Flags::SILENT).post();
        a.send(out).with(Flags::SILENT).times(2).post();
        short.fails(Error::Truncated);
        scene.eventually("all has ended", || a.usage().sends + b.usage().receives == 0);
        room.assert_holds(out);
    }
    let nowhere = Range { key: Key(1), address: 0, len: 8 };
    a.write(a.buffer(8), nowhere).with(Flags::SILENT).post().fails(Error::UnknownKey);
    a.assert_no_completions();
    b.assert_no_completions();
}

fn unread_completions_pile_up_and_none_is_lost(scene: &Scene) {
    let (a, b) = scene.pair();
    let most = a.about().limits.sends.min(b.about().limits.receives);
    let count = most.min(scene.large() as u32 / 32);
    let (out, room) = (a.buffer(8 * u64::from(count)), b.buffer(8 * u64::from(count)));
    let last = b.receive(room).in_pieces(count).post();
    a.send(out).in_pieces(count).post();
    last.succeeds();
    assert_eq!(b.collect(b.receives, count - 1).descents, 0);
    assert_eq!(a.collect(a.sends, count).descents, 0);
    room.assert_holds(out);
}

/// Many laps of every ring and segment buffer, with the two sides running at once: bytes that
/// were announced before they were written would show here.
fn streams_both_ways_at_once_keep_every_byte(scene: &Scene) {
    let (a, b) = scene.pair();
    let many = scene.many(&a).min(scene.many(&b));
    for len in [24, 41, 1000, 9001, 70_001, scene.large() / 2 + 1] {
        let count = many.min((3 * scene.large() / len) as u32).max(1);
        let total = len * u64::from(count);
        let [out_a, room_a, out_b, room_b] = [&a, &a, &b, &b].map(|side| side.buffer(total));
        a.receive(room_a).in_pieces(count).post();
        a.send(out_a).in_pieces(count).post();
        b.send(out_b).in_pieces(count).post();
        b.receive(room_b).in_pieces(count).post();
        for side in [&a, &b] {
            side.collect(side.receives, count);
            side.collect(side.sends, count);
        }
        room_a.assert_holds(out_b);
        room_b.assert_holds(out_a);
        [&a, &b].into_iter().for_each(Side::recycle);
    }
}

fn exchange_every_size(scene: &Scene, from: &Side, to: &Side) {
    let source = to.add(from);
    from.add(to);
    for len in scene.sizes() {
        let (out, room) = (from.buffer(len), to.buffer(len + 8));
        let send = from.send(out).post();
        assert_eq!(to.receive(room).only_from(source).run().peer, source);
        send.succeeds();
        room.assert_holds(out);
    }
}

fn endpoint_sends_to_itself(scene: &Scene) {
    let a = scene.process();
    exchange_every_size(scene, &a, &a);
}

fn endpoints_of_one_domain_talk_to_each_other(scene: &Scene) {
    let a = scene.process();
    exchange_every_size(scene, &a, &a.sibling());
}

/// Most of both buffers is the same pages again and again. The bytes around each gibibyte are
/// their own, so an offset or a length that was cut to 31 or 32 bits lands where it is seen.
fn message_of_five_gibibytes_arrives_whole(scene: &Scene) {
    scene.allow_minutes();
    let fold = u64::from(scene.heavy(FOLD_BYTES as u32));
    let (len, folded) = (5 * fold, fold == FOLD_BYTES);
    let setup = Setup { memory: Some(len + WINDOW_BYTES), folded, ..Setup::default() };
    let (a, b) = (scene.start(setup), scene.start(setup));
    scene.connect(&a, &b);
    [&a, &b].into_iter().for_each(Side::recycle);
    let (out, room) = (a.unfilled(len), b.unfilled(len + 64));
    let edges = (0..5).flat_map(|nth| [nth * fold, (nth + 1) * fold - WINDOW_BYTES]);
    let windows: Vec<u64> = edges.chain([WINDOW_BYTES]).collect();
    for &at in &windows {
        out.slice(at, WINDOW_BYTES).fill();
    }
    let guard = room.skip(len).fill();
    let receive = b.receive(room).post();
    assert_eq!(a.send(out).run().len, len);
    assert_eq!(receive.succeeds().len, len);
    for at in windows {
        room.slice(at, WINDOW_BYTES).assert_holds(out.slice(at, WINDOW_BYTES));
    }
    guard.assert_untouched();
}
