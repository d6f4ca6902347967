//! Where a queue keeps its posted receives.

use core::mem::ManuallyDrop;

use super::receive::Receive;

/// Room for one posted receive.
pub struct Slot<B>(pub(super) State<B>);

pub(super) enum State<B> {
    Free { next: u32 },
    // Never dropped with the storage: the device may still be writing to it.
    Taken(ManuallyDrop<Receive<B>>),
}

impl<B> Slot<B> {
    /// An unused slot.
    pub const EMPTY: Self = Self(State::Free { next: 0 });
}

/// A queue's storage: an array of slots, a borrowed array or slice, or with `std` a vector.
///
/// No other type can be one. Storage that moved its slots about would have the queue give back a
/// buffer that the device is still writing to.
///
/// ```compile_fail,E0277
/// use selvedge_verbs::srq::{Slot, Slots};
///
/// struct Shuffled([Slot<()>; 2]);
/// impl AsMut<[Slot<()>]> for Shuffled {
///     fn as_mut(&mut self) -> &mut [Slot<()>] {
///         self.0.reverse();
///         &mut self.0
///     }
/// }
/// impl Slots<()> for Shuffled {}
/// ```
pub trait Slots<B>: AsMut<[Slot<B>]> + Steady {}

impl<B, S: AsMut<[Slot<B>]> + Steady> Slots<B> for S {}

/// Always gives the same slots, in the same order. It cannot be named outside the crate.
pub trait Steady {}

impl<B, const N: usize> Steady for [Slot<B>; N] {}
impl<B, const N: usize> Steady for &mut [Slot<B>; N] {}
impl<B> Steady for &mut [Slot<B>] {}
#[cfg(feature = "std")]
impl<B> Steady for Vec<Slot<B>> {}
