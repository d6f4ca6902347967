//! The system calls: batches in both directions, with segmentation offload, and ICMP errors.

use std::io;
use std::mem::{MaybeUninit, zeroed};
use std::net::SocketAddr;
use std::ops::Range;
use std::os::fd::AsRawFd;

use selvedge_core::Loss;
use selvedge_core::link::datagram::BATCH;

use crate::net::{RawAddress, Socket};
use crate::os::check;

/// The most packets read at once.
pub(super) const PACKETS: usize = 8;
/// Room for the longest packet that the kernel can coalesce.
const PACKET_BYTES: usize = 64 << 10;
pub(super) const INBOX_BYTES: usize = PACKETS * PACKET_BYTES;
/// The socket buffers asked for. The system's limit may grant less.
const SOCKET_BUFFER: i32 = 4 << 20;

/// Sets a socket's options, and returns whether it has segmentation offload.
pub(super) fn configure(socket: &Socket, is_ipv6: bool) -> bool {
    // Each is an improvement that the transport can do without.
    let set = |level, name, value| socket.set_option(level, name, value).is_ok();
    set(libc::SOL_SOCKET, libc::SO_RCVBUF, SOCKET_BUFFER);
    set(libc::SOL_SOCKET, libc::SO_SNDBUF, SOCKET_BUFFER);
    set(libc::IPPROTO_IP, libc::IP_RECVERR, 1);
    if is_ipv6 {
        set(libc::IPPROTO_IPV6, libc::IPV6_RECVERR, 1);
    }
    set(libc::IPPROTO_UDP, libc::UDP_GRO, 1);
    set(libc::IPPROTO_UDP, libc::UDP_SEGMENT, 0)
}

/// One control message. Its value follows the header with no padding, as `CMSG_DATA` expects.
#[repr(C)]
struct Control<T> {
    header: libc::cmsghdr,
    value: T,
}

impl<T> Control<T> {
    fn is(&self, level: i32, kind: i32) -> bool {
        (self.header.cmsg_level, self.header.cmsg_type) == (level, kind)
    }
}

fn message<T>(
    address: *mut RawAddress,
    (pieces, count): (*mut libc::iovec, usize),
    control: Option<*mut Control<T>>,
) -> libc::mmsghdr {
    // SAFETY: the structure is plain integers and pointers.
    let mut message: libc::mmsghdr = unsafe { zeroed() };
    let header = &mut message.msg_hdr;
    (header.msg_name, header.msg_namelen) = (address.cast(), RawAddress::LEN);
    (header.msg_iov, header.msg_iovlen) = (pieces, count as _);
    if let Some(control) = control {
        (header.msg_control, header.msg_controllen) =
            (control.cast(), size_of::<Control<T>>() as _);
    }
    message
}

fn piece(start: *const u8, len: usize) -> libc::iovec {
    libc::iovec { iov_base: start.cast_mut().cast(), iov_len: len }
}

/// How many datagrams at the front can leave as one packet: those of one length, and one shorter.
fn run_length(datagrams: &[&[u8]]) -> usize {
    let len = datagrams[0].len();
    let equal = datagrams.iter().take_while(|datagram| datagram.len() == len).count();
    equal + usize::from(datagrams.get(equal).is_some_and(|datagram| datagram.len() < len))
}

/// Sends at least one of `datagrams` with one call, and returns how many.
#[inline]
pub(super) fn send(
    socket: &Socket,
    to: SocketAddr,
    datagrams: &[&[u8]],
    offload: bool,
) -> io::Result<usize> {
    let to = RawAddress::from(to);
    let [datagram] = datagrams else { return send_many(socket, to, datagrams, offload) };
    let (fd, start, to) = (socket.as_raw_fd(), datagram.as_ptr().cast(), (&raw const to).cast());
    // SAFETY: both pointers are readable for the lengths given.
    check(unsafe { libc::sendto(fd, start, datagram.len(), 0, to, RawAddress::LEN) }).map(|_| 1)
}

fn send_many(
    socket: &Socket,
    mut to: RawAddress,
    datagrams: &[&[u8]],
    offload: bool,
) -> io::Result<usize> {
    let datagrams = &datagrams[..datagrams.len().min(BATCH)];
    let mut pieces = [piece(std::ptr::null(), 0); BATCH];
    for (to, datagram) in pieces.iter_mut().zip(datagrams) {
        *to = piece(datagram.as_ptr(), datagram.len());
    }
    let mut messages = [const { MaybeUninit::<libc::mmsghdr>::uninit() }; BATCH];
    let mut controls = [const { MaybeUninit::<Control<u16>>::uninit() }; BATCH];
    // How many datagrams the first so many messages hold.
    let mut totals = [0; BATCH + 1];
    let (pieces, mut controls, mut count) = (pieces.as_mut_ptr(), controls.iter_mut(), 0);
    while let rest @ [first, ..] = &datagrams[totals[count]..] {
        let run = if offload { run_length(rest) } else { 1 };
        let control = controls.next().filter(|_| run > 1).map(|control| {
            // SAFETY: the structure is plain integers.
            let mut header: libc::cmsghdr = unsafe { zeroed() };
            (header.cmsg_level, header.cmsg_type) = (libc::IPPROTO_UDP, libc::UDP_SEGMENT);
            header.cmsg_len = (size_of::<libc::cmsghdr>() + size_of::<u16>()) as _;
            &raw mut *control.write(Control { header, value: first.len() as u16 })
        });
        let pieces = (pieces.wrapping_add(totals[count]), run);
        messages[count].write(message(&raw mut to, pieces, control));
        totals[count + 1] = totals[count] + run;
        count += 1;
    }
    let (fd, messages) = (socket.as_raw_fd(), messages.as_mut_ptr().cast());
    // SAFETY: `count` messages are written, and all that they point to outlives the call.
    check(unsafe { libc::sendmmsg(fd, messages, count as _, 0) }).map(|sent| totals[sent as usize])
}

/// Bytes in the inbox: one datagram, or several that the kernel has joined.
#[derive(Clone, Debug)]
pub(super) struct Packet {
    pub(super) from: SocketAddr,
    pub(super) bytes: Range<usize>,
    /// The length of each datagram but the last.
    pub(super) stride: usize,
}

/// Reads up to `MOST` packets into `inbox`.
#[inline]
pub(super) fn receive<const MOST: usize>(
    socket: &Socket,
    inbox: &mut [u8],
    mut each: impl FnMut(Packet),
) -> io::Result<usize> {
    let inbox = inbox[..MOST * PACKET_BYTES].as_mut_ptr();
    // SAFETY: all three are plain integers.
    let mut places: [(RawAddress, libc::iovec, Control<i32>); MOST] = unsafe { zeroed() };
    let mut starts = (0..).step_by(PACKET_BYTES);
    let mut messages = places.each_mut().map(|(from, room, control)| {
        *room = piece(inbox.wrapping_add(starts.next().unwrap_or(0)), PACKET_BYTES);
        message(from, (room, 1), Some(control))
    });
    let (fd, forever) = (socket.as_raw_fd(), std::ptr::null_mut());
    // SAFETY: each message points to its own places and its own part of the inbox.
    let count = check(unsafe { libc::recvmmsg(fd, messages.as_mut_ptr(), MOST as _, 0, forever) })?;
    for (at, (from, _, control)) in places.iter().enumerate().take(count as usize) {
        let Some(from) = from.get() else { continue };
        let (start, len) = (at * PACKET_BYTES, messages[at].msg_len as usize);
        let is_joined = control.is(libc::IPPROTO_UDP, libc::UDP_GRO) && control.value > 0;
        let stride = if is_joined { control.value as usize } else { len };
        each(Packet { from, bytes: start..start + len, stride });
    }
    Ok(count as usize)
}

/// Reads one entry of the error queue. If it tells that a datagram could not be delivered, gives
/// the destination, the length of the datagram's start, which is now in `inbox`, and the cause.
pub(super) fn receive_error(
    socket: &Socket,
    inbox: &mut [u8],
) -> io::Result<Option<(SocketAddr, usize, Loss)>> {
    // SAFETY: the structure is plain integers.
    let mut control: Control<ErrorReport> = unsafe { zeroed() };
    let (mut to, mut room) = (RawAddress::default(), piece(inbox.as_mut_ptr(), inbox.len()));
    let mut message = message(&raw mut to, (&raw mut room, 1), Some(&raw mut control)).msg_hdr;
    // SAFETY: the message points to places that are writable for the lengths given.
    let len =
        check(unsafe { libc::recvmsg(socket.as_raw_fd(), &mut message, libc::MSG_ERRQUEUE) })?;
    let error = control.value.error;
    let is_icmp = (control.is(libc::IPPROTO_IP, libc::IP_RECVERR)
        || control.is(libc::IPPROTO_IPV6, libc::IPV6_RECVERR))
        && matches!(error.ee_origin, libc::SO_EE_ORIGIN_ICMP | libc::SO_EE_ORIGIN_ICMP6);
    let loss = match error.ee_errno as i32 {
        // The kernel has learned the path's MTU, and will fragment the repeat.
        libc::EMSGSIZE => return Ok(None),
        libc::ECONNREFUSED => Loss::HungUp,
        _ => Loss::NoRoute,
    };
    Ok(to.get().filter(|_| is_icmp).map(|to| (to, len as usize, loss)))
}

#[repr(C)]
struct ErrorReport {
    error: libc::sock_extended_err,
    reporter: RawAddress,
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;
    use std::time::Duration;

    use super::*;
    use crate::net::Kind;

    fn bound() -> (Socket, SocketAddr) {
        let socket = Socket::new(Kind::Datagram, Ipv4Addr::LOCALHOST.into()).unwrap();
        socket.bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
        let address = socket.local_address().unwrap();
        (socket, address)
    }

    #[test]
    fn a_batch_arrives_as_the_same_datagrams_with_and_without_offload() {
        let lengths = [1400, 1400, 1400, 90, 90, 200, 200, 33, 1400];
        let sent: Vec<_> = (0..).zip(lengths).map(|(byte, len)| vec![byte; len]).collect();
        let ((a, from), (b, to)) = (bound(), bound());
        let has_offload = configure(&a, false) && configure(&b, false);
        let mut inbox = vec![0; INBOX_BYTES];
        for (offload, expected) in [(false, 9), (has_offload, if has_offload { 4 } else { 9 })] {
            let batch: Vec<_> = sent.iter().map(Vec::as_slice).collect();
            assert_eq!(send(&a, to, &batch, offload).unwrap(), 9);
            let (mut got, mut count) = (Vec::new(), 0);
            for _ in 0..10_000 {
                let mut packets = Vec::new();
                count += receive::<PACKETS>(&b, &mut inbox, |it| packets.push(it)).unwrap_or(0);
                for packet in packets {
                    assert_eq!(packet.from, from);
                    got.extend(inbox[packet.bytes].chunks(packet.stride).map(<[u8]>::to_vec));
                }
                if got.len() == sent.len() {
                    break;
                }
                std::thread::sleep(Duration::from_millis(1));
            }
            assert_eq!((&got, count), (&sent, expected));
        }
    }
}
