//! Requests and peers that make no sense. Each gets its own error, and nothing else is harmed.

use selvedge_core::{CompletionQueueId, EndpointId, MAX_BUFFERS};

use super::*;

cases! {
    Pair: unknown_peer_is_refused,
        stale_handles_are_errors_and_never_other_objects,
        too_many_buffers_or_ranges_are_refused,
        arguments_that_do_not_fit_together_are_refused,
        peer_that_sends_nonsense_is_lost;
    Processes: full_pools_say_try_again_and_recover,
        full_tables_name_their_limit,
        peer_of_another_table_is_refused,
        nonsense_from_one_peer_leaves_the_others_working;
}

fn unknown_peer_is_refused(scene: &Scene) {
    let (a, b) = scene.pair();
    let (buffer, before) = (a.buffer(8), a.usage().slots);
    let next_life = PeerId::from_bits(a.peer.get().to_bits() ^ 1 << 40);
    for peer in [next_life, PeerId::from_bits(0x1_0000_0003), PeerId::from_bits(1 << 31)] {
        assert_eq!(a.send(buffer).to(peer).refusal(), Error::UnknownPeer);
        assert_eq!(a.receive(buffer).only_from(peer).refusal(), Error::UnknownPeer);
        assert_eq!(a.refusal(Command::RemovePeer(peer)), Error::UnknownPeer);
    }
    assert_eq!(a.send(buffer).to(PeerId::ANY).refusal(), Error::UnknownPeer);
    assert_eq!(a.usage().slots, before);
    a.greet(&b);
}

fn stale_handles_are_errors_and_never_other_objects(scene: &Scene) {
    let (a, _b) = scene.pair();
    let (buffer, stale) = (a.buffer(8), Error::StaleHandle);
    let old = a.receive(buffer).post();
    old.cancel();
    old.fails(Error::Cancelled);
    let heir = a.receive(buffer).post();
    assert_eq!(a.refusal(Command::Cancel(old.id)), stale(Object::Operation));
    heir.assert_pending();

    let old = a.counter();
    a.tell(Command::Close(Object::Counter, old.to_bits()));
    let heir = a.counter();
    assert_eq!(a.refusal(Command::Change(old, Change::Add(1))), stale(Object::Counter));
    for work in
        [a.add_to(old, 1), a.send(buffer).raising(old), a.send(buffer).when(Trigger::at(old, 0))]
    {
        assert_eq!(work.refusal(), stale(Object::Counter));
    }
    assert_eq!(a.counts(heir), (0, 0));
    a.tell(Command::Close(Object::Counter, heir.to_bits()));

    let queue = CompletionQueueId::from_bits(a.sends.to_bits() ^ 1 << 40);
    let send = a.send(buffer).edit(|post| post.completions = Some(queue));
    assert_eq!(send.refusal(), stale(Object::CompletionQueue));
    for endpoint in [EndpointId::from_bits(a.endpoint.to_bits() ^ 1 << 40), EndpointId::NONE] {
        for work in [a.send(buffer), a.receive(buffer)] {
            assert_eq!(
                work.edit(|post| post.endpoint = endpoint).refusal(),
                stale(Object::Endpoint)
            );
        }
    }
}

fn too_many_buffers_or_ranges_are_refused(scene: &Scene) {
    let (a, b) = scene.pair();
    let (target, too_many) = (b.buffer(16), Error::Exceeds(Limit::Buffers));
    let (bytes, ranges) =
        ([a.buffer(1); MAX_BUFFERS + 1], [target.expose().at(0, 1); MAX_BUFFERS + 1]);
    // A domain with no room for long lists is firmware's.
    if a.about().limits.pieces == 0 {
        for verb in [Verb::Send, Verb::Receive] {
            assert_eq!(a.draft(verb, &bytes, &[]).refusal(), too_many);
        }
        for verb in [Verb::Write, Verb::Read] {
            assert_eq!(a.draft(verb, &bytes, &[Range { len: 9, ..ranges[0] }]).refusal(), too_many);
            assert_eq!(a.draft(verb, &[a.buffer(9)], &ranges).refusal(), too_many);
        }
    }
    for byte in bytes {
        a.tell(Command::ListBuffer(byte.area));
    }
    assert_eq!(a.refusal(Command::Register(Registration::new(Rights::READ))), too_many);
    a.settle();
    target.assert_untouched();
    a.draft(Verb::Write, &bytes[1..], &ranges[1..]).run();
    assert_eq!(a.usage().blocks, 0);
}

fn arguments_that_do_not_fit_together_are_refused(scene: &Scene) {
    let (a, b) = scene.pair();
    let (buffer, range) = (a.buffer(24), b.buffer(24).expose().whole());
    let refusals = [
        (a.write(buffer.take(23), range), Misuse::Lengths),
        (a.read(buffer, Range { len: u64::MAX, ..range }), Misuse::Lengths),
        (a.atomic(ADD, buffer.take(12), Range { len: 12, ..range }), Misuse::Lengths),
        (a.atomic(FETCH_ADD, buffer, range), Misuse::Lengths),
        (a.receive(buffer).with(Flags::INJECT), Misuse::Flags),
        (a.read(buffer, range).data(1), Misuse::Flags),
        (a.send(buffer).until_less_than(1), Misuse::Flags),
        (a.draft(Verb::Receive, &buffer.cut(&[8]), &[]).until_less_than(1), Misuse::MultiList),
    ];
    for (work, misuse) in refusals {
        assert_eq!(work.refusal(), Error::Invalid(misuse));
    }
    assert_eq!(a.usage().slots, 0);
    a.greet(&b);
}

fn babble(liar: &Side, victim: &Side) {
    let peer = victim.handle(liar);
    let receive = victim.receive(victim.buffer(8)).only_from(peer).post();
    assert!(liar.get::<bool>(Command::Babble(liar.endpoint, liar.peer.get())));
    receive.fails(Error::PeerLost(Loss::Nonsense));
    assert_eq!(victim.next_loss(), (peer, Error::PeerLost(Loss::Nonsense)));
    assert_eq!(liar.next_loss().0, liar.peer.get());
}

fn peer_that_sends_nonsense_is_lost(scene: &Scene) {
    let (a, b) = scene.pair();
    babble(&a, &b);
}

fn nonsense_from_one_peer_leaves_the_others_working(scene: &Scene) {
    let (liar, hub) = scene.pair();
    let other = scene.neighbour(&hub);
    let (out, room) = (other.buffer(scene.large()), hub.buffer(scene.large()));
    let send = other.send(out).tag(1).post();
    babble(&liar, &hub);
    hub.receive(room).tag(1).run();
    send.succeeds();
    room.assert_holds(out);
}

fn full_pools_say_try_again_and_recover(scene: &Scene) {
    let a = scene.start(limited(|limits| {
        (limits.sends, limits.receives, limits.triggers) = (16, 12, 5);
        (limits.deadlines, limits.lists, limits.injects) = (6, 7, 4);
    }));
    let b = scene.process();
    scene.connect(&a, &b);
    let (buffer, never) = (a.buffer(8), Trigger::at(a.counter(), 1));
    let pools = [
        (Limit::Sends, 16, a.send(buffer).with(Flags::MATCHED), a.sends),
        (Limit::Receives, 12, a.receive(buffer), a.receives),
        (Limit::Triggers, 5, a.send(buffer).when(never), a.sends),
        (Limit::Deadlines, 6, a.receive(buffer).within(3_600_000), a.receives),
        (Limit::Lists, 7, a.draft(Verb::Receive, &buffer.cut(&[4]), &[]), a.receives),
    ];
    for (limit, room, work, queue) in pools {
        let first = work.post.context;
        let posted = work.times(100).attempt();
        assert_eq!((posted.count, posted.last), (room, Err(Error::TryAgain(limit))));
        for context in first..first + u64::from(room) {
            assert!(a.get::<bool>(Command::CancelContext(a.endpoint, context)));
        }
        assert_eq!(a.tally(queue, room).failures, room);
        let usage = a.usage();
        assert_eq!((usage.slots, usage.nodes, usage.blocks), (0, 0, 0), "after {limit}");
    }
    b.pause();
    let injected = a.send(buffer).with(Flags::INJECT | Flags::SILENT).times(100_000).attempt();
    assert_eq!(injected.last, Err(Error::TryAgain(Limit::Injects)));
    b.receive(b.buffer(8)).times(injected.count).post();
    b.collect(b.receives, injected.count);
    b.resume();
    a.greet(&b);
}

fn full_tables_name_their_limit(scene: &Scene) {
    let a = scene
        .start(limited(|limits| (limits.peers, limits.connections, limits.counters) = (2, 1, 1)));
    let (b, c) = (scene.neighbour(&a), scene.process());
    a.add(&c);
    let another = Command::AddPeer(a.table, scene.well_known());
    assert_eq!(a.refusal(another), Error::Exceeds(Limit::Peers));
    a.send(a.buffer(8)).post().fails(Error::Exceeds(Limit::Connections));
    a.counter();
    assert_eq!(a.refusal(Command::Open(Object::Counter)), Error::Exceeds(Limit::Counters));
    c.add(&a);
    let done = c.send(c.buffer(8)).with(Flags::DELIVERED).post().ends();
    assert!(matches!(done.status, Err(Error::PeerLost(_) | Error::Unreachable(_))), "{done:?}");
    b.greet(&a);
}

fn peer_of_another_table_is_refused(scene: &Scene) {
    let (a, _b) = scene.pair();
    let other = a.sibling();
    assert_eq!(other.send(a.buffer(8)).to(a.peer.get()).refusal(), Error::UnknownPeer);
}
