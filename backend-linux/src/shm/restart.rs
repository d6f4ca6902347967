//! A copy that cannot go on, after its thread has been off the CPU, until it has looked at a word.
//!
//! It is a restartable sequence (`rseq`): the kernel sends a thread that was interrupted inside one
//! back to its start. That needs x86-64, and a C library that registers threads, as glibc does
//! from 2.35.

pub(super) use self::this_cpu::{copy, is_available};

#[cfg(not(all(target_arch = "x86_64", target_pointer_width = "64")))]
mod this_cpu {
    use std::sync::atomic::AtomicU32;

    use selvedge_core::Span;

    use crate::shm::copy::Copier;

    pub fn is_available() -> bool {
        false
    }

    pub(in crate::shm) fn copy(_: Copier, _: Span, _: Span, _: &AtomicU32, _: u32) -> bool {
        false
    }
}

#[cfg(all(target_arch = "x86_64", target_pointer_width = "64"))]
mod this_cpu {
    use std::arch::asm;
    use std::arch::x86_64::_mm256_zeroupper;
    use std::sync::OnceLock;
    use std::sync::atomic::AtomicU32;

    use selvedge_core::Span;

    use crate::shm::copy::Copier;

    const BLOCK: usize = 128;

    /// The kernel's `struct rseq_cs`: zero, the start, the length, and where to restart.
    #[repr(C, align(32))]
    struct Section([u64; 4]);

    /// What every piece of one copy needs.
    #[derive(Clone, Copy)]
    struct Guard<'a> {
        area: *mut u8,
        word: &'a AtomicU32,
        expected: u32,
    }

    /// This thread's `struct rseq`, if it is registered.
    fn area() -> Option<*mut u8> {
        static OFFSET: OnceLock<Option<isize>> = OnceLock::new();
        // SAFETY: where the C library has these symbols, they are constants of these types.
        let offset = OFFSET.get_or_init(|| unsafe {
            let [size, offset] = [c"__rseq_size", c"__rseq_offset"]
                .map(|name| libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()));
            let offset = *offset.cast::<isize>().as_ref()?;
            (*size.cast::<u32>().as_ref()? > 0).then_some(offset)
        });
        let thread: *mut u8;
        // SAFETY: the thread pointer is at `fs:0`, and the area lies at that offset from it. Its
        // second word is the CPU's number, or negative if the kernel refused this thread.
        unsafe {
            asm!("mov {}, fs:0", out(reg) thread, options(nostack, readonly, preserves_flags));
            let area = thread.wrapping_offset((*offset)?);
            (area.add(4).cast::<i32>().read_volatile() >= 0).then_some(area)
        }
    }

    pub fn is_available() -> bool {
        area().is_some()
    }

    /// Runs `$body` as a sequence that starts at label 2, by checking the word, and ends at label 3.
    /// The body must be able to start again after any of its instructions.
    macro_rules! sequence {
        ($guard:ident, [$($body:literal),*], $($operands:tt)*) => {{
            let mut section = Section([0; 4]);
            asm!(
                "lea {end}, [rip + 3f]",
                "lea {scratch}, [rip + 2f]",
                "sub {end}, {scratch}",
                "mov [{section} + 8], {scratch}",
                "mov [{section} + 16], {end}",
                "lea {scratch}, [rip + 4f]",
                "mov [{section} + 24], {scratch}",
                "jmp 4f",
                // The signature that the C library has registered.
                ".long 0x53053053",
                "4:",
                "mov [{area} + 8], {section}",
                "2:",
                "cmp dword ptr [{word}], {expected:e}",
                "jne 3f",
                $($body,)*
                "3:",
                "mov qword ptr [{area} + 8], 0",
                section = in(reg) &raw mut section,
                area = in(reg) $guard.area,
                word = in(reg) $guard.word.as_ptr(),
                expected = in(reg) $guard.expected,
                end = out(reg) _,
                scratch = out(reg) _,
                $($operands)*
                options(nostack),
            );
        }};
    }

    /// # Safety
    /// Both sides must be valid for `len` bytes.
    unsafe fn string(guard: Guard<'_>, to: *mut u8, from: *const u8, mut len: usize) -> bool {
        // SAFETY: the caller's promise. An interrupt leaves the three registers at the next byte.
        unsafe {
            sequence!(guard, ["rep movsb"], inout("rdi") to => _, inout("rsi") from => _,
                inout("rcx") len,);
        }
        len == 0
    }

    /// # Safety
    /// The CPU must have AVX2, and both sides must be valid for `len` bytes, in whole blocks.
    #[target_feature(enable = "avx2")]
    unsafe fn blocks(guard: Guard<'_>, to: *mut u8, from: *const u8, len: usize) -> bool {
        let mut at = 0usize;
        // SAFETY: the caller's promise. A block that was interrupted is copied again.
        unsafe {
            sequence!(guard, [
                "cmp {at}, {len}",
                "jae 3f",
                "vmovdqu ymm0, [{from} + {at}]",
                "vmovdqu ymm1, [{from} + {at} + 32]",
                "vmovdqu ymm2, [{from} + {at} + 64]",
                "vmovdqu ymm3, [{from} + {at} + 96]",
                "vmovdqu [{to} + {at}], ymm0",
                "vmovdqu [{to} + {at} + 32], ymm1",
                "vmovdqu [{to} + {at} + 64], ymm2",
                "vmovdqu [{to} + {at} + 96], ymm3",
                "add {at}, 128",
                "jmp 2b"
            ], at = inout(reg) at, len = in(reg) len, to = in(reg) to, from = in(reg) from,
                out("ymm0") _, out("ymm1") _, out("ymm2") _, out("ymm3") _,);
        }
        _mm256_zeroupper();
        at == len
    }

    /// Copies as much as fits for as long as `word` is `expected`, and says whether that was all.
    pub(in crate::shm) fn copy(
        copier: Copier,
        to: Span,
        from: Span,
        word: &AtomicU32,
        expected: u32,
    ) -> bool {
        let Some(area) = area() else { return false };
        let (guard, len) = (Guard { area, word, expected }, to.len().min(from.len()));
        let (to, from) = (to.as_ptr(), from.as_ptr());
        if copier != Copier::Avx2 || len < BLOCK {
            // SAFETY: both spans are valid for `len` bytes.
            return unsafe { string(guard, to, from, len) };
        }
        let aligned = BLOCK - to.addr() % 64;
        let pieces = [(0, BLOCK), (aligned, (len - aligned) / BLOCK * BLOCK), (len - BLOCK, BLOCK)];
        // SAFETY: the CPU has AVX2, and each piece lies within the first `len` bytes.
        pieces.into_iter().all(|(at, len)| unsafe { blocks(guard, to.add(at), from.add(at), len) })
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicU32;

    use selvedge_core::Span;

    use super::*;
    use crate::shm::copy::Copier;

    #[test]
    fn every_length_and_alignment_copies_exactly_its_bytes_or_none() {
        let mut from: Vec<u8> = (0..600).map(|n| (n % 251) as u8 + 1).collect();
        let cases = (0..70).flat_map(|offset| (1..500).map(move |len| (offset, len)));
        let ways = [Copier::Library, Copier::for_this_cpu()].map(|it| [(it, 7), (it, 8)]);
        for (offset, len) in cases {
            for &(copier, expected) in ways.as_flattened() {
                let mut to = [0u8; 600];
                // SAFETY: both arrays outlive the spans.
                let [room, bytes] =
                    unsafe { [Span::new(to.as_mut_ptr(), 600), Span::new(from.as_mut_ptr(), len)] };
                let is_whole = copy(copier, room.skip(offset), bytes, &AtomicU32::new(7), expected);
                assert_eq!(is_whole, expected == 7 && is_available());
                let len = if is_whole { len } else { 0 };
                assert_eq!(to[offset..offset + len], from[..len]);
                assert!(to[..offset].iter().chain(&to[offset + len..]).all(|&byte| byte == 0));
            }
        }
    }
}
