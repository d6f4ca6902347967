//! Making a card in the caller's storage, and keeping it going.

use core::ffi::{CStr, c_char, c_void};
use core::mem::MaybeUninit;
use core::net::SocketAddr;

use selvedge_core::address::Life;
use selvedge_core::link::Pair;
use selvedge_core::link::datagram::{Config, DATAGRAM_BYTES, Datagrams};
use selvedge_core::link::handshake::{Identity, JobKey, keyed_hash};
use selvedge_core::link::ring::RawWindow;
use selvedge_core::link::window::{self, Lanes};
use selvedge_core::{
    Address, AddressTableId, Binding, CompletionQueueId, Domain, EndpointId, Error, Limit, Limits,
    Span,
};

use crate::codes::status;
use crate::network::{Callbacks, SelvedgeNetwork, SelvedgeSocket};

/// How much a card can hold.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct SelvedgeLimits {
    /// Peers, and links to them: at most 128.
    pub peers: u16,
    /// Sends and accesses under way; and as many receives, triggers and deadlines.
    pub operations: u16,
    /// Counters; and as many regions.
    pub objects: u16,
    /// Datagram buffers of 1,416 bytes for sending, beside one for each peer; and half as many for
    /// those that come out of order.
    pub datagrams: u16,
}

/// All that a card is made from.
#[repr(C)]
pub struct SelvedgeSetup {
    /// How much it can hold.
    pub limits: SelvedgeLimits,
    /// Random, and different after every reset.
    pub seed: [u8; 16],
    /// Its address on the network, and its well-known address by either link.
    pub address: SelvedgeSocket,
    /// The job key that admits peers to that address, as in `SELVEDGE_KEY`; or null, to admit from
    /// the network only those that know the exact address.
    pub key: *const c_char,
    /// How long a peer may be silent, in nanoseconds; or zero for 30 s.
    pub liveness: u64,
    /// Its UDP stack.
    pub network: SelvedgeNetwork,
    /// Coherent or uncached memory that the host maps too, aligned to 64 bytes; or null. One that
    /// is not even aligned to a word is a panic.
    pub window: *mut c_void,
    /// Its length: at least 8 KiB for each link.
    pub window_len: usize,
}

/// A domain with one endpoint and its links.
pub struct SelvedgeCard {
    pub(crate) domain: Domain<'static>,
    pub(crate) links: Pair<Lanes<RawWindow, window::Card>, Datagrams<'static, Callbacks>>,
    pub(crate) endpoint: EndpointId,
    pub(crate) table: AddressTableId,
    pub(crate) queue: CompletionQueueId,
    pub(crate) address: Address,
}

impl SelvedgeLimits {
    fn engine(self) -> Limits {
        let (peers, operations) = (self.peers.into(), self.operations.into());
        let mut limits = Limits::TINY;
        (limits.peers, limits.connections) = (peers, peers);
        (limits.sends, limits.receives) = (operations, operations);
        (limits.triggers, limits.deadlines) = (operations, operations);
        (limits.counters, limits.regions) = (self.objects.into(), self.objects.into());
        limits
    }

    fn datagrams(self) -> Config {
        let mut config = Config::new(self.peers.into());
        config.send_buffers = self.datagrams.into();
        config.reorder_buffers = config.send_buffers / 2;
        config
    }

    /// The card itself with room to align it, the inbox, the engine's storage and the network's.
    fn parts(self) -> [usize; 4] {
        let card = size_of::<SelvedgeCard>() + align_of::<SelvedgeCard>();
        [card, DATAGRAM_BYTES + 1, self.engine().storage_bytes(), self.datagrams().storage_bytes()]
    }
}

/// How many bytes of storage a card with these limits needs, at any alignment.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_storage_bytes(limits: SelvedgeLimits) -> usize {
    limits.parts().into_iter().fold(0, usize::saturating_add)
}

/// Makes a card in `storage`, which it uses from then on, and stores its handle in `card`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_open(
    setup: &SelvedgeSetup,
    storage: *mut c_void,
    len: usize,
    card: *mut *mut SelvedgeCard,
) -> i32 {
    status(|| {
        if setup.limits.peers > 128 {
            return Err(Error::Exceeds(Limit::Peers));
        }
        let needed = selvedge_storage_bytes(setup.limits);
        if len < needed {
            return Err(Error::Exceeds(Limit::Storage));
        }
        // SAFETY: the caller gives these bytes up, and more.
        let mut rest = unsafe { core::slice::from_raw_parts_mut(storage.cast(), needed) };
        let [place, inbox, engine, network]: [&'static mut [MaybeUninit<u8>]; 4] =
            setup.limits.parts().map(|len| rest.split_off_mut(..len).unwrap_or_default());
        inbox.fill(MaybeUninit::new(0));
        // SAFETY: they have just been initialised.
        let inbox = unsafe { &mut *(&raw mut *inbox as *mut [u8]) };
        // SAFETY: the caller vouches for the key and the window.
        let made = unsafe { make(setup, inbox, engine, network) }?;
        let place = place.as_mut_ptr();
        let place = place.wrapping_add(place.align_offset(align_of::<SelvedgeCard>()));
        // SAFETY: the place is aligned and large enough, and the caller vouches for `card`.
        unsafe {
            place.cast::<SelvedgeCard>().write(made);
            card.write(place.cast());
        }
        Ok(0)
    })
}

unsafe fn make(
    setup: &SelvedgeSetup,
    inbox: &'static mut [u8],
    engine: &'static mut [MaybeUninit<u8>],
    network: &'static mut [MaybeUninit<u8>],
) -> Result<SelvedgeCard, Error> {
    let seed = |purpose: &str| keyed_hash(&setup.seed, &[purpose.as_bytes()]);
    let mut domain = Domain::new(engine, &setup.limits.engine(), seed("domain"))?;
    let (endpoint, table) = (domain.open_endpoint()?, domain.open_address_table()?);
    let queue = domain.open_completion_queue()?;
    domain.bind(endpoint, Binding::Peers(table))?;
    domain.bind(endpoint, Binding::SendCompletions(queue))?;
    domain.bind(endpoint, Binding::ReceiveCompletions(queue))?;
    domain.enable(endpoint)?;

    let socket = SocketAddr::from(setup.address);
    let mut life = Life::new(u128::from_le_bytes(seed("id")) as u64, seed("token"));
    (life.ip, life.udp) = (socket.ip(), socket.port());
    // SAFETY: a key that is not null is a C string.
    let key = (!setup.key.is_null()).then(|| unsafe { CStr::from_ptr(setup.key) });
    let job_key = key.map(|key| JobKey::new(key.to_bytes()));
    let identity = Identity { life, well_known: Some(socket.into()), job_key };

    let mut config = setup.limits.datagrams();
    if setup.liveness != 0 {
        config.liveness = setup.liveness;
    }
    let window_len = if setup.window.is_null() { 0 } else { setup.window_len };
    // SAFETY: the caller vouches for the window.
    let window = RawWindow::new(unsafe { Span::new(setup.window.cast(), window_len) });
    let mut lanes = Lanes::card(window, config.liveness, seed("window"));
    let callbacks = Callbacks { network: setup.network, discards: 0 };
    let mut datagrams = Datagrams::new(callbacks, config, network, inbox, seed("datagrams"))?;
    lanes.open_port(endpoint.port(), &identity)?;
    datagrams.open_port(endpoint.port(), &identity)?;
    let links = Pair::new(lanes, datagrams);
    Ok(SelvedgeCard { domain, links, endpoint, table, queue, address: life.into() })
}

/// Does a bounded amount of work, and returns when to call again at the latest: `now`, if work
/// remains. Call it also after posting, when a datagram has come, and as often as the window is
/// to be looked at. Times are nanoseconds on any clock that does not go back.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_progress(card: &mut SelvedgeCard, now: u64) -> u64 {
    let deadline = card.domain.tick(now);
    card.links.second.tick(now);
    let progress = card.domain.progress(&mut card.links, 32);
    let Pair { first: lanes, second: datagrams, .. } = &mut card.links;
    let beat = (lanes.count() > 0).then(|| lanes.tick(now));
    if progress.more || progress.worked || lanes.has_work() || datagrams.has_work() {
        return now;
    }
    datagrams.settle();
    [deadline, beat, datagrams.tick(now)].into_iter().flatten().min().unwrap_or(u64::MAX)
}
