//! Offload: a host hands a card a [`Schedule`], and the card's [`Service`] runs it alone.
//!
//! A schedule names regions and counters that the card makes for it, and steps that wait for those
//! counters. Transfers are the engine's own triggered operations. Requests and replies are tagged
//! messages, so they come by any link. A [`Plan`] has the card take part in a group instead.

mod outcome;
mod plan;
mod run;
mod schedule;
mod service;
mod team;
pub mod wire;

pub use outcome::{Loaded, Stop};
pub use plan::{LEAVE, MAX_CARDS, MAX_GROUP, PART, Plan};
pub use schedule::{
    Counter, MAX_COUNTERS, MAX_MEMBERS, MAX_REGIONS, MAX_STEPS, Member, Refusal, Region, Schedule,
    Slice, Step, Task,
};
pub use service::Service;
