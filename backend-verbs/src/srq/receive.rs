//! What is posted: owned, registered buffers and a context.

use core::fmt;

use selvedge_core::Span;

use super::driver::Error;

/// One registered buffer, or a list of them, that the device may fill.
///
/// # Safety
/// Every call must visit the same spans. They must stay valid and writable, and be reachable
/// only through this value, until it is dropped: also when it is moved or forgotten.
pub unsafe trait Buffers {
    /// Calls `visit` with each buffer and the local key of its registration.
    fn each(&self, visit: &mut impl FnMut(Span, u32));
}

// SAFETY: the list owns its members, which keep the promise.
unsafe impl<B: Buffers, const N: usize> Buffers for [B; N] {
    fn each(&self, visit: &mut impl FnMut(Span, u32)) {
        self.iter().for_each(|buffer| buffer.each(visit));
    }
}

// SAFETY: as above.
unsafe impl<B: Buffers, const N: usize> Buffers for heapless::Vec<B, N> {
    fn each(&self, visit: &mut impl FnMut(Span, u32)) {
        self.iter().for_each(|buffer| buffer.each(visit));
    }
}

#[cfg(feature = "std")]
// SAFETY: as above.
unsafe impl<B: Buffers> Buffers for Vec<B> {
    fn each(&self, visit: &mut impl FnMut(Span, u32)) {
        self.iter().for_each(|buffer| buffer.each(visit));
    }
}

bitflags::bitflags! {
    /// How a receive is posted. Any other bit is refused.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Flags: u32 {
        /// More will follow, so this one may wait to reach the device in one call with them.
        const MORE = 1;
    }
}

/// A receive. The queue owns it from the post until its completion.
#[derive(Debug)]
pub struct Receive<B> {
    /// Where the message goes.
    pub buffers: B,
    /// The caller's own value, which comes back with the buffers.
    pub context: u64,
}

impl<B: Buffers> Receive<B> {
    /// How many buffers it has, if a queue with this limit can take it.
    pub(super) fn check(&self, list_limit: usize) -> Result<usize, Error> {
        let (mut count, mut bytes) = (0, 0u64);
        self.buffers.each(&mut |span, _| {
            count += 1;
            bytes = bytes.saturating_add(span.len() as u64);
        });
        if count > list_limit {
            return Err(Error::ListTooLong);
        }
        u32::try_from(bytes).map(|_| count).map_err(|_| Error::TooManyBytes)
    }
}

/// A refusal, with what the caller had handed over.
pub struct Refused<T> {
    /// Why.
    pub error: Error,
    /// The value, unchanged.
    pub value: T,
}

impl<T> fmt::Debug for Refused<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl<T> From<Refused<T>> for Error {
    fn from(refused: Refused<T>) -> Self {
        refused.error
    }
}
