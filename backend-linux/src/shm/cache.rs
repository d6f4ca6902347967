//! A hint that moves a line between cores before it is needed.

/// Starts to take the line at `address` from every other core. It reads and writes nothing.
#[inline(always)]
pub(super) fn will_write(address: *const u8) {
    // SAFETY: a prefetch cannot fault, and an x86-64 CPU that lacks this one ignores it.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) address, options(nostack, preserves_flags, readonly));
    }
    // SAFETY: a prefetch cannot fault.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!("prfm pstl1keep, [{}]", in(reg) address, options(nostack, preserves_flags, readonly));
    }
    let _ = address;
}
