//! A buffer that an operation can own: bytes that stay where they are while the value moves.

use std::any::Any;
use std::fmt;
use std::ops::{Bound, RangeBounds};
use std::sync::Arc;

use selvedge_core::Span;

use super::Memory;

/// Bytes to send or to receive into, made with `into()` from a `Vec<u8>`, a `Box<[u8]>`, an
/// `Arc<[u8]>`, a static slice, a [`Memory`], or a `Vec` of buffers.
///
/// Posting takes the buffer, and every outcome gives it back. Using it again allocates nothing.
pub struct Buffer {
    /// Always inside what `owner` keeps alive; empty for a list.
    span: Span,
    owner: Owner,
}

enum Owner {
    Vec(Vec<u8>),
    Memory(Memory),
    Slice(Arc<[u8]>),
    Other(Arc<dyn Any + Send + Sync>),
    Static,
    /// Never holds another list.
    List(Box<[Buffer]>),
}

impl Buffer {
    /// # Safety
    /// `bytes` must stay valid and unchanged for as long as `owner` lives, wherever it moves.
    unsafe fn read_only(bytes: *const [u8], owner: Owner) -> Self {
        // SAFETY: by the caller's promise; `is_writable` keeps the span from being a destination.
        Self { span: unsafe { Span::new(bytes.cast_mut().cast(), bytes.len()) }, owner }
    }

    /// A read-only buffer over any owner of bytes, such as `bytes::Bytes`.
    pub fn from_owner(owner: impl AsRef<[u8]> + Send + Sync + 'static) -> Self {
        let owner = Arc::new(owner);
        // SAFETY: the bytes are borrowed from a value that now never moves or is borrowed mutably.
        unsafe { Self::read_only((*owner).as_ref(), Owner::Other(owner.clone())) }
    }

    /// Narrows it to `range`, still owning the whole. Panics if the range is out of bounds, or if
    /// it is a list.
    pub fn slice(mut self, range: impl RangeBounds<usize>) -> Self {
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&start) => start.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&end) => end.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => self.span.len(),
        };
        assert!(self.parts().is_none(), "a list of buffers cannot be sliced");
        assert!(
            start <= end && end <= self.span.len(),
            "{start}..{end} is outside a buffer of {} bytes",
            self.span.len()
        );
        self.span = self.span.take(end).skip(start);
        self
    }

    /// Undoes [`slice`](Self::slice) on a vector or a [`Memory`].
    pub fn whole(self) -> Self {
        match self.owner {
            Owner::Vec(bytes) => bytes.into(),
            Owner::Memory(memory) => memory.into(),
            _ => self,
        }
    }

    /// Another buffer over the same bytes, unless they are a vector's or a list.
    pub fn try_clone(&self) -> Option<Self> {
        let owner = match &self.owner {
            Owner::Vec(_) | Owner::List(_) => return None,
            Owner::Memory(memory) => Owner::Memory(memory.clone()),
            Owner::Slice(bytes) => Owner::Slice(bytes.clone()),
            Owner::Other(owner) => Owner::Other(owner.clone()),
            Owner::Static => Owner::Static,
        };
        Some(Self { span: self.span, owner })
    }

    /// Its length in bytes.
    pub fn len(&self) -> usize {
        self.parts().map_or(self.span.len(), |parts| parts.iter().map(Self::len).sum())
    }

    /// Whether it has no bytes.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Its bytes, unless it is a list or a piece of [`Memory`].
    pub fn as_slice(&self) -> Option<&[u8]> {
        let plain = !matches!(self.owner, Owner::Memory(_) | Owner::List(_));
        // SAFETY: no operation owns this buffer, and other buffers over the same bytes only read.
        plain.then(|| unsafe { std::slice::from_raw_parts(self.span.as_ptr(), self.span.len()) })
    }

    /// Its bytes, if it was made from a vector.
    pub fn as_mut_slice(&mut self) -> Option<&mut [u8]> {
        let unique = matches!(self.owner, Owner::Vec(_));
        // SAFETY: this buffer is the only way to the vector's bytes.
        unique
            .then(|| unsafe { std::slice::from_raw_parts_mut(self.span.as_ptr(), self.span.len()) })
    }

    /// The whole vector that it was made from; otherwise the buffer itself.
    pub fn into_vec(self) -> Result<Vec<u8>, Self> {
        match self.owner {
            Owner::Vec(bytes) => Ok(bytes),
            _ => Err(self),
        }
    }

    /// The buffers of a list; otherwise this one alone.
    pub fn into_parts(self) -> Vec<Self> {
        match self.owner {
            Owner::List(parts) => parts.into_vec(),
            _ => vec![self],
        }
    }

    #[inline(always)]
    pub(super) fn parts(&self) -> Option<&[Self]> {
        if let Owner::List(parts) = &self.owner { Some(parts) } else { None }
    }

    #[inline(always)]
    pub(super) fn span(&self) -> Span {
        self.span
    }

    #[inline(always)]
    pub(super) fn is_writable(&self) -> bool {
        let plain = |buffer: &Self| matches!(buffer.owner, Owner::Vec(_) | Owner::Memory(_));
        plain(self) || self.parts().is_some_and(|parts| parts.iter().all(plain))
    }
}

/// The buffer covers the vector's length, not its capacity.
impl From<Vec<u8>> for Buffer {
    #[inline]
    fn from(mut bytes: Vec<u8>) -> Self {
        // SAFETY: a vector's bytes stay put while it moves, and nothing else touches it meanwhile.
        let span = unsafe { Span::new(bytes.as_mut_ptr(), bytes.len()) };
        Self { span, owner: Owner::Vec(bytes) }
    }
}

impl From<Box<[u8]>> for Buffer {
    fn from(bytes: Box<[u8]>) -> Self {
        bytes.into_vec().into()
    }
}

impl From<Arc<[u8]>> for Buffer {
    fn from(bytes: Arc<[u8]>) -> Self {
        // SAFETY: the bytes cannot change or go while this reference to them exists.
        unsafe { Self::read_only(Arc::as_ptr(&bytes), Owner::Slice(bytes)) }
    }
}

impl From<&'static [u8]> for Buffer {
    fn from(bytes: &'static [u8]) -> Self {
        // SAFETY: the bytes are borrowed for ever.
        unsafe { Self::read_only(bytes, Owner::Static) }
    }
}

impl From<Memory> for Buffer {
    fn from(memory: Memory) -> Self {
        Self { span: memory.span(), owner: Owner::Memory(memory) }
    }
}

/// The buffers laid end to end.
impl From<Vec<Buffer>> for Buffer {
    fn from(parts: Vec<Buffer>) -> Self {
        let flat = parts.iter().all(|part| part.parts().is_none());
        let parts =
            if flat { parts } else { parts.into_iter().flat_map(Self::into_parts).collect() };
        Self { span: Span::EMPTY, owner: Owner::List(parts.into()) }
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Buffer({} bytes)", self.len())
    }
}
