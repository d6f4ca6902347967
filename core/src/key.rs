//! How a peer names remote memory. All of it is untrusted until `region` has checked it.

/// What a peer must know to reach a region.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Key(pub u64);

bitflags::bitflags! {
    /// What peers may do with a region.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Rights: u8 {
        /// Read it, and fetch from it with atomics.
        const READ = 1;
        /// Write it, and change it with atomics.
        const WRITE = 1 << 1;
    }
}

/// Bytes of a peer's region.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Range {
    /// The region's key.
    pub key: Key,
    /// The first byte: an offset or a virtual address, as the region was registered.
    pub address: u64,
    /// The number of bytes.
    pub len: u64,
}

impl Range {
    /// One past its last byte, unless that wraps.
    pub(crate) fn end(&self) -> Option<u64> {
        self.address.checked_add(self.len)
    }
}
