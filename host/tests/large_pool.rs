//! A pool of unexpected bytes that 32 bits cannot count. It is a program of its own, so that the
//! memory goes back at once.

use selvedge::{Config, Endpoint, Level, Peek, PeerId, Request};

const LEN: usize = 4096;
const COUNT: u64 = (4 << 30) / LEN as u64 + 10_000;

#[test]
fn more_than_4_gib_of_unexpected_payloads_are_held_and_come_back_whole() {
    let mut config = Config::default().with("transports", "shm").unwrap();
    let mut sender = Endpoint::with_config(&config).unwrap();
    config.set("unexpected_bytes", "5GiB").unwrap();
    config.set("unexpected", "2M").unwrap();
    let mut receiver = Endpoint::with_config(&config).unwrap();
    assert_eq!(receiver.limits().unexpected_bytes, 5 << 30);
    let peer = sender.add_peer(&receiver.address()).unwrap();
    let stamp = |bytes: &mut [u8], number: u64| {
        bytes[..8].copy_from_slice(&number.to_le_bytes());
        bytes[LEN - 8..].copy_from_slice(&number.to_be_bytes());
    };

    let mut bytes = vec![7; LEN];
    for number in 0..COUNT {
        stamp(&mut bytes, number);
        sender.post(Request::send(peer, bytes.clone()).tag(0).level(Level::Delivered)).unwrap();
        let done = (0..100_000).find_map(|_| receiver.poll().or(sender.poll()));
        assert_eq!(done.map(|done| done.status), Some(Ok(())), "message {number}");
    }
    // Whatever is received now was held by the receiver.
    drop(sender);
    let mut room = vec![0; LEN];
    for number in 0..COUNT {
        stamp(&mut bytes, number);
        assert!(receiver.peek(Peek::new(PeerId::ANY).tag(0)).unwrap().is_some(), "{number}");
        receiver.receive(PeerId::ANY, 0, &mut room).unwrap();
        assert!(room == bytes, "message {number}");
    }
}
