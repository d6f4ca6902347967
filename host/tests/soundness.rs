//! What safe code may do without making the library touch freed memory or a closed descriptor.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use selvedge::{Config, Endpoint, Level, PeerId, Request, Shared};

const PATIENCE: Option<Duration> = Some(Duration::from_secs(60));

fn settings() -> Config {
    Config::default().with("transports", "shm").unwrap().with("linger", "10ms").unwrap()
}

fn open() -> Endpoint {
    Endpoint::with_config(&settings()).unwrap()
}

/// Panics at the first refusal of a peer.
struct Touchy(AtomicBool);

impl log::Log for Touchy {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        let is_refusal = record.args().to_string().starts_with("refused ");
        assert!(!is_refusal || self.0.swap(true, Ordering::Relaxed), "the logger gives up");
    }

    fn flush(&self) {}
}

#[test]
fn a_panic_while_a_domain_closes_frees_no_buffer_that_the_engine_has() {
    static LOGGER: Touchy = Touchy(AtomicBool::new(false));
    log::set_logger(&LOGGER).unwrap();
    log::set_max_level(log::LevelFilter::Warn);
    // The closing thread must be the one that refuses.
    let mut narrow = settings().with("progress_thread", "off").unwrap();
    (narrow.limits.connections, narrow.timeouts.linger) = (1, Duration::from_millis(500));
    let mut closing = Endpoint::with_config(&narrow).unwrap();
    let (receiver, mut stranger) = (open(), open());
    let bytes: Arc<[u8]> = vec![1; 1 << 20].into();
    let peer = closing.add_peer(&receiver.address()).unwrap();
    closing.post(Request::send(peer, bytes.clone())).unwrap();
    let peer = stranger.add_peer(&closing.address()).unwrap();
    stranger.inject(peer, 0, b"").unwrap();
    assert!(catch_unwind(AssertUnwindSafe(|| drop(closing))).is_err());
    assert_eq!(Arc::strong_count(&bytes), 2);
}

#[test]
fn a_domain_that_replaces_a_shared_one_is_slept_on_in_its_place() {
    let shared = Shared::with_progress_thread(open()).unwrap();
    let old = std::mem::replace(&mut *shared.lock(), open());
    let mut sender = open();
    let peer = sender.add_peer(&shared.lock().address()).unwrap();
    shared.lock().post(Request::receive(PeerId::ANY, vec![0; 8])).unwrap();
    // Time for the progress thread to fall asleep.
    std::thread::sleep(Duration::from_millis(100));
    sender.post(Request::send(peer, vec![1; 8]).level(Level::Matched)).unwrap();
    assert_eq!(sender.wait(PATIENCE).map(|done| done.status), Some(Ok(())));
    drop(old);
}
