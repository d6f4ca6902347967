//! The UDP transport over real sockets. The protocol itself is tested in the core.

mod peer;

use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::time::{Duration, Instant};

use peer::{Peer, logged_about, until};
use selvedge_core::Loss;
use selvedge_core::transport::{Carry, Connect, LinkId, PortId};
use selvedge_linux::{Backend, Timeouts};

/// A port on a loopback address that only this process uses, so nothing else can come to hold it.
fn own_socket(port: u16) -> SocketAddr {
    (Ipv4Addr::from_bits(0x7f80_0000 | std::process::id()), port).into()
}

fn linked(mut peers: [Peer; 2]) -> [Peer; 2] {
    let address = peers[1].address();
    peers[0].dial(address, b"hello");
    until(&mut peers, |peers| peers[1].has(b"hello"));
    peers
}

#[test]
fn long_streams_cross_intact_both_ways_over_ipv4_and_ipv6() {
    let bytes: Vec<_> = (0..2_000_000u32).flat_map(u32::to_le_bytes).collect();
    for socket in ["127.0.0.1:0", "[::1]:0"] {
        let socket: SocketAddr = socket.parse().unwrap();
        if UdpSocket::bind(socket).is_err() {
            eprintln!("skipped {socket}: this host has no such address");
            continue;
        }
        let mut peers = [(); 2].map(|()| Peer::holding(socket, "job"));
        let (a, b) = (peers[0].address(), peers[1].address());
        peers[0].dial(b, &bytes);
        peers[1].dial(a, &bytes[1..]);
        until(&mut peers, |peers| peers[1].has(&bytes) && peers[0].has(&bytes[1..]));
        assert_eq!((peers[0].links.len(), peers[1].links.len()), (1, 1));
    }
}

#[test]
fn more_busy_ports_than_are_read_directly_all_make_progress() {
    let mut peers = [Peer::new(), Peer::new()];
    (1..12).for_each(|_| peers[1].open_port("127.0.0.1:0".parse().unwrap(), "job"));
    for (byte, life) in (0..).zip(peers[1].lives.clone()) {
        peers[0].dial(life.into(), &[byte; 200_000]);
    }
    until(&mut peers, |peers| (0..12).all(|byte| peers[1].has(&[byte; 200_000])));
}

#[test]
fn a_dead_exact_address_is_reported_without_waiting_and_disturbs_no_other_link() {
    let dead = Peer::holding(own_socket(0), "job").address();
    let mut peers = linked([Peer::new(), Peer::new()]);
    peers[0].dial(dead, b"");
    peers[0].links[0].outgoing.extend(b" again");
    until(&mut peers, |peers| peers[0].links[1].lost.is_some() && peers[1].has(b"hello again"));
    assert_eq!((peers[0].links[0].lost, peers[0].links[1].lost), (None, Some(Loss::HungUp)));
}

#[test]
fn the_last_frames_of_a_dead_peer_come_before_its_loss() {
    let [mut a, mut b] = linked([Peer::holding(own_socket(0), "job"), Peer::new()]);
    a.links[0].outgoing.extend(b" and goodbye");
    a.poll();
    drop(a);
    // This provokes the error while the frame is still unread.
    assert!(b.udp.send_segment(LinkId(0), Default::default(), span_of(b"anybody?")) > 0);
    b.udp.flush();
    let mut peers = [b];
    until(&mut peers, |peers| peers[0].links[0].lost.is_some());
    assert!(peers[0].has(b"hello and goodbye"));
    assert_eq!(peers[0].links[0].lost, Some(Loss::HungUp));
}

fn span_of(bytes: &'static [u8]) -> selvedge_core::Span {
    // SAFETY: the bytes are static, and the transport only reads them.
    unsafe { selvedge_core::Span::new(bytes.as_ptr().cast_mut(), bytes.len()) }
}

#[test]
fn a_well_known_port_is_retried_until_it_is_held_or_the_connect_timeout_passes() {
    let mut timeouts = Timeouts::default();
    timeouts.connect = Duration::from_millis(100);
    let mut peers = vec![Peer::new(), Peer::without_port(timeouts)];
    peers[1].open_port(own_socket(0), "job");
    let began = Instant::now();
    peers.iter_mut().for_each(|peer| peer.dial(own_socket(21_100).into(), b"patient"));
    until(&mut peers, |peers| peers[1].links[0].lost.is_some());
    assert!(began.elapsed() >= timeouts.connect);
    assert_eq!(peers[1].links[0].lost, Some(Loss::Absent));
    peers.push(Peer::holding(own_socket(21_100), "job"));
    until(&mut peers, |peers| peers[2].has(b"patient"));
}

#[test]
fn a_wrong_key_is_refused_and_logged() {
    let mut peers = [Peer::holding(own_socket(0), "one"), Peer::holding(own_socket(0), "two")];
    let socket = peers[1].socket();
    peers[0].dial(socket.into(), b"secret");
    until(&mut peers, |peers| peers[0].links[0].lost.is_some());
    assert_eq!((peers[0].links[0].lost, peers[1].links.len()), (Some(Loss::Refused), 0));
    assert!(logged_about(peers[0].socket())[0].contains("the wrong token or job key"));
}

#[test]
fn other_protocols_are_dropped_unanswered_with_a_bounded_log() {
    let mut peers = linked([Peer::new(), Peer::new()]);
    let stranger = UdpSocket::bind(own_socket(0)).unwrap();
    let began = Instant::now();
    for round in 0..100 {
        for bytes in [&b"GET / HTTP/1.1\r\n\r\n"[..], &[], &[0; 184], &[0xff; 65_507]] {
            stranger.send_to(bytes, peers[1].socket()).unwrap();
        }
        peers[0].links[0].outgoing.push(round);
        until(&mut peers, |peers| peers[1].has(&peers[0].links[0].outgoing));
    }
    let lines = logged_about(stranger.local_addr().unwrap());
    assert!(lines[0].ends_with("damaged, oversized or of another protocol"));
    assert!(lines.len() as u64 <= 10 * (began.elapsed().as_secs() + 2));
    stranger.set_nonblocking(true).unwrap();
    assert!(stranger.recv(&mut [0; 8]).is_err());
}

#[test]
fn a_quiet_link_goes_cold_and_new_frames_make_the_descriptor_readable() {
    let mut peers = linked([Peer::new(), Peer::new()]);
    for round in 0..3 {
        // Enough reads in a row take the socket out of the poller.
        for byte in 0..50 {
            peers[0].links[0].outgoing.push(byte);
            until(&mut peers, |peers| peers[1].has(&peers[0].links[0].outgoing));
        }
        until(&mut peers, |peers| {
            let is_cold =
                if round == 0 { !peers[1].udp.is_hot() } else { peers[1].udp.prepare_sleep() };
            is_cold && !peers[1].is_readable(0)
        });
        assert!(!peers[1].udp.is_hot());
        peers[0].links[0].outgoing.push(0);
        peers[0].poll();
        assert!(peers[1].is_readable(20_000));
    }
}

#[test]
fn an_endpoint_with_no_peers_has_no_timer() {
    let mut peer = Peer::new();
    assert_eq!(peer.udp.service(selvedge_linux::os::now(), false), None);
    assert!(!peer.udp.is_hot() && peer.udp.prepare_sleep());
}

#[test]
fn a_closed_port_delivers_hangs_up_and_can_be_held_again() {
    let mut peers = linked([Peer::new(), Peer::holding(own_socket(21_101), "job")]);
    assert!(peers[1].udp.send_segment(LinkId(0), Default::default(), span_of(b"farewell")) > 0);
    peers[1].udp.close(LinkId(0));
    peers[1].udp.close_port(PortId(0));
    until(&mut peers, |peers| peers.iter().all(|peer| peer.links[0].lost.is_some()));
    assert!(peers[0].has(b"farewell"));
    assert_eq!(peers[0].links[0].lost, Some(Loss::HungUp));
    peers[1].open_port(own_socket(21_101), "job");
    peers[0].dial(own_socket(21_101).into(), b"again");
    until(&mut peers, |peers| peers[1].has(b"again"));
}

#[test]
fn an_address_that_udp_cannot_reach_says_why() {
    let peer = Peer::new();
    let why = |text: &str| peer.udp.reaches(PortId(0), &text.parse().unwrap()).err();
    assert!(why("[::1]:9").unwrap().contains("IPv6"));
    assert!(why("name:server").unwrap().contains("shared memory"));
    assert_eq!(why("127.0.0.1:9"), None);
}
