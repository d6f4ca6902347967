//! Writing and reading frames. A short body lies in the ring beside its header, and a long one
//! in the lane, with its length as the frame's note.

use std::sync::atomic::Ordering;

use selvedge_core::transport::{Frame, Header, LinkId, Next, Outgoing, SHORT_BODY};
use selvedge_core::{Loss, Span};

use super::half::{LANE_BYTES, Word};
use super::link::{Link, State};
use super::{Shm, at};
use crate::report;

/// Longer bodies go in the lane, if the link can have one.
const RING_BODY: usize = 480;
/// Short enough that the reader starts copying early, long enough that a frame's cost is lost in it.
const SEGMENT: usize = 64 << 10;
/// A payload is cut in four, down to this, so that the two copies overlap.
const SHORTEST_SEGMENT: usize = 8 << 10;
/// Shorter bodies are not worth the fence that a copy past the caches needs.
const SHORTEST_PAST_CACHES: usize = 2 << 10;
/// After a lone body of up to this length, room for another is taken from the reader's cache.
const CLAIMED_AHEAD: usize = 8 << 10;
/// The segment of a link with no lane.
const RING_SEGMENT: usize = 2016;
/// Lanes that a domain fills at once; it maps as many for reading.
const MOST_LANES: usize = 64;
/// Lanes that it lets grow to their full size, each after this many narrow laps.
const MOST_WIDE: usize = 8;
const LAPS_TO_WIDEN: u32 = 4;
/// A reader reports the lane's free space this many bytes at a time.
const LANE_REPORT: u32 = 64 << 10;
/// In a note, beside the length: the body lies at the start of the lane.
const WRAPS: u32 = 1 << 31;
/// This many frames with none going back are a stream. A side that lags in a halo exchange reads
/// two steps' frames at once, and must not be held back.
const STREAM: u32 = 12;
/// More lines than this in one turn are a burst.
const LONE_LINES: u32 = 2;
/// More lines than this in one turn are not a single reply.
const REPLY_LINES: u32 = 10;
/// Lines that a reader reads without parking before it lets the writer skip its fence.
const LINES_TO_RELAX: u32 = 512;

#[inline(always)]
fn find(links: &mut [Option<Box<Link>>], id: u32) -> Option<&mut Link> {
    links.get_mut(id as usize)?.as_deref_mut()
}

impl Shm {
    #[inline]
    pub(super) fn write(&mut self, id: u32, frame: &Outgoing<'_>) -> bool {
        let (link, len) = (at(&mut self.links, id), frame.body_len());
        if len > RING_BODY || !link.takes_frames() {
            return self.write_long(id, &{ *frame }, len);
        }
        let written =
            link.out.ring.write(frame.header, 0, len, |to| frame.write_body(to, Span::copy_from));
        if link.out.ring.needs_signal() {
            link.wake_peer();
        }
        if !written {
            self.block(id, false);
        }
        written
    }

    /// Sends a frame that fits the ring if `link` is this transport's and has the room at hand.
    #[inline(always)]
    pub fn send_line(
        &mut self,
        LinkId(id): LinkId,
        header: Header,
        prefix: &[u8],
        body: Span,
    ) -> bool {
        let Some(link) = find(&mut self.links, id) else { return false };
        let Header([first, second, third]) = header;
        let written = link.out.ring.write_short(header, prefix, body)
            || prefix.is_empty()
                && body.len() > SHORT_BODY
                && link.write_lines(first, second, third, body);
        if written && link.out.ring.needs_signal() {
            link.wake_peer();
        }
        written
    }

    #[inline(never)]
    fn write_long(&mut self, id: u32, frame: &Outgoing<'_>, len: usize) -> bool {
        if !at(&mut self.links, id).takes_frames() {
            return false;
        }
        let in_lane = len > RING_BODY && self.open_lane(id);
        let (link, copier) = (at(&mut self.links, id), self.copier);
        if copier.can_pass_caches()
            && link.distance.is_due(link.out.lane_at)
            && let Some(inbound) = &link.inbound
        {
            link.distance.sample(link.out.lane_at, inbound.word(Word::Beat));
        }
        let far = in_lane && len >= SHORTEST_PAST_CACHES && link.distance.is_far();
        let fill = |to: Span| match far {
            true => frame.write_body(to, |to, from| copier.copy_past_caches(to, from)),
            false => frame.write_body(to, |to, from| copier.copy(to, from)),
        };
        let out = &mut link.out;
        let (mut lane_full, wraps) = (false, in_lane && out.must_wrap(len as u32));
        let written = if in_lane {
            let (to, after) = out.next_in_lane(len as u32, wraps);
            if after.wrapping_sub(out.lane_reported) > LANE_BYTES {
                out.lane_reported = out.ring.report();
                lane_full = after.wrapping_sub(out.lane_reported) > LANE_BYTES;
            }
            let room = !lane_full && out.ring.has_room(0);
            if room {
                fill(to);
                out.lane_at = after;
            }
            let note = len as u32 | if wraps { WRAPS } else { 0 };
            room && out.ring.write(frame.header, note, 0, |_| {})
        } else {
            out.ring.write(frame.header, 0, len, fill)
        };
        if out.ring.needs_signal() {
            link.wake_peer();
        }
        // In a burst the next copy follows at once, so a claim would only store twice.
        let lone = link.out.ring.position().wrapping_sub(link.answered_at) <= LONE_LINES;
        if written && in_lane && lone && !far && len <= CLAIMED_AHEAD {
            link.out.claim_lane(len as u32);
        }
        if !written {
            self.block(id, lane_full);
        } else if wraps {
            self.end_lap(id);
        }
        written
    }

    #[cold]
    fn end_lap(&mut self, id: u32) {
        let wide = self.mapped.iter().filter(|&&id| at(&mut self.links, id).out.is_wide()).count();
        let out = &mut at(&mut self.links, id).out;
        out.lane_laps = out.lane_laps.saturating_add(1);
        if out.lane_laps >= LAPS_TO_WIDEN && wide < MOST_WIDE {
            out.widen();
        }
    }

    pub(super) fn write_segment(&mut self, id: u32, header: Header, body: Span) -> usize {
        let body = body.take(if body.len() > RING_BODY && self.open_lane(id) {
            (body.len() / 4).next_multiple_of(4096).clamp(SHORTEST_SEGMENT, SEGMENT)
        } else {
            RING_SEGMENT
        });
        let frame = Outgoing { header, prefix: &[], spans: &[body], may_hold: false };
        if self.write_long(id, &frame, body.len()) { body.len() } else { 0 }
    }

    #[inline(always)]
    fn open_lane(&mut self, id: u32) -> bool {
        let out = &mut at(&mut self.links, id).out;
        if !out.has_lane() && self.lanes < MOST_LANES && out.map_lane(true) {
            self.lanes += 1;
            self.mapped.insert(id);
        }
        out.has_lane()
    }

    #[cold]
    fn block(&mut self, id: u32, on_lane: bool) {
        self.blocked.insert(id);
        self.stir();
        let link = at(&mut self.links, id);
        if on_lane {
            (link.needs_lane, link.lane_refused_at) = (true, link.out.lane_reported);
        } else {
            link.needs_ring = true;
        }
        let out = &link.out;
        if out.ring.is_corrupt() || out.lane_at.wrapping_sub(out.lane_reported) > LANE_BYTES {
            self.reject(id);
        }
    }

    #[inline(always)]
    pub(super) fn read(&mut self) -> Option<Frame<'static>> {
        if !self.pace.may_look() {
            return None;
        }
        // The ring that had input last is the likeliest, and often the only one.
        let mut id = self.hot.get(self.cursor).copied().unwrap_or(u32::MAX);
        let link = match find(&mut self.links, id) {
            Some(link) if link.has_input() => link,
            Some(_) if self.hot.len() == 1 && self.pace.is_spinning() => return None,
            _ => {
                id = self.next_input()?;
                at(&mut self.links, id)
            }
        };
        let is_awaited = self.pace.found_frame();
        link.note_turn(is_awaited);
        link.unanswered = link.unanswered.saturating_add(1);
        let next = if is_awaited && link.unanswered <= STREAM { Next::Return } else { Next::Run };
        match link.inbound.as_mut()?.ring.peek() {
            Ok(Some(slot)) if slot.note == 0 => {
                Some(Frame::new(LinkId(id), slot.header, slot.body, 0).then(next))
            }
            _ => {
                let (header, body) = self.read_long(id)?;
                let next = if is_awaited { Next::Return } else { Next::Ask };
                Some(
                    Frame::new(LinkId(id), header, body, 0)
                        .copied_by(self.copier.routine())
                        .then(next),
                )
            }
        }
    }

    #[inline]
    fn move_on(&mut self) {
        self.cursor = if self.cursor + 1 < self.hot.len() { self.cursor + 1 } else { 0 };
    }

    /// The next polled ring that has input.
    #[inline(never)]
    fn next_input(&mut self) -> Option<u32> {
        for _ in 0..self.hot.len() {
            self.move_on();
            let id = self.hot[self.cursor];
            if at(&mut self.links, id).has_input() {
                return Some(id);
            }
        }
        if self.pace.found_nothing() {
            self.prepare_burst();
        }
        None
    }

    #[inline(always)]
    pub(super) fn read_run(
        &mut self,
        link: LinkId,
        most: u32,
        mut take: impl FnMut(Frame<'_>) -> bool,
    ) -> u32 {
        let Some(Link { inbound: Some(inbound), unanswered, hot: true, .. }) =
            find(&mut self.links, link.0).filter(|_| !self.pace.has_caught_up())
        else {
            return 0;
        };
        let streams = *unanswered > STREAM;
        let count = inbound.ring.take_run(
            most,
            #[inline(always)]
            |header, body| take(Frame::new(link, header, body, 0)),
        );
        *unanswered = unanswered.saturating_add(count);
        if streams && count > 0 && !inbound.ring.has_input() {
            self.pace.caught_up();
        }
        if inbound.ring.release() {
            self.report(link.0);
        }
        count
    }

    /// A side that has sent a burst and now waits is likely to send another.
    #[inline(never)]
    fn prepare_burst(&mut self) {
        for &id in self.hot.iter() {
            let link = at(&mut self.links, id);
            let position = link.out.ring.position();
            let written = position.wrapping_sub(link.answered_at);
            if written > REPLY_LINES
                && std::mem::replace(&mut link.prepared_at, position) != position
            {
                link.out.ring.expect_burst(written);
            }
        }
    }

    /// Reads whatever is not a plain frame: a body in the lane, the end of a lap, or nonsense.
    #[cold]
    #[inline(never)]
    fn read_long(&mut self, id: u32) -> Option<(Header, Span)> {
        loop {
            let inbound = at(&mut self.links, id)
                .inbound
                .as_mut()
                .filter(|inbound| inbound.ring.has_input())?;
            match inbound.ring.peek() {
                Ok(None) => self.release_frame(id),
                Ok(Some(slot)) if slot.note == 0 => {
                    return Some((slot.header, slot.body));
                }
                Ok(Some(_)) if !inbound.has_lane() && inbound.may_have_lane => {
                    self.map_peer_lane(id)?
                }
                Ok(Some(slot)) if inbound.has_lane() && slot.note & !WRAPS <= SEGMENT as u32 => {
                    let body;
                    let len = slot.note & !WRAPS;
                    (body, inbound.lane_at) = inbound.next_in_lane(len, slot.note & WRAPS != 0);
                    if inbound.lane_at.wrapping_sub(inbound.lane_reported) >= LANE_REPORT {
                        inbound.ring.report_soon();
                    }
                    return Some((slot.header, body));
                }
                _ => {
                    self.reject(id);
                    return None;
                }
            }
        }
    }

    /// Mapping a peer's lane is a local matter, so any other can be unmapped to make way.
    #[cold]
    fn map_peer_lane(&mut self, id: u32) -> Option<()> {
        for keep in [MOST_LANES - 1, 0] {
            let mut kept = 0;
            for &other in self.mapped.iter().rev() {
                if let Some(inbound) =
                    at(&mut self.links, other).inbound.as_mut().filter(|inbound| inbound.has_lane())
                {
                    kept += 1;
                    if kept > keep {
                        inbound.map_lane(false);
                    }
                }
            }
            let inbound = at(&mut self.links, id).inbound.as_mut()?;
            if inbound.map_lane(true) || (keep == 0 && self.room.map_lane(inbound)) {
                self.mapped.insert(id);
                self.cramped.remove(id);
                return Some(());
            }
        }
        // The sender has been told that the frame is sent, so it must wait for room.
        if self.cramped.is_empty() {
            report!("messages over shared memory must wait to be read: {}", Loss::NoMemory);
        }
        self.cramped.insert(id);
        self.stop_polling(id);
        self.armed = false;
        None
    }

    #[inline(always)]
    pub(super) fn release_frame(&mut self, id: u32) {
        let Some(Link { inbound: Some(inbound), unanswered, .. }) = find(&mut self.links, id)
        else {
            return;
        };
        let is_due = inbound.ring.release();
        if *unanswered >= STREAM && !inbound.ring.has_input() {
            self.pace.caught_up();
        }
        if is_due {
            self.report(id);
        }
    }

    #[cold]
    fn report(&mut self, id: u32) {
        at(&mut self.links, id).report();
        // A peer that never pauses must not keep the others waiting.
        self.move_on();
    }

    #[cold]
    fn reject(&mut self, id: u32) {
        log::warn!("dropping link {id}: its ring holds nonsense");
        self.drop_link(id, Loss::Nonsense);
    }

    pub(super) fn drop_link(&mut self, id: u32, loss: Loss) {
        self.abort(id, loss);
        self.stop_polling(id);
    }

    fn stop_polling(&mut self, id: u32) {
        at(&mut self.links, id).hot = false;
        self.hot.remove(id);
    }
}

impl Link {
    /// A frame must not count as sent while its ring has yet to reach the peer. `send_line`
    /// need not ask: it declines until a first frame has been written the long way.
    pub(super) fn takes_frames(&self) -> bool {
        self.state == State::Live && self.file.is_none()
    }

    /// The header comes in registers. Copying one that was just stored would wait for every earlier
    /// store, and so for the lines of earlier frames.
    #[inline(never)]
    fn write_lines(&mut self, first: u64, second: u64, third: u64, body: Span) -> bool {
        let header = Header([first, second, third]);
        body.len() <= RING_BODY
            && self.takes_frames()
            && self.out.ring.write(header, 0, body.len(), |to| _ = to.copy_from(body))
    }

    /// A frame has come: notes whether, and how much, this side has written since the last.
    #[inline(always)]
    fn note_turn(&mut self, is_awaited: bool) {
        let written = self.out.ring.position().wrapping_sub(self.answered_at);
        if written > 0 {
            // A side that waited for this frame is likely to answer it as it did the last. The
            // reply's lines then change hands while the frame is matched.
            if is_awaited && written <= REPLY_LINES {
                self.out.ring.expect_frame(written);
            }
            (self.answered_at, self.unanswered) = (self.out.ring.position(), 0);
            self.out.ring.set_bursts(written > LONE_LINES);
        }
    }

    /// Tells the writer how much of the ring and the lane is free.
    #[inline(never)]
    pub(super) fn report(&mut self) {
        let Some(inbound) = &mut self.inbound else { return };
        if std::mem::replace(&mut inbound.lane_reported, inbound.lane_at) != inbound.lane_at {
            self.out.word(Word::Beat).store(inbound.lane_at, Ordering::Relaxed);
        }
        if self.barriers && inbound.ring.position().wrapping_sub(self.parked_at) > LINES_TO_RELAX {
            inbound.ring.relax();
        }
        if inbound.ring.report(inbound.lane_at) {
            self.wake_peer();
        }
    }

    /// Whether what it refused a frame for has changed.
    pub(super) fn may_have_room(&self) -> bool {
        (self.needs_ring && self.out.ring.has_moved())
            || (self.needs_lane && self.out.ring.report() != self.lane_refused_at)
    }
}
