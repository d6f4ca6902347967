//! The safe API. An operation owns its buffer until it ends, and the domain owns its operations,
//! so nothing that a program does, `mem::forget` included, leaves the engine with freed memory.

mod blocking;
mod buffer;
mod completion;
mod domain;
mod endpoint;
mod groups;
mod memory;
mod objects;
mod packed;
mod request;
mod waiting;

pub use buffer::Buffer;
pub use completion::{Completion, Rejected};
pub use domain::Domain;
pub use endpoint::Endpoint;
pub use groups::{Number, Ticket};
pub use memory::Memory;
pub use request::{Inject, Level, Payload, Request};
