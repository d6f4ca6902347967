//! Keeping registered memory the parent's own across `fork`.
//!
//! An older kernel makes pinned pages copy-on-write like any others. The parent's next write then
//! moves it to a copy, and the device goes on using the child's page.

use std::ffi::c_int;
use std::sync::OnceLock;

use selvedge_linux::report;

use super::abi::{IBV_FORK_DISABLED, IBV_FORK_UNNEEDED};
use super::error::Error;
use super::library::Library;

/// Has libibverbs keep registered pages out of children, if the kernel needs that. It must come
/// before the process's first registration.
pub(super) fn make_safe(library: &Library) -> Result<(), Error> {
    static IS_SAFE: OnceLock<bool> = OnceLock::new();
    let is_safe = IS_SAFE.get_or_init(|| {
        // SAFETY: neither call takes an argument, and this runs once.
        let is_safe = unsafe {
            let status = library.ibv_is_fork_initialized.map(|query| query());
            protect(status, || (library.ibv_fork_init)())
        };
        if !is_safe {
            report!("verbs is not used: {}", Error::ForkUnsafe);
        }
        is_safe
    });
    is_safe.then_some(()).ok_or(Error::ForkUnsafe)
}

/// Whether a child gets registered pages as it does any others.
pub(crate) fn children_keep_registered_pages() -> bool {
    let query = Library::get().ok().and_then(|library| library.ibv_is_fork_initialized);
    // SAFETY: the call takes no argument.
    query.is_some_and(|query| unsafe { query() } == IBV_FORK_UNNEEDED)
}

/// Whether forks are safe, after `init` if they need it. A library that has no `status` to give
/// cannot tell that the kernel is new enough.
fn protect(status: Option<c_int>, init: impl FnOnce() -> c_int) -> bool {
    status.is_some_and(|status| status != IBV_FORK_DISABLED) || init() == 0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn protection_is_turned_on_unless_it_is_known_to_be_on_or_unneeded() {
        let (disabled, enabled, unneeded) = (Some(0), Some(1), Some(2));
        for (status, is_due) in
            [(None, true), (disabled, true), (enabled, false), (unneeded, false)]
        {
            let mut was_called = false;
            assert!(protect(status, || std::mem::replace(&mut was_called, true).into()));
            assert_eq!(was_called, is_due, "{status:?}");
        }
    }

    #[test]
    fn a_process_that_has_registered_memory_unprotected_is_not_safe() {
        assert!(!protect(Some(IBV_FORK_DISABLED), || libc::EINVAL));
    }
}
