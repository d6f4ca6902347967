//! The domain, its two links, and the storage of all three.

use core::mem::MaybeUninit;
use core::net::SocketAddr;

use selvedge_core::address::Life;
use selvedge_core::link::Pair;
use selvedge_core::link::datagram::{Config, DATAGRAM_BYTES, Datagrams};
use selvedge_core::link::handshake::{Identity, keyed_hash};
use selvedge_core::link::window::{self, Lanes};
use selvedge_core::{Address, Domain, EndpointId, Error, Limit, Limits};
use static_cell::ConstStaticCell;

use crate::board::{Board, Devices};
use crate::ethernet::Ethernet;
use crate::settings::Settings;

const LIMITS: Limits = {
    let mut limits = Limits::TINY;
    (limits.sends, limits.receives, limits.triggers, limits.deadlines) = (512, 256, 256, 64);
    (limits.unexpected, limits.unexpected_bytes, limits.accesses) = (256, 128 << 10, 32);
    (limits.share_unexpected, limits.share_bytes, limits.share_accesses) = (8, 4096, 4);
    (limits.peers, limits.connections, limits.objects) = (96, 24, 4);
    (limits.counters, limits.regions, limits.lists) = (64, 64, 64);
    (limits.injects, limits.inject_bytes) = (32, 256);
    limits
};

const DATAGRAMS: Config = {
    let mut config = Config::new(LIMITS.connections);
    (config.send_buffers, config.reorder_buffers, config.window) = (96, 64, 32);
    config
};

/// The window has no doorbell. These are how often it is looked at, in use and out of it.
const BUSY_POLL: u64 = 250_000;
const IDLE_POLL: u64 = 5_000_000;
/// Frames for each call of the engine.
const BUDGET: u32 = 64;

/// The window, and reliable datagrams on Ethernet.
pub type Links<B> = Pair<
    Lanes<<B as Board>::Window, window::Card>,
    Datagrams<'static, Ethernet<<B as Board>::Ethernet>>,
>;

pub struct Card<B: Board> {
    pub domain: Domain<'static>,
    pub links: Links<B>,
    /// While this is set, the engine runs only when the application calls [`Card::progress`].
    pub paused: bool,
    identity: Identity,
    /// The earliest deadline of an operation.
    deadline: u64,
}

macro_rules! storage {
    ($bytes:expr) => {{
        static STORAGE: ConstStaticCell<[MaybeUninit<u8>; $bytes]> =
            ConstStaticCell::new([MaybeUninit::uninit(); $bytes]);
        STORAGE.take()
    }};
}

impl<B: Board> Card<B> {
    pub(crate) fn new(devices: Devices<B>) -> Self {
        // One byte more, so that a datagram that is too long is seen to be.
        static INBOX: ConstStaticCell<[u8; DATAGRAM_BYTES + 1]> =
            ConstStaticCell::new([0; DATAGRAM_BYTES + 1]);
        let settings = Settings::read(devices.settings);
        let seed = |purpose: &str| keyed_hash(&devices.random, &[purpose.as_bytes()]);

        let domain = Domain::new(storage!(LIMITS.storage_bytes()), &LIMITS, seed("domain"));
        let lanes = Lanes::card(devices.window, settings.liveness, seed("window"));
        let (ethernet, mut config) =
            (Ethernet::new(devices.ethernet, devices.mac, &settings), DATAGRAMS);
        config.liveness = settings.liveness;
        let storage = storage!(DATAGRAMS.storage_bytes());
        let datagrams = Datagrams::new(ethernet, config, storage, INBOX.take(), seed("datagrams"));

        let address = SocketAddr::V4(settings.address);
        let mut life = Life::new(u128::from_le_bytes(seed("id")) as u64, seed("token"));
        (life.ip, life.udp) = (address.ip(), address.port());
        defmt::info!("at {}, with {} lanes", defmt::Display2Format(&address), lanes.count());
        Self {
            domain: domain.expect("the storage is sized from the limits"),
            links: Pair::new(lanes, datagrams.expect("the storage is sized from the config")),
            paused: false,
            identity: Identity {
                life,
                well_known: Some(address.into()),
                job_key: Some(settings.key),
            },
            deadline: u64::MAX,
        }
    }

    /// Makes the card's first endpoint reachable by both links, and returns its exact address.
    pub fn publish(&mut self, endpoint: EndpointId) -> Result<Address, Error> {
        if endpoint.index() != 0 {
            return Err(Error::Exceeds(Limit::Objects));
        }
        self.links.first.open_port(endpoint.port(), &self.identity)?;
        self.links.first.tick(B::now());
        self.links.second.open_port(endpoint.port(), &self.identity)?;
        Ok(self.identity.life.into())
    }

    pub fn ethernet(&mut self) -> &mut Ethernet<B::Ethernet> {
        self.links.second.network_mut()
    }

    /// The card's UDP port.
    pub fn port(&self) -> u16 {
        self.identity.life.udp
    }

    /// Runs the timers and the engine once. Returns when to do so again, and whether anything
    /// happened.
    pub fn progress(&mut self) -> (u64, bool) {
        let now = B::now();
        let arrived = self.ethernet().poll(now);
        let expired = self.deadline <= now;
        self.deadline = self.domain.tick(now).unwrap_or(u64::MAX);
        self.links.second.tick(now);
        let progress = self.domain.progress(&mut self.links, BUDGET);
        let Pair { first: lanes, second: datagrams, .. } = &mut self.links;
        let worked = arrived || expired || progress.worked;
        let beat = lanes.tick(now);
        if worked || progress.more || datagrams.has_work() || lanes.has_work() {
            return (now, worked);
        }
        datagrams.settle();
        let look = now + if lanes.is_in_use() { BUSY_POLL } else { IDLE_POLL };
        let timers = datagrams.tick(now).unwrap_or(u64::MAX);
        (timers.min(look).min(beat).min(self.deadline), false)
    }

    /// A turn of the hart that keeps the links going.
    pub(crate) fn poll(&mut self) -> (u64, bool) {
        let (until, worked) = match self.paused {
            true => (u64::MAX, self.ethernet().poll(B::now())),
            false => self.progress(),
        };
        (until.min(self.ethernet().deadline().unwrap_or(u64::MAX)), worked)
    }
}
