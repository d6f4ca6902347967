//! Reliable, ordered links over a network that loses, repeats, reorders and corrupts datagrams.
//!
//! [`Datagrams`] is a whole [`Transport`](crate::transport::Transport). Its owner supplies a
//! [`Network`] and storage, and calls [`tick`](Datagrams::tick). `docs/datagrams.md` has the wire
//! format, the timers and the limits.

mod admission;
mod config;
mod connection;
mod directory;
mod doubt;
mod filling;
mod intake;
mod network;
mod pace;
mod pool;
mod receiver;
mod reordering;
mod sender;
mod table;
mod timers;
mod transport;
mod wire;

use core::mem::MaybeUninit;

pub use config::Config;
use connection::{Connection, State};
use directory::Directory;
pub use network::{Arrival, BATCH, Discard, Network, checksum};
use pool::Pool;
use table::{Table, Worklist};
pub use wire::DATAGRAM_BYTES;

use self::config::{Port, beat_for};
use crate::error::{Error, Limit, Loss};
use crate::link::handshake::{Admitted, Identity, Random};
use crate::link::seal::{Cipher, Portable};
use crate::memory::Span;
use crate::storage::{Arena, NONE};
use crate::transport::{LinkId, LinkTraits, PortId};

/// The datagram whose frames the engine is being given.
struct Reading {
    slot: u32,
    /// The frames not yet given.
    rest: Span,
    /// The buffer that holds it, or [`NONE`] for the inbox.
    buffer: u32,
}

/// Every link of one domain over one [`Network`].
pub struct Datagrams<'a, N, C = Portable> {
    network: N,
    config: Config,
    inbox: &'a mut [u8],
    pool: Pool<'a>,
    ports: Table<'a, Option<Port>>,
    /// The beat of the least patient port.
    beat: u32,
    /// Indexed by slot, which datagrams carry, so that no arrival needs a search.
    connections: Table<'a, Connection<C>>,
    /// The slot of each link.
    slots: Table<'a, u32>,
    directory: Directory<'a>,
    vacant: Worklist<'a>,
    /// Strangers, oldest first, among slots that have ceased to be.
    callers: Worklist<'a>,
    /// Connections with something to send at the next flush.
    dirty: Worklist<'a>,
    /// Connections with a timer running.
    timed: Worklist<'a>,
    /// Connections with an event for the engine.
    notices: Worklist<'a>,
    links: u32,
    strangers: u32,
    /// A finished handshake. Nothing more is read until the engine has been told of it.
    admitted: Option<(u32, Admitted)>,
    reading: Option<Reading>,
    /// Whether the network may have more datagrams at hand.
    backlog: bool,
    /// Datagrams that have given no frame since the last flush, as `intake` weighs them.
    fruitless: u32,
    random: Random,
    /// How many handshakes there have been.
    births: u64,
    now: u64,
    next_beat: u64,
}

impl<'a, N: Network> Datagrams<'a, N> {
    /// A transport with no ports. `storage` needs [`Config::storage_bytes`], and is touched only
    /// as it comes into use. `inbox` is where the network puts what arrives, and needs at least
    /// [`DATAGRAM_BYTES`]. `seed` must be random, and different after every restart.
    pub fn new(
        network: N,
        config: Config,
        storage: &'a mut [MaybeUninit<u8>],
        inbox: &'a mut [u8],
        seed: [u8; 16],
    ) -> Result<Self, Error> {
        Self::with_cipher(network, config, storage, inbox, seed)
    }
}

impl<'a, N: Network, C: Cipher> Datagrams<'a, N, C> {
    /// As [`new`](Datagrams::new), with another way to do AES-GCM, such as a card's own engine.
    /// `storage` needs [`Config::storage_bytes_with`].
    pub fn with_cipher(
        network: N,
        config: Config,
        storage: &'a mut [MaybeUninit<u8>],
        inbox: &'a mut [u8],
        seed: [u8; 16],
    ) -> Result<Self, Error> {
        if config.links.saturating_add(config.strangers.max(1)) > wire::SLOTS {
            return Err(Error::Exceeds(Limit::Connections));
        }
        if config.window > wire::MAX_WINDOW {
            return Err(Error::Exceeds(Limit::Window));
        }
        if inbox.len() < DATAGRAM_BYTES {
            return Err(Error::Exceeds(Limit::Storage));
        }
        let (arena, slots) = (&mut Arena::new(storage, 0), config.slots());
        Ok(Self {
            pool: Pool::new(
                arena,
                config.buffers(),
                config.batch(),
                config.send_buffers,
                config.reorder_buffers,
            )?,
            ports: Table::carve(arena, config.ports)?,
            connections: Table::carve(arena, slots)?,
            slots: Table::carve(arena, config.link_ids)?,
            directory: Directory::carve(arena, slots)?,
            vacant: Worklist::carve(arena, slots)?,
            callers: Worklist::carve(arena, slots)?,
            dirty: Worklist::carve(arena, slots)?,
            timed: Worklist::carve(arena, slots)?,
            notices: Worklist::carve(arena, slots)?,
            beat: beat_for(config.liveness),
            network,
            config,
            inbox,
            links: 0,
            strangers: 0,
            admitted: None,
            reading: None,
            backlog: false,
            fruitless: 0,
            random: Random::new(seed),
            births: 0,
            now: 0,
            next_beat: 0,
        })
    }

    /// The network.
    pub fn network(&self) -> &N {
        &self.network
    }

    /// The network, for its owner to drive.
    pub fn network_mut(&mut self) -> &mut N {
        &mut self.network
    }

    /// Lets `port` dial and be dialled as `identity`.
    pub fn open_port(&mut self, port: PortId, identity: &Identity) -> Result<(), Error> {
        let Config { connect, liveness, .. } = self.config;
        let open = Port { identity: *identity, connect, liveness };
        *self.ports.reach(port.0, None).ok_or(Error::Exceeds(Limit::Objects))? = Some(open);
        Ok(())
    }

    /// Gives an open port its own [`Config::connect`] and [`Config::liveness`].
    pub(crate) fn set_timeouts(&mut self, port: PortId, connect: u64, liveness: u64) {
        if let Some(Some(open)) = self.ports.get_mut(port.0) {
            (open.connect, open.liveness) = (connect, liveness);
            self.tune_beat();
        }
    }

    fn tune_beat(&mut self) {
        let shortest = self.ports.iter().flatten().map(|it| it.liveness);
        self.beat = beat_for(shortest.fold(self.config.liveness, u64::min));
    }

    fn port(&self, port: PortId) -> Option<&Port> {
        self.ports.get(port.0)?.as_ref()
    }

    /// Stops listening. Links that were closed go on delivering, and the others end at once.
    pub fn close_port(&mut self, port: PortId) {
        for slot in 0..self.connections.len() {
            let Connection { route, state, .. } = self.connections[slot];
            if route.port == port && !matches!(state, State::Draining | State::Closing) {
                self.abort(slot, Loss::Removed);
            }
        }
        if let Some(open) = self.ports.get_mut(port.0) {
            *open = None;
            self.tune_beat();
        }
    }

    /// Whether the network is still needed for a port that has been closed.
    pub fn is_using(&self, port: PortId) -> bool {
        self.connections.iter().any(|it| it.is_live_at(port))
    }

    /// Whether the engine should poll again before anybody sleeps.
    pub fn has_work(&self) -> bool {
        self.backlog
            || self.reading.is_some()
            || self.admitted.is_some()
            || !self.dirty.is_empty()
            || !self.notices.is_empty()
    }

    /// Changes [`Config::linger`] for the links that are closed from now on.
    pub fn set_linger(&mut self, linger: u64) {
        self.config.linger = linger;
    }

    /// Whether an open link's traffic is encrypted.
    pub fn is_sealed(&self, link: LinkId) -> Option<bool> {
        let connection = &self.connections[self.slot_of(link)?];
        connection.state.carries_frames().then_some(connection.keys.is_some())
    }

    fn traits(&self) -> LinkTraits {
        LinkTraits::new(wire::FRAME_LIMIT, self.config.eager_limit)
    }

    fn slot_of(&self, link: LinkId) -> Option<u32> {
        self.slots.get(link.0).copied().filter(|&slot| slot != NONE)
    }

    /// Tells the peer, once, that the connection is over, and ends it.
    fn abort(&mut self, slot: u32, loss: Loss) {
        let connection = &mut self.connections[slot];
        if !connection.state.is_over() && !connection.is_calling() {
            connection.reset(&mut self.network, false);
        }
        self.lose(slot, loss);
    }

    /// Ends a connection. Its slot is vacated once the engine has been told.
    fn lose(&mut self, slot: u32, loss: Loss) {
        self.admitted.take_if(|(admitted, _)| *admitted == slot);
        let connection = &mut self.connections[slot];
        connection.state = match connection.state {
            State::Vacant | State::Lost(_) => return,
            State::Referred => State::Lost(loss),
            State::Stranger => return self.vacate(slot),
            State::Draining | State::Closing => State::Lost(Loss::Removed),
            State::Dialling | State::Open => State::Lost(loss),
        };
        self.notices.push(slot);
    }

    fn vacate(&mut self, slot: u32) {
        let connection = &mut self.connections[slot];
        match connection.state {
            State::Stranger => self.strangers -= 1,
            _ => self.links -= 1,
        }
        (connection.state, connection.keys) = (State::Vacant, None);
        connection.sender.clear(&mut self.pool);
        connection.receiver.clear(&mut self.pool);
        self.directory.file(slot, None);
        self.vacant.push(slot);
    }
}
