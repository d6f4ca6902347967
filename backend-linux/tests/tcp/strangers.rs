//! Bytes from programs that are not this transport.

use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Mutex;
use std::time::Duration;

use selvedge_core::Loss;
use selvedge_core::link::handshake::{Channel, GREETING_BYTES, Handshake, Next, PARAMETER_BYTES};

use crate::node::*;

struct Recorder(Mutex<Vec<String>>);

static LOG: Recorder = Recorder(Mutex::new(Vec::new()));

impl log::Log for Recorder {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        self.0.lock().unwrap().push(record.args().to_string());
    }

    fn flush(&self) {}
}

fn visit(node: &Node) -> TcpStream {
    let _ = log::set_logger(&LOG);
    log::set_max_level(log::LevelFilter::Warn);
    let stream = TcpStream::connect(node.socket()).unwrap();
    stream.set_nonblocking(true).unwrap();
    stream.set_nodelay(true).unwrap();
    stream
}

fn is_dropped(mut stream: &TcpStream) -> bool {
    match stream.read(&mut [0; 512]) {
        Ok(count) => count == 0,
        Err(error) => error.kind() != ErrorKind::WouldBlock,
    }
}

#[track_caller]
fn expect_dropped(node: &mut Node, stream: &TcpStream, reason: &str) {
    let from = format!("{}:", stream.local_addr().unwrap());
    run([node], |_| is_dropped(stream));
    let log = LOG.0.lock().unwrap().clone();
    assert!(log.iter().any(|line| line.contains(&from) && line.contains(reason)), "{log:?}");
}

fn handshake_with(node: &Node) -> Handshake {
    let channel = Channel { is_trusted: true, ..Channel::UNKNOWN };
    Handshake::dial(&Node::new().identity, channel, [1; 32], &node.address()).unwrap()
}

/// A plain socket that has been admitted, having sent its greetings a byte at a time, and the
/// number of its first record.
fn admitted(node: &mut Node) -> (TcpStream, u32) {
    let (mut stream, mut handshake, mut first) = (visit(node), handshake_with(node), 0);
    while let Some(greeting) = handshake.reply(&[0; PARAMETER_BYTES]) {
        for byte in greeting {
            stream.write_all(&[byte]).unwrap();
            node.poll();
        }
        let mut answer = [0; GREETING_BYTES];
        run([node], |_| stream.read_exact(&mut answer).is_ok());
        if let Next::Open(peer) = handshake.receive(&answer, || false).unwrap() {
            first = peer.connection;
        }
    }
    (stream, first)
}

/// A record of frames in the clear.
fn record(first: u32, nth: u32, body: &[u8]) -> Vec<u8> {
    let words = [1 << 24 | body.len() as u32, first.wrapping_add(nth), first, 0];
    [&words.map(u32::to_le_bytes).concat(), body].concat()
}

fn head(length: u32) -> Vec<u8> {
    [&length.to_le_bytes()[..], &[1u64, 2, 3].map(u64::to_le_bytes).concat()].concat()
}

#[test]
fn another_protocol_another_version_and_a_wrong_seal_are_dropped_with_their_reason() {
    let mut b = Node::new();
    let hello = handshake_with(&b).reply(&[0; PARAMETER_BYTES]).unwrap();
    let (mut newer, mut forged) = (hello, hello);
    newer[4..6].fill(9);
    forged[GREETING_BYTES - 1] ^= 1;
    let cases: [(&[u8], _); 3] = [
        (b"GET / HTTP/1.1\r\n\r\n", "another protocol"),
        (&newer, "no wire version in common"),
        (&forged, "wrong token or job key"),
    ];
    for (bytes, reason) in cases {
        let mut stream = visit(&b);
        stream.write_all(bytes).unwrap();
        expect_dropped(&mut b, &stream, reason);
    }
    assert!(b.links.is_empty());
}

#[test]
fn a_silent_connection_is_dropped_in_time() {
    let mut b = with_timeouts(|t| t.peer = Duration::from_millis(100)).start();
    let stream = visit(&b);
    expect_dropped(&mut b, &stream, "no greeting in time");
}

#[test]
fn a_crowd_of_silent_connections_is_bounded_and_keeps_no_peer_out() {
    let (mut a, mut b) = (Node::new(), Node::new());
    let mut crowd: Vec<_> = (0..100).map(|_| visit(&b)).collect();
    a.connect(b.address());
    crowd.extend((0..100).map(|_| visit(&b)));
    run([&mut a, &mut b], |[a, _]| a.is_open(LINK));
    run([&mut b], |_| crowd.iter().filter(|stream| !is_dropped(stream)).count() <= 64);
    expect_dropped(&mut b, &crowd[0], "its place was needed");
}

#[test]
fn only_one_more_than_the_limit_displaces_the_oldest_unfinished_handshake() {
    raise_descriptor_limit();
    for (most, greets) in [(64, false), (1024, true)] {
        let mut b = Node::new();
        let hello = handshake_with(&b).reply(&[0; PARAMETER_BYTES]).unwrap();
        let arrive = |b: &mut Node| {
            let mut stream = visit(b);
            if greets {
                stream.write_all(&hello).unwrap();
                run([b], |_| stream.read_exact(&mut [0; GREETING_BYTES]).is_ok());
            }
            stream
        };
        let crowd: Vec<_> = (0..most).map(|_| arrive(&mut b)).collect();
        (0..most).for_each(|_| b.poll());
        assert!(!crowd.iter().any(is_dropped));
        let _last = arrive(&mut b);
        expect_dropped(&mut b, &crowd[0], "its place was needed");
        assert!(!crowd[1..].iter().any(is_dropped));
    }
}

fn raise_descriptor_limit() {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: `limit` is valid for both calls.
    unsafe {
        libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit);
        limit.rlim_cur = limit.rlim_max;
        libc::setrlimit(libc::RLIMIT_NOFILE, &limit);
    }
}

#[test]
fn a_dialler_that_is_dropped_in_the_handshake_comes_back_unnoticed() {
    let (key, address) = (Some("again"), private_socket(21020));
    let mut a = Setup { key, ..Setup::default() }.start();
    let listener = TcpListener::bind(address).unwrap();
    a.connect(address.into());
    drop((listener.accept().unwrap(), listener));
    let mut b = Setup { well_known: Some(address.into()), key, ..Setup::default() }.start();
    run([&mut a, &mut b], |[a, _]| a.is_open(LINK));
}

#[test]
fn dialling_another_program_fails() {
    for (answer, loss) in [(&b"SSH-2.0-other\r\n"[..], Loss::Nonsense), (b"", Loss::HungUp)] {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let mut a = with_timeouts(|t| t.connect = Duration::from_millis(100)).start();
        a.connect(listener.local_addr().unwrap().into());
        run([&mut a], |[a]| {
            if let Ok((mut stream, _)) = listener.accept() {
                stream.write_all(answer).unwrap();
            }
            a.log(LINK).lost.is_some()
        });
        assert_eq!(a.log(LINK).lost, Some(loss));
    }
}

#[test]
fn a_length_that_no_frame_or_record_can_have_ends_the_link_after_the_frames_before_it() {
    for nth in 0..5 {
        let mut b = Node::trusting();
        let (mut stream, first) = admitted(&mut b);
        let bad = [
            record(first, 1, &head(1)),
            record(first, 1, &head(u32::MAX)),
            record(first, 1, &head(0)[..27]),
            record(first, 1, &[0; 1 << 16])[..16].to_vec(),
            record(first.wrapping_add(1), 0, &head(0)),
        ];
        let good = record(first, 0, &[head(2), b"ok".to_vec()].concat());
        stream.write_all(&[&good[..], &bad[nth]].concat()).unwrap();
        run([&mut b], |[b]| b.log(LINK).lost == Some(Loss::Nonsense));
        assert_eq!(b.log(LINK).frames, [(1, b"ok".to_vec())]);
    }
}

#[test]
fn a_record_that_trickles_in_is_offered_whole_and_one_cut_short_never() {
    let mut b = Node::trusting();
    let (mut stream, first) = admitted(&mut b);
    let records =
        [0, 1].map(|nth| record(first, nth, &[head(5), b"whole".to_vec()].concat())).concat();
    for &byte in &records[..records.len() - 2] {
        stream.write_all(&[byte]).unwrap();
        b.poll();
        assert!(b.log(LINK).frames.iter().all(|(_, body)| body == b"whole"));
    }
    drop(stream);
    run([&mut b], |[b]| b.log(LINK).lost == Some(Loss::HungUp));
    assert_eq!(b.log(LINK).frames, [(1, b"whole".to_vec())]);
}
