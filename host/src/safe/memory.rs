//! Memory that peers and operations may write at any time, so that programs use it by copying.

use std::ops::RangeBounds;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, AtomicU64, Ordering, fence};

use selvedge_core::Span;
use selvedge_linux::Allocation;

use super::Buffer;
use crate::{Error, Result};

/// Zeroed, page-aligned memory for regions, and for buffers that are used again and again.
///
/// Any number of operations and regions can use pieces of it at once, and cloning it is cheap. So
/// [`read`](Self::read) and [`write`](Self::write) copy, and [`as_mut_slice`](Self::as_mut_slice)
/// lends it only while nothing else has it. An RDMA device registers it once for this side's own copies, rather than for each transfer.
#[derive(Clone, Debug)]
pub struct Memory(pub(crate) Arc<Allocation>);

impl Memory {
    /// `len` bytes that are private to this process.
    pub fn new(len: usize) -> Result<Self> {
        Self::allocate(len, false)
    }

    /// `len` bytes that a process of the same user on this host maps, and then reaches with no system
    /// call and no help: messages in one copy, and regions by its own loads, stores and atomics. It
    /// costs one descriptor.
    ///
    /// Another user never gets the mapping. A forked child sees the parent's bytes as they change,
    /// and its own writes stay in the child.
    pub fn shareable(len: usize) -> Result<Self> {
        Self::allocate(len, true)
    }

    fn allocate(len: usize, shareable: bool) -> Result<Self> {
        Allocation::new(len, shareable)
            .map(Self)
            .map_err(|error| Error::system(format_args!("cannot allocate {len} bytes"), &error))
    }

    /// Its length in bytes.
    pub fn len(&self) -> usize {
        self.0.size()
    }

    /// Whether it has no bytes.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The virtual address of its first byte, for regions that are addressed that way.
    pub fn address(&self) -> u64 {
        self.span().as_ptr().addr() as u64
    }

    /// A piece of it as a buffer. Panics if the range is out of bounds.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Buffer {
        Buffer::from(self.clone()).slice(range)
    }

    /// Its bytes, while nothing else can write them: no clone or buffer of it exists, and so no
    /// operation or region has it. That is never so once a peer has mapped it.
    pub fn as_mut_slice(&mut self) -> Option<&mut [u8]> {
        let is_alone = Arc::strong_count(&self.0) == 1;
        // Pairs with the release of the last other reference.
        fence(Ordering::Acquire);
        let span = Some(self.span()).filter(|_| is_alone && !self.0.is_exposed())?;
        // SAFETY: no other reference exists, and none can be made while this is borrowed.
        Some(unsafe { std::slice::from_raw_parts_mut(span.as_ptr(), span.len()) })
    }

    /// As [`as_mut_slice`](Self::as_mut_slice), for reading.
    pub fn as_slice(&mut self) -> Option<&[u8]> {
        self.as_mut_slice().map(|bytes| &*bytes)
    }

    /// Copies the bytes at `offset` into `to`. An aligned 8-byte word is never torn. Panics if the
    /// range is out of bounds.
    pub fn read(&self, offset: usize, to: &mut [u8]) {
        let (head, words, tail) = self.cells(offset, to.len());
        let (first, rest) = to.split_at_mut(head.len());
        let (middle, last) = rest.as_chunks_mut();
        for (byte, cell) in first.iter_mut().zip(head).chain(last.iter_mut().zip(tail)) {
            *byte = cell.load(Ordering::Acquire);
        }
        middle
            .iter_mut()
            .zip(words)
            .for_each(|(word, cell)| *word = cell.load(Ordering::Acquire).to_ne_bytes());
    }

    /// Copies `from` to `offset`, likewise.
    pub fn write(&self, offset: usize, from: &[u8]) {
        let (head, words, tail) = self.cells(offset, from.len());
        let (first, rest) = from.split_at(head.len());
        let (middle, last) = rest.as_chunks();
        for (&byte, cell) in first.iter().zip(head).chain(last.iter().zip(tail)) {
            cell.store(byte, Ordering::Release);
        }
        middle
            .iter()
            .zip(words)
            .for_each(|(&word, cell)| cell.store(u64::from_ne_bytes(word), Ordering::Release));
    }

    /// The little-endian word at `offset`.
    pub fn read_u64(&self, offset: usize) -> u64 {
        let mut bytes = [0; 8];
        self.read(offset, &mut bytes);
        u64::from_le_bytes(bytes)
    }

    /// Stores a little-endian word at `offset`.
    pub fn write_u64(&self, offset: usize, word: u64) {
        self.write(offset, &word.to_le_bytes());
    }

    pub(super) fn span(&self) -> Span {
        // SAFETY: every user of the span holds a clone of the `Arc`.
        unsafe { self.0.span() }
    }

    /// The bytes before the first whole word, the whole words, and the bytes after them.
    fn cells(&self, offset: usize, len: usize) -> (&[AtomicU8], &[AtomicU64], &[AtomicU8]) {
        let span = self.span().skip(offset).take(len);
        assert!(
            offset <= self.len() && span.len() == len,
            "{len} bytes at {offset} are outside {} bytes of memory",
            self.len()
        );
        // SAFETY: the bytes live as long as `self`, are initialised, and atomics allow other writers.
        unsafe { std::slice::from_raw_parts(span.as_ptr().cast::<AtomicU8>(), len).align_to() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_come_back_at_every_alignment() {
        let bytes: Vec<u8> = (1..40).collect();
        for (offset, len) in (0..9).flat_map(|offset| (0..39).map(move |len| (offset, len))) {
            let (memory, mut all, mut part) = (Memory::new(48).unwrap(), [0; 48], vec![0; len]);
            memory.write(offset, &bytes[..len]);
            memory.read(0, &mut all);
            memory.read(offset, &mut part);
            assert_eq!((&part[..], &all[offset..offset + len]), (&bytes[..len], &bytes[..len]));
            assert_eq!(all.iter().filter(|&&byte| byte != 0).count(), len);
        }
    }
}
