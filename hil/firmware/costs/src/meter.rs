//! Counting instructions and stack. Under QEMU's `-icount shift=6` an instruction takes 64 ns, so
//! the board's 25 MHz timer counts them.

use core::arch::asm;
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

const TIMER: *mut u32 = 0x4000_0000 as _;
const PAINTED_WORDS: usize = 16 << 10;
const PAINT: u32 = 0xa5a5_a5a5;

static MOST: AtomicU32 = AtomicU32::new(0);

/// Starts the timer, and checks it against a loop of known length.
pub fn start() {
    for (register, word) in [(2, u32::MAX), (1, u32::MAX), (0, 1)] {
        // SAFETY: these are the timer's reload value, its value and its switch.
        unsafe { TIMER.add(register).write_volatile(word) };
    }
    // SAFETY: it changes only its own register and the flags.
    measure(&mut || unsafe { asm!("2: subs {0}, #1", "bne 2b", inout(reg) 500_000 => _) });
    assert!(take_most().abs_diff(1_000_000) < 50, "run this with `-icount shift=6`");
}

#[inline(never)]
pub fn measure(call: &mut dyn FnMut()) {
    // SAFETY: this is the timer's value, which counts down.
    let ticks = || unsafe { TIMER.add(1).read_volatile() };
    let before = ticks();
    call();
    MOST.fetch_max((u64::from(before.wrapping_sub(ticks())) * 40 / 64) as u32, Relaxed);
}

/// The instructions of the longest call since this was last asked.
pub fn take_most() -> u32 {
    MOST.swap(0, Relaxed)
}

/// The bytes of stack that `call` uses.
#[inline(never)]
pub fn stack_of(call: &mut dyn FnMut()) -> usize {
    let top: *mut u32;
    // SAFETY: it only reads the stack pointer.
    unsafe { asm!("mov {}, sp", out(reg) top) };
    // The words next to the pointer are left for the loops' own calls.
    let painted = || (32..PAINTED_WORDS).rev().map(|depth| (depth, top.wrapping_sub(depth)));
    for (_, word) in painted() {
        // SAFETY: the stack is far longer, and nothing lives below its pointer.
        unsafe { word.write_volatile(PAINT) };
    }
    call();
    // SAFETY: as above.
    let deepest = painted().find(|(_, word)| unsafe { word.read_volatile() } != PAINT);
    4 * deepest.filter(|&(depth, _)| depth < PAINTED_WORDS - 1).expect("it is out of range").0
}
