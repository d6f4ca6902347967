//! A relay between one host and the card that drops datagrams, both ways.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4, UdpSocket};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, OnceLock};

pub struct Relay {
    /// Where the host finds the card, on loopback.
    pub address: SocketAddr,
    /// Datagrams dropped on the way to the card, and on the way back.
    pub dropped: Arc<[AtomicU32; 2]>,
}

/// A socket that talks only to `card`.
pub fn socket_to(card: SocketAddrV4) -> io::Result<UdpSocket> {
    let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?;
    socket.connect(card).map(|()| socket)
}

impl Relay {
    /// Starts threads that last as long as the test's process.
    pub fn start(card: SocketAddrV4, percent: u32) -> io::Result<Self> {
        let near = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
        let this = Self { address: near.local_addr()?, dropped: Arc::default() };
        let (sockets, host) = (Arc::new([near, socket_to(card)?]), Arc::new(OnceLock::new()));
        for way in 0..2 {
            let (sockets, host, dropped) = (sockets.clone(), host.clone(), this.dropped.clone());
            std::thread::spawn(move || {
                let (mut random, mut bytes) = (fastrand::Rng::with_seed(way as u64), [0; 2048]);
                while let Ok((len, from)) = sockets[way].recv_from(&mut bytes) {
                    let to = [card.into(), *host.get_or_init(|| from)][way];
                    match random.u32(..100) < percent {
                        true => _ = dropped[way].fetch_add(1, Ordering::Relaxed),
                        false => _ = sockets[1 - way].send_to(&bytes[..len], to),
                    }
                }
            });
        }
        Ok(this)
    }
}
