//! The project's one development tool, run as `cargo xtask`.

pub mod bench;
pub mod commands;
pub mod packages;
pub mod stages;
pub mod support;
