//! Buffers in shareable memory, which a peer maps once and then copies with no system call.

use std::sync::{Arc, Weak};

use selvedge_core::Span;

use super::signals::Signal;
use crate::Allocation;
use crate::os::{Descriptor, LocalSocket, Mapping};

/// Allocations that one side of a link shares at a time. Further ones are copied like any memory.
const MOST_SHARED: usize = 64;

#[derive(Default)]
pub(super) struct Sharing {
    /// What the peer has been given.
    shared: Vec<(u64, Weak<Allocation>)>,
    /// What the peer has given.
    mapped: Vec<(u64, Mapping)>,
}

impl Sharing {
    /// The id of an allocation that the peer has, and the offset of `span`, if it lies in one.
    pub(super) fn share(&mut self, socket: &LocalSocket, span: Span) -> Option<(u64, u64)> {
        let (allocation, offset) = Allocation::containing(span)?;
        let (id, file) = allocation.file()?;
        if !self.shared.iter().any(|(known, _)| *known == id) {
            self.forget_freed(socket);
            if self.shared.len() == MOST_SHARED {
                return None;
            }
            allocation.expose();
            Signal::Share(id, allocation.size() as u64).send(socket, Some(file)).ok()?;
            self.shared.push((id, Arc::downgrade(&allocation)));
        }
        Some((id, offset as u64))
    }

    /// Has the peer unmap what this side has freed, and says whether anything is still shared.
    pub(super) fn forget_freed(&mut self, socket: &LocalSocket) -> bool {
        self.shared.retain(|(id, allocation)| {
            allocation.strong_count() > 0 || Signal::Unshare(*id).send(socket, None).is_err()
        });
        !self.shared.is_empty()
    }

    pub(super) fn has_shared(&self, allocation: &Arc<Allocation>) -> bool {
        self.shared.iter().any(|(_, known)| known.as_ptr() == Arc::as_ptr(allocation))
    }

    /// Says whether it could.
    pub(super) fn map(&mut self, id: u64, len: u64, file: &Descriptor) -> bool {
        let len = usize::try_from(len).ok().filter(|_| self.mapped.len() < MOST_SHARED);
        let mapping = len.and_then(|len| Mapping::shared(file, len, len).ok());
        mapping.map(|mapping| self.mapped.push((id, mapping))).is_some()
    }

    pub(super) fn unmap(&mut self, id: u64) {
        self.mapped.retain(|(known, _)| *known != id);
    }

    /// The `len` bytes at `offset` of an allocation, if they are mapped here. They stay so until
    /// signals are next read.
    #[inline(always)]
    pub(super) fn span(&self, id: u64, offset: u64, len: usize) -> Option<Span> {
        let (_, mapping) = self.mapped.iter().find(|(known, _)| *known == id)?;
        // SAFETY: callers use the span at once.
        let whole = unsafe { mapping.span() };
        let offset = usize::try_from(offset).ok()?;
        (offset <= whole.len().checked_sub(len)?).then(|| whole.skip(offset).take(len))
    }

    pub(super) fn knows(&self, id: u64) -> bool {
        self.mapped.iter().any(|(known, _)| *known == id)
    }
}
