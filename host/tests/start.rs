//! `start` and `drain` hand completions over without a queue. Each must still come exactly once,
//! with its own buffer.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use selvedge::{Buffer, Config, Endpoint, Kind, PeerId, Report, Request, Started};

/// A sender and a receiver whose link is open, and how each knows the other.
fn pair(transport: &str) -> [(Endpoint, PeerId); 2] {
    let config = Config::default().with("transports", transport).unwrap();
    let config = config.with("iface", "lo").unwrap();
    let [mut a, mut b] = [(); 2].map(|()| Endpoint::with_config(&config).unwrap());
    let (to_b, to_a) = (a.add_peer(&b.address()).unwrap(), b.add_peer(&a.address()).unwrap());
    b.post(Request::receive(to_a, vec![0]).silent()).unwrap();
    a.post(Request::send(to_b, vec![0]).level(selvedge::Level::Matched)).unwrap();
    until(|| b.poll().is_none() && a.poll().is_some());
    [(a, to_b), (b, to_a)]
}

fn until(mut is_done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_done() {
        assert!(start.elapsed() < Duration::from_secs(60), "it never ends");
    }
}

fn bytes_of(number: u64) -> Vec<u8> {
    let len = [0, 8, 16, 17, 32, 33, 300, 5000, 70_000][number as usize % 17 % 9];
    vec![number as u8; len]
}

#[test]
fn any_mix_of_calls_ends_each_operation_once_with_its_own_buffer() {
    const COUNT: u64 = 2000;
    for transport in ["shm", "tcp", "udp"] {
        let (mut dice, mut sides) = (fastrand::Rng::with_seed(1), pair(transport));
        let (mut posted, mut ended) = ([0; 2], vec![[0; 2]; COUNT as usize]);
        let mut count = 0;
        until(|| {
            let mut end = |report: &Report, buffer: Option<Buffer>| {
                let (buffer, bytes) = (buffer.unwrap(), bytes_of(report.context));
                assert_eq!((report.status, report.len), (Ok(()), bytes.len()), "{transport}");
                assert!(buffer.as_slice() == Some(&bytes), "{transport}: {report:?}");
                ended[report.context as usize][usize::from(report.kind == Kind::Receive)] += 1;
                count += 1;
            };
            let side = dice.usize(..2);
            let (endpoint, peer) = &mut sides[side];
            for number in posted[side]..COUNT.min(posted[side] + dice.u64(..12)) {
                let request = match side {
                    0 => Request::send(*peer, bytes_of(number)),
                    _ => Request::receive(*peer, vec![!number as u8; bytes_of(number).len()]),
                };
                match dice.u8(..4) {
                    0 => _ = endpoint.post(request.context(number)).unwrap(),
                    _ => _ = endpoint.start(request.context(number), &mut end).unwrap(),
                }
                posted[side] += 1;
            }
            match dice.u8(..4) {
                0 => endpoint.poll().into_iter().for_each(|mut it| {
                    let buffer = it.buffer.take();
                    end(&it, buffer)
                }),
                _ => _ = endpoint.drain(&mut end),
            }
            count >= 2 * COUNT
        });
        assert!(ended.iter().all(|&it| it == [1, 1]), "{transport}");
    }
}

#[test]
fn a_send_that_ended_at_once_needs_no_more_from_its_sender() {
    let [(mut a, to_b), (mut b, to_a)] = pair("shm");
    let started = a.start(Request::send(to_b, vec![7; 8]), |_, _| {}).unwrap();
    assert_eq!(started, Started::Done);
    until(|| b.poll().is_none() && b.statistics(to_a).unwrap().depths.unexpected == 1);
    let mut got = None;
    let started = b.start(Request::receive(to_a, vec![0; 8]), |_, buffer| got = buffer).unwrap();
    assert_eq!((started, got.unwrap().as_slice()), (Started::Done, Some(&[7; 8][..])));
}

#[test]
fn a_panic_in_the_closure_loses_and_repeats_no_other_message() {
    for fatal in 0..8 {
        let [(mut a, to_b), (mut b, to_a)] = pair("shm");
        for number in 0..8 {
            b.post(Request::receive(to_a, vec![0; 1])).unwrap();
            a.start(Request::send(to_b, vec![number]), |_, _| {}).unwrap();
        }
        let mut seen = Vec::new();
        until(|| {
            let take = |_: &Report, buffer: Option<Buffer>| {
                seen.push(buffer.unwrap().as_slice().unwrap()[0]);
                assert_ne!(seen.last(), Some(&fatal));
            };
            _ = catch_unwind(AssertUnwindSafe(|| b.drain(take)));
            a.poll();
            seen.len() >= 8
        });
        assert_eq!(seen, Vec::from_iter(0..8));
    }
}
