//! Peers that leave messages behind lock nobody out, and none of them is dropped in silence.

use std::cell::RefCell;

use bumpalo::Bump;
use selvedge_core::{Action, Address, EndpointId, Flags, Limit, Limits, Notice, PeerId, Work};
use selvedge_sim::net::{Manner, Network};
use selvedge_sim::rig::{Node, Rig, settle};

thread_local! {
    static NOTICES: RefCell<Vec<(Address, Notice)>> = const { RefCell::new(Vec::new()) };
}

/// Each client sends one message with its number, and dies. Returns their addresses.
fn visits<'a>(
    rig: &mut Rig<'a>,
    limits: &Limits,
    clients: u64,
    len: usize,
) -> (Node<'a>, EndpointId, Vec<Address>) {
    let mut server = rig.node(limits);
    let (at_server, address) = rig.open(&mut server, 0, &[]);
    server
        .domain
        .set_reporter(|&peer, notice| NOTICES.with_borrow_mut(|it| it.push((peer, notice))));
    let visit = |number| {
        let (mut client, at_client, own) = rig.start(1);
        let mut work = Work::new(Action::Send, at_client, client.peer(address), rig.buffer(len));
        (work.flags, work.data) = (Flags::DATA | Flags::DELIVERED, number);
        client.post(work).unwrap();
        settle([&mut client, &mut server]);
        assert_eq!(client.outcomes(), [Ok(())], "client {number}");
        rig.pipes.kill(&mut client.plug);
        settle([&mut server]);
        assert_eq!(server.domain.usage().connections, 0);
        own
    };
    let addresses = (0..clients).map(visit).collect();
    (server, at_server, addresses)
}

/// Receives every message that is there, and gives their senders' numbers.
fn kept(rig: &Rig<'_>, server: &mut Node<'_>, endpoint: EndpointId, len: usize) -> Vec<u64> {
    let count = server.domain.usage().unexpected;
    let receive = |_| {
        server.receive(endpoint, PeerId::ANY, rig.buffer(len));
        let [message] = server.completions()[..] else { panic!("a message is missing") };
        assert_eq!((message.status, message.len), (Ok(()), len));
        message.data
    };

    (0..count).map(receive).collect()
}

#[test]
fn far_more_clients_than_connections_each_leave_a_message_and_all_are_kept() {
    let arena = Bump::new();
    let (mut rig, mut limits) = (Rig::new(&arena, Manner::PLAIN), Rig::roomy());
    (limits.peers, limits.unexpected) = (200, 200);
    let (mut server, endpoint, _) = visits(&mut rig, &limits, 100, 8);
    assert_eq!(kept(&rig, &mut server, endpoint, 8), Vec::from_iter(0..100));
    assert_eq!(NOTICES.take(), []);
}

#[test]
fn at_each_limit_the_oldest_departed_messages_make_room_and_each_drop_is_told() {
    for limit in [Limit::Unexpected, Limit::UnexpectedBytes, Limit::Peers] {
        let arena = Bump::new();
        let (mut rig, mut limits) = (Rig::new(&arena, Manner::PLAIN), Rig::roomy());
        (limits.peers, limits.unexpected, limits.unexpected_bytes) = (200, 200, 1 << 16);
        match limit {
            Limit::Unexpected => limits.unexpected = 10,
            Limit::UnexpectedBytes => limits.unexpected_bytes = 2560,
            _ => limits.peers = 10,
        }
        let (mut server, endpoint, addresses) = visits(&mut rig, &limits, 100, 200);
        let kept = kept(&rig, &mut server, endpoint, 200);
        let dropped = 100 - kept.len();
        assert!((10..50).contains(&kept.len()), "{} are kept at {limit}", kept.len());
        assert_eq!(kept, Vec::from_iter(dropped as u64..100), "{limit}");
        let told = addresses[..dropped].iter().map(|&peer| (peer, Notice::Dropped(1, limit)));
        assert_eq!(NOTICES.take(), Vec::from_iter(told));
    }
}

#[test]
fn a_peer_can_be_added_though_departed_ones_hold_every_entry() {
    let arena = Bump::new();
    let (mut rig, mut limits) = (Rig::new(&arena, Manner::PLAIN), Rig::roomy());
    (limits.peers, limits.unexpected) = (10, 200);
    let (mut server, endpoint, addresses) = visits(&mut rig, &limits, 10, 8);
    let (_, _, newcomer) = rig.start(2);
    server.peer(newcomer);
    assert_eq!(NOTICES.take(), [(addresses[0], Notice::Dropped(1, Limit::Peers))]);
    assert_eq!(kept(&rig, &mut server, endpoint, 8), Vec::from_iter(1..10));
}
