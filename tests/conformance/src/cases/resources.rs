//! What a process pays: allocations, memory, descriptors, wake-ups and signals.

use super::*;

cases! {
    Processes: data_path_allocates_nothing,
        idle_endpoint_stays_within_its_memory_and_address_space,
        default_limits_shrink_to_fit_the_address_space,
        sleeper_wakes_for_a_message_and_for_nothing_else,
        dialling_without_descriptors_fails_clearly_and_recovers,
        being_dialled_without_descriptors_neither_spins_nor_loses,
        library_leaves_signals_alone,
        forked_child_that_exits_disturbs_nothing,
        forked_child_does_not_keep_its_dead_parent_alive;
}

fn data_path_allocates_nothing(scene: &Scene) {
    let (a, b) = scene.pair();
    let (ours, theirs, gate) = (a.buffer(scene.large()), b.buffer(scene.large()), a.counter());
    let region = theirs.expose();
    let allocations = || [&a, &b].map(|side| side.request(Request::Allocations));
    let exercise = |count: u32| {
        for len in scene.sizes() {
            let (out, range) = (ours.take(len), region.at(0, len));
            let count = if len > 10_000 { count.min(4) } else { count };
            a.send(out).tag(1).stepping_tag(1).times(count).post();
            b.receive(theirs).tag(1).stepping_tag(1).times(2 * count).within(3_600_000).post();
            let rest = a.draft(Verb::Send, &out.cut(&[len / 2]), &[]).tag(u64::from(count) + 1);
            rest.stepping_tag(1).times(count).when(Trigger::at(gate, 0)).post();
            b.collect(b.receives, 2 * count);
            a.write(out, range).times(count).post();
            a.read(out, range).times(count).post();
            a.atomic(FETCH_ADD, ours.take(16), region.at(0, 8)).times(count).post();
            a.collect(a.sends, 5 * count);
        }
    };
    // The first use of a link may set up its segment buffers.
    exercise(1);
    let before = allocations();
    assert!(before[0] > 0, "the allocator does not count");
    exercise(scene.many(&a).min(200));
    assert_eq!(allocations(), before);
}

fn idle_endpoint_stays_within_its_memory_and_address_space(scene: &Scene) {
    let a = scene.process();
    a.address();
    a.poll();
    let (resident, reserved) = (a.request(Request::Resident), a.request(Request::AddressSpace));
    let pinned = scene.configuration.pinned;
    assert!((1..=pinned + (1 << 20)).contains(&resident), "{resident} bytes are resident");
    assert!(reserved <= 1800 << 20, "{reserved} bytes are reserved");
    let limits = a.about().limits;
    assert!([limits.sends, limits.receives, limits.unexpected].iter().all(|&most| most >= 1 << 20));
    assert!([limits.peers, limits.regions, limits.triggers].iter().all(|&most| most >= 1 << 16));
    assert!(limits.connections >= 4096);
}

fn default_limits_shrink_to_fit_the_address_space(scene: &Scene) {
    let tight =
        Setup { address_space: Some(256 << 20), memory: Some(16 << 20), ..Setup::default() };
    let (a, b) = (scene.start(tight), scene.start(tight));
    scene.connect(&a, &b);
    assert!(a.about().limits.sends < Limits::HOST.sends);
    let (out, room) = (a.buffer(scene.large()), b.buffer(scene.large()));
    a.send(out).post();
    b.receive(room).run();
    room.assert_holds(out);
}

/// Waits until a side gets through a while with no wake-up, as one that spins never would.
#[track_caller]
fn await_sleep(scene: &Scene, side: &Side, allowed: u64) {
    scene.eventually("it sleeps", || {
        let before = side.request(Request::Polls);
        std::thread::sleep(Duration::from_millis(250));
        // Each request is itself followed by a poll or two.
        side.request(Request::Polls) - before <= 3 + allowed
    });
}

fn sleeper_wakes_for_a_message_and_for_nothing_else(scene: &Scene) {
    let (a, b) = scene.pair();
    let (out, room) = (a.buffer(scene.large()), b.buffer(scene.large()));
    b.receive(room).post();
    await_sleep(scene, &b, 0);
    // Nothing but its descriptor tells `b` that there is work.
    a.send(out).with(Flags::MATCHED).run();
    room.assert_holds(out);
    // An unread completion and a message that nothing receives are no reason to stay awake.
    a.send(out).post();
    await_sleep(scene, &b, 0);
    await_sleep(scene, &a, 0);
}

fn dialling_without_descriptors_fails_clearly_and_recovers(scene: &Scene) {
    let (a, b) = (scene.process(), scene.process());
    a.add(&b);
    assert!(a.request(Request::UseUpDescriptors) > 0);
    // A transport with one socket for all peers needs no more.
    let status = a.send(a.buffer(8)).with(Flags::DELIVERED).post().ends().status;
    assert!(matches!(status, Ok(()) | Err(Error::Unreachable(Loss::NoDescriptors))), "{status:?}");
    assert!(status.is_err() || !scene.configuration.shared_memory);
    a.request(Request::FreeDescriptors);
    a.greet(&b);
}

fn being_dialled_without_descriptors_neither_spins_nor_loses(scene: &Scene) {
    let (a, b) = (scene.process(), scene.process());
    a.add(&b);
    assert!(b.request(Request::UseUpDescriptors) > 0);
    let (out, room) = (a.buffer(100), b.buffer(100));
    let send = a.send(out).with(Flags::DELIVERED).post();
    await_sleep(scene, &b, 100);
    b.request(Request::FreeDescriptors);
    b.receive(room).run();
    send.succeeds();
    room.assert_holds(out);
}

fn library_leaves_signals_alone(scene: &Scene) {
    let (a, b) = scene.pair();
    let out = a.buffer(scene.large());
    b.receive(b.buffer(scene.large())).post();
    a.send(out).run();
    // Writing to a peer that is gone must not raise SIGPIPE, which would end the agent.
    a.pause();
    b.kill();
    for _ in 0..3 {
        a.send(out.take(8)).with(Flags::SILENT).post();
    }
    a.next_loss();
    assert_eq!(a.request(Request::Signals), 0);
}

fn forked_child_that_exits_disturbs_nothing(scene: &Scene) {
    let (a, b) = scene.pair();
    let (out, room) = (a.buffer(scene.large()), b.buffer(scene.large()));
    let send = a.send(out).tag(1).post();
    await_unexpected(scene, &b, 1);
    assert_eq!([&a, &b].map(|side| side.request(Request::ForkAndExit)), [0, 0]);
    b.receive(room).tag(1).run();
    send.succeeds();
    room.assert_holds(out);
    scene.neighbour(&a).greet(&a);
    assert_eq!(b.look::<(PeerId, Error)>(Awaited::Loss), None);
}

fn forked_child_does_not_keep_its_dead_parent_alive(scene: &Scene) {
    let (a, parent, name) = (scene.process(), scene.process(), scene.well_known());
    parent.listen(name);
    scene.connect(&a, &parent);
    let child = parent.request(Request::ForkAndStay);
    let maps = std::fs::read_to_string(format!("/proc/{child}/maps")).expect("the child lives");
    assert!(crate::process::link_memory(&maps).is_empty(), "the child has a link's memory");
    let send = a.send(a.buffer(8)).with(Flags::MATCHED).post();
    parent.kill();
    send.loses_its_peer();
    scene.process().listen(name);
}
