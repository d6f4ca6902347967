//! Which transport each peer gets, and settings that cannot be met.

use std::net::TcpListener;
use std::sync::atomic::{AtomicBool, Ordering};

use selvedge::{Endpoint, ErrorKind, Loss, Route};
use selvedge_networks::{config, serve_until};

fn open(transports: &str) -> Endpoint {
    Endpoint::with_config(&config(&[("transports", transports), ("iface", "lo")])).unwrap()
}

/// Sends a message to a new endpoint with these transports, and says how it went at both ends.
fn routes(hub: &mut Endpoint, transports: &str) -> (Route, Route) {
    let (mut other, done) = (open(transports), AtomicBool::new(false));
    let peer = hub.add_peer(&other.address()).unwrap();
    std::thread::scope(|scope| {
        let far_end = scope.spawn(|| {
            let from = other.receive(selvedge::PeerId::ANY, 1, &mut [0; 5]).unwrap().peer;
            other.send(from, 2, b"again").unwrap();
            serve_until(&mut other, &done);
            other.route(from).unwrap()
        });
        hub.send(peer, 1, b"hello").unwrap();
        hub.receive(peer, 2, &mut [0; 5]).unwrap();
        done.store(true, Ordering::Relaxed);
        (hub.route(peer).unwrap(), far_end.join().unwrap())
    })
}

#[test]
fn each_peer_gets_the_best_transport_that_it_has_and_the_reason_is_told() {
    let mut hub = open("shm,tcp,udp");
    for (theirs, chosen, passed_over) in [
        ("udp,tcp,shm", "shm", &[][..]),
        ("udp,tcp", "tcp", &["not shm"]),
        ("udp", "udp", &["not shm", "not tcp: the peer has not enabled"]),
    ] {
        let (near, far) = routes(&mut hub, theirs);
        assert_eq!([near.transport, far.transport], [chosen; 2]);
        assert!(passed_over.iter().all(|words| near.reason.contains(words)), "{near:?}");
        assert_eq!(far.reason, "the peer chose it");
    }
}

#[test]
fn a_peer_with_no_transport_in_common_is_unreachable() {
    let mut a = open("tcp");
    let peer = a.add_peer(&open("udp").address()).unwrap();
    assert_eq!(a.send(peer, 0, b"").unwrap_err().kind(), ErrorKind::Unreachable(Loss::NoRoute));
}

#[test]
fn a_network_setting_that_cannot_be_met_is_refused_although_shared_memory_would_work() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port().to_string();
    for (name, value) in [("IFACE", "nosuch9"), ("PORTS", &port)] {
        let config = config(&[("transports", "shm,tcp"), ("iface", "lo"), (name, value)]);
        let error = Endpoint::with_config(&config).expect_err(name);
        assert_eq!(error.kind(), ErrorKind::BadSetting);
        assert!(error.to_string().contains(&format!("SELVEDGE_{name}={value}")), "{error}");
    }
}
