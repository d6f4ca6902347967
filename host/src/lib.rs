//! Selvedge on Linux: tagged messages, remote memory access, atomics, counters and triggered
//! operations, over the best transport for each peer.
//!
//! Start with an [`Endpoint`]. Its blocking calls suit simple programs:
//!
//! ```
//! # fn main() -> selvedge::Result<()> {
//! # let config = selvedge::Config::default().with("transports", "shm")?;
//! let mut alice = selvedge::Endpoint::with_config(&config)?;
//! let mut bob = selvedge::Endpoint::with_config(&config)?;
//! let to_bob = alice.add_peer(&bob.address())?;
//! alice.send(to_bob, 7, b"hello")?;
//!
//! let mut text = [0; 16];
//! let message = bob.receive(selvedge::PeerId::ANY, 7, &mut text)?;
//! assert_eq!(&text[..message.len], b"hello");
//! # Ok(()) }
//! ```
//!
//! Fast programs [post](Endpoint::post) [`Request`]s that own their [`Buffer`]s, and
//! [poll](Endpoint::poll) for [`Completion`]s. A [`Domain`] holds several endpoints and queues,
//! [`Shared`] lets threads share either, an [`AsyncEndpoint`] has futures, and
//! [`raw`] works on raw pointers. A [`Server`] answers the calls of [`Client`]s.

mod attendant;
mod config;
mod context;
mod error;
mod futures;
mod groups;
pub mod hosted;
mod inherited;
mod inspect;
pub mod offload;
pub mod raw;
mod safe;
mod shared;
mod system;
mod transports;
pub mod units;
mod wait;

pub use config::{Config, Setting, TransportKind};
pub use error::{Error, Result};
pub use futures::{AsyncEndpoint, Client, MAX_CALL_BYTES, Operation, Question, Server};
pub use groups::GroupId;
pub use half::{bf16, f16};
pub use log::LevelFilter;
pub use raw::waiting::Drive;
pub use safe::{
    Buffer, Completion, Domain, Endpoint, Inject, Level, Memory, Number, Payload, Rejected,
    Request, Ticket,
};
pub use selvedge_core::address;
#[doc(hidden)]
pub use selvedge_core::collective::Reduction;
pub use selvedge_core::collective::{Collective, Element, Failure, ReduceOp};
pub use selvedge_core::link::handshake::JobKey;
pub use selvedge_core::{
    ATOMIC_BYTES, Address, AddressTableId, Atomic, AtomicOp, Awaited, Binding, CardFault, Change,
    Claim, Completion as Report, CompletionQueueId, CounterId, Counts, Datatype, Depths, Effect,
    EndpointId, Error as ErrorKind, Events, Flags, Key, Kind, Limit, Limits, Loss, MAX_BUFFERS,
    MAX_PIECES, Misuse, Object, OpId, Peek, Peeked, PeerId, PeerLost, Pending, Progress, Range,
    ReceiveQueueId, RegionId, Registration, Rights, Started, Statistics, Stride, Tally, Traffic,
    Trigger, Usage,
};
pub use selvedge_linux::net::{Interfaces, Ports, Settings as NetworkSettings, Trusted};
pub use selvedge_linux::shm::Settings as ShmSettings;
pub use selvedge_linux::{Protection, Timeouts};
pub use selvedge_verbs::Settings as VerbsSettings;
pub use selvedge_verbs::ibv::Choice as VerbsChoice;
pub use shared::{Guard, Shared, Watcher};
pub use transports::{Route, resolve};

/// The programs in the README and the manual run as tests.
#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
#[cfg_attr(feature = "tokio", doc = include_str!("../../docs/first-service.md"))]
#[doc = include_str!("../../docs/messages.md")]
#[doc = include_str!("../../docs/one-sided.md")]
#[doc = include_str!("../../docs/collectives.md")]
#[doc = include_str!("../../docs/diagnostics.md")]
#[doc = include_str!("../../docs/offload.md")]
#[doc = include_str!("../../docs/hosted.md")]
#[doc = include_str!("../../docs/datagrams.md")]
#[doc = include_str!("../../docs/security.md")]
#[cfg_attr(feature = "tokio", doc = include_str!("../../docs/async.md"))]
mod manual {}
