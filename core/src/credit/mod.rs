//! Flow control: what this side may spend, and what it grants.
//!
//! A peer may send only what it has credit for, so the receiver can always drain its links.
//! Every connection owns a small share, and borrows the rest from a common pool. What it has
//! been granted and not spent, plus what its messages hold here, never passes its share plus
//! its borrowing when credit is granted; so one peer's flood cannot stall another.
//!
//! Messages that outlive their connection are orphans. They use the shares of connections that
//! do not exist, and borrow the rest.
//!
//! Nothing here reads a clock. Whether a window is too narrow for its path, and whether a peer is
//! quiet, are both told by what the peer does in one round trip.

mod backlog;
mod grants;
mod pool;
mod recall;
mod wallet;
mod window;

pub(crate) use grants::Grants;
pub(crate) use pool::{Pool, Pools, Rivals};
pub(crate) use recall::Recall;
pub(crate) use wallet::{Asking, Duties, Wallet};

/// Unexpected bytes are stored, and paid for, in chunks of this size.
pub(crate) const CHUNK_BYTES: usize = 256;
/// A payload this short is stored in its slot, and costs no chunk.
pub(crate) const STASH_BYTES: usize = 16;
/// What each side of an early link starts with, by [`Credit`].
pub(crate) const FIRST_CREDIT: [u32; 3] = [16, 16, 4];

/// Whether windows follow their paths, credit is recalled, and a full pool is shared out evenly.
/// Firmware has few peers and no flash for that. It asks its peers for none of it, and takes what
/// they ask as grants.
pub(crate) const ADAPTS: bool = cfg!(not(target_os = "none"));

/// State that takes no room unless flow control [adapts](ADAPTS).
#[derive(Clone, Copy, Debug)]
struct Adaptive<T>([T; ADAPTS as usize]);

impl<T: Copy> Adaptive<T> {
    const fn new(state: T) -> Self {
        Self([state; ADAPTS as usize])
    }

    #[inline(always)]
    fn get(&self) -> Option<&T> {
        self.0.first()
    }

    #[inline(always)]
    fn get_mut(&mut self) -> Option<&mut T> {
        self.0.first_mut()
    }
}

impl<T: Copy + Default> Default for Adaptive<T> {
    fn default() -> Self {
        Self::new(T::default())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Credit {
    /// One for each message, or write with remote data.
    Envelopes,
    /// One for each chunk of eager payload.
    Chunks,
    /// One for each access.
    Replies,
}

impl Credit {
    pub(crate) const ALL: [Self; 3] = [Self::Envelopes, Self::Chunks, Self::Replies];

    /// Its place in a set of kinds.
    pub(crate) const fn bit(self) -> u8 {
        1 << self as u8
    }
}

/// What one frame grants.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Grant {
    pub(crate) amounts: [u32; 3],
    /// If it answers the peer's asking for chunks, whether that failed.
    pub(crate) dry: Option<bool>,
    /// The kinds of which the peer is to report the next time that it runs out.
    pub(crate) watched: u8,
}

/// The chunks that an eager payload costs.
#[cfg_attr(not(target_os = "none"), inline(always))]
pub(crate) fn chunks_for(len: u64) -> u32 {
    if len <= STASH_BYTES as u64 {
        return 0;
    }
    u32::try_from(len.div_ceil(CHUNK_BYTES as u64)).unwrap_or(u32::MAX)
}
