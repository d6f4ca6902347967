//! Runs every test that the linker has collected. A failure panics, which ends the run.
#![no_std]
#![no_main]

use cortex_m as _;
use selvedge_core as _;
use semihosting::{print, println};

/// Only the tests allocate, for their models.
#[global_allocator]
static HEAP: embedded_alloc::LlffHeap = embedded_alloc::LlffHeap::empty();

#[cortex_m_rt::entry]
fn main() -> ! {
    // SAFETY: this runs once, before anything allocates.
    unsafe {
        embedded_alloc::init!(HEAP, 15 << 20);
    }
    for test in std::tests() {
        print!("test {} ... ", test.name);
        (test.run)();
        println!("ok");
    }
    println!("test result: ok. {} passed", std::tests().len());
    semihosting::process::exit(0)
}
