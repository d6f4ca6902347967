//! A copy that cannot go on, after its thread has been off the CPU, until it has looked at a word.
//!
//! It is a restartable sequence (`rseq`): the kernel sends a thread that was interrupted inside one
//! back to its start. That needs x86-64, and a C library that registers threads, as glibc does
//! from 2.35.

use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64, Ordering};

use selvedge_core::Span;

pub(super) use self::this_cpu::{copy, is_available, touch};

/// The word that `span` covers, if it is an aligned one. A load needs no sequence, since its caller
/// can check afterwards.
#[inline(always)]
pub(super) fn load(span: Span) -> Option<u64> {
    let (at, order) = (span.as_ptr(), Ordering::Acquire);
    // SAFETY: the span is valid for a word of its length, which is aligned.
    unsafe {
        match span.len() {
            len if at.addr() & len.wrapping_sub(1) != 0 => None,
            1 => Some(AtomicU8::from_ptr(at).load(order).into()),
            2 => Some(AtomicU16::from_ptr(at.cast()).load(order).into()),
            4 => Some(AtomicU32::from_ptr(at.cast()).load(order).into()),
            8 => Some(AtomicU64::from_ptr(at.cast()).load(order)),
            _ => None,
        }
    }
}

#[cfg(not(all(target_arch = "x86_64", target_pointer_width = "64")))]
mod this_cpu {
    use std::sync::atomic::AtomicU32;

    use selvedge_core::Span;
    use selvedge_core::transport::Touch;

    use crate::shm::copy::Copier;

    pub fn is_available() -> bool {
        false
    }

    pub fn touch(_: Span, _: Touch, _: &AtomicU32, _: u32) -> Option<u64> {
        None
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
    use selvedge_core::transport::Touch;

    use crate::shm::copy::Copier;

    const BLOCK: usize = 128;

    /// What every piece of one copy needs.
    #[derive(Clone, Copy)]
    struct Guard<'a> {
        area: *mut u8,
        word: &'a AtomicU32,
        expected: u32,
    }

    /// This thread's `struct rseq`, if it is registered.
    #[inline(always)]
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
    /// The body must be able to start again after any of its instructions but the last. `$after`
    /// follows only if the body has run to its end, or has jumped to label 3.
    macro_rules! sequence {
        ($guard:ident, [$($body:expr),*] $(then $after:literal)?, $($operands:tt)*) => {{
            asm!(
                // The kernel's `struct rseq_cs`: zero, the start, the length, and where to restart.
                ".pushsection .data.rel.ro.selvedge_rseq, \"aw\"",
                ".balign 32",
                "6: .quad 0, 2f, 3f - 2f, 4f",
                ".popsection",
                // A no-op that ends in the signature that the C library has registered.
                ".byte 0x0f, 0x1f, 0x80",
                ".long 0x53053053",
                "4:",
                "lea {section}, [rip + 6b]",
                "mov [{area} + 8], {section}",
                "2:",
                "cmp dword ptr [{word}], {expected:e}",
                "jne 5f",
                $($body,)*
                "3:",
                $($after,)?
                "5:",
                "mov qword ptr [{area} + 8], 0",
                section = out(reg) _,
                area = in(reg) $guard.area,
                word = in(reg) $guard.word.as_ptr(),
                expected = in(reg) $guard.expected,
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
    /// The CPU must have AVX2, and both sides must be valid for `len` bytes, in whole blocks. If it
    /// `streams`, `to` must be aligned to 32.
    #[target_feature(enable = "avx2")]
    unsafe fn blocks(
        guard: Guard<'_>,
        to: *mut u8,
        from: *const u8,
        len: usize,
        streams: bool,
    ) -> bool {
        let mut at = 0usize;
        macro_rules! run {
            ($store:literal) => {
                sequence!(guard, [
                    "cmp {at}, {len}",
                    "jae 3f",
                    "vmovdqu ymm0, [{from} + {at}]",
                    "vmovdqu ymm1, [{from} + {at} + 32]",
                    "vmovdqu ymm2, [{from} + {at} + 64]",
                    "vmovdqu ymm3, [{from} + {at} + 96]",
                    concat!($store, " [{to} + {at}], ymm0"),
                    concat!($store, " [{to} + {at} + 32], ymm1"),
                    concat!($store, " [{to} + {at} + 64], ymm2"),
                    concat!($store, " [{to} + {at} + 96], ymm3"),
                    "add {at}, 128",
                    "jmp 2b"
                ], at = inout(reg) at, len = in(reg) len, to = in(reg) to, from = in(reg) from,
                    out("ymm0") _, out("ymm1") _, out("ymm2") _, out("ymm3") _,)
            };
        }
        // SAFETY: the caller's promise. A block that was interrupted is copied again, and the fence
        // orders streaming stores before whatever says that the copy has ended.
        unsafe {
            if streams {
                run!("vmovntdq");
                asm!("sfence", options(nostack, preserves_flags));
            } else {
                run!("vmovdqu");
            }
        }
        _mm256_zeroupper();
        at == len
    }

    /// Changes the aligned word that `span` covers, if `word` is `expected`. One instruction does
    /// it, and ends the sequence, so it happens once or not at all.
    #[inline(always)]
    pub fn touch(span: Span, touch: Touch, word: &AtomicU32, expected: u32) -> Option<u64> {
        let (guard, at, len) = (Guard { area: area()?, word, expected }, span.as_ptr(), span.len());
        let (mut old, mut value) = match touch {
            Touch::Store(value) | Touch::Add(value) => (0, value),
            Touch::Swap { old, new } => (old, new),
            Touch::Load => return None,
        };
        let mut is_done = 0u32;
        macro_rules! run {
            ($instruction:literal) => {
                match len {
                    _ if at.addr() & len.wrapping_sub(1) != 0 => return None,
                    8 => run!($instruction, "r"),
                    4 => run!($instruction, "e"),
                    2 => run!($instruction, "x"),
                    1 => run!($instruction, "l"),
                    _ => return None,
                }
            };
            ($instruction:literal, $width:literal) => {
                // SAFETY: the span is valid for the word, which is aligned.
                unsafe {
                    sequence!(guard, [concat!($instruction, " [{at}], {value:", $width, "}")]
                        then "mov {is_done:e}, 1", at = in(reg) at, value = inout(reg) value,
                        is_done = inout(reg) is_done, inout("rax") old,)
                }
            };
        }
        match touch {
            Touch::Store(_) => run!("mov"),
            Touch::Add(_) => run!("lock xadd"),
            _ => run!("lock cmpxchg"),
        }
        let found = if let Touch::Add(_) = touch { value } else { old };
        (is_done != 0).then_some(found & u64::MAX >> (64 - 8 * len))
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
        if copier == Copier::Library || len < BLOCK {
            // SAFETY: both spans are valid for `len` bytes.
            return unsafe { string(guard, to, from, len) };
        }
        let aligned = BLOCK - to.addr() % 64;
        let pieces = [(0, BLOCK), (aligned, (len - aligned) / BLOCK * BLOCK), (len - BLOCK, BLOCK)];
        // SAFETY: the CPU has AVX2, and each piece lies within the first `len` bytes.
        pieces.into_iter().all(|(at, len)| unsafe {
            blocks(
                guard,
                to.add(at),
                from.add(at),
                len,
                copier == Copier::Streaming && at == aligned,
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicU32;

    use selvedge_core::Span;

    use super::*;
    use crate::shm::copy::Copier;

    #[test]
    fn a_word_of_any_width_changes_alone_and_only_while_its_guard_stands() {
        use selvedge_core::transport::Touch::*;
        for len in [1, 2, 4, 8] {
            let (mut words, guard, ones) =
                ([u64::MAX; 3], AtomicU32::new(7), u64::MAX >> (64 - 8 * len));
            // SAFETY: the array outlives the span.
            let span = unsafe { Span::new(words.as_mut_ptr().cast(), 24) }.skip(8).take(len);
            assert_eq!(touch(span, Store(1), &guard, 8), None);
            let steps =
                [Add(3), Swap { old: 1, new: 9 }, Swap { old: 2, new: 5 }, Add(ones), Store(6)];
            let found = steps.map(|step| touch(span, step, &guard, 7));
            assert_eq!(found, [ones, 2, 2, 5, 0].map(|it| is_available().then_some(it)));
            assert_eq!(load(span), Some(if is_available() { 6 } else { ones }));
            assert_eq!([words[0], words[1] | ones, words[2]], [u64::MAX; 3]);
        }
    }

    #[test]
    fn every_length_and_alignment_copies_exactly_its_bytes_or_none() {
        let mut from: Vec<u8> = (0..600).map(|n| (n % 251) as u8 + 1).collect();
        let cases = (0..70).flat_map(|offset| (1..500).map(move |len| (offset, len)));
        let ways = [
            Copier::Library,
            Copier::for_this_cpu(),
            Copier::for_this_cpu().for_piece(usize::MAX, u64::MAX),
        ]
        .map(|it| [(it, 7), (it, 8)]);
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
