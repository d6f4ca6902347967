//! One link: its two halves and its socket.

use std::sync::atomic::Ordering;

use selvedge_core::Loss;
use selvedge_core::link::handshake::Greeting;

use super::choice::Helper;
use super::distance::Distance;
use super::greeting::is_passing;
use super::half::{CANNOT, Inbound, Outbound, Word};
use super::job::Job;
use super::loans::Lender;
use super::sharing::Sharing;
use super::signals::Signal;
use crate::os::{Descriptor, LocalSocket};

/// Signals read from one socket at a time, so that a flood of them delays nobody else.
const MOST_SIGNALS: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    /// Being set up, or open.
    Live,
    /// The peer has let go. What it had written is still offered.
    HungUp(Loss),
    /// This side has let go, and waits only until the peer has let go of its loans.
    Closed(Loss),
}

#[repr(C)]
pub(super) struct Link {
    pub(super) state: State,
    /// It is on the list of rings that are polled.
    pub(super) hot: bool,
    /// What it is waiting for room in.
    pub(super) needs_ring: bool,
    pub(super) needs_lane: bool,
    /// What the reader had reported when the lane last refused.
    pub(super) lane_refused_at: u32,
    /// Short frames read since this side last wrote, and its writer's position then.
    pub(super) unanswered: u32,
    pub(super) answered_at: u32,
    /// The writer's position when it last prepared for a burst.
    pub(super) prepared_at: u32,
    pub(super) out: Outbound,
    pub(super) inbound: Option<Inbound>,
    pub(super) socket: Option<LocalSocket>,
    /// After crossed attempts, the socket that the peer is about to give up.
    pub(super) spare: Option<LocalSocket>,
    /// The file of `out`, until the peer has it.
    pub(super) file: Option<Descriptor>,
    /// The welcome, until it has been sent.
    pub(super) welcome: Option<Box<Greeting>>,
    /// Why the peer has given the link up, if it has said.
    pub(super) parting: Option<Loss>,
    /// The engine knows that it is open.
    pub(super) announced: bool,
    /// The peer's process, if this side can copy to and from it.
    pub(super) pid: Option<i32>,
    /// Both sides can force barriers on each other.
    pub(super) barriers: bool,
    /// The reader's position at the last sweep, and at the last time that it parked.
    pub(super) swept_at: u32,
    pub(super) parked_at: u32,
    /// The peer's process shows here. If this one shows there too, they share their threads' ids.
    pub(super) sees_peer: bool,
    /// A file grants all of itself for good, so no other user gets one.
    pub(super) is_same_user: bool,
    pub(super) lender: Lender,
    pub(super) job: Option<Job>,
    pub(super) ticket: u16,
    pub(super) helper: Helper,
    pub(super) distance: Distance,
    pub(super) sharing: Sharing,
}

impl Link {
    pub(super) fn new(out: Outbound, file: Descriptor) -> Self {
        Self {
            state: State::Live,
            hot: false,
            needs_ring: false,
            needs_lane: false,
            lane_refused_at: 0,
            unanswered: 0,
            answered_at: 0,
            prepared_at: 0,
            out,
            inbound: None,
            socket: None,
            spare: None,
            file: Some(file),
            welcome: None,
            parting: None,
            announced: false,
            pid: None,
            barriers: false,
            swept_at: 0,
            parked_at: 0,
            sees_peer: false,
            is_same_user: false,
            lender: Lender::default(),
            job: None,
            ticket: 0,
            helper: Helper::default(),
            distance: Distance::default(),
            sharing: Sharing::default(),
        }
    }

    /// One of the control words that the peer's file holds; zero before it has come.
    pub(super) fn peer_word(&self, word: Word) -> u32 {
        self.inbound.as_ref().map_or(0, |inbound| inbound.word(word).load(Ordering::Acquire))
    }

    #[inline(always)]
    pub(super) fn has_input(&self) -> bool {
        self.inbound.as_ref().is_some_and(|inbound| inbound.ring.has_input())
    }

    /// Why it ended, once it can be freed.
    pub(super) fn has_ended(&self) -> Option<Loss> {
        match self.state {
            State::HungUp(loss) if !self.has_input() => Some(loss),
            State::Closed(loss) if self.is_quiet() => Some(loss),
            _ => None,
        }
    }

    /// Whether the peer is certain not to touch a revoked loan again.
    pub(super) fn is_quiet(&self) -> bool {
        self.socket.is_none() || self.lender.is_quiet(&self.out)
    }

    /// Makes the peer's descriptor readable. A full socket is readable already, a closed one is
    /// noticed elsewhere, and a welcome that has yet to be sent will do the same.
    #[cold]
    pub(super) fn wake_peer(&self) {
        if let Some(socket) = self.socket.as_ref().filter(|_| self.welcome.is_none()) {
            let _ = Signal::Wake.send(socket, None);
        }
    }

    /// Handles the signals on one socket, and returns false once it has ended.
    pub(super) fn drain(&mut self, spare: bool) -> bool {
        let Some(socket) = (if spare { &self.spare } else { &self.socket }) else { return true };
        for _ in 0..MOST_SIGNALS {
            let mut bytes = [0; 24];
            let (len, file) = match socket.receive(&mut bytes, false) {
                Err(error) if is_passing(&error) => break,
                // Shared memory that cannot be mapped travels as segments instead.
                Err(error) if error.raw_os_error() == Some(libc::EMFILE) => {
                    self.out.word(Word::Maps).store(CANNOT, Ordering::Release);
                    continue;
                }
                // The kernel reports this ahead of what the peer sent before it closed.
                Err(error) if error.raw_os_error() == Some(libc::ECONNRESET) => continue,
                received => received.unwrap_or_default(),
            };
            match (Signal::parse(&bytes[..len]), file) {
                (Some(Signal::Wake), _) => {}
                (Some(Signal::Share(id, len)), Some(file)) => {
                    if !self.sharing.map(id, len, &file) {
                        self.out.word(Word::Maps).store(CANNOT, Ordering::Release);
                    }
                }
                (Some(Signal::Unshare(id)), _) => self.sharing.unmap(id),
                (Some(Signal::Refused(loss)), _) => {
                    self.parting = Some(loss);
                    return false;
                }
                _ => return false,
            }
        }
        true
    }
}
