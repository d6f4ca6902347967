//! Parking quiet rings, so that idle peers cost the poll loop nothing, and freeing idle lanes.

use super::link::{Link, State};
use super::{Shm, at};
use crate::os::process;

/// A ring that is silent for this long is parked, in nanoseconds.
const SWEEP: u64 = 5_000_000;
/// A lane that is unused for this long is freed.
const TIDY: u64 = 100_000_000;
/// This many silent rings cost too little to park while no other is busy.
const FEW: usize = 4;

impl Link {
    fn position(&self) -> u32 {
        self.inbound.as_ref().map_or(0, |inbound| inbound.ring.position())
    }

    /// Asks for a wake-up, and says whether that needs a barrier forced on the peer.
    fn park(&mut self) -> bool {
        self.parked_at = self.position();
        self.report_lane();
        self.inbound.as_mut().is_some_and(|inbound| inbound.ring.park()) && self.barriers
    }

    /// The writer frees its lane only once it knows that all of it has been read.
    fn report_lane(&mut self) {
        if self.inbound.as_ref().is_some_and(|inbound| inbound.lane_at != inbound.lane_reported) {
            self.report();
        }
    }
}

impl Shm {
    /// Whether a polled ring holds a frame.
    pub fn has_input(&self) -> bool {
        self.hot.iter().any(|&id| self.links[id as usize].as_deref().is_some_and(Link::has_input))
    }

    /// A count that moves whenever a polled ring is read.
    pub fn activity(&self) -> u32 {
        let links = self.hot.iter().filter_map(|&id| self.links[id as usize].as_deref());
        links.fold(0, |sum, link| sum.wrapping_add(link.position()))
    }

    /// Polls a link's ring again.
    pub(super) fn warm(&mut self, id: u32) {
        let link = at(&mut self.links, id);
        if link.announced && !link.hot && !matches!(link.state, State::Closed(_)) {
            // A new link gets a whole sweep before it can be parked.
            (link.hot, link.swept_at) = (true, link.position().wrapping_sub(1));
            self.hot.insert(id);
        }
    }

    /// Parks the chosen rings. False if that could not be made safe.
    fn park_where(&mut self, chosen: impl Fn(&Link) -> bool) -> bool {
        let mut relaxed = false;
        for &id in self.hot.iter() {
            let link = at(&mut self.links, id);
            relaxed |= chosen(link) && link.park();
        }
        !relaxed || process::force_barrier()
    }

    pub(super) fn sweep(&mut self, now: u64) {
        if now < self.next_sweep {
            return;
        }
        self.next_sweep = now + SWEEP;
        let silent = |link: &Link| link.position() == link.swept_at;
        let count = self.hot.iter().filter(|&&id| silent(at(&mut self.links, id))).count();
        let parked =
            count > 0 && (count > FEW || count < self.hot.len()) && self.park_where(silent);
        self.hot.retain(|id| {
            let link = at(&mut self.links, id);
            link.hot = !parked || !silent(link) || link.has_input();
            link.swept_at = link.position();
            link.report_lane();
            link.hot
        });
        if now >= self.next_tidy {
            self.next_tidy = now + TIDY;
            self.tidy();
        }
    }

    /// When a sleeper must wake to free a lane. One that a stopped peer has not drained can wait.
    pub(super) fn tidy_due(&self) -> Option<u64> {
        let mut outs =
            self.mapped.iter().filter_map(|&id| Some(&self.links[id as usize].as_deref()?.out));
        let due = outs.any(|out| {
            out.has_lane() && (out.lane_tidied != out.lane_at || out.ring.report() == out.lane_at)
        });
        (due || !self.cramped.is_empty()).then_some(self.next_tidy.max(self.next_sweep))
    }

    fn tidy(&mut self) {
        self.mapped.retain(|id| {
            let Link { out, inbound, socket, sharing, .. } = at(&mut self.links, id);
            let unused = std::mem::replace(&mut out.lane_tidied, out.lane_at) == out.lane_at;
            if unused && out.has_lane() && out.ring.report() == out.lane_at {
                out.free_lane();
                self.lanes -= usize::from(!out.has_lane());
            }
            let reading = inbound.as_mut().is_some_and(|inbound| {
                if std::mem::replace(&mut inbound.lane_tidied, inbound.lane_at) == inbound.lane_at
                    && inbound.has_lane()
                {
                    inbound.map_lane(false);
                }
                inbound.has_lane()
            });
            let shares = socket.as_ref().is_some_and(|socket| sharing.forget_freed(socket));
            out.has_lane() || reading || shares
        });
        if !self.ports.is_empty() {
            let _ = self.room.fill_address_space();
        }
        for nth in 0..self.cramped.len() {
            self.warm(self.cramped[nth]);
        }
    }

    /// Arranges to be woken for any frame and any room, and then looks again.
    pub(super) fn arm(&mut self) -> bool {
        let parked = self.park_where(|_| true);
        for &id in self.blocked.iter() {
            at(&mut self.links, id).out.ring.await_room();
        }
        let any = |list: &[u32], test: fn(&Link) -> bool| {
            list.iter().any(|&id| self.links[id as usize].as_deref().is_some_and(test))
        };
        self.armed = parked
            && !self.has_new_timer
            && self.events.is_empty()
            && (self.arrivals.is_empty() || self.paused_until.is_some())
            && !self.has_input()
            && !any(&self.blocked, Link::may_have_room)
            && !any(&self.copying, Link::can_advance_copy)
            && !any(&self.revoking, Link::is_quiet)
            && !any(&self.ending, |link| link.has_ended().is_some());
        self.armed
    }
}
