//! Memory for operations and regions. It lasts as long as the run, so a stray access is a wrong
//! byte that a check finds, and not a crash.

use std::alloc::Layout;
use std::mem::MaybeUninit;
use std::sync::LazyLock;

use bumpalo::Bump;
use selvedge_core::Span;

/// What guards, unused room and returned buffers hold.
pub const POISON: u8 = 0xee;
/// What the room for fetched bytes holds at first. Bytes that leak from a removed region are
/// poison, and would not show on poison.
pub const BLANK: u8 = 0xef;
/// The longest payload.
pub const LONGEST: usize = 1 << 15;
const GUARD: usize = 8;

static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut random = fastrand::Rng::with_seed(0);
    (0..2 * LONGEST).map(|_| random.u8(..POISON)).collect()
});

/// The bytes that the operation with this number sends.
pub fn payload(number: usize, len: usize) -> &'static [u8] {
    &NOISE[number * 61 % LONGEST..][..len]
}

/// Whether nothing was written over the poison.
pub fn untouched(bytes: &[u8]) -> bool {
    bytes.iter().fold(true, |all, &byte| all & (byte == POISON))
}

/// Storage for an engine or a transport.
pub fn storage(arena: &Bump, len: usize) -> &mut [MaybeUninit<u8>] {
    arena.alloc_slice_fill_with(len, |_| MaybeUninit::uninit())
}

/// Calls `action` with a span of `bytes`, which it must not keep.
pub fn with_span<T>(bytes: &mut [u8], action: impl FnOnce(Span) -> T) -> T {
    // SAFETY: the borrow is exclusive, and lasts for the call.
    action(unsafe { Span::new(bytes.as_mut_ptr(), bytes.len()) })
}

/// Buffers aligned to eight bytes, with guards round each.
#[derive(Clone, Copy, Debug)]
pub struct Buffers<'a> {
    whole: Span,
    /// The buffers.
    pub spans: &'a [Span],
}

impl<'a> Buffers<'a> {
    /// Poisoned buffers with these lengths.
    pub fn new(arena: &'a Bump, lens: &[usize]) -> Self {
        let padded = |len: usize| len.next_multiple_of(GUARD) + GUARD;
        let size = lens.iter().fold(GUARD, |size, &len| size + padded(len));
        let start = arena.alloc_layout(Layout::from_size_align(size, GUARD).expect("a small size"));
        // SAFETY: the arena gave these bytes to nobody else, and outlives every engine of the run.
        let whole = unsafe { Span::new(start.as_ptr(), size) };
        let mut rest = whole.skip(GUARD);
        let spans = arena.alloc_slice_fill_iter(lens.iter().map(|&len| {
            let span = rest.take(len);
            rest = rest.skip(padded(len));
            span
        }));
        poison(whole);
        Self { whole, spans }
    }

    /// Their length, laid end to end.
    pub fn total(&self) -> usize {
        self.spans.iter().map(|span| span.len()).sum()
    }

    /// Stores `bytes` from the start.
    pub fn write(&self, mut bytes: &[u8]) {
        for span in self.spans {
            bytes = &bytes[span.write(bytes)..];
        }
    }

    /// A copy of them, laid end to end.
    pub fn read(&self) -> Vec<u8> {
        let mut bytes = vec![0; self.total()];
        self.spans.iter().fold(0, |at, span| at + span.read(&mut bytes[at..]));
        bytes
    }

    /// Takes them back from the engine. What it reads from now on is wrong, and what it writes shows.
    pub fn poison(&self) {
        self.spans.iter().copied().for_each(poison);
    }

    /// Whether the guards, and the buffers since they were poisoned, are untouched.
    pub fn is_untouched(&self) -> bool {
        // SAFETY: `new` initialised the bytes, and no engine runs while they are viewed.
        untouched(unsafe { std::slice::from_raw_parts(self.whole.as_ptr(), self.whole.len()) })
    }
}

fn poison(span: Span) {
    // SAFETY: the span is part of a `Buffers`, which is only ever reached through raw pointers.
    unsafe { span.as_ptr().write_bytes(POISON, span.len()) }
}
