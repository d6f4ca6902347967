//! Whose a socket on this host is, on the kernel's word (`sock_diag(7)`).

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsRawFd;

use super::Kind;
use crate::os::{Descriptor, check};
use crate::report;

const SOCK_DIAG_BY_FAMILY: u16 = 20;
/// Where an answer has the socket's user and its inode.
const USER_AT: usize = 80;

/// Whether the socket that is bound to `peer`, and talks to `own`, is this user's.
pub(crate) fn is_same_user(kind: Kind, own: SocketAddr, peer: SocketAddr) -> bool {
    // The kernel would match a local wildcard socket to another host's address.
    if !peer.ip().is_loopback() {
        return false;
    }
    let user = user_of(kind, own, peer).unwrap_or_else(|error| {
        report!("cannot tell whose socket {peer} is: {error}. Set SELVEDGE_KEY on both sides");
        None
    });
    // SAFETY: the call takes no pointer.
    user == Some(unsafe { libc::geteuid() })
}

fn user_of(kind: Kind, own: SocketAddr, peer: SocketAddr) -> io::Result<Option<u32>> {
    // The kernel reads the pair as a socket's own for TCP, and as an arriving packet's for UDP.
    let (protocol, ends) = match kind {
        Kind::Stream => (libc::IPPROTO_TCP, [peer, own]),
        Kind::Datagram => (libc::IPPROTO_UDP, [own, peer]),
    };
    let family = if peer.is_ipv4() { libc::AF_INET } else { libc::AF_INET6 };
    let mut request = [0; 72];
    request[..4].copy_from_slice(&72u32.to_ne_bytes());
    request[4..6].copy_from_slice(&SOCK_DIAG_BY_FAMILY.to_ne_bytes());
    request[6..8].copy_from_slice(&(libc::NLM_F_REQUEST as u16).to_ne_bytes());
    (request[16], request[17]) = (family as u8, protocol as u8);
    for (nth, end) in ends.into_iter().enumerate() {
        request[24 + 2 * nth..][..2].copy_from_slice(&end.port().to_be_bytes());
        match (end.ip(), &mut request[28 + 16 * nth..]) {
            (IpAddr::V4(ip), place) => place[..4].copy_from_slice(&ip.octets()),
            (IpAddr::V6(ip), place) => place[..16].copy_from_slice(&ip.octets()),
        }
    }
    // Any state, and any cookie.
    request[20..24].fill(0xff);
    request[64..].fill(0xff);
    let mut answer = [0; 512];
    // SAFETY: `socket` returns a new descriptor, and each buffer is valid for its length.
    unsafe {
        let kind = libc::SOCK_DGRAM | libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC;
        let socket =
            Descriptor::open(|| libc::socket(libc::AF_NETLINK, kind, libc::NETLINK_SOCK_DIAG))?;
        check(libc::send(socket.as_raw_fd(), request.as_ptr().cast(), request.len(), 0))?;
        check(libc::recv(socket.as_raw_fd(), answer.as_mut_ptr().cast(), answer.len(), 0))?;
    }
    let word = |at: usize| u32::from_ne_bytes(std::array::from_fn(|i| answer[at + i]));
    if answer[4..6] != SOCK_DIAG_BY_FAMILY.to_ne_bytes() {
        return Err(io::Error::from_raw_os_error(-(word(16) as i32)));
    }
    // A socket that its process has closed shows as root's, with no inode.
    Ok((word(USER_AT + 4) != 0).then_some(word(USER_AT)))
}
