//! Endpoints that live on a card. The card matches, counts, fires triggers and speaks to the
//! network, even while this process is stopped.
//!
//! An [`Endpoint`] takes the same [`Request`](crate::Request)s as any other, and gives the same
//! [`Completion`](crate::Completion)s. It has run only on an emulated card.

mod channel;
mod endpoint;
mod groups;
mod objects;
mod operations;
mod space;
mod staging;

pub use endpoint::Endpoint;
#[doc(hidden)]
pub use operations::Operations;
pub use selvedge_core::hosted::{ANSWER_BYTES, Figures, QUEUE_BYTES};
pub use selvedge_linux::card::{Device, EmulatedCard};
