//! Selvedge beside libfabric, UCX and the hardware, in one run.
//!
//! `rows` says what is compared and `stacks` says how each contender is set up.
//! `runner` measures, `placement` says which samples may be compared, `results` does the
//! arithmetic, and `table` and `plot` show it.

mod clients;
mod cores;
mod machine;
pub mod paths;
mod perftest;
mod placement;
pub mod plot;
pub mod results;
pub mod rows;
pub mod runner;
mod stacks;
pub mod table;
