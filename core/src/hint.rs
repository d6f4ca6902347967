//! Hints to the compiler.

/// Keeps the path that calls it out of the common case's way, and out of its registers.
#[cold]
#[inline(always)]
pub(crate) fn cold() {}

/// Whether the first steps of `eager` and `word` are tried. They only save time, and cost 4 KiB of
/// flash, so firmware goes straight to the steps that take any message.
pub(crate) const FIRST_STEPS: bool = cfg!(not(target_os = "none"));

/// Whether an access that has left, and a receive that has matched, can be stopped. Firmware asks
/// for that with a feature, since it costs flash. It lets its peers stop theirs either way.
pub(crate) const TAKES_BACK: bool = cfg!(any(not(target_os = "none"), feature = "take-back"));
