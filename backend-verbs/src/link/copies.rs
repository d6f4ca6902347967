//! The registrations that last for one transfer.

use crate::ibv::Registration;

/// A link's sends may wait for their receives for ever, and must not pin all of memory meanwhile.
pub(super) const LOANS_PER_LINK: usize = 64;

/// What a connection has registered for its transfers.
pub(super) struct Copies {
    pub loans: Vec<Registration>,
    /// The copy under way: its count in the send queue, and what was registered for it.
    pub current: Option<(u32, Option<Registration>)>,
}

impl Copies {
    pub fn new() -> Self {
        Self { loans: Vec::with_capacity(LOANS_PER_LINK), current: None }
    }

    #[cfg(feature = "rig")]
    pub fn transient(&self) -> usize {
        self.loans.len() + usize::from(matches!(self.current, Some((_, Some(_)))))
    }
}
