//! Long streams on shared memory: the lane wraps, and on AMD takes over from direct copies.

use std::time::{Duration, Instant};

use selvedge::{Config, Endpoint, Memory, PeerId, Range, Registration, Request, Rights};
use selvedge_linux::shm::Shm;

const WINDOW: usize = 16;

/// The tests decide whose turn it is.
fn config() -> Config {
    let settings = [("transports", "shm"), ("linger", "0"), ("progress_thread", "off")];
    settings.iter().fold(Config::default(), |it, (name, value)| it.with(name, value).unwrap())
}

fn pair(config: &Config) -> (Endpoint, Endpoint, PeerId) {
    let [mut near, far] = [(); 2].map(|()| Endpoint::with_config(config).unwrap());
    let peer = near.add_peer(&far.address()).unwrap();
    (near, far, peer)
}

fn pattern(seed: usize, len: usize) -> Vec<u8> {
    (0..len).map(|at| (seed + at + at / 251) as u8).collect()
}

fn filled(bytes: &[u8]) -> Memory {
    let memory = Memory::new(bytes.len()).unwrap();
    memory.write(0, bytes);
    memory
}

fn contents(memory: &Memory) -> Vec<u8> {
    let mut bytes = vec![0; memory.len()];
    memory.read(0, &mut bytes);
    bytes
}

fn finish(near: &mut Endpoint, far: &mut Endpoint, left: usize) {
    finish_ahead(near, far, left, 1);
}

/// Gives `near` this many turns for each of `far`'s.
fn finish_ahead(near: &mut Endpoint, far: &mut Endpoint, mut left: usize, turns: usize) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while left > 0 {
        assert!(Instant::now() < deadline, "{}{}", near.dump(), far.dump());
        for _ in 0..turns {
            left -= near.drain(|report, _| report.status.unwrap());
        }
        left -= far.drain(|report, _| report.status.unwrap());
    }
}

#[test]
fn messages_of_mixed_lengths_stay_whole_over_many_laps() {
    let (mut near, mut far, peer) = pair(&config());
    let lengths = [8, 33, 97, 257, 480, 481, 2047, 8192, 8193, 20_001, 32_768, 32_769, 70_000];
    for round in 0..120 {
        let sent = (0..WINDOW).map(|nth| round * WINDOW + nth);
        let sent: Vec<_> = sent.map(|nth| pattern(nth, lengths[nth % lengths.len()])).collect();
        let places: Vec<_> = sent.iter().map(|bytes| Memory::new(bytes.len()).unwrap()).collect();
        for (bytes, place) in sent.iter().zip(&places) {
            far.post(Request::receive(PeerId::ANY, place.clone())).unwrap();
            near.post(Request::send(peer, filled(bytes))).unwrap();
        }
        finish(&mut near, &mut far, 2 * WINDOW);
        assert!(places.iter().map(contents).eq(sent), "round {round}");
    }
}

#[test]
fn sender_far_ahead_of_its_receiver_overwrites_nothing() {
    // Four wide lanes, so that the lane fills both before it widens and after.
    const LEN: usize = 8 << 20;
    let (mut near, mut far, peer) = pair(&config().with("cross_memory", "off").unwrap());
    for round in 0..3 {
        let (bytes, place) = (pattern(round, LEN), Memory::new(LEN).unwrap());
        far.post(Request::receive(PeerId::ANY, place.clone())).unwrap();
        near.post(Request::send(peer, filled(&bytes))).unwrap();
        finish_ahead(&mut near, &mut far, 2, 200);
        assert!(contents(&place) == bytes, "round {round}");
    }
}

#[test]
fn queued_writes_land_in_order_whichever_way_each_goes() {
    const LEN: usize = 200_000;
    let (mut near, mut far, peer) = pair(&config());
    let region = Memory::new(LEN + WINDOW * 1000).unwrap();
    let (_, key) = far.register(region.clone(), Registration::new(Rights::WRITE)).unwrap();
    let mut expected = contents(&region);
    for round in 0..4 {
        for nth in 0..WINDOW {
            let bytes = pattern(round * WINDOW + nth, LEN);
            expected[nth * 1000..][..LEN].copy_from_slice(&bytes);
            let range = [Range { key, address: nth as u64 * 1000, len: LEN as u64 }];
            near.post(Request::write(peer, &range, filled(&bytes))).unwrap();
        }
        finish(&mut near, &mut far, WINDOW);
        assert!(contents(&region) == expected, "round {round}");
    }
    if Shm::copy_routine() == "avx2" {
        let direct = far.statistics(PeerId::ANY).unwrap().direct_bytes;
        assert!(direct < (2 * WINDOW * LEN) as u64, "the lane did not take over: {direct}");
    }
}
