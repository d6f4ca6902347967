//! The networks that a run can use.
//!
//! A host runs one process at a time. It has two places, and a place has one endpoint at a time.

mod hub;
mod leases;
mod lies;
mod lossy;
mod pipes;

use std::net::{Ipv4Addr, SocketAddr};

use bumpalo::Bump;
use selvedge_core::address::{Form, Life};
use selvedge_core::transport::{PortId, Transport};
use selvedge_core::{Address, Limits, Span};

pub use hub::Manner;
pub use lossy::Lossy;
pub use pipes::{Pipes, Plug};

/// The places of one host.
pub const PLACES: usize = 2;

/// The well-known port of a place.
pub fn socket_of(place: usize) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, 1 + place as u16).into()
}

/// The well-known name of a place.
pub fn name_of(place: usize) -> Address {
    Address::named(&place.to_string()).expect("digits make a name")
}

/// A life of the endpoint at `place`.
pub fn life_at(place: usize, id: u64) -> Life {
    let socket = socket_of(place);
    let mut life = Life::new(id, [id as u8; 16]);
    (life.ip, life.udp) = (socket.ip(), socket.port());
    life
}

/// The place that any form of address leads to. Nothing listens at that of a made-up one.
pub fn place_of(address: &Address) -> usize {
    match address.form() {
        Form::Exact(life) => usize::from(life.udp).wrapping_sub(1),
        Form::Socket(socket) => usize::from(socket.port()).wrapping_sub(1),
        Form::Name(name) => name.parse().unwrap_or(usize::MAX),
        form => unreachable!("{form:?}"),
    }
}

/// What carries frames between processes, and the faults that it can have.
pub trait Network<'a> {
    /// One process's transport.
    type Link: Transport;

    /// Gives a new process on `host` its transport.
    fn attach(&mut self, arena: &'a Bump, host: usize, limits: &Limits) -> Self::Link;
    /// Makes `port` answer as `life`.
    fn listen(&mut self, link: &mut Self::Link, port: PortId, life: Life);
    /// Stops that, once the engine has let go of the port.
    fn unlisten(&mut self, link: &mut Self::Link, port: PortId, life: Life);
    /// Ends a process without a word.
    fn kill(&mut self, link: &mut Self::Link);
    /// Breaks the links between two hosts.
    fn cut(&mut self, hosts: [usize; 2]);
    /// Holds some traffic up, or lets it go again.
    fn stall(&mut self);
    /// Whether a loan or a direct copy can still reach any of `spans`.
    fn reaches(&self, spans: &[Span]) -> bool;
    /// Switches faults off or on.
    fn set_calm(&mut self, calm: bool);
    /// Runs a transport's timers, before and after its engine.
    fn tick(&mut self, link: &mut Self::Link);
    /// Lets a little time pass.
    fn drift(&mut self);
    /// After a round in which engines `worked` or did not, says whether more can happen.
    fn advance(&mut self, worked: bool) -> bool;
}
