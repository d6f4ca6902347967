//! The UDP transport's resident memory, in a process of its own so that nothing else counts.

#[path = "udp/peer.rs"]
#[allow(dead_code)]
mod peer;

use peer::{Peer, until};

fn resident_kib() -> usize {
    let text = std::fs::read_to_string("/proc/self/smaps_rollup").unwrap();
    let line = text.lines().find(|line| line.starts_with("Anonymous:")).unwrap();
    line.split_whitespace().nth(1).unwrap().parse().unwrap()
}

#[test]
fn idle_endpoints_and_idle_links_hold_little_memory() {
    let start = resident_kib();
    let mut peers = [Peer::new(), Peer::new()];
    peers.iter_mut().for_each(Peer::poll);
    let empty = resident_kib();
    assert!(empty - start <= 2 * 64, "{} KiB for two endpoints", empty - start);

    let address = peers[1].address();
    (0..1000).for_each(|_| peers[0].dial(address, b"hello"));
    until(&mut peers, |peers| {
        peers[1].links.iter().filter(|link| link.received == b"hello").count() == 1000
    });
    let linked = resident_kib() - empty;
    println!("{} KiB for two endpoints, {linked} KiB for 2,000 link ends", empty - start);
    assert!(linked <= 2 * 1000 * 6);
}
