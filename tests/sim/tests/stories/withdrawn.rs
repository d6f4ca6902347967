//! Work that the program has taken back stays taken back, and messages outlive table entries.

use bumpalo::Bump;
use selvedge_core::{
    Action, Change, CounterId, EndpointId, Error, Flags, Loss, OpId, Peek, PeerId, Trigger, Work,
};
use selvedge_sim::net::{Manner, Network};
use selvedge_sim::rig::{Node, Rig, settle};

/// Two deferred sends, the second of which waits for the end of the first.
struct Chain<'a> {
    sender: Node<'a>,
    receiver: Node<'a>,
    first_endpoint: EndpointId,
    first: OpId,
    gate: CounterId,
    ended: CounterId,
}

fn chain<'a>(rig: &mut Rig<'a>) -> Chain<'a> {
    let ((mut sender, one, _), (receiver, _, address)) = (rig.start(0), rig.start(2));
    let (other, _) = rig.open(&mut sender, 1, &[]);
    let [gate, ended] = [(); 2].map(|()| sender.domain.open_counter().unwrap());
    let peer = sender.peer(address);
    let mut work = Work::new(Action::Send, one, peer, rig.buffer(8));
    (work.trigger, work.counter) = (Some(Trigger::deferred(gate, 1)), Some(ended));
    let first = sender.post(work).unwrap();
    (work.endpoint, work.trigger, work.counter) = (other, Some(Trigger::deferred(ended, 1)), None);
    sender.post(work).unwrap();
    Chain { sender, receiver, first_endpoint: one, first, gate, ended }
}

#[test]
fn withdrawing_deferred_work_does_not_start_what_waits_for_it() {
    let ways: [fn(&mut Chain<'_>); 5] = [
        |it| it.sender.domain.cancel_triggers(None).unwrap(),
        |it| it.sender.domain.cancel_triggers(Some(it.gate)).unwrap(),
        |it| assert_eq!(it.sender.domain.cancel(it.first), Ok(true)),
        |it| assert!(it.sender.domain.cancel_context(it.first_endpoint, 0)),
        |it| it.sender.domain.close_endpoint(&mut it.sender.plug, it.first_endpoint, true).unwrap(),
    ];
    for (nth, withdraw) in ways.into_iter().enumerate() {
        let arena = Bump::new();
        let mut chain = chain(&mut Rig::new(&arena, Manner::PLAIN));
        withdraw(&mut chain);
        let Chain { mut sender, mut receiver, ended, .. } = chain;
        sender.domain.change_counter(&mut sender.plug, ended, Change::Add(0)).unwrap();
        settle([&mut sender, &mut receiver]);
        assert_eq!(receiver.domain.usage().unexpected, 0, "way {nth}");
        assert!(sender.outcomes().iter().all(Result::is_err), "way {nth}");
        assert_eq!(sender.domain.counts(ended).unwrap().errors, 1, "a waiter still hears of it");
    }
}

#[test]
fn a_send_that_has_left_starts_nothing_if_it_is_given_up_with_its_peer() {
    for is_removed in [true, false] {
        let arena = Bump::new();
        let mut rig = Rig::new(&arena, Manner::PLAIN);
        let ((mut sender, at, _), (mut slow, _, address)) = (rig.start(0), rig.start(1));
        let (mut other, _, other_address) = rig.start(2);
        let (ended, peer) = (sender.domain.open_counter().unwrap(), sender.peer(address));
        let mut work = Work::new(Action::Send, at, peer, rig.buffer(8));
        (work.flags, work.counter) = (Flags::MATCHED, Some(ended));
        let first = sender.post(work).unwrap();
        let mut work = Work::new(Action::Send, at, sender.peer(other_address), rig.buffer(8));
        work.trigger = Some(Trigger::deferred(ended, 1));
        sender.post(work).unwrap();
        settle([&mut sender, &mut slow]);
        if is_removed {
            sender.domain.remove_peer(&mut sender.plug, peer).unwrap();
        } else {
            assert_eq!(sender.domain.cancel(first), Ok(true));
            rig.pipes.kill(&mut slow.plug);
        }
        settle([&mut sender, &mut other]);
        assert!(matches!(sender.outcomes()[..], [Err(Error::PeerLost(_))]));
        assert_eq!(other.domain.usage().unexpected, 0);
    }
}

#[test]
fn deferred_work_that_fails_still_starts_what_waits_for_it() {
    let arena = Bump::new();
    let mut rig = Rig::new(&arena, Manner::PLAIN);
    let Chain { mut sender, mut receiver, gate, .. } = chain(&mut rig);
    rig.pipes.kill(&mut receiver.plug);
    sender.domain.change_counter(&mut sender.plug, gate, Change::Add(1)).unwrap();
    settle([&mut sender]);
    assert_eq!(sender.outcomes(), [Err(Error::PeerLost(Loss::HungUp)); 2]);
}

#[test]
fn forgetting_a_peer_keeps_its_messages_and_those_on_their_way() {
    let arena = Bump::new();
    let mut rig = Rig::new(&arena, Manner::PLAIN);
    let ((mut a, at_a, a_address), (mut b, at_b, b_address)) = (rig.start(0), rig.start(1));
    let (to_a, to_b) = (b.peer(a_address), a.peer(b_address));
    b.send(at_b, to_a, rig.buffer(8));
    settle([&mut a, &mut b]);
    b.send(at_b, to_a, rig.buffer(9));
    a.domain.forget_peer(&mut a.plug, to_b).unwrap();
    settle([&mut a, &mut b]);
    (0..2).for_each(|_| _ = a.receive(at_a, PeerId::ANY, rig.buffer(16)));
    assert_eq!(Vec::from_iter(a.completions().iter().map(|it| it.len)), [8, 9]);
}

#[test]
fn a_peek_refuses_a_peer_of_another_table() {
    let arena = Bump::new();
    let (mut a, at_a, address) = Rig::new(&arena, Manner::PLAIN).start(0);
    let table = a.domain.open_address_table().unwrap();
    let stranger = a.domain.add_peer(table, &address).unwrap();
    assert_eq!(a.domain.peek(at_a, Peek::new(stranger)), Err(Error::UnknownPeer));
}
