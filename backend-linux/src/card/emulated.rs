//! A card that an emulator runs. Its folder has a socket for each host, `bell0` onwards, and the
//! file `memory`, in which each host has an equal share: its queue, and then its own memory.

use std::ffi::CString;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use selvedge_core::Span;
use selvedge_core::hosted::{ANSWER_BYTES, QUEUE_BYTES};

use super::Device;
use crate::os::{self, Descriptor, Mapping, check};

/// What the firmware sends once it has seen this host come, and so the last one go.
const GREETING: u8 = b'o';

/// A host's share of an emulated card.
#[derive(Debug)]
pub struct EmulatedCard {
    mapping: Mapping,
    bell: Descriptor,
    /// It holds the lock on the share.
    _file: Descriptor,
}

impl EmulatedCard {
    /// Takes the first free share of the card in `folder`, and waits so long for its firmware.
    pub fn open(folder: &Path, patience: Duration) -> io::Result<Self> {
        let path = CString::new(folder.join("memory").as_os_str().as_bytes())?;
        let unopened =
            |error: io::Error| io::Error::new(error.kind(), format!("its file `memory`: {error}"));
        let file = Descriptor::open_file(&path).map_err(unopened)?;
        let socket = |host: usize| folder.join(format!("bell{host}"));
        let hosts = (0..128).take_while(|&host| socket(host).exists()).count();
        let share = (file.status()?.st_size as usize).checked_div(hosts).unwrap_or(0);
        if share <= QUEUE_BYTES + ANSWER_BYTES {
            return Err(io::Error::other("no card is running there: start its emulator"));
        }
        let taken = (0..hosts)
            .find_map(|host| file.lock_byte(host).map(|it| it.then_some(host)).transpose());
        let full = || {
            io::Error::other(format!(
                "all its {hosts} places for hosts are taken: close an endpoint"
            ))
        };
        let host = taken.ok_or_else(full)??;
        let stream = UnixStream::connect(socket(host))?;
        // SAFETY: the call returns a new descriptor.
        let bell = unsafe {
            Descriptor::open(|| libc::fcntl(stream.as_raw_fd(), libc::F_DUPFD_CLOEXEC, 0))
        }?;
        let this = Self { mapping: Mapping::part(&file, host * share, share)?, bell, _file: file };
        let deadline = os::now().saturating_add(patience.as_nanos().try_into().unwrap_or(u64::MAX));
        loop {
            match (this.receive()?, deadline.checked_sub(os::now())) {
                (Some(GREETING), _) => return Ok(this),
                (_, None) => {
                    return Err(io::Error::other("its firmware has not answered: see its log"));
                }
                (None, left) => os::sleep([this.bell.as_fd()], left),
                _ => {}
            }
        }
    }

    /// The next byte of the firmware's, if one has come.
    fn receive(&self) -> io::Result<Option<u8>> {
        let (fd, mut byte) = (self.bell.as_raw_fd(), 0);
        // SAFETY: `byte` is writable.
        match check(unsafe { libc::recv(fd, (&raw mut byte).cast(), 1, libc::MSG_DONTWAIT) }) {
            Ok(0) => Err(io::ErrorKind::ConnectionReset.into()),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(None),
            received => received.map(|_| Some(byte)),
        }
    }

    fn span(&self) -> Span {
        // SAFETY: the trait's callers use it only while this lives.
        unsafe { self.mapping.span() }
    }
}

impl AsFd for EmulatedCard {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }
}

// SAFETY: both spans are parts of a mapping that is never moved.
unsafe impl Device for EmulatedCard {
    fn queue(&self) -> Span {
        self.span().take(QUEUE_BYTES)
    }

    fn memory(&self) -> Span {
        self.span().skip(QUEUE_BYTES)
    }

    /// A socket that is full holds rings enough.
    fn ring(&self) {
        let flags = libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL;
        // SAFETY: the byte is readable.
        unsafe { libc::send(self.bell.as_raw_fd(), c"!".as_ptr().cast(), 1, flags) };
    }

    fn acknowledge(&self) -> bool {
        (0..4096)
            .map(|_| self.receive())
            .find(|it| !matches!(it, Ok(Some(_))))
            .is_none_or(|it| it.is_ok())
    }

    /// There is no IOMMU to withdraw the pages from, so this side moves to a copy of them.
    fn shut_out(&self) {
        // SAFETY: the call takes no memory.
        unsafe { libc::shutdown(self.bell.as_raw_fd(), libc::SHUT_RDWR) };
        if let Err(error) = self.mapping.make_private() {
            crate::report!("cannot take a lost card's memory back: {error}");
        }
    }
}
