//! Registers the program's memory.
//!
//! Nothing is cached by address alone, so no registration can go stale: each belongs either to
//! one transfer, or to an allocation and ends with it.

use std::sync::Arc;

use selvedge_core::Span;
use selvedge_linux::Allocation;

use crate::ibv::{Access, Device, Registration};

pub(super) struct Registrar {
    device: Device,
    /// What allocations know this transport's registrations by: local, readable and writable.
    owners: [u64; 3],
    warned: bool,
}

impl Registrar {
    pub fn new(device: &Device) -> Self {
        let owners = [(); 3].map(|()| Allocation::unique_id());
        Self { device: device.clone(), owners, warned: false }
    }

    /// A registration of exactly `span`.
    pub fn transient(&mut self, span: Span, access: Access) -> Option<Registration> {
        let warn = |error: &_| {
            if !std::mem::replace(&mut self.warned, true) {
                log::warn!("large transfers may go as segments: {error}");
            }
        };
        Registration::new(&self.device, span, access).inspect_err(warn).ok()
    }

    /// The key for `access` to the allocation that holds `span`, which is registered on first
    /// use. A peer can keep a key, so it gets one only to memory that is meant to be shared.
    pub fn lasting_key(&mut self, span: Span, access: Access) -> Option<u32> {
        let (allocation, _) = Allocation::containing(span)?;
        let (owner, access) = match access {
            Access::LocalRead | Access::LocalWrite => (self.owners[0], Access::LocalWrite),
            _ if !allocation.is_shareable() => return None,
            Access::RemoteRead => (self.owners[1], access),
            Access::RemoteWrite => (self.owners[2], access),
        };
        // SAFETY: the allocation drops the registration before its memory.
        let whole = unsafe { allocation.span() };
        // A failure is kept too, so that memory too large to pin is tried only once.
        let kept: Arc<Option<_>> =
            allocation.attachment(owner, || Some(self.transient(whole, access)))?;
        let Registration { local_key, remote_key, .. } = Option::as_ref(&kept)?;
        Some(if access == Access::LocalWrite { *local_key } else { *remote_key })
    }
}

impl Drop for Registrar {
    fn drop(&mut self) {
        if !self.device.is_inherited() {
            Allocation::detach(&self.owners);
        }
    }
}
