//! UDP over IPv4 with a socket for each host. The processor writes headers, and DMA moves datagrams
//! between the engine's buffers and the device's.

use core::net::{Ipv4Addr, SocketAddr, SocketAddrV4};

use heapless::{Deque, HistoryBuf};
use selvedge_core::hosted::Sockets;
use selvedge_core::link::datagram::{Arrival, DATAGRAM_BYTES, Network};
use selvedge_core::transport::PortId;
use selvedge_core::{Error, Loss};
use smoltcp::phy::{ChecksumCapabilities, Device, TxToken};
use smoltcp::time::Instant;
use smoltcp::wire::{
    ArpOperation, ArpPacket, ArpRepr, EthernetAddress, EthernetFrame, EthernetProtocol,
    EthernetRepr, IpProtocol, Ipv4Cidr, Ipv4Packet, Ipv4Repr, UdpPacket,
};
use static_cell::ConstStaticCell;

use crate::board::{Channel, HOSTS, Net};
use crate::settings::Settings;

/// The processor copies fewer bytes than this sooner than DMA starts.
const SHORT: usize = 256;
/// The bytes of a datagram that hold no payload, which are all of an acknowledgement.
const PREAMBLE: usize = 32;
/// Datagrams that can be on their way from one of the card's hosts to another.
const LOOPED: usize = 48;
/// Frames that are looked at in search of one datagram.
const BUDGET: usize = 16;

pub struct Udp {
    net: Net,
    dma: Copier,
    address: Ipv4Cidr,
    is_trusted: bool,
    /// Each host's port, and the one that it gets unless it asks for another.
    ports: [[u16; 2]; HOSTS],
    neighbours: HistoryBuf<(Ipv4Addr, EthernetAddress), 32>,
    /// The source port, the destination port and the length of each, and the room for their bytes.
    looped: Deque<(u16, u16, usize), LOOPED>,
    room: &'static mut [[u8; DATAGRAM_BYTES]; LOOPED],
    first_looped: usize,
}

enum Heard {
    Datagram(SocketAddrV4, u16, usize),
    Neighbour(ArpRepr),
}

/// A DMA channel, and how many bytes the processor has copied in its place.
struct Copier(Channel, u64);

fn copy(Copier(dma, copied): &mut Copier, to: &mut [u8], from: &[u8]) {
    if from.len() < SHORT || !dma.copy(&mut to[..from.len()], from) {
        to[..from.len()].copy_from_slice(from);
        *copied += from.len().saturating_sub(PREAMBLE) as u64;
    }
}

impl Udp {
    pub(super) fn new(net: Net, dma: Channel, settings: &Settings) -> Self {
        static ROOM: ConstStaticCell<[[u8; DATAGRAM_BYTES]; LOOPED]> =
            ConstStaticCell::new([[0; DATAGRAM_BYTES]; LOOPED]);
        Self {
            net,
            dma: Copier(dma, 0),
            address: Ipv4Cidr::new(*settings.address.ip(), settings.prefix),
            is_trusted: settings.is_trusted,
            ports: core::array::from_fn(|host| {
                [settings.address.port().wrapping_add(1 + host as u16); 2]
            }),
            neighbours: HistoryBuf::new(),
            looped: Deque::new(),
            room: ROOM.take(),
            first_looped: 0,
        }
    }

    pub fn has_input(&self) -> bool {
        !self.looped.is_empty() || self.net.has_input()
    }

    /// Sends a frame whose payload `fill` writes, unless the device has no room.
    fn emit(
        &mut self,
        to: (EthernetAddress, EthernetProtocol),
        len: usize,
        fill: impl FnOnce(&mut Copier, &mut [u8]),
    ) -> bool {
        let header = EthernetRepr {
            src_addr: EthernetAddress(self.net.mac()),
            dst_addr: to.0,
            ethertype: to.1,
        };
        let Some(token) = self.net.transmit(Instant::ZERO) else { return false };
        token.consume(header.buffer_len() + len, |bytes| {
            let mut frame = EthernetFrame::new_unchecked(bytes);
            header.emit(&mut frame);
            fill(&mut self.dma, frame.payload_mut());
        });
        true
    }

    fn arp(&mut self, operation: ArpOperation, (ip, mac): (Ipv4Addr, EthernetAddress)) {
        let arp = ArpRepr::EthernetIpv4 {
            operation,
            source_hardware_addr: EthernetAddress(self.net.mac()),
            source_protocol_addr: self.address.address(),
            target_hardware_addr: mac,
            target_protocol_addr: ip,
        };
        let fill =
            |_: &mut Copier, bytes: &mut [u8]| arp.emit(&mut ArpPacket::new_unchecked(bytes));
        self.emit((mac, EthernetProtocol::Arp), arp.buffer_len(), fill);
    }

    fn learn(&mut self, neighbour: (Ipv4Addr, EthernetAddress)) {
        if self.mac_of(neighbour.0) != Some(neighbour.1) {
            self.neighbours.write(neighbour);
        }
    }

    fn mac_of(&self, ip: Ipv4Addr) -> Option<EthernetAddress> {
        self.neighbours.oldest_ordered().rev().find(|it| it.0 == ip).map(|it| it.1)
    }

    fn send_one(&mut self, from: u16, to: SocketAddrV4, datagram: &[u8]) -> bool {
        if *to.ip() == self.address.address() {
            let place = (self.first_looped + self.looped.len()) % LOOPED;
            let is_taken = self.looped.push_back((from, to.port(), datagram.len())).is_ok();
            return is_taken
                .then(|| copy(&mut self.dma, &mut self.room[place], datagram))
                .is_some();
        }
        let Some(mac) = self.mac_of(*to.ip()) else {
            // It counts as lost, and is sent again.
            self.arp(ArpOperation::Request, (*to.ip(), EthernetAddress::BROADCAST));
            return true;
        };
        let (src_addr, dst_addr, payload_len) =
            (self.address.address(), *to.ip(), 8 + datagram.len());
        let header = Ipv4Repr {
            src_addr,
            dst_addr,
            next_header: IpProtocol::Udp,
            payload_len,
            hop_limit: 64,
        };
        self.emit((mac, EthernetProtocol::Ipv4), header.buffer_len() + payload_len, |dma, bytes| {
            let mut packet = Ipv4Packet::new_unchecked(bytes);
            header.emit(&mut packet, &ChecksumCapabilities::default());
            let mut udp = UdpPacket::new_unchecked(packet.payload_mut());
            udp.set_src_port(from);
            udp.set_dst_port(to.port());
            udp.set_len(payload_len as u16);
            // A datagram has a check of its own.
            udp.set_checksum(0);
            copy(dma, udp.payload_mut(), datagram);
        })
    }

    /// Reads one frame, and puts the datagram that it holds in `inbox`.
    fn hear(&mut self, inbox: &mut [u8]) -> Option<Option<(EthernetAddress, Heard)>> {
        let (own, dma) = (self.address.address(), &mut self.dma);
        self.net.with_received(|bytes| {
            let frame = EthernetFrame::new_checked(bytes).ok()?;
            if frame.ethertype() == EthernetProtocol::Arp {
                let arp = ArpRepr::parse(&ArpPacket::new_checked(frame.payload()).ok()?).ok()?;
                return Some((frame.src_addr(), Heard::Neighbour(arp)));
            }
            let packet = Ipv4Packet::new_checked(frame.payload()).ok()?;
            let header = Ipv4Repr::parse(&packet, &ChecksumCapabilities::default()).ok()?;
            let is_ours = (frame.ethertype(), header.dst_addr, header.next_header)
                == (EthernetProtocol::Ipv4, own, IpProtocol::Udp);
            let udp = UdpPacket::new_checked(packet.payload()).ok().filter(|_| is_ours)?;
            let len = udp.payload().len().min(inbox.len());
            copy(dma, inbox, &udp.payload()[..len]);
            let from = SocketAddrV4::new(header.src_addr, udp.src_port());
            Some((frame.src_addr(), Heard::Datagram(from, udp.dst_port(), len)))
        })
    }

    fn arrival(&self, from: SocketAddrV4, to: u16, len: usize) -> Option<Arrival> {
        let host = self.ports.iter().position(|ports| ports[0] == to)?;
        Some(Arrival::new(PortId(host as u32), from.into(), 0..len))
    }
}

impl Network for Udp {
    fn send(&mut self, port: PortId, to: SocketAddr, datagrams: &[&[u8]]) -> Result<usize, Loss> {
        match to {
            SocketAddr::V4(to) if self.address.contains_addr(to.ip()) => {
                let from = self.ports[port.0 as usize][0];
                Ok(datagrams
                    .iter()
                    .take_while(|datagram| self.send_one(from, to, datagram))
                    .count())
            }
            _ => Err(Loss::NoRoute),
        }
    }

    fn receive(&mut self, inbox: &mut [u8]) -> Option<Arrival> {
        for _ in 0..BUDGET {
            match self.hear(inbox) {
                Some(Some((mac, Heard::Datagram(from, to, len)))) => {
                    self.learn((*from.ip(), mac));
                    if let arrival @ Some(_) = self.arrival(from, to, len) {
                        return arrival;
                    }
                }
                Some(Some((
                    mac,
                    Heard::Neighbour(ArpRepr::EthernetIpv4 {
                        operation,
                        source_protocol_addr,
                        target_protocol_addr,
                        ..
                    }),
                ))) if target_protocol_addr == self.address.address() => {
                    self.learn((source_protocol_addr, mac));
                    if operation == ArpOperation::Request {
                        self.arp(ArpOperation::Reply, (source_protocol_addr, mac));
                    }
                }
                Some(_) => {}
                None => break,
            }
        }
        let (from, to, len) = self.looped.pop_front()?;
        copy(&mut self.dma, inbox, &self.room[self.first_looped][..len]);
        self.first_looped = (self.first_looped + 1) % LOOPED;
        self.arrival(SocketAddrV4::new(self.address.address(), from), to, len)
    }

    fn is_trusted(&self, _: PortId, _: SocketAddr) -> bool {
        self.is_trusted
    }
}

impl Sockets for Udp {
    fn bind(&mut self, port: PortId, wanted: Option<SocketAddr>) -> Result<SocketAddr, Error> {
        let (host, ip) = (port.0 as usize, self.address.address());
        if wanted.is_some_and(|it| it.port() == 0 || !(it.ip() == ip || it.ip().is_unspecified())) {
            return Err(Error::BadAddress);
        }
        let number = wanted.map_or(self.ports[host][1], |wanted| wanted.port());
        if (0..HOSTS).any(|other| other != host && self.ports[other].contains(&number)) {
            return Err(Error::NameTaken);
        }
        self.ports[host][0] = number;
        Ok((ip, number).into())
    }

    fn bytes_copied(&self) -> u64 {
        self.dma.1
    }

    fn unbind(&mut self, port: PortId) {
        let [number, usual] = &mut self.ports[port.0 as usize];
        *number = *usual;
    }
}
