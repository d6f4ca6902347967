//! Refusals and stalls reach the user, by default and once, with the peer, the cause and the remedy.

use std::time::Duration;

use selvedge::{Address, Endpoint, ErrorKind, Level, Loss, Request};
use selvedge_networks::message;

use crate::apart::*;

/// An endpoint at its limit of connections, and the peer that it is connected to.
fn full(transport: &str) -> [Endpoint; 2] {
    let mut config = settings(transport);
    (config.limits.connections, config.progress_thread) = (1, false);
    let (mut hub, mut first) = (Endpoint::with_config(&config).unwrap(), open(transport));
    greet(&mut first, &hub.address());
    complete(&mut first, &mut hub).result().unwrap();
    [hub, first]
}

#[test]
fn a_send_that_must_arrive_fails_at_a_full_endpoint_which_says_why() {
    let told = alone(|| {
        for transport in ["shm", "tcp", "udp"] {
            let [mut hub, _first] = full(transport);
            for _ in 0..2 {
                let mut late = open(transport);
                let peer = late.add_peer(&hub.address()).unwrap();
                late.post(Request::send(peer, message(0)).level(Level::Arrived)).unwrap();
                let status = complete(&mut late, &mut hub).status;
                assert_eq!(status, Err(ErrorKind::Unreachable(Loss::TooManyPeers)), "{transport}");
            }
        }
    });
    let refusals =
        told.lines().filter(|it| it.contains(": refused ") && it.contains("raise it here"));
    assert_eq!(refusals.count(), 3, "{told}");
}

#[test]
fn both_sides_tell_of_a_completed_send_that_a_refusal_loses() {
    let told = alone(|| {
        let ([mut hub, _first], mut late) = (full("shm"), open("shm"));
        let peer = late.add_peer(&hub.address()).unwrap();
        late.send(peer, 0, &message(0)).unwrap();
        late.post(Request::receive(peer, vec![0; 8])).unwrap();
        complete(&mut late, &mut hub).result().unwrap_err();
    });
    assert_told_once(&told, &["refused endpoint", "messages that it had sent", "`connections`"]);
    assert_told_once(&told, &["never admitted", "may be lost", "`connections`"]);
}

#[test]
fn a_listener_tells_of_a_peer_with_the_wrong_key() {
    let told = alone(|| {
        for transport in ["shm", "tcp", "udp"] {
            let name: Address = match transport {
                "shm" => Address::named(&format!("keyed-{}", std::process::id())).unwrap(),
                "tcp" => {
                    std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().into()
                }
                _ => std::net::UdpSocket::bind("127.0.0.1:0").unwrap().local_addr().unwrap().into(),
            };
            let keyed = |key: &str| settings(transport).with("key", &key.repeat(32)).unwrap();
            let mut hub = Endpoint::listen(&keyed("1"), &name).unwrap();
            let mut other = Endpoint::with_config(&keyed("2")).unwrap();
            greet(&mut other, &name);
            complete(&mut other, &mut hub).result().unwrap_err();
        }
    });
    let refusals =
        told.lines().filter(|it| it.contains(": refused ") && it.contains("SELVEDGE_KEY"));
    assert_eq!(refusals.count(), 3, "{told}");
}

#[test]
fn a_dial_that_waits_for_seconds_says_why_once() {
    let told = alone(|| {
        let nobody = Address::named(&format!("nobody-{}", std::process::id())).unwrap();
        let busy = ["tcp", "udp"].map(open_by_hand);
        let targets = [("shm", nobody), ("tcp", busy[0].address()), ("udp", busy[1].address())];
        std::thread::scope(|scope| {
            for (transport, address) in targets {
                scope.spawn(move || {
                    let mut endpoint = open(transport);
                    greet(&mut endpoint, &address);
                    assert!(endpoint.wait(Some(Duration::from_secs(8))).is_none());
                });
            }
        });
    });
    assert_told_once(&told, &["name:nobody-", "by shm", "nothing listens there yet"]);
    assert_told_once(&told, &["endpoint ", "by tcp", "has not accepted", "progress thread"]);
    assert_told_once(&told, &["endpoint ", "by udp", "has not answered"]);
}

#[test]
fn a_peer_with_no_transport_in_common_is_told_apart_from_a_network_that_is_down() {
    let told = alone(|| {
        let (mut near, far) = (open("shm"), open("tcp"));
        let peer = near.add_peer(&far.address()).unwrap();
        for _ in 0..3 {
            let error = near.send(peer, 0, &[]).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Unreachable(Loss::NoRoute));
            assert!(error.to_string().contains("the network link is up"), "{error}");
        }
    });
    assert_told_once(&told, &["no enabled transport", "not shm: the peer has not enabled it"]);
}

#[test]
fn closing_tells_once_of_completed_sends_that_busy_peers_have_not_taken() {
    let told = alone(|| {
        let (mut sender, mut busy) = (open("udp"), ["udp"; 3].map(open_by_hand));
        for receiver in &mut busy {
            let peer = greet(&mut sender, &receiver.address());
            complete(&mut sender, receiver).result().unwrap();
            sender.send(peer, 0, &message(0)).unwrap();
        }
        drop(sender);
    });
    assert_told_once(&told, &["closed before 127.0.0.1", "may be lost", "`linger`"]);
}
