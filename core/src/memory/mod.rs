//! Raw spans of memory: the only place where the engine touches a caller's or a peer's bytes.
//!
//! A span is never viewed as a slice, because another process or a device may be writing it.
//! Bytes are copied in or out, and every copy stays inside the span.

mod moves;

use core::ptr::{self, NonNull};
use core::sync::atomic::{self, Ordering};

use moves::{Own, Shared, copy};

/// Evaluates `$atomic` with `$cell` as the atomic integer that `$span` covers, or else `$plain`.
macro_rules! with_atomic {
    ($span:expr, |$cell:ident| $atomic:expr, $plain:expr) => {
        with_atomic!($span, $cell, $atomic, $plain, "8" 1 AtomicU8, "16" 2 AtomicU16, "32" 4 AtomicU32, "64" 8 AtomicU64)
    };
    ($span:expr, $cell:ident, $atomic:expr, $plain:expr, $($bits:literal $len:literal $type:ident),*) => {
        match $span.len {
            $(#[cfg(target_has_atomic = $bits)]
            $len if $span.start.addr().is_multiple_of($len) => {
                // SAFETY: the span is valid for exactly this many bytes, and is aligned to them.
                let $cell = unsafe { atomic::$type::from_ptr($span.start.cast()) };
                $atomic
            })*
            _ => $plain,
        }
    };
}

/// Every domain takes this for an element that the CPU has no atomic instruction for.
#[cfg(target_has_atomic = "8")]
static WIDE_ELEMENTS: spin::mutex::SpinMutex<()> = spin::mutex::SpinMutex::new(());

/// Frees the lock that a thread of the parent may have held when the process forked.
///
/// # Safety
/// No other thread may exist.
#[doc(hidden)]
pub unsafe fn unlock_after_fork() {
    // SAFETY: with one thread, which is here, nobody holds the lock.
    #[cfg(target_has_atomic = "8")]
    unsafe {
        WIDE_ELEMENTS.force_unlock()
    };
}

/// A run of bytes that the engine may read or write.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    start: *mut u8,
    len: usize,
}

// SAFETY: a span is an address and a length; `Span::new` makes its creator keep it valid.
unsafe impl Send for Span {}
// SAFETY: as above.
unsafe impl Sync for Span {}

impl Default for Span {
    fn default() -> Self {
        Self::EMPTY
    }
}

impl Span {
    /// The span of no bytes.
    pub const EMPTY: Self = Self { start: ptr::dangling_mut(), len: 0 };

    /// Names `len` bytes at `start`.
    ///
    /// # Safety
    /// For as long as this span or a copy of it is used, the bytes must stay allocated, be
    /// writable if it is used as a destination, and not be behind a Rust reference that the use
    /// would violate. An operation uses its spans until it completes, a region until it is removed.
    #[inline(always)]
    pub const unsafe fn new(start: *mut u8, len: usize) -> Self {
        Self { start, len }
    }

    /// The first byte's address.
    #[inline(always)]
    pub const fn as_ptr(self) -> *mut u8 {
        self.start
    }

    /// The length in bytes.
    #[inline(always)]
    pub const fn len(self) -> usize {
        self.len
    }

    /// Whether the length is zero.
    #[inline(always)]
    pub const fn is_empty(self) -> bool {
        self.len == 0
    }

    /// At most the first `len` bytes.
    #[inline(always)]
    pub fn take(self, len: usize) -> Self {
        Self { start: self.start, len: self.len.min(len) }
    }

    /// What is left after the first `len` bytes.
    #[inline(always)]
    pub fn skip(self, len: usize) -> Self {
        let len = self.len.min(len);
        Self { start: self.start.wrapping_add(len), len: self.len - len }
    }

    /// Both as one, if `next` starts where this ends.
    pub(crate) fn joined(self, next: Self) -> Option<Self> {
        let len = self.len.checked_add(next.len)?;
        // They may be two allocations, which only an exposed address reaches both of.
        let [start, second] = [self, next].map(|span| span.start.expose_provenance());
        (start.wrapping_add(self.len) == second)
            .then(|| Self { start: ptr::with_exposed_provenance_mut(start), len })
    }

    /// Copies as much of `from` as fits, and returns how much that was.
    #[inline(always)]
    pub fn copy_from(self, from: Self) -> usize {
        let len = self.len.min(from.len);
        // SAFETY: both spans are valid for `len` bytes by the contract of `new`.
        unsafe { copy::<Shared, Shared>(self.start, from.start, len) };
        len
    }

    /// Copies as many of this span's bytes as fit into `to`, and returns how many.
    #[inline(always)]
    pub fn read(self, to: &mut [u8]) -> usize {
        let len = self.len.min(to.len());
        // SAFETY: as in `copy_from`.
        unsafe { copy::<Own, Shared>(to.as_mut_ptr(), self.start, len) };
        len
    }

    /// Copies as much of `from` as fits into this span, and returns how much.
    #[inline(always)]
    pub fn write(self, from: &[u8]) -> usize {
        let len = self.len.min(from.len());
        // SAFETY: as in `copy_from`.
        unsafe { copy::<Shared, Own>(self.start, from.as_ptr(), len) };
        len
    }
}

impl Span {
    /// As [`read`](Self::read), for a frame's head. No program's thread can be using that, so the
    /// compiler may see the copy, and fold it.
    #[inline(always)]
    pub(crate) fn read_head(self, to: &mut [u8]) {
        // SAFETY: as in `copy_from`.
        unsafe { copy::<Own, Own>(to.as_mut_ptr(), self.start, self.len.min(to.len())) };
    }

    /// As [`write`](Self::write), likewise.
    #[inline(always)]
    pub(crate) fn write_head(self, from: &[u8]) {
        // SAFETY: as in `copy_from`.
        unsafe { copy::<Own, Own>(self.start, from.as_ptr(), self.len.min(from.len())) };
    }

    /// Replaces the element that this span covers with what `change` makes of it, if anything,
    /// and returns its old bits, as one atomic step.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(crate) fn update(self, change: impl Fn(u128) -> Option<u128>) -> u128 {
        #[cfg(target_has_atomic = "8")]
        let _turn = with_atomic!(self, |_cell| None, Some(WIDE_ELEMENTS.lock()));
        let mut old = self.load();
        while let Some(new) = change(old) {
            match self.exchange(old, new) {
                Ok(()) => break,
                Err(found) => old = found,
            }
        }
        old
    }

    /// As [`copy_from`](Self::copy_from), but an aligned word is stored once and whole, since the
    /// program may be watching it as a flag.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(crate) fn store(self, from: Self) {
        with_atomic!(
            self.take(from.len),
            |cell| cell.store(from.bits() as _, Ordering::Release),
            _ = self.copy_from(from)
        );
    }

    /// Up to 16 bytes as a little-endian number.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(crate) fn bits(self) -> u128 {
        let mut bytes = [0; 16];
        self.read(&mut bytes);
        u128::from_le_bytes(bytes)
    }

    /// As [`bits`](Self::bits), but an aligned word is loaded once and whole.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(crate) fn load(self) -> u128 {
        with_atomic!(self, |cell| cell.load(Ordering::Acquire).into(), self.bits())
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn exchange(self, old: u128, new: u128) -> Result<(), u128> {
        let (success, failure) = (Ordering::AcqRel, Ordering::Acquire);
        with_atomic!(
            self,
            |cell| {
                cell.compare_exchange(old as _, new as _, success, failure)
                    .map(drop)
                    .map_err(Into::into)
            },
            {
                self.write(&new.to_le_bytes());
                Ok(())
            }
        )
    }
}

/// A span of under 4 GiB, in three 32-bit words.
#[derive(Clone, Copy, Debug)]
#[repr(C, packed(4))]
pub(crate) struct ShortSpan {
    len: u32,
    start: NonNull<u8>,
}

// SAFETY: it is a span.
unsafe impl Send for ShortSpan {}

impl ShortSpan {
    pub(crate) const EMPTY: Self = Self { len: 0, start: NonNull::dangling() };

    #[inline(always)]
    pub(crate) fn new(span: Span) -> Option<Self> {
        Some(Self { len: span.len.try_into().ok()?, start: NonNull::new(span.start)? })
    }

    /// Only a length, for a record whose bytes are never touched again.
    #[inline(always)]
    pub(crate) fn of_len(len: u32) -> Self {
        Self { len, ..Self::EMPTY }
    }

    #[inline(always)]
    pub(crate) fn len(self) -> usize {
        self.len as usize
    }

    #[inline(always)]
    pub(crate) fn first(self, len: usize) -> Option<Self> {
        (len <= self.len()).then_some(Self { len: len as u32, ..self })
    }
}

impl From<ShortSpan> for Span {
    #[inline(always)]
    fn from(short: ShortSpan) -> Self {
        Self { start: short.start.as_ptr(), len: short.len() }
    }
}

/// Lends `action` a span that only reads `bytes`, and that it must not keep.
#[inline(always)]
pub(crate) fn with_span<T>(bytes: &[u8], action: impl FnOnce(Span) -> T) -> T {
    action(Span { start: bytes.as_ptr().cast_mut(), len: bytes.len() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overlapping_spans_copy_as_if_through_a_buffer() {
        for (from, to) in [(0, 1), (1, 0), (3, 3), (0, 39), (39, 0), (0, 40), (40, 0)] {
            let mut bytes: [u8; 80] = core::array::from_fn(|at| at as u8);
            let mut expected = bytes;
            expected.copy_within(from..from + 40, to);
            // SAFETY: `bytes` outlives the span.
            let span = unsafe { Span::new(bytes.as_mut_ptr(), 80) };
            span.skip(to).copy_from(span.skip(from).take(40));
            assert_eq!(bytes, expected);
        }
    }

    #[test]
    fn long_copies_are_exact_at_every_distance_within_a_page() {
        let before: Vec<u8> = (0..20_000_u32).map(|at| (at % 251) as u8).collect();
        for distance in (0..40).chain(4090..4140).chain(8190..8230) {
            for len in [2048, 2111, 4097, 8000] {
                let (mut bytes, mut expected) = (before.clone(), before.clone());
                expected.copy_within(5..5 + len, 5 + distance);
                // SAFETY: `bytes` outlives the span.
                let span = unsafe { Span::new(bytes.as_mut_ptr(), bytes.len()) };
                span.skip(5 + distance).copy_from(span.skip(5).take(len));
                assert!(bytes == expected, "{len} bytes, {distance} further on");
            }
        }
    }

    #[test]
    fn every_short_length_copies_exactly_its_bytes() {
        let from: Vec<u8> = (1..=80).collect();
        for len in 0..=70 {
            let mut to = [0u8; 80];
            // SAFETY: `to` outlives the span.
            let span = unsafe { Span::new(to.as_mut_ptr(), 80) };
            assert_eq!(span.skip(3).take(len).write(&from), len);
            assert_eq!(to[3..3 + len], from[..len]);
            assert!(to[..3].iter().chain(&to[3 + len..]).all(|&byte| byte == 0));
        }
    }
}
