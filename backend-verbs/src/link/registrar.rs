//! Registers the program's memory.
//!
//! A key that a peer gets belongs to one transfer or one region, covers exactly that, and ends with
//! it. Keys that only this side uses last longer: as long as their allocation, or in the `cache`.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use selvedge_core::transport::Loan;
use selvedge_core::{Rights, Span};
use selvedge_linux::Allocation;
use selvedge_linux::os;

use super::cache::Cache;
use crate::ibv::{Access, Device, Registration};

/// A region's address under its key keeps its offset in a page of up to this size.
const LARGEST_PAGE: u64 = 2 << 20;

pub(super) struct Registrar {
    device: Device,
    /// What allocations know this transport's registrations by.
    owner: u64,
    pub cache: Cache,
    /// By region: its registration for each set of rights that has been leased.
    regions: BTreeMap<(u32, u8), (Loan, Registration)>,
    /// An adapter uses a key again after a while. Each region has addresses of its own, so that a
    /// stale lease can reach no other.
    next_address: u64,
    warned: bool,
}

impl Registrar {
    pub fn new(device: &Device, caches: bool) -> io::Result<Self> {
        Ok(Self {
            device: device.clone(),
            owner: Allocation::unique_id(),
            cache: Cache::new(caches)?,
            regions: BTreeMap::new(),
            next_address: u64::from_ne_bytes(os::random()?) >> 2,
            warned: false,
        })
    }

    /// A registration of exactly `span`.
    pub fn transient(&mut self, span: Span, access: Access) -> Option<Registration> {
        self.register(|device| Registration::new(device, span, access))
    }

    /// Tries again with the cache's memory unpinned.
    fn register(
        &mut self,
        make: impl Fn(&Device) -> Result<Registration, crate::ibv::Error>,
    ) -> Option<Registration> {
        let made = make(&self.device);
        let made =
            made.or_else(|error| if self.cache.clear() { make(&self.device) } else { Err(error) });
        if let (Err(error), false) = (&made, self.warned) {
            log::warn!("large transfers and accesses may go as segments: {error}");
            self.warned = true;
        }
        made.ok()
    }

    /// The registration of the allocation that holds `span`, which is made on first use.
    fn lasting(&mut self, span: Span) -> Option<Arc<Registration>> {
        let (allocation, _) = Allocation::containing(span)?;
        // SAFETY: the allocation drops the registration with its memory.
        let whole = unsafe { allocation.span() };
        // A failure is kept too, so that memory too large to pin is tried only once.
        let owner = self.owner;
        let make = || Some(self.transient(whole, Access::LocalWrite).map(Arc::new));
        Option::clone(&*allocation.attachment(owner, make)?)
    }

    /// A registration of any memory for this side's own copies.
    pub fn local(&mut self, span: Span, access: Access) -> Option<Arc<Registration>> {
        let cached = self.lasting(span).or_else(|| self.cache.get(&self.device, span));
        cached.or_else(|| self.transient(span, access).map(Arc::new))
    }

    /// Registers a region for peers' adapters to reach, unless that has been done.
    pub fn lease(&mut self, region: u32, span: Span, rights: Rights) -> Option<Loan> {
        if let Some((loan, _)) = self.regions.get(&(region, rights.bits())) {
            return Some(*loan);
        }
        let address = self.next_address.next_multiple_of(LARGEST_PAGE)
            + span.as_ptr().addr() as u64 % LARGEST_PAGE;
        let registration =
            self.register(|device| Registration::at(device, span, address, rights))?;
        let loan = Loan { address, key: registration.remote_key.into() };
        self.next_address = address + span.len() as u64;
        self.regions.insert((region, rights.bits()), (loan, registration));
        Some(loan)
    }

    /// Once this returns, the adapter serves no access to the region.
    pub fn end_leases(&mut self, region: u32) {
        for rights in 0..=Rights::all().bits() {
            self.regions.remove(&(region, rights));
        }
    }
}

impl Drop for Registrar {
    fn drop(&mut self) {
        if !self.device.is_inherited() {
            Allocation::detach(self.owner);
        }
    }
}
