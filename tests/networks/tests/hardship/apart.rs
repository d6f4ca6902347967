//! What the stories have in common.

use std::time::{Duration, Instant};

use selvedge::{Address, Completion, Config, Endpoint, Level, PeerId, Request};
pub use selvedge_networks::helper::{Helper, alone, hear, say, with_helpers};
use selvedge_networks::{PATIENCE, config, message};

/// Requires exactly one line that has all of these words.
#[track_caller]
pub fn assert_told_once(told: &str, words: &[&str]) {
    let lines = told.lines().filter(|line| words.iter().all(|word| line.contains(word)));
    assert_eq!(lines.count(), 1, "{words:?} in:\n{told}");
}

pub fn settings(transport: &str) -> Config {
    let mut config =
        config(&[("transports", transport), ("iface", "lo"), ("spin", "0"), ("linger", "10ms")]);
    config.limits = selvedge::Limits::TINY;
    (config.limits.connections, config.limits.peers, config.limits.sends) = (1200, 1200, 1200);
    config
}

pub fn open(transport: &str) -> Endpoint {
    Endpoint::with_config(&settings(transport)).unwrap()
}

/// One that stands for a stopped peer, except while the test drives it.
pub fn open_by_hand(transport: &str) -> Endpoint {
    Endpoint::with_config(&settings(transport).with("progress_thread", "off").unwrap()).unwrap()
}

/// Drives two endpoints until the first has a completion.
pub fn complete(first: &mut Endpoint, other: &mut Endpoint) -> Completion {
    let began = Instant::now();
    loop {
        other.progress();
        if let Some(done) = first.wait(Some(Duration::from_millis(1))) {
            return done;
        }
        assert!(began.elapsed() < PATIENCE / 3, "an operation neither completed nor failed");
    }
}

/// Posts a short message that ends only when the peer has it.
pub fn greet(from: &mut Endpoint, to: &Address) -> PeerId {
    let peer = from.add_peer(to).unwrap();
    from.post(Request::send(peer, message(0)).tag(u64::MAX).level(Level::Delivered)).unwrap();
    peer
}

pub fn limit(resource: u32, soft: u64, hard: u64) {
    let limit = libc::rlimit { rlim_cur: soft as _, rlim_max: hard as _ };
    // SAFETY: `limit` is valid for the call.
    assert_eq!(unsafe { libc::setrlimit(resource as _, &limit) }, 0);
}
