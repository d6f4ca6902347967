//! One link: its session, the rails that carry it, and how far it is from its end.

use std::io;
use std::net::{IpAddr, SocketAddr};

use selvedge_core::address::{Form, Life};
use selvedge_core::link::handshake::{Admitted, Identity};
use selvedge_core::link::seal::TAG_BYTES;
use selvedge_core::link::session::{Fault, HEAD_BYTES, Intake, Kind, Record, Session, Turn};
use selvedge_core::transport::{LinkId, PortId};
use selvedge_core::{Address, Loss};

use super::pool::{PIECE, Piece, Pool};
use super::rail::{Break, Rail};
use super::writer::Writer;
use crate::cipher::Aes;
use crate::net::{Trusted, source_for};
use crate::os::{Interest, Poller};

/// Which link this is, and between whom.
#[derive(Clone, Copy, Debug)]
pub(super) struct Ends {
    pub(super) port: PortId,
    pub(super) peer: u64,
    peer_port: u16,
    /// The number that its first handshake gave it.
    pub(super) connection: u32,
}

impl Ends {
    /// Whether a dial from `port` to `address` may lead to the same peer.
    pub(super) fn may_be(&self, port: PortId, address: &Address) -> bool {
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
    /// Nothing more is sent, and no rail is made. What has arrived is still read, to its end.
    Broken(Loss),
    /// What was taken is still sent, until the deadline. What arrives is dropped.
    Closing {
        until: u64,
        /// The record that says so is in the log.
        has_said: bool,
    },
}

/// What the audit remembers of a link.
#[derive(Default)]
pub(super) struct Health {
    /// Bytes have come since the last audit.
    pub(super) has_heard: bool,
    /// Since when a record has been incomplete or early, with no bytes coming.
    pub(super) stuck_since: Option<u64>,
    /// Since when rails have broken with no record acknowledged: the time, and the oldest record.
    pub(super) failing_since: Option<(u64, u32)>,
    /// Bytes of long records since further rails were last sought, and when they next may be.
    pub(super) bulk: usize,
    pub(super) widen_at: u64,
}

pub(super) struct Link {
    pub(super) state: State,
    /// It is read at every poll, so the poller would only slow its packets down.
    pub(super) is_spun: bool,
    /// It is in the queue of links to read.
    pub(super) is_ready: bool,
    /// It is in the list of links to flush.
    pub(super) is_dirty: bool,
    /// The engine waits for [`Event::Writable`](selvedge_core::transport::Event::Writable).
    pub(super) has_refused: bool,
    /// A rail has broken. Nothing is written, and the rails are dropped once they have been read.
    pub(super) cause: Option<Break>,
    /// Why it last had to resume.
    pub(super) last_break: Break,
    pub(super) writer: Writer,
    /// None while the link is resuming.
    pub(super) rails: Vec<Rail>,
    pub(super) ends: Ends,
    pub(super) own: Identity,
    pub(super) peer: Life,
    /// All the peer's addresses, if it has more than `peer` holds.
    pub(super) paths: Vec<IpAddr>,
    /// Where this side first reached the peer, which a translator may have made differ from those.
    pub(super) dialled: Option<SocketAddr>,
    /// This side dialled first, and is the one to add rails.
    pub(super) is_leader: bool,
    /// One bit for each dial of a rail that is under way.
    pub(super) dials: u32,
    pub(super) health: Health,
    /// Dials to the same peer that wait for it to finish closing.
    pub(super) successors: Vec<LinkId>,
    pub(super) session: Session<Piece, Aes>,
}

impl Link {
    pub(super) fn new(port: PortId, own: Identity, peer: &Admitted) -> Self {
        let (life, connection) = (peer.life, peer.connection);
        Self {
            state: State::Open,
            is_spun: false,
            is_ready: false,
            is_dirty: false,
            has_refused: false,
            cause: None,
            last_break: Break::Reset,
            writer: Writer::default(),
            rails: Vec::with_capacity(1),
            ends: Ends { port, peer: life.id, peer_port: life.tcp, connection },
            own,
            peer: life,
            paths: Vec::new(),
            dialled: None,
            is_leader: peer.is_dialler,
            dials: 0,
            health: Health::default(),
            successors: Vec::new(),
            session: Session::new(peer),
        }
    }

    /// Where the peer listens.
    pub(super) fn places(&self) -> Vec<SocketAddr> {
        let ips =
            if self.paths.is_empty() { self.peer.ips().collect() } else { self.paths.clone() };
        ips.into_iter().map(|ip| SocketAddr::new(ip, self.peer.tcp)).collect()
    }

    /// A link in the clear keeps to trusted paths. One that is down cannot be judged yet, so the
    /// handshake decides in the end.
    pub(super) fn may_use(&self, to: SocketAddr, trusted: &Trusted) -> bool {
        self.session.is_sealed()
            || source_for(to.ip()).is_none_or(|from| trusted.covers_path(from, to.ip()))
    }

    #[inline]
    pub(super) fn can_write(&self) -> bool {
        self.cause.is_none() && !self.rails.is_empty()
    }

    /// Makes the poller watch for what each rail now waits for.
    #[inline]
    pub(super) fn watch(&mut self, poller: &Poller, id: LinkId) -> io::Result<()> {
        let blocked = self.writer.blocked_rail().filter(|_| self.cause.is_none());
        for (nth, rail) in self.rails.iter_mut().enumerate() {
            let wanted = match (rail.is_readable(), blocked == Some(nth)) {
                (true, true) => Some(Interest::ReadWrite),
                (true, false) => (!self.is_spun).then_some(Interest::Read),
                (false, true) => Some(Interest::Write),
                (false, false) => None,
            };
            match (rail.watched, wanted) {
                _ if rail.watched == wanted => {}
                (_, None) => poller.remove(&rail.socket),
                (None, Some(interest)) => poller.add(&rail.socket, id.0.into(), interest)?,
                (Some(_), Some(interest)) => poller.modify(&rail.socket, id.0.into(), interest)?,
            }
            rail.watched = wanted;
        }
        Ok(())
    }

    /// The next record in order, among those that have been read, and its rail. It stays at the
    /// start of that rail's input.
    #[inline]
    pub(super) fn next_record(
        &mut self,
        pool: &mut Pool,
    ) -> Result<Option<(usize, Record)>, Fault> {
        for (nth, Rail { input, .. }) in self.rails.iter_mut().enumerate() {
            loop {
                let record = match input.early.take() {
                    Some(record) => record,
                    None => match self.session.open(input.bytes(), PIECE, pool)? {
                        Intake::Whole(record) => record,
                        Intake::Short(needed) => {
                            input.needed = needed;
                            input.rest(pool);
                            break;
                        }
                    },
                };
                match self.session.take(&record) {
                    Turn::Now => return Ok(Some((nth, record))),
                    Turn::Past => input.consume(record.len),
                    Turn::Early => {
                        input.early = Some(record);
                        break;
                    }
                }
            }
        }
        Ok(None)
    }

    /// Puts the record that ends a closing link in its log, once there is room.
    pub(super) fn say_last(&mut self, pool: &mut Pool) {
        if let State::Closing { has_said: has_said @ false, .. } = &mut self.state {
            *has_said = self.session.add(Kind::Last, &[], pool);
        }
    }

    /// Whether more than the last record of a closing link has yet to reach the peer's host.
    pub(super) fn may_lose_frames(&self) -> bool {
        let unconfirmed: usize = self.rails.iter().map(|rail| rail.socket.unacknowledged()).sum();
        let has_said = matches!(self.state, State::Closing { has_said: true, .. });
        // Acknowledgements are bytes too.
        self.session.unacknowledged() > has_said.into()
            && self.session.backlog() + unconfirmed > HEAD_BYTES + TAG_BYTES
    }

    /// Whether the peer, or at least its host, has everything that a closing link has taken.
    pub(super) fn is_delivered(&self) -> bool {
        let is_with_host = self.can_write()
            && self.session.backlog() == 0
            && self.rails.iter().all(|rail| rail.socket.unacknowledged() == 0);
        matches!(self.state, State::Closing { has_said: true, .. })
            && (self.session.outstanding().is_none() || is_with_host)
    }
}
