//! What a board supplies to a card that hosts endpoints. No call may block.

use core::net::SocketAddr;
use core::task::Poll;

use crate::error::Error;
use crate::link::datagram::Network;
use crate::memory::Span;
use crate::transport::PortId;

/// One host's share of the card. The processor must see both parts uncached or coherently.
#[derive(Clone, Copy, Debug)]
pub struct Place {
    /// [`QUEUE_BYTES`](super::QUEUE_BYTES) of the card's memory that only this host maps.
    pub queue: Span,
    /// The host's memory, as the processor and the DMA engine reach it. Its first
    /// [`ANSWER_BYTES`](super::ANSWER_BYTES) hold the card's answers.
    pub memory: Span,
}

/// Which way bytes go. Each has a channel of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    /// From the card's memory into a host's.
    ToHost,
    /// From a host's memory into the card's.
    FromHost,
}

/// One copy of a list. Both sides are equally long, at most 1,400 bytes, and have been checked.
#[derive(Clone, Copy, Debug)]
pub struct Piece {
    /// Where the bytes go.
    pub to: Span,
    /// Where they are.
    pub from: Span,
}

/// What a DMA engine can do. The processor copies the rest.
#[derive(Clone, Copy, Debug)]
pub struct DmaLimits {
    /// Each address and length is a multiple of this.
    pub align: usize,
    /// The most pieces in a list. No list has more than 16.
    pub pieces: usize,
    /// The processor copies fewer bytes than this sooner than the engine starts.
    pub shortest: usize,
}

/// A list has stopped at an error. Its host is shut out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DmaFailed;

/// A DMA engine with a channel for each [`Way`].
pub trait Dma {
    /// Its limits, which never change.
    fn limits(&self) -> DmaLimits;

    /// Starts a list, which is not empty, on a channel that is idle. Its end must wake the card.
    fn start(&mut self, way: Way, list: &[Piece]);

    /// How the channel's list has ended, once the engine touches neither side any more and the
    /// host can see what was written. Every list must end, if only by a time limit.
    fn poll(&mut self, way: Way) -> Poll<Result<(), DmaFailed>>;
}

/// Keeps the processor's cache in step with DMA to and from the card's own memory. Each call
/// covers every line that the bytes touch. Lines are at most 64 bytes. A coherent board needs neither.
pub trait Cache {
    /// Writes changed lines back to memory.
    fn clean(&mut self, bytes: Span) {
        let _ = bytes;
    }

    /// Drops lines, so that the next read goes to memory.
    fn invalidate(&mut self, bytes: Span) {
        let _ = bytes;
    }
}

/// Signals between the card and its hosts, which are numbered as their [`Place`]s are. A host's
/// doorbell needs no call: it only has to wake the card.
pub trait Interrupts {
    /// Interrupts a host.
    fn interrupt(&mut self, host: usize);

    /// A host whose process has ended, as the reset of its PCIe function tells. Silence is no
    /// such sign, since the card works on for a host that is stopped.
    fn next_departure(&mut self) -> Option<usize>;
}

/// A network with a UDP socket for each host. A host's port has that host's number.
pub trait Sockets: Network {
    /// Gives a port the address that its host has asked for, or any, in place of its last one.
    /// Fails with [`Error::NameTaken`] or [`Error::BadAddress`].
    fn bind(&mut self, port: PortId, wanted: Option<SocketAddr>) -> Result<SocketAddr, Error>;

    /// The port's host has left, and its links have ended: another may have its address. This is
    /// called again and again while nobody has the place.
    fn unbind(&mut self, port: PortId);

    /// How many bytes of datagrams' payloads the processor has copied, if the driver counts them.
    fn bytes_copied(&self) -> u64 {
        0
    }
}
