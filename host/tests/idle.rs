//! What an endpoint does when its program is not busy. It is a program of its own, because it
//! reads the process's resident memory.

use std::time::Duration;

use selvedge::{Config, Endpoint, PeerId, Request};

fn shared_kib() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("RssShmem:")).unwrap();
    line.trim().trim_end_matches(" kB").parse().unwrap()
}

#[test]
fn a_sleeper_frees_the_lane_that_a_burst_filled() {
    let config = Config::default().with("transports", "shm").unwrap();
    let [mut sender, mut receiver] = [(); 2].map(|()| Endpoint::with_config(&config).unwrap());
    let peer = sender.add_peer(&receiver.address()).unwrap();
    let before = shared_kib();
    for _ in 0..100 {
        sender.post(Request::send(peer, vec![1; 4096]).silent()).unwrap();
        receiver.post(Request::receive(PeerId::ANY, vec![0; 4096])).unwrap();
        let mut tries =
            (0..10_000).map(|_| sender.poll().or(receiver.wait(Some(Duration::from_millis(1)))));
        assert_eq!(tries.find_map(|done| done).unwrap().status, Ok(()));
    }
    assert!(receiver.wait(Some(Duration::from_millis(10))).is_none());
    assert!(sender.wait(Some(Duration::from_secs(2))).is_none());
    // Both ends of the link are in this process.
    let kept = shared_kib().saturating_sub(before);
    assert!(kept <= 2 * 32, "{kept} KiB of shared memory is still resident");
}
