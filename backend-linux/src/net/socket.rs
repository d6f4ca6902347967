//! Non-blocking IP sockets that a forked child does not keep.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV6};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::ptr;

use crate::os::{Descriptor, check};

const FLAGS: i32 = libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC;

/// A socket address as the kernel reads and writes it.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) union RawAddress {
    v4: libc::sockaddr_in,
    v6: libc::sockaddr_in6,
}

impl RawAddress {
    /// The length to pass beside a pointer to it, for either family.
    pub(crate) const LEN: libc::socklen_t = size_of::<Self>() as _;

    /// The address, if it is one of IP. A mapped IPv4 address is given as IPv4.
    pub(crate) fn get(&self) -> Option<SocketAddr> {
        // SAFETY: every byte is initialised, and it is long enough for either family.
        unsafe { Self::read(ptr::from_ref(self).cast()) }
    }

    /// # Safety
    /// `address` must be null, or as long as its family needs.
    pub(super) unsafe fn read(address: *const libc::sockaddr) -> Option<SocketAddr> {
        // SAFETY: the caller's promise.
        unsafe {
            match i32::from(address.as_ref()?.sa_family) {
                libc::AF_INET => {
                    let v4 = address.cast::<libc::sockaddr_in>().read_unaligned();
                    let ip = Ipv4Addr::from(v4.sin_addr.s_addr.to_ne_bytes());
                    Some((ip, u16::from_be(v4.sin_port)).into())
                }
                libc::AF_INET6 => {
                    let v6 = address.cast::<libc::sockaddr_in6>().read_unaligned();
                    let port = u16::from_be(v6.sin6_port);
                    Some(match IpAddr::from(v6.sin6_addr.s6_addr).to_canonical() {
                        IpAddr::V6(ip) => SocketAddrV6::new(ip, port, 0, v6.sin6_scope_id).into(),
                        ip => (ip, port).into(),
                    })
                }
                _ => None,
            }
        }
    }
}

impl Default for RawAddress {
    fn default() -> Self {
        // SAFETY: both forms are plain integers.
        unsafe { std::mem::zeroed() }
    }
}

impl From<SocketAddr> for RawAddress {
    fn from(address: SocketAddr) -> Self {
        let (mut raw, port) = (Self::default(), address.port().to_be());
        match address {
            SocketAddr::V4(v4) => {
                raw.v4.sin_family = libc::AF_INET as _;
                raw.v4.sin_port = port;
                raw.v4.sin_addr.s_addr = u32::from_ne_bytes(v4.ip().octets());
            }
            SocketAddr::V6(v6) => {
                raw.v6.sin6_family = libc::AF_INET6 as _;
                raw.v6.sin6_port = port;
                raw.v6.sin6_addr.s6_addr = v6.ip().octets();
                raw.v6.sin6_scope_id = v6.scope_id();
            }
        }
        raw
    }
}

/// TCP or UDP.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// TCP.
    Stream,
    /// UDP.
    Datagram,
}

/// A non-blocking socket. Writing to it never raises `SIGPIPE`.
#[derive(Debug)]
pub struct Socket(Descriptor);

impl Socket {
    /// An unbound socket of the same family as `like`.
    pub(crate) fn new(kind: Kind, like: IpAddr) -> io::Result<Self> {
        let family = if like.is_ipv4() { libc::AF_INET } else { libc::AF_INET6 };
        let kind = if kind == Kind::Stream { libc::SOCK_STREAM } else { libc::SOCK_DGRAM };
        // SAFETY: the call returns a new descriptor.
        unsafe { Descriptor::open(|| libc::socket(family, kind | FLAGS, 0)) }
            .map(|socket| Self(socket.out_of_the_way()))
    }

    /// Whether a read or an `accept` would find something.
    pub(crate) fn is_readable(&self) -> bool {
        self.0.is_readable()
    }

    /// Binds it to a local address.
    pub(crate) fn bind(&self, address: SocketAddr) -> io::Result<()> {
        let raw = RawAddress::from(address);
        // SAFETY: `raw` is valid for the length given.
        check(unsafe { libc::bind(self.as_raw_fd(), (&raw const raw).cast(), RawAddress::LEN) })
            .map(drop)
    }

    /// Starts to connect. A stream is writable, or has an error, once that has ended.
    pub(crate) fn connect(&self, address: SocketAddr) -> io::Result<()> {
        let (raw, fd) = (RawAddress::from(address), self.as_raw_fd());
        // SAFETY: `raw` is valid for the length given.
        match check(unsafe { libc::connect(fd, (&raw const raw).cast(), RawAddress::LEN) }) {
            Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => Err(error),
            _ => Ok(()),
        }
    }

    /// Listens, with the longest backlog that the system allows.
    pub(crate) fn listen(&self) -> io::Result<()> {
        // SAFETY: the call takes no pointer.
        check(unsafe { libc::listen(self.as_raw_fd(), i32::MAX) }).map(drop)
    }

    /// The next connection, and where it is from.
    pub(crate) fn accept(&self) -> io::Result<(Self, SocketAddr)> {
        let (mut raw, mut len, fd) = (RawAddress::default(), RawAddress::LEN, self.as_raw_fd());
        // SAFETY: `raw` is writable for `len` bytes, and the call returns a new descriptor.
        let accepted = unsafe {
            Descriptor::open(|| libc::accept4(fd, (&raw mut raw).cast(), &mut len, FLAGS))
        }?;
        Ok((Self(accepted.out_of_the_way()), raw.get().ok_or(io::ErrorKind::InvalidData)?))
    }

    /// The address that it is bound to.
    pub(crate) fn local_address(&self) -> io::Result<SocketAddr> {
        self.address(libc::getsockname)
    }

    /// The address that it is connected to.
    pub(crate) fn peer_address(&self) -> io::Result<SocketAddr> {
        self.address(libc::getpeername)
    }

    fn address(
        &self,
        call: unsafe extern "C" fn(i32, *mut libc::sockaddr, *mut libc::socklen_t) -> i32,
    ) -> io::Result<SocketAddr> {
        let (mut raw, mut len) = (RawAddress::default(), RawAddress::LEN);
        // SAFETY: `raw` is writable for `len` bytes.
        check(unsafe { call(self.as_raw_fd(), (&raw mut raw).cast(), &mut len) })?;
        Ok(raw.get().ok_or(io::ErrorKind::InvalidData)?)
    }

    /// Sets an option whose value is an integer.
    pub(crate) fn set_option(&self, level: i32, name: i32, value: i32) -> io::Result<()> {
        self.set_option_to(level, name, &value)
    }

    pub(crate) fn set_option_to<T: ?Sized>(
        &self,
        level: i32,
        name: i32,
        value: &T,
    ) -> io::Result<()> {
        let (start, len) = (ptr::from_ref(value).cast(), size_of_val(value) as libc::socklen_t);
        // SAFETY: `value` is valid for the length given.
        check(unsafe { libc::setsockopt(self.as_raw_fd(), level, name, start, len) }).map(drop)
    }

    /// Makes closing the socket drop what it has not delivered.
    pub(crate) fn reset_on_close(&self) {
        let never = libc::linger { l_onoff: 1, l_linger: 0 };
        let _ = self.set_option_to(libc::SOL_SOCKET, libc::SO_LINGER, &never);
    }

    pub(super) fn option_bytes(&self, level: i32, name: i32, to: &mut [u8]) -> io::Result<()> {
        let (fd, mut len) = (self.as_raw_fd(), to.len() as libc::socklen_t);
        // SAFETY: `to` is writable for `len` bytes.
        check(unsafe { libc::getsockopt(fd, level, name, to.as_mut_ptr().cast(), &mut len) })
            .map(drop)
    }

    /// Writes what fits of `bytes`.
    #[inline]
    pub fn send(&self, bytes: &[u8]) -> io::Result<usize> {
        let (fd, start) = (self.as_raw_fd(), bytes.as_ptr().cast());
        // SAFETY: `bytes` is readable for its length.
        check(unsafe { libc::send(fd, start, bytes.len(), libc::MSG_NOSIGNAL) }).map(|n| n as usize)
    }

    /// Reads what has come. Zero is the end of a stream.
    #[inline]
    pub fn receive(&self, to: &mut [u8]) -> io::Result<usize> {
        // SAFETY: `to` is writable for its length.
        check(unsafe { libc::recv(self.as_raw_fd(), to.as_mut_ptr().cast(), to.len(), 0) })
            .map(|count| count as usize)
    }

    /// Writes what fits of `parts`, in their order.
    #[inline]
    pub(crate) fn send_parts<const N: usize>(&self, parts: [&[u8]; N]) -> io::Result<usize> {
        if parts[1..].iter().all(|part| part.is_empty()) {
            return self.send(parts[0]);
        }
        let mut parts = parts.map(io::IoSlice::new);
        // SAFETY: zeroes are a message with no address and no control data.
        let mut message: libc::msghdr = unsafe { std::mem::zeroed() };
        (message.msg_iov, message.msg_iovlen) = (parts.as_mut_ptr().cast(), N as _);
        // SAFETY: an `IoSlice` is an `iovec`, and every part is readable for its length.
        check(unsafe { libc::sendmsg(self.as_raw_fd(), &message, libc::MSG_NOSIGNAL) })
            .map(|count| count as usize)
    }

    /// How many bytes the peer's kernel has yet to acknowledge. The end of the stream counts one.
    pub(crate) fn unacknowledged(&self) -> usize {
        let mut count: i32 = 0;
        // SAFETY: the request writes one integer.
        unsafe { libc::ioctl(self.as_raw_fd(), libc::TIOCOUTQ, &mut count) };
        count as usize
    }

    /// About how many bytes a write would take now.
    pub(crate) fn room(&self) -> usize {
        let mut info = [0; 24];
        let _ = self.option_bytes(libc::SOL_SOCKET, libc::SO_MEMINFO, &mut info);
        let (words, _) = info.as_chunks();
        let word = |at: i32| u32::from_ne_bytes(words[at as usize]) as usize;
        word(libc::SK_MEMINFO_SNDBUF).saturating_sub(word(libc::SK_MEMINFO_WMEM_QUEUED))
    }

    /// Whether a write would take some bytes now, or fail.
    pub(crate) fn is_writable(&self) -> bool {
        let mut watch = libc::pollfd { fd: self.as_raw_fd(), events: libc::POLLOUT, revents: 0 };
        // SAFETY: the entry outlives the call.
        unsafe { libc::poll(&mut watch, 1, 0) != 0 }
    }

    /// Ends one direction of a stream, or both. A stream that is broken already stays so.
    pub(crate) fn shut_down(&self, how: std::net::Shutdown) {
        let how = match how {
            std::net::Shutdown::Read => libc::SHUT_RD,
            std::net::Shutdown::Write => libc::SHUT_WR,
            std::net::Shutdown::Both => libc::SHUT_RDWR,
        };
        // SAFETY: the call takes no pointer.
        unsafe { libc::shutdown(self.as_raw_fd(), how) };
    }
}

impl AsRawFd for Socket {
    #[inline]
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
