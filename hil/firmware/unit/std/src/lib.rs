//! As much of `std` as the core's unit tests use. A test that needs more, such as threads, is
//! marked `#[cfg(not(target_os = "none"))]`.
#![no_std]

extern crate alloc as heap;

pub use core::*;
pub use heap::{boxed, collections, format, rc, string, vec};

pub mod prelude {
    pub mod rust_2024 {
        pub use core::prelude::rust_2024::*;
        pub use heap::borrow::ToOwned;
        pub use heap::boxed::Box;
        pub use heap::string::{String, ToString};
        pub use heap::vec::Vec;
        pub use heap::{format, vec};

        pub use selvedge_unit_attribute::test;
    }
}

/// What `#[test]` puts in the linker section `unit_tests`.
pub struct Test {
    pub name: &'static str,
    pub run: fn(),
}

/// Every test in the image.
pub fn tests() -> &'static [Test] {
    unsafe extern "Rust" {
        static __start_unit_tests: Test;
        static __stop_unit_tests: Test;
    }
    let (start, stop) = ((&raw const __start_unit_tests).addr(), &raw const __stop_unit_tests);
    let count = (stop.addr() - start) / size_of::<Test>();
    // SAFETY: the linker puts these symbols round the section, which holds only `Test`s.
    unsafe { slice::from_raw_parts(ptr::with_exposed_provenance(start), count) }
}
