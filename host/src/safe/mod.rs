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

pub(crate) use blocking::MustFinish;
pub use buffer::Buffer;
pub use completion::{Completion, Rejected};
pub use domain::Domain;
pub(crate) use domain::{fills, with_list, with_spans};
pub use endpoint::Endpoint;
pub use groups::{Number, Ticket};
pub(crate) use groups::{next_ticket, span_of as span_of_array};
pub use memory::Memory;
pub(crate) use request::Bytes;
pub use request::{Inject, Level, Payload, Request};
