//! The caller's UDP stack, as the network under the core's reliable datagrams.

use core::ffi::c_void;
use core::net::{Ipv6Addr, SocketAddr};

use selvedge_core::Loss;
use selvedge_core::link::datagram::{Arrival, Discard, Network};
use selvedge_core::transport::PortId;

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

/// Unreliable datagrams of up to 1,400 bytes. Neither callback may block. With both null, the card
/// has no network.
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
}

pub(crate) struct Callbacks {
    pub(crate) network: SelvedgeNetwork,
    pub(crate) discards: u32,
}

impl Network for Callbacks {
    fn send(&mut self, _: PortId, to: SocketAddr, datagrams: &[&[u8]]) -> Result<usize, Loss> {
        let (send, context) = (self.network.send.ok_or(Loss::NoRoute)?, self.network.context);
        let ip = match to {
            SocketAddr::V4(to) => to.ip().to_ipv6_mapped(),
            SocketAddr::V6(to) => *to.ip(),
        };
        let to = SelvedgeSocket { ip: ip.octets(), port: to.port() };
        // SAFETY: the pointers are valid for the call, and the card's maker vouched for the callback.
        let sent = |bytes: &&&[u8]| unsafe { send(context, &to, bytes.as_ptr(), bytes.len()) };
        Ok(datagrams.iter().take_while(sent).count())
    }

    fn receive(&mut self, inbox: &mut [u8]) -> Option<Arrival> {
        let (receive, mut from) = (self.network.receive?, SelvedgeSocket::default());
        // SAFETY: as above.
        let len =
            unsafe { receive(self.network.context, &mut from, inbox.as_mut_ptr(), inbox.len()) };
        (len > 0).then(|| Arrival::new(PortId(0), from.into(), 0..len.min(inbox.len())))
    }

    /// Ever more rarely, since anybody can cause this.
    fn discarded(&mut self, from: SocketAddr, why: Discard) {
        self.discards = self.discards.wrapping_add(1);
        if self.discards.is_power_of_two() {
            log::warn!("dropped a datagram from {from} ({} so far): {why}", self.discards);
        }
    }
}
