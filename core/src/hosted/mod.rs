//! Endpoints that live on a card, for programs on its hosts.
//!
//! A host writes commands into a queue in the card's memory, and reads answers from one in
//! its own. The [`Card`] keeps a domain for each host, so no handle, key or pool is shared. It
//! trusts nothing that a host writes: a host names memory only by offsets into its own window.
//!
//! A board supplies [`Dma`], [`Cache`], [`Interrupts`] and [`Sockets`].

#[macro_use]
#[doc(hidden)]
pub mod record;

mod board;
mod call;
mod card;
mod command;
mod config;
mod fields;
mod groups;
mod mover;
mod post;
mod queues;
mod switch;
mod tenant;

pub use board::{Cache, Dma, DmaFailed, DmaLimits, Interrupts, Piece, Place, Sockets, Way};
#[doc(hidden)]
pub use call::{Call, Reply};
pub use card::Card;
pub use command::Figures;
#[doc(hidden)]
pub use command::{Answer, Collect, Command};
pub use config::Config;
#[doc(hidden)]
pub use post::{Area, Needs, Post, Verb};
pub use queues::{ANSWER_BYTES, QUEUE_BYTES};
#[doc(hidden)]
pub use queues::{HostEnd, is_unasked};
#[doc(hidden)]
pub use tenant::Special;
