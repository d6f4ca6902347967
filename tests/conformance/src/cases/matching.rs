//! Which receive takes which message.

use selvedge_agent::Found;
use selvedge_core::{Peek, ReceiveQueueId};

use super::*;

cases! {
    Pair: tagged_and_untagged_messages_never_match_each_other,
        tags_are_compared_outside_the_ignore_mask,
        oldest_matching_receive_takes_the_message,
        receive_takes_the_oldest_matching_message,
        last_of_many_unexpected_messages_can_be_received_first,
        peek_describes_a_message_and_leaves_it,
        claimed_message_goes_only_to_its_claim,
        discarded_message_completes_its_send;
    Processes: directed_receive_takes_only_its_source,
        unknown_sender_matches_only_any_source_and_can_be_answered,
        endpoints_share_a_receive_queue;
    Heavy: last_of_a_million_unexpected_messages_can_be_received_first;
}

fn tagged_and_untagged_messages_never_match_each_other(scene: &Scene) {
    let (a, b) = scene.pair();
    let (out, room) = (a.buffer(8), b.buffer(8));
    let any_tag = b.receive(room).tag(0).ignoring(u64::MAX).post();
    a.send(out).data(1).run();
    a.settle();
    any_tag.assert_pending();
    a.send(out).tag(0).data(2).run();
    assert_eq!(any_tag.succeeds().data, 2);
    assert_eq!(b.receive(room).run().data, 1);

    let untagged = b.receive(room).post();
    a.send(out).tag(0).run();
    await_unexpected(scene, &b, 0);
    untagged.assert_pending();
}

fn tags_are_compared_outside_the_ignore_mask(scene: &Scene) {
    let (a, b) = scene.pair();
    let (out, room) = (a.buffer(8), b.buffer(8));
    let (tag, ignore) = (0x1234_5678_9abc_def0, 0x0ff0_0000_0000_ff00);
    for bit in [0, 7, 16, 31, 32, 63] {
        let receive = b.receive(room).tag(tag).ignoring(ignore).post();
        a.send(out).tag(tag ^ 1 << bit).post();
        a.send(out).tag(tag ^ ignore).post();
        assert_eq!(receive.succeeds().tag, tag ^ ignore);
        b.receive(room).tag(tag ^ 1 << bit).run();
        a.collect(a.sends, 2);
    }
}

fn oldest_matching_receive_takes_the_message(scene: &Scene) {
    let (a, b) = scene.pair();
    let (out, room, source) = (a.buffer(8), b.buffer(8), b.peer.get());
    let other = b.receive(room).tag(6).post();
    // More masks than a matcher is likely to index, with and without a source.
    let masks = [0, u64::MAX, 1, 0xff, 0, 1 << 40, 6, 0xf0, 3, 1 << 63, 0xffff, 0];
    let sources = [source, PeerId::ANY].into_iter().cycle();
    let receives = masks
        .into_iter()
        .zip(sources)
        .map(|(mask, source)| b.receive(room).tag(5).ignoring(mask).only_from(source).post());
    for (nth, receive) in receives.collect::<Vec<_>>().into_iter().enumerate() {
        a.send(out).tag(5).data(nth as u64).run();
        assert_eq!(receive.succeeds().data, nth as u64);
    }
    other.assert_pending();
}

fn receive_takes_the_oldest_matching_message(scene: &Scene) {
    let (a, b) = scene.pair();
    let (out, room) = (a.buffer(8), b.buffer(8));
    for (nth, tag) in [0x21, 0x11, 0x12, 0x11, 0x22].into_iter().enumerate() {
        a.send(out).tag(tag).data(nth as u64).post();
    }
    await_unexpected(scene, &b, 0x22);
    for (tag, ignore, nth) in [(0x11, 0, 1), (0x10, 0xf, 2), (2, 0xf0, 4), (0, !0, 0), (0, !0, 3)] {
        assert_eq!(b.receive(room).tag(tag).ignoring(ignore).run().data, nth);
    }
}

fn receive_in_reverse(scene: &Scene, a: &Side, b: &Side, count: u32) {
    let (out, room) = (a.buffer(8 * u64::from(count)), b.buffer(8 * u64::from(count)));
    let last = u64::from(count) - 1;
    a.send(out).tag(last).stepping_tag(-1).in_pieces(count).post();
    await_unexpected(scene, b, 0);
    b.receive(room).tag(0).stepping_tag(1).in_pieces(count).post();
    b.collect(b.receives, count);
    a.collect(a.sends, count);
    for nth in [0, last / 3, last] {
        room.slice(8 * nth, 8).assert_holds(out.slice(8 * (last - nth), 8));
    }
}

fn last_of_many_unexpected_messages_can_be_received_first(scene: &Scene) {
    let (a, b) = scene.pair();
    let count = scene.many(&a).min(scene.many(&b)).min(b.about().limits.unexpected);
    receive_in_reverse(scene, &a, &b, count.max(1));
}

fn last_of_a_million_unexpected_messages_can_be_received_first(scene: &Scene) {
    scene.allow_minutes();
    let (a, b) = scene.pair();
    receive_in_reverse(scene, &a, &b, scene.heavy(1 << 20));
}

fn peek_describes_a_message_and_leaves_it(scene: &Scene) {
    let (a, b) = scene.pair();
    assert_eq!(b.peek(3, false), None);
    for len in [0, 100, scene.large()] {
        let (out, room, source) = (a.buffer(len), b.buffer(len), b.peer.get());
        let send = a.send(out).tag(0x103).data(9).post();
        await_unexpected(scene, &b, 0x103);
        let peek = |peek| b.get::<Option<Found>>(Command::Peek(b.endpoint, peek));
        let found = Found { source, tag: 0x103, data: Some(9), len, claim: None };
        let untagged = Peek::new(source);
        let peeks = [untagged.ignore(0x100).tag(3), untagged.tag(3), untagged];
        assert_eq!(peeks.map(peek), [Some(found), None, None]);
        b.receive(room).tag(0x103).run();
        send.succeeds();
        room.assert_holds(out);
    }
}

fn claimed_message_goes_only_to_its_claim(scene: &Scene) {
    let (a, b) = scene.pair();
    for len in [8, 3000, scene.large()] {
        let (out, room) = (a.buffer(len), b.buffer(len));
        let send = a.send(out).tag(1).post();
        await_unexpected(scene, &b, 1);
        let claim = b.peek(1, true).and_then(|found| found.claim).expect("a claim");
        assert_eq!(b.peek(1, false), None);
        let rival = b.receive(b.buffer(8)).tag(1).post();
        let take = || b.draft(Verb::ReceiveClaimed(claim), &[room], &[]).with(Flags::TAGGED);
        assert_eq!(take().run().len, len);
        send.succeeds();
        room.assert_holds(out);
        assert_eq!(take().refusal(), Error::StaleHandle(Object::Claim));
        assert!(rival.cancel());
        rival.fails(Error::Cancelled);
    }
}

fn discarded_message_completes_its_send(scene: &Scene) {
    let (a, b) = scene.pair();
    for len in [8, 3000, scene.large()] {
        let send = a.send(a.buffer(len)).tag(1).with(Flags::MATCHED).post();
        await_unexpected(scene, &b, 1);
        let claim = b.peek(1, true).and_then(|found| found.claim).expect("a claim");
        b.tell(Command::Discard(claim));
        send.succeeds();
        assert_eq!(b.refusal(Command::Discard(claim)), Error::StaleHandle(Object::Claim));
    }
    a.greet(&b);
    b.assert_no_completions();
    assert_eq!((b.usage().slots, b.usage().chunks), (0, 0));
}

fn directed_receive_takes_only_its_source(scene: &Scene) {
    let (a, b) = scene.pair();
    let c = scene.neighbour(&b);
    let room = b.buffer(8);
    let from_a = b.receive(room).tag(1).only_from(b.handle(&a)).post();
    c.send(c.buffer(8)).tag(1).data(3).run();
    await_unexpected(scene, &b, 1);
    for data in [1, 2] {
        a.send(a.buffer(8)).tag(1).data(data).with(Flags::DELIVERED).run();
    }
    assert_eq!(from_a.succeeds().data, 1);
    assert_eq!(b.receive(room).tag(1).only_from(b.handle(&a)).run().data, 2);
    assert_eq!(b.receive(room).tag(1).run().peer, b.handle(&c));
}

fn unknown_sender_matches_only_any_source_and_can_be_answered(scene: &Scene) {
    let (known, server) = scene.pair();
    let stranger = scene.process();
    let directed = server.receive(server.buffer(8)).tag(1).only_from(server.handle(&known)).post();
    stranger.add(&server);
    stranger.send(stranger.buffer(8)).tag(1).run();
    await_unexpected(scene, &server, 1);
    directed.assert_pending();

    let source = server.receive(server.buffer(8)).tag(1).run().peer;
    let (reply, room) = (server.buffer(100), stranger.buffer(100));
    server.send(reply).to(source).run();
    stranger.receive(room).only_from(stranger.peer.get()).run();
    room.assert_holds(reply);
    assert_eq!(server.ask(Command::PeerAddress(source)), Ok(stranger.address()));
    assert_eq!(server.add(&stranger), source);
}

fn endpoints_share_a_receive_queue(scene: &Scene) {
    let (a, first) = scene.pair_to_bind();
    let second = first.sibling();
    let shared: ReceiveQueueId = first.get(Command::Open(Object::ReceiveQueue));
    let rooms = [&first, &second].map(|side| {
        side.bind(Binding::Receives(shared));
        first.buffer(scene.large())
    });
    let receives = rooms.map(|room| first.draft(Verb::ReceiveOn(shared), &[room], &[]).post());
    for (nth, side) in [&second, &first].into_iter().enumerate() {
        let out = a.buffer(scene.large());
        a.add(side);
        a.send(out).run();
        assert_eq!(side.next(side.receives).context, receives[nth].context);
        rooms[nth].assert_holds(out);
    }
    let close = Command::Close(Object::ReceiveQueue, shared.to_bits());
    assert_eq!(first.refusal(close), Error::Busy(Object::ReceiveQueue));
}
