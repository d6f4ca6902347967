//! Devices' registers.

#[derive(Clone, Copy)]
pub(super) struct Register<T>(*mut T);

impl<T> Register<T> {
    /// The `nth` register from `base`, which must be one of the board's device addresses.
    pub(super) fn at(base: usize, nth: usize) -> Self {
        Self((base as *mut T).wrapping_add(nth))
    }

    pub(super) fn read(self) -> T {
        // SAFETY: the address is a device's, and no Rust object is there.
        unsafe { self.0.read_volatile() }
    }

    pub(super) fn write(self, value: T) {
        // SAFETY: as above.
        unsafe { self.0.write_volatile(value) }
    }
}
