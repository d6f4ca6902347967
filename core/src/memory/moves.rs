//! Copying bytes that another thread may be using.
//!
//! A plain copy that meets another access is a data race, and the compiler assumes that there is
//! none. So on a host, a span's bytes are moved only by machine code that it cannot see into. Such a
//! meeting then gives what the processor gives: each byte is the old one or the new one.

use core::ffi::c_void;
use core::ptr;

/// How one side of a copy is reached.
#[cfg_attr(target_os = "none", allow(dead_code, reason = "firmware copies without words"))]
pub(super) trait Side<Word> {
    unsafe fn load(from: *const u8) -> Word;
    unsafe fn store(to: *mut u8, word: Word);
}

/// Bytes that no other thread uses meanwhile.
pub(super) struct Own;
/// A span's bytes.
pub(super) struct Shared;

impl<Word> Side<Word> for Own {
    #[inline(always)]
    unsafe fn load(from: *const u8) -> Word {
        // SAFETY: the caller vouches for the bytes.
        unsafe { from.cast::<Word>().read_unaligned() }
    }

    #[inline(always)]
    unsafe fn store(to: *mut u8, word: Word) {
        // SAFETY: as above.
        unsafe { to.cast::<Word>().write_unaligned(word) }
    }
}

/// Each word's type, its class of register, and the instructions that load and store it.
macro_rules! words {
    ($($word:ty: $class:ident, $load:literal, $store:literal;)*) => {
        pub(super) trait Words: Sized $(+ Side<$word>)* {}

        $(impl Side<$word> for Shared {
            #[inline(always)]
            unsafe fn load(from: *const u8) -> $word {
                let word;
                // SAFETY: the caller vouches for the bytes.
                unsafe {
                    core::arch::asm!($load, out($class) word, in(reg) from, options(nostack, readonly, preserves_flags));
                }
                word
            }

            #[inline(always)]
            unsafe fn store(to: *mut u8, word: $word) {
                // SAFETY: as above.
                unsafe {
                    core::arch::asm!($store, in($class) word, in(reg) to, options(nostack, preserves_flags));
                }
            }
        })*
    };
}

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
use core::arch::x86_64::__m128i as Wide;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
words! {
    u8: reg_byte, "mov {0}, [{1}]", "mov [{1}], {0}";
    u16: reg, "mov {0:x}, [{1}]", "mov [{1}], {0:x}";
    u32: reg, "mov {0:e}, [{1}]", "mov [{1}], {0:e}";
    u64: reg, "mov {0}, [{1}]", "mov [{1}], {0}";
    Wide: xmm_reg, "movups {0}, [{1}]", "movups [{1}], {0}";
}

#[cfg(all(target_os = "linux", target_arch = "aarch64"))]
use core::arch::aarch64::uint8x16_t as Wide;
#[cfg(all(target_os = "linux", target_arch = "aarch64"))]
words! {
    u8: reg, "ldrb {0:w}, [{1}]", "strb {0:w}, [{1}]";
    u16: reg, "ldrh {0:w}, [{1}]", "strh {0:w}, [{1}]";
    u32: reg, "ldr {0:w}, [{1}]", "str {0:w}, [{1}]";
    u64: reg, "ldr {0:x}, [{1}]", "str {0:x}, [{1}]";
    Wide: vreg, "ldr {0:q}, [{1}]", "str {0:q}, [{1}]";
}

#[cfg(not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))))]
words! {}

impl Words for Own {}
impl Words for Shared {}

/// `memmove`, without the call for the sizes that fit a cache line beside a header.
#[inline(always)]
#[allow(clippy::extra_unused_type_parameters, reason = "only some targets have words")]
pub(super) unsafe fn copy<To: Words, From: Words>(to: *mut u8, from: *const u8, len: usize) {
    // SAFETY: the caller vouches for `len` bytes on both sides.
    unsafe {
        #[cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]
        match len {
            8..=16 => return ends::<u64, To, From>(to, from, len),
            33.. => {}
            17..=32 => return ends::<Wide, To, From>(to, from, len),
            4..=7 => return ends::<u32, To, From>(to, from, len),
            2..=3 => return ends::<u16, To, From>(to, from, len),
            // Stored once: a store that claims a cache line waits in the core's short queue.
            1 => return <To as Side<u8>>::store(to, From::load(from)),
            0 => return,
        }
        // Firmware counts bytes of flash rather than nanoseconds.
        if cfg!(target_os = "none") {
            return copy_without_memmove(to, from, len);
        }
        #[cfg(all(target_os = "linux", target_arch = "x86_64"))]
        if len >= LONG && crawls(to, from, len) {
            return copy_by_vectors(to, from, len);
        }
        // The compiler knows the library's routine by name, but not what a volatile read gives.
        ptr::read_volatile(&MEMMOVE)(to.cast(), from.cast(), len);
    }
}

/// From about this length, the library's routine uses `rep movsb`.
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
const LONG: usize = 2048;

/// On AMD's processors `rep movsb` is ten times slower where the destination lies just after the
/// source within a page, as a long `malloc` does after a mapping.
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
#[inline(always)]
fn crawls(to: *mut u8, from: *const u8, len: usize) -> bool {
    let distance = to.addr().wrapping_sub(from.addr());
    (1..32).contains(&(distance % 4096)) && to.addr().abs_diff(from.addr()) >= len
}

/// Copies downwards, so that no load follows a store to the same place in a page.
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
#[inline(never)]
unsafe fn copy_by_vectors(to: *mut u8, from: *const u8, len: usize) {
    const STEP: usize = 4 * size_of::<Wide>();
    // SAFETY: the caller vouches for `len` bytes on both sides, which are apart and hold a step.
    let step = |at: usize| unsafe {
        let places = [0, 1, 2, 3].map(|nth| at + nth * size_of::<Wide>());
        let words: [Wide; 4] = places.map(|at| Shared::load(from.add(at)));
        places.into_iter().zip(words).for_each(|(at, word)| Shared::store(to.add(at), word));
    };
    step(len - STEP);
    (0..len / STEP).rev().for_each(|nth| step(nth * STEP));
}

unsafe extern "C" {
    fn memmove(to: *mut c_void, from: *const c_void, len: usize) -> *mut c_void;
}

static MEMMOVE: unsafe extern "C" fn(*mut c_void, *const c_void, usize) -> *mut c_void = memmove;

/// Covers `len` bytes with two words that may overlap.
#[cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]
#[inline(always)]
unsafe fn ends<Word, To: Side<Word>, From: Side<Word>>(to: *mut u8, from: *const u8, len: usize) {
    let last = len - size_of::<Word>();
    // SAFETY: the caller chose a word no longer than `len`.
    unsafe {
        let (head, tail) = (From::load(from), From::load(from.add(last)));
        To::store(to, head);
        To::store(to.add(last), tail);
    }
}

/// Spans seldom overlap, and `memmove` is twice the size of the `memcpy` that every image has.
unsafe fn copy_without_memmove(to: *mut u8, from: *const u8, len: usize) {
    // SAFETY: the caller vouches for `len` bytes on both sides. Where they overlap, each byte is
    // read before it is overwritten.
    unsafe {
        if to.addr().abs_diff(from.addr()) >= len {
            return ptr::copy_nonoverlapping(from, to, len);
        }
        for nth in 0..len {
            let at = if to.addr() < from.addr() { nth } else { len - 1 - nth };
            to.add(at).write(from.add(at).read());
        }
    }
}
