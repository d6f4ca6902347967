//! What reliable datagrams need from below: to send and receive unreliable ones.

use core::fmt;
use core::net::SocketAddr;
use core::ops::Range;

use crate::error::Loss;
use crate::link::handshake::Refusal;
use crate::transport::PortId;

/// The most datagrams in one [`Network::send`]. That many full ones fit one 64 KiB IP packet,
/// as segmentation offload requires.
pub const BATCH: usize = 46;

/// The CRC-32 of IEEE 802.3, in portable Rust.
pub fn checksum(bytes: &[u8]) -> u32 {
    static CRC: crc::Crc<u32> = crc::Crc::<u32>::new(&crc::CRC_32_ISO_HDLC);
    CRC.checksum(bytes)
}

/// A socket for each port. No call may block.
pub trait Network {
    /// Sends `datagrams` in order and returns how many were taken; the rest are offered again
    /// later. An error says that there is no way to `to`.
    fn send(&mut self, port: PortId, to: SocketAddr, datagrams: &[&[u8]]) -> Result<usize, Loss>;

    /// Puts the next datagram anywhere in `inbox`. The inbox is the same at every call, and only
    /// the datagram that was handed out is written to, so a batch can be read at once and handed out over many calls.
    fn receive(&mut self, inbox: &mut [u8]) -> Option<Arrival>;

    /// The CRC-32 of IEEE 802.3. Override it where the hardware has a faster way.
    fn checksum(&self, bytes: &[u8]) -> u32 {
        checksum(bytes)
    }

    /// Whether a caller at `peer` is answered at all.
    fn admits(&self, port: PortId, peer: SocketAddr) -> bool {
        let _ = (port, peer);
        true
    }

    /// Whether traffic with `peer` may go in the clear, if that side says so too.
    fn is_trusted(&self, port: PortId, peer: SocketAddr) -> bool {
        let _ = (port, peer);
        false
    }

    /// Whether the socket at `peer`, which is on loopback, is this user's. Without a job key, no
    /// other is admitted by a well-known port.
    fn is_same_user(&self, peer: SocketAddr) -> bool {
        let _ = peer;
        false
    }

    /// This side's [`Life::host`](crate::address::Life::host), if a dial from `port` to a
    /// well-known port on that host should end in [`Event::Referred`](crate::transport::Event).
    fn host(&self, port: PortId) -> u64 {
        let _ = port;
        0
    }

    /// Tells of input that was dropped, for a log. Anybody can cause these calls, at any rate.
    fn discarded(&mut self, from: SocketAddr, why: Discard) {
        let _ = (from, why);
    }
}

/// A datagram in the inbox.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Arrival {
    /// The port that it reached.
    pub port: PortId,
    /// Its sender.
    pub from: SocketAddr,
    /// Where it is in the inbox.
    pub bytes: Range<usize>,
    /// Set when it is the start of this side's own datagram, quoted by an ICMP error:
    /// [`Loss::HungUp`] for a closed port, [`Loss::NoRoute`] for anything else.
    pub bounced: Option<Loss>,
}

impl Arrival {
    /// A datagram that `from` sent to `port`.
    pub fn new(port: PortId, from: SocketAddr, bytes: Range<usize>) -> Self {
        Self { port, from, bytes, bounced: None }
    }
}

/// Why a datagram was dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Discard {
    /// Its length, checksum or kind is wrong.
    Garbled,
    /// It names a link, and was not sealed with that link's keys.
    Forged,
    /// The handshake refused it.
    Refused(Refusal),
    /// A caller did not finish its handshake in time, or before its place was needed.
    Unfinished,
    /// An admitted peer sent an impossible frame length or acknowledgement, and loses its link.
    Nonsense,
    /// A caller was refused, since there is no room for another link.
    Full,
    /// It is this side's output, which the peer had not acknowledged when `linger` ran out.
    Undelivered,
    /// A link was refused, since it would have to be sealed and this side has no cipher.
    NeedsSealing,
}

impl fmt::Display for Discard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Garbled => f.write_str("it is damaged, oversized or of another protocol"),
            Self::Forged => f.write_str("it was altered on its way, or is not from the peer"),
            Self::Refused(refusal) => refusal.fmt(f),
            Self::Unfinished => f.write_str("it did not finish its handshake"),
            Self::Nonsense => f.write_str("it has an impossible frame length or acknowledgement"),
            Self::Full => f.write_str("the limit `connections` or `peers` is reached"),
            Self::Undelivered => f.write_str("it was not acknowledged before `linger` ran out"),
            Self::NeedsSealing => f.write_str(
                "its link needs sealing, which this build lacks: both sides must trust the network",
            ),
        }
    }
}
