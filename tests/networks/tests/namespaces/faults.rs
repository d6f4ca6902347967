//! Loss, partitions and restarts.

use std::time::{Duration, Instant};

use selvedge::{Endpoint, ErrorKind, Loss, PeerId, Request};
use selvedge_networks::{Traffic, exchange, next};

use crate::rig::{Host, Node, both, cable, heal, pair, partition, two_hosts};

crate::on_each_transport!(
    a_tenth_of_the_packets_is_lost_and_no_message,
    partition_that_heals_loses_nothing,
    partition_that_lasts_fails_the_work_under_way,
    partition_fails_the_receive_of_an_idle_peer,
    partition_before_the_handshake_fails_the_dial,
    peer_that_was_given_up_on_one_side_only_is_reached_again,
    host_that_vanishes_is_lost_and_is_reached_again_after_its_restart,
    restart_within_the_timeout_fails_old_work_and_takes_new,
);

const BRIEF: (&str, &str) = ("peer_timeout", "3s");
const SILENT: ErrorKind = ErrorKind::PeerLost(Loss::Silent);

/// Requires that the brief timeout, and not the default or the kernel's own, has just run out.
#[track_caller]
fn assert_timed_out(began: Instant) {
    let waited = began.elapsed();
    assert!((1..25).contains(&waited.as_secs()), "the peer was lost after {waited:?}");
}

fn greet(nodes: [&mut Node<'_>; 2]) {
    both(nodes, |_, endpoint, peer| exchange(endpoint, peer, 0..16));
}

fn idle(endpoint: &mut Endpoint, time: Duration) {
    endpoint.wait_until(Some(time), |_| None::<()>);
}

/// Starts 400 messages each way, and cuts the network when some have arrived.
fn cut_in_mid_stream(
    hosts: &[Host; 2],
    nodes: [&mut Node<'_>; 2],
) -> [std::sync::Mutex<Traffic>; 2] {
    let traffic = both(nodes, |_, endpoint, peer| {
        let mut traffic = Traffic::default();
        traffic.send(endpoint, peer, 0..400);
        // A long message moves only when its receive is posted, so much is left to do.
        traffic.expect(endpoint, peer, 0..100);
        traffic.run(endpoint, 350);
        traffic
    });
    partition(hosts);
    traffic.map(Into::into)
}

fn a_tenth_of_the_packets_is_lost_and_no_message(transport: &str) {
    let hosts = two_hosts();
    hosts.iter().for_each(|host| host.filter("numgen random mod 10 == 0 counter drop"));
    let mut nodes = pair(&hosts, &[("transports", transport)]);
    both(nodes.each_mut(), |_, endpoint, peer| exchange(endpoint, peer, 0..64));
    heal(&hosts);
}

fn partition_that_heals_loses_nothing(transport: &str) {
    let hosts = two_hosts();
    let mut nodes = pair(&hosts, &[("transports", transport)]);
    let traffic = cut_in_mid_stream(&hosts, nodes.each_mut());
    both(nodes.each_mut(), |side, endpoint, peer| {
        traffic[side].lock().unwrap().expect(endpoint, peer, 100..400);
        idle(endpoint, Duration::from_secs(2));
        assert!(endpoint.usage().sends > 0, "the partition held nothing up");
    });
    heal(&hosts);
    both(nodes.each_mut(), |side, endpoint, _| traffic[side].lock().unwrap().succeed(endpoint));
}

fn partition_that_lasts_fails_the_work_under_way(transport: &str) {
    let hosts = two_hosts();
    let mut nodes = pair(&hosts, &[("transports", transport), BRIEF]);
    let began = Instant::now();
    let traffic = cut_in_mid_stream(&hosts, nodes.each_mut());
    both(nodes.each_mut(), |side, endpoint, peer| {
        let mut traffic = traffic[side].lock().unwrap();
        traffic.expect(endpoint, peer, 100..400);
        traffic.run(endpoint, 0);
        assert_timed_out(began);
        assert!(!traffic.failures.is_empty() && traffic.failures.iter().all(|&e| e == SILENT));
        assert_eq!(endpoint.next_loss().map(|loss| loss.peer), Some(peer));
    });
    let traffic = traffic.map(|traffic| traffic.into_inner().unwrap());
    for (from, to) in [(0, 1), (1, 0)] {
        assert!(traffic[from].delivered.iter().all(|number| traffic[to].received.contains(number)));
    }
}

fn partition_fails_the_receive_of_an_idle_peer(transport: &str) {
    let hosts = two_hosts();
    let mut nodes = pair(&hosts, &[("transports", transport), BRIEF]);
    greet(nodes.each_mut());
    // Silence that is only for want of anything to say loses no peer.
    both(nodes.each_mut(), |_, endpoint, peer| {
        endpoint.post(Request::receive(peer, vec![0; 8])).unwrap();
        assert!(endpoint.wait(Some(Duration::from_secs(4))).is_none());
    });
    let began = Instant::now();
    partition(&hosts);
    let ends = both(nodes.each_mut(), |_, endpoint, _| next(endpoint).status);
    assert_eq!(ends, [Err(SILENT); 2]);
    assert_timed_out(began);
}

fn partition_before_the_handshake_fails_the_dial(transport: &str) {
    let hosts = two_hosts();
    let [mut a, mut b] =
        pair(&hosts, &[("transports", transport), BRIEF, ("connect_timeout", "3s")]);
    partition(&hosts);
    let began = Instant::now();
    let error = a.run(|endpoint, peer| endpoint.send(peer, 0, b"")).unwrap_err();
    assert_timed_out(began);
    assert!(matches!(error.kind(), ErrorKind::Unreachable(_)), "{error}");
    assert!(error.to_string().contains("10.0.1.2"), "{error}");
    heal(&hosts);
    greet([&mut a, &mut b]);
}

#[test]
fn tcp_host_that_goes_silent_behind_a_full_window_is_lost() {
    let hosts = two_hosts();
    let [mut a, mut b] = pair(&hosts, &[("transports", "tcp"), BRIEF, ("progress_thread", "off")]);
    greet([&mut a, &mut b]);
    let key = b
        .endpoint
        .register(vec![0; 32 << 20], selvedge::Registration::new(selvedge::Rights::all()))
        .unwrap()
        .1;
    let range = [selvedge::Range { key, address: 0, len: 32 << 20 }];
    a.run(|endpoint, peer| {
        endpoint.post(Request::write(peer, &range, vec![1; 32 << 20])).unwrap();
        assert!(endpoint.wait(Some(Duration::from_secs(4))).is_none(), "a busy peer was lost");
    });
    partition(&hosts);
    assert_eq!(a.run(|endpoint, _| next(endpoint).status), Err(SILENT));
}

#[test]
fn tcp_program_that_polls_less_often_than_the_listener_waits_for_a_greeting_connects() {
    let hosts = two_hosts();
    // Every connection takes a second, so the call that starts it never sees it made.
    hosts[1].filter("tcp flags == syn numgen inc mod 2 == 0 counter drop");
    let mut a = hosts[0].open(&[("transports", "tcp")], None);
    let mut b = hosts[1].open(&[("transports", "tcp"), ("peer_timeout", "200ms")], None);
    a.add(b.endpoint.address());
    both([&mut a, &mut b], |side, endpoint, peer| {
        if side == 0 {
            endpoint.post(Request::send(peer, vec![0; 8])).unwrap();
            let ended = (0..20).find_map(|_| {
                std::thread::sleep(Duration::from_millis(1500));
                endpoint.poll()
            });
            assert_eq!(ended.map(|done| done.status), Some(Ok(())));
        }
    });
    hosts[1].unfilter();
}

fn peer_that_was_given_up_on_one_side_only_is_reached_again(transport: &str) {
    let hosts = two_hosts();
    let mut a = hosts[0].open(&[("transports", transport), BRIEF], None);
    let mut b = hosts[1].open(&[("transports", transport), ("peer_timeout", "10min")], None);
    a.add(b.endpoint.address());
    b.add(a.endpoint.address());
    greet([&mut a, &mut b]);
    partition(&hosts);
    both([&mut a, &mut b], |side, endpoint, peer| {
        let mut traffic = Traffic::default();
        traffic.send(endpoint, peer, 0..u64::from(side == 0));
        traffic.run(endpoint, 0);
        assert_eq!(traffic.failures, [SILENT][side..]);
    });
    heal(&hosts);
    // The message that failed must not turn up among the new ones.
    both([&mut a, &mut b], |side, endpoint, peer| {
        let mut traffic = Traffic::default();
        match side {
            0 => traffic.send(endpoint, peer, 100..116),
            _ => traffic.expect(endpoint, PeerId::ANY, 100..116),
        }
        traffic.succeed(endpoint);
        assert_eq!(endpoint.usage().connections, 1, "the old link outlived the new one's start");
    });
    greet([&mut a, &mut b]);
}

/// A client sends to a well-known port, and its server answers.
fn visit<'a>(client: &mut Node<'a>, server: &mut Node<'a>, first: u64) {
    both([client, server], |side, endpoint, peer| {
        let peer = match side {
            0 => endpoint.send(peer, first, b"").map(|()| peer).unwrap(),
            _ => endpoint.receive(PeerId::ANY, first, &mut []).unwrap().peer,
        };
        exchange(endpoint, peer, first..first + 16);
    });
}

/// The server's host loses power and comes back, after the client has noticed or before.
fn restart(transport: &str, is_noticed: bool) {
    let timeout = if is_noticed { BRIEF } else { ("peer_timeout", "10min") };
    let settings = [("transports", transport), ("key", "restart"), ("linger", "10ms"), timeout];
    let hosts = two_hosts();
    let mut server = hosts[1].open(&settings, Some("10.0.1.2:7000"));
    let mut client = hosts[0].open(&settings, None);
    client.add("10.0.1.2:7000".parse().unwrap());
    visit(&mut client, &mut server, 0);

    let (began, mut old) = (Instant::now(), Traffic::default());
    partition(&hosts);
    drop(server);
    client.run(|endpoint, peer| old.send(endpoint, peer, 16..24));
    if is_noticed {
        client.run(|endpoint, _| old.run(endpoint, 0));
        assert_timed_out(began);
    }

    hosts[0].ip("link delete eth0");
    let rebooted = Host::new();
    cable([&hosts[0], &rebooted], "eth0", "10.0.1.");
    hosts[0].unfilter();
    let mut server = rebooted.open(&settings, Some("10.0.1.2:7000"));
    let old = std::sync::Mutex::new(old);
    both([&mut client, &mut server], |side, endpoint, _| {
        (side == 0).then(|| old.lock().unwrap().run(endpoint, 0))
    });
    let loss = if is_noticed { SILENT } else { ErrorKind::PeerLost(Loss::HungUp) };
    assert_eq!(old.into_inner().unwrap().failures, [loss; 8]);
    visit(&mut client, &mut server, 100);
}

fn host_that_vanishes_is_lost_and_is_reached_again_after_its_restart(transport: &str) {
    restart(transport, true);
}

fn restart_within_the_timeout_fails_old_work_and_takes_new(transport: &str) {
    restart(transport, false);
}
