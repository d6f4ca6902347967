//! Peers that close, die or are removed.

use selvedge_core::Usage;

use super::*;

cases! {
    Pair: removing_a_peer_fails_its_work_and_drops_its_messages,
        closing_ends_unfinished_work_once_and_frees_everything;
    Processes: messages_outlive_a_sender_that_closes_and_exits,
        arrived_message_outlives_a_sender_that_exits_without_closing,
        death_of_an_idle_peer_fails_what_depends_on_it_and_nothing_else,
        death_of_a_sender_in_mid_message_fails_the_receive,
        death_of_a_receiver_in_mid_message_fails_the_send,
        death_in_mid_handshake_fails_the_work_that_waits,
        whole_messages_of_a_dead_peer_stay_receivable,
        clients_come_and_go_in_flat_memory;
}

fn removing_a_peer_fails_its_work_and_drops_its_messages(scene: &Scene) {
    let (a, b) = scene.pair();
    let peer = a.peer.get();
    b.send(b.buffer(500)).tag(1).with(Flags::DELIVERED).run();
    let work = [
        a.receive(a.buffer(8)).only_from(peer).post(),
        a.send(a.buffer(8)).with(Flags::MATCHED).post(),
        a.send(a.buffer(scene.large())).post(),
    ];
    let theirs = b.receive(b.buffer(8)).tag(2).only_from(b.peer.get()).post();
    a.settle();
    a.tell(Command::RemovePeer(peer));
    work.into_iter().for_each(|op| _ = op.fails(Error::PeerLost(Loss::Removed)));
    theirs.loses_its_peer();
    assert_eq!(a.peek(1, false), None);
    assert_eq!(a.send(a.buffer(8)).refusal(), Error::UnknownPeer);
    scene.eventually("its slots are free", || a.usage() == Usage::default());
}

fn closing_ends_unfinished_work_once_and_frees_everything(scene: &Scene) {
    let (a, b) = scene.pair_of(Setup::brief_linger(), Setup::default());
    scene.connect(&a, &b);
    let (counter, buffer) = (a.counter(), a.buffer(scene.large()));
    b.send(b.buffer(500)).tag(1).with(Flags::DELIVERED).run();
    let work = [
        a.receive(buffer).within(3_600_000).post(),
        a.receive(buffer).tag(2).until_less_than(1).post(),
        a.draft(Verb::Send, &buffer.cut(&[9]), &[]).when(Trigger::at(counter, 1)).post(),
        a.send(buffer).post(),
    ];
    a.settle();
    a.close();
    work.into_iter().for_each(|op| _ = op.fails(Error::Closed));
    a.assert_no_completions();
    assert_eq!(b.next_loss(), (b.peer.get(), Error::PeerLost(Loss::HungUp)));
    let close_table = Command::Close(Object::AddressTable, a.table.to_bits());
    scene.eventually("the table is free", || a.ask::<()>(close_table).is_ok());
    a.tell(Command::Close(Object::Counter, counter.to_bits()));
    scene.eventually("every slot is free", || a.usage() == Usage::default());
}

fn messages_outlive_a_sender_that_closes_and_exits(scene: &Scene) {
    // With and without a connection made beforehand.
    for connected in [true, false] {
        let (a, b) = (scene.process(), scene.process());
        a.add(&b);
        if connected {
            a.greet(&b);
        }
        let (out, room) = (a.buffer(64_000), b.buffer(64_000));
        a.pause();
        a.send(out).in_pieces(64).post();
        a.collect(a.sends, 64);
        a.close();
        a.kill();
        b.receive(room).in_pieces(64).post();
        b.collect(b.receives, 64);
        room.assert_holds(out);
    }
}

fn arrived_message_outlives_a_sender_that_exits_without_closing(scene: &Scene) {
    let (a, b) = (scene.process(), scene.process());
    a.add(&b);
    let (out, room) = (a.buffer(200), b.buffer(200));
    [&a, &b].into_iter().for_each(Side::pause);
    let send = a.send(out).with(Flags::ARRIVED).post();
    // The receiver runs only if the send needs it to, which on shared memory is never.
    scene.eventually("the send completes", || {
        let done: Option<Done> = a.get(Command::Wait(Awaited::Op(send.id), 20));
        done.inspect(|done| assert_eq!(done.status, Ok(()))).is_some() || {
            b.poll();
            false
        }
    });
    a.kill();
    b.receive(room).run();
    room.assert_holds(out);
}

fn death_of_an_idle_peer_fails_what_depends_on_it_and_nothing_else(scene: &Scene) {
    let (a, doomed) = scene.pair();
    let (other, peer, buffer) = (scene.neighbour(&a), a.peer.get(), a.buffer(scene.large()));
    let range = doomed.buffer(scene.large()).expose().whole();
    let from_anyone = a.receive(a.buffer(8)).tag(1).post();
    doomed.pause();
    let work = [
        a.receive(buffer).only_from(peer).post(),
        a.send(buffer.take(8)).with(Flags::MATCHED).post(),
        a.send(buffer).post(),
        a.atomic(FETCH_ADD, buffer.take(16), Range { len: 8, ..range }).post(),
        a.read(buffer, range).post(),
        a.write(buffer, range).with(Flags::FENCE).post(),
    ];
    doomed.kill();
    work.into_iter().for_each(|op| op.loses_its_peer());
    assert_eq!(a.next_loss().0, peer);
    from_anyone.assert_pending();
    other.send(other.buffer(8)).tag(1).run();
    from_anyone.succeeds();
    assert_eq!(a.look::<(PeerId, Error)>(Awaited::Loss), None);
}

fn interrupted_message(scene: &Scene, sender_dies: bool) {
    let (a, b) = scene.pair();
    let (doomed, survivor) = if sender_dies { (&a, &b) } else { (&b, &a) };
    let other = scene.neighbour(survivor);
    let (out, room) = (long_buffer(scene, &a), b.unfilled(scene.long()));
    [&a, &b].into_iter().for_each(Side::pause);
    let (receive, send) = (b.receive(room).post(), a.send(out).post());
    run_until_begun(scene, [&a, &b], out, room);
    doomed.kill();
    survivor.resume();
    let done = if sender_dies { receive.ends() } else { send.ends() };
    // Shareable memory outlives its owner, so the copy may also run to its end.
    if done.status.is_ok() && sender_dies && scene.configuration.shareable_buffers {
        room.skip(out.len() - 16).assert_holds(out.skip(out.len() - 16));
    } else {
        assert!(matches!(done.status, Err(Error::PeerLost(_))), "{done:?}");
    }
    assert_eq!(survivor.next_loss().0, survivor.peer.get());
    other.greet(survivor);
}

fn death_of_a_sender_in_mid_message_fails_the_receive(scene: &Scene) {
    interrupted_message(scene, true);
}

fn death_of_a_receiver_in_mid_message_fails_the_send(scene: &Scene) {
    interrupted_message(scene, false);
}

fn death_in_mid_handshake_fails_the_work_that_waits(scene: &Scene) {
    let a = scene.start(Setup { connect_millis: Some(2000), ..Setup::default() });
    for steps in 0..3 {
        let doomed = scene.process();
        a.add(&doomed);
        [&a, &doomed].into_iter().for_each(Side::pause);
        let send = a.send(a.buffer(8)).with(Flags::MATCHED).post();
        for _ in 0..steps {
            [&a, &doomed].into_iter().for_each(Side::poll);
        }
        doomed.kill();
        let done = send.ends();
        assert!(matches!(done.status, Err(Error::PeerLost(_) | Error::Unreachable(_))), "{done:?}");
    }
    // And the other way round: the one that was dialled keeps nothing.
    let doomed = scene.process();
    doomed.add(&a);
    doomed.pause();
    doomed.send(doomed.buffer(scene.large())).post();
    doomed.poll();
    doomed.kill();
    a.resume();
    let other = scene.neighbour(&a);
    scene.eventually("only the live peer is connected", || a.usage().connections == 1);
    other.greet(&a);
}

fn whole_messages_of_a_dead_peer_stay_receivable(scene: &Scene) {
    let (doomed, b) = scene.pair();
    let (out, room, peer) = (doomed.buffer(2000), b.buffer(2000), b.peer.get());
    doomed.send(out).tag(1).with(Flags::DELIVERED).run();
    doomed.send(doomed.buffer(scene.large())).tag(2).post();
    doomed.send(doomed.buffer(scene.large())).tag(3).post();
    await_unexpected(scene, &b, 3);
    let claim = b.peek(3, true).and_then(|found| found.claim).expect("a claim");
    doomed.kill();
    assert_eq!(b.next_loss().0, peer);
    assert_eq!(b.receive(room).tag(1).only_from(peer).run().peer, peer);
    room.assert_holds(out);
    assert_eq!(b.peek(2, false), None);
    b.draft(Verb::ReceiveClaimed(claim), &[room], &[]).post().loses_its_peer();
    scene.eventually("the connection is freed", || b.usage().connections == 0);
}

fn clients_come_and_go_in_flat_memory(scene: &Scene) {
    // Tables far smaller than the number of clients, so that a slot that leaked would be missed.
    let server = scene.start(limited(|limits| (limits.peers, limits.connections) = (8, 8)));
    let (clients, room) = (scene.process(), server.buffer(600));
    let out = clients.buffer(600);
    let serve = |count: u32| {
        for _ in 0..count {
            let client = clients.sibling();
            client.add(&server);
            client.send(out).tag(1).with(Flags::DELIVERED).run();
            client.send(out).run();
            let peer = server.receive(room).run().peer;
            client.close();
            assert_eq!(server.next_loss().0, peer);
            server.tell(Command::RemovePeer(peer));
        }
        scene.eventually("every slot is free", || server.usage() == Usage::default());
        let descriptors = std::fs::read_dir(server.process().proc_path("fd")).map(Iterator::count);
        (server.request(Request::Resident), descriptors.expect("its descriptors are listed"))
    };
    let (before, after) = (serve(20), serve(scene.many(&clients).min(200)));
    assert!(after.0 <= before.0 + (64 << 10) && after.1 <= before.1 + 1, "{before:?} {after:?}");
}
