//! The TCP transport against the transport contract, over real loopback sockets.

mod admission;
mod frames;
mod meddler;
mod node;
mod strangers;
