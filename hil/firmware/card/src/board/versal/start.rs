//! From reset to `main` on the first core, at EL3: the stack, the page tables and the interrupt
//! controller. Interrupts are never taken. They only end a `wfi`.

use core::arch::{asm, global_asm};

use crate::board::register::Register;

const DISTRIBUTOR: usize = 0xf900_0000;
const REDISTRIBUTOR: usize = 0xf908_0000;
/// The interrupt of the secure physical timer.
const TIMER: u32 = 29;
const XRAM: core::ops::Range<u64> = 0xfe80_0000..0xfec0_0000;

// Each block's access flag, shareability and type, and the index of its attributes.
const DEVICE: u64 = 0x441 | 1 << 54;
const UNCACHED: u64 = 0x745 | 1 << 54;
const CACHED: u64 = 0x749;
const ATTRIBUTES: u64 = 0xff_44_00;

global_asm!(
    ".section .text.start, \"ax\"",
    ".global _start",
    "_start:",
    "    ldr x0, =_stack_top",
    "    mov sp, x0",
    "    msr cptr_el3, xzr",
    "    adr x0, 3f",
    "    msr vbar_el3, x0",
    "    ldr x0, =_bss_start",
    "    ldr x1, =_bss_end",
    "1:  stp xzr, xzr, [x0], #16",
    "    cmp x0, x1",
    "    b.lo 1b",
    "    bl {prepare}",
    "    b main",
    "    .ltorg",
    "    .balign 2048",
    "3:  .rept 16",
    "    b {exception}",
    "    .balign 128",
    "    .endr",
    prepare = sym prepare,
    exception = sym exception,
);

extern "C" fn exception() -> ! {
    let (syndrome, address, place): (u64, u64, u64);
    // SAFETY: it only reads registers.
    unsafe {
        asm!("mrs {}, esr_el3", "mrs {}, far_el3", "mrs {}, elr_el3", out(reg) syndrome, out(reg) address, out(reg) place)
    };
    panic!("exception {syndrome:#x} for {address:#x} at {place:#x}")
}

extern "C" fn prepare() {
    #[repr(C, align(4096))]
    struct Table([u64; 512]);
    static mut TABLES: [Table; 2] = [const { Table([0; 512]) }; 2];

    // SAFETY: this runs once, before anything else.
    let [gigabytes, last] = unsafe { &mut *core::hint::black_box(&raw mut TABLES) };
    for (entry, at) in last.0.iter_mut().zip((3 << 30..).step_by(2 << 20)) {
        *entry = at | if XRAM.contains(&at) { CACHED } else { DEVICE };
    }
    // The processor must see what stands for a BAR and for the hosts' memory past its cache.
    gigabytes.0[..4].copy_from_slice(&[0, UNCACHED, 2 << 30 | DEVICE, last.0.as_ptr() as u64 | 3]);
    // SAFETY: the tables map every address to itself. The processor's interrupts stay masked.
    unsafe {
        asm!(
            "msr mair_el3, {attributes}", "msr tcr_el3, {control}", "msr ttbr0_el3, {tables}",
            "dsb sy", "isb",
            "mrs {word}, sctlr_el3", "orr {word}, {word}, {caches}", "msr sctlr_el3, {word}",
            "mov {word}, #0x436", "msr scr_el3, {word}",
            "mov {word}, #0xf", "msr icc_sre_el3, {word}", "isb",
            "mov {word}, #0xff", "msr icc_pmr_el1, {word}",
            "mov {word}, #1", "msr icc_igrpen0_el1, {word}", "isb",
            attributes = in(reg) ATTRIBUTES,
            control = in(reg) 0x8080_3520_u64,
            tables = in(reg) gigabytes.0.as_ptr(),
            caches = in(reg) 0x1005_u64,
            word = out(reg) _,
        );
    }
    // Wakes the redistributor, and enables group 0 with the timer and every device.
    Register::at(REDISTRIBUTOR, 5).write(0u32);
    Register::at(REDISTRIBUTOR + 0x1_0100, 0).write(1u32 << TIMER);
    Register::at(DISTRIBUTOR, 0).write(0x31u32);
    (1..7).for_each(|word| Register::at(DISTRIBUTOR + 0x100, word).write(u32::MAX));
}
