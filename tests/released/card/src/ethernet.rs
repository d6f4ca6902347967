//! UDP on `smoltcp`, as the network under the core's reliable datagrams.

use core::net::SocketAddr;

use selvedge_core::Loss;
use selvedge_core::link::datagram::{Arrival, DATAGRAM_BYTES, Discard, Network};
use selvedge_core::transport::PortId;
use smoltcp::iface::{
    Config, Interface, PollIngressSingleResult, SocketHandle, SocketSet, SocketStorage,
};
use smoltcp::phy::Device;
use smoltcp::socket::Socket;
use smoltcp::socket::udp::{self, PacketBuffer, PacketMetadata};
use smoltcp::time::Instant;
use smoltcp::wire::{EthernetAddress, IpAddress, IpCidr, Ipv4Cidr};
use static_cell::StaticCell;

use crate::settings::Settings;

/// Datagrams that can wait to be read.
const BACKLOG: usize = 128;
/// Anybody can send nonsense, at any rate, and the log is slow.
const COMPLAINTS_PER_SECOND: u32 = 16;

struct Storage {
    sockets: [SocketStorage<'static>; 3],
    packets: [PacketMetadata; BACKLOG + 1],
}

pub struct Ethernet<D> {
    device: D,
    interface: Interface,
    /// It has room for one more socket.
    pub sockets: SocketSet<'static>,
    inward: SocketHandle,
    /// Apart from `inward`, so that it can be emptied alone.
    outward: SocketHandle,
    address: Ipv4Cidr,
    port: u16,
    now: Instant,
    /// The present second, and the complaints logged in it.
    complaints: (i64, u32),
}

impl<D: Device> Ethernet<D> {
    pub(crate) fn new(mut device: D, mac: [u8; 6], settings: &Settings) -> Self {
        static STORAGE: StaticCell<Storage> = StaticCell::new();
        static BYTES: static_cell::ConstStaticCell<[u8; (BACKLOG + 1) * DATAGRAM_BYTES]> =
            static_cell::ConstStaticCell::new([0; (BACKLOG + 1) * DATAGRAM_BYTES]);
        let Storage { sockets, packets } = STORAGE.init(Storage {
            sockets: [SocketStorage::EMPTY; 3],
            packets: [PacketMetadata::EMPTY; BACKLOG + 1],
        });
        let (packets, packet) = packets.split_at_mut(BACKLOG);
        let (bytes, datagram) = BYTES.take().split_at_mut(BACKLOG * DATAGRAM_BYTES);
        let none = || PacketBuffer::new(&mut [][..], &mut [][..]);

        let (address, port) =
            (Ipv4Cidr::new(*settings.address.ip(), settings.prefix), settings.address.port());
        let config = Config::new(EthernetAddress(mac).into());
        let mut interface = Interface::new(config, &mut device, Instant::ZERO);
        interface.update_ip_addrs(|addresses| addresses.extend([IpCidr::Ipv4(address)]));
        let mut sockets = SocketSet::new(&mut sockets[..]);
        // What arrives goes to the first socket that is bound to its port.
        let [inward, outward] = [
            udp::Socket::new(PacketBuffer::new(packets, bytes), none()),
            udp::Socket::new(none(), PacketBuffer::new(packet, datagram)),
        ]
        .map(|mut socket| {
            socket.bind(port).expect("the port is not zero");
            sockets.add(socket)
        });
        let (now, complaints) = (Instant::ZERO, (0, 0));
        Self { device, interface, sockets, inward, outward, address, port, now, complaints }
    }

    /// Takes in a bounded number of frames, and sends what sockets hold. True if any came.
    pub fn poll(&mut self, now: u64) -> bool {
        self.now = Instant::from_micros((now / 1000) as i64);
        let (interface, device) = (&mut self.interface, &mut self.device);
        let taken = (0..BACKLOG / 2)
            .map(|_| interface.poll_ingress_single(self.now, device, &mut self.sockets))
            .take_while(|result| *result != PollIngressSingleResult::None)
            .count();
        interface.poll_egress(self.now, device, &mut self.sockets);
        taken > 0
    }

    /// When [`poll`](Self::poll) must next be called.
    pub(crate) fn deadline(&mut self) -> Option<u64> {
        let deadline = self.interface.poll_at(self.now, &self.sockets)?;
        Some(deadline.total_micros() as u64 * 1000)
    }

    /// `smoltcp` holds a datagram, and all behind it, until its neighbour has answered. One host
    /// that is switched off would silence the card, so the datagram is dropped instead.
    fn drop_unsent(&mut self) {
        if self.sockets.get::<udp::Socket>(self.outward).send_queue() > 0
            && let Socket::Udp(mut socket) = self.sockets.remove(self.outward)
        {
            socket.close();
            socket.bind(self.port).expect("the port is not zero");
            self.outward = self.sockets.add(socket);
        }
    }
}

impl<D: Device> Network for Ethernet<D> {
    fn send(&mut self, _: PortId, to: SocketAddr, datagrams: &[&[u8]]) -> Result<usize, Loss> {
        let to = match to {
            SocketAddr::V4(to) if self.address.contains_addr(to.ip()) => to,
            _ => return Err(Loss::NoRoute),
        };
        for (sent, datagram) in datagrams.iter().enumerate() {
            if self.device.transmit(self.now).is_none() {
                return Ok(sent);
            }
            let socket = self.sockets.get_mut::<udp::Socket>(self.outward);
            socket.send_slice(datagram, to).map_err(|_| Loss::NoRoute)?;
            self.interface.poll_egress(self.now, &mut self.device, &mut self.sockets);
            self.drop_unsent();
        }
        Ok(datagrams.len())
    }

    fn receive(&mut self, inbox: &mut [u8]) -> Option<Arrival> {
        let (bytes, about) = self.sockets.get_mut::<udp::Socket>(self.inward).recv().ok()?;
        let (IpAddress::Ipv4(ip), len) = (about.endpoint.addr, bytes.len().min(inbox.len()));
        inbox[..len].copy_from_slice(&bytes[..len]);
        Some(Arrival::new(PortId(0), (ip, about.endpoint.port).into(), 0..len))
    }

    fn discarded(&mut self, from: SocketAddr, why: Discard) {
        let (second, count) = &mut self.complaints;
        *count = if *second == self.now.secs() { count.saturating_add(1) } else { 1 };
        *second = self.now.secs();
        if *count <= COMPLAINTS_PER_SECOND {
            defmt::warn!("dropped a datagram from {}: {}", defmt::Display2Format(&from), why);
        }
    }
}
