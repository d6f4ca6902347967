//! Which process an object belongs to.
//!
//! A forked child has its parent's objects, but not their threads or descriptors, and their locks
//! may be held for ever. So it touches none of them: closing does nothing, and other calls fail.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

pub use selvedge_linux::os::Origin;
use selvedge_linux::{os, report};

use crate::abi::FI_EOPBADSTATE;
use crate::errno::{Errno, Result};

pub trait Check {
    /// Refuses a forked child.
    fn check(self) -> Result;
}

impl Check for Origin {
    #[inline]
    fn check(self) -> Result {
        #[cold]
        fn refuse() -> Errno {
            static TOLD: AtomicU32 = AtomicU32::new(0);
            if TOLD.swap(os::forks(), Relaxed) != os::forks() {
                report!(
                    "a forked child cannot use what its parent opened: open a domain after the fork"
                );
            }
            Errno(FI_EOPBADSTATE)
        }
        if self.is_inherited() { Err(refuse()) } else { Ok(()) }
    }
}
