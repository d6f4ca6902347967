//! The engine together with the mapping that it lives in.

use selvedge_core::{Domain, Limits};
use selvedge_linux::os::{self, Mapping, Resource};
use selvedge_linux::report;

use crate::{Error, Result};

/// Pools are not shrunk below this many entries.
const FLOOR: u32 = 64;

#[repr(C)]
pub(super) struct Engine {
    /// Its lifetime is really that of `_storage`, so it must never be moved out.
    pub(super) domain: Domain<'static>,
    _storage: Mapping,
}

/// The pools that may shrink, apart from `unexpected_bytes`.
fn large_pools(limits: &mut Limits) -> [&mut u32; 12] {
    [
        &mut limits.sends,
        &mut limits.receives,
        &mut limits.unexpected,
        &mut limits.accesses,
        &mut limits.peers,
        &mut limits.connections,
        &mut limits.counters,
        &mut limits.regions,
        &mut limits.triggers,
        &mut limits.deadlines,
        &mut limits.lists,
        &mut limits.injects,
    ]
}

/// Halves the large pools. False once they are as small as they get.
fn shrink(limits: &mut Limits) -> bool {
    let before = *limits;
    for limit in large_pools(limits) {
        *limit = (*limit / 2).max(FLOOR.min(*limit));
    }
    let bytes = limits.unexpected_bytes;
    limits.unexpected_bytes = (bytes / 2).max(bytes.min(FLOOR.into()));
    *limits != before
}

/// The limits that a domain gets under this process's `RLIMIT_AS` and `RLIMIT_DATA`. Only pools
/// that are at their defaults shrink, so that raising one works under any limit.
pub fn fitted_limits(wanted: &Limits) -> Limits {
    let allowed = [Resource::AddressSpace, Resource::Data].into_iter().filter_map(Resource::limit);
    // Leave most of it to the program.
    let budget = allowed.min().map_or(u64::MAX, |limit| limit / 8);
    let (mut usual, mut fitted) = (Limits::HOST, Limits::HOST);
    while fitted.storage_bytes() as u64 > budget && shrink(&mut fitted) {}

    // Links over shared memory are early.
    let mut limits = wanted.for_early_links();
    if limits.unexpected_bytes == usual.unexpected_bytes {
        limits.unexpected_bytes = fitted.unexpected_bytes;
    }
    let sizes = large_pools(&mut usual).into_iter().zip(large_pools(&mut fitted));
    for (limit, (usual, fitted)) in large_pools(&mut limits).into_iter().zip(sizes) {
        if limit == usual {
            *limit = *fitted;
        }
    }
    limits
}

impl Engine {
    pub(super) fn new(wanted: &Limits) -> Result<Self> {
        let fitted = fitted_limits(wanted);
        let mut limits = fitted;
        let storage = loop {
            match Mapping::private(limits.storage_bytes()) {
                Ok(storage) => break storage,
                Err(_) if shrink(&mut limits) => {}
                Err(error) => {
                    return Err(Error::system("cannot reserve a domain's storage", &error));
                }
            }
        };
        if limits != fitted {
            report!(
                "a domain's {} bytes of storage cannot be reserved, so its pools are smaller, with \
                 room for {} unexpected messages: raise `ulimit -v` and `ulimit -d`",
                fitted.storage_bytes(),
                limits.unexpected
            );
        } else if limits != wanted.for_early_links() {
            log::info!("the address space is limited, so the limits are now {limits:?}");
        }
        storage.avoid_huge_pages();
        let seed =
            os::random().map_err(|error| Error::system("cannot get random bytes", &error))?;
        // SAFETY: the mapping is private, nothing else refers to it, and it outlives the domain,
        // which is dropped first and never moved out.
        let bytes = unsafe {
            std::slice::from_raw_parts_mut(storage.span().as_ptr().cast(), storage.span().len())
        };
        Ok(Self { domain: Domain::new(bytes, &limits, seed)?, _storage: storage })
    }
}
