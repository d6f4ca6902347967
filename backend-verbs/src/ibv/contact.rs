//! What the two ends of a link tell each other, and the path that follows from it.

use super::abi::*;
use super::error::Error;
use super::partition::Keys;
use super::port::{Port, mtu_bytes};

/// What the other end needs in order to connect to a queue pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Contact {
    gid: [u8; 16],
    pub(super) number: u32,
    pub(super) first_packet: u32,
    lid: u16,
    mtu: u8,
    ethernet: bool,
    needs_grh: bool,
    partitions: Keys,
}

/// The way to a peer's port, which all links to it share.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Path {
    gid: [u8; 16],
    lid: u16,
    pub packet_bytes: usize,
}

impl Contact {
    /// The length of the wire form.
    pub const BYTES: usize = 37;

    pub(super) fn new(port: &Port, number: u32, first_packet: u32) -> Self {
        let Port { gid, lid, ethernet, needs_grh, .. } = *port;
        let (mtu, partitions) = (port.mtu as u8, port.partitions.keys);
        Self { gid, number, first_packet, lid, mtu, ethernet, needs_grh, partitions }
    }

    /// The wire form.
    pub fn to_bytes(self) -> [u8; Self::BYTES] {
        let mut bytes = [0; Self::BYTES];
        bytes[..16].copy_from_slice(&self.gid);
        bytes[16..20].copy_from_slice(&self.number.to_le_bytes());
        bytes[20..24].copy_from_slice(&self.first_packet.to_le_bytes());
        bytes[24..26].copy_from_slice(&self.lid.to_le_bytes());
        bytes[26..29].copy_from_slice(&[self.mtu, self.ethernet.into(), self.needs_grh.into()]);
        bytes[29..].copy_from_slice(self.partitions.map(u16::to_le_bytes).as_flattened());
        bytes
    }

    /// Reads and checks the wire form from the start of `bytes`.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (&gid, bytes) = bytes.split_first_chunk()?;
        let (&number, bytes) = bytes.split_first_chunk()?;
        let (&first_packet, bytes) = bytes.split_first_chunk()?;
        let (&lid, bytes) = bytes.split_first_chunk()?;
        let (&[mtu, ethernet, needs_grh], bytes) = bytes.split_first_chunk()?;
        let partitions = bytes.as_chunks().0.first_chunk()?.map(u16::from_le_bytes);
        let [number, first_packet] = [number, first_packet].map(u32::from_le_bytes);
        let sound = (number | first_packet) < 1 << 24
            && (IBV_MTU_256..=IBV_MTU_4096).contains(&mtu.into())
            && ethernet | needs_grh <= 1;
        let lid = u16::from_le_bytes(lid);
        let (ethernet, needs_grh) = (ethernet == 1, needs_grh == 1);
        sound.then_some(Self {
            gid,
            number,
            first_packet,
            lid,
            mtu,
            ethernet,
            needs_grh,
            partitions,
        })
    }

    pub(crate) fn path(&self, from: &Port) -> Path {
        let packet_bytes = mtu_bytes(from.mtu.min(self.mtu.into()));
        Path { gid: self.gid, lid: self.lid, packet_bytes }
    }

    /// The address, partition and MTU with which `port` reaches this.
    pub(super) fn attributes(&self, port: &Port) -> Result<ibv_qp_attr, Error> {
        if self.ethernet != port.ethernet {
            let problem = "one side uses InfiniBand and the other RoCE";
            return Err(Error::setting("verbs_device", problem));
        }
        let (dgid, _) = self.gid.as_chunks();
        let grh = ibv_global_route {
            dgid: [dgid[0], dgid[1]].map(u64::from_ne_bytes),
            sgid_index: port.gid_index,
            hop_limit: 64,
            traffic_class: port.traffic_class,
            ..Default::default()
        };
        Ok(ibv_qp_attr {
            ah_attr: ibv_ah_attr {
                grh,
                dlid: self.lid,
                sl: port.service_level,
                // Ports that need the header share a LID, and only their GIDs tell them apart.
                is_global: (port.ethernet || port.needs_grh || self.needs_grh).into(),
                port_num: port.number,
                ..Default::default()
            },
            pkey_index: port.partitions.index_for(&self.partitions).ok_or(Error::NoPartition)?,
            path_mtu: port.mtu.min(self.mtu.into()),
            ..Default::default()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::super::partition::Partitions;
    use super::*;

    fn port(needs_grh: bool, keys: &[u16]) -> Port {
        let partitions = Partitions::of(keys.iter().copied());
        Port { needs_grh, partitions, gid: [9; 16], lid: 3, mtu: 5, ..Port::default() }
    }

    fn attributes(from: &Port, to: &Port) -> Result<ibv_qp_attr, Error> {
        Contact::from_bytes(&Contact::new(to, 17, 0).to_bytes()).unwrap().attributes(from)
    }

    #[test]
    fn a_contact_is_checked_when_it_is_read() {
        let contact = Contact::new(&port(true, &[0x7fff, 0x8001]), 17, 0xff_ffff);
        assert_eq!(Contact::from_bytes(&contact.to_bytes()), Some(contact));
        assert_eq!(Contact::from_bytes(&contact.to_bytes()[..Contact::BYTES - 1]), None);
        for (at, byte) in [(19, 1), (23, 1), (26, 0), (26, 6), (27, 2), (28, 2)] {
            let mut bytes = contact.to_bytes();
            bytes[at] = byte;
            assert_eq!(Contact::from_bytes(&bytes), None, "byte {at}");
        }
    }

    #[test]
    fn infiniband_has_a_global_route_header_if_either_port_needs_one() {
        for (ours, theirs) in [(false, false), (true, false), (false, true), (true, true)] {
            let found = attributes(&port(ours, &[0xffff]), &port(theirs, &[0xffff])).unwrap();
            assert_eq!(found.ah_attr.is_global == 1, ours || theirs);
        }
    }

    #[test]
    fn the_link_is_put_in_a_partition_that_both_can_use() {
        let tenant = |key| port(false, &[0x7fff, 0, key]);
        assert_eq!(attributes(&tenant(0x8005), &tenant(0x8005)).unwrap().pkey_index, 2);
        assert!(matches!(attributes(&tenant(0x8005), &tenant(0x8006)), Err(Error::NoPartition)));
    }
}
