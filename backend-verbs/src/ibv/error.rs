//! Why a device cannot be used, and what to do about it.

use std::ffi::c_int;
use std::ptr::NonNull;
use std::{fmt, io};

use crate::srq::Fault;

/// Why a verbs object could not be made.
#[derive(Debug)]
#[non_exhaustive]
pub enum Error {
    /// libibverbs is missing or too old, in the loader's words.
    NoLibrary(String),
    /// The machine has no InfiniBand or RoCE device with shared receive queues.
    NoDevice,
    /// The port is not active.
    PortDown {
        /// The device's name.
        device: String,
        /// The port's number.
        port: u8,
    },
    /// A setting does not fit the machine.
    Setting {
        /// The setting.
        name: &'static str,
        /// What is wrong with it.
        problem: String,
    },
    /// Memory could not be pinned within `RLIMIT_MEMLOCK`.
    LockedMemory {
        /// The limit in bytes.
        limit: u64,
    },
    /// The two ports of a link share no partition in which either is a full member.
    NoPartition,
    /// This kernel needs `ibv_fork_init`, and it failed: something has registered memory already.
    ForkUnsafe,
    /// A call failed for another reason.
    Call {
        /// The function.
        name: &'static str,
        /// Its error.
        cause: io::Error,
    },
}

impl Error {
    pub(crate) fn setting(name: &'static str, problem: impl Into<String>) -> Self {
        Self::Setting { name, problem: problem.into() }
    }

    /// Blames the locked-memory limit, if there is one and the kernel's answer fits.
    pub(super) fn or_locked_memory(self) -> Self {
        let Self::Call { cause, .. } = &self else { return self };
        let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: 0 };
        // SAFETY: `limit` is a valid place for the result.
        unsafe { libc::getrlimit(libc::RLIMIT_MEMLOCK, &mut limit) };
        match (cause.raw_os_error(), limit.rlim_cur) {
            (_, libc::RLIM_INFINITY) => self,
            (Some(libc::ENOMEM), limit) | (Some(libc::EPERM), limit @ 0) => {
                Self::LockedMemory { limit }
            }
            _ => self,
        }
    }
}

/// Runs a call that returns zero on success.
#[inline]
pub(super) fn attempt(call: impl FnOnce() -> c_int) -> Result<(), Fault> {
    // SAFETY: the thread's `errno` is always there to write and read.
    unsafe {
        let errno = libc::__errno_location();
        *errno = 0;
        match call() {
            0 => Ok(()),
            result => Err(Fault { result, errno: *errno }),
        }
    }
}

/// As [`attempt`], with an error that names the function.
#[inline]
pub(super) fn checked(name: &'static str, call: impl FnOnce() -> c_int) -> Result<(), Error> {
    let cause = |fault: Fault| io::Error::from_raw_os_error(fault.number());
    attempt(call).map_err(|fault| Error::Call { name, cause: cause(fault) })
}

/// Checks the result of a call that makes an object.
pub(super) fn made<T>(name: &'static str, object: *mut T) -> Result<NonNull<T>, Error> {
    NonNull::new(object).ok_or_else(|| Error::Call { name, cause: io::Error::last_os_error() })
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoLibrary(cause) => write!(
                f,
                "cannot load libibverbs ({cause}): install rdma-core 32 or later \
                 (on Debian, libibverbs1 and ibverbs-providers)"
            ),
            Self::NoDevice => f.write_str(
                "no InfiniBand or RoCE device with shared receive queues: load the adapter's \
                 driver and ib_uverbs, and check that `ibv_devices` lists it",
            ),
            Self::PortDown { device, port } => write!(
                f,
                "port {port} of {device} is down: check its cable, and its subnet manager \
                 (InfiniBand) or its network interface (RoCE)"
            ),
            Self::Setting { name, problem } => write!(f, "the setting `{name}`: {problem}"),
            Self::LockedMemory { limit } => write!(
                f,
                "the locked-memory limit of {} KiB is too low to register memory with the \
                 device: raise it with `ulimit -l unlimited`",
                limit / 1024
            ),
            Self::NoPartition => f.write_str(
                "the two ports share no partition in which either is a full member: check the \
                 subnet manager's partitions",
            ),
            Self::ForkUnsafe => f.write_str(
                "a fork could corrupt registered memory on this kernel, and ibv_fork_init failed, \
                 as it does once another library has registered some: set RDMAV_FORK_SAFE=1",
            ),
            Self::Call { name, cause } => write!(f, "{name} failed: {cause}"),
        }
    }
}

impl std::error::Error for Error {}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        let kind = match &error {
            Error::NoLibrary(_) | Error::NoDevice => io::ErrorKind::NotFound,
            Error::PortDown { .. } => io::ErrorKind::NetworkDown,
            Error::Setting { .. } => io::ErrorKind::InvalidInput,
            Error::LockedMemory { .. } => io::ErrorKind::QuotaExceeded,
            Error::NoPartition => io::ErrorKind::NetworkUnreachable,
            Error::ForkUnsafe => io::ErrorKind::Unsupported,
            Error::Call { cause, .. } => cause.kind(),
        };
        Self::new(kind, error)
    }
}
