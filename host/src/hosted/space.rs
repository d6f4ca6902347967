//! The memory that the card can reach, handed out in pieces.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use selvedge_core::Span;
use selvedge_core::hosted::ANSWER_BYTES;
use selvedge_linux::os::Origin;

use super::Device;
use crate::{ErrorKind, Limit};

pub(super) struct Space {
    pub(super) device: Box<dyn Device>,
    pub(super) window: Span,
    pub(super) origin: Origin,
    /// The start and the end of each free run. No two touch.
    free: Mutex<BTreeMap<usize, usize>>,
}

/// Bytes of the window, which keep the device open. They are free again once this is dropped.
pub(super) struct Piece {
    space: Arc<Space>,
    pub(super) span: Span,
}

impl Space {
    pub(super) fn new(device: Box<dyn Device>) -> Arc<Self> {
        let window = device.memory().skip(ANSWER_BYTES);
        let free = Mutex::new([(0, window.len())].into());
        Arc::new(Self { device, window, origin: Origin::here(), free })
    }

    /// The first free bytes that start on a multiple of `align`.
    pub(super) fn take(self: &Arc<Self>, len: usize, align: usize) -> Result<Piece, ErrorKind> {
        if len > self.window.len() {
            return Err(ErrorKind::Exceeds(Limit::CardMemory));
        } else if len == 0 {
            return Ok(Piece { space: self.clone(), span: self.window.take(0) });
        }
        let mut free = self.free.lock().unwrap_or_else(PoisonError::into_inner);
        let mut runs =
            free.iter().map(|(&start, &end)| (start, start.next_multiple_of(align), end));
        let found = runs.find(|&(_, at, end)| at + len <= end);
        let (start, at, end) = found.ok_or(ErrorKind::Exceeds(Limit::CardMemory))?;
        free.remove(&start);
        free.extend([(start, at), (at + len, end)].into_iter().filter(|(start, end)| start < end));
        Ok(Piece { space: self.clone(), span: self.window.skip(at).take(len) })
    }
}

impl Drop for Piece {
    fn drop(&mut self) {
        // A forked child lacks the thread that may hold the lock.
        if self.span.is_empty() || self.space.origin.is_inherited() {
            return;
        }
        let at = self.span.as_ptr().addr() - self.space.window.as_ptr().addr();
        let mut free = self.space.free.lock().unwrap_or_else(PoisonError::into_inner);
        let end = free.remove(&(at + self.span.len())).unwrap_or(at + self.span.len());
        let before = free.range(..at).next_back().filter(|&(_, &end)| end == at);
        let start = before.map_or(at, |(&start, _)| start);
        free.insert(start, end);
    }
}
