//! What has moved, and what waits. Each connection counts its own traffic; everything else is
//! worked out when it is asked for.

use core::ops::AddAssign;

use crate::wire::Verb;

/// Firmware would rather have the flash and the RAM, so it counts nothing.
pub(crate) const COUNTING: bool = cfg!(not(target_os = "none"));

/// A number of operations, and their length in all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    /// The operations.
    pub count: u64,
    /// Their bytes.
    pub bytes: u64,
}

impl AddAssign for Tally {
    /// It wraps, since a peer can announce any length.
    #[inline(always)]
    fn add_assign(&mut self, other: Self) {
        self.count = self.count.wrapping_add(other.count);
        self.bytes = self.bytes.wrapping_add(other.bytes);
    }
}

/// The work that one side started, by protocol. An operation counts, at its whole length, when
/// its first frame leaves or arrives, however it then ends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Traffic {
    /// Messages whose payload went at once.
    pub eager: Tally,
    /// Messages whose payload waited for a receive.
    pub rendezvous: Tally,
    /// Reads.
    pub reads: Tally,
    /// Writes.
    pub writes: Tally,
    /// Atomics.
    pub atomics: Tally,
}

impl Traffic {
    /// Every protocol together.
    pub fn total(&self) -> Tally {
        let mut total = self.eager;
        for tally in [self.rendezvous, self.reads, self.writes, self.atomics] {
            total += tally;
        }
        total
    }
}

/// How many operations are in each queue now.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Depths {
    /// Sends and accesses that have not left.
    pub queued: u32,
    /// Sends and accesses that have left, matched receives, and peers' accesses being served.
    pub under_way: u32,
    /// Receives that no message has matched.
    pub posted: u32,
    /// Messages that no receive has taken.
    pub unexpected: u32,
    /// Operations that a trigger holds back.
    pub deferred: u32,
    /// Completions that have not been read.
    pub unread: u32,
}

/// The figures of an endpoint, or of its dealings with one peer. On bare metal only `connections`
/// and `depths` are filled in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Statistics {
    /// The work that this side started.
    pub outgoing: Traffic,
    /// The work that peers started.
    pub incoming: Traffic,
    /// Of the bytes of both, those that this side moved by direct copy and not in frames.
    pub direct_bytes: u64,
    /// Messages that came before their receive.
    pub unexpected: u64,
    /// Operations that were next to leave, and had to wait for the peer to grant credit.
    pub credit_stalls: u64,
    /// Packets that live links have sent again.
    pub retransmissions: u64,
    /// Live connections.
    pub connections: u32,
    /// What waits now.
    pub depths: Depths,
}

/// The row that an operation is counted in.
#[derive(Clone, Copy)]
pub(crate) enum Class {
    Eager,
    Rendezvous,
    Read,
    Write,
    Atomic,
}

impl Class {
    #[inline(always)]
    pub(crate) fn of_message(is_rendezvous: bool) -> Self {
        if is_rendezvous { Self::Rendezvous } else { Self::Eager }
    }
}

impl From<Verb> for Class {
    #[inline(always)]
    fn from(verb: Verb) -> Self {
        match verb {
            Verb::Read => Self::Read,
            Verb::Write => Self::Write,
            Verb::Atomic(_) => Self::Atomic,
        }
    }
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Readings {
    /// Counts and then bytes, each by `Class`: outgoing, then incoming. Side by side, the two would
    /// be added as a vector, which takes three times the instructions.
    traffic: [[[u64; 2]; 5]; 2],
    direct_bytes: u64,
    unexpected: u64,
    credit_stalls: u64,
    /// The turns of the last message and the last access that stalled, so that each counts once.
    stalled: [u32; 2],
}

/// One connection's counts, or the sum of an endpoint's ended ones. Without `COUNTING` it has no
/// size, and its methods no code.
#[derive(Clone, Copy)]
pub(crate) struct Meter([Readings; COUNTING as usize]);

impl Meter {
    pub(crate) const ZERO: Self = Self(
        [Readings {
            traffic: [[[0; 2]; 5]; 2],
            direct_bytes: 0,
            unexpected: 0,
            credit_stalls: 0,
            stalled: [0; 2],
        }; COUNTING as usize],
    );

    #[inline(always)]
    fn note(&mut self, change: impl FnOnce(&mut Readings)) {
        if let Some(readings) = self.0.first_mut() {
            change(readings);
        }
    }

    /// The bytes wrap, since a peer can announce any length.
    #[inline(always)]
    fn add(&mut self, class: Class, way: usize, len: u64) {
        self.note(
            #[inline(always)]
            |Readings { traffic: [counts, bytes], .. }| {
                counts[class as usize][way] += 1;
                bytes[class as usize][way] = bytes[class as usize][way].wrapping_add(len);
            },
        );
    }

    #[inline(always)]
    pub(crate) fn outgoing(&mut self, class: Class, len: u64) {
        self.add(class, 0, len);
    }

    #[inline(always)]
    pub(crate) fn incoming(&mut self, class: Class, len: u64) {
        self.add(class, 1, len);
    }

    #[inline(always)]
    pub(crate) fn copied(&mut self, bytes: usize) {
        self.note(|readings| readings.direct_bytes += bytes as u64);
    }

    #[inline(always)]
    pub(crate) fn kept_unexpected(&mut self) {
        self.note(|readings| readings.unexpected += 1);
    }

    #[inline(always)]
    pub(crate) fn stalled(&mut self, is_message: bool, turn: u32) {
        self.note(|readings| {
            let last = core::mem::replace(&mut readings.stalled[usize::from(is_message)], turn);
            readings.credit_stalls += u64::from(last != turn);
        });
    }

    #[inline(always)]
    pub(crate) fn absorb(&mut self, other: &Self) {
        if let (Some(sum), Some(part)) = (self.0.first_mut(), other.0.first()) {
            let sums = sum.traffic.as_flattened_mut().as_flattened_mut().iter_mut();
            sums.zip(part.traffic.as_flattened().as_flattened())
                .for_each(|(sum, &part)| *sum = sum.wrapping_add(part));
            sum.direct_bytes += part.direct_bytes;
            sum.unexpected += part.unexpected;
            sum.credit_stalls += part.credit_stalls;
        }
    }

    pub(crate) fn read(&self) -> Statistics {
        let Some(&Readings { traffic, direct_bytes, unexpected, credit_stalls, .. }) =
            self.0.first()
        else {
            return Statistics::default();
        };
        let [outgoing, incoming] = [0, 1].map(|way| {
            let [eager, rendezvous, reads, writes, atomics] = core::array::from_fn(|class| Tally {
                count: traffic[0][class][way],
                bytes: traffic[1][class][way],
            });
            Traffic { eager, rendezvous, reads, writes, atomics }
        });
        let nothing = Statistics::default();
        Statistics { outgoing, incoming, direct_bytes, unexpected, credit_stalls, ..nothing }
    }
}
