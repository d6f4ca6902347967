#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| selvedge_sim::targets::commands(input));
