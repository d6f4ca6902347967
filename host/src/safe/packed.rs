//! A buffer in two words, so that it moves in registers.
//!
//! A larger value is copied through the stack in pieces of mixed sizes. A load that spans two
//! such stores waits for every store before it, among them the one to a ring, and that wait
//! would be most of what a message costs.

use std::any::{Any, TypeId};
use std::mem::ManuallyDrop;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use selvedge_core::Span;
use selvedge_linux::Allocation;

use super::{Buffer, Memory};

/// A buffer, spelled out.
pub(super) struct Parts {
    /// Always inside what `owner` keeps alive; empty for a list.
    pub(super) span: Span,
    pub(super) owner: Owner,
}

pub(super) enum Owner {
    Vec(Vec<u8>),
    Memory(Memory),
    Slice(Arc<[u8]>),
    Other(Arc<dyn Any + Send + Sync>),
    Exclusive(Exclusive),
    Static,
    /// Never holds another list.
    List(Box<[Buffer]>),
}

/// An owner of writable bytes. It is no `Box`, since moving one would assert that nothing else
/// points into it.
pub(super) struct Exclusive {
    owner: NonNull<dyn Any + Send>,
    kind: TypeId,
    pub(super) whole: Span,
}

impl Exclusive {
    pub(super) fn new<T: AsMut<[u8]> + Send + 'static>(owner: T) -> Self {
        let mut owner = NonNull::from(Box::leak(Box::new(owner)));
        let mut this = Self { owner, kind: TypeId::of::<T>(), whole: Span::EMPTY };
        // SAFETY: the box is this value's alone, and nothing touches it again while the span is used.
        this.whole = unsafe {
            let bytes = owner.as_mut().as_mut();
            Span::new(bytes.as_mut_ptr(), bytes.len())
        };
        this
    }

    pub(super) fn is<T: 'static>(&self) -> bool {
        self.kind == TypeId::of::<T>()
    }

    pub(super) fn into_box(self) -> Box<dyn Any + Send> {
        // SAFETY: it was leaked from a box, and this value is forgotten.
        unsafe { Box::from_raw(ManuallyDrop::new(self).owner.as_ptr()) }
    }
}

impl Drop for Exclusive {
    fn drop(&mut self) {
        drop(Self { ..*self }.into_box());
    }
}

/// `pointer` is the allocation's `Arc`, and the extra field is the offset in it.
const MEMORY: u64 = 0;
/// `pointer` is a whole vector's bytes, and the extra field is its capacity.
const VEC: u64 = 1;
/// `pointer` is read-only bytes: a whole `Arc<[u8]>` if the extra field is one, else static.
const READ_ONLY: u64 = 2;
/// `pointer` is a box of [`Parts`]: everything that does not fit the other forms.
const BOXED: u64 = 3;
const FIELD_BITS: u32 = 31;

pub(super) struct Packed {
    pointer: NonNull<u8>,
    /// From the top: the length, the extra field, and two bits for the form.
    fields: u64,
}

// SAFETY: it owns what a `Parts` owns. All of that may be sent, and may be shared but for an
// exclusive owner, to which no reference is ever made.
unsafe impl Send for Packed {}
// SAFETY: as above.
unsafe impl Sync for Packed {}

impl Packed {
    #[inline]
    pub(super) fn new(parts: Parts) -> Self {
        let Parts { span, ref owner } = parts;
        let is_all = |bytes: &[u8]| bytes.len() == span.len();
        let (form, extra, pointer) = match owner {
            Owner::Memory(memory) => (
                MEMORY,
                span.as_ptr().addr() - memory.address() as usize,
                Arc::as_ptr(&memory.0).cast(),
            ),
            Owner::Vec(bytes) if bytes.len() == span.len() => {
                (VEC, bytes.capacity(), span.as_ptr().cast_const())
            }
            Owner::Slice(bytes) if is_all(bytes) => (READ_ONLY, 1, Arc::as_ptr(bytes).cast()),
            Owner::Static => (READ_ONLY, 0, span.as_ptr().cast_const()),
            _ => (BOXED, 0, ptr::null()),
        };
        match NonNull::new(pointer.cast_mut()).filter(|_| (extra | span.len()) >> FIELD_BITS == 0) {
            Some(pointer) => {
                std::mem::forget(parts);
                Self {
                    pointer,
                    fields: ((span.len() as u64) << FIELD_BITS | extra as u64) << 2 | form,
                }
            }
            None => {
                Self { pointer: NonNull::from(Box::leak(Box::new(parts))).cast(), fields: BOXED }
            }
        }
    }

    #[inline(always)]
    fn split(&self) -> (u64, usize, usize) {
        let extra = self.fields >> 2 & ((1 << FIELD_BITS) - 1);
        (self.fields & 3, extra as usize, (self.fields >> (FIELD_BITS + 2)) as usize)
    }

    #[inline(always)]
    pub(super) fn boxed(&self) -> Option<&Parts> {
        // SAFETY: in this form the pointer is a box that this value owns.
        (self.split().0 == BOXED).then(|| unsafe { self.pointer.cast().as_ref() })
    }

    /// Its bytes if it is a piece of `Memory`, which takes one test to tell.
    #[inline(always)]
    pub(super) fn memory_span(&self) -> Option<Span> {
        (self.split().0 == MEMORY).then(|| self.span())
    }

    #[inline(always)]
    pub(super) fn span(&self) -> Span {
        // SAFETY: `new` took these fields from a span, and this value still owns its bytes.
        unsafe {
            match self.split() {
                (MEMORY, offset, len) => Span::new(
                    self.pointer.cast::<Allocation>().as_ref().span().as_ptr().add(offset),
                    len,
                ),
                (BOXED, ..) => self.pointer.cast::<Parts>().as_ref().span,
                (_, _, len) => Span::new(self.pointer.as_ptr(), len),
            }
        }
    }

    /// Whether it is a vector or a piece of `Memory`, and is not boxed.
    #[inline(always)]
    pub(super) fn is_plainly_writable(&self) -> bool {
        self.split().0 <= VEC
    }

    #[inline]
    pub(super) fn into_parts(self) -> Parts {
        // SAFETY: the value is forgotten, so the parts are its only owner.
        unsafe { ManuallyDrop::new(self).read() }
    }

    /// Looks at it spelled out.
    #[inline]
    pub(super) fn with<T>(&self, look: impl FnOnce(&Parts) -> T) -> T {
        match self.boxed() {
            Some(parts) => look(parts),
            // SAFETY: the second owner is never dropped, and is only borrowed.
            None => look(&ManuallyDrop::new(unsafe { self.read() })),
        }
    }

    /// Changes which of its owner's bytes it covers. A box is kept, so this allocates at most once.
    #[inline]
    pub(super) fn respan(self, change: impl FnOnce(&mut Parts)) -> Self {
        if self.boxed().is_some() {
            // SAFETY: the box is this value's alone.
            change(unsafe { self.pointer.cast().as_mut() });
            return self;
        }
        let mut parts = self.into_parts();
        change(&mut parts);
        Self::new(parts)
    }

    /// # Safety
    /// The result owns what `self` owns, and a box is freed: only one of the two may be dropped.
    #[inline]
    unsafe fn read(&self) -> Parts {
        let (pointer, span) = (self.pointer.as_ptr(), self.span());
        // SAFETY: each arm undoes what `new` did for that form.
        let owner = unsafe {
            match self.split() {
                (MEMORY, ..) => Owner::Memory(Memory(Arc::from_raw(pointer.cast()))),
                (VEC, capacity, len) => Owner::Vec(Vec::from_raw_parts(pointer, len, capacity)),
                (READ_ONLY, 0, _) => Owner::Static,
                (READ_ONLY, _, len) => {
                    Owner::Slice(Arc::from_raw(ptr::slice_from_raw_parts(pointer, len)))
                }
                _ => return *Box::from_raw(pointer.cast()),
            }
        };
        Parts { span, owner }
    }
}

impl Drop for Packed {
    #[inline(always)]
    fn drop(&mut self) {
        // By value, so that dropping never needs a buffer to be in memory.
        #[inline(never)]
        fn free(pointer: NonNull<u8>, fields: u64) {
            drop(Packed { pointer, fields }.into_parts());
        }
        free(self.pointer, self.fields);
    }
}
