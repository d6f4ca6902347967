//! One queue pair with its state, and the table of them.

use std::ops::{Index, IndexMut};

use selvedge_core::link::seal::Keys;
use selvedge_core::transport::{LinkId, PortId};
use selvedge_core::{Address, Loss};
use selvedge_linux::cipher::Aes;
use selvedge_linux::net::Socket;

use super::copies::Copies;
use super::outbox::SendQueue;
use super::reach::Reach;
use super::window::Window;
use crate::ibv::{Path, QueuePair};

/// Where a connection is in its life. `lifecycle` makes every transition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    /// Admission is under way.
    Dialling,
    /// The queue pair is connected, and the peer has yet to say that its own is.
    Greeting,
    /// The `probe` is under way, and has been nudged this often.
    Probing(u8),
    Open,
    /// Frames already taken are still leaving.
    Closing,
    /// The queue pair is stopped, but may still hold a buffer of the shared queue.
    Stopping(Loss),
    /// A marker is following its last receive through the completion queue.
    Draining(Loss),
}

pub(super) struct Connection {
    // First, so that it stops before the memory that it uses is let go.
    pub pair: QueuePair,
    pub reach: Reach,
    pub stage: Stage,
    /// When the stage has lasted too long.
    pub deadline: Option<u64>,
    pub port: PortId,
    pub address: Address,
    /// The way to the peer's port, and the key to its pad, from the handshake.
    pub path: Path,
    pub pad_key: u32,
    /// None until the engine has accepted an incoming connection.
    pub link: Option<LinkId>,
    /// Whether the engine was told that it is open.
    pub announced: bool,
    pub window: Window,
    /// None on a trusted fabric.
    pub keys: Option<Box<Keys<Aes>>>,
    /// What admitted the peer. Its end tells of the peer's.
    pub socket: Option<Socket>,
    pub sends: SendQueue,
    pub copies: Copies,
}

impl Connection {
    pub fn new(pair: QueuePair, port: PortId, address: Address, window: Window) -> Self {
        Self {
            pair,
            reach: Reach::default(),
            stage: Stage::Dialling,
            deadline: None,
            port,
            address,
            path: Path::default(),
            pad_key: 0,
            link: None,
            announced: false,
            window,
            keys: None,
            socket: None,
            sends: SendQueue::new(),
            copies: Copies::new(),
        }
    }

    /// Whether the peer may still reach this side's regions.
    pub fn takes_accesses(&self) -> bool {
        self.stage == Stage::Open
    }
}

/// Connections by number, and by the engine's link.
#[derive(Default)]
pub(super) struct Connections {
    slots: Vec<Option<Connection>>,
    vacant: Vec<u32>,
    of_link: Vec<Option<u32>>,
}

impl Connections {
    pub fn insert(&mut self, connection: Connection) -> u32 {
        let number = self.vacant.pop().unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() as u32 - 1
        });
        self.slots[number as usize] = Some(connection);
        number
    }

    pub fn remove(&mut self, number: u32) -> Option<Connection> {
        let connection = self.slots[number as usize].take()?;
        if let Some(link) = connection.link {
            self.of_link[link.0 as usize] = None;
        }
        self.vacant.push(number);
        Some(connection)
    }

    pub fn bind(&mut self, number: u32, link: LinkId) {
        let at = link.0 as usize;
        self.of_link.resize(self.of_link.len().max(at + 1), None);
        self.of_link[at] = Some(number);
        self[number].link = Some(link);
    }

    #[inline]
    pub fn of_link(&self, link: LinkId) -> Option<u32> {
        *self.of_link.get(link.0 as usize)?
    }

    /// The link's connection, if it takes new work.
    #[inline]
    pub fn open(&self, link: LinkId) -> Option<u32> {
        self.of_link(link).filter(|&number| self[number].stage == Stage::Open)
    }

    /// The same, if the device may reach the caller's memory for it: it cannot seal what it moves.
    pub fn open_in_clear(&self, link: LinkId) -> Option<u32> {
        self.open(link).filter(|&number| self[number].keys.is_none())
    }

    #[inline]
    pub fn get(&self, number: u32) -> Option<&Connection> {
        self.slots.get(number as usize)?.as_ref()
    }

    #[inline]
    pub fn get_mut(&mut self, number: u32) -> Option<&mut Connection> {
        self.slots.get_mut(number as usize)?.as_mut()
    }

    /// Whether `number`, which may be stale or the peer's invention, goes with this queue pair.
    #[inline]
    pub fn has_pair(&self, number: u32, pair: u32) -> bool {
        self.get(number).is_some_and(|connection| connection.pair.number() == pair)
    }

    /// Every number that may be in use.
    pub fn numbers(&self) -> std::ops::Range<u32> {
        0..self.slots.len() as u32
    }

    pub fn iter(&self) -> impl Iterator<Item = &Connection> {
        self.slots.iter().flatten()
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.slots.len() - self.vacant.len()
    }
}

impl Index<u32> for Connections {
    type Output = Connection;

    #[inline]
    fn index(&self, number: u32) -> &Connection {
        self.get(number).expect("the connection is in use")
    }
}

impl IndexMut<u32> for Connections {
    #[inline]
    fn index_mut(&mut self, number: u32) -> &mut Connection {
        self.slots[number as usize].as_mut().expect("the connection is in use")
    }
}
