//! Floods, full pools and peers that are slow.

use super::*;

cases! {
    Pair: flood_waits_for_a_receiver_that_posts_nothing,
        peer_that_makes_no_calls_loses_nothing,
        accesses_are_served_while_messages_wait_for_credit;
    Processes: flood_takes_bounded_memory_and_stalls_no_other_peer,
        many_flooders_all_get_through_a_small_pool,
        peer_that_makes_no_calls_before_the_handshake_loses_nothing,
        suspended_job_goes_on_afterwards,
        stopped_peer_delays_only_its_own_transfers;
}

fn small_pools() -> Setup {
    limited(|limits| (limits.unexpected, limits.unexpected_bytes) = (256, 256 << 10))
}

fn flood_waits_for_a_receiver_that_posts_nothing(scene: &Scene) {
    let (a, b) = scene.pair();
    let count = scene.many(&a).min(scene.many(&b));
    for len in [8, (scene.large() / u64::from(count)).min(4000)] {
        let total = len * u64::from(count);
        let (out, room) = (a.buffer(total), b.buffer(total));
        a.send(out).in_pieces(count).post();
        a.settle();
        b.receive(room).in_pieces(count).post();
        b.collect(b.receives, count);
        a.collect(a.sends, count);
        room.assert_holds(out);
    }
}

fn peer_that_makes_no_calls_loses_nothing(scene: &Scene) {
    let (a, b) = scene.pair();
    let (count, large) = (scene.many(&a).min(scene.many(&b)), scene.large());
    let (out, room) = (a.buffer(32 * u64::from(count)), b.buffer(32 * u64::from(count)));
    let (long_out, target) = (a.buffer(large), b.buffer(large));
    let region = target.expose();
    b.pause();
    a.send(out).in_pieces(count).post();
    let write = a.write(long_out, region.whole()).post();
    std::thread::sleep(Duration::from_millis(300));
    write.assert_pending();
    b.resume();
    b.receive(room).in_pieces(count).post();
    b.collect(b.receives, count);
    write.succeeds();
    room.assert_holds(out);
    target.assert_holds(long_out);
}

fn accesses_are_served_while_messages_wait_for_credit(scene: &Scene) {
    let (a, b) = scene.pair_of(Setup::default(), small_pools());
    scene.connect(&a, &b);
    let (out, target) = (a.buffer(64), b.buffer(64));
    a.send(out).times(scene.many(&a).max(a.about().limits.sends.min(1024) / 2)).post();
    a.write(out, target.expose().whole()).run();
    target.assert_holds(out);
}

fn flood_takes_bounded_memory_and_stalls_no_other_peer(scene: &Scene) {
    let (flooder, hub) = (scene.process(), scene.start(small_pools()));
    scene.connect(&flooder, &hub);
    let quiet = scene.neighbour(&hub);
    let (len, count) = (4000, 2 * scene.many(&hub).max(256));
    let (out, before) = (flooder.buffer(len * u64::from(count)), hub.request(Request::Resident));
    flooder.send(out).in_pieces(count).post();
    scene.eventually("the pool fills", || hub.usage().unexpected >= 256);
    flooder.settle();
    let usage = hub.usage();
    assert!(usage.unexpected <= 256 + 16 && usage.chunks <= 1024 + 16, "{usage:?}");
    let growth = hub.request(Request::Resident).saturating_sub(before);
    assert!(growth < 3 << 20, "the flood took {growth} bytes");

    // A peer that was there, and one that comes now: unexpected and large messages, both ways.
    for other in [quiet, scene.neighbour(&hub)] {
        for len in [8, scene.large()] {
            let (out, room) = (other.buffer(len), hub.buffer(len));
            let send = other.send(out).tag(1).post();
            await_unexpected(scene, &hub, 1);
            hub.receive(room).tag(1).run();
            send.succeeds();
            room.assert_holds(out);
        }
        hub.greet(&other);
    }
    let room = hub.buffer(out.len());
    hub.receive(room).in_pieces(count).post();
    hub.collect(hub.receives, count);
    flooder.collect(flooder.sends, count);
    room.assert_holds(out);
}

fn many_flooders_all_get_through_a_small_pool(scene: &Scene) {
    let hub = scene.start(small_pools());
    let flooders = [(); 4].map(|()| scene.neighbour(&hub));
    let count = scene.many(&hub);
    let outs = flooders.each_ref().map(|side| {
        let out = side.buffer(600 * u64::from(count));
        side.send(out).in_pieces(count).post();
        out
    });
    // The last to start has the least of the pool, and is served first.
    for (side, out) in flooders.iter().zip(outs).rev() {
        let room = hub.buffer(out.len());
        hub.receive(room).only_from(hub.handle(side)).in_pieces(count).post();
        hub.collect(hub.receives, count);
        side.collect(side.sends, count);
        room.assert_holds(out);
    }
}

fn peer_that_makes_no_calls_before_the_handshake_loses_nothing(scene: &Scene) {
    let brief = Setup { connect_millis: Some(100), ..Setup::default() };
    let (a, b) = (scene.start(brief), scene.start(brief));
    a.add(&b);
    let (out, room) = (a.buffer(6400), b.buffer(6400));
    [&a, &b].into_iter().for_each(Side::pause);
    a.send(out).in_pieces(100).post();
    // Each side in turn takes one step of the handshake, and then nothing for a while.
    for side in [&a, &b, &a, &b] {
        side.poll();
        std::thread::sleep(Duration::from_millis(120));
    }
    [&a, &b].into_iter().for_each(Side::resume);
    b.receive(room).in_pieces(100).post();
    b.collect(b.receives, 100);
    a.collect(a.sends, 100);
    room.assert_holds(out);
}

fn suspended_job_goes_on_afterwards(scene: &Scene) {
    let (a, b) = scene.pair();
    let (out, room) = (a.buffer(scene.long()), b.unfilled(scene.long()));
    [&a, &b].into_iter().for_each(Side::pause);
    let (receive, send) = (b.receive(room).post(), a.send(out).post());
    run_until_begun(scene, [&a, &b], out, room);
    for side in [&a, &b] {
        side.resume();
        side.process().stop();
    }
    std::thread::sleep(Duration::from_millis(300));
    for side in [&b, &a] {
        side.process().go_on();
    }
    receive.succeeds();
    send.succeeds();
    room.assert_holds(out);
}

fn stopped_peer_delays_only_its_own_transfers(scene: &Scene) {
    let (slow, hub) = scene.pair();
    let other = scene.neighbour(&hub);
    let (out, room) = (slow.buffer(scene.long()), hub.unfilled(scene.long()));
    [&slow, &hub].into_iter().for_each(Side::pause);
    let (receive, send) = (hub.receive(room).tag(1).post(), slow.send(out).tag(1).post());
    run_until_begun(scene, [&slow, &hub], out, room);
    slow.resume();
    slow.process().stop();
    hub.resume();
    let backlog = scene.many(&hub);
    hub.send(hub.buffer(1000)).times(backlog).post();

    let large = scene.large();
    for (from, to) in [(&other, &hub), (&hub, &other)] {
        let (out, room) = (from.buffer(large), to.buffer(large));
        let receive = to.receive(room).post();
        from.send(out).to(from.handle(to)).run();
        receive.succeeds();
        room.assert_holds(out);
    }
    slow.process().go_on();
    receive.succeeds();
    send.succeeds();
    room.assert_holds(out);
    slow.receive(slow.buffer(1000)).times(backlog).post();
    hub.collect(hub.sends, backlog);
}
