//! Runs every test that the linker has collected. A failure panics, which ends the run.
#![no_std]
#![no_main]

use linked_list_allocator::{Heap, LockedHeap};
use selvedge_core as _;
use semihosting::{print, println};

const HEAP_BYTES: usize = 15 << 20;

/// Only the tests allocate, for their models and for storage that they never free.
#[global_allocator]
static HEAP: LockedHeap = LockedHeap::empty();

#[cortex_m_rt::entry]
fn main() -> ! {
    for test in std::tests() {
        // SAFETY: RAM is free from here to the stack's last megabyte, and nothing that an earlier
        // test allocated outlives that test.
        *HEAP.lock() = unsafe { Heap::new(cortex_m_rt::heap_start().cast(), HEAP_BYTES) };
        print!("test {} ... ", test.name);
        (test.run)();
        println!("ok");
    }
    println!("test result: ok. {} passed", std::tests().len());
    semihosting::process::exit(0)
}

#[panic_handler]
fn panic(info: &core::panic::PanicInfo<'_>) -> ! {
    println!("FAILED\n{info}");
    semihosting::process::exit(1)
}
