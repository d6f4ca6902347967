//! Setting endpoints up, and the first contact between them.

use selvedge_core::EndpointId;

use super::*;

cases! {
    Processes: enabling_says_what_is_missing,
        objects_in_use_refuse_to_close,
        adding_a_peer_makes_no_connection,
        both_sides_sending_first_lose_and_reorder_nothing,
        client_that_starts_first_reaches_the_server_later,
        absent_server_fails_the_send_at_its_deadline,
        absent_server_fails_all_work_at_the_connect_timeout,
        name_of_a_live_endpoint_is_refused,
        restarted_server_fails_old_work_and_takes_new,
        exact_address_never_reaches_a_later_life,
        wrong_token_is_not_admitted;
}

fn enabling_says_what_is_missing(scene: &Scene) {
    let a = scene.process();
    let bare: EndpointId = a.get(Command::Open(Object::Endpoint));
    let (enable, bind) = (Command::Enable(bare, None), |binding| Command::Bind(bare, binding));
    assert_eq!(a.refusal(enable), Error::Missing(Object::CompletionQueue));
    a.tell(bind(Binding::SendCompletions(a.sends)));
    assert_eq!(a.refusal(enable), Error::Missing(Object::CompletionQueue));
    a.tell(bind(Binding::ReceiveCompletions(a.sends)));
    assert_eq!(a.refusal(enable), Error::Missing(Object::AddressTable));
    a.tell(bind(Binding::Peers(a.table)));
    let second = Binding::Peers(a.get(Command::Open(Object::AddressTable)));
    assert_eq!(a.refusal(bind(second)), Error::AlreadyBound(Object::AddressTable));
    let early = a.receive(a.buffer(8)).edit(|post| post.endpoint = bare);
    assert_eq!(early.refusal(), Error::Invalid(Misuse::NotEnabled));
    a.tell(enable);
    assert_eq!(a.refusal(enable), Error::Invalid(Misuse::Enabled));
    assert_eq!(a.refusal(bind(second)), Error::Invalid(Misuse::Enabled));
}

fn objects_in_use_refuse_to_close(scene: &Scene) {
    let (a, b) = scene.pair();
    for (object, bits) in
        [(Object::AddressTable, a.table.to_bits()), (Object::CompletionQueue, a.sends.to_bits())]
    {
        assert_eq!(a.refusal(Command::Close(object, bits)), Error::Busy(object));
    }
    a.greet(&b);
}

fn adding_a_peer_makes_no_connection(scene: &Scene) {
    let (a, b) = (scene.process(), scene.process());
    let peer = a.add(&b);
    assert_eq!(a.add(&b), peer);
    [&a, &b].into_iter().for_each(Side::poll);
    assert_eq!((a.usage().connections, b.usage().connections), (0, 0));
    a.greet(&b);
    assert_eq!((a.usage().connections, b.usage().connections), (1, 1));
}

fn both_sides_sending_first_lose_and_reorder_nothing(scene: &Scene) {
    let (first, second) = (scene.process(), scene.process());
    // Each round has new endpoints, and lets one side get a little further before the other starts.
    for head_start in 0..6 {
        let (a, b) = (first.sibling(), second.sibling());
        a.add(&b);
        b.add(&a);
        [&a, &b].into_iter().for_each(Side::pause);
        let [out_a, room_a, out_b, room_b] = [&a, &a, &b, &b].map(|side| side.buffer(6400));
        a.send(out_a.take(3200)).in_pieces(50).post();
        (0..head_start / 2).for_each(|_| a.poll());
        b.send(out_b.take(3200)).in_pieces(50).post();
        (0..head_start % 2).for_each(|_| b.poll());
        for (side, out, room) in [(&a, out_a, room_a), (&b, out_b, room_b)] {
            side.resume();
            side.send(out.skip(3200)).in_pieces(50).post();
            side.receive(room).only_from(side.peer.get()).in_pieces(100).post();
        }
        for side in [&a, &b] {
            side.collect(side.receives, 100);
            side.collect(side.sends, 100);
            assert_eq!(side.look::<(PeerId, Error)>(Awaited::Loss), None);
        }
        room_a.assert_holds(out_b);
        room_b.assert_holds(out_a);
    }
}

fn client_that_starts_first_reaches_the_server_later(scene: &Scene) {
    let (client, name) = (scene.process(), scene.well_known());
    let server_handle = client.add_address(name);
    let out = client.buffer(100);
    let send = client.send(out).with(Flags::DELIVERED).post();
    let answer = client.receive(client.buffer(8)).only_from(server_handle).post();
    std::thread::sleep(Duration::from_millis(100));
    send.assert_pending();

    let server = scene.process();
    server.listen(name);
    let room = server.buffer(100);
    let source = server.receive(room).run().peer;
    send.succeeds();
    room.assert_holds(out);
    server.send(server.buffer(8)).to(source).run();
    assert_eq!(answer.succeeds().peer, server_handle);
}

fn absent_server_fails_the_send_at_its_deadline(scene: &Scene) {
    let (client, name) = (scene.process(), scene.well_known());
    client.add_address(name);
    let done = client.send(client.buffer(8)).within(100).post().fails(Error::TimedOut);
    assert_eq!(client.ask(Command::PeerAddress(done.peer)), Ok(name));
}

fn absent_server_fails_all_work_at_the_connect_timeout(scene: &Scene) {
    let client = scene.start(Setup { connect_millis: Some(100), ..Setup::default() });
    let peer = client.add_address(scene.well_known());
    let buffer = client.buffer(8);
    let work = [
        client.send(buffer),
        client.send(buffer).with(Flags::INJECT | Flags::SILENT),
        client.read(buffer, Range { key: Key(1), address: 0, len: 8 }),
        client.receive(buffer).only_from(peer),
    ];
    for op in work.map(|work| work.post()) {
        assert_eq!(op.fails(Error::Unreachable(Loss::Absent)).peer, peer);
    }
}

fn name_of_a_live_endpoint_is_refused(scene: &Scene) {
    let (holder, rival, name) = (scene.process(), scene.process(), scene.well_known());
    holder.listen(name);
    assert_eq!(rival.refusal(Command::Enable(rival.endpoint, Some(name))), Error::NameTaken);
    holder.close();
    rival.listen(name);
}

fn restarted_server_fails_old_work_and_takes_new(scene: &Scene) {
    let (client, old, name) = (scene.process(), scene.process(), scene.well_known());
    old.listen(name);
    let peer = client.add_address(name);
    let buffer = client.buffer(8);
    client.send(buffer).with(Flags::DELIVERED).run();
    old.pause();
    let stale = client.send(buffer).tag(1).with(Flags::MATCHED).post();
    client.poll();
    client.pause();
    old.kill();
    let new = scene.process();
    new.listen(name);
    client.resume();
    stale.loses_its_peer();
    assert_eq!(client.next_loss().0, peer);

    let (out, room) = (client.buffer(scene.large()), new.buffer(scene.large()));
    let receive = new.receive(room).tag(0).ignoring(u64::MAX).post();
    client.send(out).tag(2).run();
    assert_eq!(receive.succeeds().tag, 2);
    room.assert_holds(out);
}

fn exact_address_never_reaches_a_later_life(scene: &Scene) {
    let client = scene.start(Setup { connect_millis: Some(300), ..Setup::default() });
    let (old, new, name) = (scene.process(), scene.process(), scene.well_known());
    old.listen(name);
    client.add(&old);
    old.kill();
    new.listen(name);
    let done = client.send(client.buffer(8)).with(Flags::DELIVERED).post().ends();
    assert!(matches!(done.status, Err(Error::PeerLost(_) | Error::Unreachable(_))), "{done:?}");
    assert_eq!(new.usage().unexpected, 0);
}

fn wrong_token_is_not_admitted(scene: &Scene) {
    let (a, server) = scene.pair();
    let client = scene.start(Setup { connect_millis: Some(300), ..Setup::default() });
    let mut life = server.address().life().expect("an exact address");
    life.token[7] ^= 1;
    client.add_address(life.into());
    let done = client.send(client.buffer(8)).with(Flags::DELIVERED).post().ends();
    assert!(matches!(done.status, Err(Error::PeerLost(_) | Error::Unreachable(_))), "{done:?}");
    a.greet(&server);
    assert_eq!((server.usage().unexpected, server.usage().peers), (0, 1));
}
