//! Hints to the compiler, and what a build for firmware leaves out.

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

/// Whether there are long lists, leases and a progress thread. Firmware keeps its short lists, and serves its peers'
/// long ones.
pub(crate) const BULK: bool = cfg!(not(target_os = "none"));

/// State that takes no room without [`BULK`], and must then not be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Bulk<T>([T; BULK as usize]);

impl<T> Bulk<T> {
    #[inline(always)]
    pub(crate) const fn of(value: T) -> Self
    where
        T: Copy,
    {
        Self([value; BULK as usize])
    }

    #[inline(always)]
    pub(crate) fn new(mut make: impl FnMut() -> T) -> Self {
        Self(core::array::from_fn(|_| make()))
    }

    #[inline(always)]
    pub(crate) fn borrow(&mut self) -> Bulk<&mut T> {
        Bulk(self.0.each_mut())
    }
}

impl<T: Default> Default for Bulk<T> {
    fn default() -> Self {
        Self::new(T::default)
    }
}

impl<T> core::ops::Deref for Bulk<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        self.0.first().unwrap_or_else(|| unreachable!("firmware has none"))
    }
}

impl<T> core::ops::DerefMut for Bulk<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        self.0.first_mut().unwrap_or_else(|| unreachable!("firmware has none"))
    }
}
