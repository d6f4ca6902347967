//! One side of the conformance suite. It needs no operating system and no heap.
//!
//! The suite sends [`Command`]s over a side channel, such as a socket or a serial line, and the
//! [`Agent`] makes the calls that they name. Commands and replies are [`Record`]s of one size, and
//! the next command comes only after the last reply. The program around the agent is one loop:
//!
//! ```
//! # use selvedge_agent::{Agent, Home, Record, Step};
//! # fn read_record() -> Option<Record> { None }
//! # fn write_record(_: &Record) {}
//! # fn serve(mut agent: Agent, mut home: impl Home) {
//! loop {
//!     if let Some(record) = read_record() {
//!         agent.accept(&record);
//!     }
//!     match agent.step(&mut home) {
//!         Step::Reply(record) => write_record(record),
//!         _ => {} // Go round again, or sleep as the step allows.
//!     }
//! }
//! # }
//! ```
#![cfg_attr(not(test), no_std)]

mod agent;
mod command;
mod engine;
mod pattern;

pub use agent::{Agent, Step};
pub use command::{
    About, Awaited, CHUNK_BYTES, Chunk, Command, Done, Found, Posted, Repeat, Tally,
};
pub use engine::{Engine, Home, babble, hosted};
pub use pattern::Pattern;
pub use selvedge_core::hosted::record::{Field, RECORD_BYTES, Record, decode, encode};
pub use selvedge_core::hosted::{Area, Post, Verb};
pub use selvedge_core::{enums, structs};
