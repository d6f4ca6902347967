//! Seeded property tests: the engine, through its public calls, against plain models.
//!
//! Each test runs a fixed range of seeds, and a failure names its seed.

mod arithmetic;
mod atomics;
mod bench;
mod connector;
mod keys;
mod sar;
mod triggers;
