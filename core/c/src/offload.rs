//! The offload service, which runs the schedules and groups that hosts hand it.

use selvedge_core::offload::Service;
use selvedge_core::offload::wire::REQUEST_BYTES;
use selvedge_core::{Domain, Error, Object};

use crate::card::{Part, SelvedgeCard};
use crate::codes::{Fault, status};
use crate::limits::SelvedgeLimits;
use crate::links::Links;
use crate::network::{SelvedgeNetwork, SelvedgeSocket};
use crate::storage::{room_for, total};

const SCHEDULES: usize = 4;

fn memory_bytes(limits: &SelvedgeLimits) -> usize {
    (limits.offload_bytes as usize).saturating_mul(SCHEDULES).saturating_add(REQUEST_BYTES)
}

pub(crate) fn storage_bytes(limits: &SelvedgeLimits) -> usize {
    match limits.offload_bytes {
        0 => 0,
        _ => total(&[room_for::<Service<SCHEDULES>>(1), room_for::<u8>(memory_bytes(limits))]),
    }
}

impl Part for Service<SCHEDULES> {
    fn poll(&mut self, domain: &mut Domain<'_>, links: &mut Links, now: u64) -> u64 {
        Service::poll(self, domain, links, now).unwrap_or(u64::MAX)
    }
}

/// Starts the offload service, which `selvedge_progress` then runs. It is a second endpoint, with
/// the card's job key and its own well-known `address`. Hosts reach it by the window, and by the UDP
/// socket `network` unless that is null. The card's own `checksum` and `discarded` serve both
/// sockets. Its work counts against the card's limits.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_start_offload(
    card: &mut SelvedgeCard,
    address: &SelvedgeSocket,
    network: Option<&SelvedgeNetwork>,
) -> i32 {
    status(|| {
        let network = network.unwrap_or(&SelvedgeNetwork::ABSENT);
        network.check()?;
        let own = card.address.life().map(|life| (life.ip, life.udp).into());
        if card.offload.is_some() {
            return Err(Error::Busy(Object::Endpoint).into());
        } else if card.limits.offload_bytes == 0 {
            return Err(Fault::Invalid("the offload service needs the limit `offload_bytes`"));
        } else if own == Some(core::net::SocketAddr::from(*address)) {
            return Err(Error::NameTaken.into());
        } else if card.domain.is_gone(card.endpoint) {
            return Err(Error::StaleHandle(Object::Endpoint).into());
        }
        let memory = card.storage.fill(memory_bytes(&card.limits), |_| 0);
        let service = card.storage.place(Service::<SCHEDULES>::new(&mut card.domain, memory)?);
        card.secrets.publish(&mut card.links, service.endpoint(), ((*address).into(), network))?;
        card.offload = Some(service);
        Ok(())
    })
}
