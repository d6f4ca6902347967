//! The caller's memory: the storage that a card is carved from, and lists of buffers.

use core::ffi::c_void;
use core::mem::MaybeUninit;

use selvedge_core::{Error, Limit, Span};

/// Local bytes.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct SelvedgeBuffer {
    pub bytes: *mut c_void,
    pub len: usize,
}

impl SelvedgeBuffer {
    /// # Safety
    /// The bytes must stay valid for as long as the engine has the span.
    pub(crate) unsafe fn span(self) -> Span {
        // SAFETY: the caller's promise.
        if self.len == 0 { Span::EMPTY } else { unsafe { Span::new(self.bytes.cast(), self.len) } }
    }
}

/// A C array, which may be null if it is empty.
///
/// # Safety
/// Unless `count` is zero, `first` must point at so many values for all of `'a`.
pub(crate) unsafe fn array<'a, T>(first: *const T, count: usize) -> &'a [T] {
    // SAFETY: the caller's promise.
    if count == 0 { &[] } else { unsafe { core::slice::from_raw_parts(first, count) } }
}

/// Converts a list into the start of `room`, or fails at `limit`.
pub(crate) fn convert<T: Copy, U>(
    list: &[T],
    room: &mut [U],
    limit: Limit,
    each: impl Fn(T) -> U,
) -> Result<usize, Error> {
    let room = room.get_mut(..list.len()).ok_or(Error::Exceeds(limit))?;
    room.iter_mut().zip(list).for_each(|(to, &from)| *to = each(from));
    Ok(list.len())
}

/// The bytes that [`Storage::place`] takes for `count` values, at any alignment.
pub(crate) const fn room_for<T>(count: usize) -> usize {
    size_of::<T>().saturating_mul(count).saturating_add(align_of::<T>())
}

pub(crate) fn total(parts: &[usize]) -> usize {
    parts.iter().fold(0, |total, &part| total.saturating_add(part))
}

/// What is left of the storage. Its users never take more than they have counted.
pub(crate) struct Storage(&'static mut [MaybeUninit<u8>]);

impl Storage {
    /// The first `needed` of `len` bytes.
    ///
    /// # Safety
    /// The caller must give the `len` bytes up for good.
    pub(crate) unsafe fn new(start: *mut c_void, len: usize, needed: usize) -> Result<Self, Error> {
        if len < needed || needed > isize::MAX as usize {
            return Err(Error::Exceeds(Limit::Storage));
        }
        // SAFETY: the caller's promise.
        Ok(Self(unsafe { core::slice::from_raw_parts_mut(start.cast(), needed) }))
    }

    pub(crate) fn take(&mut self, len: usize) -> &'static mut [MaybeUninit<u8>] {
        self.0.split_off_mut(..len).unwrap_or_else(|| unreachable!("it was counted"))
    }

    pub(crate) fn slots<T>(&mut self, count: usize) -> &'static mut [MaybeUninit<T>] {
        let start = self.take(room_for::<T>(count)).as_mut_ptr();
        let start = start.wrapping_add(start.addr().wrapping_neg() % align_of::<T>());
        // SAFETY: the bytes are aligned, enough, and nobody else's.
        unsafe { core::slice::from_raw_parts_mut(start.cast(), count) }
    }

    #[inline(always)]
    pub(crate) fn place<T>(&mut self, value: T) -> &'static mut T {
        self.slots(1)[0].write(value)
    }

    /// `count` values, each of which may take storage of its own.
    pub(crate) fn fill<T>(
        &mut self,
        count: usize,
        mut make: impl FnMut(&mut Self) -> T,
    ) -> &'static mut [T] {
        let slots = self.slots(count);
        slots.iter_mut().for_each(|slot| _ = slot.write(make(self)));
        // SAFETY: they have just been initialised.
        unsafe { &mut *(&raw mut *slots as *mut [T]) }
    }
}
