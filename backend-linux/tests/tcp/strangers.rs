//! Bytes from programs that are not this transport.

use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Mutex;
use std::time::Duration;

use selvedge_core::Loss;
use selvedge_core::link::handshake::{Channel, GREETING_BYTES, Handshake, PARAMETER_BYTES};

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
    let channel = Channel { private: false, trusted: true };
    Handshake::dial(&Node::new().identity, channel, [1; 16], &node.address()).unwrap()
}

/// A plain socket that has been admitted, having sent its greetings a byte at a time.
fn admitted(node: &mut Node) -> TcpStream {
    let (mut stream, mut handshake) = (visit(node), handshake_with(node));
    while let Some(greeting) = handshake.reply(&[0; PARAMETER_BYTES]) {
        for byte in greeting {
            stream.write_all(&[byte]).unwrap();
            node.poll();
        }
        let mut answer = [0; GREETING_BYTES];
        run([node], |_| stream.read_exact(&mut answer).is_ok());
        handshake.receive(&answer).unwrap();
    }
    stream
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
    let (mut a, address) = (Node::new(), private_socket(21020));
    let listener = TcpListener::bind(address).unwrap();
    a.connect(address.into());
    drop((listener.accept().unwrap(), listener));
    let mut b = Setup { well_known: Some(address.into()), ..Setup::default() }.start();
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
fn a_length_that_no_frame_can_have_ends_the_link_after_the_frames_before_it() {
    const SEGMENT: u32 = 1 << 31;
    for length in [32_769, SEGMENT - 1, SEGMENT, SEGMENT + (1 << 20) + 1, u32::MAX] {
        let mut b = Node::new();
        let mut stream = admitted(&mut b);
        stream.write_all(&[head(2), b"ok".to_vec(), head(length)].concat()).unwrap();
        run([&mut b], |[b]| b.log(LINK).lost == Some(Loss::Nonsense));
        assert_eq!(b.log(LINK).frames, [(1, b"ok".to_vec())]);
    }
}

#[test]
fn a_frame_that_trickles_in_is_offered_whole_and_one_cut_short_never() {
    let mut b = Node::new();
    let mut stream = admitted(&mut b);
    for byte in [head(5), b"whole".to_vec(), head(5), b"cut".to_vec()].concat() {
        stream.write_all(&[byte]).unwrap();
        b.poll();
        assert!(b.log(LINK).frames.iter().all(|(_, body)| body == b"whole"));
    }
    drop(stream);
    run([&mut b], |[b]| b.log(LINK).lost == Some(Loss::HungUp));
    assert_eq!(b.log(LINK).frames, [(1, b"whole".to_vec())]);
}
