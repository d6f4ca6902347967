//! The state of every pipe, and the events that it gives rise to.

use std::collections::VecDeque;

use selvedge_core::address::Life;
use selvedge_core::transport::{
    CopyJob, Direction, Event, Header, LinkId, LinkTraits, PortId, SHORT_BODY,
};
use selvedge_core::{Loss, Span};

use super::leases::Lease;
use crate::buffers::payload;
use crate::dice::Dice;

/// How pipes behave. Chances are percentages.
#[derive(Clone, Copy, Debug)]
pub struct Manner {
    /// What each link carries.
    pub traits: LinkTraits,
    /// The frames that fit in one direction.
    pub room: usize,
    /// That something which could happen now waits.
    pub hesitation: usize,
    /// Whether segments arrive in pieces.
    pub pieces: bool,
    /// That a buffer is lent for a direct copy.
    pub loans: usize,
    /// That a direct copy is refused, and again that it fails.
    pub bad_copies: usize,
    /// That crossed attempts are joined.
    pub joins: usize,
    /// That the short frames behind one are offered as a run.
    pub runs: usize,
    /// That a frame found after an empty look ends its round of progress.
    pub awaits: usize,
    /// That a frame is altered.
    pub lies: usize,
}

impl Manner {
    /// Pipes with no faults.
    pub const PLAIN: Self = Self {
        traits: LinkTraits::new(2048, 4096),
        room: 1000,
        hesitation: 0,
        pieces: false,
        loans: 0,
        bad_copies: 0,
        joins: 100,
        runs: 50,
        awaits: 0,
        lies: 0,
    };
}

#[derive(Clone)]
pub(super) struct Packet {
    pub header: Header,
    pub bytes: Vec<u8>,
    pub segment: bool,
    /// How much of it the engine has had.
    pub taken: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    /// The engine has not been told of it.
    Ringing,
    Dialling,
    Open,
    Gone(Loss),
}

#[derive(Clone, Copy)]
pub(super) struct Listener {
    pub process: usize,
    pub port: PortId,
    pub life: Life,
}

/// One end of a pipe. The other is at its index with the lowest bit flipped.
pub(super) struct End {
    pub owner: Listener,
    pub link: LinkId,
    pub state: State,
    /// It dialled one life, and so its attempt can be joined.
    pub exact: bool,
    pub closed: bool,
    pub cut: bool,
    pub stalled: bool,
    pub refused: bool,
    /// It could not take a loan back at once.
    pub revoking: bool,
    pub inbound: VecDeque<Packet>,
    /// How many of those wait for the sender's flush.
    pub held: usize,
    /// By key: the memory, and what the peer may do.
    pub loans: Vec<Option<(Span, Direction)>>,
    /// The keys of the loans that were taken back, which the peer may still name.
    pub revoked: Vec<u64>,
    /// The job, and whether the peer has done it.
    pub copy: Option<(CopyJob, bool)>,
    pub ticket: u32,
    /// By key: what the peer may reach by itself.
    pub leases: Vec<Option<Lease>>,
    /// The accesses that its adapter has, and whether it is to give them up.
    pub reaching: VecDeque<CopyJob>,
    pub stops_reaching: bool,
}

impl End {
    pub fn new(owner: Listener, link: LinkId, state: State) -> Self {
        Self {
            owner,
            link,
            state,
            exact: false,
            closed: false,
            cut: false,
            stalled: false,
            refused: false,
            revoking: false,
            inbound: VecDeque::new(),
            held: 0,
            loans: Vec::new(),
            revoked: Vec::new(),
            copy: None,
            ticket: 0,
            leases: Vec::new(),
            reaching: VecDeque::new(),
            stops_reaching: false,
        }
    }

    pub fn is_gone(&self) -> bool {
        matches!(self.state, State::Gone(_))
    }

    /// Whether frames for this end are still of use.
    pub fn listens(&self) -> bool {
        !self.closed && !self.cut && !self.is_gone()
    }

    /// The next frame, if it has come and is short enough for a run, as on a ring.
    pub fn short(&self) -> Option<&Packet> {
        let packet = self.inbound.front().filter(|_| self.inbound.len() > self.held)?;
        (packet.taken == 0 && packet.bytes.len() <= 15 * SHORT_BODY).then_some(packet)
    }

    /// Whether one of its loans, leases or copies starts inside one of `spans`.
    pub fn reaches(&self, spans: &[Span]) -> bool {
        let lent = self.loans.iter().flatten().map(|&(span, _)| span);
        let leased = self.leases.iter().flatten().map(|&(_, span, _)| span);
        let jobs = self.copy.iter().map(|(job, _)| job).chain(&self.reaching);
        lent.chain(leased).chain(jobs.map(|job| job.local)).any(|used| {
            let offset = |span: &Span| used.as_ptr().addr().wrapping_sub(span.as_ptr().addr());
            spans.iter().any(|span| offset(span) < span.len())
        })
    }

    pub fn end(&mut self, loss: Loss) {
        (self.state, self.copy, self.held) = (State::Gone(loss), None, 0);
        self.loans.clear();
        self.leases.clear();
        self.reaching.clear();
        self.inbound.clear();
    }
}

pub(super) struct Hub {
    pub manner: Manner,
    pub dice: Dice,
    pub calm: bool,
    pub ends: Vec<End>,
    /// By place.
    pub listeners: Vec<Option<Listener>>,
    /// By process: its ends that are not gone.
    pub owned: Vec<Vec<usize>>,
    pub frames: u64,
    pub reached: u64,
    pub reports: [u64; 2],
}

impl Hub {
    pub fn fault(&mut self, percent: usize) -> bool {
        !self.calm && self.dice.chance(percent)
    }

    pub fn hesitates(&mut self, end: usize) -> bool {
        !self.calm && (self.ends[end].stalled || self.dice.chance(self.manner.hesitation))
    }

    /// One of a process's ends that has a frame to offer, searching on from `turn`.
    pub fn next_with_frame(&mut self, process: usize, turn: &mut usize) -> Option<usize> {
        let count = self.owned[process].len();
        (0..count).find_map(|_| {
            *turn += 1;
            let index = self.owned[process][*turn % count];
            let end = &self.ends[index];
            let ready = end.state == State::Open && end.inbound.len() > end.held;
            (ready && !self.hesitates(index)).then_some(index)
        })
    }

    /// Loses the last few frames on their way to `end`.
    pub fn lose_tail(&mut self, end: usize) {
        let end = &mut self.ends[end];
        end.inbound.truncate(self.dice.below(end.inbound.len() + 1));
        end.held = 0;
    }

    /// What `index` has to report now, if anything.
    pub fn event(&mut self, index: usize) -> Option<Event> {
        let (end, other) = (&self.ends[index], &self.ends[index ^ 1]);
        let (link, traits) = (end.link, self.manner.traits);
        let over = end.cut || other.closed || other.is_gone();
        let ended = end.closed || (over && end.inbound.is_empty());
        let opened = other.state != State::Ringing && (!ended || !end.inbound.is_empty());
        let writable = end.refused && !over && other.inbound.len() < self.manner.room;
        let writable = writable || end.revoking;
        let news = match end.state {
            State::Ringing => true,
            State::Dialling => ended || opened,
            State::Open => ended || writable || end.copy.is_some() || !end.reaching.is_empty(),
            State::Gone(_) => false,
        };
        if !news || self.hesitates(index) {
            return None;
        }
        let (end, other) = (&self.ends[index], &self.ends[index ^ 1]);
        let address = other.owner.life.into();
        if end.state == State::Ringing {
            return Some(Event::Incoming { port: end.owner.port, address, traits });
        }
        if end.copy.is_some() && (!ended || self.dice.chance(50)) {
            return Some(Event::Copied { link, ok: self.copy(index) });
        }
        if !self.ends[index].reaching.is_empty() && (!ended || self.dice.chance(50)) {
            return self.serve(index);
        }
        let (end, other) = (&self.ends[index], &self.ends[index ^ 1]);
        if ended {
            let loss = match other.state {
                _ if end.closed => Loss::Removed,
                _ if end.cut => Loss::Silent,
                State::Gone(loss) if end.state == State::Dialling => loss,
                _ => Loss::HungUp,
            };
            self.ends[index].end(Loss::HungUp);
            return Some(Event::Lost(link, loss));
        }
        let end = &mut self.ends[index];
        if end.state == State::Dialling {
            end.state = State::Open;
            return Some(Event::Opened { link, address, traits });
        }
        (end.refused, end.revoking) = (false, false);
        Some(Event::Writable(link))
    }

    /// Does a direct copy at the last moment, so that memory returned too soon shows.
    fn copy(&mut self, index: usize) -> bool {
        let Some((job, helped)) = self.ends[index].copy.take() else { return false };
        let (local, other) = (job.local, &self.ends[index ^ 1]);
        let lent = other.loans.get(job.remote.key as usize).copied().flatten();
        let remote = lent
            .filter(|&(_, direction)| direction == job.direction)
            .map(|(span, _)| span.skip(job.remote.address as usize).take(local.len()))
            .filter(|remote| remote.len() == local.len());
        assert!(
            remote.is_some()
                || other.revoked.contains(&job.remote.key)
                || other.is_gone()
                || self.manner.lies > 0,
            "a direct copy named memory that is not lent: {job:?}"
        );
        let Some(remote) = remote else { return false };
        let (to, from) =
            if job.direction == Direction::Pull { (local, remote) } else { (remote, local) };
        if self.fault(self.manner.bad_copies) {
            to.write(payload(0, self.dice.below(to.len())));
            return false;
        }
        if !helped {
            to.copy_from(from);
        }
        true
    }
}
