//! `selvedge._native`: what the Python package is built on. It only translates.
//!
//! Every call that can wait is a future of the host library's, held by an `Operation`. Two rules
//! keep the interpreter's lock and the library's apart:
//!
//! - No code takes the interpreter's lock while it has any other, and the library's threads never
//!   take it. So they cannot deadlock, and do not mind the interpreter's exit.
//! - Whatever may wait or copy runs detached from the interpreter.
//!
//! `unsafe` is in `loan` and `memory` alone.

#![deny(unsafe_code)]

mod access;
mod detached;
mod doorbell;
mod element;
mod endpoint;
mod error;
mod group;
mod handle;
#[allow(unsafe_code)]
mod loan;
#[allow(unsafe_code)]
mod memory;
mod message;
mod operation;
mod service;
mod task;
mod tensor;

#[pyo3::pymodule(gil_used = true)]
mod _native {
    #[pymodule_export]
    use crate::{
        access::Region,
        doorbell::Doorbell,
        endpoint::Endpoint,
        group::Group,
        memory::Memory,
        message::{Message, Peer},
        operation::Operation,
        service::{Client, Question, Server},
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
