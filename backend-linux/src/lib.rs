//! Selvedge's transports on Linux. They move bytes, and know nothing of tags, counters or keys.

mod allocation;
mod backend;
pub mod card;
#[doc(hidden)]
pub mod cipher;
mod dials;
mod id_set;
pub mod net;
#[doc(hidden)]
pub mod os;
mod refusals;
#[doc(hidden)]
pub mod report;
pub mod shm;
pub mod tcp;
pub mod udp;
pub mod window;

pub use allocation::Allocation;
pub use backend::{Backend, Protection, Timeouts};
