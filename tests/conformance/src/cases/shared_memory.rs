//! What only shared memory can get wrong.

use std::fs;

use super::*;

cases! {
    SharedMemory: crashed_run_leaves_no_file_and_no_name_behind,
        death_is_seen_with_no_timer,
        attach_forbidden_at_any_moment_falls_back_to_segments,
        peer_that_scribbles_on_its_ring_is_lost_and_others_go_on,
        three_hundred_peers_fit_in_1024_descriptors_and_32_kib_each;
    Namespaces: containers_with_equal_pids_and_a_full_dev_shm_exchange_the_right_bytes;
}

/// Moves a large message, a large write and a large read, each way.
fn exchange_large(scene: &Scene, a: &Side, b: &Side) {
    let large = scene.large();
    for (from, to) in [(a, b), (b, a)] {
        let (out, back) = (from.buffer(large), from.buffer(large));
        let (room, target, peer) = (to.buffer(large), to.buffer(large), from.handle(to));
        let (receive, range) = (to.receive(room).post(), target.expose().whole());
        from.send(out).to(peer).run();
        from.write(out, range).to(peer).run();
        from.read(back, range).to(peer).run();
        receive.succeeds();
        for copy in [room, target, back] {
            copy.assert_holds(out);
        }
    }
}

fn crashed_run_leaves_no_file_and_no_name_behind(scene: &Scene) {
    let (a, b, name) = (scene.process(), scene.process(), scene.well_known());
    a.listen(name);
    scene.connect(&a, &b);
    exchange_large(scene, &a, &b);
    // Whatever it has open or shares has no name in any file system.
    let descriptors = fs::read_dir(a.process().proc_path("fd")).expect("they are listed");
    let opened = descriptors
        .flatten()
        .filter(|entry| !["1", "2"].map(Into::into).contains(&entry.file_name()));
    let opened = opened.flat_map(|entry| fs::read_link(entry.path()));
    let maps = fs::read_to_string(a.process().proc_path("maps")).expect("they are listed");
    let shared = maps.lines().filter(|line| line.contains(" rw-s "));
    let shared = shared.filter_map(|line| line.split_whitespace().nth(5)).map(Into::into);
    let files = opened.chain(shared).map(|path| path.display().to_string());
    let named = |path: &String| {
        path.starts_with("/dev/shm") || path.contains("selvedge-") && !path.starts_with("/memfd:")
    };
    assert!(!crate::process::link_memory(&maps).is_empty());
    assert_eq!(files.filter(named).collect::<Vec<_>>(), [""; 0]);
    [&a, &b].into_iter().for_each(Side::kill);

    let (heir, client) = (scene.process(), scene.process());
    heir.listen(name);
    client.add_address(name);
    client.send(client.buffer(8)).with(Flags::DELIVERED).run();
}

/// The kernel reports the death, so the news is there as soon as the process has gone: a few
/// polls find it, and no timeout has to pass.
fn death_is_seen_with_no_timer(scene: &Scene) {
    let (a, b) = scene.pair();
    let receive = a.receive(a.buffer(8)).only_from(a.peer.get()).post();
    a.pause();
    b.kill();
    for _ in 0..4 {
        std::thread::sleep(Duration::from_millis(5));
        a.poll();
    }
    let status = a.look::<Done>(Awaited::Op(receive.id)).map(|done| done.status);
    assert_eq!(status, Some(Err(Error::PeerLost(Loss::HungUp))));
}

fn attach_forbidden_at_any_moment_falls_back_to_segments(scene: &Scene) {
    let (a, b) = scene.pair_to_bind();
    assert_eq!(a.request(Request::ForbidAttach), 1, "the refusal is not explained");
    scene.connect(&a, &b);
    exchange_large(scene, &a, &b);

    let (out, room) = (a.buffer(scene.long()), b.unfilled(scene.long()));
    [&a, &b].into_iter().for_each(Side::pause);
    let (receive, send) = (b.receive(room).post(), a.send(out).post());
    run_until_begun(scene, [&a, &b], out, room);
    b.request(Request::ForbidAttach);
    [&a, &b].into_iter().for_each(Side::resume);
    for op in [receive, send] {
        op.succeeds();
    }
    room.assert_holds(out);
    exchange_large(scene, &a, &b);
}

fn peer_that_scribbles_on_its_ring_is_lost_and_others_go_on(scene: &Scene) {
    let (other, hub) = scene.pair();
    let guarded = hub.buffer(4096);
    for seed in 0..12 {
        let liar = scene.neighbour(&hub);
        let peer = hub.handle(&liar);
        if seed >= 4 {
            exchange_large(scene, &liar, &hub);
        }
        let receive = hub.receive(guarded.slice(2048, 8)).tag(7).only_from(peer).post();
        [&liar, &hub].into_iter().for_each(Side::pause);
        // A real message comes first, so that the hub is woken and looks at the ring.
        liar.send(liar.buffer(8)).with(Flags::SILENT).post();
        assert!(liar.get::<u64>(Command::Special(Request::Scribble as u8, seed)) > 0);
        hub.resume();
        hub.send(hub.buffer(1000)).to(peer).with(Flags::SILENT).times(64).post();
        other.greet(&hub);
        // The other seeds may pass for messages or for silence, which ends with the process.
        if seed == 0 {
            receive.fails(Error::PeerLost(Loss::Nonsense));
        } else {
            liar.kill();
            receive.loses_its_peer();
        }
        assert_eq!(hub.next_loss().0, peer);
        liar.kill();
        hub.tell(Command::RemovePeer(peer));
    }
    guarded.assert_untouched();
    exchange_large(scene, &other, &hub);
}

fn three_hundred_peers_fit_in_1024_descriptors_and_32_kib_each(scene: &Scene) {
    const PEERS: u64 = 300;
    let modest = Setup { descriptors: Some(1024), ..Setup::default() };
    let (hub, hosts) = (scene.start(modest), [(); 3].map(|()| scene.start(modest)));
    let (reply, room) = (hub.buffer(1000), hub.buffer(1000 * PEERS));
    hub.address();
    let before = hub.request(Request::Resident);
    // They all dial while the hub is away, so its backlog and the descriptors in flight pile up.
    hub.pause();
    let peers: Vec<Side> = hosts.iter().cycle().take(PEERS as usize).map(Side::sibling).collect();
    let outs = (0..).zip(&peers).map(|(nth, peer)| {
        let out = peer.buffer(1000);
        peer.add(&hub);
        peer.send(out).tag(nth).post();
        out
    });
    let outs: Vec<_> = outs.collect();
    hub.resume();
    for (nth, (peer, out)) in (0..).zip(peers.iter().zip(outs)) {
        let piece = room.slice(1000 * nth, 1000);
        let source = hub.receive(piece).tag(nth).run().peer;
        piece.assert_holds(out);
        hub.send(reply).to(source).run();
        peer.receive(out).run();
        out.assert_holds(reply);
    }
    assert_eq!(u64::from(hub.usage().connections), PEERS);
    let each = (hub.request(Request::Resident) - before) / PEERS;
    assert!(each <= 32 << 10, "{each} bytes are resident for each peer");
}

fn containers_with_equal_pids_and_a_full_dev_shm_exchange_the_right_bytes(scene: &Scene) {
    let contained = Setup { isolated: true, ..Setup::default() };
    let (a, b, outside) = (scene.start(contained), scene.start(contained), scene.process());
    for (one, other) in [(&a, &b), (&a, &outside), (&outside, &b)] {
        scene.connect(one, other);
        exchange_large(scene, one, other);
    }
}
