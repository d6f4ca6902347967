//! The engine together with the mapping that it lives in.

use selvedge_core::{Domain, Limits};
use selvedge_linux::os::{self, Mapping, Resource};

use crate::{Error, Result};

/// Pools are not shrunk below this many entries.
const FLOOR: u32 = 64;

#[repr(C)]
pub(super) struct Engine {
    /// Its lifetime is really that of `_storage`, so it must never be moved out.
    pub(super) domain: Domain<'static>,
    _storage: Mapping,
}

/// Halves the large pools. False once they are as small as they get.
fn shrink(limits: &mut Limits) -> bool {
    let before = *limits;
    for limit in [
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
    ] {
        *limit = (*limit / 2).max(FLOOR.min(*limit));
    }
    let bytes = limits.unexpected_bytes;
    limits.unexpected_bytes = (bytes / 2).max(bytes.min(FLOOR.into()));
    *limits != before
}

impl Engine {
    pub(super) fn new(wanted: &Limits) -> Result<Self> {
        // Links over shared memory are early.
        let wanted = wanted.for_early_links();
        let mut limits = wanted;
        // Leave most of a limited address space to the program.
        let budget = Resource::AddressSpace.limit().map_or(u64::MAX, |limit| limit / 8);
        while limits.storage_bytes() as u64 > budget && shrink(&mut limits) {}
        let storage = loop {
            match Mapping::private(limits.storage_bytes()) {
                Ok(storage) => break storage,
                Err(_) if shrink(&mut limits) => {}
                Err(error) => {
                    return Err(Error::system("cannot reserve a domain's storage", &error));
                }
            }
        };
        if limits != wanted {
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
