//! Telling a late datagram from a lost one.
//!
//! A datagram that a later one has overtaken is given some time before it counts as lost. That
//! time starts at zero. It grows whenever the peer reports that all the repeats of one recovery
//! were copies, and the cut in the congestion window is then undone.

/// In nanoseconds.
const FIRST_PATIENCE: u32 = 250_000;
const LONGEST_PATIENCE: u32 = 64_000_000;
/// Patience is halved after this many recoveries in a row that were needed.
const MEMORY: u8 = 16;

#[derive(Default)]
pub struct Reordering {
    /// How long an overtaken datagram is waited for.
    pub patience: u32,
    /// Repeats since the last cut that the peer has not reported as copies.
    unexplained: u32,
    /// The peer's count of copies, as last reported.
    copies: u32,
    cuts: u8,
}

impl Reordering {
    /// The congestion window has been cut, and a recovery begins.
    pub fn cut(&mut self) {
        (self.unexplained, self.cuts) = (0, self.cuts + 1);
        if self.cuts == MEMORY {
            (self.patience, self.cuts) = (self.patience / 2, 0);
        }
    }

    pub fn repeated(&mut self) {
        self.unexplained = self.unexplained.saturating_add(1);
    }

    /// Takes the peer's count of copies. Returns whether nothing has been lost since the last cut.
    pub fn explain(&mut self, copies: u32) -> bool {
        let more = copies.wrapping_sub(self.copies);
        if more as i32 <= 0 {
            return false;
        }
        let before = self.unexplained;
        (self.copies, self.unexplained) = (copies, before.saturating_sub(more));
        before > 0 && self.unexplained == 0
    }

    /// A cut was needless.
    pub fn widen(&mut self) {
        (self.patience, self.cuts) =
            ((2 * self.patience).clamp(FIRST_PATIENCE, LONGEST_PATIENCE), 0);
    }
}
