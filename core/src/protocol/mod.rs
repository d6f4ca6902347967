//! The protocols: what each frame means, and what this side does about it.
//!
//! They keep no state. Each borrows the parts that it needs from the domain. Whatever a peer sent
//! is checked where it is used, and a [`ProtocolError`](crate::wire::ProtocolError) costs that
//! peer its link and nobody else anything.

pub(crate) mod channel;
pub(crate) mod direct;
pub(crate) mod disposal;
pub(crate) mod eager;
pub(crate) mod initiator;
pub(crate) mod landing;
pub(crate) mod leased;
pub(crate) mod lent;
mod list;
pub(crate) mod posted;
pub(crate) mod receiver;
pub(crate) mod remnant;
pub(crate) mod target;
pub(crate) mod turn;
pub(crate) mod word;
