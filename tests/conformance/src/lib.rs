//! The conformance suite: written once, run on every transport.
//!
//! A case is a script for two or more agents (`selvedge_agent`). Each is a process of its own,
//! started from this same executable, or a board. A test program lists its [`Configuration`]s and
//! passes them to [`run`] before it does anything else.

#[macro_use]
mod runner;
mod cases;
mod configuration;
mod hosted;
mod process;
mod scene;
mod side;

pub use configuration::{Board, Configuration, Started, loopback_port};
pub use hosted::serve_hosted;
pub use runner::{run, serve_if_asked, trials};
