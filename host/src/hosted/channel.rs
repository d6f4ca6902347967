//! A session with a card: its queues, the sleep on its interrupt, and the check that it lives.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

use selvedge_core::hosted::{ANSWER_BYTES, Answer, Command, HostEnd, QUEUE_BYTES};
use selvedge_linux::os::{self, Alarm, Interest, Poller};

use super::space::Space;
use crate::wait::nanoseconds;
use crate::{CardFault, Error, ErrorKind, Result, Timeouts};

/// Pings in one peer timeout. Each counts once however late it is, so a pause of this process is
/// not held against the card.
const BEATS: u32 = 4;
/// How long the first knock waits for its welcome, in nanoseconds.
const FIRST_KNOCK: u64 = 250_000_000;

pub(super) struct Channel {
    end: HostEnd,
    pub(super) space: Arc<Space>,
    poller: Poller,
    alarm: Alarm,
    beat: u64,
    next_beat: u64,
    unanswered: u32,
    /// Once this is set, the card touches no memory of this process's.
    fault: Option<CardFault>,
}

impl Channel {
    pub(super) fn open(space: Arc<Space>, timeouts: &Timeouts) -> Result<Self> {
        let failed = |error| Error::system("cannot open a session with the card", &error);
        let (poller, alarm) = (Poller::new().map_err(failed)?, Alarm::new().map_err(failed)?);
        for descriptor in [space.device.as_fd(), alarm.as_fd()] {
            poller.add(descriptor, 0, Interest::Read).map_err(failed)?;
        }
        let end = Self::knock(&space, timeouts.connect)?;
        let beat = nanoseconds(timeouts.peer / BEATS).max(1_000_000);
        let next_beat = os::now().saturating_add(beat);
        Ok(Self { end, space, poller, alarm, beat, next_beat, unanswered: 0, fault: None })
    }

    /// A card that is reset forgets a knock, so it is repeated under a new number.
    fn knock(space: &Space, patience: Duration) -> Result<HostEnd> {
        let (device, deadline) = (&space.device, os::now().saturating_add(nanoseconds(patience)));
        if device.queue().len() < QUEUE_BYTES || device.memory().len() < ANSWER_BYTES {
            return Err(Error::new(
                ErrorKind::BadSetting,
                "the card's mappings are too short for its queues",
            ));
        }
        let mut wait = FIRST_KNOCK;
        loop {
            let random =
                os::random().map_err(|error| Error::system("cannot pick a session", &error))?;
            let end =
                HostEnd::knock(device.queue(), device.memory(), u32::from_le_bytes(random) | 1);
            device.ring();
            let until = os::now().saturating_add(wait).min(deadline);
            while let Some(left) = until.checked_sub(os::now()) {
                if !device.acknowledge() {
                    return Err(ErrorKind::CardLost(CardFault::Reset).into());
                } else if end.fault().is_none() {
                    return Ok(end);
                }
                os::sleep([device.as_fd()], Some(left));
            }
            match (until == deadline, end.is_known()) {
                (true, true) => return Err(ErrorKind::CardLost(CardFault::Silent).into()),
                (true, false) => {
                    let why = "the card's firmware hosts no endpoints, or is of another version: flash it";
                    return Err(Error::new(ErrorKind::BadSetting, why));
                }
                _ => wait = wait.saturating_mul(2),
            }
        }
    }

    pub(super) fn fault(&self) -> Option<CardFault> {
        self.fault
    }

    pub(super) fn has_room(&mut self, count: usize) -> bool {
        self.end.has_room(count)
    }

    /// There must be room for them.
    pub(super) fn send(&mut self, commands: impl IntoIterator<Item = Command>) {
        commands.into_iter().for_each(|command| self.end.push(&command));
        self.space.device.ring();
    }

    /// The next answer. When there is none, the card may turn out to be lost.
    pub(super) fn receive(&mut self) -> Option<Answer> {
        self.fault.is_none().then_some(())?;
        let mut popped = self.end.pop();
        if let (Ok(None), Some(fault)) = (popped, self.end.fault()) {
            // What it gave before it let go is good.
            popped = self.end.pop();
            if popped == Ok(None) {
                self.lose(fault);
            }
        }
        match popped {
            Ok(Some((answer, must_ring))) => {
                if must_ring {
                    self.space.device.ring();
                }
                return Some(answer);
            }
            Ok(None) => self.keep_pulse(),
            Err(fault) => self.condemn(fault),
        }
        None
    }

    fn keep_pulse(&mut self) {
        let now = os::now();
        if self.fault.is_some() || now < self.next_beat {
            return;
        }
        self.next_beat = now.saturating_add(self.beat);
        self.unanswered = if self.end.ping() { 0 } else { self.unanswered + 1 };
        self.space.device.ring();
        if !self.space.device.acknowledge() {
            self.condemn(CardFault::Reset);
        } else if self.unanswered >= BEATS {
            self.condemn(CardFault::Silent);
        }
    }

    /// Gives up on a card that has not let go by itself.
    pub(super) fn condemn(&mut self, fault: CardFault) {
        self.space.device.shut_out();
        self.lose(fault);
    }

    fn lose(&mut self, fault: CardFault) {
        self.fault = Some(fault);
        self.poller.remove(self.space.device.as_fd());
        self.alarm.set(None);
    }

    pub(super) fn note_unasked(&mut self) {
        if self.fault.is_none() && self.end.note_unasked() {
            self.space.device.ring();
        }
    }

    /// Has the descriptor become readable at the next answer, fault or beat. Receive once more
    /// before sleeping.
    pub(super) fn arm(&mut self) {
        if self.fault.is_some() {
            return;
        } else if !self.space.device.acknowledge() {
            return self.condemn(CardFault::Reset);
        }
        self.end.arm();
        self.space.device.ring();
        self.alarm.set(Some(self.next_beat));
    }

    /// Ends the session, and returns once the card has let go of all memory.
    pub(super) fn leave(&mut self) {
        if self.fault.is_none() {
            self.end.leave();
        }
        while self.fault.is_none() {
            self.arm();
            if self.receive().is_none() && self.fault.is_none() {
                os::sleep([self.as_fd()], Some(self.beat));
            }
        }
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.poller.as_fd()
    }
}
