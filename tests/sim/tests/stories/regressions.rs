//! Faults that were found in the engine, and cases that seeds reach too seldom.

use bumpalo::Bump;
use selvedge_core::{
    Action, Binding, Error, Flags, Limit, Loss, Object, PeerId, Range, Registration, Rights, Work,
};
use selvedge_sim::net::{Manner, Network, name_of, socket_of};
use selvedge_sim::rig::{Rig, settle};

const HUNG_UP: Result<(), Error> = Err(Error::PeerLost(Loss::HungUp));

#[test]
fn a_receive_from_a_dead_peer_ends_once() {
    let arena = Bump::new();
    let mut rig = Rig::new(&arena, Manner::PLAIN);
    let ((mut a, at_a, _), (mut b, _, address)) = (rig.start(0), rig.start(1));
    rig.pipes.kill(&mut b.plug);
    let peer = a.peer(address);
    // Some of these dials fail at once, and some later.
    for _ in 0..20 {
        a.receive(at_a, peer, rig.buffer(8));
        settle([&mut a]);
        assert_eq!(a.outcomes(), [HUNG_UP]);
    }
}

#[test]
fn a_closed_endpoint_gives_up_a_receive_that_fills_by_another_endpoints_link() {
    let arena = Bump::new();
    let mut rig = Rig::new(&arena, Manner::PLAIN);
    let mut a = rig.node(&Rig::roomy());
    let shared = [Binding::Receives(a.domain.open_receive_queue().unwrap())];
    let ((closing, _), (_, address)) = (rig.open(&mut a, 0, &shared), rig.open(&mut a, 1, &shared));
    let (mut b, at_b, _) = rig.start(2);
    let peer = b.peer(address);
    b.send(at_b, peer, rig.buffer(9000));
    settle([&mut a, &mut b]);
    a.receive(closing, PeerId::ANY, rig.buffer(9000));
    a.domain.close_endpoint(&mut a.plug, closing, true).unwrap();
    settle([&mut a]);
    assert!(a.domain.is_gone(closing), "it waits for the sender");
    assert_eq!(a.outcomes(), [Err(Error::Closed)]);
    settle([&mut a, &mut b]);
    assert_eq!((b.outcomes(), a.domain.usage().slots), (vec![Err(Error::Abandoned)], 0));
}

#[test]
fn one_peer_under_three_addresses_is_one_source() {
    let arena = Bump::new();
    let mut rig = Rig::new(&arena, Manner::PLAIN);
    let ((mut a, at_a, a_address), (mut b, at_b, b_address)) = (rig.start(0), rig.start(1));
    let back = b.peer(a_address);
    let names = [a.peer(b_address), a.peer(name_of(1)), a.peer(socket_of(1))];
    for peer in names.into_iter().chain(names) {
        a.receive(at_a, peer, rig.buffer(8));
        b.send(at_b, back, rig.buffer(8));
        settle([&mut a, &mut b]);
        assert_eq!(a.outcomes(), [Ok(())]);
    }
}

#[test]
fn removing_a_name_leaves_the_exact_address_usable() {
    let arena = Bump::new();
    let mut rig = Rig::new(&arena, Manner::PLAIN);
    let ((mut a, at_a, _), (mut b, _, address)) = (rig.start(0), rig.start(1));
    let (exact, named) = (a.peer(address), a.peer(name_of(1)));
    for peer in [exact, named] {
        a.send(at_a, peer, rig.buffer(8));
    }
    settle([&mut a, &mut b]);
    a.domain.remove_peer(&mut a.plug, named).unwrap();
    a.receive(at_a, exact, rig.buffer(8));
    settle([&mut a, &mut b]);
    rig.pipes.kill(&mut b.plug);
    settle([&mut a]);
    assert_eq!(a.outcomes(), [Ok(()), Ok(()), HUNG_UP]);
    assert_eq!(a.domain.next_loss().map(|lost| lost.peer), Some(exact));
}

#[test]
fn a_receive_from_one_life_does_not_wait_for_the_next_under_its_name() {
    let arena = Bump::new();
    let mut rig = Rig::new(&arena, Manner::PLAIN);
    let mut a = rig.node(&Rig::roomy());
    let shared = a.domain.open_receive_queue().unwrap();
    let (at_a, _) = rig.open(&mut a, 0, &[]);
    let (mut b, _, address) = rig.start(1);
    let (exact, named) = (a.peer(address), a.peer(name_of(1)));
    a.send(at_a, named, rig.buffer(8));
    settle([&mut a, &mut b]);
    let action = Action::ReceiveOn(shared);
    let mut work = Work::new(action, at_a, exact, rig.buffer(8));
    work.completions = Some(a.queue);
    a.post(work).unwrap();
    rig.pipes.kill(&mut b.plug);
    settle([&mut a]);
    assert_eq!(a.outcomes(), [Ok(()), HUNG_UP]);
}

#[test]
fn credit_keeps_up_with_long_runs_of_short_messages() {
    let arena = Bump::new();
    let mut rig = Rig::new(&arena, Manner { runs: 100, ..Manner::PLAIN });
    let mut limits = Rig::roomy();
    limits.share_unexpected = 16;
    let mut a = rig.node(&limits);
    let ((at_a, address), (mut b, at_b, _)) = (rig.open(&mut a, 0, &[]), rig.start(1));
    let peer = b.peer(address);
    for _ in 0..50 {
        for _ in 0..4 {
            a.receive(at_a, PeerId::ANY, rig.buffer(8));
            b.send(at_b, peer, rig.buffer(8));
        }
        settle([&mut a, &mut b]);
        assert_eq!([a.outcomes(), b.outcomes()], [[Ok(()); 4]; 2]);
    }
}

#[test]
fn a_region_is_busy_while_a_direct_copy_runs() {
    let arena = Bump::new();
    let mut rig = Rig::new(&arena, Manner { loans: 100, ..Manner::PLAIN });
    let ((mut a, _, address), (mut b, at_b, _)) = (rig.start(0), rig.start(1));
    let (memory, how) = (rig.buffer(9000), Registration::new(Rights::WRITE));
    let (region, key) = a.domain.register(memory, &how).unwrap();
    let (peer, range) = (b.peer(address), [Range { key, address: 0, len: 9000 }]);
    b.post(Work::new(Action::Write(&range), at_b, peer, rig.buffer(9000))).unwrap();
    let copying = (0..10).any(|_| {
        b.poll();
        a.poll();
        rig.pipes.reaches(memory)
    });
    assert!(copying);
    assert_eq!(a.domain.remove_region(region), Err(Error::Busy(Object::Region)));
    settle([&mut a, &mut b]);
    assert_eq!(a.domain.remove_region(region), Ok(()));
}

#[test]
fn an_early_link_needs_shares_that_cover_its_first_credit() {
    let mut manner = Manner::PLAIN;
    manner.traits.early = true;
    let enough = Rig::roomy().for_early_links();
    let mut short = [enough; 3];
    short[0].share_unexpected -= 1;
    short[1].share_bytes -= 1;
    short[2].share_accesses -= 1;
    let refusals =
        [Err(Error::Exceeds(Limit::Shares)), Err(Error::Unreachable(Loss::TooManyPeers))];
    let cases = short.map(|limits| (limits, refusals));
    for (limits, expected) in cases.into_iter().chain([(enough, [Ok(()); 2])]) {
        for (dialler, expected) in expected.into_iter().enumerate() {
            let arena = Bump::new();
            let mut rig = Rig::new(&arena, manner);
            let mut nodes = [rig.node(&limits), rig.node(&enough)];
            let ends = [0, 1].map(|place| rig.open(&mut nodes[place], place, &[]));
            let peer = nodes[dialler].peer(ends[1 - dialler].1);
            let mut work = Work::new(Action::Send, ends[dialler].0, peer, rig.buffer(8));
            work.flags = Flags::DELIVERED;
            nodes[dialler].post(work).unwrap();
            settle(&mut nodes);
            assert_eq!(nodes[dialler].outcomes(), [expected]);
        }
    }
}
