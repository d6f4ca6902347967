//! Non-blocking Unix sockets that keep message boundaries and carry descriptors.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::{mem, ptr};

use super::{Descriptor, Resource, check};

const FLAGS: i32 = libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC;

/// A listening or a connected socket.
#[derive(Debug)]
pub(crate) struct LocalSocket(Descriptor);

/// Who is at the other end, on the kernel's word.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Credentials {
    /// Its process id as this process sees it; zero if it is in an unrelated pid namespace.
    pub(crate) pid: i32,
    pub(crate) same_user: bool,
}

impl Credentials {
    /// Whether that process numbers processes as this one does.
    pub(crate) fn shares_ids(self) -> bool {
        let space = |process| std::fs::read_link(format!("/proc/{process}/ns/pid")).ok();
        let (theirs, own) = (space(self.pid.to_string()), space("self".into()));
        self.pid != 0 && theirs.is_some() && theirs == own
    }

    /// The process, if copies may be aimed at it. Another user's could pass its socket on and
    /// become a program that it has no right to write to, which a privileged copier would do for it.
    pub(crate) fn copy_target(self) -> Option<i32> {
        self.same_user.then_some(self.pid)
    }
}

/// Room for a control message with exactly one descriptor, so the kernel can pass no more.
#[repr(C)]
struct Control {
    header: libc::cmsghdr,
    fd: RawFd,
}

const CONTROL_LEN: usize = mem::offset_of!(Control, fd) + size_of::<RawFd>();

impl LocalSocket {
    /// `name` is a path, or a zero byte and an abstract name.
    pub(crate) fn listen(name: &[u8]) -> io::Result<Self> {
        let socket = Self::open(name, libc::bind)?;
        // SAFETY: a plain call on an open socket.
        check(unsafe { libc::listen(socket.0.as_raw_fd(), i32::MAX) })?;
        Ok(socket)
    }

    pub(crate) fn connect(name: &[u8]) -> io::Result<Self> {
        Self::open(name, libc::connect)
    }

    fn open(
        name: &[u8],
        call: unsafe extern "C" fn(i32, *const libc::sockaddr, libc::socklen_t) -> i32,
    ) -> io::Result<Self> {
        let mut address = libc::sockaddr_un { sun_family: libc::AF_UNIX as _, sun_path: [0; 108] };
        if name.len() >= address.sun_path.len() {
            return Err(io::Error::from_raw_os_error(libc::ENAMETOOLONG));
        }
        address.sun_path.iter_mut().zip(name).for_each(|(to, &byte)| *to = byte as _);
        let len = mem::offset_of!(libc::sockaddr_un, sun_path) + name.len();
        // SAFETY: `socket` returns a new descriptor, and `address` is valid for `len` bytes.
        unsafe {
            let socket =
                Descriptor::open(|| libc::socket(libc::AF_UNIX, libc::SOCK_SEQPACKET | FLAGS, 0))?;
            check(call(socket.as_raw_fd(), (&raw const address).cast(), len as _))?;
            Ok(Self(socket.out_of_the_way()))
        }
    }

    pub(crate) fn accept(&self) -> io::Result<Self> {
        let fd = self.0.as_raw_fd();
        // SAFETY: the call returns a new descriptor.
        unsafe { Descriptor::open(|| libc::accept4(fd, ptr::null_mut(), ptr::null_mut(), FLAGS)) }
            .map(|socket| Self(socket.out_of_the_way()))
    }

    pub(crate) fn credentials(&self) -> io::Result<Credentials> {
        let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
        let mut len = size_of_val(&peer) as libc::socklen_t;
        // SAFETY: `peer` has room for `len` bytes.
        let user = unsafe {
            let place = (&raw mut peer).cast();
            check(libc::getsockopt(
                self.0.as_raw_fd(),
                libc::SOL_SOCKET,
                libc::SO_PEERCRED,
                place,
                &mut len,
            ))?;
            libc::geteuid()
        };
        Ok(Credentials { pid: peer.pid, same_user: peer.uid == user })
    }

    pub(crate) fn send(&self, bytes: &[u8], file: Option<&Descriptor>) -> io::Result<()> {
        let mut part =
            libc::iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() };
        // SAFETY: all zeroes is valid for both structures, and what they point to outlives the call.
        unsafe {
            let (mut message, mut control): (libc::msghdr, Control) =
                (mem::zeroed(), mem::zeroed());
            (message.msg_iov, message.msg_iovlen) = (&mut part, 1);
            if let Some(file) = file {
                (control.header.cmsg_level, control.header.cmsg_type) =
                    (libc::SOL_SOCKET, libc::SCM_RIGHTS);
                (control.header.cmsg_len, control.fd) = (CONTROL_LEN as _, file.as_raw_fd());
                (message.msg_control, message.msg_controllen) =
                    ((&raw mut control).cast(), CONTROL_LEN as _);
            }
            check(libc::sendmsg(self.0.as_raw_fd(), &message, libc::MSG_NOSIGNAL)).map(drop)
        }
    }

    /// The next message's length, zero at the end, and its descriptor. If the process has no room
    /// for that descriptor, this fails with `EMFILE`; with `peek`, the message is then not lost.
    pub(crate) fn receive(
        &self,
        bytes: &mut [u8],
        peek: bool,
    ) -> io::Result<(usize, Option<Descriptor>)> {
        let mut part = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
        let flags = libc::MSG_CMSG_CLOEXEC | if peek { libc::MSG_PEEK } else { 0 };
        let (mut received, mut cut) = (Ok(0), false);
        // SAFETY: as in `send`. The closure returns only a descriptor that the kernel just made.
        let file = unsafe {
            Descriptor::adopt(|| {
                let (mut message, mut control): (libc::msghdr, Control) =
                    (mem::zeroed(), mem::zeroed());
                (message.msg_iov, message.msg_iovlen) = (&mut part, 1);
                (message.msg_control, message.msg_controllen) =
                    ((&raw mut control).cast(), CONTROL_LEN as _);
                received = check(libc::recvmsg(self.0.as_raw_fd(), &mut message, flags));
                cut = message.msg_flags & libc::MSG_CTRUNC != 0;
                let passed = control.header.cmsg_type == libc::SCM_RIGHTS
                    && control.header.cmsg_len == CONTROL_LEN as _;
                if passed { control.fd } else { -1 }
            })
        };
        match received {
            // A peer that closed with bytes unread is reported first, before what it had sent.
            Err(error) if error.raw_os_error() == Some(libc::ECONNRESET) => {
                self.receive(bytes, peek)
            }
            Ok(_) if cut && file.is_err() => match Resource::Descriptors.raise() && peek {
                true => self.receive(bytes, peek),
                false => Err(io::Error::from_raw_os_error(libc::EMFILE)),
            },
            received => Ok((received? as usize, file.ok())),
        }
    }

    /// Peeks at the next message's bytes alone, which needs no free descriptor.
    pub(crate) fn glance(&self, bytes: &mut [u8]) -> io::Result<usize> {
        self.read(bytes, libc::MSG_PEEK)
    }

    /// Drops the message that was peeked at.
    pub(crate) fn skip(&self) {
        let _ = self.read(&mut [], 0);
    }

    fn read(&self, bytes: &mut [u8], flags: i32) -> io::Result<usize> {
        let fd = self.0.as_raw_fd();
        // SAFETY: `bytes` is writable for its length.
        match check(unsafe { libc::recv(fd, bytes.as_mut_ptr().cast(), bytes.len(), flags) }) {
            Err(error) if error.raw_os_error() == Some(libc::ECONNRESET) => self.read(bytes, flags),
            read => Ok(read? as usize),
        }
    }

    /// Makes the peer's next send fail, while what it has sent stays readable.
    pub(crate) fn stop_reading(&self) {
        // SAFETY: a plain call on an open socket.
        unsafe { libc::shutdown(self.0.as_raw_fd(), libc::SHUT_RD) };
    }

    /// Whether the other end is closed. A process's id is not reused before that.
    pub(crate) fn is_hung_up(&self) -> bool {
        let mut watch = libc::pollfd { fd: self.0.as_raw_fd(), events: 0, revents: 0 };
        // SAFETY: `watch` is one valid entry.
        unsafe { libc::poll(&mut watch, 1, 0) != 0 }
    }
}

impl AsFd for LocalSocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
