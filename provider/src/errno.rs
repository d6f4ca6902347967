//! Errors as libfabric numbers them.

use std::ffi::c_int;
use std::io;

use selvedge::{ErrorKind, Limit, Misuse, Object};

use crate::abi::*;

/// A positive `FI_E` number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Errno(pub c_int);

pub type Result<T = ()> = std::result::Result<T, Errno>;

/// Runs the body of an entry point that returns zero or a negative error.
#[inline(always)]
pub fn status(body: impl FnOnce() -> Result) -> c_int {
    body().map_or_else(|Errno(number)| -number, |()| 0)
}

/// Runs the body of an entry point that returns a count or a negative error.
#[inline(always)]
pub fn counted(body: impl FnOnce() -> Result<usize>) -> isize {
    body().map_or_else(|Errno(number)| -(number as isize), |count| count as isize)
}

#[inline(always)]
pub fn ensure(condition: bool, otherwise: c_int) -> Result {
    if condition { Ok(()) } else { Err(Errno(otherwise)) }
}

/// Refuses any flag that is not `known`.
#[inline(always)]
pub fn only(flags: u64, known: u64) -> Result {
    ensure(flags & !known == 0, FI_EBADFLAGS)
}

/// An argument that must be there.
pub trait Required<T> {
    fn required(self) -> Result<T>;
}

impl<T> Required<T> for Option<T> {
    #[inline(always)]
    fn required(self) -> Result<T> {
        self.ok_or(Errno(FI_EINVAL))
    }
}

impl From<ErrorKind> for Errno {
    #[cold]
    fn from(error: ErrorKind) -> Self {
        Self(match error {
            ErrorKind::TryAgain(_) => FI_EAGAIN,
            ErrorKind::Exceeds(Limit::InjectBytes | Limit::AtomicBytes) => FI_EMSGSIZE,
            ErrorKind::Exceeds(
                Limit::Buffers
                | Limit::ListPieces
                | Limit::AtomicBuffers
                | Limit::NameBytes
                | Limit::TotalBytes,
            ) => FI_EINVAL,
            ErrorKind::Exceeds(_) => FI_ENOSPC,
            ErrorKind::Busy(_) => FI_EBUSY,
            ErrorKind::Missing(Object::AddressTable) => FI_ENOAV,
            ErrorKind::Missing(_) => FI_ENOCQ,
            ErrorKind::Invalid(Misuse::NotEnabled | Misuse::Enabled) => FI_EOPBADSTATE,
            ErrorKind::Invalid(Misuse::Flags) => FI_EBADFLAGS,
            ErrorKind::Invalid(_)
            | ErrorKind::StaleHandle(_)
            | ErrorKind::UnknownPeer
            | ErrorKind::BadAddress
            | ErrorKind::BadSetting
            | ErrorKind::AlreadyBound(_)
            | ErrorKind::Misaligned => FI_EINVAL,
            ErrorKind::Truncated => FI_ETRUNC,
            ErrorKind::NoMessage => FI_ENOMSG,
            ErrorKind::Cancelled | ErrorKind::Closed | ErrorKind::Abandoned => FI_ECANCELED,
            ErrorKind::TimedOut => FI_ETIMEDOUT,
            ErrorKind::PeerLost(_) => FI_ECONNRESET,
            ErrorKind::Unreachable(_) => FI_EHOSTUNREACH,
            ErrorKind::UnknownKey => FI_EKEYREJECTED,
            ErrorKind::AccessDenied => FI_EACCES,
            ErrorKind::KeyTaken => FI_ENOKEY,
            ErrorKind::Unsupported => FI_EOPNOTSUPP,
            ErrorKind::CounterErrors => FI_EAVAIL,
            ErrorKind::NameTaken => FI_EADDRINUSE,
            ErrorKind::System => FI_EIO,
            _ => FI_EOTHER,
        })
    }
}

/// A number loses the cause, so it is logged here.
impl From<selvedge::Error> for Errno {
    fn from(error: selvedge::Error) -> Self {
        log::error!("{error}");
        error.kind().into()
    }
}

impl From<io::Error> for Errno {
    fn from(error: io::Error) -> Self {
        Self(error.raw_os_error().unwrap_or(FI_EIO))
    }
}
