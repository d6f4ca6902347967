//! The caller's UDP stack, as the network under the core's reliable datagrams.

use core::ffi::c_void;
use core::net::{Ipv6Addr, SocketAddr};

use selvedge_core::Loss;
use selvedge_core::link::datagram::{self, Arrival, Discard, Network};
use selvedge_core::link::seal::Cipher;
use selvedge_core::transport::PortId;

use crate::cipher::Chosen;
use crate::codes::Fault;

/// An IP address and a UDP port.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct SelvedgeSocket {
    /// In network order. An IPv4 address is mapped: ten zero bytes, two of 0xff, and its four.
    pub ip: [u8; 16],
    /// In the processor's order.
    pub port: u16,
}

impl From<SelvedgeSocket> for SocketAddr {
    fn from(socket: SelvedgeSocket) -> Self {
        Self::new(Ipv6Addr::from(socket.ip).to_canonical(), socket.port)
    }
}

impl From<SocketAddr> for SelvedgeSocket {
    fn from(socket: SocketAddr) -> Self {
        let ip = match socket {
            SocketAddr::V4(socket) => socket.ip().to_ipv6_mapped(),
            SocketAddr::V6(socket) => *socket.ip(),
        };
        Self { ip: ip.octets(), port: socket.port() }
    }
}

/// The datagram's length, checksum or kind is wrong.
pub const SELVEDGE_DISCARD_GARBLED: u8 = 0;
/// It was not sealed with its link's keys.
pub const SELVEDGE_DISCARD_FORGED: u8 = 1;
/// The handshake refused it.
pub const SELVEDGE_DISCARD_REFUSED: u8 = 2;
/// Its sender did not finish a handshake.
pub const SELVEDGE_DISCARD_UNFINISHED: u8 = 3;
/// Its sender broke the protocol, and loses its link.
pub const SELVEDGE_DISCARD_NONSENSE: u8 = 4;
/// There is no room for another link.
pub const SELVEDGE_DISCARD_FULL: u8 = 5;
/// It is output that a closed link could not deliver.
pub const SELVEDGE_DISCARD_UNDELIVERED: u8 = 6;
/// Its link was refused: one side does not trust the network, and this library cannot seal.
pub const SELVEDGE_DISCARD_NEEDS_SEALING: u8 = 7;

/// Says something of a peer.
pub type SelvedgeJudge =
    Option<unsafe extern "C" fn(context: *mut c_void, peer: *const SelvedgeSocket) -> bool>;

/// What a network may also do. Each callback may be null, and gets the network's `context`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct SelvedgeNetworkOptions {
    /// Whether traffic with a peer may go in the clear, if the peer says so too. By default, no.
    pub is_trusted: SelvedgeJudge,
    /// Whether a caller is answered at all. By default, yes.
    pub admits: SelvedgeJudge,
    /// The CRC-32 of IEEE 802.3, in place of the library's.
    pub checksum:
        Option<unsafe extern "C" fn(context: *mut c_void, bytes: *const u8, len: usize) -> u32>,
    /// Hears why a datagram was dropped, such as `SELVEDGE_DISCARD_FORGED`. Anybody can cause this.
    pub discarded:
        Option<unsafe extern "C" fn(context: *mut c_void, from: *const SelvedgeSocket, why: u8)>,
}

impl SelvedgeNetworkOptions {
    /// Refuses a network on which no link could ever open.
    pub(crate) fn check(&self) -> Result<(), Fault> {
        let why = "this library lacks the feature `sealing`, so its network needs `is_trusted`";
        (Chosen::SEALS || self.is_trusted.is_some()).then_some(()).ok_or(Fault::Invalid(why))
    }
}

/// Unreliable datagrams of up to 1,400 bytes. With `send` and `receive` null, there is no network.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct SelvedgeNetwork {
    /// Passed to the callbacks.
    pub context: *mut c_void,
    /// Sends a datagram, or returns false to be offered it again later.
    pub send: Option<
        unsafe extern "C" fn(
            context: *mut c_void,
            to: *const SelvedgeSocket,
            bytes: *const u8,
            len: usize,
        ) -> bool,
    >,
    /// Copies up to `room` bytes of the next datagram and returns how many, or zero for none.
    pub receive: Option<
        unsafe extern "C" fn(
            context: *mut c_void,
            from: *mut SelvedgeSocket,
            bytes: *mut u8,
            room: usize,
        ) -> usize,
    >,
    pub options: SelvedgeNetworkOptions,
}

impl SelvedgeNetwork {
    pub(crate) const ABSENT: Self = {
        let options = SelvedgeNetworkOptions {
            is_trusted: None,
            admits: None,
            checksum: None,
            discarded: None,
        };
        Self { context: core::ptr::null_mut(), send: None, receive: None, options }
    };

    pub(crate) fn is_there(&self) -> bool {
        self.send.is_some() || self.receive.is_some()
    }

    pub(crate) fn check(&self) -> Result<(), Fault> {
        if self.send.is_some() != self.receive.is_some() {
            return Err(Fault::Invalid("a network needs both `send` and `receive`"));
        }
        if self.is_there() { self.options.check() } else { Ok(()) }
    }
}

/// The callbacks that move a network's datagrams.
pub(crate) trait Wire {
    fn send(&mut self, port: PortId, to: &SelvedgeSocket, bytes: &[u8]) -> Result<bool, Loss>;
    /// The next datagram's port and length.
    fn receive(&mut self, from: &mut SelvedgeSocket, inbox: &mut [u8]) -> Option<(PortId, usize)>;
    fn options(&self, port: PortId) -> (*mut c_void, &SelvedgeNetworkOptions);
}

/// The sockets of a card's own endpoint and of its offload service.
pub(crate) struct Ports {
    pub(crate) sockets: [SelvedgeNetwork; 2],
    /// The one that was read last.
    pub(crate) turn: usize,
}

impl Wire for Ports {
    fn send(&mut self, port: PortId, to: &SelvedgeSocket, bytes: &[u8]) -> Result<bool, Loss> {
        let SelvedgeNetwork { context, send, .. } = self.sockets[port.0 as usize];
        // SAFETY: the pointers are valid for the call, and the card's maker vouched for the callback.
        Ok(unsafe { send.ok_or(Loss::NoRoute)?(context, to, bytes.as_ptr(), bytes.len()) })
    }

    fn receive(&mut self, from: &mut SelvedgeSocket, inbox: &mut [u8]) -> Option<(PortId, usize)> {
        (0..2).find_map(|_| {
            self.turn ^= 1;
            let SelvedgeNetwork { context, receive, .. } = self.sockets[self.turn];
            // SAFETY: as above.
            let len = unsafe { receive?(context, from, inbox.as_mut_ptr(), inbox.len()) };
            (len > 0).then_some((PortId(self.turn as u32), len))
        })
    }

    fn options(&self, port: PortId) -> (*mut c_void, &SelvedgeNetworkOptions) {
        let socket = &self.sockets[port.0 as usize];
        (socket.context, &socket.options)
    }
}

pub(crate) struct Callbacks<W> {
    pub(crate) wire: W,
    discards: u32,
}

impl<W: Wire> Callbacks<W> {
    pub(crate) fn new(wire: W) -> Self {
        Self { wire, discards: 0 }
    }
}

impl<W: Wire> Network for Callbacks<W> {
    fn send(&mut self, port: PortId, to: SocketAddr, datagrams: &[&[u8]]) -> Result<usize, Loss> {
        for (sent, bytes) in datagrams.iter().enumerate() {
            if !self.wire.send(port, &to.into(), bytes)? {
                return Ok(sent);
            }
        }
        Ok(datagrams.len())
    }

    fn receive(&mut self, inbox: &mut [u8]) -> Option<Arrival> {
        let mut from = SelvedgeSocket::default();
        let (port, len) = self.wire.receive(&mut from, inbox)?;
        Some(Arrival::new(port, from.into(), 0..len.min(inbox.len())))
    }

    fn checksum(&self, bytes: &[u8]) -> u32 {
        let (context, options) = self.wire.options(PortId(0));
        let Some(checksum) = options.checksum else { return datagram::checksum(bytes) };
        // SAFETY: the pointers are valid for the call, and the card's maker vouched for the callback.
        unsafe { checksum(context, bytes.as_ptr(), bytes.len()) }
    }

    fn admits(&self, port: PortId, peer: SocketAddr) -> bool {
        let (context, options) = self.wire.options(port);
        // SAFETY: as above.
        options.admits.is_none_or(|admits| unsafe { admits(context, &peer.into()) })
    }

    fn is_trusted(&self, port: PortId, peer: SocketAddr) -> bool {
        let (context, options) = self.wire.options(port);
        // SAFETY: as above.
        options.is_trusted.is_some_and(|is_trusted| unsafe { is_trusted(context, &peer.into()) })
    }

    fn discarded(&mut self, from: SocketAddr, why: Discard) {
        self.discards = self.discards.wrapping_add(1);
        // Ever more rarely, since anybody can cause the others.
        if self.discards.is_power_of_two() || why == Discard::NeedsSealing {
            warn!("dropped a datagram from {from} ({} so far): {why}", self.discards);
        }
        let why = match why {
            Discard::Forged => SELVEDGE_DISCARD_FORGED,
            Discard::Refused(_) => SELVEDGE_DISCARD_REFUSED,
            Discard::Unfinished => SELVEDGE_DISCARD_UNFINISHED,
            Discard::Nonsense => SELVEDGE_DISCARD_NONSENSE,
            Discard::Full => SELVEDGE_DISCARD_FULL,
            Discard::Undelivered => SELVEDGE_DISCARD_UNDELIVERED,
            Discard::NeedsSealing => SELVEDGE_DISCARD_NEEDS_SEALING,
            _ => SELVEDGE_DISCARD_GARBLED,
        };
        if let (context, &SelvedgeNetworkOptions { discarded: Some(discarded), .. }) =
            self.wire.options(PortId(0))
        {
            // SAFETY: as above.
            unsafe { discarded(context, &from.into(), why) };
        }
    }
}
