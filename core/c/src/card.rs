//! An open card, and keeping it going.

use core::any::Any;
use core::mem::MaybeUninit;
use core::net::SocketAddr;

use selvedge_core::address::Life;
use selvedge_core::link::handshake::{Identity, JobKey, keyed_hash};
use selvedge_core::{Address, AddressTableId, CompletionQueueId, Domain, EndpointId, Error};

use crate::codes::status;
use crate::completion::SelvedgeCompletion;
use crate::limits::SelvedgeLimits;
use crate::links::Links;
use crate::network::SelvedgeNetwork;
use crate::storage::Storage;

/// Something that runs beside the engine once its first call has started it.
pub(crate) trait Part: Any {
    /// Returns when to call again at the latest.
    fn poll(&mut self, domain: &mut Domain<'_>, links: &mut Links, now: u64) -> u64;

    fn next_completion(&mut self) -> Option<SelvedgeCompletion> {
        None
    }
}

/// A domain with one endpoint and its links.
pub struct SelvedgeCard {
    pub(crate) domain: Domain<'static>,
    pub(crate) links: Links,
    pub(crate) endpoint: EndpointId,
    pub(crate) table: AddressTableId,
    pub(crate) queue: CompletionQueueId,
    pub(crate) address: Address,
    pub(crate) limits: SelvedgeLimits,
    pub(crate) budget: u32,
    pub(crate) secrets: Secrets,
    /// What the parts have yet to take.
    pub(crate) storage: Storage,
    pub(crate) groups: Option<&'static mut dyn Part>,
    pub(crate) offload: Option<&'static mut dyn Part>,
}

pub(crate) struct Secrets {
    pub(crate) seed: [u8; 16],
    pub(crate) job_key: Option<JobKey>,
}

impl Secrets {
    pub(crate) fn seed(&self, purpose: &str, nth: u32) -> [u8; 16] {
        keyed_hash(&self.seed, &[purpose.as_bytes(), &nth.to_le_bytes()])
    }

    /// Makes an endpoint reachable at `socket` by every link, and returns its exact address.
    pub(crate) fn publish(
        &self,
        links: &mut Links,
        endpoint: EndpointId,
        (socket, network): (SocketAddr, &SelvedgeNetwork),
    ) -> Result<Address, Error> {
        let [id, token] = ["id", "token"].map(|purpose| self.seed(purpose, endpoint.index()));
        let mut life = Life::new(u128::from_le_bytes(id) as u64, token);
        (life.ip, life.udp) = (socket.ip(), socket.port());
        let identity = Identity { life, well_known: Some(socket.into()), job_key: self.job_key };
        links.0.listen(endpoint.port(), &identity, network).map(|()| life.into())
    }
}

/// Does a bounded amount of work, and returns when to call again at the latest: `now`, if work
/// remains. Call it also after posting, when a datagram has come, and as often as the window is
/// to be looked at. Times are nanoseconds on any clock that does not go back.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_progress(card: &mut SelvedgeCard, now: u64) -> u64 {
    let SelvedgeCard { domain, links, groups, offload, budget, .. } = card;
    domain.tick(now);
    links.0.run_timers(now);
    let progress = domain.progress(links, *budget);
    let parts = [groups, offload].into_iter().flatten();
    let until = parts.fold(u64::MAX, |until, part| until.min(part.poll(domain, links, now)));
    if progress.more || progress.worked || domain.has_work() || until <= now {
        return now;
    }
    until.min(links.0.rest(now)).min(domain.next_deadline().unwrap_or(u64::MAX))
}

/// Takes the next completion, if there is one. Those of operations come oldest first.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_next_completion(
    card: &mut SelvedgeCard,
    completion: &mut MaybeUninit<SelvedgeCompletion>,
) -> bool {
    let collective = card.groups.as_mut().and_then(|groups| groups.next_completion());
    let done = collective.or_else(|| card.domain.next_completion(card.queue).map(Into::into));
    done.map(|done| completion.write(done)).is_some()
}

/// Whether the card has no sends or accesses under way, and owes its peers nothing.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_is_flushed(card: &SelvedgeCard) -> bool {
    card.domain.is_flushed(card.endpoint)
}

/// Closes the card's endpoint, whose unfinished work ends as cancelled. Its links go on delivering
/// what they have taken: make progress until `selvedge_is_gone`.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_close(card: &mut SelvedgeCard) -> i32 {
    status(|| {
        card.domain.close_endpoint(&mut card.links, card.endpoint, true)?;
        card.links.0.stop_listening(card.endpoint.port());
        Ok(())
    })
}

/// Whether the closed endpoint has let go of every buffer and link.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_is_gone(card: &SelvedgeCard) -> bool {
    card.domain.is_gone(card.endpoint)
}
