//! Hints to the compiler.

/// Keeps the path that calls it out of the common case's way, and out of its registers.
#[cold]
#[inline(always)]
pub(crate) fn cold() {}
