//! A buffer that an operation can own: bytes that stay where they are while the value moves.

use std::fmt;
use std::ops::{Bound, RangeBounds};
use std::sync::Arc;

use selvedge_core::Span;

use super::Memory;
use super::packed::{Exclusive, Owner, Packed, Parts};

/// Bytes to send or to receive into, made with `into()` from a `Vec<u8>`, a `Box<[u8]>`, an
/// `Arc<[u8]>`, a static slice, a [`Memory`], or a `Vec` of buffers. Any other owner of bytes goes
/// through [`from_owner`](Self::from_owner) or [`from_mut_owner`](Self::from_mut_owner).
///
/// Posting takes the buffer, and every outcome gives it back. Using it again allocates nothing.
///
/// Making one allocates only for a list, a slice of a vector or of an `Arc`, another owner, or
/// 2 GiB and more.
pub struct Buffer(Packed);

impl Buffer {
    #[inline]
    fn new(span: Span, owner: Owner) -> Self {
        Self(Packed::new(Parts { span, owner }))
    }

    /// # Safety
    /// `bytes` must stay valid and unchanged for as long as `owner` lives, wherever it moves.
    unsafe fn read_only(bytes: *const [u8], owner: Owner) -> Self {
        // SAFETY: by the caller's promise; `is_writable` keeps the span from being a destination.
        Self::new(unsafe { Span::new(bytes.cast_mut().cast(), bytes.len()) }, owner)
    }

    /// A read-only buffer over any owner of bytes, such as `bytes::Bytes`.
    pub fn from_owner(owner: impl AsRef<[u8]> + Send + Sync + 'static) -> Self {
        let owner = Arc::new(owner);
        // SAFETY: the bytes are borrowed from a value that now never moves or is borrowed mutably.
        unsafe { Self::read_only((*owner).as_ref(), Owner::Other(owner.clone())) }
    }

    /// A writable buffer over any owner of bytes, such as `bytes::BytesMut` or `memmap2::MmapMut`.
    /// It covers what `as_mut` gives now. [`into_owner`](Self::into_owner) gives the owner back.
    pub fn from_mut_owner(owner: impl AsMut<[u8]> + Send + 'static) -> Self {
        let owner = Exclusive::new(owner);
        Self::new(owner.whole, Owner::Exclusive(owner))
    }

    /// What [`from_mut_owner`](Self::from_mut_owner) was given, if that is a `T`; otherwise the
    /// buffer itself.
    pub fn into_owner<T: 'static>(self) -> Result<T, Self> {
        if !self.0.with(|parts| matches!(&parts.owner, Owner::Exclusive(owner) if owner.is::<T>()))
        {
            return Err(self);
        }
        let Owner::Exclusive(owner) = self.0.into_parts().owner else { unreachable!("it is one") };
        Ok(*owner.into_box().downcast().unwrap_or_else(|_| unreachable!("it has that type")))
    }

    /// Narrows it to `range`, still owning the whole. Panics if the range is out of bounds, or if
    /// it is a list.
    #[inline]
    pub fn slice(self, range: impl RangeBounds<usize>) -> Self {
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&start) => start.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&end) => end.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => self.span().len(),
        };
        assert!(self.parts().is_none(), "a list of buffers cannot be sliced");
        assert!(
            start <= end && end <= self.span().len(),
            "{start}..{end} is outside a buffer of {} bytes",
            self.span().len()
        );
        Self(self.0.respan(|parts| parts.span = parts.span.take(end).skip(start)))
    }

    /// Undoes [`slice`](Self::slice) on a vector, a [`Memory`] or a writable owner.
    #[inline]
    pub fn whole(self) -> Self {
        Self(self.0.respan(|parts| match &mut parts.owner {
            Owner::Vec(bytes) => parts.span = span_of(bytes),
            Owner::Memory(memory) => parts.span = memory.span(),
            Owner::Exclusive(owner) => parts.span = owner.whole,
            _ => {}
        }))
    }

    /// Another buffer over the same bytes, unless it is a list or has them to itself.
    pub fn try_clone(&self) -> Option<Self> {
        let owner = self.0.with(|parts| match &parts.owner {
            Owner::Vec(_) | Owner::Exclusive(_) | Owner::List(_) => None,
            Owner::Memory(memory) => Some(Owner::Memory(memory.clone())),
            Owner::Slice(bytes) => Some(Owner::Slice(bytes.clone())),
            Owner::Other(owner) => Some(Owner::Other(owner.clone())),
            Owner::Static => Some(Owner::Static),
        });
        Some(Self::new(self.span(), owner?))
    }

    /// Its length in bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.parts()
            .map_or(self.span().len(), |parts| parts.iter().map(|part| part.span().len()).sum())
    }

    /// Whether it has no bytes.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Its bytes, unless it is a list or a piece of [`Memory`].
    pub fn as_slice(&self) -> Option<&[u8]> {
        let plain = self.0.with(|parts| !matches!(parts.owner, Owner::Memory(_) | Owner::List(_)));
        // SAFETY: no operation owns this buffer, and other buffers over the same bytes only read.
        plain
            .then(|| unsafe { std::slice::from_raw_parts(self.span().as_ptr(), self.span().len()) })
    }

    /// Its bytes, if it was made from a vector or by [`from_mut_owner`](Self::from_mut_owner).
    pub fn as_mut_slice(&mut self) -> Option<&mut [u8]> {
        let unique =
            self.0.with(|parts| matches!(parts.owner, Owner::Vec(_) | Owner::Exclusive(_)));
        // SAFETY: this buffer is the only way to the bytes.
        unique.then(|| unsafe {
            std::slice::from_raw_parts_mut(self.span().as_ptr(), self.span().len())
        })
    }

    /// The whole vector that it was made from; otherwise the buffer itself.
    #[inline]
    pub fn into_vec(self) -> Result<Vec<u8>, Self> {
        if !self.is_vec() {
            return Err(self);
        }
        let Owner::Vec(bytes) = self.0.into_parts().owner else { unreachable!("it is a vector") };
        Ok(bytes)
    }

    #[inline]
    fn is_vec(&self) -> bool {
        self.0.with(|parts| matches!(parts.owner, Owner::Vec(_)))
    }

    /// The buffers of a list; otherwise this one alone.
    pub fn into_parts(self) -> Vec<Self> {
        match self.0.into_parts() {
            Parts { owner: Owner::List(parts), .. } => parts.into_vec(),
            Parts { span, owner } => vec![Self::new(span, owner)],
        }
    }

    /// Copies as much of `from` as fits, and returns how much. Panics if this is read-only.
    pub(crate) fn copy_from(&mut self, from: &Self) -> usize {
        assert!(self.is_writable(), "a read-only buffer is never a destination");
        let (mut sources, mut source, mut total) = (from.spans(), Span::EMPTY, 0);
        for mut room in self.spans() {
            while !room.is_empty() {
                if source.is_empty() {
                    let Some(next) = sources.next() else { return total };
                    source = next;
                }
                let copied = room.copy_from(source);
                (room, source, total) = (room.skip(copied), source.skip(copied), total + copied);
            }
        }
        total
    }

    /// Its runs of bytes, in order.
    fn spans(&self) -> impl Iterator<Item = Span> {
        self.parts().unwrap_or(std::slice::from_ref(self)).iter().map(Self::span)
    }

    #[inline(always)]
    pub(crate) fn parts(&self) -> Option<&[Self]> {
        if let Owner::List(parts) = &self.0.boxed()?.owner { Some(parts) } else { None }
    }

    /// Its bytes, unless it is a list.
    #[inline(always)]
    pub(crate) fn lone_span(&self) -> Option<Span> {
        self.0.memory_span().or_else(
            #[inline(always)]
            || self.parts().is_none().then(|| self.span()),
        )
    }

    #[inline(always)]
    pub(crate) fn span(&self) -> Span {
        self.0.span()
    }

    #[inline(always)]
    pub(crate) fn is_writable(&self) -> bool {
        fn spelled_out(parts: &Parts) -> bool {
            match &parts.owner {
                Owner::List(parts) => parts.iter().all(Buffer::is_writable),
                owner => matches!(owner, Owner::Vec(_) | Owner::Memory(_) | Owner::Exclusive(_)),
            }
        }
        self.0.is_plainly_writable() || self.0.boxed().is_some_and(spelled_out)
    }
}

fn span_of(bytes: &mut Vec<u8>) -> Span {
    // SAFETY: a vector's bytes stay put while it moves, and its buffer lets nothing else touch it.
    unsafe { Span::new(bytes.as_mut_ptr(), bytes.len()) }
}

/// The buffer covers the vector's length, not its capacity.
impl From<Vec<u8>> for Buffer {
    #[inline]
    fn from(mut bytes: Vec<u8>) -> Self {
        Self::new(span_of(&mut bytes), Owner::Vec(bytes))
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
        Self::new(memory.span(), Owner::Memory(memory))
    }
}

/// The buffers laid end to end.
impl From<Vec<Buffer>> for Buffer {
    fn from(parts: Vec<Buffer>) -> Self {
        let flat = parts.iter().all(|part| part.parts().is_none());
        let parts =
            if flat { parts } else { parts.into_iter().flat_map(Self::into_parts).collect() };
        Self::new(Span::EMPTY, Owner::List(parts.into()))
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Buffer({} bytes)", self.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_of_owner_keeps_its_bytes_through_slicing() {
        let shared: Arc<[u8]> = Arc::from(&b"selvedge"[..]);
        let buffers = [
            b"selvedge".to_vec().into(),
            shared.clone().into(),
            (&b"selvedge"[..]).into(),
            Buffer::from_owner(shared.clone()),
        ];
        for (nth, buffer) in buffers.into_iter().enumerate() {
            assert_eq!(
                (buffer.as_slice(), buffer.is_writable()),
                (Some(&b"selvedge"[..]), nth == 0)
            );
            let buffer = buffer.slice(1..).slice(..=4);
            assert_eq!((buffer.as_slice(), buffer.is_writable()), (Some(&b"elved"[..]), nth == 0));
            assert_eq!(buffer.try_clone().map(|clone| clone.len()), (nth > 0).then_some(5));
            assert_eq!(buffer.into_vec().ok(), (nth == 0).then(|| b"selvedge".to_vec()));
        }
        assert_eq!(Arc::strong_count(&shared), 1);
    }

    #[test]
    fn a_piece_of_memory_is_right_on_both_sides_of_2_gib() {
        let memory = Memory::new(3 << 30).unwrap();
        for (start, end) in
            [(5, 9), (1, 1 << 31), (0, 1 << 31), ((1 << 31) - 1, 1 << 31), (1 << 31, 3 << 30)]
        {
            let buffer = memory.slice(..4).whole().slice(start..end);
            assert_eq!(
                (buffer.span().as_ptr().addr() as u64, buffer.len()),
                (memory.address() + start as u64, end - start)
            );
            assert!(buffer.is_writable() && buffer.as_slice().is_none());
        }
        assert_eq!(Arc::strong_count(&memory.0), 1);
    }
}
