//! The transport: one reliable-connected queue pair for each link.
//!
//! All queue pairs share one receive queue and one completion queue, so a poll and the memory for
//! receiving cost the same for any number of peers. A frame is one send: the header, the body
//! and, unless the fabric is trusted, the tag that seals them. Its immediate data names the
//! connection, and returns room in the `window`.
//!
//! `verbs` holds the parts, none of which knows of it. `lifecycle`, `probe`, `sending`, `receiving`,
//! `copy` and `reaching` are the work that takes several parts at once.

mod backend;
mod bad_paths;
mod cache;
mod connection;
mod copies;
mod copy;
mod inbox;
mod lifecycle;
mod outbox;
mod probe;
mod reach;
mod reaching;
mod receiving;
mod registrar;
mod sending;
mod transport;
mod trust;
#[cfg(feature = "rig")]
mod usage;
mod verbs;
mod window;

pub use verbs::{Settings, Verbs};
