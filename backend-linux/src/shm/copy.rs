//! The routine that copies payloads into and out of shared memory.
//!
//! On AMD CPUs, `rep movsb`, which the C library picks for long copies, is several times slower
//! than vector moves when the other core holds the lines or the alignment is unlucky. On Intel
//! CPUs it is the faster way.

use selvedge_core::Span;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Copier {
    Library,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    /// Only for a mapping: the bytes are left in main memory.
    #[cfg(target_arch = "x86_64")]
    Streaming,
}

impl Copier {
    pub(super) fn for_this_cpu() -> Self {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") && avx2::is_amd() {
            return Self::Avx2;
        }
        Self::Library
    }

    /// A store that passes the caches need not read its line first, which pays once they cannot
    /// hold both sides of an access. In a short piece, its fence and its ragged ends cost more.
    pub(super) fn for_piece(self, len: usize, part_of: u64) -> Self {
        #[cfg(target_arch = "x86_64")]
        if self == Self::Avx2 && len >= 16 << 10 && part_of >= 16 << 20 {
            return Self::Streaming;
        }
        let _ = (len, part_of);
        self
    }

    /// Whether the kernel's `rep movsb` crawls between these addresses: on AMD CPUs, when the
    /// destination lies just after the source within a page, as a vector does after a mapping.
    pub(super) fn is_unlucky(self, to: u64, from: u64) -> bool {
        self != Self::Library && (1..32).contains(&(to.wrapping_sub(from) % 4096))
    }

    pub(super) fn name(self) -> &'static str {
        if self == Self::Library { "memmove" } else { "avx2" }
    }

    /// As [`Span::copy_from`], for spans that do not overlap.
    #[inline(always)]
    pub(super) fn copy(self, to: Span, from: Span) -> usize {
        #[cfg(target_arch = "x86_64")]
        if let len @ avx2::SHORTEST.. = to.len().min(from.len())
            && self == Self::Avx2
        {
            // SAFETY: the CPU has AVX2, and both spans are valid for `len` bytes.
            unsafe { avx2::copy(to.as_ptr(), from.as_ptr(), len) };
            return len;
        }
        to.copy_from(from)
    }

    /// [`copy`](Self::copy), for the engine to call.
    pub(super) fn routine(self) -> fn(Span, Span) -> usize {
        match self {
            Self::Library => Span::copy_from,
            #[cfg(target_arch = "x86_64")]
            Self::Avx2 | Self::Streaming => |to, from| Self::Avx2.copy(to, from),
        }
    }

    /// Whether [`copy_past_caches`](Self::copy_past_caches) differs from `copy`.
    #[inline(always)]
    pub(super) fn can_pass_caches(self) -> bool {
        self != Self::Library
    }

    /// As [`copy`](Self::copy), leaving the bytes in main memory.
    #[inline(always)]
    pub(super) fn copy_past_caches(self, to: Span, from: Span) -> usize {
        #[cfg(target_arch = "x86_64")]
        if let len @ avx2::SHORTEST.. = to.len().min(from.len())
            && self == Self::Avx2
        {
            // SAFETY: the CPU has AVX2, and both spans are valid for `len` bytes.
            unsafe { avx2::stream(to.as_ptr(), from.as_ptr(), len) };
            return len;
        }
        to.copy_from(from)
    }
}

/// The moves are in assembly, since another thread may be using the bytes; see [`Span`]. The
/// compiler clears no upper halves after assembly, and Zen 3 then takes a fault for the next SSE move.
#[cfg(target_arch = "x86_64")]
mod avx2 {
    use std::arch::asm;
    use std::arch::x86_64::{__cpuid, _mm_sfence, _mm256_zeroupper};

    use selvedge_core::Span;

    pub(super) const SHORTEST: usize = 512;

    #[allow(unused_unsafe, reason = "`__cpuid` is safe only in newer compilers")]
    pub(super) fn is_amd() -> bool {
        // SAFETY: every x86-64 CPU has this leaf.
        unsafe { __cpuid(0) }.ebx.to_le_bytes() == *b"Auth"
    }

    /// # Safety
    /// The CPU must have AVX2, and both sides must be valid for `len` bytes, at least `SHORTEST`.
    #[target_feature(enable = "avx2")]
    pub(super) unsafe fn copy(to: *mut u8, from: *const u8, len: usize) {
        const BLOCK: usize = 128;
        // SAFETY: every block lies within the first `len` bytes.
        let block = |at: usize| unsafe {
            asm!(
                "vmovdqu {0}, [{from} + {at}]",
                "vmovdqu {1}, [{from} + {at} + 32]",
                "vmovdqu {2}, [{from} + {at} + 64]",
                "vmovdqu {3}, [{from} + {at} + 96]",
                "vmovdqu [{to} + {at}], {0}",
                "vmovdqu [{to} + {at} + 32], {1}",
                "vmovdqu [{to} + {at} + 64], {2}",
                "vmovdqu [{to} + {at} + 96], {3}",
                out(ymm_reg) _, out(ymm_reg) _, out(ymm_reg) _, out(ymm_reg) _,
                to = in(reg) to, from = in(reg) from, at = in(reg) at,
                options(nostack, preserves_flags),
            );
        };
        block(0);
        let mut at = BLOCK - to.addr() % 64;
        while at + BLOCK < len {
            block(at);
            at += BLOCK;
        }
        block(len - BLOCK);
        _mm256_zeroupper();
    }

    /// # Safety
    /// As for [`copy`].
    #[target_feature(enable = "avx2")]
    pub(super) unsafe fn stream(to: *mut u8, from: *const u8, len: usize) {
        const LINE: usize = 64;
        let head = to.addr().wrapping_neg() % LINE;
        let end = len - (len - head) % LINE;
        // SAFETY: every access lies within the first `len` bytes, the streaming stores are aligned,
        // and the fence orders them before whatever publishes the bytes.
        unsafe {
            for at in (head..end).step_by(LINE) {
                asm!(
                    "vmovdqu {0}, [{from} + {at}]",
                    "vmovdqu {1}, [{from} + {at} + 32]",
                    "vmovntdq [{to} + {at}], {0}",
                    "vmovntdq [{to} + {at} + 32], {1}",
                    out(ymm_reg) _, out(ymm_reg) _,
                    to = in(reg) to, from = in(reg) from, at = in(reg) at,
                    options(nostack, preserves_flags),
                );
            }
            _mm256_zeroupper();
            let (to, from) = (Span::new(to, len), Span::new(from.cast_mut(), len));
            to.take(head).copy_from(from);
            to.skip(end).copy_from(from.skip(end));
            _mm_sfence();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_length_and_alignment_copies_exactly_its_bytes() {
        let mut from: Vec<u8> = (0..1000).map(|n| (n % 251) as u8 + 1).collect();
        let cases = (0..70).flat_map(|offset| (500..900).map(move |len| (offset, len)));
        let ways = [Copier::copy, Copier::copy_past_caches];
        for ((offset, len), copy) in cases.flat_map(|case| ways.map(|way| (case, way))) {
            let mut to = [0u8; 1000];
            // SAFETY: both arrays outlive the spans.
            let spans =
                unsafe { [Span::new(to.as_mut_ptr(), 1000), Span::new(from.as_mut_ptr(), len)] };
            assert_eq!(copy(Copier::for_this_cpu(), spans[0].skip(offset), spans[1]), len);
            assert_eq!(to[offset..offset + len], from[..len]);
            assert!(to[..offset].iter().chain(&to[offset + len..]).all(|&byte| byte == 0));
        }
    }
}
