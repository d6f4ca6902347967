//! A record of everything that was asked for and of how it ended, and the rules that it must obey.
//!
//! The model sees only the public API, and knows nothing of frames or credit. Time is a count of
//! the calls made. A fault excuses failures and losses only among the hosts that it touched.

mod counters;
mod endings;
mod matching;
mod regions;

use selvedge_core::{Atomic, Effect, Error, Flags, Key, OpId, PeerId, Rights};

use crate::buffers::{Buffers, payload, untouched};
use crate::net::PLACES;

/// The counters that every process has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Raised only by hand.
    Gate,
    /// Raised by the operations that name it.
    Chain,
    /// Bound to the endpoints' own work.
    Local,
    /// Bound to their peers' accesses.
    Remote,
    /// Bound to every region.
    Regions,
    /// Set by counter operations, and never waited for.
    Scratch,
}

impl Role {
    pub const ALL: [Self; 6] =
        [Self::Gate, Self::Chain, Self::Local, Self::Remote, Self::Regions, Self::Scratch];
}

/// One life of an endpoint.
pub struct Life {
    pub place: usize,
    pub process: usize,
    pub ended: bool,
    /// It was closed with no reports.
    pub quiet: bool,
}

/// An entry of a process's address table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Peer {
    pub id: PeerId,
    pub place: usize,
    /// The life, unless the entry is a well-known address.
    pub life: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Envelope {
    pub tag: Option<u64>,
    pub data: Option<u64>,
    pub len: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct Filter {
    /// The tag, and the bits to ignore.
    pub tag: Option<(u64, u64)>,
    /// A multi-receive's minimum.
    pub minimum: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Write,
    Read,
    Atomic(Atomic),
}

#[derive(Clone, Debug)]
pub struct Access {
    pub verb: Verb,
    pub region: usize,
    /// Offsets and lengths.
    pub ranges: Vec<(usize, usize)>,
    /// The bytes that go to the target.
    pub inputs: Vec<u8>,
    /// Why the target must refuse it.
    pub refusal: Option<Error>,
    /// The one of several ranges that is spoilt.
    pub bad_piece: Option<usize>,
}

#[derive(Clone, Debug)]
pub enum What {
    Send(Envelope),
    /// A receive, or a peek that claims.
    Receive(Filter),
    /// A receive of the message of this send, which was claimed.
    Claimed(usize),
    Access(Access),
    Add(u64),
    Set(u64),
}

#[derive(Clone, Copy, Debug)]
pub struct Wait {
    pub role: Role,
    pub threshold: u64,
    pub counts_errors: bool,
    /// The successes, and successes plus errors, when it was posted.
    pub levels: [u64; 2],
}

/// The receive that took a message.
#[derive(Clone, Copy, Debug)]
pub struct Taken {
    pub by: usize,
    /// When that became known.
    pub at: u32,
    pub offset: usize,
}

pub struct Op<'a> {
    pub process: usize,
    /// Its endpoint, unless it has none.
    pub life: Option<usize>,
    pub peer: Option<Peer>,
    pub what: What,
    pub flags: Flags,
    pub id: OpId,
    pub buffers: Buffers<'a>,
    pub wait: Option<Wait>,
    pub deadline: Option<u64>,
    pub own_queue: bool,
    pub raises_chain: bool,
    pub posted: u32,
    /// A time by which it has certainly started.
    pub started: Option<u32>,
    /// When it was cancelled, or may have been.
    pub cancelled: Option<u32>,
    /// When it ended, and how if that is known.
    pub ended: Option<(u32, Option<Result<(), Error>>)>,
    /// Whether a completion told of its end.
    pub reported: bool,
    pub taken: Option<Taken>,
    /// What the room of a read or a fetch held at its end.
    pub fetched: Vec<u8>,
    /// The `data` of its completion.
    pub data: Option<u64>,
    /// Its `effect`.
    pub effect: Option<Effect>,
    /// What the room of a read or a fetch held when the engine promised to leave it alone.
    pub discarded: Option<Vec<u8>>,
    /// The messages of a multi-receive that succeeded and that failed.
    pub pieces: [u64; 2],
    /// The completions that a write's data has caused.
    pub announced: u32,
    /// A message that followed this write was received before its bytes were there.
    pub overtaken: bool,
}

impl Op<'_> {
    pub fn status(&self) -> Option<Result<(), Error>> {
        self.ended?.1
    }

    pub fn has(&self, flags: Flags) -> bool {
        self.flags.intersects(flags)
    }

    /// Whether stopping it needs nothing of its peer, however far it has come.
    pub fn is_abortable(&self) -> bool {
        self.has(Flags::ABORTABLE) || matches!(self.what, What::Access(_))
    }

    /// Whether it failed after it may have begun to take effect.
    pub fn is_in_doubt(&self) -> bool {
        matches!(self.effect, Some(Effect::MayHave | Effect::StillMay))
    }

    /// What the room of a read or a fetch holds.
    pub fn room(&self) -> Vec<u8> {
        let What::Access(access) = &self.what else { return Vec::new() };
        self.buffers.read().split_off(access.inputs.len())
    }

    /// Whether it is held back until the gate is raised. Its buffers are filled only then.
    pub fn waits_for_gate(&self) -> bool {
        self.started.is_none() && self.wait.is_some_and(|wait| wait.role == Role::Gate)
    }

    /// The bytes that it sends from the start of its buffers, given its number.
    pub fn inputs(&self, number: usize) -> &[u8] {
        match &self.what {
            What::Send(envelope) => payload(number, envelope.len),
            What::Access(access) => &access.inputs,
            _ => &[],
        }
    }

    /// Poisons its buffers, whose inputs must be as they were left: `filled` in, or still poison.
    pub fn take_back(&self, number: usize, filled: bool) {
        let inputs = self.inputs(number);
        if !inputs.is_empty() {
            let found = &self.buffers.read()[..inputs.len()];
            let unchanged = if filled { found == inputs } else { untouched(found) };
            assert!(unchanged, "op {number}: its source was written to");
        }
        self.buffers.poison();
    }

    /// Whether both go from one endpoint to one entry of its table.
    fn shares_stream(&self, other: &Self) -> bool {
        self.life == other.life && self.peer == other.peer
    }

    /// Whether it is certain to have started first.
    fn precedes(&self, other: &Self) -> bool {
        if self.started.is_some_and(|started| started < other.posted) {
            return true;
        }
        let (Some(mine), Some(theirs)) = (self.wait, other.wait) else { return false };
        (self.process, mine.role) == (other.process, theirs.role)
            && (mine.threshold, self.posted) < (theirs.threshold, other.posted)
            && (mine.counts_errors || !theirs.counts_errors)
            && (self.posted < other.posted
                || mine.levels[usize::from(theirs.counts_errors)] < theirs.threshold)
    }
}

/// Memory that one endpoint reaches through one entry of its table, so that its accesses have
/// one order.
pub struct Region<'a> {
    pub process: usize,
    pub user: (usize, Peer),
    pub key: Key,
    pub base: u64,
    pub rights: Rights,
    pub buffers: Buffers<'a>,
    /// Its one access is triggered.
    pub reserved: bool,
    /// Since when it has a counter.
    pub counted: Option<u32>,
    pub revoked: Option<u32>,
    /// When its removal succeeded. A lease may be used until then.
    pub removed: Option<u32>,
    /// What it held when its removal returned.
    pub remains: Option<Vec<u8>>,
}

/// What a run did, to show that the checks had something to check.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Tally {
    pub operations: u64,
    pub messages_received: u64,
    pub accesses_checked: u64,
    pub accesses_refused: u64,
    pub triggers_fired: u64,
    pub cancelled: u64,
    pub accesses_cut_short: u64,
    pub receives_cut_short: u64,
    pub peers_lost: u64,
    pub credit_returned: u64,
    pub stalls_reported: u64,
    pub copies_leased: u64,
    pub long_lists_checked: u64,
}

impl std::ops::AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.operations += other.operations;
        self.messages_received += other.messages_received;
        self.accesses_checked += other.accesses_checked;
        self.accesses_refused += other.accesses_refused;
        self.triggers_fired += other.triggers_fired;
        self.cancelled += other.cancelled;
        self.accesses_cut_short += other.accesses_cut_short;
        self.receives_cut_short += other.receives_cut_short;
        self.peers_lost += other.peers_lost;
        self.credit_returned += other.credit_returned;
        self.stalls_reported += other.stalls_reported;
        self.copies_leased += other.copies_leased;
        self.long_lists_checked += other.long_lists_checked;
    }
}

#[derive(Default)]
pub struct Model<'a> {
    pub ops: Vec<Op<'a>>,
    pub lives: Vec<Life>,
    pub regions: Vec<Region<'a>>,
    /// By process.
    pub hosts: Vec<usize>,
    pub dead: Vec<bool>,
    /// Pairs of hosts whose links were cut, or one of which removed the other.
    pub troubled: [[bool; 4]; 4],
    /// A process, and a place that it knows under a well-known address.
    pub aliases: Vec<(usize, usize)>,
    /// The processes that have claimed a message.
    pub claimers: Vec<usize>,
    pub shared_receives: bool,
    /// Frames are altered, so nothing is known of what peers send.
    pub lying: bool,
    /// The clock of deadlines.
    pub now: u64,
    /// When faults stopped and everything had first come to rest.
    pub rested: Option<u32>,
    pub tally: Tally,
    clock: u32,
}

impl Model<'_> {
    /// A time later than every earlier one.
    pub fn stamp(&mut self) -> u32 {
        self.clock += 1;
        self.clock
    }

    pub fn trouble(&mut self, [a, b]: [usize; 2]) {
        (self.troubled[a][b], self.troubled[b][a]) = (true, true);
    }

    fn is_troubled(&self, process: usize, place: usize) -> bool {
        self.troubled[self.hosts[process]][place / PLACES]
    }

    fn is_aliased(&self, process: usize, place: usize) -> bool {
        self.aliases.contains(&(process, place))
    }

    fn has_restarted(&self, place: usize) -> bool {
        self.lives.iter().any(|life| life.place == place && life.ended)
    }

    /// Whether something has happened that lets work with `peer` fail.
    fn may_fail(&self, process: usize, peer: Peer) -> bool {
        self.is_troubled(process, peer.place)
            || match peer.life {
                Some(life) if !self.is_aliased(process, peer.place) => self.lives[life].ended,
                _ => self.has_restarted(peer.place),
            }
    }

    /// Whether something has happened that lets work with some peer fail.
    fn is_disturbed(&self, process: usize) -> bool {
        self.troubled[self.hosts[process]].contains(&true)
            || self.lives.iter().any(|life| life.ended)
    }

    /// Checks the rules that span operations, once all of them have ended.
    pub fn review(&mut self) {
        for (number, op) in self.ops.iter().enumerate() {
            assert!(op.buffers.is_untouched(), "op {number}: bytes were written out of place");
        }
        if !self.lying {
            self.review_matches();
            self.review_order();
            (0..self.regions.len()).for_each(|region| self.review_region(region));
        }
        for (number, region) in self.regions.iter().enumerate() {
            assert!(region.buffers.is_untouched(), "region {number}: written out of place");
        }
        self.tally.operations = self.ops.len() as u64;
    }
}
