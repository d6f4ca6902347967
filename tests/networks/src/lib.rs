//! Checked traffic between endpoints, for the tests of the socket transports.

pub mod helper;

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use selvedge::{Completion, Config, Endpoint, ErrorKind, Kind, Level, PeerId, Request};

/// How long anything may take before a test calls it a hang.
pub const PATIENCE: Duration = Duration::from_secs(90);

const SIZES: [usize; 8] = [8, 0, 700, 1, 5000, 64, 40_000, 90_000];

/// The default configuration with these settings.
pub fn config(settings: &[(&str, &str)]) -> Config {
    settings
        .iter()
        .fold(Config::default(), |config, (name, value)| config.with(name, value).unwrap())
}

/// A child that is killed when this is dropped.
pub struct Reaped(pub std::process::Child);

impl Drop for Reaped {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

/// Lets this process open `count` descriptors.
pub fn allow_descriptors(count: u64) {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: `limit` is valid for both calls.
    unsafe {
        libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit);
        limit.rlim_cur = limit.rlim_max;
        libc::setrlimit(libc::RLIMIT_NOFILE, &limit);
    }
    assert!(limit.rlim_cur >= count, "this test needs a `ulimit -Hn` of {count}");
}

/// The message with this number. Its length and every byte depend on the number.
pub fn message(number: u64) -> Vec<u8> {
    let byte = |at: u64| ((at ^ number << 20).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as u8;
    (0..SIZES[number as usize % SIZES.len()] as u64).map(byte).collect()
}

/// The next completion.
pub fn next(endpoint: &mut Endpoint) -> Completion {
    endpoint.wait(Some(PATIENCE)).expect("an operation neither completed nor failed")
}

/// Makes progress until `done` is set.
pub fn serve_until(endpoint: &mut Endpoint, done: &AtomicBool) {
    let began = Instant::now();
    while !done.load(Ordering::Relaxed) && began.elapsed() < PATIENCE {
        endpoint.wait_until(Some(Duration::from_millis(5)), |_| None::<()>);
    }
}

/// Numbered messages to and from one peer. Each must arrive once, whole and in order, or fail.
#[derive(Debug, Default)]
pub struct Traffic {
    pending: usize,
    /// The messages that the peer has acknowledged.
    pub delivered: Vec<u64>,
    /// The messages that have come.
    pub received: Vec<u64>,
    /// Why operations failed.
    pub failures: Vec<ErrorKind>,
}

impl Traffic {
    /// Posts the messages with these numbers.
    pub fn send(&mut self, endpoint: &mut Endpoint, to: PeerId, numbers: std::ops::Range<u64>) {
        for number in numbers {
            let request = Request::send(to, message(number)).tag(number).context(number);
            endpoint.post(request.level(Level::Delivered)).unwrap();
            self.pending += 1;
        }
    }

    /// Posts receives that take any tag, so that only order brings each its own number.
    pub fn expect(&mut self, endpoint: &mut Endpoint, from: PeerId, numbers: std::ops::Range<u64>) {
        for number in numbers {
            let request = Request::receive(from, vec![0; 100_000]).ignore(u64::MAX);
            endpoint.post(request.context(number)).unwrap();
            self.pending += 1;
        }
    }

    /// Waits until at most `left` operations are pending, and checks those that end.
    pub fn run(&mut self, endpoint: &mut Endpoint, left: usize) {
        while self.pending > left {
            let done = next(endpoint);
            self.pending -= 1;
            match (done.status, done.kind) {
                (Err(error), _) => self.failures.push(error),
                (Ok(()), Kind::Send) => self.delivered.push(done.context),
                (Ok(()), _) => {
                    assert_eq!(done.tag, done.context, "a message was lost, repeated or overtaken");
                    let bytes = done.buffer.as_ref().unwrap().as_slice().unwrap();
                    assert!(bytes[..done.len] == message(done.tag), "message {} changed", done.tag);
                    self.received.push(done.tag);
                }
            }
        }
    }

    /// Waits for every operation, and requires that none has failed.
    pub fn succeed(&mut self, endpoint: &mut Endpoint) {
        self.run(endpoint, 0);
        assert_eq!(self.failures, []);
    }
}

/// Sends the messages with these numbers and receives the same from the peer.
pub fn exchange(endpoint: &mut Endpoint, peer: PeerId, numbers: std::ops::Range<u64>) {
    let mut traffic = Traffic::default();
    traffic.send(endpoint, peer, numbers.clone());
    traffic.expect(endpoint, peer, numbers);
    traffic.succeed(endpoint);
}
