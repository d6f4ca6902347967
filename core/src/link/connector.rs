//! One side's dial, on any transport: when it is tried again, when it is given up, and what
//! happens when the peer's dial crosses it.
//!
//! The transport owns the sockets and the [handshake](super::handshake), and reports each step
//! here. Two endpoints that dial each other's exact address at once end with one link, because a
//! dial that is not [committed](Stage::Committed) cannot have been admitted, and of two that are,
//! both sides keep the one made by the lower incarnation id. Times are in nanoseconds.

use crate::address::{Address, Life};
use crate::error::Loss;

const MILLI: u32 = 1_000_000;

/// What carries the greetings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Medium {
    /// A socket within one host. The greeting that proves the secret brings half of the link.
    Local,
    /// A connection for each attempt, which becomes the link.
    Stream,
    /// Datagrams, which the dialler repeats until they are answered.
    Datagram,
}

impl Medium {
    /// The first and the longest pause between attempts, and the pause after a yield.
    fn pauses(self) -> (u32, u32, u32) {
        match self {
            Self::Local => (MILLI / 5, 20 * MILLI, 20 * MILLI),
            Self::Stream => (MILLI, 200 * MILLI, 1000 * MILLI),
            // The timer that repeats a greeting paces these.
            Self::Datagram => (0, 0, 0),
        }
    }
}

/// How far the current attempt has got. A [`Setback`] leads from any stage back to the first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// No attempt is under way.
    Paused,
    /// Nothing has been said yet.
    Connecting,
    /// The hello has left.
    Greeted,
    /// The proof has left, so the peer may admit this attempt at any moment.
    Committed,
}

/// Why an attempt has ended without a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Setback {
    /// The peer has refused, or this side cannot go on.
    Fatal(Loss),
    /// Nobody was reached. An incarnation is then dead, but a well-known address may yet be taken.
    Unreachable(Loss),
    /// Nobody was reached, and there is reason to think that this will pass.
    Obstructed(Loss),
    /// The listener hung up without a word.
    Dropped(Loss),
    /// The listener is there, and has no room for the attempt now.
    Busy,
    /// The listener has answered [`Crossing::Yield`].
    Yielded,
}

/// What to do with a caller whose attempt has crossed this side's dial.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Crossing {
    /// Drop this side's attempt, and welcome the caller on the link that was dialled.
    Adopt,
    /// Tell the caller that this side's attempt is the one kept.
    Yield,
    /// Leave the caller waiting, and ask again when this side's attempt has had its answer.
    Hold,
    /// The two greetings have brought both halves, so the link is open and nobody answers.
    Merge {
        /// Whether the socket that stays is the one that this side dialled.
        keep_own: bool,
    },
}

/// A dial, from the engine's request until the link opens or is lost.
#[derive(Clone, Copy, Debug)]
pub struct Connector {
    address: Address,
    medium: Medium,
    stage: Stage,
    /// The length of the next pause.
    pause: u32,
    patience: u64,
    /// When patience began to run. It starts afresh whenever the listener says that it is busy.
    since: Option<u64>,
}

impl Connector {
    /// A dial that has made no attempt. It seeks a well-known address for the time `connect`, and
    /// bears an obstacle before an exact one for the time `peer`.
    pub fn new(medium: Medium, address: &Address, connect: u64, peer: u64) -> Self {
        let patience = if address.life().is_some() { peer } else { connect };
        let (pause, ..) = medium.pauses();
        Self { address: *address, medium, stage: Stage::Paused, pause, patience, since: None }
    }

    /// What is being dialled.
    pub fn address(&self) -> &Address {
        &self.address
    }

    /// How far the current attempt has got.
    pub fn stage(&self) -> Stage {
        self.stage
    }

    /// When patience ends. It runs from the first call of this or of [`begin`](Self::begin).
    pub fn deadline(&mut self, now: u64) -> u64 {
        self.since.get_or_insert(now).saturating_add(self.patience)
    }

    /// An attempt begins. Returns how much patience is left.
    pub fn begin(&mut self, now: u64) -> u64 {
        self.stage = Stage::Connecting;
        self.deadline(now).saturating_sub(now)
    }

    /// The attempt's hello has left.
    pub fn greeted(&mut self) {
        self.stage = Stage::Greeted;
    }

    /// The attempt's proof has left, or its call.
    pub fn proved(&mut self) {
        self.stage = Stage::Committed;
    }

    /// The attempt has ended. Returns when to begin the next, or the loss that ends the dial.
    pub fn fail(&mut self, setback: Setback, now: u64) -> Result<u64, Loss> {
        let (_, longest, after_yield) = self.medium.pauses();
        let exact = self.address.life().is_some();
        let late = self.since.is_some_and(|since| now.saturating_sub(since) >= self.patience);
        match setback {
            Setback::Fatal(loss) => return Err(loss),
            Setback::Unreachable(loss) if exact => return Err(loss),
            Setback::Unreachable(loss) | Setback::Obstructed(loss) if late => {
                return Err(if exact || loss == Loss::NoRoute { loss } else { Loss::Absent });
            }
            // Within one host, only a death ends an attempt that was heard.
            Setback::Dropped(loss) if exact && self.medium == Medium::Local => return Err(loss),
            // A listener that drops a slow dialler may not get to say so. Attempts count too,
            // since the time may have passed while this process was stopped.
            Setback::Dropped(loss) if late && self.pause == longest => return Err(loss),
            Setback::Unreachable(_) | Setback::Obstructed(_) | Setback::Dropped(_) => {}
            Setback::Busy => self.since = None,
            Setback::Yielded => {}
        }
        // After a yield the peer's attempt is on its way, and this side's next is a last resort.
        let pause = if setback == Setback::Yielded { after_yield } else { self.pause };
        (self.stage, self.pause) = (Stage::Paused, (2 * self.pause).min(longest));
        Ok(now.saturating_add(pause.into()))
    }

    /// What becomes of `caller`, which has proved the secret to `own`, by its `exact` address or
    /// by a well-known one. `None` if it has not crossed this dial, and needs a link of its own.
    pub fn cross(&self, own: &Life, caller: &Life, exact: bool) -> Option<Crossing> {
        let wanted = self.address.life()?;
        if !exact || (wanted.id, wanted.token) != (caller.id, caller.token) || own.id == caller.id {
            return None;
        }
        let keep_own = own.id < caller.id;
        Some(match self.medium {
            _ if self.stage != Stage::Committed => Crossing::Adopt,
            Medium::Local => Crossing::Merge { keep_own },
            _ if keep_own => Crossing::Yield,
            // Otherwise this side's proof could reach the peer after the welcome, as a new caller.
            Medium::Stream => Crossing::Hold,
            // Here the welcome names the dropped attempt, and so the peer forgets it.
            Medium::Datagram => Crossing::Adopt,
        })
    }
}
