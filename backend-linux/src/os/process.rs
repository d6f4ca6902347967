//! Acting on other processes: copying to and from their memory, and forcing barriers on them.

use std::io;
use std::sync::OnceLock;

use selvedge_core::Span;
use selvedge_core::transport::Direction;

use super::check;

/// Cross-memory attach: copies between `local` and the bytes that `there` names in process `pid`.
/// The kernel reads `there` during the call and checks it, so whatever it holds is an error and
/// nothing worse.
pub(crate) fn copy(
    pid: i32,
    direction: Direction,
    local: Span,
    there: *const libc::iovec,
) -> io::Result<()> {
    let here = libc::iovec { iov_base: local.as_ptr().cast(), iov_len: local.len() };
    let call = match direction {
        Direction::Pull => libc::SYS_process_vm_readv,
        Direction::Push => libc::SYS_process_vm_writev,
    };
    let (pid, one, flags) = (libc::c_long::from(pid), 1usize, 0usize);
    // SAFETY: a span is valid for the use that it is put to.
    match check(unsafe { libc::syscall(call, pid, &raw const here, one, there, one, flags) })? {
        moved if moved as usize == local.len() => Ok(()),
        _ => Err(io::Error::from_raw_os_error(libc::EFAULT)),
    }
}

/// The word at `address` in process `pid`.
pub(crate) fn read_word(pid: i32, address: u64) -> io::Result<u64> {
    let address =
        usize::try_from(address).map_err(|_| io::Error::from_raw_os_error(libc::EFAULT))?;
    let there = libc::iovec { iov_base: std::ptr::without_provenance_mut(address), iov_len: 8 };
    let mut word = 0u64;
    // SAFETY: `word` outlives the span.
    copy(pid, Direction::Pull, unsafe { Span::new((&raw mut word).cast(), 8) }, &there)?;
    Ok(word)
}

pub(super) fn membarrier(command: libc::c_int) -> bool {
    // SAFETY: the call touches no memory.
    unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) == 0 }
}

/// Whether this process can force a barrier on others, and have one forced on it.
pub(crate) fn has_barriers() -> bool {
    static WORKS: OnceLock<bool> = OnceLock::new();
    *WORKS.get_or_init(|| {
        membarrier(libc::MEMBARRIER_CMD_REGISTER_GLOBAL_EXPEDITED) && force_barrier()
    })
}

/// Runs a full barrier in every running thread of every process that [`has_barriers`].
pub(crate) fn force_barrier() -> bool {
    membarrier(libc::MEMBARRIER_CMD_GLOBAL_EXPEDITED)
}

/// A limit of this process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Resource {
    /// Bytes of address space.
    AddressSpace,
    /// Bytes of private, writable memory.
    Data,
    /// Open descriptors.
    Descriptors,
    /// Bytes of locked memory.
    LockedMemory,
    /// Bytes in a file, which bounds shared memory too.
    FileSize,
}

impl Resource {
    /// The soft limit, or `None` if there is none.
    pub fn limit(self) -> Option<u64> {
        Some(self.limits().rlim_cur).filter(|&limit| limit != u64::MAX)
    }

    /// Doubles the soft limit, as far as the hard one allows. False if it is there already.
    pub(crate) fn raise(self) -> bool {
        let old = self.limits();
        let rlim_cur = old.rlim_cur.saturating_mul(2).max(64).min(old.rlim_max);
        let new = libc::rlimit64 { rlim_cur, ..old };
        // SAFETY: `new` is valid for the call.
        let raised =
            rlim_cur > old.rlim_cur && unsafe { libc::setrlimit64(self.code() as _, &new) } == 0;
        if raised {
            log::info!("raised the soft limit of {self:?} to {rlim_cur}");
        }
        raised
    }

    fn limits(self) -> libc::rlimit64 {
        let mut limits = libc::rlimit64 { rlim_cur: u64::MAX, rlim_max: 0 };
        // SAFETY: `limits` is a valid place for the result.
        unsafe { libc::getrlimit64(self.code() as _, &mut limits) };
        limits
    }

    fn code(self) -> i64 {
        i64::from(match self {
            Self::AddressSpace => libc::RLIMIT_AS,
            Self::Data => libc::RLIMIT_DATA,
            Self::Descriptors => libc::RLIMIT_NOFILE,
            Self::LockedMemory => libc::RLIMIT_MEMLOCK,
            Self::FileSize => libc::RLIMIT_FSIZE,
        })
    }
}

/// Whether other processes of this user may open this one's descriptors under `/proc`.
pub(crate) fn is_dumpable() -> bool {
    // SAFETY: the call touches no memory.
    unsafe { libc::prctl(libc::PR_GET_DUMPABLE) == 1 }
}
