//! Somebody on the path, who reads, changes, repeats and cuts what passes.

use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::time::Duration;

use selvedge_core::link::handshake::GREETING_BYTES;
use selvedge_linux::net::Settings;
use selvedge_linux::{Backend, Protection};

use crate::node::*;

/// One direction of one connection.
struct Flow {
    from: TcpStream,
    to: TcpStream,
    seen: usize,
    waiting: Vec<u8>,
}

/// It stands before both nodes' listeners, so every rail passes it.
#[derive(Default)]
struct Meddler {
    doors: Vec<(TcpListener, SocketAddr)>,
    connections: Vec<[Flow; 2]>,
    capture: Vec<u8>,
    made: usize,
}

impl Meddler {
    fn before(&mut self, mut node: Node) -> Node {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let (real, door) = (node.socket(), listener.local_addr().unwrap());
        self.doors.push((listener, real));
        node.identity.life.tcp = door.port();
        node.tcp.publish(PORT, &node.identity);
        node
    }

    /// Passes bytes on. `change` gets those that follow a handshake, and says whether to go on.
    fn relay(&mut self, mut change: impl FnMut(&mut Vec<u8>) -> bool) {
        for (listener, real) in &self.doors {
            if let Ok((near, _)) = listener.accept() {
                let far = TcpStream::connect(real).unwrap();
                let flow = |from: &TcpStream, to: &TcpStream| {
                    from.set_nonblocking(true).and(from.set_nodelay(true)).unwrap();
                    let (from, to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                    Flow { from, to, seen: 0, waiting: Vec::new() }
                };
                self.connections.push([flow(&near, &far), flow(&far, &near)]);
                self.made += 1;
            }
        }
        let is_passing = |error: std::io::Error| error.kind() == ErrorKind::WouldBlock;
        self.connections.retain_mut(|flows| {
            flows.iter_mut().all(|flow| {
                let mut bytes = vec![0; 20_000];
                let mut goes_on = match flow.from.read(&mut bytes) {
                    Ok(len) => (bytes.truncate(len), len > 0).1,
                    Err(error) => (bytes.clear(), is_passing(error)).1,
                };
                self.capture.extend(&bytes);
                let before = std::mem::replace(&mut flow.seen, 0);
                flow.seen = before + bytes.len();
                if before >= 2 * GREETING_BYTES && !bytes.is_empty() {
                    goes_on &= change(&mut bytes);
                }
                flow.waiting.extend(bytes);
                let sent = flow.to.write(&flow.waiting).map(|len| drop(flow.waiting.drain(..len)));
                goes_on && sent.map_or_else(is_passing, |()| true)
            })
        });
    }
}

/// Sends `count` frames each way, and requires each to arrive once, whole and in order.
fn exchange(
    trusted: [&str; 2],
    count: u64,
    mut change: impl FnMut(&mut Vec<u8>) -> bool,
) -> (Meddler, Protection) {
    let mut meddler = Meddler::default();
    let [mut a, mut b] = trusted.map(|trusted| {
        let mut settings = Settings::loopback();
        settings.trusted = trusted.parse().unwrap();
        // A record whose length was raised is given up at half of this.
        let setup = with_timeouts(|it| it.peer = Duration::from_secs(4));
        meddler.before(Setup { settings: Some(settings), ..setup }.start())
    });
    let wanted = Vec::from_iter(
        (0..count).map(|word| (word, pattern(word, [8, 40, 3000, 30_000][word as usize % 4]))),
    );
    let mut sent = [0; 2];
    a.connect(b.address());
    run([&mut a, &mut b], |nodes| {
        meddler.relay(&mut change);
        for (node, sent) in nodes.iter_mut().zip(&mut sent) {
            assert!(node.links.len() <= 1 && node.links.values().all(|log| log.lost.is_none()));
            let next = wanted.get(*sent).filter(|_| node.is_open(LINK));
            let is_ahead = || *sent > node.log(LINK).frames.len() + 20;
            let next = next.filter(|_| !is_ahead());
            *sent += usize::from(next.is_some_and(|(word, body)| node.send(LINK, *word, body)));
        }
        nodes.iter().all(|node| node.is_open(LINK) && node.log(LINK).frames.len() == wanted.len())
    });
    assert!(a.log(LINK).frames == wanted && b.log(LINK).frames == wanted);
    assert_eq!(a.tcp.protection(LINK), b.tcp.protection(LINK));
    (meddler, a.tcp.protection(LINK))
}

fn dice(mut state: u64) -> impl FnMut(usize) -> usize {
    move |bound| {
        state = state.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(1);
        (state >> 33) as usize % bound
    }
}

#[test]
fn a_capture_shows_headers_and_payloads_only_if_both_sides_trust_the_network() {
    for trusted in [["", ""], ["lo", ""], ["", "127.0.0.0/8"], ["lo", "127.0.0.0/8"]] {
        let (meddler, protection) = exchange(trusted, 8, |_| true);
        let is_clear = !trusted.contains(&"");
        assert_eq!(protection, if is_clear { Protection::Trusted } else { Protection::Encrypted });
        for secret in [pattern(1, 24), [1u64, 2, 3].map(u64::to_le_bytes).concat()] {
            assert_eq!(meddler.capture.windows(24).any(|it| it == secret), is_clear);
        }
    }
}

#[test]
fn altered_replayed_and_truncated_records_never_arrive_and_lose_nothing() {
    let (mut below, mut earlier, mut harms) = (dice(1), Vec::new(), 0);
    let (meddler, _) = exchange([""; 2], 1200, |bytes| {
        let (at, before) = (below(bytes.len()), std::mem::replace(&mut earlier, bytes.clone()));
        match below(100) {
            0 => bytes[at] ^= 1 << below(8),
            1 => bytes.extend(before),
            2 => bytes.extend(bytes.clone()),
            3 => bytes.truncate(at),
            _ => return true,
        }
        harms += 1;
        true
    });
    assert!(harms > 30 && meddler.made > 20, "{harms} harms, {} connections", meddler.made);
}

#[test]
fn connections_that_are_cut_with_bytes_on_their_way_lose_nothing_even_in_the_clear() {
    for trusted in ["", "lo"] {
        let mut below = dice(2);
        let (meddler, _) = exchange([trusted; 2], 1000, |bytes| {
            let is_cut = below(20) == 0;
            bytes.truncate(if is_cut { below(bytes.len()) } else { bytes.len() });
            !is_cut
        });
        assert!(meddler.made > 50, "{} connections", meddler.made);
    }
}
