//! The board's network, with a UDP socket for each host.

use core::ffi::c_void;
use core::net::SocketAddr;

use selvedge_core::hosted::Sockets;
use selvedge_core::transport::PortId;
use selvedge_core::{Error, Loss};

use crate::codes::{Fault, SELVEDGE_BUSY, SELVEDGE_DONE};
use crate::network::{Callbacks, SelvedgeNetworkOptions, SelvedgeSocket, Wire};

/// As `SelvedgeNetwork`, with a socket for each host.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct SelvedgeSockets {
    /// Passed to the callbacks.
    pub context: *mut c_void,
    /// Gives a host the address in `socket`, in place of its last one. If the port there is zero,
    /// it picks any address and stores that. Returns `SELVEDGE_DONE`, `SELVEDGE_BUSY` if the port is
    /// taken, or `SELVEDGE_INVALID` if the IP address is not the card's.
    pub bind: Option<
        unsafe extern "C" fn(context: *mut c_void, host: u32, socket: *mut SelvedgeSocket) -> i32,
    >,
    /// Frees a host's address. It is called again and again while nobody has the place.
    pub unbind: Option<unsafe extern "C" fn(context: *mut c_void, host: u32)>,
    /// Sends a datagram from a host's socket, or returns false to be offered it again later.
    pub send: Option<
        unsafe extern "C" fn(
            context: *mut c_void,
            host: u32,
            to: *const SelvedgeSocket,
            bytes: *const u8,
            len: usize,
        ) -> bool,
    >,
    /// Copies up to `room` bytes of the next datagram for any host, stores which host, and returns
    /// how many; or zero for none.
    pub receive: Option<
        unsafe extern "C" fn(
            context: *mut c_void,
            host: *mut u32,
            from: *mut SelvedgeSocket,
            bytes: *mut u8,
            room: usize,
        ) -> usize,
    >,
    pub options: SelvedgeNetworkOptions,
    /// How many bytes of payloads the driver has copied, for a host's figures. It may be null.
    pub copied: Option<unsafe extern "C" fn(context: *mut c_void) -> u64>,
}

impl SelvedgeSockets {
    pub(super) fn check(&self) -> Result<(), Fault> {
        match self {
            Self { bind: Some(_), unbind: Some(_), send: Some(_), receive: Some(_), .. } => {
                self.options.check()
            }
            _ => Err(Fault::Invalid("`sockets` needs `bind`, `unbind`, `send` and `receive`")),
        }
    }
}

impl Wire for SelvedgeSockets {
    fn send(&mut self, port: PortId, to: &SelvedgeSocket, bytes: &[u8]) -> Result<bool, Loss> {
        let send = self.send.ok_or(Loss::NoRoute)?;
        // SAFETY: the pointers are valid for the call, and the card's maker vouched for the callback.
        Ok(unsafe { send(self.context, port.0, to, bytes.as_ptr(), bytes.len()) })
    }

    fn receive(&mut self, from: &mut SelvedgeSocket, inbox: &mut [u8]) -> Option<(PortId, usize)> {
        let (receive, mut host) = (self.receive?, 0);
        // SAFETY: as above.
        let len =
            unsafe { receive(self.context, &mut host, from, inbox.as_mut_ptr(), inbox.len()) };
        (len > 0).then_some((PortId(host), len))
    }

    fn options(&self, _: PortId) -> (*mut c_void, &SelvedgeNetworkOptions) {
        (self.context, &self.options)
    }
}

impl Sockets for Callbacks<SelvedgeSockets> {
    fn bind(&mut self, port: PortId, wanted: Option<SocketAddr>) -> Result<SocketAddr, Error> {
        let mut socket = wanted.map(SelvedgeSocket::from).unwrap_or_default();
        // SAFETY: the socket is valid for the call, and the card's maker vouched for the callback.
        match self.wire.bind.map(|bind| unsafe { bind(self.wire.context, port.0, &mut socket) }) {
            Some(SELVEDGE_DONE) => Ok(socket.into()),
            Some(SELVEDGE_BUSY) => Err(Error::NameTaken),
            _ => Err(Error::BadAddress),
        }
    }

    fn bytes_copied(&self) -> u64 {
        // SAFETY: the card's maker vouched for the callback.
        self.wire.copied.map_or(0, |copied| unsafe { copied(self.wire.context) })
    }

    fn unbind(&mut self, port: PortId) {
        if let Some(unbind) = self.wire.unbind {
            // SAFETY: as above.
            unsafe { unbind(self.wire.context, port.0) };
        }
    }
}
