//! A process's share of a card that hosts endpoints.

mod emulated;

use std::os::fd::AsFd;

pub use emulated::EmulatedCard;
use selvedge_core::Span;

/// One host's function of a card: two mappings, a doorbell and an interrupt. Its descriptor becomes
/// readable at an interrupt. When it is dropped, or its process dies, the card must hear of that.
///
/// # Safety
/// Both spans must be aligned to a page, and stay the same, mapped and writable, until it is
/// dropped. No Rust value may lie in them.
pub unsafe trait Device: AsFd + Send + Sync + 'static {
    /// The card's memory that holds this host's commands: a part of a BAR.
    fn queue(&self) -> Span;

    /// This host's memory that the card can reach.
    fn memory(&self) -> Span;

    /// Rings the card's doorbell, after all earlier writes to the queue.
    fn ring(&self);

    /// Takes the interrupts that have come, and says whether the card is still there.
    fn acknowledge(&self) -> bool;

    /// Keeps the card from the memory for good, whatever the card does. The bytes stay as they are.
    fn shut_out(&self);
}
