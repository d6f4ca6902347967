//! One endpoint with a thousand TCP peers. The only test of its program, which it measures.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use selvedge::{Address, Endpoint, PeerId, Request};
use selvedge_networks::{PATIENCE, Reaped, allow_descriptors, config, message, next};

const PROCESSES: u64 = 8;
const PEERS: u64 = 1000;
/// The hub's address and the first peer's number, in a process of peers.
const ORDERS: &str = "CROWD_ORDERS";
/// A tag that no numbered message has.
const GOODBYE: u64 = u64::MAX;

fn open() -> Endpoint {
    // Nine processes that spin would only keep each other from the cores.
    let settings = [("transports", "tcp"), ("iface", "lo"), ("spin", "0")];
    Endpoint::with_config(&config(&settings)).unwrap()
}

fn resident_bytes() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
    line.trim().trim_end_matches(" kB").parse::<u64>().unwrap() * 1024
}

/// Each peer introduces itself, and then echoes every message until it is told to go.
fn be_peers(hub: Address, first: u64) {
    let mut peers: Vec<_> = (0..PEERS / PROCESSES).map(|_| open()).collect();
    for (number, peer) in (first..).zip(&mut peers) {
        let hub = peer.add_peer(&hub).unwrap();
        peer.send(hub, number, &number.to_le_bytes()).unwrap();
    }
    loop {
        for peer in &mut peers {
            peer.post(Request::receive(PeerId::ANY, vec![0; 100_000]).ignore(u64::MAX)).unwrap();
            let done = next(peer);
            if done.tag == GOODBYE {
                return;
            }
            let bytes = &done.buffer.as_ref().unwrap().as_slice().unwrap()[..done.len];
            peer.send(done.peer, done.tag, bytes).unwrap();
        }
    }
}

#[test]
fn a_thousand_peers_exchange_messages_and_take_16_kib_each_when_idle() {
    allow_descriptors(2 * PEERS);
    if let Ok(orders) = std::env::var(ORDERS) {
        let (hub, first) = orders.split_once(' ').unwrap();
        return be_peers(hub.parse().unwrap(), first.parse().unwrap());
    }
    let mut hub = open();
    // Messages of every size, and room for one, all resident before the count begins.
    let messages: Vec<std::sync::Arc<[u8]>> = (0..8).map(|number| message(number).into()).collect();
    let mut room = vec![1; 100_000];
    let before = resident_bytes();
    let start = |process| {
        let orders = format!("{} {}", hub.address(), process * PEERS / PROCESSES);
        let mut command = Command::new(std::env::current_exe().unwrap());
        Reaped(
            command.env(ORDERS, orders).arg("--nocapture").stdout(Stdio::null()).spawn().unwrap(),
        )
    };
    let _processes: Vec<_> = (0..PROCESSES).map(start).collect();

    let mut peers = vec![PeerId::ANY; PEERS as usize];
    for _ in 0..PEERS {
        hub.post(Request::receive(PeerId::ANY, vec![0; 8]).ignore(u64::MAX)).unwrap();
        let done = next(&mut hub);
        assert_eq!(done.buffer.as_ref().unwrap().as_slice().unwrap(), done.tag.to_le_bytes());
        assert_eq!(std::mem::replace(&mut peers[done.tag as usize], done.peer), PeerId::ANY);
    }
    for round in 0..8 {
        let message = |number: usize| &messages[(number + round) % messages.len()];
        for (number, &peer) in peers.iter().enumerate() {
            hub.post(Request::send(peer, message(number).clone()).tag(number as u64).silent())
                .unwrap();
        }
        for (number, &peer) in peers.iter().enumerate() {
            hub.post(Request::receive(peer, room).tag(number as u64)).unwrap();
            let done = next(&mut hub);
            done.result().unwrap();
            let len = done.len;
            room = done.buffer.unwrap().into_vec().unwrap();
            assert!(room[..len] == **message(number), "peer {number} in round {round}");
        }
    }
    assert!(peers.iter().all(|&peer| hub.route(peer).unwrap().transport == "tcp"));

    let (began, per_peer) = (Instant::now(), || resident_bytes().saturating_sub(before) / PEERS);
    while per_peer() > 16 << 10 || began.elapsed() < Duration::from_millis(1500) {
        assert!(began.elapsed() < PATIENCE / 9, "an idle peer takes {} bytes", per_peer());
        assert!(hub.wait(Some(Duration::from_millis(100))).is_none());
    }
    println!("an idle peer takes {} bytes", per_peer());
    for &first in peers.iter().step_by((PEERS / PROCESSES) as usize) {
        hub.send(first, GOODBYE, &[]).unwrap();
    }
}
