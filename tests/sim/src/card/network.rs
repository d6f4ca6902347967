//! A trusted network that joins a card's hosts to each other, and loses and reorders datagrams.

use std::collections::VecDeque;
use std::net::SocketAddr;

use selvedge_core::hosted::Sockets;
use selvedge_core::link::datagram::{Arrival, Network};
use selvedge_core::transport::PortId;
use selvedge_core::{Error, Loss};

use crate::dice::Dice;

pub struct Loop {
    pub(super) dice: Dice,
    /// The percentage that is lost, and as many that pass others.
    pub(super) loss: usize,
    pub(super) flying: VecDeque<(PortId, u16, Vec<u8>)>,
}

fn address(port: PortId) -> SocketAddr {
    ([10, 0, 0, 1], port.0 as u16 + 1).into()
}

impl Network for Loop {
    fn send(&mut self, port: PortId, to: SocketAddr, datagrams: &[&[u8]]) -> Result<usize, Loss> {
        for datagram in datagrams {
            match (self.dice.chance(self.loss), self.dice.chance(self.loss)) {
                (true, _) => {}
                (_, true) => self.flying.push_front((port, to.port(), datagram.to_vec())),
                _ => self.flying.push_back((port, to.port(), datagram.to_vec())),
            }
        }
        Ok(datagrams.len())
    }

    fn receive(&mut self, inbox: &mut [u8]) -> Option<Arrival> {
        let (from, to, bytes) = self.flying.pop_front()?;
        inbox[..bytes.len()].copy_from_slice(&bytes);
        Some(Arrival::new(PortId(to.wrapping_sub(1).into()), address(from), 0..bytes.len()))
    }

    fn checksum(&self, bytes: &[u8]) -> u32 {
        crc32fast::hash(bytes)
    }

    fn is_trusted(&self, _: PortId, _: SocketAddr) -> bool {
        true
    }
}

impl Sockets for Loop {
    fn bind(&mut self, port: PortId, _: Option<SocketAddr>) -> Result<SocketAddr, Error> {
        Ok(address(port))
    }

    fn unbind(&mut self, _: PortId) {}
}
