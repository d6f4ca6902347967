//! Handing work to a card, which then runs it alone.
//!
//! A [`Group`] does barriers and allreduces in one card or several. For anything else, build a [`Schedule`]
//! and [`load`] it. This one has the card send back each message that it gets:
//!
//! ```no_run
//! use selvedge::offload::{self, Schedule, Step, Task};
//!
//! # fn main() -> Result<(), offload::Error> {
//! let mut endpoint = selvedge::Endpoint::open()?;
//! let card = endpoint.add_peer(&"10.77.0.2:7000".parse().unwrap())?;
//!
//! let mut schedule = Schedule::new(99);
//! let me = schedule.member(&endpoint.address())?;
//! let (received, sent) = (schedule.counter()?, schedule.counter()?);
//! let bytes = schedule.region(5, 0, None)?.slice(0, 5);
//! let mut receive = Step::new(Task::Receive(bytes, me, 1), sent, 0).then(received);
//! receive.every = 1;
//! schedule.step(receive)?;
//! schedule.step(Step::every(Task::Send(bytes, me, 2), received, 1).then(sent))?;
//! let loaded = offload::load(&mut endpoint, card, &schedule)?;
//!
//! endpoint.send(card, 1, b"hello")?;
//! endpoint.receive(card, 2, &mut [0; 5])?;
//! offload::unload(&mut endpoint, card, &loaded)
//! # }
//! ```
//!
//! A schedule stops when it is unloaded, when one of its steps fails, or when the card loses its
//! loader or a member. The card then tells the members, and frees all that the schedule held.

mod group;

use std::fmt;
use std::time::Duration;

pub use group::{Element, Group, Ticket};
use selvedge_core::offload::wire::{self, REPLY_BYTES, REQUEST_TAG};
pub use selvedge_core::offload::{
    Counter, Loaded, MAX_COUNTERS, MAX_MEMBERS, MAX_REGIONS, MAX_STEPS, Member, Refusal, Region,
    Schedule, Slice, Step, Stop, Task,
};
use selvedge_linux::os;

use crate::{Completion, Endpoint, PeerId, Rejected, Request};

/// A card answers at once, so this passes only when the peer is no card.
const PATIENCE: Duration = Duration::from_secs(60);

/// Why an offloaded operation failed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// The card could not be reached or was lost, or a call was refused.
    Fabric(crate::Error),
    /// The schedule was refused.
    Refused(Refusal),
    /// The schedule has stopped.
    Stopped(Stop),
}

impl From<crate::Error> for Error {
    fn from(error: crate::Error) -> Self {
        Self::Fabric(error)
    }
}

impl From<Rejected> for Error {
    fn from(rejected: Rejected) -> Self {
        Self::Fabric(rejected.into())
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fabric(error) => error.fmt(f),
            Self::Refused(refusal) => write!(f, "the schedule was refused: {refusal}"),
            Self::Stopped(stop) => write!(f, "the schedule has stopped: {stop}"),
        }
    }
}

impl std::error::Error for Error {}

/// Hands a schedule to a card, and returns once it is running.
pub fn load(endpoint: &mut Endpoint, card: PeerId, schedule: &Schedule) -> Result<Loaded, Error> {
    ask(endpoint, card, wire::load_request(schedule).as_ref())
}

/// Stops a schedule that this endpoint loaded. Transfers that have started get 5 s to finish.
pub fn unload(endpoint: &mut Endpoint, card: PeerId, loaded: &Loaded) -> Result<(), Error> {
    ask(endpoint, card, wire::unload_request(loaded).as_ref()).map(drop)
}

fn ask(endpoint: &mut Endpoint, card: PeerId, request: &[u8]) -> Result<Loaded, Error> {
    let tag = fresh_tag()?;
    let send = Request::send(card, request.to_vec()).tag(REQUEST_TAG).data(tag);
    endpoint.call(send.timeout(PATIENCE))?.result()?;
    let receive = Request::receive(card, vec![0; REPLY_BYTES]).tag(tag);
    Ok(wire::parse_reply(received(&endpoint.call(receive.timeout(PATIENCE))?)?)?)
}

/// A tag that nothing else between the host and the card has.
fn fresh_tag() -> Result<u64, crate::Error> {
    let random = os::random().map_err(|error| crate::Error::system("cannot pick a tag", &error));
    random.map(u64::from_le_bytes)
}

fn received(done: &Completion) -> Result<&[u8], crate::Error> {
    done.result()?;
    let bytes = done.buffer.as_ref().and_then(|buffer| buffer.as_slice()?.get(..done.len));
    Ok(bytes.unwrap_or_default())
}
