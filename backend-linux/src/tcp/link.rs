//! One admitted connection, and what ends it.

use std::io;
use std::net::Shutdown;

use selvedge_core::address::Life;
use selvedge_core::transport::{LinkId, PortId};
use selvedge_core::{Address, Loss};

use super::buffer::Pools;
use super::reader::Reader;
use super::writer::Writer;
use crate::net::Socket;
use crate::os::{self, Interest, Poller};

/// Which connection this is, and between whom.
#[derive(Clone, Copy, Debug)]
pub(super) struct Ends {
    pub(super) port: PortId,
    pub(super) peer: u64,
    peer_port: u16,
    /// The number that the handshake gave it.
    pub(super) connection: u32,
}

impl Ends {
    pub(super) fn new(port: PortId, peer: &Life, connection: u32) -> Self {
        Self { port, peer: peer.id, peer_port: peer.tcp, connection }
    }

    /// Whether a dial from `port` to `address` may lead to the same peer.
    pub(super) fn may_be(&self, port: PortId, address: &Address) -> bool {
        use selvedge_core::address::Form;
        self.port == port
            && match address.form() {
                Form::Exact(life) => life.id == self.peer,
                Form::Socket(socket) => socket.port() == self.peer_port,
                _ => false,
            }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Open,
    /// Nothing more can be sent. What has arrived is still read, to its end.
    Broken(Loss),
    /// What was taken is still sent, until the deadline. What arrives is dropped.
    Closing {
        until: u64,
    },
}

pub(super) struct Link {
    pub(super) socket: Socket,
    pub(super) ends: Ends,
    pub(super) state: State,
    pub(super) reader: Reader,
    pub(super) writer: Writer,
    /// What the poller watches it for.
    watched: Option<Interest>,
    /// It is read at every poll, so the poller would only slow its packets down.
    pub(super) is_spun: bool,
    /// It is in the queue of links to read.
    pub(super) is_ready: bool,
    /// It is in the list of links to flush.
    pub(super) is_dirty: bool,
    /// The engine waits for [`Event::Writable`](selvedge_core::transport::Event::Writable).
    pub(super) has_refused: bool,
    /// It has been written to since the peer's host had last acknowledged everything.
    pub(super) is_unconfirmed: bool,
    /// Dials to the same peer that wait for it to finish closing.
    pub(super) successors: Vec<LinkId>,
}

impl Link {
    pub(super) fn new(socket: Socket, ends: Ends) -> Self {
        Self {
            socket,
            ends,
            state: State::Open,
            reader: Reader::default(),
            writer: Writer::default(),
            watched: None,
            is_spun: false,
            is_ready: false,
            is_dirty: false,
            has_refused: false,
            is_unconfirmed: false,
            successors: Vec::new(),
        }
    }

    /// Makes the poller watch for what the link now waits for.
    #[inline]
    pub(super) fn watch(&mut self, poller: &Poller, id: LinkId) -> io::Result<()> {
        let wanted = match self.writer.is_blocked() {
            true => Some(Interest::ReadWrite),
            false => (!self.is_spun).then_some(Interest::Read),
        };
        match (self.watched, wanted) {
            _ if self.watched == wanted => {}
            (_, None) => poller.remove(&self.socket),
            (None, Some(interest)) => poller.add(&self.socket, id.0.into(), interest)?,
            (Some(_), Some(interest)) => poller.modify(&self.socket, id.0.into(), interest)?,
        }
        self.watched = wanted;
        Ok(())
    }

    /// Stops sending, and makes reading end once the socket is empty.
    #[cold]
    pub(super) fn sever(&mut self, pools: &mut Pools, loss: Loss) {
        if self.state == State::Open {
            self.state = State::Broken(loss);
        }
        self.writer.discard(pools);
        self.socket.shut_down(Shutdown::Both);
    }

    /// Ends the stream of a closing link, once its last byte is written.
    pub(super) fn finish_closing(&self) {
        if matches!(self.state, State::Closing { .. }) && self.writer.is_empty() {
            self.socket.shut_down(Shutdown::Write);
        }
    }
}

/// What an error on an established connection means.
#[cold]
pub(super) fn loss_of(error: &io::Error) -> Loss {
    match os::loss_of(error) {
        // A timeout is reported as the last routing error, if there was one.
        Loss::NoRoute | Loss::Refused => Loss::Silent,
        loss => loss,
    }
}
