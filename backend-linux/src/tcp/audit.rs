//! What links need a clock for: late acknowledgements, rails that have gone silent, and lingering.
//!
//! Only links that have had traffic since all was last well are looked at. The kernel's keep-alive
//! watches the others.

use std::time::Duration;

use selvedge_core::Loss;
use selvedge_core::transport::LinkId;

use super::Tcp;
use super::link::State;
use super::rail::Break;
use crate::net::liveness::Vitals;

/// How often closing links are asked whether everything has been acknowledged.
const LINGER_PERIOD: u64 = 2_000_000;
/// The longest time between audits, and how many there are at least within the peer timeout.
const AUDIT_PERIOD: u64 = 200_000_000;
const AUDITS: u64 = 8;
/// How long a rail may be silent where the peer has other addresses.
const FAILOVER: Duration = Duration::from_secs(1);
/// After how many bytes of long records further rails are sought, and how often at most.
const BULK: usize = 1 << 20;
const WIDEN_PERIOD: u64 = 10_000_000_000;
/// How long after a burst its buffers are given back.
const TRIM_DELAY: u64 = 1_000_000_000;

impl Tcp {
    pub(super) fn run_timers(&mut self, now: u64) -> Option<u64> {
        let is_due = |timer: &mut Option<u64>| timer.take_if(|at| *at <= now).is_some();
        if is_due(&mut self.linger_at) {
            self.end_lingering(now);
            self.linger_at = (!self.closing.is_empty()).then_some(now + LINGER_PERIOD);
        }
        if is_due(&mut self.audit_at) {
            for index in (0..self.audited.len()).rev() {
                let Some(&id) = self.audited.get(index) else { continue };
                if !self.audit(LinkId(id), now) {
                    self.audited.remove(id);
                }
            }
        }
        if !self.audited.is_empty() && self.audit_at.is_none() {
            let period = AUDIT_PERIOD.min(self.timeouts.peer.as_nanos() as u64 / AUDITS);
            self.audit_at = Some(now + period);
        }
        if is_due(&mut self.trim_at) {
            self.pool.trim();
        } else if self.trim_at.is_none() && self.audited.is_empty() && self.pool.has_surplus() {
            self.trim_at = Some(now + TRIM_DELAY);
        }
        [self.linger_at, self.audit_at, self.trim_at].into_iter().flatten().min()
    }

    fn end_lingering(&mut self, now: u64) {
        for index in (0..self.closing.len()).rev() {
            let id = LinkId(self.closing[index]);
            let Some(link) = self.links.get(id) else { continue };
            let is_late = matches!(link.state, State::Closing { until, .. } if until <= now);
            if is_late || link.is_delivered() {
                self.end(id, Loss::Removed);
            }
        }
    }

    /// Returns whether the link must be looked at again.
    fn audit(&mut self, id: LinkId, now: u64) -> bool {
        let half = self.timeouts.peer / 2;
        let Some(link) = self.links.get(id) else { return false };
        let has_heard = std::mem::take(&mut link.health.has_heard);
        let is_waiting = link.rails.iter().any(|rail| !rail.input.is_empty()) && !link.is_ready;
        let since = link.health.stuck_since.filter(|_| !has_heard).unwrap_or(now);
        link.health.stuck_since = is_waiting.then_some(since);
        // A record that stays incomplete has had its length altered, or its sender cut off.
        let is_stuck = is_waiting && now - since > half.as_nanos() as u64;
        let has_choice = link.peer.ips().count() > 1 || link.paths.len() > 1;
        let limit = if has_choice { FAILOVER.min(half) } else { half };
        let unconfirmed = link.rails.iter().filter(|rail| rail.socket.unacknowledged() > 0);
        let silences =
            unconfirmed.map(|rail| Vitals::of(&rail.socket).silence().unwrap_or_default());
        let silence = silences.max();
        let cause = match silence.filter(|&time| time >= limit) {
            Some(time) => Some(Break::Silent(time.as_millis().try_into().unwrap_or(u32::MAX))),
            None if is_stuck && !self.is_unread(id) => Some(Break::Silent(self.keep_alive())),
            None => None,
        };
        let Some(link) = self.links.get(id) else { return false };
        if let Some(cause) = cause.or(link.cause.filter(|_| !has_heard).map(|_| Break::Reset)) {
            self.note_break(id, cause);
            return true;
        }
        if link.is_leader
            && has_choice
            && link.health.bulk >= BULK
            && link.health.widen_at <= now
            && link.can_write()
        {
            (link.health.bulk, link.health.widen_at) = (0, now + WIDEN_PERIOD);
            self.widen(id);
        }
        self.write(id, |link, pool| {
            let owed = link.session.owes_ack();
            link.session.settle();
            link.write_out(pool)?;
            let is_busy = link.cause.is_some() || link.session.has_output() && link.can_write();
            Ok(owed && link.can_write() || is_busy || is_waiting || silence.is_some())
        })
    }

    /// Whether a rail that could bring the link further has bytes that this process has not read.
    fn is_unread(&self, id: LinkId) -> bool {
        let mut rails = self.links.peek(id).into_iter().flat_map(|link| &link.rails);
        rails.any(|rail| rail.is_readable() && rail.socket.is_readable())
    }
}
