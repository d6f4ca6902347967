//! The Selvedge protocol engine. It has no heap, no clock and no I/O: the caller hands in
//! storage, the time and a [`Transport`](transport::Transport).
//!
//! Start at [`Domain`]. Programs on Linux use the `selvedge` crate, which wraps it safely.
#![cfg_attr(not(test), no_std)]

#[macro_use]
mod logging;

pub mod address;
mod atomic;
mod buffers;
pub mod collective;
mod completion;
mod connection;
mod counter;
mod credit;
mod domain;
mod endpoint;
mod error;
mod handle;
mod hint;
pub mod hosted;
mod key;
mod lease;
mod limits;
pub mod link;
mod matching;
mod memory;
mod notice;
pub mod offload;
mod operation;
mod peer;
mod protocol;
mod region;
mod request;
mod selection;
mod statistics;
mod storage;
pub mod transport;
mod wire;
mod work;

pub use address::Address;
pub use atomic::{ATOMIC_BYTES, Atomic, AtomicOp, Datatype};
pub use completion::{Completion, Started};
pub use counter::{Change, Counts};
pub use domain::{Awaited, Domain, Peek, Peeked, PeerLost, Pending, Progress, Usage};
pub use endpoint::{Binding, Events};
pub use error::{CardFault, Error, Limit, Loss, Misuse, Object};
pub use handle::{
    AddressTableId, Claim, CompletionQueueId, CounterId, EndpointId, OpId, PeerId, ReceiveQueueId,
    RegionId,
};
pub use key::{Key, Range, Rights};
pub use limits::{Limits, MAX_BUFFERS, MAX_PIECES};
pub use memory::{Span, unlock_after_fork};
pub use notice::{Notice, Reporter};
pub use region::Registration;
pub use statistics::{Depths, Statistics, Tally, Traffic};
pub use work::{Action, Effect, Flags, Kind, Stride, Trigger, Work};

/// A domain that several cores share, on a machine with no operating system.
#[cfg(feature = "spin")]
pub type SharedDomain<'s> = spin::mutex::SpinMutex<Domain<'s>>;
