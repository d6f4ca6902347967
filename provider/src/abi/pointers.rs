//! The caller's pointers: the only place where the provider follows one.
//!
//! libfabric's contract is that a pointer is null, or valid for the type and the count that its
//! man page gives. Entry points name that type in their signatures and pass that count, which is
//! what every `unsafe` block here rests on. Null is always an error or an absence, never followed.

use std::ffi::{CStr, c_char};
use std::ptr;

use selvedge::raw::Span;

/// A pointer from C, or to something that C is given.
#[repr(transparent)]
pub struct Ptr<T>(*mut T);

// SAFETY: it is only an address; the caller's contract covers each use, on whichever thread.
unsafe impl<T> Sync for Ptr<T> {}

impl<T> Clone for Ptr<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Ptr<T> {}

impl<T> Default for Ptr<T> {
    fn default() -> Self {
        Self(ptr::null_mut())
    }
}

impl<T> Ptr<T> {
    /// Points at something of ours, which must outlive every use.
    pub const fn to(value: *const T) -> Self {
        Self(value.cast_mut())
    }

    /// A pointer that C passed as a context.
    pub fn from_context(context: usize) -> Self {
        Self(ptr::with_exposed_provenance_mut(context))
    }

    pub fn raw(self) -> *mut T {
        self.0
    }

    pub fn is_null(self) -> bool {
        self.0.is_null()
    }

    /// The same pointer, as the type that a command or a format says that it has.
    pub const fn cast<U>(self) -> Ptr<U> {
        Ptr(self.0.cast())
    }

    /// An array's element. Null stays null.
    #[inline(always)]
    pub fn at(self, index: usize) -> Self {
        // SAFETY: see the module's contract.
        if self.is_null() { self } else { Self(unsafe { self.0.add(index) }) }
    }

    #[inline(always)]
    pub fn get<'a>(self) -> Option<&'a T> {
        // SAFETY: see the module's contract.
        unsafe { self.0.as_ref() }
    }

    /// An array, which may be null if it is empty.
    #[inline(always)]
    pub fn slice<'a>(self, count: usize) -> Option<&'a [T]> {
        match count {
            0 => Some(&[]),
            _ if self.is_null() => None,
            // SAFETY: see the module's contract.
            _ => Some(unsafe { std::slice::from_raw_parts(self.0, count) }),
        }
    }
}

impl<T: Copy> Ptr<T> {
    /// Stores a result, unless the caller does not want it.
    #[inline(always)]
    pub fn set(self, value: T) {
        self.set_all(&[value]);
    }

    #[inline(always)]
    pub fn set_all(self, values: &[T]) {
        if !self.is_null() {
            // SAFETY: see the module's contract.
            unsafe { ptr::copy(values.as_ptr().cast::<u8>(), self.0.cast(), size_of_val(values)) }
        }
    }

    /// Stores the first `len` bytes of a structure, which is all that the caller's version has.
    #[inline(always)]
    pub fn set_start(self, value: &T, len: usize) {
        if !self.is_null() {
            let (from, len) = (ptr::from_ref(value).cast::<u8>(), len.min(size_of::<T>()));
            // SAFETY: see the module's contract.
            unsafe { ptr::copy_nonoverlapping(from, self.0.cast(), len) }
        }
    }

    /// The first `len` bytes of a structure, with zero in the fields that came later.
    pub fn get_start(self, len: usize) -> Option<T>
    where
        T: Default,
    {
        let mut value = T::default();
        let (to, len) = (ptr::from_mut(&mut value).cast::<u8>(), len.min(size_of::<T>()));
        (!self.is_null()).then(|| {
            // SAFETY: see the module's contract. Every bit pattern is a value of a C structure.
            unsafe { ptr::copy_nonoverlapping(self.0.cast(), to, len) };
        })?;
        Some(value)
    }

    /// A copy on the C heap for libfabric to `free`, or null. Zeros follow it: a later libfabric
    /// reads its own, longer structure, and a string needs its end.
    pub fn allocate(values: &[T]) -> Self {
        const ROOM_TO_GROW: usize = 256;
        // SAFETY: `calloc` takes any sizes.
        let copy = Self(unsafe { libc::calloc(1, size_of_val(values) + ROOM_TO_GROW) }.cast());
        copy.set_all(values);
        copy
    }
}

impl Ptr<c_char> {
    pub fn text<'a>(self) -> Option<&'a CStr> {
        // SAFETY: see the module's contract.
        (!self.is_null()).then(|| unsafe { CStr::from_ptr(self.0) })
    }

    /// Stores as much of `text` as fits in `room` bytes with its terminator, and says how many.
    pub fn set_text(self, text: &[u8], room: usize) -> usize {
        let Some(most) = room.checked_sub(1).filter(|_| !self.is_null()) else { return 0 };
        let len = text.len().min(most);
        self.cast().set_all(&text[..len]);
        self.at(len).set(0);
        len + 1
    }
}

/// Memory that the caller lends until its operation completes, or its region is closed.
#[repr(transparent)]
#[derive(Clone, Copy, Default)]
pub struct Buffer(Ptr<u8>);

impl Buffer {
    /// The bytes of a transfer. Null is refused unless there are none.
    #[inline(always)]
    pub fn span(self, len: usize) -> Option<Span> {
        (!self.0.is_null() || len == 0).then(|| self.region(len))
    }

    /// The bytes of a region, which starts at null to cover the whole address space.
    #[inline(always)]
    pub fn region(self, len: usize) -> Span {
        // SAFETY: libfabric's rule for buffers is the one that a span asks for.
        unsafe { Span::new(self.0.0, len) }
    }
}

/// A function in a table.
#[repr(transparent)]
#[derive(Clone, Copy, Default)]
pub struct Slot(pub Ptr<()>);

impl Slot {
    /// It stands for any signature: on Linux the caller removes the arguments, and an `int` is
    /// returned in the low half of the register that returns a `ssize_t`.
    pub const UNSUPPORTED: Self = {
        extern "C" fn unsupported() -> isize {
            -(super::FI_ENOSYS as isize)
        }
        Self(Ptr::to(unsupported as *const ()))
    };
}
