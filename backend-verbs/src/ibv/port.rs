//! Chooses a device's port, GID, MTU and partitions by asking it.

use std::net::Ipv6Addr;

use super::abi::*;
use super::context::Context;
use super::error::{Error, checked};
use super::partition::Partitions;

/// Which device to use, and how. Whatever is `None` is chosen by query.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Choice {
    /// The device's name. By default the first with an active port, hardware before software.
    pub device: Option<String>,
    /// The port, from 1. By default the first that is active.
    pub port: Option<u8>,
    /// The index in the port's GID table. By default RoCE v2 before v1, and IPv4 before IPv6.
    pub gid_index: Option<u8>,
    /// The largest packet in bytes. By default the port's active MTU.
    pub mtu: Option<usize>,
    /// The InfiniBand service level, below 16.
    pub service_level: u8,
    /// The traffic class of RoCE packets, which picks a lossless lane where switches have one.
    pub traffic_class: u8,
}

/// The port in use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Port {
    pub number: u8,
    pub ethernet: bool,
    /// Whether its packets must carry a global route header, as a virtual function's must.
    pub needs_grh: bool,
    pub(super) partitions: Partitions,
    pub lid: u16,
    pub gid: [u8; 16],
    pub gid_index: u8,
    /// An `ibv_mtu`.
    pub mtu: u32,
    pub max_message: usize,
    pub service_level: u8,
    pub traffic_class: u8,
}

pub(super) fn mtu_bytes(mtu: u32) -> usize {
    128 << mtu
}

impl Port {
    /// The first port of the device that fits `choice`.
    pub(super) fn find(context: &Context, choice: &Choice) -> Result<Self, Error> {
        let (name, count) = (&context.name, context.limits.phys_port_cnt);
        if choice.service_level > 15 {
            return Err(Error::setting("verbs_service_level", "it must be below 16"));
        }
        match choice.port {
            Some(port) if (1..=count).contains(&port) => Self::query(context, port, choice),
            Some(_) => Err(Error::setting("verbs_port", format!("{name} has ports 1 to {count}"))),
            None => (2..=count).fold(Self::query(context, 1, choice), |first, port| {
                first.or_else(|error| Self::query(context, port, choice).or(Err(error)))
            }),
        }
    }

    /// Whether a link that was made on this cannot work, `now` that the port has changed. A LID
    /// that is gone never comes back. A GID may, so there the device's retries decide.
    pub(crate) fn is_lost_in(&self, now: &Self) -> bool {
        !self.ethernet && self.lid != now.lid
    }

    pub(super) fn query(context: &Context, number: u8, choice: &Choice) -> Result<Self, Error> {
        let mut port = ibv_port_attr::default();
        // SAFETY: the context is open, and `port` is a valid place for the result.
        checked("ibv_query_port", || unsafe {
            (context.library.ibv_query_port)(context.raw(), number, &mut port)
        })?;
        if port.state != IBV_PORT_ACTIVE {
            return Err(Error::PortDown { device: context.name.clone(), port: number });
        }
        let entry = |index: u8| {
            let mut entry = ibv_gid_entry::default();
            let (query, size) = (context.library._ibv_query_gid_ex, size_of_val(&entry));
            // SAFETY: as above.
            let result =
                unsafe { query(context.raw(), number.into(), index.into(), &mut entry, 0, size) };
            (result == 0).then_some(entry)
        };
        let ethernet = port.link_layer == IBV_LINK_LAYER_ETHERNET;
        let gid = match choice.gid_index {
            Some(index) => entry(index),
            None if ethernet => {
                (0..=u8::MAX).take(port.gid_tbl_len as usize).filter_map(entry).min_by_key(rank)
            }
            None => entry(0),
        };
        let gid = gid.ok_or_else(|| {
            let name = &context.name;
            let problem = format!("port {number} of {name} has no such GID: see `ibv_devinfo -v`");
            Error::setting("verbs_gid_index", problem)
        })?;
        let key = |index: u16| {
            let (query, mut key) = (context.library.ibv_query_pkey, 0);
            // SAFETY: as above. A failure leaves zero, which is no key.
            unsafe { query(context.raw(), number, index.into(), &mut key) };
            u16::from_be(key)
        };
        Ok(Self {
            number,
            ethernet,
            needs_grh: port.flags & IBV_QPF_GRH_REQUIRED != 0,
            partitions: Partitions::of((0..port.pkey_tbl_len).map(key)),
            lid: port.lid,
            gid: gid_bytes(&gid),
            gid_index: gid.gid_index as u8,
            mtu: choose_mtu(choice.mtu, port.active_mtu)?,
            max_message: port.max_msg_sz as usize,
            service_level: choice.service_level,
            traffic_class: choice.traffic_class,
        })
    }
}

fn gid_bytes(entry: &ibv_gid_entry) -> [u8; 16] {
    std::array::from_fn(|at| entry.gid[at / 8].to_ne_bytes()[at % 8])
}

/// Lower is better: what crosses routers, and then what most networks are set up for.
fn rank(entry: &ibv_gid_entry) -> (bool, bool, bool) {
    let ip = Ipv6Addr::from(gid_bytes(entry));
    let ipv4 = ip.to_ipv4_mapped();
    let link_local = ipv4.map_or(ip.is_unicast_link_local(), |ip| ip.is_link_local());
    (entry.gid_type != IBV_GID_TYPE_ROCE_V2, link_local, ipv4.is_none())
}

fn choose_mtu(wanted: Option<usize>, active: u32) -> Result<u32, Error> {
    let Some(wanted) = wanted else { return Ok(active) };
    (IBV_MTU_256..=active).find(|&mtu| mtu_bytes(mtu) == wanted).ok_or_else(|| {
        let most = mtu_bytes(active);
        Error::setting("verbs_mtu", format!("it must be a power of two from 256 to {most}"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_lid_ends_the_links_and_a_new_gid_does_not() {
        let port = Port { lid: 3, ..Port::default() };
        assert!(port.is_lost_in(&Port { lid: 4, ..port }));
        assert!(!port.is_lost_in(&Port { gid: [1; 16], ..port }));
    }

    #[test]
    fn routable_roce_v2_is_preferred() {
        let best_first =
            [("::ffff:10.0.0.1", 2), ("fd00::1", 2), ("fe80::1", 2), ("::ffff:10.0.0.1", 1)];
        let ranks = best_first.map(|(ip, gid_type)| {
            let ip = ip.parse::<Ipv6Addr>().unwrap().octets();
            let gid = [0, 1].map(|half| u64::from_ne_bytes(ip.as_chunks().0[half]));
            rank(&ibv_gid_entry { gid, gid_type, ..Default::default() })
        });
        assert!(ranks.is_sorted_by(|a, b| a < b), "{ranks:?}");
    }
}
