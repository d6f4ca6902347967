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

    pub(super) fn map(&mut self, id: u64, len: u64, file: &Descriptor) {
        if let Ok(len) = usize::try_from(len)
            && self.mapped.len() < MOST_SHARED
            && let Ok(mapping) = Mapping::shared(file, len, len)
        {
            self.mapped.push((id, mapping));
        }
    }

    pub(super) fn unmap(&mut self, id: u64) {
        self.mapped.retain(|(known, _)| *known != id);
    }

    /// Runs `copy` on the `len` bytes at `offset` of an allocation, if they are mapped here.
    pub(super) fn with(
        &self,
        id: u64,
        offset: u64,
        len: usize,
        copy: impl FnOnce(Span) -> bool,
    ) -> bool {
        let Some((_, mapping)) = self.mapped.iter().find(|(known, _)| *known == id) else {
            return false;
        };
        // SAFETY: the span does not outlive this borrow.
        let span =
            unsafe { mapping.span() }.skip(usize::try_from(offset).unwrap_or(usize::MAX)).take(len);
        span.len() == len && copy(span)
    }

    pub(super) fn knows(&self, id: u64) -> bool {
        self.mapped.iter().any(|(known, _)| *known == id)
    }
}
